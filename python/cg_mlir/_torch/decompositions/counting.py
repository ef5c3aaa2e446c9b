"""Histograms. Arguments follow each op's schema."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from cg_mlir._torch import ops

aten = torch.ops.aten

_MOST_COMPARISONS = 2**16
_MOST_CROWDED_BINS = 2**12


def _count(places: Tensor, amounts: Tensor, bins: int) -> Tensor:
    # A small sum fuses with its neighbours, and a scatter takes two kernels of its own.
    if statically_known_true(bins * places.numel() <= _MOST_COMPARISONS):
        is_in_bin = torch.arange(bins, device=places.device)[:, None] == places
        return amounts.where(is_in_bin, 0).sum(1)
    return amounts.new_zeros(bins).scatter_add(0, places, amounts)


def histc(x: Tensor, bins: int = 100, low: Any = 0, high: Any = 0) -> Any:
    is_float = x.is_floating_point()
    # The CPU's kernel rounds its edges to a half type, and has no integers.
    if (x.itemsize < 4 if is_float else not x.is_cuda) or x.dtype == torch.bool:
        return NotImplemented
    if x.numel() == 0:
        return x.new_zeros(bins)
    x = x.flatten() if is_float else x.flatten().long()
    low, high = (low, high) if is_float else (int(low), int(high))
    if low == high:
        low, high = x.min(), x.max()
        if is_float:
            aten._assert_async.msg(
                low.isfinite() & high.isfinite(), "the range of histc is not finite"
            )
        low, high = low.where(low != high, low - 1), high.where(low != high, high + 1)
    else:
        low, high = x.new_full((), low), x.new_full((), high)
    is_inside = (x >= low) & (x <= high)
    places = torch.div((x - low) * bins, high - low, rounding_mode=None if is_float else "trunc")
    return _count(places.where(is_inside, 0).long().clamp(max=bins - 1), is_inside.long(), bins)


def _count_values(x: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    """Values past the last bin are left out."""
    x = ops.checked(x, x >= 0, "bincount takes only integers that are not negative").long()
    if weights is None:
        amounts = torch.ones_like(x)
    else:
        amounts = weights if weights.dtype == torch.float32 else weights.double()
    if x.numel() == 0 or bins == 0:
        return torch.zeros(bins, dtype=amounts.dtype if x.numel() else torch.int64, device=x.device)
    return _count(x.clamp(0, bins - 1), amounts.where(x < bins, 0), bins)


def _find_size(x: Tensor, minlength: int) -> Tensor:
    if x.numel() == 0:
        return x.new_full((), minlength, dtype=torch.int64)
    return torch.clamp(x.max().long() + 1, min=minlength)


def is_countable(x: Tensor, weights: Tensor | None) -> bool:
    """Eager raises for the others."""
    is_integer = not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool)
    return (
        x.dim() == 1
        and is_integer
        and (weights is None or (weights.shape == x.shape and not weights.requires_grad))
    )


def bincount(
    read: Callable[[Tensor], int], x: Tensor, weights: Tensor | None = None, minlength: int = 0
) -> Any:
    if not is_countable(x, weights) or minlength < 0:
        return NotImplemented
    bins = read(_find_size(x, minlength))
    if statically_known_true(x.numel() > _MOST_COMPARISONS):
        # This guard tells the compiler of few bins, whose atomics it then spreads over copies.
        bool(bins <= _MOST_CROWDED_BINS)
    return _count_values(x, weights, bins)


def bincount_of_size(
    x: Tensor, weights: Tensor | None, minlength: int, size: int, is_cut: bool
) -> Tensor:
    """For a graph that either cuts the result to `size`, or fails unless it has that size."""
    counts = _count_values(x, weights, size)
    if is_cut:
        return counts
    message = f"bincount found a value that does not fit the {size} bins that the graph needs"
    return ops.checked(counts, (_find_size(x, minlength) == size).expand(size), message)  # type: ignore[no-any-return]

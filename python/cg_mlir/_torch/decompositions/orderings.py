"""Ops that follow from a sort or a search. Arguments follow each op's schema."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cg_mlir._torch import ops

aten = torch.ops.aten


def _pick(x: Tensor, dim: int, keepdim: bool, choose: Callable[[Tensor], Any]) -> Any:
    """The value and position that `choose` gives for each row."""
    rows = x.reshape(x.shape or (1,)).movedim(dim, -1)
    if rows.shape[-1] == 0:
        return NotImplemented
    picked = (each.movedim(-1, dim) for each in choose(rows))
    return tuple(each if keepdim and x.dim() else each.squeeze(dim) for each in picked)


def _kth_value(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    rank = torch.full((), k - 1, device=x.device)
    return _pick(x, dim, keepdim, lambda rows: ops.select_rank(rows, rank))


def _median(skips_nans: bool, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    def choose(rows: Tensor) -> Any:
        numbers = (rows == rows).sum(-1, keepdim=True)
        middle = (numbers - 1).clamp(min=0) // 2
        rank = middle if skips_nans else middle.where(numbers == rows.shape[-1], numbers)
        return ops.select_rank(rows, rank)

    if dim is not None:
        return _pick(x, dim, keepdim, choose)
    return _pick(x.flatten(), 0, False, choose)[0] if x.numel() else NotImplemented


def _mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    def choose_end_of_longest_run(rows: Tensor) -> Any:
        values, positions = rows.sort(stable=True)
        ranks = torch.arange(rows.shape[-1], device=x.device)
        starts = ranks.where(values != values.roll(1, -1), 0).cummax(-1).values
        end = (ranks - starts).argmax(-1, keepdim=True)
        return values.gather(-1, end), positions.gather(-1, end)

    return _pick(x, dim, keepdim, choose_end_of_longest_run)


def _count_halvings(length: Any) -> int:
    """Further ones change nothing, so a length that varies needs few guards."""
    if isinstance(length, int):
        return length.bit_length()
    return next(bits for bits in (16, 32, 62) if length < 2**bits)


def _search_sorted(
    rows: Tensor, x: Any, out_int32: bool = False, right: bool = False, side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:  # fmt: skip
    dtype = torch.result_type(rows, x)
    x = x.to(dtype) if isinstance(x, Tensor) else rows.new_full((), x, dtype=dtype)
    rows = (rows if sorter is None else rows.gather(-1, sorter)).to(dtype)
    sought = x.flatten() if rows.dim() == 1 else x
    low = torch.zeros_like(sought, dtype=torch.int64)
    high = low + rows.shape[-1]
    for _ in range(_count_halvings(rows.shape[-1])):
        middle = (low + high) >> 1
        found = rows.gather(-1, middle.clamp(max=rows.shape[-1] - 1))
        # Written so, a NaN goes where eager puts it.
        is_before = (found > sought if right or side == "right" else found >= sought) | (
            low == high
        )
        low, high = low.where(is_before, middle + 1), middle.where(is_before, high)
    return low.to(torch.int32 if out_int32 else torch.int64).view(x.shape)


ORDERINGS: dict[Any, Callable[..., Any]] = {
    aten.kthvalue.default: _kth_value,
    **dict.fromkeys([aten.median.default, aten.median.dim], partial(_median, False)),
    **dict.fromkeys([aten.nanmedian.default, aten.nanmedian.dim], partial(_median, True)),
    aten.mode.default: _mode,
    **dict.fromkeys([aten.searchsorted.Tensor, aten.searchsorted.Scalar], _search_sorted),
}

"""The tensors of one call, and views of them."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch

from cg_mlir._torch.sizes import Sizes
from cg_mlir._torch.trace.record import Layout, Ref

Slots = list[Any]
"""The tensor of each storage, during one call."""


def get_items(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """`itemgetter`, which loops in C, but always giving a sequence."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def resolve(ref: Ref, slots: Slots, sizes: Sizes) -> Any:
    base, layout = slots[ref.storage.slot], ref.layout
    if layout == ref.storage.held:
        return base.item() if ref.is_number else base
    part = view(base, layout.at(sizes))
    return part.item() if ref.is_number else part


def view(base: torch.Tensor, layout: Layout) -> torch.Tensor:
    offset = (
        int(base.storage_offset()) * base.dtype.itemsize // layout.dtype.itemsize + layout.offset
    )
    if layout.dtype == base.dtype and not (base.is_conj() or base.is_neg()):
        part = base.as_strided(layout.shape, layout.strides, offset)
    else:
        part = torch.empty(0, dtype=layout.dtype, device=base.device)
        part.set_(base.untyped_storage(), offset, layout.shape, layout.strides)
    part = part.conj() if layout.is_conj else part
    return torch._neg_view(part) if layout.is_neg else part


def allocate(layout: Layout, device: torch.device, sizes: Sizes = ()) -> torch.Tensor:
    dtype, shape, strides, *_ = layout.at(sizes)
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)

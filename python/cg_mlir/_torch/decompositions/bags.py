"""`F.embedding_bag` as an embedding and a reduction, which autograd can differentiate."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cg_mlir._torch import ops


def _reduce_rows(rows: Tensor, counts: Tensor, mode: str) -> Tensor:
    """Each bag is one row of `counts`, which says of its members whether they count."""
    if mode == "max":
        largest = rows.where(counts[..., None], -torch.inf).max(1).values
        return largest.where(counts.any(1, keepdim=True), 0)
    sums = rows.where(counts[..., None], 0).sum(1)
    return sums if mode == "sum" else sums / counts.sum(1, keepdim=True).clamp(min=1)


def _reduce_runs(rows: Tensor, counts: Tensor, starts: Tensor, bag_count: int, mode: str) -> Tensor:
    """Each bag is the run of rows from its start to the next."""
    length = rows.shape[0]
    earlier = F.pad(starts[:-1], (1, 0))
    is_first = torch.arange(starts.shape[0], device=starts.device) == 0
    is_valid = (earlier <= starts) & (starts <= torch.where(is_first, 0, length))
    starts = ops.checked(
        starts,
        is_valid,
        "embedding_bag's offsets must rise from 0, within its input's length",
    )
    positions = torch.arange(length, device=rows.device)
    bags = torch.searchsorted(starts, positions, right=True) - 1
    counts, bags = counts & (bags < bag_count), bags.clamp(0, bag_count - 1)
    places, zeros = bags[:, None].expand(rows.shape), rows.new_zeros(bag_count, rows.shape[1])
    if mode == "max":
        values = rows.detach().where(counts[:, None], -torch.inf)
        largest = (zeros - torch.inf).scatter_reduce(0, places, values, "amax")
        # The gradient goes to the first of equal values.
        is_largest = counts[:, None] & ((values == largest[bags]) | values.isnan())
        candidates = positions[:, None].where(is_largest, length)
        first = (zeros.long() + length).scatter_reduce(0, places, candidates, "amin")
        return rows.gather(0, first.clamp(max=length - 1)).where(first < length, 0)
    sums = zeros.scatter_add(0, places, rows.where(counts[:, None], 0))
    if mode == "sum":
        return sums
    return (
        sums / bags.new_zeros(bag_count).scatter_add(0, bags, counts.long()).clamp(min=1)[:, None]
    )


def embedding_bag(
    input: Tensor, weight: Tensor, offsets: Tensor | None = None, max_norm: float | None = None,
    norm_type: float = 2, scale_grad_by_freq: bool = False, mode: str = "mean",
    sparse: bool = False, per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False, padding_idx: int | None = None,
) -> Any:  # fmt: skip
    """Dynamo has already run PyTorch's function on these arguments, and so checked them."""
    bag_count = input.shape[0] if offsets is None else offsets.shape[0] - int(include_last_offset)
    needs_gradient = weight.requires_grad and torch.is_grad_enabled()
    # Eager's bags scale by other frequencies than its embeddings do.
    has_other_gradient = needs_gradient and (sparse or scale_grad_by_freq)
    if (
        has_other_gradient
        or input.is_nested
        or input.is_floating_point()
        or input.numel() == 0
        or bag_count == 0
    ):
        return F.embedding_bag(
            input, weight, offsets, max_norm, norm_type, scale_grad_by_freq, mode, sparse,
            per_sample_weights, include_last_offset, padding_idx,
        )  # fmt: skip
    rows = F.embedding(input, weight, padding_idx, max_norm, norm_type)
    rows = rows.to(torch.promote_types(weight.dtype, torch.float32))
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[..., None]
    counts = torch.ones_like(input, dtype=torch.bool)
    if padding_idx is not None:
        counts = input != padding_idx % weight.shape[0]
    if offsets is None:
        return _reduce_rows(rows, counts, mode).to(weight.dtype).contiguous()
    return _reduce_runs(rows, counts, offsets.long(), bag_count, mode).to(weight.dtype).contiguous()

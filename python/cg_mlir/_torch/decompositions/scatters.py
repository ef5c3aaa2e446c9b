"""Ops that follow from gathers and scatters. Arguments follow each op's schema."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cg_mlir._torch import ops

aten = torch.ops.aten


def _get_identity(reduce: str, dtype: torch.dtype) -> Any:
    if reduce not in ("amax", "amin"):
        return reduce == "prod"
    if dtype == torch.bool:
        return reduce == "amin"
    if dtype.is_floating_point:
        return torch.inf if reduce == "amin" else -torch.inf
    return torch.iinfo(dtype).max if reduce == "amin" else torch.iinfo(dtype).min


def _scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    wide = torch.promote_types(x.dtype, torch.float32) if x.is_floating_point() else x.dtype
    start = x if include_self else x.scatter(dim, index, _get_identity(reduce, x.dtype))
    how = {"sum": "add", "mean": "add", "prod": "multiply"}.get(reduce, reduce)
    combined: Tensor = ops.scatter_combine(start.to(wide), dim, index, source.to(wide), how)
    if reduce != "mean":
        return combined
    counts = torch.full_like(x, include_self, dtype=torch.int64)
    counts = counts.scatter_add(dim, index, torch.ones_like(index, dtype=torch.int64)).clamp(min=1)
    return combined / counts if x.is_floating_point() else combined // counts


def _index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    shape = [-1 if axis == dim % source.dim() else 1 for axis in range(source.dim())]
    index = index.reshape(shape).expand(source.shape)
    return _scatter_reduce(x, dim, index, source, reduce, include_self)


def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put((index.flatten(),), source.flatten(), accumulate)


def _index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    """Unlike `index_copy`, which PyTorch decomposes it into, it counts negative indices back."""
    index = index.where(index >= 0, index + (x.shape[dim] if x.dim() else 1))
    return torch._refs.index_fill(x, dim, index, value)


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Any:
    if source.numel() == 0:
        return NotImplemented
    x, mask = (each.flatten() for each in torch.broadcast_tensors(x, mask))
    return source.flatten().index_select(0, (mask.cumsum(0) - 1).where(mask, 0)).where(mask, x)


def _repeat_interleave(repeats: Tensor, output_size: int | None = None) -> Any:
    if output_size is None or repeats.numel() == 0:
        return NotImplemented
    ends = repeats.cumsum(0)
    aten._assert_async.msg(
        (repeats >= 0).all() & (ends[-1] == output_size),
        "repeats must not be negative, and must add up to output_size",
    )
    return torch.searchsorted(ends, torch.arange(output_size, device=repeats.device), right=True)


def _embedding_renorm(weight: Tensor, indices: Tensor, limit: float, order: float) -> Tensor:
    rows = weight[indices.flatten()]
    norms = torch.linalg.vector_norm(rows, order, 1, keepdim=True)
    scaled = (rows * (limit / (norms.double() + 1e-7))).to(rows.dtype)
    return weight.index_put((indices.flatten(),), scaled.where(norms > limit, rows))


SCATTERS: dict[Any, Callable[..., Any]] = {
    aten.scatter_reduce.two: _scatter_reduce,
    aten.index_reduce.default: _index_reduce,
    aten.take.default: lambda x, index: x.flatten()[index.flatten()],
    aten.put.default: _put,
    **dict.fromkeys([aten.index_fill.int_Scalar, aten.index_fill.int_Tensor], _index_fill),
    aten.masked_scatter.default: _masked_scatter,
    aten.repeat_interleave.Tensor: _repeat_interleave,
    aten.embedding_renorm.default: _embedding_renorm,
}

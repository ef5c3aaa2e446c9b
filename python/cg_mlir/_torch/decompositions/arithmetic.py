"""Products, distances and bit tricks that PyTorch lacks a decomposition for, or an exact one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._prims_common import is_integer_dtype

aten = torch.ops.aten


def widen(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _addbmm(x: Tensor, left: Tensor, right: Tensor, **scales: Any) -> Tensor:
    return torch.addmm(x, left.transpose(0, 1).flatten(1), right.flatten(0, 1), **scales)


def _trilinear(
    a: Tensor, b: Tensor, c: Tensor, new_a: Sequence[int], new_b: Sequence[int],
    new_c: Sequence[int], summed: Sequence[int], _unrolled: int = 1,
) -> Tensor:  # fmt: skip
    rank = a.dim() + len(new_a)
    operands: list[Any] = []
    for factor, new in [(a, new_a), (b, new_b), (c, new_c)]:
        operands += [factor, [axis for axis in range(rank) if axis not in {n % rank for n in new}]]
    kept = [axis for axis in range(rank) if axis not in {n % rank for n in summed}]
    return torch.einsum(*operands, kept)


def _norm(differences: Tensor, order: float) -> Any:
    return (
        torch.linalg.vector_norm(differences, order, -1)
        if differences.numel()
        else differences.sum(-1)
    )


def _pairwise_distances(x: Tensor, order: float = 2) -> Any:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return _norm(x[first] - x[second], order)


def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    # Each round would lose as much as the one rounding of the result does.
    sums, reach = x.double().reshape(x.shape or (1,)).movedim(dim, -1), 1
    while reach < sums.shape[-1]:
        sums = torch.logaddexp(sums, F.pad(sums, (reach, -reach), value=-torch.inf))
        reach *= 2
    return sums.movedim(-1, dim)


def _frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    wide = x.double()
    # This scales subnormal numbers into the normal range.
    is_small = wide.abs() < 1
    bits = (wide * 2.0**64).where(is_small, wide).view(torch.int64)
    exponent = ((bits >> 52) & 0x7FF) - 1022 - 64 * is_small
    mantissa = ((bits & ~(0x7FF << 52)) | (1022 << 52)).view(torch.float64)
    is_ordinary = wide.isfinite() & (wide != 0)
    return mantissa.where(is_ordinary, wide), exponent.where(is_ordinary, 0)


def _next_after(x: Tensor, goal: Tensor) -> Tensor:
    dtype = torch.result_type(x, goal)
    x, goal = x.to(dtype), goal.to(dtype)
    size = x.abs().view({2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize])
    grows = ((goal > x) == (x > 0)) | (x == 0)
    stepped = (size + 1).where(grows, size - 1).view(dtype).copysign(x.where(x != 0, goal))
    return goal.where(x == goal, stepped).where(~(x.isnan() | goal.isnan()), torch.nan)


def _logspace(start: Any, end: Any, *rest: Any, dtype: Any = None, **where: Any) -> Any:
    if dtype is None or not is_integer_dtype(dtype):
        return torch._refs.logspace(start, end, *rest, dtype=dtype, **where)
    start, end = (x.to(dtype) if isinstance(x, Tensor) else torch.sym_int(x) for x in (start, end))
    powers = torch._refs.logspace(start, end, *rest, dtype=torch.float64, **where)
    # A GPU's `pow` may fall just short of a whole number, which the cast would then miss.
    nearest = powers.round()
    return nearest.where(nearest - powers <= powers * 2**-50, powers.floor()).to(dtype)


ARITHMETIC: dict[Any, Callable[..., Any]] = {
    aten.addbmm.default: _addbmm,
    aten._trilinear.default: _trilinear,
    aten._cdist_forward.default: lambda a, b, order, _mode: _norm(
        a.unsqueeze(-2) - b.unsqueeze(-3), order
    ),
    aten._pdist_forward.default: _pairwise_distances,
    aten.logcumsumexp.default: _logcumsumexp,
    aten.frexp.Tensor: _frexp,
    aten.nextafter.default: _next_after,
    **{
        getattr(aten.logspace, overload): _logspace
        for overload in ("default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")
    },
}

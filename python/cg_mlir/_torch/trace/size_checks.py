"""Guards on symbolic sizes that PyTorch's fake kernels leave out, and that a plan relies on."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from cg_mlir._torch import capturable, ops
from cg_mlir._torch.decompositions.attention import FORWARD_PASSES
from cg_mlir._torch.decompositions.rewrites import by_name
from cg_mlir._torch.sizes import Size
from cg_mlir._torch.trace.record import Call, Op, StreamOp

aten = torch.ops.aten
_Pairs = Iterator[tuple[Any, Any]]


def _broadcast(shape: Sequence[Any], full: Sequence[Any]) -> _Pairs:
    return (
        pair
        for pair in zip(shape[::-1], full[::-1], strict=False)
        if not guard_or_false(pair[0] == 1)
    )


def _of_attention(given: dict[str, Any]) -> _Pairs:
    q, k, v, *_ = given.values()
    yield from zip(k.shape[:-1], v.shape[:-1], strict=False)
    yield from ((q.shape[0], k.shape[0]), (q.shape[-1], k.shape[-1]))
    for bias in (given.get(name) for name in ("attn_bias", "attn_mask", "bias")):
        if bias is not None:
            yield from _broadcast(bias.shape, (*q.shape[:-1], k.shape[-2]))


def _of_indexed_write(given: dict[str, Any]) -> _Pairs:
    x, indices, values, *_ = given.values()
    return _broadcast(values.shape, aten.index(x, indices).shape)


def _of_write_along(given: dict[str, Any]) -> _Pairs:
    x, dim, index, source, *_ = given.values()
    for axis, (ours, theirs) in enumerate(zip(x.shape, source.shape, strict=False)):
        yield index.numel() if axis == dim % x.dim() else ours, theirs


def _of_convolution(given: dict[str, Any]) -> _Pairs:
    x, weight, bias, groups = (given[name] for name in ("input", "weight", "bias", "groups"))
    if given["transposed"]:
        yield x.shape[1], weight.shape[0]
    if bias is not None:
        yield bias.shape[0], weight.shape[1] * groups if given["transposed"] else weight.shape[0]


def _of_added_product(given: dict[str, Any]) -> _Pairs:
    addend, left, right, *_ = given.values()
    return _broadcast(addend.shape, (*left.shape[:-1], right.shape[-1]))


_EQUAL_SIZES: dict[Any, Callable[[dict[str, Any]], _Pairs]] = {
    **dict.fromkeys([*FORWARD_PASSES, ops.attention], _of_attention),
    **dict.fromkeys(
        [aten.index_put.default, aten._unsafe_index_put.default, aten._index_put_impl.default],
        _of_indexed_write,
    ),
    **dict.fromkeys([aten.index_add.default, aten.index_copy.default], _of_write_along),
    **dict.fromkeys([aten.addmm.default, aten.baddbmm.default], _of_added_product),
    aten.convolution.default: _of_convolution,
}


def guard_equal_sizes(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """The compiler takes sizes as equal where an op needs them so and they agree in this call."""
    if function in _EQUAL_SIZES:
        for first, second in _EQUAL_SIZES[function](by_name(function, args, kwargs)):
            if first != second and not (type(first) is type(second) is int):
                raise RuntimeError(f"{function} needs equal sizes, and has {first} and {second}")


def guard_choices(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Guards what decides an op's rank, or how PyTorch runs it."""
    name = capturable.get_aten_name(function)
    if name in ("squeeze", "squeeze_", "squeeze_copy"):
        # An export traces with sizes that may be 1, and PyTorch then assumes that they are not.
        x, axes = args[0], by_name(function, args, kwargs).get("dim", range(args[0].dim()))
        for axis in ([axes] if isinstance(axes, int) else axes) if x.dim() else ():
            bool(x.shape[axis] == 1)
    elif name in capturable.LINEAR_ALGEBRA:
        batches = (each for each in args if isinstance(each, Tensor) and each.dim() > 2)
        for side in (side for each in batches for side in each.shape[-2:]):
            if side > capturable.LARGEST_BATCHED_MATRIX:
                int(side)


def count_elements(recorded: Sequence[Op | StreamOp]) -> set[Size]:
    """The sizes of the tensors that kernels will index, which a slab as a whole is not."""
    compiled = [op for op in recorded if isinstance(op, Op)]
    storages = {each for op in compiled for each in op.storages}
    slabs = {each.slot for each in storages if each.slab_offset is not None}
    shapes = {
        each.layout.shape
        for each in storages
        if each.slot not in slabs or each.slab_offset is not None
    }
    for part in (part for op in compiled if not op.refusal for part in op.walk_parts()):
        if isinstance(part, Call) and part.callee.startswith("_scaled_dot_product"):
            queries, keys = (ref.layout.shape for ref in part.arguments[:2])
            shapes.add((*queries[:-1], keys[-2]))
    counts: Iterator[Any] = map(math.prod, shapes)
    return {each for each in counts if isinstance(each, Size)}

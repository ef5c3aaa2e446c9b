"""Ops restated as others that PyTorch has: functional forms, and sizes that depend on data."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._prims_common import suggest_memory_format

from cg_mlir._torch import ops

aten = torch.ops.aten

# The names or arguments of the others tell.
_FUNCTIONAL_FORMS: dict[OpOverload, OpOverload] = {
    torch.ops.prims.copy_to.default: aten.copy.default,
    aten.normal_.default: aten.normal_functional.default,
}
_FOREACH_NAMES = {"maximum": "clamp_min", "minimum": "clamp_max", "norm": "linalg_vector_norm"}


def by_name(function: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All arguments, in the schema's order."""
    return {
        each.name: args[number] if number < len(args) else kwargs.get(each.name, each.default_value)
        for number, each in enumerate(function._schema.arguments)
    }


@cache
def written_arguments(function: OpOverload) -> tuple[str, ...]:
    return tuple(
        each.name
        for each in function._schema.arguments
        if each.alias_info and each.alias_info.is_write
    )


@cache
def functional_form(function: OpOverload) -> OpOverload | None:
    """The overload that returns what an in-place or `out=` one writes."""
    if function in _FUNCTIONAL_FORMS:
        return _FUNCTIONAL_FORMS[function]
    inputs = [each for each in function._schema.arguments if not each.is_out]
    name = function.overloadpacket.__name__
    if len(inputs) == len(function._schema.arguments):
        if written_arguments(function) != (inputs[0].name,) or not name.endswith("_"):
            return None
        name = f"__{name[3:]}" if name.startswith("__i") else name[:-1]
    packet = getattr(getattr(torch.ops, function.namespace), name, None)
    for overload in packet.overloads() if packet else ():
        candidate: OpOverload = getattr(packet, overload)
        arguments = candidate._schema.arguments
        is_same = [(each.name, each.type) for each in arguments] == [
            (each.name, each.type) for each in inputs
        ]
        if is_same and not written_arguments(candidate):
            return candidate
    return None


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _without_masks(indices: Sequence[Any]) -> list[Tensor | None]:
    return [
        each
        for index in indices
        for each in (index.nonzero().unbind(1) if _is_mask(index) else [index])
    ]


def _index(x: Tensor, indices: Sequence[Any]) -> Any:
    return aten.index(x, _without_masks(indices)) if any(map(_is_mask, indices)) else NotImplemented


def _index_put_(
    x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False, *_unsafe: bool
) -> Any:
    if not any(map(_is_mask, indices)):
        return NotImplemented
    given = [(position, index) for position, index in enumerate(indices) if index is not None]
    position, mask = given[0]
    rest = x.dim() - position - mask.dim()
    if len(given) > 1 or math.prod(values.shape[: max(values.dim() - rest, 0)]) != 1:
        return aten.index_put_(x, _without_masks(indices), values, accumulate)
    # Every selected place gets the same values, so their number does not matter.
    values = values.reshape(values.shape[max(values.dim() - rest, 0) :]).to(x.device)
    mask = mask.reshape(*mask.shape, *[1] * rest).to(x.device, torch.bool)
    return x.copy_(torch.where(mask, x + values if accumulate else values, x))


def _index_put(x: Tensor, indices: Sequence[Any], *rest: Any) -> Any:
    return _index_put_(x.clone(), indices, *rest) if any(map(_is_mask, indices)) else NotImplemented


def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1)[mask.reshape(-1)]


def nonzero(x: Tensor, read: Callable[[Tensor], int]) -> Tensor:
    count = read((x != 0).sum())
    return torch.empty_strided(
        (count, x.dim()), (1, count), dtype=torch.int64, device=x.device
    ).copy_(torch.nonzero_static(x, size=count))


def foreach(function: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """One op for each tensor of the lists."""
    name = function.overloadpacket.__name__.removeprefix("_foreach_")
    single = getattr(aten, _FOREACH_NAMES.get(name.rstrip("_"), name.rstrip("_")), None)
    if single is None or "out" in kwargs:
        return NotImplemented
    takes_value = name.startswith("addc")
    results = []
    for number in range(next(len(each) for each in args if isinstance(each, list))):
        own = [each[number] if isinstance(each, list) else each for each in args]
        if takes_value and len(own) > 3:
            value = own.pop()
            kwargs = {
                "value": value.reshape(-1)[number].item() if isinstance(value, Tensor) else value
            }
        result = single(*own, **kwargs)
        results.append(own[0].copy_(result) if name.endswith("_") else result)
    return None if name.endswith("_") else results


def _in_format_of(x: Tensor, result: Tensor) -> Tensor:
    return result.contiguous(memory_format=suggest_memory_format(x))


def _batch_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor | None,
    variance: Tensor | None, training: bool, _momentum: float, eps: float,
) -> Any:  # fmt: skip
    """PyTorch's decomposition has twenty ops, and takes most of a convolutional network's trace."""
    given = [each for each in (weight, bias, mean, variance) if each is not None]
    if (
        training
        or mean is None
        or variance is None
        or x.numel() == 0
        or any(each.shape != x.shape[1:2] for each in given)
    ):
        return NotImplemented
    result, *statistics = ops.normalize(x, weight, bias, mean, variance, eps)
    if x.is_cuda:
        return result, *statistics
    return _in_format_of(x, result), x.new_empty(0), x.new_empty(0)


def _batch_norm_for_inference(
    x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, momentum: float, eps: float
) -> Any:
    """What `native_batch_norm` arrives as, with symbolic sizes."""
    return _batch_norm(x, weight, bias, mean, variance, False, momentum, eps)


def _cudnn_batch_norm(x: Tensor, weight: Tensor, *rest: Any) -> Any:
    results = _batch_norm(x, weight, *rest)
    if results is NotImplemented:
        return results
    return (
        _in_format_of(x, results[0]),
        weight.new_empty(0),
        weight.new_empty(0),
        x.new_empty(0, dtype=torch.uint8),
    )


def _scatter_into_copy(function: OpOverload, x: Tensor, *rest: Any, **options: Any) -> Any:
    """The fake kernels keep the strides of an expanded tensor, such as the gradient of a sum."""
    is_expanded = any(
        size > 1 and step == 0 for size, step in zip(x.shape, x.stride(), strict=True)
    )
    return function(x.clone(), *rest, **options) if is_expanded else NotImplemented


REWRITES: dict[OpOverload, Callable[..., Any]] = {
    **{
        each.default: partial(_scatter_into_copy, each.default)
        for each in (aten.slice_scatter, aten.select_scatter, aten.diagonal_scatter)
    },
    aten.native_batch_norm.default: _batch_norm,
    aten._native_batch_norm_legit_no_training.default: _batch_norm_for_inference,
    aten.cudnn_batch_norm.default: _cudnn_batch_norm,
    aten.index.Tensor: _index,
    aten.index_put.default: _index_put,
    aten.index_put_.default: _index_put_,
    aten._index_put_impl_.default: _index_put_,
    aten.masked_select.default: _masked_select,
}
"""Each may return `NotImplemented`."""

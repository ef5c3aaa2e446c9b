"""Ops whose fake kernels give other strides than eager's. Arguments follow each op's schema."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._prims_common import suggest_memory_format

aten = torch.ops.aten


def _keep_format_on_cpu(x: Tensor, *_rest: Any) -> Tensor | torch.memory_format:
    return torch.contiguous_format if x.is_cuda else suggest_memory_format(x)


def _like_any_binary_op(x: Tensor, y: Any) -> Tensor | torch.memory_format:
    return torch.mul(x, y)


def _batch_norm(x: Tensor, *_rest: Any) -> Tensor | torch.memory_format:
    return x if x.is_cuda else suggest_memory_format(x)


_LAYOUTS: dict[OpOverload, Callable[..., Tensor | torch.memory_format]] = {
    aten.roll.default: _keep_format_on_cpu,
    aten.reflection_pad2d.default: _keep_format_on_cpu,
    aten.reflection_pad3d.default: _keep_format_on_cpu,
    aten.replication_pad2d.default: _keep_format_on_cpu,
    aten.replication_pad3d.default: _keep_format_on_cpu,
    aten.floor_divide.default: _like_any_binary_op,
    aten.native_batch_norm.default: _batch_norm,
}
"""The format of the op's first result, or a tensor that is laid out as it is."""


def correct(function: Any, args: tuple[Any, ...], result: Any) -> Any:
    """`result`, which `function` gave on fake tensors, with the strides that its kernel gives."""
    if function not in _LAYOUTS:
        return result
    first, layout = result[0] if isinstance(result, tuple) else result, _LAYOUTS[function](*args)
    if isinstance(layout, Tensor):
        first = torch.empty_like(layout, dtype=first.dtype)
    else:
        first = torch.empty_like(first, memory_format=layout)
    return (first, *result[1:]) if isinstance(result, tuple) else first

"""What PyTorch's flags let cuDNN run, and who runs it otherwise."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, NamedTuple

import torch
from torch import fx

from cg_mlir._compiler import CudnnOperation, get_cudnn_limits

RESTRICTS_ATTENTION = "cg_restricts_attention"
"""In a module's metadata: it comes from a graph with `sdpa_kernel`, which AOTAutograd drops."""
IS_TRAINING = "cg_is_training"
"""In a module's metadata: it is a forward or a backward pass."""


class Strictness(IntEnum):
    LENIENT = 0
    NO_FALLBACKS = 1
    """Recorded calls are allowed."""
    NO_PYTORCH = 2


class _Trace(NamedTuple):
    strictness: Strictness
    restricts_attention: bool
    is_training: bool


_trace: ContextVar[_Trace] = ContextVar("trace")


class CudnnUse(NamedTuple):
    convolution: bool
    attention: bool


def get_cudnn_use() -> CudnnUse:
    is_enabled = torch._C._get_cudnn_enabled()
    return CudnnUse(
        is_enabled,
        is_enabled and torch._C._get_cudnn_sdp_enabled() and not _trace.get().restricts_attention,
    )


def is_within_cudnn_limits(operation: CudnnOperation, **quantities: Any) -> bool:
    """Compares with `<=` and `%` alone, so that a symbolic size gets guards and stays symbolic."""
    limits = get_cudnn_limits(operation)
    return all(
        limits[name].start <= value < limits[name].stop and value % limits[name].step == 0
        for name, value in quantities.items()
    )


def get_float_bits(tensor: torch.Tensor) -> int:
    return tensor.dtype.itemsize * 8 if tensor.is_floating_point() else 0


def prefers_pytorch(is_capturable: bool) -> bool:
    """Whether to hand PyTorch an op that cg could generate, but only slowly or with much memory."""
    return _trace.get().strictness <= (
        Strictness.NO_FALLBACKS if is_capturable else Strictness.LENIENT
    )


def forbids_fallbacks() -> bool:
    return _trace.get().strictness > Strictness.LENIENT


def is_training() -> bool:
    return _trace.get().is_training


def describe(module: fx.GraphModule) -> tuple[bool, bool]:
    return RESTRICTS_ATTENTION in module.meta, IS_TRAINING in module.meta


@contextlib.contextmanager
def choosing(module: fx.GraphModule, strictness: Strictness) -> Iterator[None]:
    """For one trace."""
    token = _trace.set(_Trace(strictness, *describe(module)))
    try:
        yield
    finally:
        _trace.reset(token)

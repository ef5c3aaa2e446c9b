"""What PyTorch's flags let cuDNN run, and who runs it otherwise."""

import contextlib
from collections.abc import Collection, Iterator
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
IS_STEP = "cg_is_step"
"""In a module's metadata: it comes from `compile_step`, and its trace runs autograd."""
MAY_BE_CHECKPOINTED = "cg_may_be_checkpointed"
"""In a module's metadata, and true without it: a checkpoint may run the same call in another graph,
whose sizes may be symbolic where these are not, or the other way round."""


class Strictness(IntEnum):
    LENIENT = 0
    NO_FALLBACKS = 1
    """Recorded calls are allowed."""
    NO_PYTORCH = 2


class _Trace(NamedTuple):
    strictness: Strictness
    restricts_attention: bool
    is_training: bool
    may_be_checkpointed: bool
    is_step: bool
    declared: Collection[Any]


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
    limits = get_cudnn_limits(operation)
    return all(
        limits[name].start <= value < limits[name].stop and value % limits[name].step == 0
        for name, value in quantities.items()
    )


def may_exceed(count: Any, limit: int) -> bool:
    """For a size with declared limits, the answer holds for all its values and needs no guard."""
    symbols = count.node.expr.free_symbols if isinstance(count, torch.SymInt) else ()
    if symbols and all(each in _trace.get().declared for each in symbols):
        return bool(count.node.shape_env.bound_sympy(count.node.expr).upper > limit)
    return bool(count > limit)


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


def is_step() -> bool:
    return _trace.get().is_step


def may_be_checkpointed() -> bool:
    return _trace.get().may_be_checkpointed


def describe(module: fx.GraphModule) -> tuple[bool, bool, bool, bool]:
    meta = module.meta
    is_step = IS_STEP in meta
    is_training = is_step or IS_TRAINING in meta
    return RESTRICTS_ATTENTION in meta, is_training, meta.get(MAY_BE_CHECKPOINTED, True), is_step


@contextlib.contextmanager
def choosing(
    module: fx.GraphModule, strictness: Strictness, declared: Collection[Any]
) -> Iterator[None]:
    """For one trace. The user has given the limits of the `declared` symbols."""
    token = _trace.set(_Trace(strictness, *describe(module), declared))
    try:
        yield
    finally:
        _trace.reset(token)

"""PyTorch's modes around a trace. A graph may switch them, and leave them switched."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

from cg_mlir._torch.trace.inspection import walk

_KINDS = ("cpu", "cuda")
_Switch = tuple[Callable[[], Any], Callable[[Any], Any]]
# Threads share this one, and each has its own of the others.
_DETERMINISM: _Switch = (
    torch.are_deterministic_algorithms_enabled,
    torch._C._set_deterministic_algorithms,
)
_SWITCHES: list[_Switch] = [
    (torch.is_grad_enabled, torch._C._set_grad_enabled),
    (torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled),
    *(
        (partial(torch.is_autocast_enabled, kind), partial(torch.set_autocast_enabled, kind))
        for kind in _KINDS
    ),
    *(
        (partial(torch.get_autocast_dtype, kind), partial(torch.set_autocast_dtype, kind))
        for kind in _KINDS
    ),
]


def has_tangents() -> bool:
    """Whether forward-mode differentiation is on, so that any tensor may carry a tangent."""
    return forward_ad._current_level >= 0


def get_flags() -> tuple[object, ...]:
    """Settings that may change between calls of one graph, since Dynamo does not guard them. Every
    call reads them, so this skips the wrappers in `torch.backends`."""
    return (
        torch._C._get_cudnn_enabled(),
        torch._C._get_flash_sdp_enabled(),
        torch._C._get_mem_efficient_sdp_enabled(),
        torch._C._get_cudnn_sdp_enabled(),
        torch._C._get_math_sdp_enabled(),
        # Dynamo does guard this one, but only for a forward pass.
        torch._C._get_deterministic_algorithms(),
        forward_ad._current_level,
    )


def describe_settings() -> tuple[object, ...]:
    """What decides, outside a graph, which ops PyTorch dispatches for it."""
    return (
        [get() for get, _ in _SWITCHES],
        get_flags(),
        torch.is_inference_mode_enabled(),
        torch.get_default_dtype(),
        torch._C._get_mkldnn_enabled(),
        torch.backends.opt_einsum.enabled,
        torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed(),
        torch._C._get_sdp_priority_order(),
    )


def _switches_determinism(module: fx.GraphModule) -> bool:
    return any(node.target is _DETERMINISM[1] for node in walk(module))


def get_autocast() -> dict[str, torch.dtype]:
    return {
        kind: torch.get_autocast_dtype(kind) for kind in _KINDS if torch.is_autocast_enabled(kind)
    }


@contextlib.contextmanager
def autocast(dtypes: dict[str, torch.dtype]) -> Iterator[None]:
    """Autocast for just these kinds of device."""
    with contextlib.ExitStack() as contexts:
        for kind in dtypes.keys() | get_autocast().keys():
            contexts.enter_context(torch.autocast(kind, dtypes.get(kind), kind in dtypes))
        yield


@contextlib.contextmanager
def _undoing(switches: list[_Switch], changes: list[Callable[[], Any]]) -> Iterator[None]:
    before = [get() for get, _ in switches]
    try:
        yield
    finally:
        for (get, put), old in zip(switches, before, strict=True):
            if get() != old:
                changes.append(partial(put, get()))
                put(old)


@contextlib.contextmanager
def isolated(module: fx.GraphModule) -> Iterator[list[Callable[[], Any]]]:
    """For a trace. Afterwards the list holds what repeats the changes that the graph left."""
    changes: list[Callable[[], Any]] = []
    switches = _SWITCHES + [_DETERMINISM] * _switches_determinism(module)
    # Dynamo has inlined function modes, and fake casts must stay out of autocast's cache.
    with _disable_current_modes(), torch._C.DisableTorchFunction(), _undoing(switches, []):
        torch.set_autocast_cache_enabled(False)
        with _undoing(switches, changes):
            yield changes

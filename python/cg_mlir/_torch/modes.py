"""PyTorch's modes around a trace. A graph may switch them, and leave them switched."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.utils._python_dispatch import _disable_current_modes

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


def describe_settings() -> tuple[object, ...]:
    """What decides, outside a graph, which ops PyTorch dispatches for it."""
    cuda = torch.backends.cuda
    return (
        [get() for get, _ in (*_SWITCHES, _DETERMINISM)],
        torch.is_inference_mode_enabled(),
        torch.get_default_dtype(),
        torch.backends.cudnn.enabled,
        torch._C._get_mkldnn_enabled(),
        torch.backends.opt_einsum.enabled,
        cuda.flash_sdp_enabled(),
        cuda.mem_efficient_sdp_enabled(),
        cuda.cudnn_sdp_enabled(),
        cuda.math_sdp_enabled(),
        cuda.fp16_bf16_reduction_math_sdp_allowed(),
        torch._C._get_sdp_priority_order(),
    )


def switches_determinism(module: fx.GraphModule) -> bool:
    graphs = (each.graph for each in module.modules() if isinstance(each, fx.GraphModule))
    return any(node.target is _DETERMINISM[1] for graph in graphs for node in graph.nodes)


def copy_thread_modes(gpu: int | None) -> contextlib.AbstractContextManager[None]:
    """For a new thread to enter, which then has the modes that this one has now."""
    is_inference, values = torch.is_inference_mode_enabled(), [get() for get, _ in _SWITCHES]

    @contextlib.contextmanager
    def enter() -> Iterator[None]:
        with torch.inference_mode(is_inference), torch.cuda.device(-1 if gpu is None else gpu):
            for (_, put), value in zip(_SWITCHES, values, strict=True):
                put(value)
            yield

    return enter()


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
    switches = _SWITCHES + [_DETERMINISM] * switches_determinism(module)
    # Dynamo has inlined function modes, and fake casts must stay out of autocast's cache.
    with _disable_current_modes(), torch._C.DisableTorchFunction(), _undoing(switches, []):
        torch.set_autocast_cache_enabled(False)
        with _undoing(switches, changes):
            yield changes

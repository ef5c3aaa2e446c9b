"""PyTorch's modes around a trace. A graph may switch them, and leave them switched."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

_KINDS = ("cpu", "cuda")
_SWITCHES: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (torch.is_grad_enabled, torch._C._set_grad_enabled),
    (torch.are_deterministic_algorithms_enabled, torch._C._set_deterministic_algorithms),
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


def get_switches() -> list[Any]:
    return [get() for get, _ in _SWITCHES]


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
def _undoing_switches(changes: list[Callable[[], Any]]) -> Iterator[None]:
    before = get_switches()
    try:
        yield
    finally:
        for (get, put), old in zip(_SWITCHES, before, strict=True):
            if get() != old:
                changes.append(partial(put, get()))
                put(old)


@contextlib.contextmanager
def isolated() -> Iterator[list[Callable[[], Any]]]:
    """For a trace. Afterwards the list holds what repeats the changes that the graph left."""
    changes: list[Callable[[], Any]] = []
    # Dynamo has inlined function modes, and fake casts must stay out of autocast's cache.
    with _disable_current_modes(), torch._C.DisableTorchFunction(), _undoing_switches([]):
        torch.set_autocast_cache_enabled(False)
        with _undoing_switches(changes):
            yield changes

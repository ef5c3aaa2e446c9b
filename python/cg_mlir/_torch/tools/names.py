"""Names for the tensors that a function reaches, such as `layers.0.weight`."""

import collections
import contextlib
import functools
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from cg_mlir._torch.tools.dry_run import holds_state, list_global_names, unwrap


def _list_parts(value: Any) -> Iterator[tuple[object, object]]:
    """Each with its name, which is empty if it stands for `value` itself."""
    if isinstance(value, Mapping):
        yield from ((key, each) for key, each in value.items() if isinstance(key, str | int))
    elif isinstance(value, tuple | list):
        yield from enumerate(value)
    elif isinstance(value, types.MethodType):
        yield from (("", value.__self__), ("", value.__func__))
    elif isinstance(value, functools.partial):
        yield from (("", value.func), ("", value.args), ("", value.keywords))
    elif isinstance(value, types.FunctionType):
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                yield ("" if name == "self" else name), cell.cell_contents
        yield from ((name, value.__globals__.get(name)) for name in list_global_names(value))
    elif isinstance(value, torch.nn.Module):
        inner = "_parameters", "_buffers", "_modules"
        yield from (("" if name in inner else name, each) for name, each in vars(value).items())
    elif not isinstance(value, type | types.ModuleType) and hasattr(value, "__dict__"):
        is_open = holds_state(type(value)) or isinstance(value, types.SimpleNamespace)
        yield from vars(value).items() if is_open else ()


def find_names(function: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """By the shortest way to each container. A tensor gets a name in each that holds it."""
    seen: dict[int, object] = {}
    pending = collections.deque[tuple[tuple[str, ...], object]]([((), unwrap(function))])
    while pending:
        path, value = pending.popleft()
        if isinstance(value, torch.Tensor):
            yield ".".join(path), value
        elif id(value) not in seen:
            seen[id(value)] = value
            for name, part in _list_parts(value):
                # A function that is called adds nothing to the names of what it reaches.
                if name == "" or isinstance(part, types.FunctionType):
                    pending.appendleft((path, part))
                else:
                    pending.append(((*path, str(name)), part))

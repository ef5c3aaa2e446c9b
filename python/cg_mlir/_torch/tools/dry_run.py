"""Lets Dynamo call a user's function, and leaves nothing of that call behind."""

import collections
import contextlib
import copy
import functools
import random
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from cg_mlir._errors import UnsupportedError
from cg_mlir._torch import internals

_LIBRARIES = tuple(sysconfig.get_path(each) for each in ("stdlib", "purelib", "platlib"))
_MUTABLE = (dict, list, set, collections.deque)
_STATEFUL = (
    torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler,
    torch.amp.grad_scaler.GradScaler, types.SimpleNamespace,
)  # fmt: skip
_ABSENT = object()


def is_users(code: types.CodeType) -> bool:
    return not code.co_filename.startswith((*_LIBRARIES, *torch.__path__, "<frozen"))


def unwrap(function: Any) -> Any:
    """What `torch.compile` was given, if it made `function`."""
    if not callable(function):
        raise TypeError(f"cg needs a function or a module, and got a {type(function).__name__}")
    return torch._dynamo.eval_frame.innermost_fn(getattr(function, "_orig_mod", function))


def _names_in(code: types.CodeType) -> set[str]:
    nested = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*map(_names_in, nested))


def list_global_names(function: types.FunctionType) -> list[str]:
    """Those that it may use. Libraries' functions are taken to keep no state there."""
    return sorted(_names_in(function.__code__)) if is_users(function.__code__) else []


def _get_items(container: Any) -> list[Any]:
    return [*container.keys(), *container.values()] if isinstance(container, dict) else [*container]


def _refill(container: Any, before: Any) -> None:
    if list(map(id, _get_items(container))) != list(map(id, _get_items(before))):
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(before)


def _rebind(scope: dict[str, Any], name: str, value: object) -> None:
    if value is _ABSENT:
        scope.pop(name, None)
    else:
        scope[name] = value


class _Keeper:
    """Finds what a call can reach, and adds to `undo` what puts each piece back."""

    def __init__(self, undo: contextlib.ExitStack, copies_tensors: bool) -> None:
        self._undo, self._copies_tensors = undo, copies_tensors
        self._storages: dict[int, torch.UntypedStorage] = {}

    def keep(self, root: object) -> None:
        seen: dict[int, object] = {}
        pending = [root]
        while pending:
            if id(value := pending.pop()) not in seen:
                seen[id(value)] = value
                pending += self._keep_one(value)

    def _keep_one(self, value: Any) -> Iterator[object]:
        if type(value) in (*_MUTABLE, collections.OrderedDict, collections.defaultdict):
            self._undo.callback(_refill, value, copy.copy(value))
        if isinstance(value, (*_MUTABLE, tuple)):
            yield from _get_items(value)
        if torch.nn.parameter.is_lazy(value):
            raise UnsupportedError("a lazy module has no weights yet; call the model once first")
        if isinstance(value, torch.Tensor):
            yield from self._keep_tensor(value)
        elif isinstance(value, types.FunctionType):
            yield from self._keep_function(value)
        elif isinstance(value, types.MethodType):
            yield from (value.__self__, value.__func__)
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, torch.Generator):
            self._undo.callback(value.set_state, value.get_state())
        elif isinstance(value, np.ndarray):
            if self._copies_tensors and value.flags.writeable:
                self._undo.callback(np.copyto, value, value.copy())
        elif isinstance(value, types.ModuleType):
            return
        elif isinstance(value, type):
            yield from (*vars(value).values(), *value.__bases__) if holds_state(value) else ()
        elif hasattr(value, "__dict__") and (
            holds_state(type(value)) or isinstance(value, _STATEFUL)
        ):
            yield from (vars(value), type(value))

    def _keep_function(self, function: types.FunctionType) -> Iterator[object]:
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):
                self._undo.callback(setattr, cell, "cell_contents", cell.cell_contents)
                yield cell.cell_contents
        if is_users(function.__code__):
            yield function.__defaults__, function.__kwdefaults__
            for name in list_global_names(function):
                value = function.__globals__.get(name, _ABSENT)
                self._undo.callback(_rebind, function.__globals__, name, value)
                yield value

    def _keep_tensor(self, tensor: torch.Tensor) -> Iterator[object]:
        """The tensor stays the same object, and has other memory meanwhile."""
        if tensor.is_leaf and tensor.requires_grad:
            self._undo.callback(setattr, tensor, "grad", tensor.grad)
            yield tensor.grad
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_nested
        if not (self._copies_tensors and is_plain and tensor.layout == torch.strided):
            return
        if not tensor.is_inference():
            self._undo.enter_context(
                torch.autograd.grad_mode._unsafe_preserve_version_counter(tensor)
            )
        with torch.inference_mode(tensor.is_inference()):
            own, storage = tensor.data, tensor.untyped_storage()
            if storage._cdata not in self._storages:
                self._storages[storage._cdata] = storage.clone()
            stand_in = tensor.data.set_(
                self._storages[storage._cdata], own.storage_offset(), own.shape, own.stride()
            )
        self._undo.callback(setattr, tensor, "data", own)
        tensor.data = stand_in


def holds_state(kind: type) -> bool:
    """The objects of Python and PyTorch are loggers, locks, operators and the like."""
    package = str(kind.__module__).partition(".")[0]
    return package == "__main__" or package not in (*sys.stdlib_module_names, "torch", "cg_mlir")


@contextlib.contextmanager
def dry_run(root: object, copies_tensors: bool) -> Iterator[None]:
    """Afterwards the generators, and all that can be reached from `root`, are as they were."""
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with internals.discarding_traces(), torch.random.fork_rng(gpus), contextlib.ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        _Keeper(undo, copies_tensors).keep(root)
        yield

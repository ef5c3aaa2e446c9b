"""Plans, devices and programs, over the runtime's C API."""

import contextlib
import ctypes
import os
import tempfile
import weakref
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any, Self

from cuda import pathfinder

from cg_mlir import _native

PLAN_MAGIC = b"\x89CGPLAN\n"


def pack_integers(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(values))(*values)


class _Handle:
    """Owns what a C function creates."""

    def __init__(self, create: Any, release: Any, *arguments: object) -> None:
        self.handle = ctypes.c_void_p()
        create(*arguments, ctypes.byref(self.handle))
        self.address = self.handle.value or 0
        weakref.finalize(self, release, self.handle)


class Plan(_Handle):
    """An entry of a plan file: the first, or the one that `entry` names."""

    def __init__(self, source: "Path | Plan", entry: str = "") -> None:
        api = _native.runtime()
        if isinstance(source, Plan):
            name = os.fsencode(entry)
            super().__init__(api.cg_plan_get_entry, api.cg_plan_release, source.handle, name)
        else:
            super().__init__(api.cg_plan_load, api.cg_plan_release, os.fsencode(source))
        self.info = _native.PlanInfo.from_buffer_copy(api.cg_plan_get_info(self.handle).contents)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        with tempfile.NamedTemporaryFile(suffix=".cg") as file:
            Path(file.name).write_bytes(data)
            return cls(Path(file.name))

    @property
    def entry_names(self) -> list[str]:
        return list(map(os.fsdecode, self.info.entry_names[: self.info.entry_count]))

    @property
    def symbols(self) -> list[_native.Symbol]:
        return list(self.info.symbols[: self.info.symbol_count])

    def infer_sizes(self, shapes: Sequence[Sequence[int]]) -> list[int]:
        """A value for each symbol, from the shape of each binding that is not an output."""
        types = [_native.TensorType(0, len(shape), pack_integers(shape)) for shape in shapes]
        inputs = (_native.TensorType * len(types))(*types)
        sizes = (ctypes.c_int64 * self.info.symbol_count)()
        _native.runtime().cg_plan_infer_sizes(self.handle, inputs, len(types), sizes, len(sizes))
        return list(sizes)

    def bindings_at(self, sizes: Sequence[int]) -> list[_native.Binding]:
        """The bindings for a value of each symbol."""
        found = ctypes.POINTER(_native.Binding)()
        _native.runtime().cg_plan_get_bindings(self.handle, pack_integers(sizes), len(sizes), found)
        # The runtime's next answer overwrites this one.
        copies = [_native.Binding.from_buffer_copy(b) for b in found[: self.info.binding_count]]
        for binding in copies:
            binding.type.shape = pack_integers(binding.type.shape[: binding.type.rank])
            binding.type.strides = pack_integers(binding.type.strides[: binding.type.rank])
        return copies


class Device(_Handle):
    @classmethod
    def cuda(cls, ordinal: int = 0, allocator: _native.Allocator | None = None) -> Self:
        api = _native.runtime()
        return cls(api.cg_device_open_cuda, api.cg_device_release, ordinal, allocator)

    @classmethod
    def host(cls, checking_seed: int | None = None) -> Self:
        api = _native.runtime()
        checking = checking_seed is not None
        return cls(api.cg_device_open_host, api.cg_device_release, checking, checking_seed or 0)

    def limit_idle_memory(self, size: int) -> None:
        _native.runtime().cg_device_limit_idle_memory(self.handle, size)

    @property
    def chip(self) -> str:
        """As in "sm_90"; empty for the host device."""
        return str(_native.runtime().cg_device_get_chip(self.handle).decode())

    @property
    def multiprocessors(self) -> int:
        return int(_native.runtime().cg_device_get_multiprocessors(self.handle))


class Library(IntEnum):
    DRIVER = 0
    CUBLAS = 1
    CUDNN = 2


@cache
def _preload(library: Library) -> None:
    """Finds copies in Python packages, which the system's loader does not search."""
    for name in ([], ["cublasLt"], ["cudart", "cublasLt", "nvrtc", "cudnn"])[library]:
        # The runtime says what to install, if it then finds no copy either.
        with contextlib.suppress(pathfinder.DynamicLibNotFoundError):
            pathfinder.load_nvidia_dynamic_lib(name)


def check_library(library: Library) -> str:
    """Describes the copy that cg would use. Raises if there is none, or it is too old."""
    _preload(library)
    description = ctypes.c_char_p()
    _native.runtime().cg_check_library(library, ctypes.byref(description))
    return os.fsdecode(description.value or b"")


class State(_Handle):
    """With a `sibling` on the same device, it shares that one's weights."""

    def __init__(self, plan: Plan, device: Device, sibling: Self | None = None) -> None:
        api = _native.runtime()
        if sibling:
            super().__init__(api.cg_state_create_sibling, api.cg_state_release, sibling.handle)
        else:
            super().__init__(api.cg_state_create, api.cg_state_release, plan.handle, device.handle)
        self.device = device


class Program(_Handle):
    def __init__(
        self, plan: Plan, device: Device, debug: bool = False, state: State | None = None
    ) -> None:
        api = _native.runtime()
        if device.chip and plan.info.cublas_node_count:
            _preload(Library.CUBLAS)
        if device.chip and plan.info.cudnn_node_count:
            _preload(Library.CUDNN)
        if state:
            create, arguments = api.cg_state_create_program, (state.handle, plan.info.name)
        else:
            create, arguments = api.cg_program_create, (plan.handle, device.handle)
        super().__init__(create, api.cg_program_release, *arguments)
        api.cg_program_set_debug(self.handle, debug)
        self.plan, self.device = plan, device

    def tune(self) -> None:
        _native.runtime().cg_program_tune(self.handle)

    def enable_assertions(self) -> None:
        _native.runtime().cg_program_enable_assertions(self.handle)

    def set_foreign_handler(self, handler: _native.ForeignHandler, needs: object) -> None:
        """`needs` is kept for as long as the program, whose recordings use it."""
        _native.runtime().cg_program_set_foreign_handler(self.handle, handler)
        self._handler_needs = needs

    def allow_recording(self, call: int) -> None:
        _native.runtime().cg_program_allow_recording(self.handle, call)

    def forget_recordings(self) -> None:
        _native.runtime().cg_program_forget_recordings(self.handle)

    def launch(self, addresses: Sequence[int], stream: int = 0, sizes: Sequence[int] = ()) -> None:
        """Queues a call on tensors that have the types of the plan's bindings at these sizes."""
        array = (ctypes.c_void_p * len(addresses))(*addresses)
        _native.runtime().cg_program_launch_sized(
            self.handle, pack_integers(sizes), len(sizes), array, len(array), stream
        )

    def wait(self, stream: int = 0) -> None:
        _native.runtime().cg_program_wait(self.handle, stream)

    @property
    def stats(self) -> _native.ProgramStats:
        stats: _native.ProgramStats = _native.runtime().cg_program_get_stats(self.handle)
        return stats

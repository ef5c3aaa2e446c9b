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


class _Handle:
    """Owns what a C function creates."""

    def __init__(self, create: Any, release: Any, *arguments: object) -> None:
        self.handle = ctypes.c_void_p()
        create(*arguments, ctypes.byref(self.handle))
        self.address = self.handle.value or 0
        weakref.finalize(self, release, self.handle)


class Plan(_Handle):
    def __init__(self, path: Path) -> None:
        api = _native.runtime()
        super().__init__(api.cg_plan_load, api.cg_plan_release, os.fsencode(path))
        self.info = _native.PlanInfo.from_buffer_copy(api.cg_plan_get_info(self.handle).contents)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        with tempfile.NamedTemporaryFile(suffix=".cg") as file:
            Path(file.name).write_bytes(data)
            return cls(Path(file.name))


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


class Program(_Handle):
    def __init__(self, plan: Plan, device: Device, debug: bool = False) -> None:
        api = _native.runtime()
        if device.chip and plan.info.cublas_node_count:
            _preload(Library.CUBLAS)
        if device.chip and plan.info.cudnn_node_count:
            _preload(Library.CUDNN)
        super().__init__(api.cg_program_create, api.cg_program_release, plan.handle, device.handle)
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

    def launch(self, addresses: Sequence[int], stream: int = 0) -> None:
        """Queues a call on tensors that have the types of the plan's bindings."""
        info = self.plan.info
        bindings = info.bindings[: info.binding_count]
        tensors = [
            _native.Tensor(address, binding.type)
            for address, binding in zip(addresses, bindings, strict=True)
        ]
        array = (_native.Tensor * len(tensors))(*tensors)
        _native.runtime().cg_program_launch(self.handle, array, len(tensors), stream)

    def wait(self, stream: int = 0) -> None:
        _native.runtime().cg_program_wait(self.handle, stream)

    @property
    def stats(self) -> _native.ProgramStats:
        stats: _native.ProgramStats = _native.runtime().cg_program_get_stats(self.handle)
        return stats

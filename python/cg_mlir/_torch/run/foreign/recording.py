"""Records PyTorch's work on a GPU, with its temporaries in a private pool of its allocator."""

import contextlib
import ctypes
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch

from cg_mlir import _native
from cg_mlir._torch import internals
from cg_mlir._torch.run import devices
from cg_mlir._torch.run.foreign.call import view_address
from cg_mlir._torch.trace.record import Layout

_MOST_CAPTURED_EVENTS = 1000

lock = threading.RLock()
"""Held to record, and to use a pool."""


def _get_blocks(pool: tuple[int, int], is_in_use: bool) -> list[tuple[int, int, int]]:
    """The stream, address and size of each."""
    return [
        (segment["stream"], block["address"], block["size"])
        for segment in torch.cuda.memory_snapshot(pool, include_traces=False)
        for block in segment["blocks"]
        if (block["state"] == "active_allocated") == is_in_use
    ]


def _release(gpu: int, pool: tuple[int, int], stream: int) -> None:
    # PyTorch keeps a cuBLAS workspace for each stream, which later recordings use.
    if all(owner != stream for owner, _, _ in _get_blocks(pool, is_in_use=True)):
        torch._C._cuda_releasePool(gpu, pool)


class Pool:
    """Memory that PyTorch gives to no one else. Unlike a `MemPool`, it may die during a capture."""

    def __init__(self, device: torch.device, recording_stream: int) -> None:
        self._device, self._id = device, torch.cuda.graph_pool_handle()
        torch._C._cuda_beginAllocateCurrentThreadToPool(device.index, self._id)
        torch._C._cuda_endAllocateToPool(device.index, self._id)
        weakref.finalize(self, _release, device.index, self._id, recording_stream).atexit = False

    @contextlib.contextmanager
    def allocating(self) -> Iterator[None]:
        torch._C._cuda_beginAllocateCurrentThreadToPool(self._device.index, self._id)
        try:
            yield
        finally:
            torch._C._cuda_endAllocateToPool(self._device.index, self._id)
            torch._C._cuda_releasePool(self._device.index, self._id)

    @property
    def is_in_use(self) -> bool:
        return bool(_get_blocks(self._id, is_in_use=True))

    def clear(self) -> None:
        """Zeroes the memory that is free."""
        for _, address, size in _get_blocks(self._id, is_in_use=False):
            view_address(address, Layout.flat(torch.uint8, size), self._device).zero_()


class Recording:
    def __init__(self, address: int) -> None:
        self._address = address
        self._finalizer = weakref.finalize(self, _native.runtime().cg_recording_release, address)

    def replay(self, device: torch.device) -> None:
        """Runs it and waits, or adds it to the current stream's capture."""
        _native.runtime().cg_recording_replay(
            self._address, torch.cuda.current_stream(device).cuda_stream
        )

    def hand_over(self) -> int:
        """For the runtime to release."""
        self._finalizer.detach()
        return self._address


def _drop_captured_events(device: torch.device) -> None:
    """A pinned tensor that is freed during a recording leaves an event that cannot be queried. Each
    such event makes one later allocation of pinned memory fail, wherever that is."""
    torch.cuda.synchronize(device)
    for _ in range(_MOST_CAPTURED_EVENTS):
        with contextlib.suppress(torch.AcceleratorError):
            torch.empty(1, device="cpu", pin_memory=True)
            return


class Recorder:
    """For the graphs that are launched on one stream. Their recorded calls run one after another,
    and so share their temporaries, and PyTorch's workspaces for the recording stream."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._handle = device, devices.open_device(device).handle
        stream = ctypes.c_void_p()
        _native.runtime().cg_device_create_recording_stream(self._handle, ctypes.byref(stream))
        self._stream = torch.cuda.ExternalStream(stream.value or 0, device)
        self._pool: Callable[[], Pool | None] = lambda: None

    def create_pool(self) -> Pool:
        return Pool(self.device, self._stream.cuda_stream)

    def get_pool(self) -> Pool:
        """Whoever holds a recording must hold its pool."""
        pool = self._pool() or self.create_pool()
        self._pool = weakref.ref(pool)
        return pool

    @contextlib.contextmanager
    def using(self, pool: Pool) -> Iterator[None]:
        with lock, torch.cuda.stream(self._stream), pool.allocating():
            yield

    def record(self, enqueue: Callable[[], None], pool: Pool) -> Recording:
        raised: list[BaseException] = []

        def call_back(_user: Any) -> int:
            try:
                enqueue()
            except BaseException as error:
                raised.append(error)
            return len(raised)

        recording = ctypes.c_void_p()
        try:
            with self.using(pool):
                _native.runtime().cg_device_record(
                    self._handle,
                    self._stream.cuda_stream,
                    _native.Enqueue(call_back),
                    None,
                    ctypes.byref(recording),
                )
        finally:
            if not recording:
                _drop_captured_events(self.device)
            if raised:
                raise raised.pop()
        return Recording(recording.value or 0)


@cache
def get_recorder(device: torch.device, _launch_stream: int) -> Recorder:
    return Recorder(device)


@contextlib.contextmanager
def avoiding_magma() -> Iterator[None]:
    """MAGMA's kernels read host memory that is freed after the call."""
    with lock:
        internals.silence_linalg_notice()
        preferred = torch.backends.cuda.preferred_linalg_library()
        torch.backends.cuda.preferred_linalg_library("cusolver")
        try:
            yield
        finally:
            torch.backends.cuda.preferred_linalg_library(preferred)

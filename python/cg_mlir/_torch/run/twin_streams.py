"""Streams on which nothing runs, and which only keep some memory apart in PyTorch's allocator.

The allocator gives a free block only to the stream that it was allocated for, and still gives it up
when it is emptied or out of memory. The blocks of a twin are used on one real stream alone, so
their reuse is ordered as that of the stream's own blocks is.
"""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch

from cg_mlir import _native
from cg_mlir._runtime import Device


@cache
def get(gpu: int, _stream: int, _purpose: str) -> torch.cuda.Stream:
    twin, device = ctypes.c_void_p(), Device.cuda(gpu)
    _native.runtime().cg_device_create_recording_stream(device.handle, ctypes.byref(twin))
    return torch.cuda.ExternalStream(twin.value or 0, gpu)


@contextlib.contextmanager
def allocating_on(twin: torch.cuda.Stream) -> Iterator[None]:
    """For the current GPU. This is several times as fast as `torch.cuda.stream`."""
    before = torch._C._cuda_getCurrentStream(twin.device_index)
    torch._C._cuda_setStream(twin.stream_id, twin.device_index, twin.device_type)
    try:
        yield
    finally:
        torch._C._cuda_setStream(*before)


def call_apart(purpose: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Has `function` allocate on a twin of the current stream. Ask `are_usable` first."""
    gpu = torch._C._cuda_getDevice()
    with allocating_on(get(gpu, torch._C._cuda_getCurrentRawStream(gpu), purpose)):
        return function(*arguments)


def are_usable() -> bool:
    """A capture has a pool for its own stream, and other allocators do run work on the stream."""
    return (
        not torch.cuda.is_current_stream_capturing()
        and torch._C._cuda_getAllocatorBackend() == "native"
    )

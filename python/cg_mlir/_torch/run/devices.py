"""The runtime's devices for PyTorch's, and the bridge to its tensors."""

import os
import threading
from functools import cache
from pathlib import Path

import torch

from cg_mlir import _native
from cg_mlir._runtime import Device, Program
from cg_mlir._torch import _bridge, internals
from cg_mlir._torch.run import large_blocks

_IDLE_SCRATCH_BYTES = 32 << 20
"""A call with a larger pool takes long enough to hide an allocation from PyTorch's cache."""

_gpus: dict[int, int] = {}
"""The handle of each GPU opened."""
_retired: list[Program] = []
_failures = threading.local()


@cache
def bind_to_torch() -> None:
    library = Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"
    _bridge.bind(
        torch.Tensor, torch.nn.Parameter, internals.find_tensor_offset(), os.fsencode(library)
    )


@_native.Allocate  # type: ignore[untyped-decorator]
def _allocate(ordinal: int | None, size: int, stream: int | None) -> int | None:
    try:
        return large_blocks.allocate_arena(ordinal or 0, size, stream or 0)
    except RuntimeError as error:
        # An exception cannot cross the runtime.
        _failures.error = error
        return None


@_native.Release  # type: ignore[untyped-decorator]
def _release(_ordinal: int | None, address: int) -> None:
    torch.cuda.caching_allocator_delete(address)


@cache
def open_device(device: torch.device) -> Device:
    """One for the process, so that all plans share its arenas, which come from PyTorch."""
    if device.type == "cpu":
        return Device.host()
    torch.cuda.init()
    gpu = Device.cuda(device.index, _native.Allocator(_allocate, _release, device.index))
    gpu.limit_idle_memory(_IDLE_SCRATCH_BYTES)
    _gpus[device.index] = gpu.address
    return gpu


def has_gpu() -> bool:
    """Unlike `torch.cuda.is_available`, this leaves a forked child able to use CUDA."""
    return torch.cuda.device_count() > 0


def get_current_gpu() -> int | None:
    return torch._C._cuda_getDevice() if torch.cuda._initialized else None


def may_vary() -> bool:
    """Whether timing may decide which kernels run, and so the last bits of their results."""
    return not (torch.are_deterministic_algorithms_enabled() or torch._C._get_cudnn_deterministic())


def is_capturing() -> bool:
    return bool(_gpus) and torch.cuda.is_current_stream_capturing()


def retire(program: Program) -> None:
    """Releasing a program waits for the GPU, which would ruin an open capture."""
    _retired.append(program)
    if not is_capturing():
        _retired.clear()


def raise_on_failure(status: int) -> None:
    """Prefers what PyTorch's allocator raised."""
    if error := vars(_failures).pop("error", None):
        raise error
    _native.raise_on_failure(status)


def raise_failed_check() -> None:
    for handle in tuple(_gpus.values()):
        if status := _bridge.poll(handle):
            raise_on_failure(status)


def synchronize() -> None:
    for ordinal in tuple(_gpus):
        try:
            torch.cuda.synchronize(ordinal)
        finally:
            # CUDA's error for an assertion does not say which.
            raise_failed_check()

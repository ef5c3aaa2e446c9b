"""Takes arenas and slabs from PyTorch's allocator, so that it does not hoard them.

Each is one large block. Two things would make the allocator keep several for each. It carves other
tensors out of a free block, and one that lives on, as an optimizer's state does, then pins it. And
whenever a block is larger than ever, it takes new memory and keeps the old.
"""

import contextlib
import threading
from collections import defaultdict

import torch

from cg_mlir._torch import internals
from cg_mlir._torch.run import twin_streams
from cg_mlir._torch.run.slots import allocate
from cg_mlir._torch.sizes import Sizes
from cg_mlir._torch.trace.record import Layout

_SMALLEST_BLOCK = 32 << 20
_SLAB_HEADROOM = 1.25
"""Emptying the cache waits for the GPU, so it must be rare. The runtime rounds arenas up itself."""


class _Thread(threading.local):
    sizes_vary = False
    """Whether this thread is launching a plan with symbols."""
    has_new_slab = False
    """Whether its next launch is a forward pass with a large slab."""


thread = _Thread()
_largest_arenas: dict[int, int] = defaultdict(lambda: _SMALLEST_BLOCK)
_largest_slabs: dict[int, int] = defaultdict(lambda: _SMALLEST_BLOCK)
_backward_arenas: dict[int, int] = defaultdict(int)
"""The bytes that each GPU's last backward pass took."""


def _is_kept_apart(size: int) -> bool:
    return size > _SMALLEST_BLOCK and twin_streams.are_usable()


def _empty_cache() -> bool:
    if torch.cuda.is_current_stream_capturing():
        return False
    torch.cuda.empty_cache()
    return True


def allocate_arena(gpu: int, size: int, stream: int) -> int:
    if thread.sizes_vary and size > _largest_arenas[gpu] and _empty_cache():
        _largest_arenas[gpu] = size
    if _is_kept_apart(size):
        # The two passes share a block only if the first takes one that is large enough for both.
        if internals.is_in_backward_pass():
            _backward_arenas[gpu] = size
        elif thread.has_new_slab:
            size = max(size, _backward_arenas.pop(gpu, 0))
        thread.has_new_slab = False
        stream = twin_streams.get(gpu, stream, "blocks").cuda_stream
    # The public function is slower, since it switches devices.
    if gpu == torch._C._cuda_getDevice():
        return torch._C._cuda_cudaCachingAllocator_raw_alloc(size, stream)
    return torch.cuda.caching_allocator_alloc(size, gpu, stream)  # type: ignore[no-any-return]


def _allocate_bytes(size: int, device: torch.device) -> torch.Tensor:
    """Unlike `torch.empty` in deterministic mode, a storage is never filled on the twin."""
    twin = twin_streams.get(
        device.index, torch._C._cuda_getCurrentRawStream(device.index), "blocks"
    )
    with torch.cuda.device(device), twin_streams.allocating_on(twin):
        storage = torch.UntypedStorage(size, device=device)
    return torch.empty(0, dtype=torch.uint8, device=device).set_(storage)


def allocate_slab(layout: Layout, device: torch.device, sizes: Sizes) -> torch.Tensor:
    varies, layout, gpu = bool(layout.symbols), layout.at(sizes), device.index
    if device.type != "cuda" or not _is_kept_apart(layout.nbytes):
        return allocate(layout, device)
    if varies and layout.nbytes > _largest_slabs[gpu] and _empty_cache():
        _largest_slabs[gpu] = int(layout.nbytes * _SLAB_HEADROOM)
        # Freed at once, these leave a cached block for each, which all smaller ones then share.
        with contextlib.suppress(torch.OutOfMemoryError):
            blocks = [_allocate_bytes(x[gpu], device) for x in (_largest_slabs, _largest_arenas)]
            blocks.clear()
    thread.has_new_slab = True
    return _allocate_bytes(layout.nbytes, device)

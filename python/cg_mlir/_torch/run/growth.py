"""Keeps PyTorch's allocator from hoarding the blocks that changing shapes have outgrown.

A plan's arena and a slab are each one large block. Whenever one is larger than ever, the allocator
takes new memory for it and keeps the old, which nothing else is large enough to fill.
"""

import contextlib
import threading
from collections import defaultdict

import torch

from cg_mlir._torch.run.slots import allocate
from cg_mlir._torch.sizes import Sizes
from cg_mlir._torch.trace.record import Layout

_SMALLEST_BLOCK = 32 << 20
_SLAB_HEADROOM = 1.25
"""Emptying the cache waits for the GPU, so it must be rare. The runtime rounds arenas up itself."""


class _Thread(threading.local):
    sizes_vary = False
    """Whether this thread is launching a plan with symbols."""


thread = _Thread()
_largest_arenas: dict[int, int] = defaultdict(lambda: _SMALLEST_BLOCK)
_largest_slabs: dict[int, int] = defaultdict(lambda: _SMALLEST_BLOCK)


def _empty_cache() -> bool:
    if torch.cuda.is_current_stream_capturing():
        return False
    torch.cuda.empty_cache()
    return True


def prepare_for_arena(gpu: int, size: int) -> None:
    if thread.sizes_vary and size > _largest_arenas[gpu] and _empty_cache():
        _largest_arenas[gpu] = size


def allocate_slab(layout: Layout, device: torch.device, sizes: Sizes) -> torch.Tensor:
    """For one whose size varies."""
    layout, gpu = layout.at(sizes), device.index
    if device.type == "cuda" and layout.nbytes > _largest_slabs[gpu] and _empty_cache():
        _largest_slabs[gpu] = int(layout.nbytes * _SLAB_HEADROOM)
        # Freed at once, these leave a cached block for each, which all smaller ones then share.
        with contextlib.suppress(torch.OutOfMemoryError):
            blocks = [
                torch.empty(largest[gpu], dtype=torch.uint8, device=device)
                for largest in (_largest_slabs, _largest_arenas)
            ]
            blocks.clear()
    return allocate(layout, device)

"""Allocates a step's small gradients one step ahead, while the GPU is busy.

Most of a model's gradients are small, and freeing and allocating them would delay the launch by
microseconds each.
"""

import itertools
import threading
from collections.abc import Sequence

import torch
from torch._C._dynamo import guards

from cg_mlir._torch.run import twin_streams
from cg_mlir._torch.trace.record import Storage

MOST_BYTES = 256 << 10


class Spares:
    def __init__(self, outputs: Sequence[Storage]) -> None:
        self._gpu = torch.cuda.current_device()
        self.outputs = [
            each for each in outputs if each.held.shape and each.held.nbytes <= MOST_BYTES
        ]
        self._slots = [each.slot for each in self.outputs]
        self._layouts = [(x.held.shape, x.held.strides, x.held.dtype) for x in self.outputs]
        # Two sets are alive at once. On a twin each, they keep their addresses.
        self._twins = itertools.cycle(["even spares", "odd spares"])
        self._ready: dict[int, list[torch.Tensor]] = {}

    def hand_out(self, stream: int, slots: list[object], first_slot: int) -> bool:
        """Fills their slots, if a set is ready for this stream."""
        _thread.last = self, stream
        tensors = self._ready.pop(stream, None)
        for slot, tensor in zip(self._slots, tensors, strict=True) if tensors else ():
            slots[slot - first_slot] = tensor
        return bool(tensors)

    def allocate(self, stream: int) -> None:
        # The step may have left another device or stream current.
        now = torch._C._cuda_getDevice(), torch._C._cuda_getCurrentRawStream(self._gpu)
        if now != (self._gpu, stream) or not twin_streams.are_usable():
            return
        allocate = guards._empty_strided_cuda  # type: ignore[attr-defined]
        tensors = itertools.starmap(allocate, self._layouts)
        self._ready = {stream: twin_streams.call_apart(next(self._twins), list, tensors)}


class _Thread(threading.local):
    last: tuple[Spares, int] | None = None


_thread = _Thread()


def prepare_next_step() -> None:
    """For the launch that this thread has just made."""
    if _thread.last:
        (spares, stream), _thread.last = _thread.last, None
        spares.allocate(stream)

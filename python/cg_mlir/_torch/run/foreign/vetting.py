"""Tries out an op that the user has vouched for, before any result relies on its recording."""

import gc
import weakref
from collections.abc import Callable

import torch
from torch import Tensor

from cg_mlir._torch.run.foreign import recording
from cg_mlir._torch.run.foreign.call import ForeignCall, Frame, Memory
from cg_mlir._torch.run.foreign.recording import Pool, Recorder

_empty_pools: weakref.WeakValueDictionary[Recorder, Pool] = weakref.WeakValueDictionary()


def get_empty_pool(recorder: Recorder) -> Pool:
    """One that no graph uses, so that a faulty op can harm nothing in it."""
    with recording.lock:
        pool = _empty_pools.get(recorder)
        if pool is None or pool.is_in_use:
            pool = _empty_pools[recorder] = recorder.create_pool()
        return pool


def keeps_allocation(run: Callable[[], None], pool: Pool) -> bool:
    with pool.allocating():
        run()
    if pool.is_in_use:
        gc.collect()
    return pool.is_in_use


def _agree(got: Tensor, want: Tensor) -> bool:
    """But for the order of atomic sums."""
    if not got.is_floating_point():
        return torch.equal(got, want)
    limit = torch.finfo(got.dtype).eps * (4 if got.itemsize == 2 else 128)
    largest = want.abs().nan_to_num(0, 0).max().item()
    return torch.allclose(got, want, rtol=0, atol=limit * largest, equal_nan=True)


def replays_faithfully(
    call: ForeignCall, memory: Memory, frame: Frame, recorder: Recorder, pool: Pool
) -> bool:
    """Records the op on copies of its operands, and compares a replay with a run on other values.

    Work on another stream, or a read by the host, runs once while the rest is recorded. The floats
    are random because a first call often has zeros, which would hide both.
    """
    site, device = call.site, recorder.device
    generator = torch.Generator(device).manual_seed(0)
    copies = {each: torch.zeros_like(frame.get_whole(each, x)) for each, x in memory.items()}

    def fill() -> None:
        for storage in site.inputs:
            if storage.layout.dtype.is_floating_point:
                copies[storage].uniform_(generator=generator)
            else:
                copies[storage].copy_(frame.get_whole(storage, memory[storage]))
        for storage in site.results:
            copies[storage].zero_()
        pool.clear()

    fill()
    torch.cuda.synchronize(device)
    recorded = recorder.record(lambda: call.enqueue(copies, frame), pool)
    torch.cuda.synchronize(device)
    fill()
    written = *site.updated, *site.results
    expected = copies | {storage: copies[storage].clone() for storage in written}
    call.enqueue(expected, frame)
    torch.cuda.synchronize(device)
    recorded.replay(device)
    return all(_agree(copies[storage], expected[storage]) for storage in written)

"""Launches a plan on the tensors of a call."""

import struct
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch._C._dynamo import guards

from cg_mlir._runtime import Plan, Program
from cg_mlir._stats import counters
from cg_mlir._torch import _bridge
from cg_mlir._torch.run import devices
from cg_mlir._torch.run.slots import Slots, allocate, get_items, view
from cg_mlir._torch.trace.record import Layout, Storage


def _get_allocator(layout: Layout, device: torch.device) -> Callable[[], torch.Tensor]:
    # Inductor's function takes a third of the time, but knows only the current device.
    if device.type == "cuda" and device.index == torch.cuda.current_device():
        return partial(guards._empty_strided_cuda, layout.shape, layout.strides, layout.dtype)  # type: ignore[attr-defined]
    return partial(allocate, layout, device)


@dataclass(frozen=True)
class Binding:
    """How a plan is called. With the plan's bytes, it holds no handles and can be saved."""

    plan: bytes | Plan
    device: torch.device
    storages: list[Storage]
    """One for each of the plan's bindings."""
    outputs: list[Storage]
    written: list[Storage]
    versioned: list[Storage]
    """Those of `written` whose version counters advance."""


class Launch:
    def __init__(self, binding: Binding, debug: bool, tune: bool, recover: bool) -> None:
        self._binding, self._settings, device = binding, (debug, tune, recover), binding.device
        plan = Plan.from_bytes(binding.plan) if isinstance(binding.plan, bytes) else binding.plan
        self._program = program = Program(plan, devices.open_device(device), debug)
        weakref.finalize(self, devices.retire, program).atexit = False
        if tune:
            program.tune()
        if not (recover or debug):
            program.enable_assertions()
        self._gpu = device.index if device.type == "cuda" else None
        places = b"".join(
            struct.pack("qq", each.slot, each.slab_offset or 0) for each in binding.storages
        )
        allocators = tuple(
            (each.slot, _get_allocator(each.held, each.device))
            for each in binding.outputs
            if each.slab_offset is None
        )
        self._call = program.address, allocators, places
        self._get_written = binding.versioned and get_items(
            [each.slot for each in binding.versioned]
        )
        self._misaligned = [each for each in binding.storages if each.is_misaligned]
        self.is_direct = not self._misaligned
        self._graph_count = program.plan.info.graph_count

    def __reduce__(self) -> tuple[Any, ...]:
        return Launch, (self._binding, *self._settings)

    def __call__(self, slots: Slots) -> None:
        if self._misaligned:
            self._launch_on_aligned_copies(slots)
        else:
            self._launch(slots)

    def try_directly(
        self, arguments: tuple[Any, ...], written: bytes, key: bytes, rest: Slots
    ) -> bool:
        """Checks the arguments and launches in one pass. `rest` has the slots after theirs."""
        stream = 0 if self._gpu is None else torch._C._cuda_getCurrentRawStream(self._gpu)
        status = _bridge.launch_if_described(self._call, rest, stream, arguments, written, key)
        if status is None:
            return False
        self._finish(status, arguments)
        return True

    def _launch(self, slots: Slots) -> None:
        stream = 0 if self._gpu is None else torch._C._cuda_getCurrentRawStream(self._gpu)
        self._finish(_bridge.launch(self._call, slots, stream), slots)

    def _finish(self, status: int, slots: Sequence[Any]) -> None:
        if status:
            devices.raise_on_failure(status)
        counters.launches += self._count_launches()
        if self._get_written:
            torch.autograd.graph.increment_version(self._get_written(slots))
        if self._gpu is None and (status := _bridge.poll(self._program.device.address)):
            devices.raise_on_failure(status)

    def _count_launches(self) -> int:
        return self._graph_count  # type: ignore[no-any-return]

    def _launch_on_aligned_copies(self, slots: Slots) -> None:
        originals = {storage: slots[storage.slot] for storage in self._misaligned}
        for storage, original in originals.items():
            slots[storage.slot] = view(original.detach(), storage.layout).clone()
        self._launch(slots)
        for storage, original in originals.items():
            if storage in self._binding.written:
                view(original.detach(), storage.layout).copy_(slots[storage.slot])
            slots[storage.slot] = original

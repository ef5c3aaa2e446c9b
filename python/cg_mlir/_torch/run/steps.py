"""What a compiled call does: launch plans, and run in PyTorch the ops between them."""

import struct
import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch._C._dynamo import guards
from torch._ops import OpOverload
from torch.utils._pytree import tree_flatten, tree_map_only

from cg_mlir._errors import Error
from cg_mlir._runtime import Plan, Program
from cg_mlir._stats import counters
from cg_mlir._torch import _bridge
from cg_mlir._torch.run import devices
from cg_mlir._torch.trace import modes
from cg_mlir._torch.trace.record import Layout, Op, Ref, Storage

Slots = list[Any]
"""The tensor of each storage, during one call."""


def get_items(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """`itemgetter`, which loops in C, but always giving a sequence."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def resolve(ref: Ref, slots: Slots) -> Any:
    base, layout = slots[ref.storage.slot], ref.layout
    if layout == ref.storage.held:
        return base.item() if ref.is_number else base
    part = view(base, layout)
    return part.item() if ref.is_number else part


def view(base: torch.Tensor, layout: Layout) -> torch.Tensor:
    offset = (
        int(base.storage_offset()) * base.dtype.itemsize // layout.dtype.itemsize + layout.offset
    )
    if layout.dtype == base.dtype:
        return base.as_strided(layout.shape, layout.strides, offset)
    empty = torch.empty(0, dtype=layout.dtype, device=base.device)
    return empty.set_(base.untyped_storage(), offset, layout.shape, layout.strides)


def allocate(layout: Layout, device: torch.device) -> torch.Tensor:
    return torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device=device)


def _get_allocator(layout: Layout, device: torch.device) -> Callable[[], torch.Tensor]:
    # Inductor's function takes a third of the time, but knows only the current device.
    if device.type == "cuda" and device.index == torch.cuda.current_device():
        return partial(guards._empty_strided_cuda, layout.shape, layout.strides, layout.dtype)  # type: ignore[attr-defined]
    return partial(allocate, layout, device)


def _is_aligned(tensor: torch.Tensor) -> bool:
    return tensor.data_ptr() % 16 == 0


@dataclass(frozen=True)
class Binding:
    """How a plan is called. With the plan's bytes, it holds no handles and can be saved."""

    plan: bytes | Plan
    device: torch.device
    storages: list[Storage]
    """One for each of the plan's bindings."""
    outputs: list[Storage]
    written: list[Storage]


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
            (each.slot, _get_allocator(each.layout, each.device))
            for each in binding.outputs
            if each.slab_offset is None
        )
        self._call = program.address, allocators, places
        self._get_written = binding.written and get_items([each.slot for each in binding.written])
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
        counters.launches += self._graph_count
        if self._get_written:
            torch.autograd.graph.increment_version(self._get_written(slots))
        if self._gpu is None and (status := _bridge.poll(self._program.device.address)):
            devices.raise_on_failure(status)

    def _launch_on_aligned_copies(self, slots: Slots) -> None:
        originals = {storage: slots[storage.slot] for storage in self._misaligned}
        for storage, original in originals.items():
            slots[storage.slot] = view(original.detach(), storage.layout).clone()
        self._launch(slots)
        for storage, original in originals.items():
            if storage in self._binding.written:
                view(original.detach(), storage.layout).copy_(slots[storage.slot])
            slots[storage.slot] = original


class Fallback:
    def __init__(self, op: Op, bound: Collection[Storage]) -> None:
        """Plans may bind the storages in `bound`."""
        self._op, self._bound = op, bound
        # Autocast has already acted on PyTorch's own kernels, but not on the Python in others.
        is_kernel = isinstance(op.function, OpOverload) and op.function.namespace == "aten"
        self._autocast = {} if is_kernel else op.autocast

    def run(self, slots: Slots) -> Any:
        op = self._op
        with torch.no_grad(), modes.autocast(self._autocast):
            args, kwargs = tree_map_only(Ref, lambda ref: resolve(ref, slots), (op.args, op.kwargs))
            counters.fallbacks += 1
            return op.function(*args, **kwargs)

    def __call__(self, slots: Slots) -> None:
        for ref, result in zip(self._op.results, tree_flatten(self.run(slots))[0], strict=False):
            if ref is not None:
                slots[ref.storage.slot] = self._conform(result, ref)

    def _conform(self, result: Any, ref: Ref) -> torch.Tensor:
        """Plans rely on the layout that the op's fake implementation gave."""
        layout, storage = ref.layout, ref.storage
        given = (
            (result.dtype, tuple(result.shape), result.device)
            if isinstance(result, torch.Tensor)
            else result
        )
        if given != (layout.dtype, layout.shape, storage.device):
            # Some kernels differ from their fake versions in results that only a backward reads.
            if given is None:
                return allocate(storage.layout, storage.device)
            if storage not in self._bound or layout.size == 0:
                return result  # type: ignore[no-any-return]
            raise Error(
                f"{self._op.source}: {self._op.function} gave {given}, and its fake "
                f"implementation says {(layout.dtype, layout.shape, storage.device)}"
            )
        if layout == storage.layout and result.stride() == layout.strides and _is_aligned(result):
            return result.detach() if result.requires_grad else result  # type: ignore[no-any-return]
        base = allocate(storage.layout, storage.device)
        view(base, layout).copy_(result.detach())
        return base

    def answer(self, slots: Slots) -> tuple[Any, ...]:
        """Runs an op whose results depend on data, and describes them. They take new slots."""
        leaves, structure = tree_flatten(self.run(slots))
        described = []
        for leaf in leaves:
            if isinstance(leaf, torch.Tensor):
                slots.append(
                    leaf if Layout.of(leaf).is_dense and _is_aligned(leaf) else leaf.clone()
                )
                leaf = Layout.of(slots[-1])._replace(offset=0), leaf.device
            described.append(leaf)
        return structure, *described

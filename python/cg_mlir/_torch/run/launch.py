"""Launches a plan on the tensors of a call."""

import struct
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch._C._dynamo import guards

from cg_mlir._runtime import Plan, Program, State
from cg_mlir._stats import counters
from cg_mlir._torch import _bridge
from cg_mlir._torch.run import devices, large_blocks, spares, twin_streams
from cg_mlir._torch.run.slots import Slots, get_items, view
from cg_mlir._torch.sizes import Size, Sizes, compile_tree
from cg_mlir._torch.trace.record import Storage

_FEWEST_OUTPUTS_APART = 16


def _allocate(device: torch.device, shape: Sizes, strides: Sizes, dtype: Any) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def _get_allocator(device: torch.device) -> Callable[..., torch.Tensor]:
    # Inductor's function takes a third of the time, but knows only the current device.
    if device.type == "cuda" and device.index == torch.cuda.current_device():
        return guards._empty_strided_cuda  # type: ignore[attr-defined,no-any-return]
    return partial(_allocate, device)


def _allocate_apart(*layout: Any) -> torch.Tensor:
    """For a scalar, such as a loss. A caller that keeps it then does not shift the gradients."""
    allocate = guards._empty_strided_cuda  # type: ignore[attr-defined]
    if twin_streams.are_usable():
        allocate = partial(twin_streams.call_apart, "scalars", allocate)
    return allocate(*layout)  # type: ignore[no-any-return]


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
    symbols: Sequence[int] = ()
    """The variant's number for each of the plan's symbols."""
    gives_gradients: bool = False
    only_sizes: Sizes | None = None
    """For a static plan that stands in for one with symbols."""
    state: State | None = None
    """For a loaded plan."""


def _varies(binding: Binding) -> bool:
    return bool(binding.symbols) or any(
        each.held.symbols or isinstance(each.slab_offset, Size) for each in binding.storages
    )


def _describe_call(
    binding: Binding, program: Program, apart: bool
) -> tuple[Any, Callable[[Sizes], Any]]:
    """The bridge's `Call`, and a function that gives its `Dimensions` for a call's sizes."""
    integers: list[Any] = [Size.symbol(number) for number in binding.symbols]
    places = []
    for storage in binding.storages:
        offset = storage.slab_offset
        if isinstance(offset, Size):
            integers.append(offset)
            offset = -len(integers)
        places.append(struct.pack("qq", storage.slot, offset or 0))
    allocated = [each for each in binding.outputs if each.slab_offset is None]
    allocators = tuple(
        (
            each.slot,
            _allocate_apart if apart and not each.held.shape else _get_allocator(each.device),
        )
        for each in allocated
    )
    layouts = tuple((each.held.shape, each.held.strides, each.held.dtype) for each in allocated)
    call = program.address, allocators, b"".join(places), len(binding.symbols)
    return call, compile_tree((layouts, tuple(integers)))


class Launch:
    def __init__(self, binding: Binding, debug: bool, tune: bool, recover: bool) -> None:
        self._binding, self._settings, device = binding, (debug, tune, recover), binding.device
        plan = Plan.from_bytes(binding.plan) if isinstance(binding.plan, bytes) else binding.plan
        self._program = program = Program(plan, devices.open_device(device), debug, binding.state)
        weakref.finalize(self, devices.retire, program).atexit = False
        if tune:
            program.tune()
        if not (recover or debug):
            program.enable_assertions()
        self._gpu = device.index if device.type == "cuda" else None
        self._get_written = binding.versioned and get_items(
            [each.slot for each in binding.versioned]
        )
        self._misaligned = [each for each in binding.storages if each.is_misaligned]
        self.is_direct = not self._misaligned
        self._keeps_outputs_apart = (
            binding.gives_gradients
            and len(binding.outputs) >= _FEWEST_OUTPUTS_APART
            and not _varies(binding)
            and type(self) is Launch
            and _get_allocator(device) is guards._empty_strided_cuda  # type: ignore[attr-defined]
        )
        self._call, self._get_dimensions = _describe_call(
            binding, program, self._keeps_outputs_apart
        )
        self._dimensions = None
        if binding.only_sizes is not None or not _varies(binding):
            self._dimensions = self._get_dimensions(binding.only_sizes or ())
        if self._keeps_outputs_apart:
            self._spares = spares.Spares(binding.outputs)
            spare = set(self._spares.outputs)
            others = replace(binding, outputs=[x for x in binding.outputs if x not in spare])
            call, get_dimensions = _describe_call(others, program, apart=True)
            self._call_with_spares = call, get_dimensions(binding.only_sizes or ())
        self._graph_count = program.plan.info.graph_count

    def __reduce__(self) -> tuple[Any, ...]:
        return Launch, (self._binding, *self._settings)

    @property
    def device(self) -> torch.device:
        return self._binding.device

    def with_static_plan(self, plan: bytes, sizes: Sizes) -> "Launch":
        """It is not tuned, since timings mean little while calls run beside them."""
        debug, _, recover = self._settings
        return Launch(self._bind_static_plan(plan, sizes), debug, False, recover)

    def _bind_static_plan(self, plan: bytes, sizes: Sizes) -> Binding:
        return replace(self._binding, plan=plan, symbols=(), only_sizes=sizes)

    def __call__(self, slots: Slots, sizes: Sizes = ()) -> None:
        if self._misaligned:
            self._launch_on_aligned_copies(slots, sizes)
        else:
            self._launch(slots, sizes)

    def try_directly(
        self, arguments: tuple[Any, ...], expected: Any, rest: Slots, sizes: Sizes
    ) -> bool:
        """Checks the arguments and launches in one pass. `rest` has the slots after theirs."""
        stream = 0 if self._gpu is None else torch._C._cuda_getCurrentRawStream(self._gpu)
        dimensions = self._dimensions or self._get_dimensions(sizes)
        status = self._call_bridge(
            _bridge.launch_if_described, dimensions, rest, stream, arguments, expected
        )
        if status is None:
            return False
        self._finish(status, arguments)
        return True

    def _launch(self, slots: Slots, sizes: Sizes) -> None:
        stream = 0 if self._gpu is None else torch._C._cuda_getCurrentRawStream(self._gpu)
        dimensions = self._dimensions or self._get_dimensions(sizes)
        large_blocks.thread.sizes_vary = self._dimensions is None
        try:
            status = self._call_bridge(_bridge.launch, dimensions, slots, stream)
        finally:
            large_blocks.thread.sizes_vary = False
        self._finish(status, slots)

    def _call_bridge(
        self, launch: Callable[..., Any], dimensions: Any, slots: Slots, stream: int, *direct: Any
    ) -> Any:
        """`direct` is the arguments and their description, if `slots` starts after theirs.

        Among other tensors, a model's gradients would get new addresses in most steps, and every
        node that writes one would be patched. Kept apart, they get the same ones."""
        call = self._call, dimensions
        if not (self._keeps_outputs_apart and twin_streams.are_usable()):
            return launch(*call, slots, stream, *direct)
        if self._spares.hand_out(stream, slots, len(direct[0]) if direct else 0):
            call = self._call_with_spares
        return twin_streams.call_apart("gradients", launch, *call, slots, stream, *direct)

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

    def _launch_on_aligned_copies(self, slots: Slots, sizes: Sizes) -> None:
        originals = {storage: slots[storage.slot] for storage in self._misaligned}
        for storage, original in originals.items():
            slots[storage.slot] = view(original.detach(), storage.layout.at(sizes)).clone()
        self._launch(slots, sizes)
        for storage, original in originals.items():
            if storage in self._binding.written:
                view(original.detach(), storage.layout.at(sizes)).copy_(slots[storage.slot])
            slots[storage.slot] = original

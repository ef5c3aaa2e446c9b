"""What a compiled call does: launch plans, and run in PyTorch the ops between them."""

import weakref
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_flatten, tree_map_only

from cg_mlir._errors import Error
from cg_mlir._runtime import Program
from cg_mlir._stats import counters
from cg_mlir._torch import _bridge, devices, modes
from cg_mlir._torch.record import Layout, Op, Output, Ref, Repeat, Storage

Slots = list[Any]
"""The tensor of each storage, during one call."""


def resolve(ref: Ref, slots: Slots) -> Any:
    base, layout = slots[ref.storage.slot], ref.layout
    if layout == ref.storage.held:
        return base.item() if ref.is_number else base
    view = _view(base, layout)
    return view.item() if ref.is_number else view


def _view(base: torch.Tensor, layout: Layout) -> torch.Tensor:
    offset = (
        int(base.storage_offset()) * base.dtype.itemsize // layout.dtype.itemsize + layout.offset
    )
    if layout.dtype == base.dtype:
        return base.as_strided(layout.shape, layout.strides, offset)
    empty = torch.empty(0, dtype=layout.dtype, device=base.device)
    return empty.set_(base.untyped_storage(), offset, layout.shape, layout.strides)


def allocate(layout: Layout, device: torch.device) -> torch.Tensor:
    return torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device=device)


class Launch:
    def __init__(
        self,
        program: Program,
        device: torch.device,
        inputs: list[Storage],
        outputs: list[Storage],
        written: list[Storage],
    ) -> None:
        self._program = program
        weakref.finalize(self, devices.retire, program).atexit = False
        self._handles = program.address, program.plan.address
        self._gpu = device.index if device.type == "cuda" else None
        self._slots = tuple(storage.slot for storage in (*inputs, *outputs))
        self._outputs = [
            (each.slot, each.layout.shape, each.layout.strides, each.layout.dtype, each.device)
            for each in outputs
        ]
        self._written = [storage.slot for storage in written]
        self._graph_count = program.plan.info.graph_count

    def __call__(self, slots: Slots) -> None:
        for slot, shape, strides, dtype, device in self._outputs:
            slots[slot] = torch.empty_strided(shape, strides, dtype=dtype, device=device)
        stream = 0 if self._gpu is None else torch._C._cuda_getCurrentRawStream(self._gpu)
        if status := _bridge.launch(*self._handles, slots, self._slots, stream):
            devices.raise_on_failure(status)
        counters.launches += self._graph_count
        if self._written:
            torch.autograd.graph.increment_version([slots[slot] for slot in self._written])
        if self._gpu is None and (status := _bridge.poll(self._program.device.address)):
            devices.raise_on_failure(status)


def launch_on_aligned_copies(
    launch: Launch, storages: list[Storage], written: list[Storage], slots: Slots
) -> None:
    originals = {storage: slots[storage.slot] for storage in storages}
    for storage, original in originals.items():
        slots[storage.slot] = _view(original.detach(), storage.layout).clone()
    launch(slots)
    for storage, original in originals.items():
        if storage in written:
            _view(original.detach(), storage.layout).copy_(slots[storage.slot])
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
        if (
            layout == storage.layout
            and result.stride() == layout.strides
            and result.data_ptr() % 16 == 0
        ):
            return result.detach() if result.requires_grad else result  # type: ignore[no-any-return]
        base = allocate(storage.layout, storage.device)
        _view(base, layout).copy_(result.detach())
        return base

    def answer(self, slots: Slots) -> tuple[Any, ...]:
        """Runs an op whose results depend on data, and describes them. They take new slots."""
        leaves, structure = tree_flatten(self.run(slots))
        described = []
        for leaf in leaves:
            if isinstance(leaf, torch.Tensor):
                slots.append(
                    leaf if Layout.of(leaf).is_dense and leaf.data_ptr() % 16 == 0 else leaf.clone()
                )
                leaf = Layout.of(slots[-1])._replace(offset=0), leaf.device
            described.append(leaf)
        return structure, *described


def gather_outputs(outputs: Sequence[Any], slots: Slots) -> list[Any]:
    results: list[Any] = []
    for output in outputs:
        if type(output) is Output:
            if output.slot is not None:
                result = slots[output.slot]
            else:
                base = slots[output.ref.storage.slot]
                with torch.no_grad():
                    result = _view(
                        base if output.requires_grad or not base.requires_grad else base.detach(),
                        output.ref.layout,
                    )
            results.append(
                result.requires_grad_()
                if output.requires_grad and not result.requires_grad
                else result
            )
        elif type(output) is Repeat:
            results.append(results[output.position])
        else:
            results.append(tree_map_only(Ref, lambda ref: resolve(ref, slots), output))
    return results

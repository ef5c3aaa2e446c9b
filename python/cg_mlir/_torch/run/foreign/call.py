"""Has PyTorch run the op of one foreign call, on the plan's memory."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only

from cg_mlir._errors import Error
from cg_mlir._stats import counters
from cg_mlir._torch import capturable
from cg_mlir._torch.emit.calls import CallSite
from cg_mlir._torch.run.slots import Slots, allocate, view
from cg_mlir._torch.sizes import Size, Sizes, evaluate
from cg_mlir._torch.trace import modes
from cg_mlir._torch.trace.record import Layout, Ref, Storage, refs_in

Memory = dict[Storage, Tensor]
"""For each storage that a call uses, a tensor that starts where it does."""


class Frame:
    """The slots and sizes of a launch that is under way."""

    def __init__(self, arguments: Sequence[Any], rest: Slots, sizes: Sizes) -> None:
        self._arguments, self._rest, self.sizes = arguments, rest, sizes
        self.error: BaseException | None = None

    def __getitem__(self, slot: int) -> Any:
        count = len(self._arguments)
        return self._arguments[slot] if slot < count else self._rest[slot - count]

    def __setitem__(self, slot: int, tensor: Tensor | None) -> None:
        self._rest[slot - len(self._arguments)] = tensor

    def holds(self, storage: Storage, tensor: Tensor) -> bool:
        """Whether `tensor` is the caller's own for this storage."""
        return self[storage.slot] is tensor

    def get_whole(self, storage: Storage, base: Tensor) -> Tensor:
        return view(base.detach(), storage.layout.at(self.sizes))

    def copy(self, storage: Storage, target: Tensor, source: Tensor) -> None:
        # The launch advances the version counters of what is really written.
        with torch.inference_mode(target.is_inference()):
            self.get_whole(storage, target.data).copy_(self.get_whole(storage, source))


def view_address(address: int, layout: Layout, device: torch.device) -> Tensor:
    memory = torch._C._construct_storage_from_data_pointer(address, device, layout.nbytes)
    empty = torch.empty(0, dtype=layout.dtype, device=device)
    return empty.set_(memory, 0, layout.shape, layout.strides)


def _is_aligned(tensor: Tensor) -> bool:
    return tensor.data_ptr() % 16 == 0


class ForeignCall:
    def __init__(self, site: CallSite) -> None:
        self.site, self._op = site, site.op
        function = site.op.function
        is_aten = bool(capturable.get_aten_name(function))
        # Autocast has already acted on PyTorch's own kernels, but not on the Python in others.
        self._autocast = {} if is_aten else site.op.autocast
        self._is_unknown = not (is_aten or capturable.is_triton_kernel(function))
        """Whether it may keep its arguments, or look at tensors that are not among them."""

    def locate(self, addresses: Sequence[int], frame: Frame) -> Memory:
        """The caller's own tensors where the plan uses those, since an op may tell them apart."""
        site, memory = self.site, Memory()
        for position, storage in enumerate((*site.inputs, *site.updated, *site.results)):
            tensor = frame[storage.slot]
            if tensor is None or storage.is_misaligned or tensor.data_ptr() != addresses[position]:
                layout = storage.layout.at(frame.sizes)
                tensor = view_address(addresses[position], layout, storage.device)
            if storage not in memory:
                memory[storage] = tensor
            elif memory[storage].data_ptr() != addresses[position]:
                frame.copy(storage, tensor, memory[storage])
                memory[storage] = tensor
        return memory

    def run(self, memory: Memory, frame: Frame) -> None:
        """Runs the op as eager would."""
        site = self.site
        behind = [x for x in site.pending if frame[x.slot].data_ptr() != memory[x].data_ptr()]
        # The plan may still need the old values.
        old = {x: frame.get_whole(x, frame[x.slot]).clone() for x in behind if self._is_unknown}
        for storage in old:
            frame.copy(storage, frame[storage.slot], memory[storage])
        try:
            self._run_on_copies(memory, frame)
        except BaseException:
            for storage in behind:
                frame.copy(storage, frame[storage.slot], memory[storage])
            raise
        for storage, values in old.items():
            frame.copy(storage, frame[storage.slot], values)
        for storage in site.released:
            frame[storage.slot] = None

    def _run_on_copies(self, memory: Memory, frame: Frame) -> None:
        """The pool's memory is used again, so an op that may keep a tensor gets one of its own."""
        borrowed = [
            x
            for x in self._op.operands
            if self._is_unknown and x in memory and not frame.holds(x, memory[x])
        ]
        own = {storage: memory[storage].clone() for storage in borrowed}
        self.enqueue(memory | own, frame)
        for storage in self.site.updated:
            if storage in own:
                frame.copy(storage, memory[storage], self._settle(own[storage]))

    def enqueue(self, memory: Memory, frame: Frame) -> None:
        """Only the op's own work, and the copies of its results."""
        if (target := self._find_direct_target(memory, frame)) is not None:
            self._call(memory, frame, out=target)
            return
        leaves = tree_flatten(self._call(memory, frame))[0]
        for ref, result in zip(self._op.results, leaves, strict=False):
            ref = ref and Ref(ref.storage, ref.layout.at(frame.sizes))
            if ref and ref.storage in self.site.results:
                if self._check(result, ref):
                    view(memory[ref.storage], ref.layout).copy_(self._settle(result).detach())
            elif ref and ref.storage in self.site.slotted:
                frame[ref.storage.slot] = self._conform(result, ref, frame.sizes)
            if isinstance(result, Tensor) and capturable.is_vouched(self._op.function):
                # The trace has dropped the `wait_tensor` that follows.
                self._settle(result)

    def _find_direct_target(self, memory: Memory, frame: Frame) -> Tensor | None:
        if self._op.function not in capturable.OUT_FORMS or not self.site.results:
            return None
        (ref,) = refs_in(self._op.results)
        return view(memory[ref.storage], ref.layout.at(frame.sizes))

    def _settle(self, tensor: Tensor) -> Tensor:
        """A collective's result is not ready until it has been waited for."""
        if capturable.is_collective(self._op.function):
            torch.ops._c10d_functional.wait_tensor(tensor)
        return tensor

    def _call(self, memory: Memory, frame: Frame, out: Tensor | None = None) -> Any:
        def resolve(ref: Ref | Size) -> Any:
            if isinstance(ref, Size):
                return evaluate(ref, frame.sizes)
            storage = ref.storage
            base = memory[storage] if storage in memory else frame[storage.slot]
            if base is None:
                base = allocate(storage.held, storage.device, frame.sizes)
            is_whole = ref.layout == storage.held and frame.holds(storage, base)
            part = base if is_whole else view(base, ref.layout.at(frame.sizes))
            return part.item() if ref.is_number else part

        op = self._op
        with torch.no_grad(), modes.autocast(self._autocast):
            args, kwargs = tree_map_only((Ref, Size), resolve, (op.args, op.kwargs))
            if out is not None:
                return capturable.OUT_FORMS[op.function](*args, **kwargs, out=out)
            return op.function(*args, **kwargs)

    def _check(self, result: Any, ref: Ref) -> bool:
        """Plans rely on what the fake implementation gave. False for a result that is left out."""
        if result is not None and _describe(result) != (wanted := _describe_ref(ref)):
            raise Error(
                f"{self._op.source}: {self._op.function} gave {_describe(result)}, and its fake "
                f"implementation says {wanted}"
            )
        return result is not None

    def _conform(self, result: Any, ref: Ref, sizes: Sizes) -> Tensor:
        """For a slot. A later segment may bind it."""
        layout, held, device = ref.layout, ref.storage.held.at(sizes), ref.storage.device
        # Some kernels differ from their fake versions in results that only a backward reads.
        if result is None:
            return allocate(held, device)
        if _describe(result) != _describe_ref(ref):
            return result  # type: ignore[no-any-return]
        if Layout.of(result)._replace(offset=0) == layout == held and _is_aligned(result):
            return result.detach() if result.requires_grad else result  # type: ignore[no-any-return]
        base = allocate(held, device)
        view(base, layout).copy_(self._settle(result).detach())
        return base

    def answer(self, slots: Slots, sizes: Sizes) -> tuple[Any, ...]:
        """Runs an op whose results depend on data, and describes them. They take new slots."""
        counters.fallbacks += 1
        leaves, structure = tree_flatten(self._call({}, Frame((), slots, sizes)))
        described = []
        for leaf in leaves:
            if isinstance(leaf, Tensor):
                layout = Layout.of(leaf)
                is_usable = layout.is_dense and layout == layout.plain and _is_aligned(leaf)
                slots.append(leaf if is_usable else leaf.clone())
                leaf = Layout.of(slots[-1])._replace(offset=0), leaf.device
            described.append(leaf)
        return structure, *described


def _describe(result: Any) -> object:
    return (
        (result.dtype, tuple(result.shape), result.device) if isinstance(result, Tensor) else result
    )


def _describe_ref(ref: Ref) -> object:
    return ref.layout.dtype, ref.layout.shape, ref.storage.device

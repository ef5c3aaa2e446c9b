"""Fake tensors for a call's arguments, and the storage behind each fake tensor."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.multiprocessing.reductions import StorageWeakRef

from cg_mlir._torch.fallbacks import UntraceableError
from cg_mlir._torch.sizes import maximum
from cg_mlir._torch.trace.record import Layout, Ref, Storage
from cg_mlir._torch.trace.symbols import Symbols


def require_strided(tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise UntraceableError("it has a sparse, nested or quantized tensor")


class Storages:
    def __init__(self, slot_count: int, symbols: Symbols) -> None:
        self.slot_count, self.symbols = slot_count, symbols
        # Weak references also keep the addresses from being used again.
        self._known: dict[int, tuple[StorageWeakRef, Storage]] = {}

    def _register(self, fake: torch.Tensor, storage: Storage) -> None:
        reference = StorageWeakRef(fake.untyped_storage())
        self._known[reference.cdata] = reference, storage

    def find(self, fake: torch.Tensor) -> Storage | None:
        require_strided(fake)
        entry = self._known.get(fake.untyped_storage()._cdata)
        return entry and entry[1]

    def add(self, fake: torch.Tensor) -> Ref:
        """For the first tensor in a storage."""
        layout = self.symbols.get_layout(fake)
        base = layout.plain
        size = self.symbols.get_capacity(fake)
        if not layout.is_dense or layout.size != size:
            base = Layout.flat(fake.dtype, size)
        storage = Storage(self.slot_count, fake.device, base.carrier, base)
        self.slot_count += 1
        self._register(fake, storage)
        return Ref(storage, layout)

    def ref(self, fake: torch.Tensor) -> Ref:
        storage = self.find(fake)
        if storage is None:
            raise UntraceableError("it uses a tensor that is neither an argument nor computed")
        return Ref(storage, self.symbols.get_layout(fake))

    def alive(self) -> set[Storage]:
        return {storage for reference, storage in self._known.values() if not reference.expired()}

    def fake_arguments(
        self,
        mode: FakeTensorMode,
        arguments: Sequence[Any],
        varying: dict[int, Layout],
        overlaps: list[tuple[int, int, int]],
    ) -> list[Any]:
        """Tensors that `overlaps` groups share a storage. Every other one has its own.
        `varying` has the layouts that hold symbols."""
        groups: dict[int, dict[int, int]] = defaultdict(dict)
        grouped = {member: (lowest, distance) for member, lowest, distance in overlaps}
        for number, argument in enumerate(arguments):
            if isinstance(argument, torch.Tensor):
                lowest, distance = grouped.get(number, (number, 0))
                groups[lowest][number] = distance

        fakes = list(arguments)
        for lowest, distances in groups.items():
            first = arguments[lowest]
            dtype, alignment = first.dtype, math.gcd(first.data_ptr(), 16)
            layouts = {}
            for number, distance in distances.items():
                require_strided(arguments[number])
                if arguments[number].dtype != dtype or distance % dtype.itemsize:
                    raise UntraceableError("its arguments overlap, but not element by element")
                layout = varying.get(number) or Layout.of(arguments[number])
                layouts[number] = layout._replace(offset=distance // dtype.itemsize)
            base = held = layouts[lowest]
            if len(layouts) > 1 or not base.is_dense:
                ends = (each.offset + each.span for each in layouts.values())
                base = Layout.flat(dtype, functools.reduce(maximum, ends))
            memory = torch.empty(self.symbols.to_number(base.size), dtype=dtype, device="meta")
            for number, layout in layouts.items():
                meta = memory.as_strided(*self.symbols.to_numbers(layout), layout.offset).detach()
                fakes[number] = FakeTensor(
                    mode, meta.requires_grad_(arguments[number].requires_grad), first.device
                )
                torch._C._set_conj(fakes[number], layout.is_conj)
                torch._C._set_neg(fakes[number], layout.is_neg)
            self._register(memory, Storage(lowest, first.device, base.carrier, held, alignment))
        return fakes

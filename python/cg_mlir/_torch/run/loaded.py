"""Calls a saved plan on PyTorch's tensors."""

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch.autograd import profiler

from cg_mlir._bindings import Binding as PlanBinding
from cg_mlir._bindings import Role, get_bindings, infer_sizes
from cg_mlir._errors import Error
from cg_mlir._runtime import Plan, State
from cg_mlir._torch import _bridge
from cg_mlir._torch.ops import draw_key
from cg_mlir._torch.run import devices
from cg_mlir._torch.run.launch import Binding, Launch
from cg_mlir._torch.run.slots import allocate
from cg_mlir._torch.sizes import Size, Sizes
from cg_mlir._torch.trace.record import Layout, Storage

_REMEMBERED_SHAPES = 1024


def _require_tensor(tensor: Any, name: str) -> torch.Tensor:
    if not isinstance(tensor, torch.Tensor):
        raise Error(f"{name} is a {type(tensor).__name__}, and the plan needs a tensor")
    return tensor


def _fits(tensor: Any, storage: Storage, sizes: Sizes, name: str) -> bool:
    """Whether the plan can use the tensor where it lies. Raises if no copy would do either."""
    layout = storage.held.at(sizes)
    _require_tensor(tensor, name)
    for what, given, wanted in (
        ("device", tensor.device, storage.device),
        ("dtype", tensor.dtype, layout.dtype),
        ("layout", tensor.layout, torch.strided),
        ("shape", tuple(tensor.shape), layout.shape),
    ):
        if given != wanted:
            raise Error(f"{name} has {what} {given}, and the plan needs {wanted}")
    return (
        tensor.stride() == layout.strides
        and tensor.data_ptr() % storage.alignment == 0
        and not (tensor.is_neg() or tensor.is_conj())
    )


def _get_layout(binding: PlanBinding, dtype: torch.dtype) -> Layout:
    """What varies is negative."""
    if dtype.is_complex and not binding.dtype.startswith("complex"):
        return Layout(dtype, binding.shape[:-1], tuple(each // 2 for each in binding.strides[:-1]))
    return Layout(dtype, binding.shape, binding.strides)


def _name_unknowns(layout: Layout, numbers: Iterator[int]) -> Layout:
    """Only the runtime has the plan's expressions, so each size that varies is a symbol here."""
    shape, strides = (
        tuple(Size.symbol(next(numbers)) if each < 0 else each for each in entries)
        for entries in (layout.shape, layout.strides)
    )
    return Layout(layout.dtype, shape, strides)


def _find_sizes(
    plan: Plan, storages: list[Storage], names: Sequence[str], shapes: Sequence[Sequence[int]]
) -> Sizes:
    """The values of the plan's symbols, and then of those from `_name_unknowns`."""
    inputs = sorted(storages, key=lambda each: each.slot)[: len(shapes)]
    bindings = [each for each in get_bindings(plan) if each.role != Role.OUTPUT]
    # A complex tensor may be bound as pairs, and the keys of random ops come last.
    given = [
        (*shape, *binding.shape[len(storage.held.shape) :])
        for shape, storage, binding in zip(shapes, inputs, bindings, strict=False)
    ]
    sizes = infer_sizes(plan, given + [each.shape for each in bindings[len(shapes) :]], names)
    for storage, binding in zip(storages, get_bindings(plan, sizes), strict=True):
        held, found = storage.held, _get_layout(binding, storage.held.dtype)
        entries = zip(held.shape + held.strides, found.shape + found.strides, strict=True)
        sizes += [value for entry, value in entries if isinstance(entry, Size)]
    return tuple(sizes)


class TensorRunner:
    def __init__(
        self,
        plan: Plan,
        state: State,
        device: torch.device,
        input_dtypes: list[str],
        output_dtypes: list[str],
        recover: bool,
    ) -> None:
        devices.bind_to_torch()
        bindings = get_bindings(plan)
        count = sum(each.role != Role.OUTPUT for each in bindings)
        dtypes = {
            False: iter(input_dtypes + ["int64"] * (count - len(input_dtypes))),
            True: iter(output_dtypes),
        }
        slots = {False: iter(range(count)), True: iter(range(count, len(bindings)))}
        storages, symbols = [], range(len(plan.symbols))
        unknowns = itertools.count(len(symbols))
        for each in bindings:
            is_output = each.role == Role.OUTPUT
            layout = _get_layout(each, getattr(torch, next(dtypes[is_output])))
            layout = _name_unknowns(layout, unknowns)
            place = torch.device("cpu") if each.on_host else device
            storages.append(
                Storage(next(slots[is_output]), place, layout.carrier, layout, each.alignment)
            )
        inputs = [each for each in storages if each.slot < count]
        self._inputs, self._keys = inputs[: len(input_dtypes)], inputs[len(input_dtypes) :]
        self._outputs = [each for each in storages if each.slot >= count]
        self._written = [
            x for x, y in zip(storages, bindings, strict=True) if y.role == Role.MUTATED
        ]
        written = self._written
        binding = Binding(
            plan, device, storages, self._outputs, written, written, symbols, state=state
        )
        find_sizes = lru_cache(_REMEMBERED_SHAPES)(partial(_find_sizes, plan, storages))
        self._find_sizes = find_sizes if symbols else None
        self._name = f"cg: {plan.info.name.decode()}"
        self._gpu = device.index if device.type == "cuda" else -1
        with torch.cuda.device(self._gpu):
            self._launch = Launch(binding, debug=False, tune=devices.may_vary(), recover=recover)

    def __call__(self, given: Sequence[Any], names: Sequence[str]) -> list[torch.Tensor]:
        if profiler._is_profiler_enabled:
            with torch._C._profiler._RecordFunctionFast(self._name):
                return self._call(given, names)
        return self._call(given, names)

    def _call(self, given: Sequence[Any], names: Sequence[str]) -> list[torch.Tensor]:
        # The launch allocates its outputs on the current GPU.
        if self._gpu not in (-1, devices.get_current_gpu()):
            with torch.cuda.device(self._gpu):
                return self._call(given, names)
        devices.raise_failed_check()
        sizes: Sizes = ()
        if self._find_sizes:
            shapes = tuple(each.shape for each in map(_require_tensor, given, names))
            sizes = self._find_sizes(tuple(names), shapes)
        misfits = [x for x in self._inputs if not _fits(given[x.slot], x, sizes, names[x.slot])]
        slots: list[Any] = [
            *given,
            *(draw_key(key.device) for key in self._keys),
            *[None] * len(self._outputs),
        ]
        if self._written:
            self._refuse_overlaps(given, names)
        for each in misfits:
            slots[each.slot] = allocate(each.held, each.device, sizes).copy_(
                given[each.slot].detach()
            )
        self._launch(slots, sizes)
        for each in misfits:
            if each in self._written:
                given[each.slot].detach().copy_(slots[each.slot])
        return slots[len(slots) - len(self._outputs) :]

    def _refuse_overlaps(self, given: Sequence[Any], names: Sequence[str]) -> None:
        written = bytes(each in self._written for each in self._inputs)
        if overlaps := _bridge.find_overlaps(tuple(given), written):
            listed = " and ".join(names[number] for number, _, _ in overlaps)
            raise Error(f"{listed} overlap, and the plan writes one of them")

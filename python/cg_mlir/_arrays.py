"""Calls a program on NumPy arrays."""

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from cg_mlir import _native
from cg_mlir._bindings import Binding, Role, get_bindings, infer_sizes
from cg_mlir._errors import Error
from cg_mlir._runtime import Plan, Program, State
from cg_mlir._stats import counters

Array = NDArray[Any]

_ALIGNMENT = 256


def _convert(array: Array, binding: Binding, name: str) -> Array:
    """Allows only what `.npy` forces on a user: MLIR's integers have no sign, NumPy has no bf16."""
    dtype, wanted = array.dtype.newbyteorder("="), np.dtype(binding.dtype)
    if wanted == ml_dtypes.bfloat16 and array.dtype == np.dtype("V2"):
        array = array.view(wanted)
    elif not (
        dtype == wanted
        or ({dtype.kind, wanted.kind} == {"u", "i"} and dtype.itemsize == wanted.itemsize)
        or (dtype == np.float32 and wanted == ml_dtypes.bfloat16)
    ):
        raise Error(f"{name} has dtype {dtype}, and the model needs {wanted}")
    if array.shape != binding.shape:
        raise Error(f"{name} has shape {array.shape}, and the model needs {binding.shape}")
    return array.astype(wanted, copy=False)


class Storage:
    """Aligned host memory with the layout of a binding."""

    def __init__(self, binding: Binding) -> None:
        memory = np.zeros(binding.size + _ALIGNMENT, np.uint8)
        offset = -memory.ctypes.data % _ALIGNMENT
        dtype = np.dtype(binding.dtype)
        strides = [stride * dtype.itemsize for stride in binding.strides]
        self.binding = binding
        self.address: int = memory.ctypes.data + offset
        self.array: Array = np.ndarray(
            binding.shape, dtype, memory, offset, strides if binding.size else None
        )

    def assign(self, array: Array, name: str) -> None:
        array = _convert(array, self.binding, name)
        self.array[...] = array
        if not self.array.flags.forc and self.array.tobytes() != array.tobytes():
            raise Error(
                f"{name} has different values where the strides {self.binding.strides} overlap"
            )


def prepare(plan: Plan, inputs: Sequence[Array], names: Sequence[str] = ()) -> list[Storage]:
    """Lays out a call's tensors in host memory. `names` are for error messages."""
    count = sum(binding.role != Role.OUTPUT for binding in get_bindings(plan))
    if len(inputs) != count:
        raise Error(f"the model takes {count} input(s), and got {len(inputs)}")
    names = names or [f"input {number}" for number in range(count)]
    storages = list(
        map(Storage, get_bindings(plan, infer_sizes(plan, [x.shape for x in inputs], names)))
    )
    targets = [storage for storage in storages if storage.binding.role != Role.OUTPUT]
    for storage, array, name in zip(targets, inputs, names, strict=True):
        storage.assign(array, name)
    return storages


def call(program: Program, storages: Sequence[Storage]) -> list[Array]:
    """Gives what the program writes: its outputs, and any arguments that it updates."""
    api, device = _native.runtime(), program.device
    with ExitStack() as cleanup:
        addresses = []
        for storage in storages:
            memory = ctypes.c_void_p(storage.address)
            if device.chip and not storage.binding.on_host:
                api.cg_device_allocate(device.handle, storage.binding.size, ctypes.byref(memory))
                cleanup.callback(api.cg_device_free, device.handle, memory)
                api.cg_device_upload(
                    device.handle, memory, storage.address, storage.binding.size, None
                )
            addresses.append(memory.value or 0)
        shapes = [each.binding.shape for each in storages if each.binding.role != Role.OUTPUT]
        program.launch(addresses, sizes=program.plan.infer_sizes(shapes))
        program.wait()
        for storage, address in zip(storages, addresses, strict=True):
            if storage.binding.role != Role.INPUT and address != storage.address:
                api.cg_device_read_back(
                    device.handle, storage.address, address, storage.binding.size, None
                )
    return [storage.array for storage in storages if storage.binding.role != Role.INPUT]


def _view_as_bound(array: Array, dtype: str, binding: Binding, name: str) -> Array:
    """An exported plan binds complex numbers as pairs along a last axis, and FP8 as integers."""
    if dtype == binding.dtype or not dtype.startswith(("complex", "float8")):
        return array
    if array.dtype != dtype:
        raise Error(f"{name} has dtype {array.dtype}, and the model needs {dtype}")
    return (array[..., None] if array.dtype.kind == "c" else array).view(binding.dtype)


def _view_as_returned(array: Array, dtype: str) -> Array:
    is_paired = dtype.startswith("complex") and array.dtype.kind != "c"
    return array.view(dtype)[..., 0] if is_paired else array.view(dtype)


class ArrayRunner:
    """For a loaded plan. On a GPU, it copies the arrays both ways."""

    def __init__(
        self, plan: Plan, state: State, input_dtypes: list[str], output_dtypes: list[str]
    ) -> None:
        self._program = Program(plan, state.device, state=state)
        self._input_dtypes, self._output_dtypes = input_dtypes, output_dtypes
        self._inputs = [each for each in get_bindings(plan) if each.role != Role.OUTPUT]
        self._key_count = len(self._inputs) - len(input_dtypes)

    def __call__(self, given: Sequence[Any], names: Sequence[str]) -> list[Array]:
        for array, name in zip(given, names, strict=True):
            if not isinstance(array, np.ndarray | np.generic):
                raise Error(f"{name} is a {type(array).__name__}, and the plan needs an array")
        given = list(map(_view_as_bound, given, self._input_dtypes, self._inputs, names))
        plan, keys = self._program.plan, np.random.randint(2**63, size=(self._key_count, 2))
        storages = prepare(plan, [*map(np.asarray, given), *keys], [*names, *["a key"] * len(keys)])
        inputs = (each for each in storages if each.binding.role != Role.OUTPUT)
        written = {n: x for n, x in enumerate(inputs) if x.binding.role == Role.MUTATED}
        for number in written:
            others = (each for other, each in enumerate(given) if other != number)
            if not given[number].flags.writeable or any(
                np.shares_memory(given[number], each) for each in others
            ):
                raise Error(f"the plan writes {names[number]}, which is read-only or overlapped")
        call(self._program, storages)
        counters.launches += plan.info.graph_count
        for number, storage in written.items():
            given[number][...] = storage.array
        outputs = (each.array for each in storages if each.binding.role == Role.OUTPUT)
        return list(map(_view_as_returned, outputs, self._output_dtypes))

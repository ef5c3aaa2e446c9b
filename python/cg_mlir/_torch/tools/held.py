"""Lays out the weights and the state that the entries of an export share."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch

from cg_mlir import _native
from cg_mlir._bindings import ELEMENTS
from cg_mlir._runtime import pack_integers
from cg_mlir._torch import _bridge
from cg_mlir._torch.run.slots import view
from cg_mlir._torch.tools.capture import refuse
from cg_mlir._torch.tools.names import find_names
from cg_mlir._torch.trace.inspection import is_plain
from cg_mlir._torch.trace.record import Layout

_ALIGNMENT = 256
Key = tuple[torch.device, int, Layout]


def _identify(tensor: torch.Tensor) -> Key:
    return tensor.device, tensor.data_ptr(), Layout.of(tensor)._replace(offset=0)


class _Placed(NamedTuple):
    tensor: torch.Tensor
    memory: torch.Tensor
    """On the host: all from its first element to its last."""
    is_state: bool
    offset: int

    def describe(self, name: str) -> _native.NamedTensor:
        tensor = self.tensor
        dtype = str(tensor.dtype).removeprefix("torch.")
        element = ELEMENTS.index(dtype if dtype in ELEMENTS else f"int{8 * tensor.itemsize}")
        shape, strides = pack_integers(tensor.shape), pack_integers(tensor.stride())
        place = self.is_state, self.offset, self.memory.nbytes, self.memory.data_ptr()
        return _native.NamedTensor(
            name.encode(), dtype.encode(), element, tensor.dim(), shape, strides, *place
        )


class HeldTensors:
    def __init__(self, arguments: Iterable[tuple[torch.Tensor, bool]]) -> None:
        """Takes the tensors of all entries, each with whether that entry writes it."""
        tensors, self._written = {}, set[Key]()
        for tensor, is_written in arguments:
            tensors[_identify(tensor)] = tensor
            if is_written:
                self._written.add(_identify(tensor))
        written = bytes(key in self._written for key in tensors)
        if _bridge.find_overlaps(tuple(tensors.values()), written):
            raise refuse(None, "this function", "it writes a weight that overlaps another")
        self._placed: dict[Key, _Placed] = {}
        self._ends = {False: 0, True: 0}

    def place(self, tensor: torch.Tensor, cover: Layout) -> tuple[bool, int]:
        """Whether it is state, and its offset. `cover` is the dense tensor that a plan binds."""
        if (key := _identify(tensor)) not in self._placed:
            is_state, memory = key in self._written, view(tensor.detach(), cover).cpu()
            self._placed[key] = _Placed(tensor, memory, is_state, self._ends[is_state])
            self._ends[is_state] += -(-memory.nbytes // _ALIGNMENT) * _ALIGNMENT
        return self._placed[key].is_state, self._placed[key].offset

    def describe(self, functions: Mapping[str, Any]) -> list[_native.NamedTensor]:
        owners: dict[str, Key] = {}
        for entry, function in functions.items():
            for name, tensor in find_names(function):
                if not is_plain(tensor) or tensor.layout != torch.strided:
                    continue
                # With a lazy conjugation or negation, the memory does not hold the named values.
                is_lazy, key = tensor.is_conj() or tensor.is_neg(), _identify(tensor)
                if key in self._placed and not is_lazy:
                    is_taken = owners.get(name, key) != key
                    owners.setdefault(f"{entry}.{name}" if is_taken else name, key)
        names: dict[Key, list[str]] = {}
        for name, key in owners.items():
            names.setdefault(key, []).append(name)
        return [
            placed.describe(name)
            for number, (key, placed) in enumerate(self._placed.items())
            for name in names.get(key, [f"<tensor {number}>"])
        ]

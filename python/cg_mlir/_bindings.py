"""The tensors that a plan takes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from cg_mlir._errors import Error
from cg_mlir._runtime import Plan

ELEMENTS = (
    "bool", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64",
    "complex64", "complex128", "uint8",
)  # fmt: skip
"""The dtype of each `cg_element`."""


class Role(IntEnum):
    INPUT = 0
    MUTATED = 1
    OUTPUT = 2


@dataclass(frozen=True)
class Binding:
    """A tensor that each call passes. Strides count elements, and `size` bytes."""

    dtype: str
    """As NumPy and PyTorch name it."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    role: Role
    on_host: bool
    alignment: int
    size: int


def get_bindings(plan: Plan, sizes: Sequence[int] | None = None) -> list[Binding]:
    """Without a value for each symbol, what depends on one is -1."""
    info = plan.info
    found = info.bindings[: info.binding_count] if sizes is None else plan.bindings_at(sizes)
    return [
        Binding(
            ELEMENTS[binding.type.element],
            tuple(binding.type.shape[: binding.type.rank]),
            tuple(binding.type.strides[: binding.type.rank]),
            Role(binding.role),
            bool(binding.on_host),
            binding.alignment,
            binding.size,
        )
        for binding in found
    ]


def infer_sizes(plan: Plan, shapes: Sequence[Sequence[int]], names: Sequence[str]) -> list[int]:
    """The symbols' values for inputs of these shapes. An error has the `names` of the inputs."""
    try:
        return plan.infer_sizes(shapes) if plan.symbols else []
    except Error as error:
        numbers = (n for n, each in enumerate(get_bindings(plan)) if each.role != Role.OUTPUT)
        known = {f"tensor {number}": name for number, name in zip(numbers, names, strict=False)}
        message = re.sub(r"\btensor \d+", lambda found: known.get(found[0], found[0]), str(error))
        raise Error(message) from None

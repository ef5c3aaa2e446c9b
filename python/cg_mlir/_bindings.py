"""The tensors that a plan takes, in NumPy's terms. Kept apart, since ml_dtypes loads slowly."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import ml_dtypes
import numpy as np

from cg_mlir._runtime import Plan

_DTYPES = (
    np.bool_,
    np.int8,
    np.int16,
    np.int32,
    np.int64,
    np.float16,
    ml_dtypes.bfloat16,
    np.float32,
    np.float64,
    np.complex64,
    np.complex128,
)


class Role(IntEnum):
    INPUT = 0
    MUTATED = 1
    OUTPUT = 2


@dataclass(frozen=True)
class Binding:
    """A tensor that each call passes. Strides count elements, and `size` bytes."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    role: Role
    on_host: bool
    size: int


def get_bindings(plan: Plan) -> list[Binding]:
    return [
        Binding(
            np.dtype(_DTYPES[binding.type.element]),
            tuple(binding.type.shape[: binding.type.rank]),
            tuple(binding.type.strides[: binding.type.rank]),
            Role(binding.role),
            bool(binding.on_host),
            binding.size,
        )
        for binding in plan.info.bindings[: plan.info.binding_count]
    ]

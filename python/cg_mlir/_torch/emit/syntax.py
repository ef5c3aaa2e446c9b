"""Types, strings and values, as MLIR's text has them."""

import os
from collections.abc import Iterable, Sequence

import torch

from cg_mlir._torch.dtypes import ELEMENT_TYPES


def quote(text: str) -> str:
    plain = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}"
        for byte in os.fsencode(text)
    )
    return f'"{"".join(plain)}"'


def tensor_type(shape: Sequence[int], dtype: torch.dtype) -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{ELEMENT_TYPES[dtype]}>"


def make_signless(dtype: torch.dtype) -> torch.dtype:
    return torch.int8 if dtype == torch.uint8 else dtype


class Value(str):
    """The name of a tensor in the IR."""

    __slots__ = ("type",)
    type: str


def name_value(name: str, shape: Sequence[int], dtype: torch.dtype) -> Value:
    value = Value(name)
    value.type = tensor_type(shape, dtype)
    return value


def join_types(values: Iterable[Value]) -> str:
    return ", ".join(value.type for value in values)


def format_array(numbers: Sequence[int]) -> str:
    return f"array<i64{': ' * bool(numbers)}{', '.join(map(str, numbers))}>"

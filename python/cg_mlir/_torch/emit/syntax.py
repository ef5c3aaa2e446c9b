"""Types, strings and values, as MLIR's text has them."""

import os
from collections.abc import Iterable, Sequence

import torch

ELEMENT_TYPES = {
    torch.bool: "i1",
    torch.uint8: "ui8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}


def quote(text: str) -> str:
    plain = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}"
        for byte in os.fsencode(text)
    )
    return f'"{"".join(plain)}"'


def tensor_type(shape: Sequence[int], dtype: torch.dtype) -> str:
    # Only the generator state that attention gives has another dtype.
    return f"tensor<{''.join(f'{size}x' for size in shape)}{ELEMENT_TYPES.get(dtype, 'ui64')}>"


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

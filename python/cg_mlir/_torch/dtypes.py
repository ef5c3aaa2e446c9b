"""The dtypes that the compiler has, and those that carry all others."""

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
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def get_carrier(dtype: torch.dtype) -> torch.dtype:
    """Pairs of floats carry complex numbers, and integers carry the bits of any other dtype."""
    if dtype in ELEMENT_TYPES:
        return dtype
    return dtype.to_real() if dtype.is_complex else _INTEGERS[dtype.itemsize]

"""Converts to and from the dtypes whose bits an integer carries: FP8 and the wide unsigned ones."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from cg_mlir._torch.dtypes import get_carrier

UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
FP8 = (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz)
_SIGN = 0x80


def encode_number(number: float, dtype: torch.dtype) -> int:
    with _disable_current_modes():
        return int(torch.full((), number, dtype=dtype, device="cpu").view(get_carrier(dtype)))


class _Format(NamedTuple):
    mantissa_bits: int
    bias: int
    largest: int
    """This and the next three are codes."""
    overflow: int
    infinity: int
    nan: int

    @property
    def unit(self) -> float:
        """The smallest positive number."""
        return 2.0 ** (1 - self.bias - self.mantissa_bits)


@cache
def _get_format(dtype: torch.dtype) -> _Format:
    """Asks PyTorch, whose releases differ in whether an overflow saturates."""
    limits = torch.finfo(dtype)
    with _disable_current_modes():
        numbers = torch.tensor(
            [1, 2, limits.max, 1e30, math.inf, math.nan], dtype=torch.float32, device="cpu"
        )
        one, two, *codes = numbers.to(dtype).view(torch.uint8).tolist()
    mantissa_bits = (two - one).bit_length() - 1
    return _Format(mantissa_bits, one >> mantissa_bits, *codes)


def _encode_fp8(x: Tensor, dtype: torch.dtype) -> Tensor:
    form = _get_format(dtype)
    x = x.float()
    size, dropped = x.abs(), 23 - form.mantissa_bits
    bits = size.view(torch.int32)
    # Rounds to the nearest, and ties to even.
    rounded = (bits + ((bits >> dropped) & 1) + (2 ** (dropped - 1) - 1)) >> dropped
    normal = rounded - ((127 - form.bias) << form.mantissa_bits)
    is_subnormal = size < 2.0 ** (1 - form.bias)
    code = torch.where(
        is_subnormal, (size.where(is_subnormal, 0) / form.unit).round().int(), normal
    )
    code = code.where(code <= form.largest, form.overflow).where(size != math.inf, form.infinity)
    code = code.where(x == x, form.nan)
    is_negative = x.view(torch.int32) < 0
    # Where that code is NaN, zero has no sign.
    return code.where(
        ~is_negative | (code == 0) if form.nan == _SIGN else ~is_negative, code | _SIGN
    )


def _decode_fp8(x: Tensor) -> Tensor:
    form = _get_format(x.dtype)
    code = x.view(torch.uint8).int()
    size = code & (_SIGN - 1)
    normal = ((size << (23 - form.mantissa_bits)) + ((127 - form.bias) << 23)).view(torch.float32)
    value = normal.where(size >> form.mantissa_bits != 0, size.float() * form.unit)
    value = value.where((size <= form.largest) & (code != form.nan), math.nan)
    if form.infinity not in (form.nan, form.largest):
        value = value.where(size != form.infinity, math.inf)
    return torch.where(code < _SIGN, value, -value)


def _decode_unsigned(x: Tensor, dtype: torch.dtype) -> Tensor:
    bits = x.view(get_carrier(x.dtype)).long()
    if x.dtype != torch.uint64:
        return bits.bitwise_and(2 ** (8 * x.itemsize) - 1)
    if not (dtype.is_floating_point or dtype.is_complex):
        return bits
    # The lowest bit is kept, so that halving does not change how it rounds.
    halved = ((bits >> 1) & (2**63 - 1)) | (bits & 1)
    wide = torch.float64 if dtype in (torch.float64, torch.complex128) else torch.float32
    return bits.to(wide).where(bits >= 0, halved.to(wide) * 2)


def _encode_unsigned(x: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype != torch.uint64 or not x.is_floating_point():
        return x.long()
    x = x.double()
    return x.long().where(x < 2.0**63, (x - 2.0**63).long() + -(2**63))


def decode(x: Tensor, wanted: torch.dtype) -> Tensor:
    """In a dtype that the compiler has, whose conversion to `wanted` gives eager's value."""
    return _decode_fp8(x) if x.dtype in FP8 else _decode_unsigned(x, wanted)


def encode(x: Tensor, dtype: torch.dtype) -> Tensor:
    code = _encode_fp8(x, dtype) if dtype in FP8 else _encode_unsigned(x, dtype)
    return code.to(get_carrier(dtype)).view(dtype)

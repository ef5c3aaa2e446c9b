"""Complex arithmetic, on real and imaginary parts."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

Parts = tuple[Any, Any]


def split(x: Any, dtype: torch.dtype) -> Parts:
    """The parts of a tensor or a number, once it is converted to this complex dtype."""
    if isinstance(x, complex):
        return x.real, x.imag
    if not isinstance(x, Tensor):
        return x, 0.0
    if not x.is_complex():
        real = x.to(dtype.to_real())
        return real, torch.zeros_like(real)
    real, imaginary = view_pairs(x).to(dtype.to_real()).unbind(-1)
    real, imaginary = (-real, -imaginary) if x.is_neg() else (real, imaginary)
    return real, -imaginary if x.is_conj() else imaginary


def view_pairs(x: Tensor) -> Tensor:
    """The memory, whatever the conjugate and negative bits say."""
    x = aten._conj(x) if x.is_conj() else x
    return torch.view_as_real(aten._neg_view(x) if x.is_neg() else x)


def join(real: Tensor, imaginary: Tensor) -> Tensor:
    return torch.view_as_complex(
        torch.stack(torch.broadcast_tensors(real, imaginary), -1).contiguous()
    )


def _get_working_dtype(*operands: Any) -> torch.dtype:
    dtype = torch.result_type(*operands) if len(operands) == 2 else operands[0].dtype
    return torch.promote_types(dtype, torch.complex64)


def _elementwise(compute: Callable[..., Any], count: int = 1) -> Callable[..., Any]:
    """`compute` takes the parts of `count` operands, and gives two parts or one real tensor."""

    def decompose(*args: Any, **kwargs: Any) -> Any:
        dtype = _get_working_dtype(*args[:count])
        device = next(
            (x.device for x in args[:count] if isinstance(x, Tensor) and not x.is_cpu), "cpu"
        )
        parts = [
            part.to(device)
            if isinstance(part, Tensor)
            else torch.full((), part, dtype=dtype.to_real(), device=device)
            for operand in args[:count]
            for part in split(operand, dtype)
        ]
        result = compute(*parts, *args[count:], **kwargs)
        return join(*result) if isinstance(result, tuple) else result

    return decompose


def _multiply(a: Any, b: Any, c: Any, d: Any) -> Parts:
    return a * c - b * d, a * d + b * c


def _add(a: Tensor, b: Tensor, c: Tensor, d: Tensor, alpha: Any = 1) -> Parts:
    if isinstance(alpha, complex):
        c, d = _multiply(c, d, alpha.real, alpha.imag)
    elif not isinstance(alpha, int) or alpha != 1:
        c, d = c * alpha, d * alpha
    return a + c, b + d


def _subtract(a: Tensor, b: Tensor, c: Tensor, d: Tensor, alpha: Any = 1) -> Parts:
    return _add(a, b, -c, -d, alpha)


def _divide(a: Any, b: Any, c: Tensor, d: Tensor) -> Parts:
    """Smith's method, which does not overflow in squaring the divisor."""
    is_wide = c.abs() >= d.abs()
    larger, smaller = c.where(is_wide, d), d.where(is_wide, c)
    ratio = (smaller / larger).where(larger != 0, 0)
    scale = 1 / (larger + smaller * ratio).where(larger != 0, 0)
    is_zero = larger == 0
    real = torch.where(is_wide, a + b * ratio, a * ratio + b)
    imaginary = torch.where(is_wide, b - a * ratio, b * ratio - a)
    return torch.where(is_zero, a, real) * scale, torch.where(is_zero, b, imaginary) * scale


def _scale(factor: Tensor, x: Tensor) -> Tensor:
    """An infinite factor leaves a zero as it is."""
    return x.where(x == 0, factor * x)


def _exp(a: Tensor, b: Tensor) -> Parts:
    return a.exp() * b.cos(), _scale(a.exp(), b.sin())


def _sqrt(a: Tensor, b: Tensor) -> Parts:
    larger = (a.abs() / 2 + torch.hypot(a, b) / 2).sqrt()
    smaller = (b.abs() / (2 * larger)).where(larger != 0, 0).where(~b.isinf(), torch.inf)
    return larger.where(a >= 0, smaller), smaller.where(a >= 0, larger).copysign(b)


def _sign(a: Tensor, b: Tensor) -> Parts:
    size = torch.hypot(a, b)
    return (a / size).where(size != 0, 0), (b / size).where(size != 0, 0)


def _power(x: Tensor, exponent: Any) -> Any:
    """The exponents for which eager avoids logarithms too."""
    forms: dict[Any, Callable[[], Tensor]] = {
        0: lambda: torch.ones_like(x),
        1: x.clone,
        2: lambda: x * x,
        3: lambda: x * x * x,
        0.5: x.sqrt,
        -0.5: lambda: x.sqrt().reciprocal(),
        -1: x.reciprocal,
        -2: lambda: (x * x).reciprocal(),
    }
    is_known = isinstance(exponent, int | float) and x.is_complex() and exponent in forms
    return forms[exponent]() if is_known else NotImplemented


def _matmul(left: Tensor, right: Tensor) -> Tensor:
    """One real matmul: the left's pairs, times a two-by-two block for each number on the right."""
    c, d = split(right, right.dtype)
    blocks = torch.stack([torch.stack([c, d], -1), torch.stack([-d, c], -1)], -3)
    is_plain = not (left.is_conj() or left.is_neg())
    pairs = view_pairs(left) if is_plain else torch.stack(split(left, left.dtype), -1)
    product = pairs.flatten(-2) @ blocks.flatten(-2).flatten(-3, -2)
    return torch.view_as_complex(product.unflatten(-1, (right.shape[-1], 2)).contiguous())


def _for_overloads(packet: Any, compute: Callable[..., Any]) -> dict[Any, Callable[..., Any]]:
    return dict.fromkeys([packet.Tensor, packet.Scalar], _elementwise(compute, 2))


_UNARY: dict[Any, Callable[..., Any]] = {
    aten.abs: torch.hypot,
    aten.angle: lambda a, b: torch.atan2(b, a),
    aten.neg: lambda a, b: (-a, -b),
    aten._conj_physical: lambda a, b: (a, -b),
    aten.reciprocal: lambda a, b: _divide(torch.ones_like(a), torch.zeros_like(a), a, b),
    aten.sgn: _sign,
    aten.exp: _exp,
    aten.log: lambda a, b: (torch.hypot(a, b).log(), torch.atan2(b, a)),
    aten.sqrt: _sqrt,
    aten.sin: lambda a, b: (_scale(b.cosh(), a.sin()), a.cos() * b.sinh()),
    aten.cos: lambda a, b: (a.cos() * b.cosh(), -_scale(b.sinh(), a.sin())),
    aten.isnan: lambda a, b: a.isnan() | b.isnan(),
    aten.isinf: lambda a, b: a.isinf() | b.isinf(),
}
COMPLEX: dict[Any, Callable[..., Any]] = {
    **{packet.default: _elementwise(compute) for packet, compute in _UNARY.items()},
    **_for_overloads(aten.add, _add),
    **_for_overloads(aten.sub, _subtract),
    **_for_overloads(aten.rsub, lambda a, b, c, d, alpha=1: _subtract(c, d, a, b, alpha)),
    **_for_overloads(aten.mul, _multiply),
    **_for_overloads(aten.div, _divide),
    **_for_overloads(aten.eq, lambda a, b, c, d: (a == c) & (b == d)),
    **_for_overloads(aten.ne, lambda a, b, c, d: (a != c) | (b != d)),
    aten.complex.default: join,
    aten.polar.default: lambda size, angle: join(size * angle.cos(), size * angle.sin()),
    aten.pow.Tensor_Scalar: _power,
    aten.mm.default: _matmul,
    aten.bmm.default: _matmul,
}

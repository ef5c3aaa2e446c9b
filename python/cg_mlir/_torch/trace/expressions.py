"""Converts the sympy expressions of PyTorch's symbolic shapes to `Size`s."""

import functools
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import sympy  # type: ignore[import-untyped]

from cg_mlir._torch.sizes import Extent, maximum, minimum

_EXACT_NUMERATOR = 2**12
"""A float with so few bits gives exact products with any size."""
_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Min": minimum,
    "Max": maximum,
}
_DIVISIONS: dict[str, Callable[[Any, Any], Any]] = {
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
}
_MARGINS: dict[str, Callable[[Any], Any]] = {
    ">=": lambda difference: difference,
    ">": lambda difference: difference - 1,
    "<=": lambda difference: -difference,
    "<": lambda difference: -difference - 1,
    "==": lambda difference: minimum(difference, -difference),
    "!=": lambda difference: maximum(difference, -difference) - 1,
}


class InexpressibleError(Exception):
    """The IR has no form for the expression, as for one that depends on how floats round."""


def _find_harmless_fraction(scale: float) -> Fraction | None:
    """The fraction that `scale` stands for, if their products with a size round down alike. 0.6 is
    a little less than 3/5, but its products round back up. 0.7 * 90 stays below 63."""
    fraction = Fraction(scale).limit_denominator(_EXACT_NUMERATOR)
    if not 0 < fraction.numerator < _EXACT_NUMERATOR or float(fraction) != scale:
        return None
    return fraction if Fraction(scale) / fraction > 1 - Fraction(1, 2**54) else None


def _is_known_positive(expression: sympy.Expr) -> bool:
    return bool(expression.is_positive)


class Converter:
    def __init__(
        self,
        symbols: dict[sympy.Symbol, Extent],
        is_positive: Callable[[sympy.Expr], bool] = _is_known_positive,
    ) -> None:
        """`is_positive` is asked about divisors, and may add a guard to make sure."""
        self._symbols, self._is_positive = symbols, is_positive

    def integer(self, expression: sympy.Expr) -> Any:
        kind, operands = type(expression).__name__, expression.args
        if expression.is_Integer:
            return int(expression)
        if expression in self._symbols:
            return self._symbols[expression]
        if kind in _FOLDS:
            return functools.reduce(_FOLDS[kind], map(self.integer, operands))
        if kind in _DIVISIONS:
            return _DIVISIONS[kind](self.integer(operands[0]), self._divisor(operands[1]))
        if kind in ("Pow", "PowByNatural") and operands[1].is_Integer and operands[1] >= 0:
            return math.prod([self.integer(operands[0])] * int(operands[1]))
        if kind == "Abs":
            return maximum(self.integer(operands[0]), -self.integer(operands[0]))
        if kind in ("FloorToInt", "floor", "CeilToInt", "ceiling", "TruncToInt"):
            rounds_up = kind.lower().startswith("ceil")
            numerator, denominator = self._ratio(operands[0], rounds_up)
            if rounds_up:
                return (numerator + denominator - 1) // denominator
            if kind != "TruncToInt" or self._is_positive(operands[0]):
                return numerator // denominator
        raise InexpressibleError(expression)

    def _divisor(self, expression: sympy.Expr) -> Any:
        divisor = self.integer(expression)
        if not self._is_positive(expression):
            raise InexpressibleError(expression)
        return divisor

    def _ratio(self, expression: sympy.Expr, rounds_up: bool) -> tuple[Any, Any]:
        """A float as a fraction with a positive denominator, if rounding cannot move it across an
        integer: it is exact, is a quotient of two integers, or is a size with a harmless scale."""
        if type(expression).__name__ == "IntTrueDiv":
            return self.integer(expression.args[0]), self._divisor(expression.args[1])
        scale, size = expression.as_coeff_Mul()
        if scale.is_Float and scale > 0 and type(size).__name__ == "ToFloat" and not rounds_up:
            fraction = _find_harmless_fraction(float(scale))
            if fraction and self._is_positive(size.args[0]):
                return self.integer(size.args[0]) * fraction.numerator, fraction.denominator
        return self._exact_ratio(expression)

    def _exact_ratio(self, expression: sympy.Expr) -> tuple[Any, int]:
        kind, operands = type(expression).__name__, expression.args
        if expression.is_Float and expression.is_finite:
            value = Fraction(float(expression))
            if value.denominator == 1 or abs(value.numerator) < _EXACT_NUMERATOR:
                return value.numerator, value.denominator
        if kind == "ToFloat":
            return self.integer(operands[0]), 1
        if kind in ("Add", "Mul"):
            ratios = list(map(self._exact_ratio, operands))
            denominator = math.prod(each for _, each in ratios)
            if kind == "Mul":
                return math.prod(each for each, _ in ratios), denominator
            return sum(top * (denominator // bottom) for top, bottom in ratios), denominator
        return self.integer(expression), 1

    def margin(self, condition: sympy.Basic) -> Any:
        """An integer that is not negative exactly where `condition` holds."""
        if condition in (sympy.true, sympy.false):
            return 0 if condition else -1
        if isinstance(condition, sympy.Not):
            return -self.margin(condition.args[0]) - 1
        if isinstance(condition, sympy.And | sympy.Or):
            fold = minimum if isinstance(condition, sympy.And) else maximum
            return functools.reduce(fold, map(self.margin, condition.args))
        if not isinstance(condition, sympy.Rel):
            raise InexpressibleError(condition)
        (left, left_scale), (right, right_scale) = map(self._exact_ratio, condition.args)
        return _MARGINS[condition.rel_op](left * right_scale - right * left_scale)

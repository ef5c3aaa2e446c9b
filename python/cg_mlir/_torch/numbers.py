"""Python numbers that stay live. While tracing they are symbols, and host tensors hold them."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
DTYPES: dict[type, torch.dtype] = {int: torch.int64, float: torch.float64, bool: torch.bool}


class NeedsValueError(Exception):
    """A live number is used where its value must be known."""


def _floats(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda *operands: function(*(operand.double() for operand in operands))


def _folded(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda *operands: functools.reduce(function, operands)


_UNARY = (
    "sqrt",
    "exp",
    "log",
    "log2",
    "sin",
    "cos",
    "tan",
    "tanh",
    "sinh",
    "cosh",
    "asin",
    "acos",
    "atan",
)
_OPERATIONS: dict[str, Callable[..., torch.Tensor]] = {
    "Add": _folded(torch.add),
    "Mul": _folded(torch.mul),
    "Max": _folded(torch.maximum),
    "Min": _folded(torch.minimum),
    "Abs": torch.abs,
    "Pow": torch.pow,
    "PowByNatural": torch.pow,
    "FloatPow": _floats(torch.pow),
    "FloatTrueDiv": _floats(torch.div),
    "IntTrueDiv": _floats(torch.div),
    "FloorDiv": torch.floor_divide,
    "Mod": torch.remainder,
    "PythonMod": torch.remainder,
    "ToFloat": torch.Tensor.double,
    "TruncToInt": torch.Tensor.long,
    "FloorToInt": lambda x: x.floor().long(),
    "CeilToInt": lambda x: x.ceil().long(),
    **{f"OpaqueUnaryFn_{name}": _floats(getattr(torch, name)) for name in _UNARY},
}


def _python_type(number: Any) -> type:
    return {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}[type(number)]


def get_value(argument: Any) -> Any:
    return argument.item() if isinstance(argument, torch.Tensor) else argument


def symbols_in(tree: object) -> set[sympy.Symbol]:
    numbers = (leaf for leaf in tree_leaves(tree) if isinstance(leaf, SYMBOLIC))
    return set().union(*(number.node._expr.free_symbols for number in numbers))


def substitute(number: Any, values: Mapping[sympy.Symbol, Any]) -> Any:
    """A Python number, if `values` has all the symbols of `number`."""
    expression = number.node._expr
    if not expression.free_symbols <= values.keys():
        return number
    # sympy has no negative zero.
    value = values[expression] if expression in values else expression.subs(values)
    return _python_type(number)(value)


class LiveNumbers:
    def __init__(self, shape_env: ShapeEnv) -> None:
        self.shape_env = shape_env
        self.holders: dict[sympy.Expr, torch.Tensor] = {}
        self.arguments: dict[sympy.Symbol, int] = {}
        """The symbols that are the values of arguments."""

    def add(self, holder: torch.Tensor, argument: int | None) -> Any:
        number: Any
        if holder.dtype == torch.float64:
            number = self.shape_env.create_unbacked_symfloat()
        else:
            number = self.shape_env.create_unbacked_symint()
        self.holders[number.node._expr] = holder
        if argument is not None:
            self.arguments[number.node._expr] = argument
        return number

    def compute(self, number: Any) -> torch.Tensor:
        """A host tensor with the value of `number`, by ops that the caller traces."""
        return self._compute(number.node._expr).to(DTYPES[_python_type(number)])

    def _compute(self, expression: sympy.Expr) -> torch.Tensor:
        if expression in self.holders:
            return self.holders[expression]
        if expression.is_Number:
            kind = int if expression.is_Integer else float
            return torch.scalar_tensor(kind(expression), dtype=DTYPES[kind], device="cpu")
        if type(expression).__name__ not in _OPERATIONS:
            raise NeedsValueError
        return _OPERATIONS[type(expression).__name__](*map(self._compute, expression.args))

"""Python numbers that stay live. While tracing they are symbols, and host tensors hold them."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import sympy  # type: ignore[import-untyped]
import torch
from torch.fx.experimental.sym_node import SymNode, wrap_node
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from cg_mlir._torch import ops

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
DTYPES: dict[type, torch.dtype] = {int: torch.int64, float: torch.float64, bool: torch.bool}
_GROWING = (operator.pow, operator.lshift)


class NeedsValueError(Exception):
    """A live number is used where its value must be known."""


def is_arithmetic(function: Any) -> bool:
    """Whether it is a function that computes a number, when it is given nothing but numbers."""
    module, name = (getattr(function, key, "") for key in ("__module__", "__name__"))
    return module in ("_operator", "math", "builtins") or (
        module == "torch" and name.startswith(("sym_", "_sym_"))
    )


def get_kind(value: Any) -> object:
    """The type of a number that a host tensor can hold, and otherwise the value's own text."""
    is_held = type(value) is float or (type(value) is int and -(2**63) <= value < 2**63)
    return type(value) if is_held else repr(value)


def _dividing(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda x, y: function(x, ops.checked(y, y != 0, "division by zero"))


def _whole(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Python's integers would go on beyond 64 bits."""

    def compute(*operands: torch.Tensor) -> torch.Tensor:
        result = function(*operands)
        if result.is_floating_point():
            return result
        fits = function(*(operand.double() for operand in operands)).abs() <= 2.0**63
        return ops.checked(result, fits, "an integer from a tensor grows beyond 64 bits")  # type: ignore[no-any-return]

    return compute


def _rounding(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    message = "a float from a tensor is not finite, or is too large for an integer of 64 bits"
    return lambda x: function(ops.checked(x, x.abs() < 2.0**63, message)).long()


def _in_domain(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Python raises where C gives a NaN or an infinity for finite operands."""

    def compute(*operands: torch.Tensor) -> torch.Tensor:
        result = function(*(operand.double() for operand in operands))
        holds = functools.reduce(operator.or_, (~x.isfinite() for x in operands), result.isfinite())
        return ops.checked(result, holds, "math domain or range error")  # type: ignore[no-any-return]

    return compute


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
    "Add": _whole(_folded(torch.add)),
    "Mul": _whole(_folded(torch.mul)),
    "Max": _folded(torch.maximum),
    "Min": _folded(torch.minimum),
    "Abs": torch.abs,
    "Pow": _whole(torch.pow),
    "FloatPow": _in_domain(torch.pow),
    "FloatTrueDiv": _dividing(_floats(torch.div)),
    "IntTrueDiv": _dividing(_floats(torch.div)),
    "FloorDiv": _dividing(torch.floor_divide),
    "Mod": _dividing(torch.remainder),
    "PythonMod": _dividing(torch.remainder),
    "ToFloat": torch.Tensor.double,
    "TruncToInt": _rounding(torch.trunc),
    "FloorToInt": _rounding(torch.floor),
    "CeilToInt": _rounding(torch.ceil),
    **{f"OpaqueUnaryFn_{name}": _in_domain(getattr(torch, name)) for name in _UNARY},
}


def _python_type(number: Any) -> type:
    return {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}[type(number)]


def get_value(argument: Any) -> Any:
    return argument.item() if isinstance(argument, torch.Tensor) else argument


def symbols_in(tree: object) -> set[sympy.Symbol]:
    """Those of live numbers. The symbols of sizes have hints, and are not among them."""
    nodes = (leaf.node for leaf in tree_leaves(tree) if isinstance(leaf, SYMBOLIC))
    return set().union(*(free_unbacked_symbols(x._expr) for x in nodes if x.hint is None))


def _is_size(expression: sympy.Expr) -> bool:
    """Whether it follows from sizes by integer arithmetic alone."""
    parts = sympy.preorder_traversal(expression)
    return all(each.is_integer for each in parts) and not free_unbacked_symbols(expression)


class _Derivation(NamedTuple):
    function: Callable[..., Any]
    operands: Sequence[Any]
    expression: sympy.Expr


class LiveNumbers:
    def __init__(self, shape_env: ShapeEnv) -> None:
        self.shape_env = shape_env
        self.holders: dict[sympy.Expr, torch.Tensor] = {}
        self.arguments: dict[sympy.Symbol, int] = {}
        """The symbols that are the values of arguments."""
        self._derived: dict[sympy.Symbol, _Derivation] = {}

    def _make_symbol(self, kind: type) -> Any:
        if kind is float:
            return self.shape_env.create_unbacked_symfloat()
        return self.shape_env.create_unbacked_symint()

    def add(self, holder: torch.Tensor, argument: int | None) -> Any:
        number = self._make_symbol(float if holder.dtype == torch.float64 else int)
        self.holders[number.node._expr] = holder
        if argument is not None:
            self.arguments[number.node._expr] = argument
        return number

    def apply(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """One of Python's ops, on some live number. Its result is a symbol of its own, since sympy
        would merge it with the next op by rules that neither floats nor `//` follow."""
        is_whole = not any(isinstance(each, float | torch.SymFloat) for each in operands)
        is_large = any(type(each) is int and abs(each) >= 2**31 for each in operands)
        if is_whole and (function in _GROWING or (is_large and function is operator.mul)):
            # Hashes and powers outgrow 64 bits by design.
            raise NeedsValueError
        if function is operator.pow and isinstance(operands[0], torch.SymFloat):
            # `**` assumes a base that is not negative, and checking that would need its value.
            result = operands[0].__float_pow__(torch.sym_float(operands[1]))
        else:
            result = function(*operands)
        if not isinstance(result, torch.SymInt | torch.SymFloat):
            return result
        number = self._make_symbol(_python_type(result))
        self._derived[number.node._expr] = _Derivation(function, operands, result.node._expr)
        return number

    def find_sources(self, tree: object) -> set[sympy.Symbol]:
        """The symbols with holders that the numbers in `tree` follow from."""
        sources, seen, pending = set(), set(), list(symbols_in(tree))
        while pending:
            symbol = pending.pop()
            if symbol not in self._derived:
                sources.add(symbol)
            elif symbol not in seen:
                seen.add(symbol)
                pending += symbols_in(self._derived[symbol].operands)
        return sources

    def evaluate(self, number: Any, values: dict[sympy.Symbol, Any]) -> Any:
        """A Python number or a size, if `values` has all the sources of `number`."""
        if not symbols_in(number) or not self.find_sources(number) <= values.keys():
            return number
        expression = number.node._expr
        for symbol in symbols_in(number) - values.keys():
            function, operands, _ = self._derived[symbol]
            values[symbol] = function(*(self.evaluate(each, values) for each in operands))
        # sympy has no negative zero.
        if expression in values:
            return values[expression]
        known = {x: y.node.expr if isinstance(y, SYMBOLIC) else y for x, y in values.items()}
        expression, kind = expression.subs(known), _python_type(number)
        if not expression.free_symbols:
            return kind(expression)
        return wrap_node(SymNode(expression, self.shape_env, kind, None))

    def compute(self, number: Any) -> torch.Tensor:
        """A host tensor with the value of `number`, by ops that the caller traces."""
        return self._compute(number.node._expr).to(DTYPES[_python_type(number)])

    def _compute(self, expression: sympy.Expr) -> torch.Tensor:
        if expression in self.holders:
            return self.holders[expression]
        if expression in self._derived:
            return self._compute(self._derived[expression].expression)
        if expression.is_Number:
            kind = int if expression.is_Integer else float
            return torch.scalar_tensor(kind(expression), dtype=DTYPES[kind], device="cpu")
        if _is_size(expression):
            size = self.shape_env.create_symintnode(expression, hint=None)
            return torch.scalar_tensor(size, dtype=torch.int64, device="cpu")
        if type(expression).__name__ not in _OPERATIONS:
            raise NeedsValueError
        return _OPERATIONS[type(expression).__name__](*map(self._compute, expression.args))

"""The symbolic sizes of one trace: `SymInt`s for PyTorch's fake kernels, `Size`s for the record."""

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.functions import Max
from torch.utils._sympy.printers import PythonPrinter

from cg_mlir._torch import internals
from cg_mlir._torch.sizes import Extent, Size, evaluate
from cg_mlir._torch.trace.domain import Domain, Guard, choose_ranges
from cg_mlir._torch.trace.expressions import Converter, InexpressibleError
from cg_mlir._torch.trace.record import Layout
from cg_mlir._torch.trace.relations import Example, Relations

_NO_EXPRESSION = "a size or a guard follows from it by more than integer arithmetic"
_SPECIALIZED = "an op needs its value"


class _ShapeEnv(ShapeEnv):
    def replace(self, expr: Any) -> Any:  # type: ignore[override]
        # Every use of a size calls this, and there is seldom anything to replace.
        return super().replace(expr) if self.replacements else expr


class Symbols:
    def __init__(self, relations: Relations) -> None:
        self.shape_env = _ShapeEnv()
        self._relations, self._position = relations, 0
        self._numbers: list[torch.SymInt] = []
        self._sizes: dict[sympy.Symbol, Extent] = {}
        self._converter = Converter(self._sizes, lambda divisor: self._holds(divisor > 0))
        self._converted: dict[sympy.Expr, Extent] = {}
        self._in_layouts: dict[tuple[sympy.Expr, bool], Extent] = {}
        self._reasons: dict[sympy.Symbol, str] = {}
        self.declared: set[sympy.Symbol] = set()
        self.exist = False
        """Whether the trace has met a symbol yet. Until then it goes as one without any does."""
        self._create_symbols()

    def _create_symbols(self) -> None:
        relations = self._relations
        for symbol in relations.symbols[len(self._numbers) :]:
            lower, upper, *_ = symbol.root
            hint = symbol.solve(relations.observed)
            number = internals.create_size(self.shape_env, symbol.name, hint, max(lower, 2), upper)
            self._sizes[number.node._expr] = Size.symbol(len(self._numbers))
            self._numbers.append(number)
            if symbol.root.is_declared:
                self.declared.add(number.node._expr)

    def dispatching(self) -> contextlib.AbstractContextManager[Any]:
        """Many of PyTorch's composite ops take symbolic sizes only in their Python forms."""
        return enable_python_dispatcher() if self.exist else contextlib.nullcontext()

    def to_number(self, extent: Extent) -> Any:
        """An `int` or a `SymInt`."""
        return evaluate(extent, self._numbers)

    def to_numbers(self, layout: Layout) -> tuple[list[Any], list[Any]]:
        """Its sizes and its strides."""
        return list(map(self.to_number, layout.shape)), list(map(self.to_number, layout.strides))

    def take_integer(self, name: str = "", candidates: Sequence[Example] = ()) -> Extent:
        """The next observed integer. `name` and `candidates` serve if it has no form yet."""
        form = self._relations.relate(self._position, name, candidates)
        self._position += 1
        self.exist |= isinstance(form, Size)
        self._create_symbols()
        return form

    def take_layout(
        self, like: Layout, name: str = "", candidates: Sequence[Sequence[Example]] = ()
    ) -> Layout:
        """`like`, with the next observed integers as its sizes and strides."""
        shape = tuple(
            self.take_integer(f"{name}.size({axis})", candidates[axis] if candidates else ())
            for axis in range(len(like.shape))
        )
        self._relations.relate_strides(self._position, name, shape, ())
        return like._replace(shape=shape, strides=tuple(self.take_integer() for _ in shape))

    def _holds(self, condition: Any) -> bool:
        """For this call. A guard keeps the answer true for the variant's other calls."""
        return bool(self.shape_env.evaluate_expr(sympy.sympify(condition)))

    def _fix(self, expression: sympy.Basic) -> dict[sympy.Symbol, sympy.Integer]:
        symbols = sorted(expression.free_symbols, key=str)
        self._reasons.update(dict.fromkeys(symbols, _NO_EXPRESSION))
        return {each: self.shape_env.evaluate_expr(each) for each in symbols}

    def _convert(self, expression: sympy.Expr) -> Extent:
        if expression not in self._converted:
            try:
                self._converted[expression] = self._converter.integer(expression)
            except InexpressibleError:
                self._converted[expression] = int(expression.xreplace(self._fix(expression)))
        return self._converted[expression]

    def to_size(self, number: Any) -> Extent:
        return number if type(number) is int else self._convert(number.node.expr)

    def _drop_clamp(self, clamp: Max) -> sympy.Expr:
        """PyTorch clamps the strides and sizes of tensors that might be empty."""
        least, *others = sorted(clamp.args, key=lambda each: not each.is_Integer)
        is_idle = least in (0, 1) and len(others) == 1 and self._holds(others[0] >= least)
        return others[0] if is_idle else clamp

    def _to_layout_entry(self, number: Any, is_dimension: bool) -> Extent:
        if type(number) is int:
            return number
        key = number.node.expr, is_dimension
        if key not in self._in_layouts:
            expression, hint = key[0].replace(lambda x: isinstance(x, Max), self._drop_clamp), 2
            if is_dimension:
                # A lowering tells an empty tensor, or a dimension that broadcasts, by its type.
                hint = number.node.hint
                self._holds(sympy.Eq(expression, hint) if hint < 2 else expression >= 1)
            self._in_layouts[key] = hint if hint < 2 else self._convert(expression)
        return self._in_layouts[key]

    def to_stride(self, number: Any) -> Extent:
        return self._to_layout_entry(number, False)

    def get_layout(self, fake: torch.Tensor) -> Layout:
        if not fake._has_symbolic_sizes_strides:
            return Layout.of(fake)
        return Layout(
            fake.dtype,
            tuple([self._to_layout_entry(each, True) for each in fake.shape]),
            tuple(map(self.to_stride, fake.stride())),
            self.to_size(fake.storage_offset()),
            fake.is_conj(),
            fake.is_neg(),
        )

    def get_capacity(self, fake: torch.Tensor) -> Extent:
        """How many elements its storage has."""
        return self.to_stride(fake.untyped_storage().nbytes()) // fake.dtype.itemsize

    def are_equal(self, first: Layout, second: Layout) -> bool:
        """Even if one was recorded before the trace found two symbols to be equal."""
        if first == second or not self.exist:
            return first == second
        values = list(map(self.to_size, self._numbers))
        return first.at(values) == second.at(values)

    def _convert_guards(self) -> list[Guard]:
        names = {
            each: symbol.name
            for each, symbol in zip(self._sizes, self._relations.symbols, strict=True)
        }
        guards = []
        # Converting a guard may add more, which this loop then reaches too.
        for condition in internals.list_guards(self.shape_env):
            try:
                guards.append(
                    Guard(self._converter.margin(condition), describe_guard(condition, names))
                )
            except InexpressibleError:
                self._fix(condition)
        return guards

    def find_domain(self, counts: Collection[Size]) -> Domain:
        """When the trace has ended. `counts` are the numbers of elements in its tensors."""
        relations = self._relations
        domain = Domain(relations.symbols, relations.forms, relations.hints)
        if not self._numbers:
            return domain
        for number in self._numbers:
            self.to_size(number)
        domain.guards = self._convert_guards()
        domain.values = list(map(self.to_size, self._numbers))
        bounds: list[Any] = [internals.get_range(self.shape_env, each) for each in self._sizes]
        computed = [each for each in self._converted.values() if isinstance(each, Size)]
        choose_ranges(domain, bounds, counts, computed)
        for position, (symbol, value) in enumerate(zip(self._sizes, domain.values, strict=True)):
            if isinstance(value, int):
                domain.fix([position], self._reasons.get(symbol, _SPECIALIZED))
        return domain


class _RulePrinter(PythonPrinter):
    def __init__(self, names: dict[sympy.Symbol, str]) -> None:
        super().__init__()
        self._names = names

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return self._names.get(symbol, str(symbol))


def describe_guard(condition: sympy.Basic, names: dict[sympy.Symbol, str]) -> str:
    """In Python's notation."""
    return str(_RulePrinter(names).doprint(condition))

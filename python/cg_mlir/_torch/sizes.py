"""Integers that depend on a call's symbols. They are plain data, and need no sympy or ShapeEnv."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias, Union

import torch

Extent: TypeAlias = Union[int, "Size"]
Sizes = tuple[int, ...]
"""The value of each symbol in one call."""

_Terms = dict[tuple[str, ...], int]
"""The coefficient of each product. A factor is a symbol such as `s[0]`, or the text of a `//`, `%`,
`min` or `max`."""
_SYMBOL = re.compile(r"s\[(\d+)\]")


class Size:
    """A polynomial that is no constant. It has neither a truth value nor an order, so code that
    would decide by its value fails instead. `==` tells whether two have the same form."""

    __slots__ = ("_terms", "text")

    def __init__(self, terms: _Terms) -> None:
        self._terms = dict(sorted(terms.items(), key=lambda term: (not term[0], term[0])))
        products = (
            " * ".join([str(count)] * (count != 1 or not factors) + [*factors])
            for factors, count in self._terms.items()
        )
        self.text = " + ".join(products).replace("+ -1 * ", "- ").replace("+ -", "- ")
        """A Python expression, in which `s` holds the symbols' values."""

    @staticmethod
    def symbol(number: int) -> "Size":
        return _atom(f"s[{number}]")

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return type(other) is Size and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __bool__(self) -> bool:
        raise TypeError(f"the size {self.text} varies, and has no truth value")

    def __add__(self, other: Extent) -> Extent:
        return _collect([*self._terms.items(), *_get_terms(other).items()])

    def __mul__(self, other: Extent) -> Extent:
        return _collect(
            (tuple(sorted(ours + theirs)), count * times)
            for ours, count in self._terms.items()
            for theirs, times in _get_terms(other).items()
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Extent:
        return self * -1

    def __sub__(self, other: Extent) -> Extent:
        return self + -other

    def __rsub__(self, other: int) -> Extent:
        return -self + other

    def __floordiv__(self, divisor: Extent) -> Extent:
        """As in the IR, a divisor must be positive."""
        if isinstance(divisor, Size):
            return _atom(f"(({self}) // ({divisor}))")
        whole, rest = self._divide(divisor)
        return whole + (
            _atom(f"(({rest}) // {divisor})") if type(rest) is Size else rest // divisor
        )

    def __mod__(self, divisor: Extent) -> Extent:
        if isinstance(divisor, Size):
            return _atom(f"(({self}) % ({divisor}))")
        _, rest = self._divide(divisor)
        return _atom(f"(({rest}) % {divisor})") if type(rest) is Size else rest % divisor

    def __rfloordiv__(self, dividend: int) -> Extent:
        return _atom(f"({dividend} // ({self}))")

    def __rmod__(self, dividend: int) -> Extent:
        return _atom(f"({dividend} % ({self}))")

    def _divide(self, divisor: int) -> tuple[Extent, Extent]:
        """The quotient of the terms that `divisor` divides, and the sum of the others."""
        terms = self._terms.items()
        return (
            _collect((each, count // divisor) for each, count in terms if count % divisor == 0),
            _collect(term for term in terms if term[1] % divisor),
        )

    @property
    def symbols(self) -> set[int]:
        return set(map(int, _SYMBOL.findall(self.text)))

    def as_linear(self) -> tuple[int, int, int] | None:
        """The symbol, factor and offset, if it is `factor * symbol + offset`."""
        (factors, count), *others = (term for term in self._terms.items() if term[0])
        symbol = _SYMBOL.fullmatch(factors[0])
        if others or len(factors) > 1 or not symbol:
            return None
        return int(symbol[1]), count, self._terms.get((), 0)

    def get_magnitude(self, values: Sequence[int]) -> int:
        """No step of computing it is further from zero, for symbols up to these values."""
        text = re.sub(r"//|%| - ", " + ", self.text).replace("-", "").replace("min", "max")
        return _compile_expression(text)(values)  # type: ignore[no-any-return]

    def format(self, name: Callable[[int], str]) -> str:
        return _SYMBOL.sub(lambda symbol: name(int(symbol[1])), self.text)


def _atom(text: str) -> Size:
    return Size({(text,): 1})


def _get_terms(extent: Extent) -> _Terms:
    return extent._terms if isinstance(extent, Size) else {(): extent}


def _collect(terms: Iterable[tuple[tuple[str, ...], int]]) -> Extent:
    sums: _Terms = {}
    for factors, count in terms:
        sums[factors] = sums.get(factors, 0) + count
    sums = {factors: count for factors, count in sums.items() if count}
    return Size(sums) if any(sums) else sums.get((), 0)


def _choosing(name: str, choose: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(first: Any, second: Any) -> Any:
        if Size not in (type(first), type(second)):
            return choose(first, second)
        if isinstance(difference := first - second, int):
            return second + choose(difference, 0)
        return _atom(f"{name}({', '.join(sorted(map(str, (first, second))))})")

    return apply


minimum, maximum = _choosing("min", torch.sym_min), _choosing("max", torch.sym_max)


@lru_cache(4096)
def _compile_expression(text: str) -> Callable[[Any], Any]:
    return eval(f"lambda s: {text}", {"min": minimum, "max": maximum})  # type: ignore[no-any-return]


def evaluate(extent: Any, values: Any) -> Any:
    """`values` has a number for each symbol. It may as well have `Size`s, `SymInt`s or proxies."""
    return _compile_expression(extent.text)(values) if type(extent) is Size else extent


def find_symbols(extents: Iterable[Any]) -> set[int]:
    return {symbol for each in extents if type(each) is Size for symbol in each.symbols}


def compile_tree(tree: Any) -> Callable[[Sequence[int]], Any]:
    """A function that evaluates nested tuples in microseconds. It computes equal parts once."""
    constants: dict[str, Any] = {}
    lines: dict[str, str] = {}

    def name(part: Any) -> str:
        if type(part) is Size:
            return lines.setdefault(part.text, f"v{len(lines)}")
        if type(part) is tuple and _varies(part):
            return lines.setdefault(f"({', '.join(map(name, part))},)", f"v{len(lines)}")
        if type(part) is int:
            return str(part)
        key = next((x for x, y in constants.items() if y == part), f"c{len(constants)}")
        constants[key] = part
        return key

    result = name(tree)
    body = "".join(f"    {variable} = {value}\n" for value, variable in lines.items())
    exec(f"def compute(s):\n{body}    return {result}", constants)
    return constants["compute"]  # type: ignore[no-any-return]


def _varies(tree: Any) -> bool:
    return type(tree) is Size or (type(tree) is tuple and any(map(_varies, tree)))

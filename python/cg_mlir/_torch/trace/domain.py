"""The sizes that one variant serves: a range for each symbol, and the guards of its trace."""

import bisect
import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from cg_mlir._torch.sizes import Extent, Size, Sizes, compile_tree, evaluate, find_symbols

_INDEX_LIMITS = (2**30, 2**40)
"""A range ends where kernels would need 64-bit indices, and the next past any real tensor."""
_INTEGER_LIMIT = 2**62
_LEAST_GROWTH = 4
_LONGEST_SCAN = 1024


class Root(NamedTuple):
    """What Dynamo or the user says of a symbol."""

    lower: int = 2
    upper: int | None = None
    is_declared: bool = False
    name: str | None = None


class Symbol(NamedTuple):
    name: str
    position: int
    """The observed integer at this position is `factor * symbol + offset`."""
    factor: int = 1
    offset: int = 0
    root: Root = Root()

    def solve(self, observed: Sequence[Any]) -> Any:
        sign = 1 if self.factor > 0 else -1
        return (observed[self.position] - self.offset) * sign // abs(self.factor)


class Guard(NamedTuple):
    margin: Extent
    """The guard holds where this is not negative."""
    rule: str


@dataclass
class Domain:
    symbols: list[Symbol] = field(default_factory=list)
    forms: dict[int, Extent] = field(default_factory=dict)
    """As in `Relations`."""
    hints: list[int] = field(default_factory=list)
    ranges: list[tuple[int, int]] = field(default_factory=list)
    """Both ends are included."""
    guards: list[Guard] = field(default_factory=list)
    values: list[Extent] = field(default_factory=list)
    """What the IR has for each symbol: itself, or what the guards have shown it to equal."""
    fixed: dict[int, str] = field(default_factory=dict)
    """The symbols that keep their hints, each with the reason."""

    @property
    def free(self) -> list[int]:
        return [n for n, each in enumerate(self.values) if each == Size.symbol(n)]

    def fix(self, symbols: Collection[int], reason: str) -> None:
        """The variant then serves only the present values of these symbols."""
        values: list[Extent] = [Size.symbol(number) for number in range(len(self.symbols))]
        for number in symbols:
            values[number] = hint = self.hints[number]
            self.ranges[number] = hint, hint
            self.fixed.setdefault(number, reason)
        self.values = [evaluate(each, values) for each in self.values]

    def compile(self) -> Callable[[Sequence[int]], Sizes | None]:
        """A function from a call's observed integers to its symbols, or to None for other sizes."""
        observed = [Size.symbol(position) for position in range(len(self.forms))]
        solve = compile_tree(tuple(each.solve(observed) for each in self.symbols))
        predict = compile_tree(tuple(self.forms[position] for position in range(len(observed))))
        # The order matters, since a guard may divide by what an earlier one has checked.
        tests = [f"{low} <= s[{n}] <= {high}" for n, (low, high) in enumerate(self.ranges)]
        tests += dict.fromkeys(f"{guard.margin} >= 0" for guard in self.guards)
        holds = eval(f"lambda s: {' and '.join(tests) or True}")

        def bind(given: Sequence[int]) -> Sizes | None:
            sizes: Sizes = solve(given)
            try:
                return sizes if holds(sizes) and predict(sizes) == given else None
            except ZeroDivisionError:
                return None

        return bind


def _narrow(domain: Domain, number: int, lower: int, upper: int) -> tuple[int, int]:
    """Without the values at either end that a guard on this symbol alone refuses, as for an image
    that is too small. The guards still decide, so this need not find them all."""
    margins = (evaluate(each.margin, domain.values) for each in domain.guards)
    own = {each for each in margins if isinstance(each, Size) and each.symbols == {number}}
    for _, factor, offset in filter(None, (each.as_linear() for each in own)):
        if factor > 0:
            lower = max(lower, -(offset // factor))
        else:
            upper = min(upper, offset // -factor)

    def is_allowed(value: int) -> bool:
        with contextlib.suppress(ZeroDivisionError):
            return all(evaluate(each, {number: value}) >= 0 for each in own)
        return False

    candidates = range(lower, min(domain.hints[number], lower + _LONGEST_SCAN))
    return next(filter(is_allowed, candidates), max(candidates.stop, lower)), upper


def choose_ranges(
    domain: Domain,
    bounds: Sequence[tuple[int, int | None]],
    counts: Collection[Size],
    computed: Collection[Size],
) -> None:
    """The widest ranges within `bounds` that keep the element `counts` indexable, and in which
    nothing that is `computed` outgrows the runtime's integers, as a hash of a size would."""

    def get_ends(common: int) -> list[int]:
        ends = []
        for symbol, hint, (_, upper) in zip(domain.symbols, domain.hints, bounds, strict=True):
            end = max(common, _LEAST_GROWTH * hint)
            ends.append(
                end if upper is None else upper if symbol.root.is_declared else min(upper, end)
            )
        return ends

    def find_overflows(ends: list[int]) -> list[Size]:
        return [each for each in computed if each.get_magnitude(ends) >= _INTEGER_LIMIT]

    def is_too_wide(limit: int, common: int) -> bool:
        ends = get_ends(common)
        values = [evaluate(each, ends) for each in domain.values]
        return any(evaluate(x, values) >= limit for x in counts) or bool(find_overflows(ends))

    limit = next((each for each in _INDEX_LIMITS if not is_too_wide(each, 0)), 0)
    ends = get_ends(bisect.bisect_left(range(limit), True, key=partial(is_too_wide, limit)) - 1)
    domain.ranges = [_narrow(domain, n, bounds[n][0], end) for n, end in enumerate(ends)]
    if overflows := find_overflows(ends):
        domain.fix(find_symbols(overflows), "arithmetic on it may outgrow 64 bits")


def rely_on_guards(domain: Domain) -> None:
    """For a trace whose guards hold all that it assumed. Its ranges may then include 1."""
    for number in domain.free:
        lower, upper = domain.symbols[number].root.lower, domain.ranges[number][1]
        domain.ranges[number] = _narrow(domain, number, lower, upper)

"""Tells from Dynamo's example values which integers of a call vary, and how they are related.

The examples only guide the choice of symbols. Each call is checked against what was chosen.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import fx

from cg_mlir._torch import internals
from cg_mlir._torch.sizes import Extent, Size, evaluate
from cg_mlir._torch.trace.domain import Root, Symbol
from cg_mlir._torch.trace.expressions import Converter, InexpressibleError
from cg_mlir._torch.trace.inspection import get_example, is_size

DECLARED = "cg_declared_symbols"
"""In a module's metadata: the sympy symbols whose limits the user has given."""

_LARGEST_SYMBOL = 2**40
_SMALLEST_FAMILY = 3
"""So many equal sizes in tensors of one shape are no coincidence."""

Example = Extent | None
"""An integer in terms of the roots, or None if nothing is known of it."""


class Examples(NamedTuple):
    roots: list[Root]
    integers: list[tuple[Example, ...]]
    """For each argument: its value, or its sizes and then its strides."""
    names: list[str]
    varying: bytes
    """For each argument, whether it is a tensor whose layout varies, or a size."""


def read_examples(module: fx.GraphModule, has_storages: bool = False) -> Examples:
    """If it `has_storages`, one further argument covers the storage of each tensor."""
    nodes = module.graph.find_nodes(op="placeholder")
    symbols: dict[Any, Extent] = {}
    roots: list[Root] = []
    converter = Converter(symbols)

    def convert(number: Any) -> Example:
        if not isinstance(number, torch.SymInt):
            return number if type(number) is int else None
        if number.node.is_nested_int():
            return None
        for symbol in sorted(number.node.expr.free_symbols - symbols.keys(), key=str):
            symbols[symbol] = Size.symbol(len(roots))
            lower, upper = internals.get_range(number.node.shape_env, symbol)
            is_declared = symbol in module.meta.get(DECLARED, ())
            roots.append(Root(max(lower or 2, 2), upper, is_declared))
        try:
            return converter.integer(number.node.expr)  # type: ignore[no-any-return]
        except InexpressibleError:
            return None

    integers: list[tuple[Example, ...]] = []
    varying = []
    for node in nodes:
        example = get_example(node)
        if not isinstance(example, torch.Tensor):
            integers.append((convert(example),))
            varying.append(bool(node.users) and is_size(example))
        elif example.layout == torch.strided and example._has_symbolic_sizes_strides:
            integers.append(tuple(map(convert, (*example.shape, *example.stride()))))
            varying.append(not all(type(each) is int for each in integers[-1]))
        else:
            integers.append(())
            varying.append(False)
    names = list(map(internals.get_argument_name, nodes))
    for number, node in enumerate(nodes if has_storages else ()):
        if isinstance(get_example(node), torch.Tensor):
            integers.append(())
            names.append(f"{names[number]}.storage()")
            varying.append(varying[number])
    return Examples(roots, integers, names, bytes(varying) * any(varying))


@dataclass
class Relations:
    """Symbols for the integers that are observed in a call: the sizes and strides of its varying
    tensors, the integers whose values a trace needs, and what earlier segments have read back."""

    observed: Sequence[int]
    symbols: list[Symbol] = field(default_factory=list)
    forms: dict[int, Extent] = field(default_factory=dict)
    """The observed integers in terms of the symbols, by position."""
    is_static: bool = False
    """Every further integer is a constant."""

    @property
    def hints(self) -> list[int]:
        return [each.solve(self.observed) for each in self.symbols]

    def add_symbol(self, symbol: Symbol) -> Extent:
        """Gives a constant for 0 and 1, which PyTorch's ops treat apart."""
        value = symbol.solve(self.observed)
        if self.is_static or not 2 <= value <= _LARGEST_SYMBOL:
            return value  # type: ignore[no-any-return]
        root = symbol.root
        if not root.lower <= value <= (root.upper or value):
            symbol = symbol._replace(root=Root())
        if any(each.name == symbol.name for each in self.symbols):
            symbol = symbol._replace(name=f"{symbol.name}#{len(self.symbols)}")
        self.symbols.append(symbol)
        return Size.symbol(len(self.symbols) - 1)

    def relate(self, position: int, name: str, candidates: Sequence[Example] = ()) -> Extent:
        """Takes the first candidate that has the observed value, or else a new symbol."""
        if position not in self.forms:
            value, hints = self.observed[position], self.hints
            found = [x for x in candidates if x is not None and evaluate(x, hints) == value]
            sign = -1 if value < 0 else 1
            self.forms[position] = (
                found[0] if found else sign * self.add_symbol(Symbol(name, position, sign))
            )
        return self.forms[position]

    def relate_strides(
        self, first: int, name: str, shape: Sequence[Extent], examples: Sequence[Example]
    ) -> None:
        """A stride is likely to span some other dimension."""
        spans: list[Extent] = [1]
        for axis in sorted(range(len(shape)), key=lambda x: (self.observed[first + x], -x)):
            candidates = [*examples[axis : axis + 1], *spans]
            stride = self.relate(first + axis, f"{name}.stride({axis})", candidates)
            spans.insert(0, stride * shape[axis])


class _Place(NamedTuple):
    """An observed integer that is no stride."""

    position: int
    name: str
    example: Example
    family: object = None
    """Equal for the same dimension of tensors of one shape."""


def _choose_roots(relations: Relations, places: list[_Place], roots: list[Root]) -> dict[int, Any]:
    """Dynamo gives each layer of a key/value cache its own symbols, which all grow alike. Those of
    one family share a symbol, unless a later call shows them to differ."""
    solved: dict[int, tuple[Symbol, object]] = {}
    for place in sorted(places, key=lambda each: each.family is None):
        if isinstance(place.example, Size) and (linear := place.example.as_linear()):
            root, factor, offset = linear
            if (relations.observed[place.position] - offset) % factor == 0:
                name = roots[root].name or place.name
                symbol = Symbol(name, place.position, factor, offset, roots[root])
                is_free = (factor, offset) == (1, 0) and not (
                    roots[root].is_declared or roots[root].name
                )
                solved.setdefault(root, (symbol, place.family if is_free else None))
    families = defaultdict(list)
    for root, (_, family) in solved.items():
        families[family].append(root)
    chosen: dict[int, Any] = {}
    for root, (symbol, family) in solved.items():
        if root not in chosen:
            is_shared = family is not None and len(families[family]) >= _SMALLEST_FAMILY
            members = families[family] if is_shared else [root]
            chosen.update(dict.fromkeys(members, relations.add_symbol(symbol)))
    return chosen


def relate_arguments(
    relations: Relations, examples: Examples, arguments: Sequence[Any], numbers: Sequence[int]
) -> dict[int, Extent]:
    """The varying arguments were observed in their order, and then the integers in `numbers`.
    Gives the roots in terms of the symbols."""
    places: list[_Place] = []
    tensors: list[tuple[int, int, str, tuple[Example, ...]]] = []
    position = 0
    varying = [number for number, flag in enumerate(examples.varying) if flag]
    for count, number in enumerate([*varying, *numbers]):
        argument, name, known = arguments[number], examples.names[number], examples.integers[number]
        if count < len(varying) and isinstance(argument, torch.Tensor):
            rank = argument.dim()
            known = known if len(known) == 2 * rank else (None,) * 2 * rank
            places += [
                _Place(position + axis, f"{name}.size({axis})", known[axis], (axis, argument.shape))
                for axis in range(rank)
            ]
            tensors.append((position, rank, name, known[rank:]))
            position += 2 * rank
        elif count >= len(varying) or isinstance(argument, int):
            places.append(_Place(position, name, known[0] if len(known) == 1 else None))
            position += 1

    roots = _choose_roots(relations, places, examples.roots)
    unsolved: dict[Size, Extent] = {}

    def restate(example: Example) -> Example:
        if isinstance(example, Size) and not example.symbols <= roots.keys():
            return unsolved.get(example)
        return evaluate(example, roots)  # type: ignore[no-any-return]

    for place in places:
        form = relations.relate(place.position, place.name, [restate(place.example)])
        if isinstance(place.example, Size):
            unsolved.setdefault(place.example, form)
    for first, rank, name, strides in tensors:
        shape = [relations.forms[first + axis] for axis in range(rank)]
        relations.relate_strides(first + rank, name, shape, list(map(restate, strides)))
    return roots

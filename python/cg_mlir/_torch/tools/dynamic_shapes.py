"""The `dynamic_shapes` of an export: which dimensions vary, within what limits, and how alike."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.export import Dim

from cg_mlir import _signature
from cg_mlir._torch import internals
from cg_mlir._torch.sizes import Extent, Size, evaluate
from cg_mlir._torch.tools.capture import refuse
from cg_mlir._torch.trace.domain import Domain, Guard, Root
from cg_mlir._torch.trace.expressions import Converter, InexpressibleError
from cg_mlir._torch.trace.inspection import get_example
from cg_mlir._torch.trace.relations import Examples
from cg_mlir._torch.trace.symbols import describe_guard


class Dimension(NamedTuple):
    """One that may vary. Its size is `factor * root + offset`."""

    tensor: torch.Tensor
    axis: int
    place: str
    root: Root
    factor: int = 1
    offset: int = 0
    is_named: bool = False
    is_required: bool = True
    """It is an error if the function works for only one size."""


def _make_root(name: str, lower: Any, upper: Any) -> Root:
    is_bounded = isinstance(upper, int)
    return Root(max(lower or 1, 1), upper if is_bounded else None, is_bounded, name)


def _read_dimension(tensor: torch.Tensor, axis: int, given: Any, place: str) -> Dimension | None:
    size, place = tensor.shape[axis], f"{place}.size({axis})"
    if given is None or given == Dim.STATIC or (type(given) is int and given == size):
        return None
    if isinstance(given, Dim):
        root, derive = getattr(given, "root", given), getattr(given, "fn", lambda x: x)
        limits = _make_root(root.__name__, root.min, root.max)
        dimension = Dimension(tensor, axis, place, limits, derive(1) - derive(0), derive(0), True)
    elif isinstance(given, type(Dim.AUTO)):
        limits = _make_root(place, given.min, given.max)
        dimension = Dimension(tensor, axis, place, limits, is_required=given.type != Dim.AUTO.type)
    else:
        raise ValueError(f"{place} is {size}, and dynamic_shapes has {given!r} in place of a Dim")
    value, rest = divmod(size - dimension.offset, dimension.factor)
    if value < 2 and not (rest or dimension.is_required):
        return None
    if rest or not limits.lower <= value <= (limits.upper or value):
        raise ValueError(f"{place} is {size}, which does not fit {given!r}")
    if value < 2:
        raise ValueError(f"{place} is {size}; give an example in which {limits.name} is at least 2")
    return dimension


def _walk(value: Any, given: Any, place: str) -> Iterator[Dimension | None]:
    if given is None:
        return
    if isinstance(value, torch.Tensor) and isinstance(given, Mapping | tuple | list):
        axes = given if isinstance(given, Mapping) else dict(enumerate(given))
        is_complete = isinstance(given, Mapping) or len(given) == value.dim()
        if not is_complete or not all(each in range(-value.dim(), value.dim()) for each in axes):
            raise ValueError(
                f"{place} has {value.dim()} dimensions, and dynamic_shapes has {given}"
            )
        for axis, each in axes.items():
            yield _read_dimension(value, axis % value.dim(), each, place)
        return
    if dataclasses.is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        given = given if isinstance(given, Mapping) else dict(zip(value, given, strict=False))
    if isinstance(value, tuple | list) and isinstance(given, tuple | list):
        value, given = dict(enumerate(value)), dict(enumerate(given))
    if not (isinstance(value, Mapping) and isinstance(given, Mapping) and {*value} == {*given}):
        raise ValueError(
            f"dynamic_shapes has {given!r} for {place}, which is a {type(value).__name__}. Only "
            "the dimensions of tensors can vary, and a container needs an entry for each item."
        )
    for key, each in value.items():
        yield from _walk(each, given[key], f"{place}[{key!r}]")


def read_dimensions(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any
) -> list[Dimension]:
    """`dynamic_shapes` has an entry for each parameter, by name or in order."""
    if dynamic_shapes is None:
        return []
    signature = inspect.signature(getattr(function, "forward", function))
    bound = dict(signature.bind(*args, **kwargs).arguments)
    for name, parameter in signature.parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD and name not in dynamic_shapes:
            bound |= bound.pop(name, {})
    if isinstance(dynamic_shapes, tuple | list) and len(dynamic_shapes) == len(bound):
        dynamic_shapes = dict(zip(bound, dynamic_shapes, strict=True))
    if not isinstance(dynamic_shapes, Mapping) or not {*dynamic_shapes} <= {*bound}:
        raise ValueError(
            f"dynamic_shapes must be a dict or a tuple for the arguments {list(bound)}, and is "
            f"{dynamic_shapes!r}"
        )
    found = (_walk(value, dynamic_shapes.get(name), name) for name, value in bound.items())
    dimensions = [each for some in found for each in some if each]
    roots: dict[object, tuple[Dimension, int]] = {}
    for each in dimensions:
        value = (each.tensor.shape[each.axis] - each.offset) // each.factor
        first, wanted = roots.setdefault(each.root.name, (each, value))
        if (first.root, wanted) != (each.root, value):
            raise ValueError(f"{first.place} and {each.place} disagree about {each.root.name}")
    return dimensions


def refuse_sizes_in(result: _signature.Tree, dimensions: list[Dimension]) -> None:
    """Dynamo returns an argument's size without a trace of it in the graph."""
    numbers = {each for each in _signature.list_values(result) if type(each) is int and each > 1}
    for each in dimensions:
        if found := numbers & {each.tensor.shape[each.axis], *each.tensor.stride()}:
            reason = f"it holds {min(found)}, which may follow from {each.place}, and a plan can "
            raise refuse(None, "this result", f"{reason}return a size that varies only in a tensor")


class VaryingSizes:
    """Relates the user's dimensions to the symbols of Dynamo's graph."""

    def __init__(
        self, dimensions: list[Dimension], module: fx.GraphModule, arguments: Sequence[Any]
    ) -> None:
        self._dimensions, self._roots = dimensions, list[Root]()
        self._shape_env: Any = None
        self._symbols: dict[Any, Extent] = {}
        self._converter = Converter(self._symbols)
        self._forms: dict[tuple[int, int], Extent] = {}
        nodes = module.graph.find_nodes(op="placeholder")
        examples: Any = {id(x): get_example(node) for x, node in zip(arguments, nodes, strict=True)}
        for each in sorted(dimensions, key=lambda each: not each.is_named):
            self._add(each, examples[id(each.tensor)].shape[each.axis])

    def _add(self, dimension: Dimension, size: Any) -> None:
        """`size` is Dynamo's."""
        if isinstance(size, int):
            form: Extent = size
        elif not dimension.is_named and size.node.expr in self._symbols:
            form = self._symbols[size.node.expr]
        else:
            if dimension.root not in self._roots:
                self._roots.append(dimension.root)
            form = (
                Size.symbol(self._roots.index(dimension.root)) * dimension.factor + dimension.offset
            )
        self._forms[id(dimension.tensor), dimension.axis] = form
        if isinstance(size, torch.SymInt):
            self._shape_env = size.node.shape_env
            for symbol in (size.node._expr, size.node.expr):
                if symbol.is_Symbol:
                    self._symbols.setdefault(symbol, form)

    def describe(self, module: fx.GraphModule, arguments: Sequence[Any]) -> Examples:
        integers: list[tuple[Any, ...]] = []
        nodes = module.graph.find_nodes(op="placeholder")
        for node, each in zip(nodes, arguments, strict=True):
            if isinstance(example := get_example(node), torch.SymInt):
                integers.append((self._convert(example.node.expr, self._converter.integer),))
            elif isinstance(each, torch.Tensor):
                shape = [self._forms.get((id(each), n), size) for n, size in enumerate(each.shape)]
                varies = Size in map(type, shape)
                integers.append((*shape, *[None] * len(shape)) * varies)
            else:
                integers.append(())
        return Examples(self._roots, integers, [x.name for x in nodes], bytes(map(bool, integers)))

    def _convert(self, expression: Any, convert: Any) -> Any:
        shape_env = self._shape_env
        unknown = expression.free_symbols - self._symbols.keys()
        try:
            return convert(expression.xreplace({x: shape_env.replace(x) for x in unknown}))
        except InexpressibleError:
            reason = (
                f"it holds only where {expression}, which a plan cannot compute from its inputs"
            )
            raise refuse(None, "these dynamic_shapes", reason) from None

    def find_guards(self, roots: Mapping[int, Extent], names: Sequence[str]) -> list[Guard]:
        """Dynamo's, which cover the function's Python code. `roots` are in the trace's symbols."""
        spelled = {}
        for symbol, form in self._symbols.items():
            form = evaluate(form, roots)
            text = form.format(names.__getitem__) if isinstance(form, Size) else str(form)
            spelled[symbol] = text if text in names else f"({text})"
        guards = []
        for condition in internals.list_guards(self._shape_env) if self._shape_env else ():
            margin = evaluate(self._convert(condition, self._converter.margin), roots)
            guards.append(Guard(margin, describe_guard(condition, spelled)))
        return guards

    def check_required(self, roots: Mapping[int, Extent], domain: Domain) -> None:
        for each in self._dimensions:
            form = evaluate(self._forms[id(each.tensor), each.axis], roots)
            if each.is_required and isinstance(evaluate(form, domain.values), int):
                symbols = form.symbols if isinstance(form, Size) else ()
                why = next((domain.fixed[x] for x in symbols if x in domain.fixed), None)
                reason = (
                    f"{each.place} must be {each.tensor.shape[each.axis]}, since "
                    f"{why or 'the function depends on its value'}. Leave it out, or use Dim.AUTO."
                )
                raise refuse(None, "these dynamic_shapes", reason)

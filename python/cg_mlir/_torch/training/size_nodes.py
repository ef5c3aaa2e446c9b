"""Nodes that compute sizes in the forward and the backward graph, for the layout of a slab."""

import operator
from functools import partial
from typing import Any

import torch
from torch import fx

from cg_mlir._torch import internals
from cg_mlir._torch.sizes import Size, evaluate
from cg_mlir._torch.trace.expressions import Converter, InexpressibleError
from cg_mlir._torch.trace.record import Layout


def _find_symbols(module: fx.GraphModule) -> dict[Any, fx.Node]:
    """The arguments that are one of Dynamo's symbols."""
    values = ((x.meta.get("val"), x) for x in module.graph.find_nodes(op="placeholder"))
    sizes = ((x.node, node) for x, node in values if isinstance(x, torch.SymInt))
    return {x.expr: node for x, node in sizes if x.expr.is_Symbol and x.hint is not None}


class SizeNodes:
    def __init__(self, forward: fx.GraphModule, backward: fx.GraphModule) -> None:
        self._forward, self._backward = forward, backward
        arguments = _find_symbols(forward)
        self._symbols = list(arguments)
        self._examples = [node.meta["val"] for node in arguments.values()]
        numbered: Any = {each: Size.symbol(number) for number, each in enumerate(arguments)}
        self._converter = Converter(numbered)
        self._arguments = {forward: arguments, backward: _find_symbols(backward)}
        self._nodes: dict[tuple[fx.GraphModule, Size], fx.Node] = {}

    def _convert(self, number: Any) -> Any:
        if not isinstance(number, torch.SymInt):
            return number
        return self._converter.integer(number.node.shape_env.simplify(number.node.expr))

    def get_layout(self, tensor: torch.Tensor) -> Layout | None:
        """None if it does not follow from the forward graph's arguments."""
        try:
            shape, strides = (tuple(map(self._convert, x)) for x in (tensor.shape, tensor.stride()))
            return Layout(tensor.dtype, shape, strides, self._convert(tensor.storage_offset()))
        except InexpressibleError:
            return None

    def fills_storage(self, tensor: torch.Tensor, layout: Layout) -> bool:
        try:
            return bool(self._convert(tensor.untyped_storage().nbytes()) == layout.nbytes)
        except InexpressibleError:
            return False

    def get_example(self, extent: Any) -> Any:
        return evaluate(extent, self._examples)

    def get_hint(self, extent: Any) -> Any:
        return evaluate(extent, [each.node.hint for each in self._examples])

    def _get_argument(self, module: fx.GraphModule, number: int) -> fx.Node:
        symbol, arguments = self._symbols[number], self._arguments[module]
        if symbol not in arguments:
            saved = self._arguments[self._forward][symbol]
            arguments[symbol] = internals.save_size(self._forward, self._backward, saved)
        return arguments[symbol]

    def _compute(self, module: fx.GraphModule, before: fx.Node, extent: Any) -> Any:
        if isinstance(extent, Size) and (module, extent) not in self._nodes:
            tracer = fx.proxy.GraphAppendingTracer(module.graph)
            proxies = {x: fx.Proxy(self._get_argument(module, x), tracer) for x in extent.symbols}
            with module.graph.inserting_before(before):
                self._nodes[module, extent] = evaluate(extent, proxies).node
        return self._nodes[module, extent] if isinstance(extent, Size) else extent

    def insert(self, module: fx.GraphModule, before: fx.Node, extents: Any) -> Any:
        """`extents`, with a node for each `Size` in its lists and tuples."""
        return fx.node.map_aggregate(extents, partial(self._compute, module, before))

    def insert_sum(self, module: fx.GraphModule, before: fx.Node, total: Any, term: Any) -> None:
        """A running total takes one node for each step, where all its terms would take dozens."""
        if isinstance(total + term, Size) and (module, total + term) not in self._nodes:
            operands = self.insert(module, before, (total, term))
            with module.graph.inserting_before(before):
                node = module.graph.call_function(operator.add, operands)
            self._nodes[module, total + term] = node

"""Gives a graph further arguments, which each call supplies: the tensors that it holds as
attributes, and the results of its arithmetic on Python numbers, which only Python does exactly."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from cg_mlir._torch.trace.expansion import LIFTS
from cg_mlir._torch.trace.inspection import get_example, split_numbers
from cg_mlir._torch.trace.numbers import SYMBOLIC, is_arithmetic

Supply = Callable[..., tuple[Any, ...]]
"""From a call's own arguments to the further ones."""


def _is_held_tensor(node: fx.Node, module: fx.GraphModule) -> bool:
    """Any but the data of a `torch.tensor(...)` may change between calls."""
    return (
        node.op == "get_attr"
        and isinstance(operator.attrgetter(str(node.target))(module), torch.Tensor)
        and any(user.target not in LIFTS for user in node.users)
    )


def _unwraps_float(node: fx.Node) -> bool:
    """Dynamo passes a Python float as a tensor."""
    argument = node.target == "item" and node.all_input_nodes[0].meta.get("grapharg")
    return bool(argument and argument.pass_arg_as_tensor and not argument.is_tensor)


def _find_arithmetic(module: fx.GraphModule) -> tuple[set[fx.Node], set[fx.Node]]:
    """The nodes that follow from the arguments' numbers alone, and the ops on live ones among
    them. Those on sizes alone need no lifting, since the trace has symbols for them."""
    arguments = module.graph.find_nodes(op="placeholder")
    known = {node for node in arguments if isinstance(get_example(node), SYMBOLIC)}
    live = {arguments[position] for position in split_numbers(module)[1]}
    computed = set()
    for node in module.graph.nodes:
        inputs = set(node.all_input_nodes)
        if _unwraps_float(node):
            known.add(node)
            live.add(node)
        elif is_arithmetic(node.target) and inputs and inputs <= known:
            known.add(node)
            if inputs & live:
                live.add(node)
                computed.add(node)
    return known, computed


def lift(module: fx.GraphModule) -> tuple[fx.GraphModule, Supply | None]:
    nodes = list(module.graph.nodes)
    known, computed = _find_arithmetic(module)
    held = {node for node in nodes if _is_held_tensor(node, module)}
    if not (held or computed):
        return module, None
    lifted = [x for x in nodes if x in held or (x in computed and not set(x.users) <= computed)]

    main, prologue = fx.Graph(), fx.Graph()
    in_main: dict[fx.Node, fx.Node] = {}
    in_prologue: dict[fx.Node, fx.Node] = {}
    for node in module.graph.find_nodes(op="placeholder"):
        in_main[node], in_prologue[node] = main.node_copy(node), prologue.placeholder(node.name)
    for node in lifted:
        in_main[node] = main.placeholder(node.name)
        example = operator.attrgetter(node.target)(module) if node in held else get_example(node)
        in_main[node].meta["example_value"] = example
    for node in nodes:
        if node not in in_prologue and (node in known or node in held):
            in_prologue[node] = prologue.node_copy(node, in_prologue.__getitem__)
        is_spent = node in computed or (_unwraps_float(node) and set(node.users) <= computed)
        if node not in in_main and not is_spent:
            in_main[node] = main.node_copy(node, in_main.__getitem__)
    prologue.output(tuple(in_prologue[node] for node in lifted))
    result = fx.GraphModule(module, main)
    result.meta = module.meta
    return result, fx.GraphModule(module, prologue).forward

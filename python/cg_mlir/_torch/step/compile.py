"""`compile_step`, and the back end for its graphs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from cg_mlir._torch.backend import compile_graph
from cg_mlir._torch.fallbacks import forget_announcements
from cg_mlir._torch.options import Options
from cg_mlir._torch.run import spares
from cg_mlir._torch.run.slots import get_items
from cg_mlir._torch.step import gradients, updates
from cg_mlir._torch.step.frames import compile_frames
from cg_mlir._torch.trace import inspection, libraries

Backend = Callable[[fx.GraphModule, Sequence[Any]], Callable[..., Any]]

_FREED = (
    "Trying to backward through the graph a second time. This tensor comes from a compiled step, "
    "whose backward pass has freed its history"
)


def _add_arguments(graph: fx.Graph, count: int) -> list[fx.Node]:
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        added = [graph.placeholder("held") for _ in range(count)]
    for node in added:
        # A stand-in: only that it is a tensor of fixed sizes is read.
        node.target, node.meta["example_value"] = node.name, torch.empty(0, device="meta")
    return added


def _detach_results(graph: fx.Graph) -> list[int]:
    """Gives the positions of those that had a history."""
    end = graph.output_node()
    results: list[Any] = list(end.args[0])  # type: ignore[arg-type]
    positions = [
        number
        for number, each in enumerate(results)
        if getattr(inspection.get_example(each), "grad_fn", None)
    ]
    with graph.inserting_before(end):
        for number in positions:
            results[number] = graph.call_method("detach", (results[number],))
    end.args = (tuple(results),)
    return positions


def _give_freed_history(tensor: Tensor) -> Tensor:
    with torch.enable_grad():
        return torch._C._functions.DelayedError(_FREED, 1)(tensor.requires_grad_())


def compile_step_graph(
    backend: Backend, module: fx.GraphModule, examples: Sequence[Any]
) -> Callable[..., Any]:
    if not any(x.target in (gradients.differentiate, updates.update) for x in module.graph.nodes):
        return backend(module, examples)
    # Dynamo goes on reading its own graph.
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    passes = graph.find_nodes(op="call_function", target=gradients.differentiate)
    steps = graph.find_nodes(op="call_function", target=updates.update)
    positions = {node: number for number, node in enumerate(graph.find_nodes(op="placeholder"))}
    released = {positions[node.args[1][each]] for node in passes for each in node.args[3]}
    small = {each for each in released if examples[each].nbytes <= spares.MOST_BYTES}
    get_large, get_small = get_items(sorted(released - small)), get_items(sorted(small))
    for node in passes:
        node.target = gradients.compute
    suppliers, examples = list(map(updates.Supplier, steps)), list(examples)
    for node, supply in zip(steps, suppliers, strict=True):
        held = supply()
        examples += held
        node.target = updates.apply
        node.args = supply.recipe._asdict(), *node.args[1:], *_add_arguments(graph, len(held))
    freed = _detach_results(graph)
    module = fx.GraphModule(module, graph)
    module.meta |= {libraries.IS_STEP: True, libraries.MAY_BE_CHECKPOINTED: False}
    compiled = backend(module, examples)

    def run(*arguments: Any) -> Any:
        # Dynamo would drop the old gradients only after the new ones exist.
        for leaf in get_large(arguments):
            leaf.grad = None
        for supply in suppliers:
            arguments += supply()
        try:
            results = compiled(*arguments)
        finally:
            for leaf in get_small(arguments):
                leaf.grad = None
        spares.prepare_next_step()
        for position in freed:
            results = [*results]
            results[position] = _give_freed_history(results[position])
        return results

    return run


def compile_with(
    function: Callable[..., Any], backend: Backend, limit: int, dynamic: bool | None = None
) -> Any:
    def compile_part(module: fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
        return compile_step_graph(backend, module, examples)

    compile_part.reset = forget_announcements  # type: ignore[attr-defined]
    return compile_frames(function, compile_part, limit, dynamic)


def compile_step(function: Callable[..., Any], options: Options) -> Any:
    if not callable(function):
        raise TypeError(f"compile_step needs a function, and got a {type(function).__name__}")
    step = compile_with(function, partial(compile_graph, options=options), options.max_variants)
    step.is_cg_step = True
    return step

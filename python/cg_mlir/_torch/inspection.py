"""What an FX graph tells before it is traced."""

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols


def _get_example(node: fx.Node) -> object:
    return node.meta.get("example_value", node.meta.get("val"))


def has_symbolic_sizes(module: fx.GraphModule) -> bool:
    examples = map(_get_example, module.graph.nodes)
    return any(
        isinstance(each, torch.Tensor) and each._has_symbolic_sizes_strides and free_symbols(each)
        for each in examples
    )


def find_sizes(module: fx.GraphModule) -> frozenset[int]:
    """The arguments that are no numbers to keep live: sizes and strides, and other objects."""
    examples = [_get_example(node) for node in module.graph.find_nodes(op="placeholder")]
    in_tensors = free_symbols([each for each in examples if isinstance(each, torch.Tensor)])
    return frozenset(
        number
        for number, each in enumerate(examples)
        if not isinstance(each, torch.Tensor)
        and (
            not isinstance(each, torch.SymInt | torch.SymFloat)
            or set(free_symbols(each)) <= set(in_tensors)
        )
    )


def addresses_storages(module: fx.GraphModule) -> bool:
    """Whether the graph can tell where its arguments lie in their storages."""
    graphs = (each.graph for each in module.modules() if isinstance(each, fx.GraphModule))
    targets = {
        str(node.target) for graph in graphs for node in graph.nodes if node.op.startswith("call")
    }
    return any("as_strided" in target or "storage_offset" in target for target in targets)

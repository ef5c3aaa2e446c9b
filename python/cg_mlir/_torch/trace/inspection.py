"""What an FX graph tells before it is traced."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._pytree import tree_leaves


def is_plain(value: object) -> bool:
    """Whether it is a tensor of no subclass."""
    return type(value) in (torch.Tensor, torch.nn.Parameter)


def get_example(node: fx.Node) -> object:
    return node.meta.get("example_value", node.meta.get("val"))


def walk(module: fx.GraphModule) -> Iterator[fx.Node]:
    """The nodes of the graph, and of its bodies and regions."""
    for each in module.modules():
        if isinstance(each, fx.GraphModule):
            yield from each.graph.nodes


def is_all_on_cpu(module: fx.GraphModule) -> bool:
    examples = tree_leaves([get_example(node) for node in walk(module)])
    return {each.device.type for each in examples if isinstance(each, torch.Tensor)} == {"cpu"}


def _records_gradients(module: fx.GraphModule) -> bool:
    def get_tensors(nodes: Sequence[fx.Node]) -> list[torch.Tensor]:
        leaves = tree_leaves([get_example(node) for node in nodes])
        return [each for each in leaves if isinstance(each, torch.Tensor)]

    is_grad_enabled = torch.is_grad_enabled()
    for node in module.graph.nodes:
        if node.target is torch._C._set_grad_enabled:
            is_grad_enabled = node.args[0]
        if not node.op.startswith("call"):
            continue
        if any(each.grad_fn is not None for each in get_tensors([node])):
            return True
        # `x[i] = y` has no result to show the history that `x` gains, and Dynamo's examples for
        # the list that `_foreach_add_` returns lack theirs.
        may_record = is_grad_enabled and isinstance(get_example(node), list | None)
        if may_record and any(each.requires_grad for each in get_tensors(node.all_input_nodes)):
            return True
    return False


def needs_autograd(module: fx.GraphModule, examples: Sequence[Any]) -> bool:
    """Whether Dynamo's graph must go through AOTAutograd, for gradients, subclasses or modules."""
    return (
        _records_gradients(module)
        or any(isinstance(each, list | torch.Tensor) and not is_plain(each) for each in examples)
        or any(node.op == "call_module" for node in module.graph.nodes)
        or not all(map(is_plain, (*module.parameters(), *module.buffers())))
    )


def is_size(example: object) -> bool:
    """Whether it is an integer that follows from tensors' sizes alone. Of PyTorch's symbols, only
    those for sizes are positive."""
    if not isinstance(example, torch.SymInt) or example.node.is_nested_int():
        return False
    return all(symbol.is_positive for symbol in example.node.expr.free_symbols)


def split_numbers(module: fx.GraphModule) -> tuple[list[int], list[int]]:
    """The positions of the arguments that are used, and are neither tensors nor sizes: those whose
    values the trace needs, and the Python numbers that stay live."""
    nodes = module.graph.find_nodes(op="placeholder")
    in_tensors = set(
        free_symbols([x for x in map(get_example, nodes) if isinstance(x, torch.Tensor)])
    )
    static: list[int] = []
    live: list[int] = []
    for position, node in enumerate(nodes):
        example = get_example(node)
        is_ragged = isinstance(example, torch.SymInt) and example.node.is_nested_int()
        if node.users and not (is_ragged or is_size(example) or isinstance(example, torch.Tensor)):
            is_number = isinstance(example, torch.SymInt | torch.SymFloat)
            is_live = is_number and not set(free_symbols(example)) <= in_tensors
            (live if is_live else static).append(position)
    return static, live


def addresses_storages(module: fx.GraphModule) -> bool:
    """Whether the graph can tell where its arguments lie in their storages."""
    targets = {str(node.target) for node in walk(module) if node.op.startswith("call")}
    return any("as_strided" in target or "storage_offset" in target for target in targets)


def find_possibly_lazy(module: fx.GraphModule) -> tuple[int, ...]:
    """The arguments that may be lazy conjugates or negatives of their memory."""
    examples = map(get_example, module.graph.find_nodes(op="placeholder"))
    return tuple(
        number
        for number, each in enumerate(examples)
        if isinstance(each, torch.Tensor) and (each.is_complex() or each.is_neg())
    )

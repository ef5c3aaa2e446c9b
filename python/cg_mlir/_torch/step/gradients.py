"""A backward pass as one node of Dynamo's graph. cg's own trace later runs autograd through it."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction


def list_history(tensors: Iterable[Tensor]) -> list[Any]:
    """The nodes of autograd's graph that a backward pass from these would run."""
    nodes = dict.fromkeys(each.grad_fn for each in tensors if each.grad_fn)
    pending = list(nodes)
    while pending:
        for node, _ in pending.pop().next_functions:
            if node and node not in nodes:
                nodes[node] = None
                pending.append(node)
    return list(nodes)


def has_accumulator_hooks(leaf: Tensor) -> bool:
    """A node shows its hooks only to one more."""
    node = torch.autograd.graph.get_gradient_edge(leaf).node
    with node.register_hook(print) as after, node.register_prehook(print) as before:
        return any(len(each.hooks_dict_ref() or ()) > 1 for each in (after, before))


def compute(
    loss: Tensor, leaves: list[Tensor], seed: Tensor | None, _releases: tuple[int, ...]
) -> list[Tensor | None]:
    """Each gradient has its own memory, and its leaf's strides."""
    # The trace's context lives in this thread.
    with torch.autograd.set_multithreading_enabled(False):
        gradients = torch.autograd.grad(loss, leaves, seed, retain_graph=True, allow_unused=True)
    with torch.no_grad():
        return [
            gradient if gradient is None else torch.empty_like(leaf).copy_(gradient)
            for leaf, gradient in zip(leaves, gradients, strict=True)
        ]


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def differentiate(
    loss: Tensor, leaves: list[Tensor], seed: Tensor | None, releases: tuple[int, ...]
) -> list[Any]:
    """Stands for `compute` while Dynamo traces. `releases` has the positions of the leaves whose
    old gradients the step drops unread."""
    # Only a custom function can leave a leaf that it reaches without a gradient.
    if any(isinstance(node, BackwardCFunction) for node in list_history([loss])):
        return compute(loss, leaves, seed, releases)
    return [torch.empty_like(leaf) for leaf in leaves]

"""Splits AOTAutograd's joint graph into its two passes, and decides what is saved."""

from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._functorch import partitioners
from torch.fx.experimental.proxy_tensor import is_sym_node
from torch.utils.checkpoint import CheckpointPolicy

from cg_mlir._torch.decompositions.randomness import add_keys
from cg_mlir._torch.trace.expansion import may_lower
from cg_mlir._torch.training.saved import SAVED_AS, get_storage, pack_saved_tensors

aten = torch.ops.aten


def _is_backward(node: fx.Node) -> bool:
    return "backward" in (node.meta.get("partitioner_tag") or "")


def _find_unguarded_inputs(joint: fx.GraphModule, examples: Sequence[Any]) -> set[int]:
    """The storages of the inputs that may change before the backward pass, in a correct program.

    That is any which the graph updates. It is also any that eager would not save, but for
    parameters, which only change between steps and are too large to copy in each."""
    nodes = joint.graph.nodes
    updated = {get_storage(x.args[0]) for x in nodes if x.target is aten.copy_.default}
    saved_by_eager = {
        get_storage(each)
        for node in filter(_is_backward, nodes)
        for each in node.all_input_nodes
        if not is_sym_node(node) and node.op != "output"
    }

    def is_parameter(node: fx.Node) -> bool:
        # A tensor of a subclass has a description for each of its parts.
        description = node.meta["desc"]
        while hasattr(description, "base"):
            description = description.base
        if hasattr(description, "idx"):
            return isinstance(examples[description.idx], torch.nn.Parameter)
        return bool(description.is_param())

    inputs = (x for x in joint.graph.find_nodes(op="placeholder") if get_storage(x))
    others = {
        get_storage(x) for x in inputs if x.name.startswith("primals") and not is_parameter(x)
    }
    return {each for each in updated | (others - saved_by_eager) if each}


def _save_copies(forward: fx.GraphModule, storages: set[int], output_count: int) -> None:
    """The backward pass may compute again from an input, and must find the values of the call."""
    graph = forward.graph
    end = graph.output_node()
    results: list[Any] = list(end.args[0])  # type: ignore[arg-type]
    updates = graph.find_nodes(op="call_function", target=aten.copy_.default)
    for position, node in enumerate(results[output_count:], output_count):
        if get_storage(node) in storages:
            with graph.inserting_before(end), node.meta["val"].fake_mode:
                results[position] = graph.call_function(aten.clone.default, (node,))
                results[position].meta = node.meta | {
                    "val": node.meta["val"].clone(),
                    SAVED_AS: node.name,
                }
    for update in sorted(updates):
        end.prepend(update)
    end.args = (tuple(results),)
    forward.recompile()


def _save_as_eager_does(joint: fx.GraphModule) -> None:
    """Hooks are written for what eager saves. The cheapest choice may be something else, such as a
    ReLU's mask in place of its result."""
    for node in joint.graph.nodes:
        is_tensor = isinstance(node.meta.get("val"), torch.Tensor)
        is_forward = node.op == "call_function" and not _is_backward(node)
        if is_tensor and is_forward and any(map(_is_backward, node.users)):
            node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)


def _recompute_masks(joint: fx.GraphModule) -> None:
    """What follows from no argument, as a causal mask does, the compiler may find to be needless.
    It must then see that in both passes."""
    known: set[fx.Node] = set()
    for node in joint.graph.nodes:
        is_pure = (
            isinstance(node.target, torch._ops.OpOverload)
            and node.target.namespace == "aten"
            and torch.Tag.nondeterministic_seeded not in node.target.tags
            and may_lower(node.target)
        )
        if is_pure and all(each in known or is_sym_node(each) for each in node.all_input_nodes):
            known.add(node)
            if not _is_backward(node):
                node.meta.setdefault("recompute", CheckpointPolicy.PREFER_RECOMPUTE)


def partition(
    examples: Sequence[Any], has_hooks: bool, joint: fx.GraphModule, *args: Any, **kwargs: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """`has_hooks` says whether hooks, such as those of a checkpoint, will see what is saved."""
    add_keys(joint)
    unguarded = _find_unguarded_inputs(joint, examples)
    if has_hooks:
        _save_as_eager_does(joint)
    else:
        _recompute_masks(joint)
    # The inputs of an op that is not known to fuse would be saved, and not computed again.
    kinds = partitioners.get_default_op_list()
    kinds.fusible_ops.add(aten.silu_backward)
    with mock.patch.object(partitioners, "get_default_op_list", return_value=kinds):
        forward, backward = partitioners.min_cut_rematerialization_partition(joint, *args, **kwargs)
    _save_copies(forward, unguarded, kwargs["num_fwd_outputs"])
    if not has_hooks:
        pack_saved_tensors(forward, backward, kwargs["num_fwd_outputs"])
    return forward, backward

"""Chooses the form in which the forward graph hands its tensors to the backward graph.

They go into one slab of bytes, since allocating, saving and checking hundreds of tensors would keep
the GPU waiting. That also frees their layout: cuDNN's activations stay with channels last.
A graph that is called under hooks on saved tensors has no slab.
"""

import operator
from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import fx

from cg_mlir._torch import ops
from cg_mlir._torch.decompositions.attention import FORWARD_PASSES
from cg_mlir._torch.dtypes import ELEMENT_TYPES
from cg_mlir._torch.emit.translation import get_precision_settings
from cg_mlir._torch.trace.expansion import may_lower
from cg_mlir._torch.trace.record import Layout
from cg_mlir._torch.training.size_nodes import SizeNodes

aten = torch.ops.aten

SAVED_AS = "cg_saved_as"
"""A saved node's metadata: the name of the backward graph's argument, unless it is its own."""

_ALIGNMENT = 256


class _Saved(NamedTuple):
    """A result of the forward graph, as views of a tensor."""

    node: fx.Node
    views: list[fx.Node]


def get_storage(node: object) -> int | None:
    """Equal for the nodes that alias each other. None for one that is no strided tensor."""
    tensor = node.meta.get("val") if isinstance(node, fx.Node) else None
    is_strided = isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided
    return tensor.untyped_storage()._cdata if is_strided else None  # type: ignore[union-attr]


def _is_view(node: fx.Node) -> bool:
    """Of one tensor, and with nothing else that the backward graph would need."""
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return (
        isinstance(node.target, torch._ops.OpOverload)
        and (node.target.is_view or node.target is aten._unsafe_view.default)
        and len(node.all_input_nodes) == 1
    )


def _split_views(node: fx.Node) -> tuple[fx.Node, list[fx.Node]]:
    views: list[fx.Node] = []
    while _is_view(node):
        views.insert(0, node)
        node = node.all_input_nodes[0]
    return node, views


def _is_compiled(node: fx.Node) -> bool:
    """What PyTorch computes would have to be copied, and may differ from its fake version."""
    if node.target is operator.getitem:
        return _is_compiled(node.all_input_nodes[0])
    # An attention kernel that is still in the graph is one that cg's two passes did not replace.
    is_ours = isinstance(node.target, torch._ops.OpOverload) and node.target not in FORWARD_PASSES
    return is_ours and may_lower(node.target)  # type: ignore[arg-type]


def _fits_a_slab(node: fx.Node, sizes: SizeNodes) -> bool:
    tensor = node.meta.get("val")
    return (
        _is_compiled(node)
        and isinstance(tensor, torch.Tensor)
        and tensor.layout == torch.strided
        and tensor.dtype in ELEMENT_TYPES
        and (layout := sizes.get_layout(tensor)) is not None
        and layout.is_dense
        and not layout.is_empty
        and sizes.fills_storage(tensor, layout)
    )


def _find_private(
    results: list[Any], output_count: int, sizes: SizeNodes
) -> dict[fx.Node, list[_Saved]]:
    """Autograd must see that a tensor is saved if the caller holds it, and so may change it."""
    graph = next(node.graph for node in results if isinstance(node, fx.Node))
    visible = set(map(get_storage, [*results[:output_count], *graph.find_nodes(op="placeholder")]))
    private: dict[fx.Node, list[_Saved]] = defaultdict(list)
    for node in results[output_count:]:
        base, views = _split_views(node)
        if (
            _fits_a_slab(base, sizes)
            and get_storage(base) not in visible
            and not node.meta.get("saved_tensor_with_no_vc_check")
        ):
            private[base].append(_Saved(node, views))
    return private


def _find_channels_last_shapes(graph: fx.Graph, sizes: SizeNodes) -> set[tuple[int, ...]]:
    """Those around the convolutions that run on tensor cores."""
    _, has_tf32, _ = get_precision_settings()
    shapes = set()
    for node in graph.find_nodes(op="call_function", target=aten.convolution.default):
        for tensor in (node.meta["val"], node.all_input_nodes[0].meta["val"]):
            is_fast = tensor.dtype.itemsize == 2 or (tensor.dtype == torch.float32 and has_tf32)
            if tensor.is_cuda and is_fast and tensor.dim() == 4 and (x := sizes.get_layout(tensor)):
                shapes.add(x.shape)
    return shapes


def _get_first_op(graph: fx.Graph) -> fx.Node:
    first: fx.Node = next(node for node in graph.nodes if node.op != "placeholder")
    return first


def _get_stored_strides(layout: Layout, channels_last: set[tuple[int, ...]]) -> list[Any]:
    if layout.shape not in channels_last:
        return list(layout.strides)
    _, channels, height, width = layout.shape
    return [height * width * channels, 1, width * channels, channels]


def pack_saved_tensors(
    forward: fx.GraphModule, backward: fx.GraphModule, output_count: int
) -> None:
    output, sizes = forward.graph.output_node(), SizeNodes(forward, backward)
    results: list[Any] = list(output.args[0])  # type: ignore[arg-type]
    private = _find_private(results, output_count, sizes) if results[output_count:] else {}
    if not private:
        return
    layouts: dict[fx.Node, Any] = {base: sizes.get_layout(base.meta["val"]) for base in private}
    largest = max(private, key=lambda base: sizes.get_hint(layouts[base].nbytes)).meta["val"]
    private = {
        base: saved for base, saved in private.items() if base.meta["val"].device == largest.device
    }
    packed = [each.node for saved in private.values() for each in saved]
    by_name = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    placeholders = {node: by_name[node.meta.get(SAVED_AS, node.name)] for node in packed}
    channels_last = _find_channels_last_shapes(forward.graph, sizes)

    with forward.graph.inserting_before(_get_first_op(forward.graph)):
        slab = forward.graph.call_function(ops.slab)
    with backward.graph.inserting_before(placeholders[packed[0]]):
        given = backward.graph.placeholder("slab")
    results[results.index(packed[0], output_count)] = slab
    output.args = (tuple(node for node in results if node not in packed),)
    size, first_op = 0, _get_first_op(backward.graph)
    for base, saved in private.items():
        layout = layouts[base]
        place = size, _get_stored_strides(layout, channels_last)
        padded = (layout.nbytes + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT
        sizes.insert_sum(forward, slab, size, padded)
        sizes.insert_sum(backward, first_op, size, padded)
        size += padded
        where = sizes.insert(forward, slab, place)
        with forward.graph.inserting_after(base):
            forward.graph.call_function(ops.put, (slab, *where, base))
        where = sizes.insert(backward, first_op, (*place, list(layout.shape), list(layout.strides)))
        with backward.graph.inserting_before(first_op):
            taken = backward.graph.call_function(ops.take, (given, *where, layout.dtype))
            taken.meta["val"] = base.meta["val"]
            for node, views in saved:
                copies = {base: taken}
                for view in views:
                    copies[view] = backward.graph.node_copy(view, copies.__getitem__)
                placeholders[node].replace_all_uses_with(copies[node])
                backward.graph.erase_node(placeholders[node])

    slab.args = sizes.insert(forward, slab, size), largest.device
    example = largest.new_empty(sizes.get_example(size), dtype=torch.uint8)
    slab.meta["val"] = given.meta["val"] = example
    forward.recompile()
    backward.recompile()

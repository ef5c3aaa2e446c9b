"""Edits to Dynamo's graph, where tracing it further would not give eager's results, or one graph.

They come before AOTAutograd, which decomposes these calls where cg cannot intervene.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch._prims_common import suggest_memory_format

from cg_mlir._torch.decompositions.attention import attend_on_any_sizes
from cg_mlir._torch.decompositions.bags import embedding_bag
from cg_mlir._torch.decompositions.products import cumprod
from cg_mlir._torch.trace.inspection import get_example, walk
from cg_mlir._torch.trace.known_sizes import fix_bincount_size


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """On fake tensors PyTorch compares with a range, which accepts any class."""
    if num_classes < 1 or tensor.dtype != torch.int64:
        return F.one_hot(tensor, num_classes)
    return tensor.new_zeros(*tensor.shape, num_classes).scatter(-1, tensor.unsqueeze(-1), 1)


def _get_effective_scales(x: Tensor, scales: list[float], mode: str) -> list[float]:
    """Some kernels ignore the scale along an axis whose size stays the same, or exactly doubles."""
    old = x.shape[2:]
    new = [torch.sym_int(size * scale) for size, scale in zip(old, scales, strict=True)]
    if x.is_cuda and mode.endswith(("linear", "cubic")):
        return [1.0] * len(old) if tuple(old) == tuple(new) else scales
    factors = [1] if mode.endswith("linear") or (x.is_cuda and len(old) == 2) else []
    has_last_channels = suggest_memory_format(x) != torch.contiguous_format and x.shape[1] > 3
    is_vectorized = has_last_channels or (len(old) == 2 and sum(new) <= 128)
    if mode == "nearest" and not x.is_cuda and is_vectorized:
        factors = [1, 2]
    return [
        next((float(factor) for factor in factors if after == factor * before), scale)
        for before, after, scale in zip(old, new, scales, strict=True)
    ]


def interpolate(
    input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest",
    align_corners: bool | None = None, recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:  # fmt: skip
    is_list = isinstance(scale_factor, list | tuple)
    scales = list(scale_factor) if is_list else [scale_factor] * (input.dim() - 2)
    is_uneven = any(isinstance(each, float) and each > 1 and each % 1 for each in scales)
    if is_uneven and len(scales) == input.dim() - 2 and not (recompute_scale_factor or antialias):
        scale_factor = _get_effective_scales(input, scales, mode)
    return F.interpolate(
        input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    )


def inline_region(region: fx.GraphModule, _identifier: object, *arguments: Any) -> Any:
    """AOTAutograd would trace a region once, and so give all its uses the same dropout masks."""
    return fx.Interpreter(region).run(*arguments)


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    torch.cumprod: cumprod,
    F.one_hot: one_hot,
    F.interpolate: interpolate,
    F.embedding_bag: embedding_bag,
    F.scaled_dot_product_attention: attend_on_any_sizes,
}


def _separate_results(call: fx.Node) -> fx.GraphModule:
    """An `autograd.Function` that updates its result in place returns that tensor again, under its
    earlier name. Autograd would send the gradient to the later one, which nothing reads."""
    forward: fx.GraphModule = operator.attrgetter(call.all_input_nodes[0].target)(  # type: ignore[arg-type]
        call.graph.owning_module
    )
    end = forward.graph.output_node()
    returned: Any = end.args[0]
    results, *saved = returned
    used = {user.args[1] for user in call.users if user.target is operator.getitem and user.users}
    if not isinstance(results, tuple | list):
        return forward
    wanted = {
        id(get_example(x)) for n, x in enumerate(results) if n in used and isinstance(x, fx.Node)
    }
    with forward.graph.inserting_before(end):
        results = [
            forward.graph.call_method("detach", (each,))
            if number not in used
            and isinstance(each, fx.Node)
            and isinstance(get_example(each), Tensor)
            and id(get_example(each)) in wanted
            else each
            for number, each in enumerate(results)
        ]
    end.args = ((tuple(results), *saved),)
    return forward


def apply(module: fx.GraphModule) -> None:
    edited = set()
    for node in list(walk(module)):
        if fix_bincount_size(node):
            edited.add(node.graph.owning_module)
        if node.op == "call_method" and node.target == "cumprod":
            node.op, node.target = "call_function", torch.cumprod
        if node.op != "call_function":
            continue
        is_higher_order = isinstance(node.target, torch._ops.HigherOrderOperator)
        name = node.target.name() if is_higher_order else ""  # type: ignore[union-attr]
        if name == "autograd_function_apply":
            edited.add(_separate_results(node))
        elif name == "invoke_subgraph" or node.target in _REPLACEMENTS:
            node.target = inline_region if name else _REPLACEMENTS[node.target]
            edited.add(node.graph.owning_module)
    for each in edited:
        each.recompile()

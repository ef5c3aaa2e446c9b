"""Graphs that need gradients or hold tensor subclasses. AOTAutograd reduces them to plain ones."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._decomp import get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx.experimental.proxy_tensor import is_sym_node

from cg_mlir._torch import _bridge
from cg_mlir._torch.attention import BACKWARD_PASSES, FORWARD_PASSES
from cg_mlir._torch.executor import Executor, run_in_pytorch
from cg_mlir._torch.fallbacks import announce, find_caller
from cg_mlir._torch.gradients import POOLING_WITHOUT_INPUTS
from cg_mlir._torch.options import Options
from cg_mlir._torch.randomness import RANDOM_DECOMPOSITIONS, add_keys, counting_draws
from cg_mlir._torch.saved import pack_saved_tensors
from cg_mlir._torch.steps import get_items
from cg_mlir._torch.storages import is_plain

aten = torch.ops.aten

# In pieces, these let the partition choose what to save and what to compute again.
_SPLIT_OPS = """
    _fused_rms_norm _fused_rms_norm_backward _log_softmax _log_softmax_backward_data
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _batch_norm_with_update_functional _safe_softmax _softmax
    _softmax_backward_data batch_norm_backward cudnn_batch_norm cudnn_batch_norm_backward
    elu_backward gelu_backward hardswish_backward hardtanh_backward leaky_relu_backward
    native_batch_norm native_batch_norm_backward native_dropout_backward native_group_norm
    native_group_norm_backward native_layer_norm native_layer_norm_backward nll_loss_backward
    nll_loss_forward sigmoid_backward silu silu_backward tanh_backward threshold_backward
    detach
"""
_JOINT_DECOMPOSITIONS = {
    **get_decompositions([getattr(aten, name) for name in _SPLIT_OPS.split()]),
    **RANDOM_DECOMPOSITIONS,
    **POOLING_WITHOUT_INPUTS,
    **FORWARD_PASSES,
    **BACKWARD_PASSES,
    # Lacking a fake kernel, this would be run on zeros, and their one unique value compiled in.
    aten._unique.default: lambda *args, **kwargs: aten._unique2(*args, **kwargs)[:2],
}


_CHOICE, _IN_PYTORCH = "cg_choice", -1
_Pass = Callable[..., Any]


def _partition(joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
    add_keys(joint)
    forward, backward = min_cut_rematerialization_partition(joint, *args, **kwargs)
    pack_saved_tensors(forward, backward, kwargs["num_fwd_outputs"])
    _save_choice(forward, backward)
    return forward, backward


def _save_choice(forward: fx.GraphModule, backward: fx.GraphModule) -> None:
    """Adds a saved number, which tells a backward pass whether PyTorch stood in for its forward."""
    sizes = [node for node in forward.graph.nodes if isinstance(node.meta.get("val"), torch.SymInt)]
    if not sizes:
        return
    # Saved numbers come last in one graph and first in the other. Any size holds the place.
    output = forward.graph.output_node()
    output.args = ((*output.args[0], sizes[0]),)  # type: ignore[misc]
    first = next(
        node for node in backward.graph.nodes if node.op != "placeholder" or not is_sym_node(node)
    )
    with backward.graph.inserting_before(first):
        choice = backward.graph.placeholder(_CHOICE)
    choice.meta["val"] = sizes[0].meta["val"]
    forward.meta[_CHOICE] = True
    backward.meta[_CHOICE] = backward.graph.find_nodes(op="placeholder").index(choice)
    forward.recompile()
    backward.recompile()


def _make_forward(part: fx.GraphModule, options: Options) -> _Pass:
    if _CHOICE not in part.meta:
        return Executor(part, options, None)
    executor = Executor(
        part, options, lambda given: (*run_in_pytorch(part, given)[:-1], _IN_PYTORCH)
    )

    def run(*arguments: Any) -> Any:
        *results, choice = executor(*arguments)
        return *results, choice if choice == _IN_PYTORCH else 0

    return run


def _make_backward(part: fx.GraphModule, options: Options) -> _Pass:
    executor, place = Executor(part, options, None), part.meta.get(_CHOICE)
    if options.observer:
        options.observer.note_backward(executor, part)
    if place is None:
        return executor
    return lambda *given: (
        run_in_pytorch(part, given) if given[place] == _IN_PYTORCH else executor(*given)
    )


def _make_inference(part: fx.GraphModule, options: Options) -> _Pass:
    return Executor(part, options, partial(run_in_pytorch, part))


def _find_plain(examples: Sequence[Any]) -> list[int]:
    return [
        number
        for number, each in enumerate(examples)
        if is_plain(each) and each.layout == torch.strided
    ]


def _overlap(tensors: Sequence[Any]) -> bool:
    return bool(_bridge.find_overlaps(tuple(tensors), b"\1" * len(tensors)))


def compile_with_autograd(
    module: fx.GraphModule, examples: Sequence[Any], options: Options
) -> Callable[..., Any]:
    mutates = False

    def compile_part(
        make: Callable[..., _Pass], part: fx.GraphModule, _examples: Sequence[Any]
    ) -> Callable[..., Any]:
        nonlocal mutates
        context = TracingContext.try_get()
        if context and context.fw_metadata:
            mutates |= any(each.mutates_data for each in context.fw_metadata.input_info)
            # Donated buffers would forbid a later `retain_graph`, and cg overwrites none.
            context.fw_metadata.bw_donated_idxs = []
        executor = make(part, options)

        def run(arguments: list[Any]) -> Any:
            # Autocast has already acted on these ops.
            with torch._C._DisableAutocast():
                return executor(*arguments)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    with counting_draws():
        compiled = aot_autograd(
            fw_compiler=partial(compile_part, _make_forward),
            bw_compiler=partial(compile_part, _make_backward),
            inference_compiler=partial(compile_part, _make_inference),
            partition_fn=_partition,
            decompositions=_JOINT_DECOMPOSITIONS,
            keep_inference_input_mutations=True,
        )(module, examples)
    if not mutates:
        return compiled
    # Dynamo guards the type and layout of each argument.
    get_plain = get_items(_find_plain(examples))
    assumes_overlap = _overlap(get_plain(examples))

    def guarded(*arguments: Any) -> Any:
        # AOTAutograd bakes in how arguments overlap, and does not check it.
        if not assumes_overlap and not _overlap(get_plain(arguments)):
            return compiled(*arguments)
        reason = "it needs gradients, and mutates arguments that overlap"
        announce("this whole graph", reason, find_caller(), options)
        return run_in_pytorch(module, arguments)

    return guarded

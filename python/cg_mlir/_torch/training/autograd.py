"""Graphs that need gradients or hold tensor subclasses. AOTAutograd reduces them to plain ones."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import fx
from torch._decomp import get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import RestartAnalysis, SkipFrame

from cg_mlir._torch import _bridge, internals, ops
from cg_mlir._torch.decompositions.attention import BACKWARD_PASSES, FORWARD_PASSES
from cg_mlir._torch.decompositions.gradients import POOLING_WITHOUT_INPUTS
from cg_mlir._torch.decompositions.randomness import RANDOM_DECOMPOSITIONS, counting_draws
from cg_mlir._torch.fallbacks import announce, describe_failure, find_caller
from cg_mlir._torch.options import Options
from cg_mlir._torch.run.executor import Executor, run_in_pytorch
from cg_mlir._torch.run.slots import get_items
from cg_mlir._torch.trace import inspection, libraries, modes
from cg_mlir._torch.trace.inspection import is_plain
from cg_mlir._torch.trace.relations import DECLARED
from cg_mlir._torch.training.partition import partition

aten = torch.ops.aten

# In pieces, these let the partition choose what to save and what to compute again.
_DECOMPOSED_OPS = """
    _fused_rms_norm _fused_rms_norm_backward _log_softmax _log_softmax_backward_data
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _batch_norm_with_update_functional _safe_softmax _softmax
    _softmax_backward_data batch_norm_backward cudnn_batch_norm cudnn_batch_norm_backward
    elu_backward hardswish_backward hardtanh_backward leaky_relu_backward
    native_batch_norm native_batch_norm_backward native_dropout_backward native_group_norm
    native_group_norm_backward native_layer_norm native_layer_norm_backward nll_loss_backward
    nll_loss_forward sigmoid_backward tanh_backward threshold_backward
    detach
"""
_JOINT_DECOMPOSITIONS = {
    **get_decompositions([getattr(aten, name) for name in _DECOMPOSED_OPS.split()]),
    **RANDOM_DECOMPOSITIONS,
    **POOLING_WITHOUT_INPUTS,
    **FORWARD_PASSES,
    **BACKWARD_PASSES,
    # Lacking a fake kernel, this would be run on zeros, and their one unique value compiled in.
    aten._unique.default: lambda *args, **kwargs: aten._unique2(*args, **kwargs)[:2],
}


_Pass = Callable[..., Any]


def _partition(*args: Any, **kwargs: Any) -> Any:
    forward, backward = partition(*args, **kwargs)
    forward.meta[libraries.IS_TRAINING] = backward.meta[libraries.IS_TRAINING] = True
    return forward, backward


def _make_backward(part: fx.GraphModule, options: Options) -> _Pass:
    options = dataclasses.replace(options, gives_gradients=True, name=f"{options.name}, backward")
    has_slab = bool(part.graph.find_nodes(op="call_function", target=ops.take))

    @cache
    def get_executor(consumes_saved: bool) -> Executor:
        return Executor(part, dataclasses.replace(options, consumes_saved=consumes_saved))

    if options.observer:
        options.observer.note_backward(get_executor(has_slab), part)
    gradients = internals.find_incoming_gradients(part)

    def run(*given: Any) -> Any:
        # Dynamo guards the tensors of a forward pass, but nothing guards incoming gradients.
        for position in gradients:
            gradient = given[position]
            if not isinstance(gradient, torch.Tensor):
                continue
            if gradient.is_neg() or gradient.is_conj() or gradient._is_zerotensor():
                given = (*given[:position], gradient.clone(), *given[position + 1 :])
            elif not (is_plain(gradient) and torch._C._has_storage(gradient)):
                reason = "its gradients are batched or of a subclass"
                announce("this whole backward pass", reason, find_caller(), options)
                return run_in_pytorch(part, given)
        return get_executor(has_slab and not internals.retains_graph())(*given)

    return run


def _replace_views(part: fx.GraphModule) -> None:
    """A `view` was valid for the traced strides, and a saved-tensor hook may give other ones."""
    for view in (aten.view.default, aten._unsafe_view.default):
        for node in part.graph.find_nodes(op="call_function", target=view):
            node.target = aten.reshape.default
    part.recompile()


def _may_be_checkpointed() -> bool:
    """A checkpoint runs its function under hooks, or else first without gradients and then in the
    backward pass."""
    return (
        internals.has_saved_tensor_hooks()
        or internals.is_in_backward_pass()
        or not torch.is_grad_enabled()
    )


def _get_settings() -> object:
    return internals.has_saved_tensor_hooks(), _may_be_checkpointed(), modes.get_flags()


def _guard_settings() -> None:
    """Has Dynamo compile again when something changes that AOTAutograd's graphs depend on."""
    expected = _get_settings()
    internals.add_guard(
        lambda: _get_settings() == expected,
        "cg: hooks, checkpoints, cuDNN, attention kernels and forward mode are as they were",
    )


@contextlib.contextmanager
def _tracing(module: fx.GraphModule, options: Options) -> Iterator[None]:
    # oneDNN's LSTM returns the workspace that its gradient needs only with gradients enabled, which
    # they are not in a forward pass. Without oneDNN, an LSTM is decomposed.
    has_lstm = any(isinstance(each, torch.nn.LSTM) for each in module.modules()) or any(
        "lstm" in str(node.target) for node in inspection.walk(module) if node.op == "call_function"
    )
    with (
        torch.backends.mkldnn.flags(enabled=False) if has_lstm else contextlib.nullcontext(),
        # Eager runs each gradient in the dtype of its forward op, not under the forward's autocast.
        torch._functorch.config.patch(backward_pass_autocast="off"),
        libraries.choosing(
            module, libraries.Strictness(bool(options.strict)), module.meta[DECLARED]
        ),
        counting_draws(),
    ):
        yield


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
    def give_up(reason: str) -> _Pass:
        announce("this whole graph", reason, find_caller(), options)
        return lambda *arguments: run_in_pytorch(module, arguments)

    _guard_settings()
    if internals.has_saved_tensor_hooks():
        # A checkpoint must repeat a call in the graph that first ran it. Dynamo would prefer its
        # newest graph that fits, which may save other tensors.
        internals.prefer_oldest_graphs()
    if modes.has_tangents():
        return give_up("forward-mode differentiation is on")
    module.meta[libraries.MAY_BE_CHECKPOINTED] = _may_be_checkpointed()
    mutates = False
    restricts_attention = any(
        node.target is torch.nn.attention._sdpa_kernel for node in inspection.walk(module)
    )

    def compile_part(
        make: Callable[..., _Pass], part: fx.GraphModule, _examples: Sequence[Any]
    ) -> Callable[..., Any]:
        nonlocal mutates
        mutates |= internals.graph_mutates_inputs()
        internals.decline_donated_buffers()
        if restricts_attention:
            part.meta[libraries.RESTRICTS_ATTENTION] = True
        for key in (DECLARED, libraries.MAY_BE_CHECKPOINTED):
            part.meta[key] = module.meta[key]
        _replace_views(part)
        executor = make(part, options)

        def run(arguments: list[Any]) -> Any:
            # Autocast has already acted on these ops.
            with torch._C._DisableAutocast():
                return executor(*arguments)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    try:
        with _tracing(module, options):
            compiled = aot_autograd(
                fw_compiler=partial(compile_part, Executor),
                bw_compiler=partial(compile_part, _make_backward),
                inference_compiler=partial(compile_part, Executor),
                partition_fn=partial(_partition, examples, internals.has_saved_tensor_hooks()),
                decompositions=_JOINT_DECOMPOSITIONS,
                keep_inference_input_mutations=True,
            )(module, examples)
    except (RestartAnalysis, SkipFrame):
        raise
    except Exception as error:
        return give_up(describe_failure(error, options))
    if not mutates:
        return compiled
    # Dynamo guards the type and layout of each argument.
    get_plain = get_items(_find_plain(examples))
    held = [*module.parameters(), *module.buffers()]
    held = list(get_items(_find_plain(held))(held))
    assumes_overlap = _overlap([*get_plain(examples), *held])

    def guarded(*arguments: Any) -> Any:
        # AOTAutograd bakes in how arguments overlap, and does not check it.
        if not assumes_overlap and not _overlap([*get_plain(arguments), *held]):
            return compiled(*arguments)
        return give_up("it needs gradients, and mutates arguments that overlap")(*arguments)

    return guarded

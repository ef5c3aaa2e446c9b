"""Decides, while Dynamo traces, whether a call of `backward` can be part of the graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._dynamo.variables import ConstantVariable, ListVariable, TensorVariable

from cg_mlir._torch.step import gradients, polyfills, updates
from cg_mlir._torch.step.tracing import break_graph, get_fake, inline
from cg_mlir._torch.trace import inspection

_READ_GRADIENTS, _BREAKS = "cg_read_gradients", "cg_breaks_at_backward"
_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
# cg's trace runs autograd through these. The others need AOTAutograd.
_DIFFERENTIABLE_REGIONS = (
    "autograd_function_apply",
    "invoke_subgraph",
    "tag_activation_checkpoint",
    "triton_kernel_wrapper_mutation",
    "wrap",
)


def _get_real(argument: TensorVariable) -> Any:
    return argument.as_proxy().node.meta["grapharg"].example


def _has_hooks(leaf: TensorVariable) -> bool:
    """Also guards the answer."""
    real = _get_real(leaf)
    for name in _HOOKS:
        is_unset = getattr(real, name) is None
        check = GuardBuilder.NONE_MATCH if is_unset else GuardBuilder.SEQUENCE_LENGTH
        install_guard(AttrSource(leaf.source, name).make_guard(check))  # type: ignore[arg-type]
    return any(getattr(real, name) for name in _HOOKS) or gradients.has_accumulator_hooks(real)


def _find_obstacle(tx: Any, history: list[Any], leaves: list[Any]) -> str:
    output = tx.output
    inputs = [x for x in output.input_source_to_var.values() if isinstance(x, TensorVariable)]
    if output.current_tracer is not output.root_tracer:
        return "it is inside a branch, a loop or a checkpoint"
    if None in leaves or {get_fake(each).grad_fn for each in inputs} & {*history}:
        return "part of the forward pass ran before this graph, as it does under DDP and FSDP"
    if output.autograd_grad_consumed_grad_fns & {*history}:
        return "an earlier backward pass has freed part of its history"
    if not all(inspection.is_plain(_get_real(each)) for each in inputs):
        return "the graph has tensors of a subclass"
    if any(map(_has_hooks, leaves)):
        return "a parameter has a hook on its gradient"
    if any(getattr(node, "_saved_sparse", False) for node in history):
        return "a gradient is sparse"
    modules = [
        each for each in output.nn_modules.values() if isinstance(each, torch.fx.GraphModule)
    ]
    for node in (*output.graph.nodes, *(x for each in modules for x in inspection.walk(each))):
        op = node.target
        if (
            isinstance(op, torch._ops.HigherOrderOperator)
            and op.name() not in _DIFFERENTIABLE_REGIONS
        ):
            return f"the forward pass has a `{op.name()}`"
    return ""


def trace_backward(
    loss: TensorVariable,
    tx: Any,
    gradient: Any = None,
    retain_graph: Any = None,
    create_graph: Any = None,
    inputs: Any = None,
) -> Any:
    """Takes the place of Dynamo's `TensorVariable.method_backward`."""
    output, fake = tx.output, get_fake(loss)
    if not fake.grad_fn or (create_graph and create_graph.as_python_constant()):
        break_graph("backward", "its tensor has no history, or it creates a graph")
    history = gradients.list_history([fake])
    reached = [node.variable for node in history if hasattr(node, "variable")]
    if inputs and not inputs.is_constant_none():
        chosen = [inputs] if inputs.is_tensor() else inputs.force_unpack_var_sequence(tx)
        if not all(get_fake(each).is_leaf for each in chosen):
            break_graph("backward", "one of its `inputs` is no leaf")
        wanted = {id(get_fake(each)) for each in chosen}
        reached = [each for each in reached if id(each) in wanted]
    # In the order of the graph's arguments, which unlike that of the history is the model's.
    known = {id(get_fake(x)): x for x in output.input_source_to_var.values() if x.is_tensor()}
    unseen = {id(each) for each in reached}
    leaves = [x for key, x in known.items() if key in unseen] + [None] * bool(unseen - known.keys())
    if obstacle := _find_obstacle(tx, history, leaves):
        # This object outlasts Dynamo's restart of the frame.
        vars(tx.speculation_log)[_BREAKS] = True
        break_graph("backward", obstacle)
    if not (retain_graph and retain_graph.as_python_constant()):
        freed = (node for node in history if not hasattr(node, "variable"))
        output.autograd_grad_consumed_grad_fns.update(freed)
    read = vars(output).get(_READ_GRADIENTS, ())
    releases = tuple(
        number
        for number, leaf in enumerate(leaves)
        if output.side_effects.has_pending_mutation_of_attr(leaf, "grad")
        and id(get_fake(leaf)) not in read
    )
    seed = gradient or ConstantVariable.create(None)
    return inline(tx, polyfills.backward, loss, ListVariable(leaves), seed, releases)


def note_reads(get: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `TensorVariable.var_getattr`. Dynamo may load a gradient from before the step only
    after the graph has run, so one that the step reads must not be released early."""

    def var_getattr(tensor: TensorVariable, tx: Any, name: str) -> Any:
        if name in ("grad", "_grad"):
            vars(tx.output).setdefault(_READ_GRADIENTS, set()).add(id(get_fake(tensor)))
        return get(tensor, tx, name)

    return var_getattr


def check_histories(output: Any, results: list[Any], tx: Any) -> None:
    """Called with the results of each graph. Has PyTorch run the frame if one of them would lose a
    history that it needs. The functions that the frame calls are then compiled one by one."""
    nodes, freed = output.graph.nodes, output.autograd_grad_consumed_grad_fns
    fakes = (get_fake(each) for each in results if each.is_tensor())
    needing = [each for each in fakes if each.grad_fn and each.grad_fn not in freed]
    arguments = (node.meta["grapharg"] for node in nodes if node.op == "placeholder")
    if any(node.target in (gradients.differentiate, updates.update) for node in nodes):
        # Such a graph gives its results and arguments no history.
        loses = bool(needing) or any(
            x.fake_tensor is not None and x.fake_tensor.grad_fn and not x.example.grad_fn
            for x in arguments
        )
    else:
        # AOTAutograd gives all results one history, which the first backward pass frees.
        heads = {each.grad_fn for each in needing}
        inner = {x for node in gradients.list_history(needing) for x, _ in node.next_functions}
        loses = _BREAKS in vars(tx.speculation_log) and len(heads - inner) > 1
    if loses:
        reason = "a tensor needs its history after a backward pass and a graph break"
        break_graph(tx.f_code.co_name, reason, skips_frame=True)

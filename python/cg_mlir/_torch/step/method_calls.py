"""Decides, while Dynamo traces, what becomes of calls on optimizers, scalers and schedulers."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, TypeSource
from torch._dynamo.variables import ConstantVariable, UserFunctionVariable
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.swa_utils import AveragedModel

from cg_mlir._torch.step import polyfills, updates
from cg_mlir._torch.step.rules import FLAGS, RULES
from cg_mlir._torch.step.tracing import add_lasting_guard, break_graph, inline, is_changed


def _pin(variable: Any) -> Any:
    """Gives the real object, which the graph is then for."""
    install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
    return variable.value


def _require_plain_step(tx: Any, variable: Any) -> Optimizer:
    optimizer: Optimizer = _pin(variable)
    add_lasting_guard(tx, updates.Guard(optimizer), f"cg: {updates.Guard.__doc__}")
    if updates.has_hooks(optimizer) or not updates.has_own_step(optimizer):
        break_graph("optimizer.step", "it has hooks, or has been replaced")
    return optimizer


def _describe_step(tx: Any, variable: Any) -> tuple[int, tuple[tuple[str, ...], ...]]:
    """The optimizer's number, and which of its settings Dynamo must supply."""
    optimizer = _require_plain_step(tx, variable)
    if type(optimizer) not in RULES:
        break_graph("optimizer.step", f"cg has no rule for {type(optimizer).__name__} here")
    weights = polyfills.list_weights(optimizer)
    if obstacle := updates.find_obstacle(optimizer):
        break_graph("optimizer.step", obstacle)
    if any(type(x) not in (torch.Tensor, torch.nn.Parameter) or x.is_complex() for x in weights):
        break_graph("optimizer.step", "a parameter is complex, or of a subclass")
    if any(x.grad is not None and x.grad.is_sparse for x in weights):
        break_graph("optimizer.step", "a gradient is sparse")
    parts = optimizer, optimizer.param_groups, optimizer.state, *optimizer.state.values()
    is_read = id(optimizer.state) in tx.output.side_effects.id_to_variable
    if any(is_changed(tx, each) for each in parts) or (is_read and not optimizer.state):
        break_graph("optimizer.step", "the step has changed its state, or read it while empty")
    names = tuple(RULES[type(optimizer)].numbers.split())
    assigned = tuple(names * is_changed(tx, group) for group in optimizer.param_groups)
    for group in optimizer.param_groups:
        if is_changed(tx, group) and _changes_form(tx, group):
            break_graph("optimizer.step", "the step has changed a setting that is no number")
    return updates.register(optimizer), assigned


def _changes_form(tx: Any, group: dict[str, Any]) -> bool:
    """Whether the frame has set a flag, the parameters, or a momentum where there was none."""
    variable = tx.output.side_effects.id_to_variable[id(group)]
    fixed = (*FLAGS, "params", *["momentum"] * (group.get("momentum") == 0))
    return any(
        key.vt.as_python_constant() in fixed and value is not variable.original_items.get(key.vt)
        for key, value in variable.items.items()
    )


def _step(tx: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    kind = type(optimizer.value)
    if not inspect.unwrap(kind.step).__module__.startswith("torch."):
        return _step_of_user(tx, optimizer, *args, **kwargs)
    if args or kwargs:
        break_graph("optimizer.step", "it has a closure")
    return inline(tx, polyfills.step, optimizer, *_describe_step(tx, optimizer), None)


def _step_of_user(tx: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    """Dynamo traces it, but for the wrapper that runs hooks."""
    real = _require_plain_step(tx, optimizer)
    if isinstance(real, (*RULES, torch.optim.LBFGS, torch.optim.SparseAdam)):
        break_graph("optimizer.step", "it extends one of PyTorch's optimizers")
    real._opt_called = True  # type: ignore[attr-defined]
    source = AttrSource(AttrSource(TypeSource(optimizer.source), "step"), "__wrapped__")
    function = UserFunctionVariable(type(real).step.__wrapped__, source=source)  # type: ignore[attr-defined]
    return function.call_function(tx, [optimizer, *args], kwargs)


def _scale(tx: Any, scaler: Any, outputs: Any) -> Any:
    if not outputs.is_tensor():
        break_graph("scaler.scale", "it is given several tensors")
    real = _pin(scaler)
    if real._scale is None:
        real._lazy_init_scale_growth_tracker(outputs.device)
    return inline(tx, polyfills.scale, scaler, outputs)


def _require_stage(tx: Any, scaler: Any, optimizer: Any, method: str, *wrong: str) -> None:
    """PyTorch raises its own error for a call out of order."""
    stage = inline(tx, polyfills.get_stage, scaler, id(_pin(optimizer))).as_python_constant()
    if _pin(scaler)._scale is None or stage in wrong:
        break_graph(f"scaler.{method}", "it is called out of order")
    if any(x.dtype == torch.float16 for x in polyfills.list_weights(optimizer.value)):
        break_graph(f"scaler.{method}", "a parameter is in float16")


def _unscale(tx: Any, scaler: Any, optimizer: Any) -> Any:
    _require_stage(tx, scaler, optimizer, "unscale_", "UNSCALED", "STEPPED")
    return inline(tx, polyfills.unscale, scaler, optimizer, id(optimizer.value))


def _scaled_step(tx: Any, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    _require_stage(tx, scaler, optimizer, "step", "STEPPED")
    if args or kwargs:
        break_graph("scaler.step", "it has further arguments")
    return inline(tx, polyfills.scaled_step, scaler, optimizer, *_describe_step(tx, optimizer))


def _update_scale(tx: Any, scaler: Any, *args: Any, **kwargs: Any) -> Any:
    states = scaler.var_getattr(tx, "_per_optimizer_states")
    if args or kwargs or not states.call_method(tx, "__len__", [], {}).as_python_constant():
        break_graph("scaler.update", "it is given a scale, or follows no step")
    return inline(tx, polyfills.update_scale, scaler)


def _skip_scaling(tx: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    """What a scaler does that is not enabled."""
    if name == "step":
        return args[0].call_method(tx, "step", list(args[1:]), kwargs)
    return (*args, *kwargs.values())[0] if name == "scale" else ConstantVariable.create(None)


def _schedule(*_args: Any, **_kwargs: Any) -> Any:
    break_graph("scheduler.step", "its arithmetic is Python's. It costs no launch as the last call")


def _inlining(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda tx, *args, **kwargs: inline(tx, function, *args, **kwargs)


_HANDLERS: dict[str, list[tuple[type, Callable[..., Any]]]] = {
    "zero_grad": [(kind, _inlining(polyfills.zero_grad)) for kind in (Optimizer, torch.nn.Module)],
    "step": [(Optimizer, _step), (GradScaler, _scaled_step), (LRScheduler, _schedule)],
    "scale": [(GradScaler, _scale)],
    "unscale_": [(GradScaler, _unscale)],
    "update": [(GradScaler, _update_scale)],
    "update_parameters": [(AveragedModel, _inlining(polyfills.update_average))],
}


def find_handler(variable: Any, name: str) -> Callable[..., Any] | None:
    """A handler takes the tracer, the object's variable, and the method's arguments."""
    for kind, handler in _HANDLERS.get(name, ()):
        if not (variable.source and isinstance(variable.value, kind)):
            continue
        if handler in (_step, _schedule):
            return handler
        if name in vars(variable.value) or getattr(type(variable.value), name) is not getattr(
            kind, name
        ):
            return None
        if kind is GradScaler:
            return _if_enabled(name, handler)
        return handler
    return None


def _if_enabled(name: str, handler: Callable[..., Any]) -> Callable[..., Any]:
    def handle(tx: Any, scaler: Any, *args: Any, **kwargs: Any) -> Any:
        if scaler.var_getattr(tx, "_enabled").as_python_constant():
            return handler(tx, scaler, *args, **kwargs)
        return _skip_scaling(tx, name, *args, **kwargs)

    return handle

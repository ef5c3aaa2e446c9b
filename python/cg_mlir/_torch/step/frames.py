"""Has Dynamo compile the frames under a step with cg's handlers, and leaves other frames alone."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._dynamo import convert_frame, variables
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.source import AttrSource
from torch._dynamo.types import ConvertFrameReturn
from torch._dynamo.variables import UserDefinedObjectVariable, VariableTracker

from cg_mlir._torch.step.backward_call import check_histories, note_reads, trace_backward
from cg_mlir._torch.step.method_calls import find_handler
from cg_mlir._torch.step.tracing import install_lasting_guards

_LEFT_TO_PYTORCH = (str(Path(torch.optim.__file__).parent), torch.amp.grad_scaler.__file__)
"""After a graph break, these run as they are."""


def _intercept(get: Callable[..., Any], call: Callable[..., Any]) -> dict[str, Any]:
    def var_getattr(variable: Any, tx: Any, name: str) -> Any:
        if not find_handler(variable, name):
            return get(variable, tx, name)
        source = AttrSource(variable.source, name)
        return variables.GetAttrVariable(variable, name, source=source)

    def call_method(variable: Any, tx: Any, name: str, args: Any, kwargs: Any) -> Any:
        if not (handler := find_handler(variable, name)):
            return call(variable, tx, name, args, kwargs)
        return handler(tx, variable, *(each.realize() for each in args), **kwargs)

    return {"var_getattr": var_getattr, "call_method": call_method}


def _intercept_bound_methods(call: Callable[..., Any]) -> Callable[..., Any]:
    """For one that was looked up outside the step, as in `update = optimizer.step`."""

    def call_function(variable: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        method, source = variable.value, variable.source
        if not (source and inspect.ismethod(method)) or method.__func__ is not getattr(
            type(method.__self__), method.__name__, None
        ):
            return call(variable, tx, args, kwargs)
        owner = VariableTracker.build(tx, method.__self__, AttrSource(source, "__self__")).realize()
        if not (
            isinstance(owner, UserDefinedObjectVariable) and find_handler(owner, method.__name__)
        ):
            return call(variable, tx, args, kwargs)
        install_guard(AttrSource(source, "__func__").make_guard(GuardBuilder.ID_MATCH))
        return owner.call_method(tx, method.__name__, args, kwargs)

    return call_function


def _finish_graph(output: Any, results: list[Any], tx: Any) -> None:
    check_histories(output, results, tx)
    install_lasting_guards(tx)


@contextlib.contextmanager
def _handling_steps(limit: int) -> Iterator[None]:
    """Dynamo's lock keeps other threads from tracing meanwhile."""
    plain, module = UserDefinedObjectVariable, variables.UnspecializedNNModuleVariable
    tensor = variables.TensorVariable
    # Dynamo's own handling of optimizers makes them capturable, and compiles their floats in.
    of_objects = _intercept(plain.var_getattr, plain.call_method)
    limit = max(limit, torch._dynamo.config.recompile_limit)
    with (
        convert_frame.compile_lock,
        torch._dynamo.config.patch(recompile_limit=limit),
        mock.patch.multiple(module, **_intercept(module.var_getattr, module.call_method)),
        mock.patch.multiple(
            plain, **of_objects, call_function=_intercept_bound_methods(plain.call_function)
        ),
        mock.patch.multiple(variables.optimizer.OptimizerVariable, **of_objects),
        mock.patch.multiple(
            tensor, method_backward=trace_backward, var_getattr=note_reads(tensor.var_getattr)
        ),
        mock.patch.object(OutputGraph, "_validate_outputs_safe_for_autograd_nodes", _finish_graph),
    ):
        yield


class _FrameCallback:
    """Dynamo calls this for a frame that has no graph whose guards hold."""

    def __init__(self, convert: Any, limit: int) -> None:
        self._torchdynamo_orig_backend, self._limit = convert, limit

    def __call__(self, frame: Any, *rest: Any) -> Any:
        if frame.f_code.co_filename.startswith(_LEFT_TO_PYTORCH):
            return ConvertFrameReturn(apply_to_code=False)
        with _handling_steps(self._limit):
            return self._torchdynamo_orig_backend(frame, *rest)


def compile_frames(
    function: Callable[..., Any], backend: Callable[..., Any], limit: int, dynamic: bool | None
) -> Any:
    """As `torch.compile`. A frame may have `limit` graphs."""
    context: Any = torch._dynamo.optimize(backend, dynamic=dynamic)
    if hasattr(context, "callback"):
        context.callback = _FrameCallback(context.callback, limit)
    return context(function)

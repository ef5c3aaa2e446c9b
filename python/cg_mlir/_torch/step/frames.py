"""Has Dynamo compile the frames under a step with cg's handlers, and leaves other frames alone."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._dynamo import convert_frame, variables
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.types import ConvertFrameReturn

from cg_mlir._torch.step.backward_call import check_histories, note_reads, trace_backward
from cg_mlir._torch.step.method_calls import find_handler

_LEFT_TO_PYTORCH = (str(Path(torch.optim.__file__).parent), torch.amp.grad_scaler.__file__)
"""After a graph break, these run as they are."""


def _intercept(get: Callable[..., Any], call: Callable[..., Any]) -> dict[str, Any]:
    def var_getattr(variable: Any, tx: Any, name: str) -> Any:
        if not find_handler(variable, name):
            return get(variable, tx, name)
        source = torch._dynamo.source.AttrSource(variable.source, name)
        return variables.GetAttrVariable(variable, name, source=source)

    def call_method(variable: Any, tx: Any, name: str, args: Any, kwargs: Any) -> Any:
        if not (handler := find_handler(variable, name)):
            return call(variable, tx, name, args, kwargs)
        return handler(tx, variable, *(each.realize() for each in args), **kwargs)

    return {"var_getattr": var_getattr, "call_method": call_method}


@contextlib.contextmanager
def _handling_steps(limit: int) -> Iterator[None]:
    """Dynamo's lock keeps other threads from tracing meanwhile."""
    plain, module = variables.UserDefinedObjectVariable, variables.UnspecializedNNModuleVariable
    tensor = variables.TensorVariable
    # Dynamo's own handling of optimizers makes them capturable, and compiles their floats in.
    of_objects = _intercept(plain.var_getattr, plain.call_method)
    limit = max(limit, torch._dynamo.config.recompile_limit)
    with (
        convert_frame.compile_lock,
        torch._dynamo.config.patch(recompile_limit=limit),
        mock.patch.multiple(module, **_intercept(module.var_getattr, module.call_method)),
        mock.patch.multiple(plain, **of_objects),
        mock.patch.multiple(variables.optimizer.OptimizerVariable, **of_objects),
        mock.patch.multiple(
            tensor, method_backward=trace_backward, var_getattr=note_reads(tensor.var_getattr)
        ),
        mock.patch.object(
            OutputGraph, "_validate_outputs_safe_for_autograd_nodes", check_histories
        ),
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

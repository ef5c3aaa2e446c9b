"""The few ways in which `compile_step` speaks to Dynamo's tracer."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch._dynamo import exc
from torch._dynamo.source import AttrSource
from torch._dynamo.variables import ConstantVariable, UserFunctionVariable, VariableTracker

from cg_mlir._torch import internals

_GUARDS = "cg_guards"


def get_fake(variable: Any) -> torch.Tensor:
    return variable.as_proxy().node.meta["example_value"]  # type: ignore[no-any-return]


def break_graph(method: str, reason: str, skips_frame: bool = False) -> NoReturn:
    """`explain` reports the first line, and the hint."""
    exc.unimplemented(
        gb_type=f"PyTorch runs `{method}`, since {reason}",
        context=method,
        explanation="The step still runs as in eager, in several graphs.",
        hints=["The step is right as it is. Remove the cause to have it be one launch."],
        skip_frame=skips_frame,
    )


def inline(tx: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Traces a call of one of cg's functions. Arguments that are no variables are constants."""
    source = AttrSource(tx.import_source(function.__module__), function.__name__)
    variables = [x if isinstance(x, VariableTracker) else ConstantVariable.create(x) for x in args]
    return tx.inline_user_function_return(
        UserFunctionVariable(function, source=source),  # type: ignore[arg-type]
        variables,
        kwargs,
    )


def add_lasting_guard(tx: Any, holds: Callable[[], bool], description: str) -> None:
    """Also holds if the graph then breaks. Dynamo starts the frame again for that, with no guards,
    and stops short of the call."""
    vars(tx.speculation_log).setdefault(_GUARDS, []).append((holds, description))


def install_lasting_guards(tx: Any) -> None:
    for holds, description in vars(tx.speculation_log).pop(_GUARDS, ()):
        internals.add_guard(holds, description)


def is_changed(tx: Any, value: object) -> bool:
    """Whether the frame has changed `value` so far. The real one changes only after the graph."""
    effects = tx.output.side_effects
    variable = effects.id_to_variable.get(id(value))
    return variable is not None and bool(effects.is_modified(variable))

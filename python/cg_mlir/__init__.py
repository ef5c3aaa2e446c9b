"""cg compiles tensor programs into CUDA graphs: `torch.compile(model, backend="cg")`."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from cg_mlir._errors import (
    CheckFailedError,
    CompileError,
    EarlierError,
    Error,
    FallbackWarning,
    UnavailableError,
    UnsupportedError,
)
from cg_mlir._files import PathLike
from cg_mlir._load import LoadedPlan
from cg_mlir._report import Report
from cg_mlir._runtime import Plan
from cg_mlir._stats import Stats, stats

__all__ = [
    "CheckFailedError",
    "CompileError",
    "EarlierError",
    "Error",
    "FallbackWarning",
    "LoadedPlan",
    "Report",
    "Stats",
    "UnavailableError",
    "UnsupportedError",
    "compile_step",
    "explain",
    "export",
    "load",
    "mark_capturable",
    "stats",
    "synchronize",
]
__version__ = version("cg-mlir")

_Op = TypeVar("_Op")


def compile_step(
    step: Callable[..., Any] | None = None, /, *, options: Mapping[str, Any] | None = None
) -> Any:
    """Compiles a function that holds a whole training step: `zero_grad`, the forward pass,
    `backward`, clipping and `optimizer.step`. It also serves as a decorator, with or without
    `options`, which are those of `torch.compile(backend="cg")`."""
    from cg_mlir._torch.options import Options
    from cg_mlir._torch.step.compile import compile_step

    parsed = Options.parse(options or {})
    return partial(compile_step, options=parsed) if step is None else compile_step(step, parsed)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Tells whether this call would be one graph, and if not, why. It changes none of the caller's
    tensors, objects or generators, and needs no GPU."""
    from cg_mlir._torch.tools.explain import explain

    return explain(function, args, kwargs)


def export(
    function: Any,
    args: Sequence[Any] | Mapping[str, Sequence[Any]] | None,
    path: PathLike,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    chip: str | None = None,
) -> None:
    """Writes a plan for this call, with its weights. `chip` is the oldest GPU that is to run it, or
    "host" for none. By default it is that of the tensors, and for CPU tensors "sm_80".
    `dynamic_shapes` names the sizes that may vary, as for `torch.export.export`.

    `function` is a callable, an `ExportedProgram`, or a dict of these: entries that share their
    weights and state. Then `args`, `kwargs` and `dynamic_shapes` are keyed likewise."""
    from cg_mlir._torch.tools.export import export

    export(function, args, kwargs or {}, path, chip, dynamic_shapes)


def load(path: PathLike, *, recover: bool = False) -> LoadedPlan:
    """Opens a plan. It holds machine code, so load only one that you trust. `recover` is as the
    option of `torch.compile`, for calls on CUDA tensors."""
    return LoadedPlan(Plan(Path(path)), recover)


def mark_capturable(op: _Op) -> _Op:
    """Vouches that the kernels which `op` launches depend on its arguments alone: on their layouts
    and addresses, and not on their values or on any state of the host. Graphs that are compiled
    afterwards hold a recording of the op. Takes `torch.ops.ns.op`, one of its overloads, or what
    `torch.library.custom_op` gives, and returns it."""
    from cg_mlir._torch.capturable import vouch

    vouch(op)
    return op


def synchronize() -> None:
    """Waits for every GPU that cg has used, and raises `CheckFailedError` if a check has failed."""
    # Importing it would import PyTorch, and unless it is imported there is nothing to wait for.
    if devices := sys.modules.get("cg_mlir._torch.run.devices"):
        devices.synchronize()

"""What `torch.compile(backend="cg")` calls."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensorMode

from cg_mlir._torch import internals
from cg_mlir._torch.fallbacks import UntraceableError, announce, forget_announcements
from cg_mlir._torch.options import Options
from cg_mlir._torch.run import devices, forking
from cg_mlir._torch.run.executor import Executor, run_in_pytorch
from cg_mlir._torch.trace import inspection, libraries, relations, repairs
from cg_mlir._torch.trace.storages import require_strided
from cg_mlir._torch.trace.streams import extract_streams

# Without a GPU, PyTorch points a global at a thread-local of the first thread that traces, and
# crashes once that thread has ended. The thread that calls `torch.compile` outlives its workers.
if not torch.cuda.device_count():
    with FakeTensorMode():
        pass

internals.drop_pooling_guards()
forking.register_handlers()

_INDUCTOR_MODES = (
    "default",
    "lite",
    "reduce-overhead",
    "max-autotune",
    "max-autotune-no-cudagraphs",
)


def compile_graph(
    module: fx.GraphModule, examples: Sequence[Any], options: Options
) -> Callable[..., Any]:
    devices.bind_to_torch()
    repairs.apply(module)
    with_autograd = libraries.IS_STEP not in module.meta and inspection.needs_autograd(
        module, examples
    )
    try:
        for example in examples:
            if isinstance(example, torch.Tensor) and not with_autograd:
                require_strided(example)
        plain, boundary = extract_streams(module, keeps_branches=not with_autograd)
    except UntraceableError as error:
        announce("this whole graph", str(error), error.source, options)
        return lambda *arguments: run_in_pytorch(module, arguments)
    plain.meta |= module.meta
    plain.meta[relations.DECLARED] = internals.find_declared_symbols(module, examples)
    if with_autograd:
        # AOTAutograd takes half a second to import, which inference need not wait for.
        from cg_mlir._torch.training.autograd import compile_with_autograd

        return boundary.wrap(compile_with_autograd(plain, examples, options))
    options = dataclasses.replace(options, gives_gradients=libraries.IS_STEP in module.meta)
    return boundary.wrap(Executor(plain, options))


def backend(
    module: fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    # Libraries pass these whatever the back end is. cg always builds graphs, and tunes by default.
    if mode and mode not in _INDUCTOR_MODES:
        raise ValueError(f"{mode!r} is not a mode of torch.compile: {', '.join(_INDUCTOR_MODES)}")
    return compile_graph(module, examples, Options.parse(options or {}))


# Dynamo calls this from `torch.compiler.reset`.
backend.reset = forget_announcements  # type: ignore[attr-defined]

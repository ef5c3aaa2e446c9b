"""What `torch.compile(backend="cg")` calls."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._guards import TracingContext
from torch._subclasses import FakeTensorMode

from cg_mlir._compiler import showing_progress
from cg_mlir._torch import internals
from cg_mlir._torch.fallbacks import (
    Source,
    UntraceableError,
    announce,
    find_caller,
    forget_announcements,
)
from cg_mlir._torch.options import Options
from cg_mlir._torch.run import devices, forking
from cg_mlir._torch.run.executor import Executor, run_in_pytorch
from cg_mlir._torch.trace import inspection, libraries, relations, repairs
from cg_mlir._torch.trace.storages import require_strided
from cg_mlir._torch.trace.streams import extract_streams

# Without a GPU, PyTorch points a global at a thread-local of the first thread that traces, and
# crashes once that thread has ended. The thread that calls `torch.compile` outlives its workers.
if not devices.has_gpu():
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


@functools.cache
def _mention_host_device() -> None:
    logging.getLogger("cg_mlir").warning(
        "cg: there is no GPU, so graphs run on the host device. That is for testing, and is slower "
        "than eager PyTorch."
    )


def _name_graph() -> str:
    traced = context.traced_code if (context := TracingContext.try_get()) else []
    own = [code for code in traced if Source(code.co_filename).is_users] or traced
    return f"cg: {own[0].co_qualname}" if own else "cg"


def compile_graph(
    module: fx.GraphModule, examples: Sequence[Any], options: Options
) -> Callable[..., Any]:
    if not options.observer and inspection.is_all_on_cpu(module):
        if not devices.has_gpu():
            _mention_host_device()
        elif not options.strict:
            reason = "all its tensors are on the CPU, where cg would be slower"
            announce("this whole graph", reason, find_caller(), options)
            return lambda *arguments: run_in_pytorch(module, arguments)
    options = dataclasses.replace(options, name=_name_graph())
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


@contextlib.contextmanager
def _watching_dynamo() -> Iterator[None]:
    refused = internals.count_refused_rnns()
    with showing_progress("following the Python code"):
        try:
            yield
        finally:
            # The back end is not called for these, and so could not tell.
            if internals.count_refused_rnns() > refused:
                reason = "Dynamo does not trace it, so nothing of it is compiled"
                announce("an nn.LSTM, nn.GRU or nn.RNN", reason, find_caller(), Options())


internals.surround_frames(
    lambda each: each is backend or getattr(each, "func", None) is compile_graph, _watching_dynamo
)

# Dynamo calls this from `torch.compiler.reset`.
backend.reset = forget_announcements  # type: ignore[attr-defined]

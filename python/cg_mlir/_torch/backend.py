"""What `torch.compile(backend="cg")` calls."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from cg_mlir._torch import devices
from cg_mlir._torch.autograd import compile_with_autograd, needs_autograd
from cg_mlir._torch.executor import Executor, run_in_pytorch
from cg_mlir._torch.fallbacks import UntraceableError, announce, forget_announcements
from cg_mlir._torch.options import Options
from cg_mlir._torch.storages import require_plain
from cg_mlir._torch.streams import extract_streams


def backend(
    module: fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    if mode:
        raise ValueError(
            f"cg has no mode {mode!r}: it always builds CUDA graphs. Leave `mode` out."
        )
    parsed = Options.parse(options or {})
    devices.bind_to_torch()
    with_autograd = needs_autograd(module, examples)
    try:
        for example in examples:
            if isinstance(example, torch.Tensor) and not with_autograd:
                require_plain(example)
        plain, boundary = extract_streams(module, keeps_branches=not with_autograd)
    except UntraceableError as error:
        announce("this whole graph", str(error), error.source, parsed)
        return lambda *arguments: run_in_pytorch(module, arguments)
    if with_autograd:
        return boundary.wrap(compile_with_autograd(plain, examples, parsed))
    return boundary.wrap(Executor(plain, parsed))


# Dynamo calls this from `torch.compiler.reset`.
backend.reset = forget_announcements  # type: ignore[attr-defined]

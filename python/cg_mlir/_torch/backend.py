"""What `torch.compile(backend="cg")` calls."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves

from cg_mlir._torch import devices
from cg_mlir._torch.executor import Executor, run_in_pytorch
from cg_mlir._torch.fallbacks import UntraceableError, announce, forget_announcements
from cg_mlir._torch.options import Options
from cg_mlir._torch.storages import is_plain, require_plain
from cg_mlir._torch.streams import extract_streams

# Without a GPU, PyTorch points a global at a thread-local of the first thread that traces, and
# crashes once that thread has ended. The thread that calls `torch.compile` outlives its workers.
if not torch.cuda.device_count():
    with FakeTensorMode():
        pass


def _needs_autograd(module: fx.GraphModule, examples: Sequence[Any]) -> bool:
    computed = tree_leaves(
        [node.meta.get("example_value") for node in module.graph.nodes if node.op != "placeholder"]
    )
    return (
        any(isinstance(each, torch.Tensor) and each.grad_fn is not None for each in computed)
        or any(isinstance(each, list | torch.Tensor) and not is_plain(each) for each in examples)
        or any(node.op == "call_module" for node in module.graph.nodes)
        or any(True for _ in module.parameters())
    )


def compile_graph(
    module: fx.GraphModule, examples: Sequence[Any], options: Options
) -> Callable[..., Any]:
    devices.bind_to_torch()
    with_autograd = _needs_autograd(module, examples)
    try:
        for example in examples:
            if isinstance(example, torch.Tensor) and not with_autograd:
                require_plain(example)
        plain, boundary = extract_streams(module, keeps_branches=not with_autograd)
    except UntraceableError as error:
        announce("this whole graph", str(error), error.source, options)
        return lambda *arguments: run_in_pytorch(module, arguments)
    if with_autograd:
        # AOTAutograd takes half a second to import, which inference need not wait for.
        from cg_mlir._torch.autograd import compile_with_autograd

        return boundary.wrap(compile_with_autograd(plain, examples, options))
    return boundary.wrap(Executor(plain, options, partial(run_in_pytorch, plain)))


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
    return compile_graph(module, examples, Options.parse(options or {}))


# Dynamo calls this from `torch.compiler.reset`.
backend.reset = forget_announcements  # type: ignore[attr-defined]

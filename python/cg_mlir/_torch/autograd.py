"""Graphs that need gradients or hold tensor subclasses. AOTAutograd reduces them to plain ones."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.utils._pytree import tree_leaves

from cg_mlir._torch import _bridge
from cg_mlir._torch.executor import Executor, run_in_pytorch
from cg_mlir._torch.fallbacks import announce, find_caller
from cg_mlir._torch.options import Options


def _is_plain(value: object) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter)


def needs_autograd(module: fx.GraphModule, examples: Sequence[Any]) -> bool:
    computed = tree_leaves(
        [node.meta.get("example_value") for node in module.graph.nodes if node.op != "placeholder"]
    )
    return (
        any(isinstance(each, torch.Tensor) and each.grad_fn is not None for each in computed)
        or any(isinstance(each, list | torch.Tensor) and not _is_plain(each) for each in examples)
        or any(node.op == "call_module" for node in module.graph.nodes)
        or any(True for _ in module.parameters())
    )


def _overlap(arguments: Sequence[Any]) -> bool:
    tensors: list[object] = [
        each for each in arguments if _is_plain(each) and each.layout == torch.strided
    ]
    return bool(_bridge.find_overlaps(tensors, b"\1" * len(tensors)))


def compile_with_autograd(
    module: fx.GraphModule, examples: Sequence[Any], options: Options
) -> Callable[..., Any]:
    mutates = False

    def compile_part(part: fx.GraphModule, _examples: Sequence[Any]) -> Callable[..., Any]:
        nonlocal mutates
        context = TracingContext.try_get()
        if context and context.fw_metadata:
            mutates |= any(each.mutates_data for each in context.fw_metadata.input_info)
        executor = Executor(part, options)

        def run(arguments: list[Any]) -> Any:
            # Autocast has already acted on these ops.
            with torch._C._DisableAutocast():
                return executor(*arguments)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    compiled = aot_autograd(fw_compiler=compile_part, keep_inference_input_mutations=True)(
        module, examples
    )
    if not mutates:
        return compiled
    assumes_overlap = _overlap(examples)

    def guarded(*arguments: Any) -> Any:
        # AOTAutograd bakes in how arguments overlap, and does not check it.
        if not assumes_overlap and not _overlap(arguments):
            return compiled(*arguments)
        source = find_caller()
        announce(
            "this whole graph",
            "it needs gradients, and mutates arguments that overlap",
            source,
            options,
        )
        return run_in_pytorch(module, arguments)

    return guarded

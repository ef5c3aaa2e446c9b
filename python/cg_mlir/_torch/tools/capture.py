"""Has Dynamo trace a call as one graph, and runs none of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import torch
from torch import fx
from torch._dynamo import exc
from torch._guards import TracingContext

from cg_mlir._errors import UnsupportedError
from cg_mlir._torch import internals
from cg_mlir._torch.fallbacks import Source, find_caller, find_source
from cg_mlir._torch.tools.dry_run import dry_run, unwrap
from cg_mlir._torch.trace.expansion import has_unknown_layout
from cg_mlir._torch.trace.record import Layout

_NEEDS_RUNNING = "only running it tells a number, an array or a size. Give tensors of fixed sizes."


def refuse(source: Source | None, subject: object, reason: str) -> UnsupportedError:
    return UnsupportedError(f"{source or find_caller()}: cg cannot export {subject}: {reason}")


def _make_empty_graph() -> fx.GraphModule:
    graph = fx.Graph()
    graph.output(())
    return fx.GraphModule({}, graph)


@dataclass
class Capture:
    module: fx.GraphModule = field(default_factory=_make_empty_graph)
    traced: list[CodeType] = field(default_factory=list)
    arguments: Sequence[Any] = ()
    nodes: dict[int, tuple[torch.Tensor, fx.Node]] = field(default_factory=dict)
    """By `id`, the tensors that stand for the graph's results."""

    def __call__(self, module: fx.GraphModule, _examples: Sequence[Any]) -> Callable[..., Any]:
        self.module, self.traced = module, list(TracingContext.get().traced_code)
        return self._pretend

    def _pretend(self, *arguments: Any) -> list[torch.Tensor]:
        graph, self.arguments = self.module.graph, arguments
        given = {
            id(node.meta["example_value"]): argument
            for node, argument in zip(graph.find_nodes(op="placeholder"), arguments, strict=True)
        }
        results = []
        for node in graph.output_node().args[0]:  # type: ignore[union-attr]
            example = node.meta["example_value"]  # type: ignore[union-attr]
            if not isinstance(example, torch.Tensor) or has_unknown_layout(example):
                raise refuse(find_source(node), "this result", _NEEDS_RUNNING)  # type: ignore[arg-type]
            shape = [each if isinstance(each, int) else each.node.hint for each in example.shape]
            stand_in = torch.empty(shape, dtype=example.dtype, device="meta")
            self.nodes[id(stand_in)] = stand_in, node  # type: ignore[assignment]
            results.append(given.get(id(example), stand_in))
        return results


def _locate(tensors: Sequence[Any]) -> list[object]:
    return [(x.data_ptr(), Layout.of(x)) if isinstance(x, torch.Tensor) else x for x in tensors]


def _check_repeats(call: Callable[[], Any], capture: Capture) -> None:
    """A second call must find the graph of the first, and give it the same tensors."""
    first, detail = capture.arguments, "it replaces a tensor, or draws a number in Python"
    try:
        with torch._dynamo.config.patch(error_on_recompile=True):
            call()
        if _locate(capture.arguments) == _locate(first):
            return
    except exc.RecompileError as error:
        guard = internals.get_failed_guard(error)
        detail = f"this no longer holds: {guard}" if guard else "Dynamo would trace it again"
    raise refuse(
        None,
        "this function",
        f"its second call would differ from its first ({detail}). A plan keeps no Python state: "
        "update tensors in place, and fill lazy caches with a call before the export.",
    )


def capture_call(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], varying: list[torch.Tensor]
) -> tuple[Capture, Any]:
    """Also gives the result, in which tensors that the graph computes are only stood for. The
    `varying` tensors become arguments of the graph even if the function only asks their sizes."""
    capture, function = Capture(), unwrap(function)

    def use_varying(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs), [each.detach() for each in varying]

    with dry_run(function, copies_tensors=False), internals.allowing_updates_in_loops():
        compiled = torch.compile(
            use_varying if varying else function, backend=capture, fullgraph=True, dynamic=False
        )
        try:
            result = compiled(*args, **kwargs)
        except (exc.Unsupported, exc.UserError, exc.UncapturedHigherOrderOpError) as error:
            lines = [line for line in str(error).splitlines() if line]
            # For a loop or a branch, the first line only says that its body failed.
            is_in_body = isinstance(error, exc.UncapturedHigherOrderOpError) and len(lines) > 1
            cause = lines[1] if is_in_body else lines[0]
            stack = getattr(error, "real_stack", None) or []
            places = (Source(frame.filename, frame.lineno) for frame in reversed(stack))
            raise refuse(
                next((each for each in places if not each.is_in_torch), None),
                "this function",
                f"Dynamo cannot trace it as one graph ({cause}). "
                "`cg_mlir.explain` lists each break, with a way out.",
            ) from error
        except (RuntimeError, TypeError) as error:
            # Once the graph has "run", Dynamo only converts its results.
            if capture.nodes:
                raise refuse(None, "this result", _NEEDS_RUNNING) from error
            raise
        _check_repeats(lambda: compiled(*args, **kwargs), capture)
    return capture, result[0] if varying else result

"""Streams and events in Dynamo's graph.

Inside a CUDA graph they only shape branches. Towards the outside, the whole call comes after all
that its streams and events stood for, and they come after the call.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._dynamo.graph_bytecode_inputs import get_external_object_by_index

from cg_mlir._torch.fallbacks import UntraceableError, find_source

SIDE_STREAM = "cg_side_stream"
"""A node's metadata: Dynamo's number for its stream, unless that is the current one."""

Handle = int | torch.Stream | torch.Event
"""Dynamo's number for an object that each call provides, or the object."""


def stream_op(kind: str, stream: int | None, other: object) -> None:
    """Stands in the graph for a `StreamOp`."""


def _resolve(handle: Handle) -> Any:
    return get_external_object_by_index(handle) if isinstance(handle, int) else handle


@dataclass
class Boundary:
    streams: set[Handle] = field(default_factory=set)
    awaited: set[Handle] = field(default_factory=set)
    recorded_first: set[Handle] = field(default_factory=set)
    """Events that are recorded before any work, as to start a timer."""
    recorded_last: set[Handle] = field(default_factory=set)
    synchronizes: bool = False

    def wrap(self, run: Callable[..., Any]) -> Callable[..., Any]:
        if self == Boundary():
            return run

        def ordered(*arguments: Any) -> Any:
            current = torch.accelerator.current_stream()
            # Dynamo's table of objects lasts only until the next compiled call.
            sides = [
                each for each in map(_resolve, self.streams) if each.stream_id != current.stream_id
            ]
            last = list(map(_resolve, self.recorded_last))
            for side in sides:
                current.wait_stream(side)
            for event in map(_resolve, self.awaited):
                event.wait()
            for event in map(_resolve, self.recorded_first):
                event.record()
            results = run(*arguments)
            for event in last:
                event.record()
            for side in sides:
                torch.Stream.wait_stream(side, current)
                for result in results:
                    if isinstance(result, torch.Tensor) and result.device == side.device:
                        result.record_stream(side)
            if self.synchronizes:
                torch.accelerator.synchronize()
            return results

        return ordered


def _get_action(node: fx.Node, handles: dict[fx.Node, Handle]) -> str | None:
    if node.op == "call_method" and any(each in handles for each in node.all_input_nodes):
        return str(node.target)
    if node.target in (torch.cuda.synchronize, torch.accelerator.synchronize):
        return "synchronize"
    packet = getattr(node.target, "overloadpacket", node.target)
    namespace, _, name = getattr(packet, "_qualified_op_name", "").partition("::")
    return name if namespace == "streams" else None


def extract_streams(
    module: fx.GraphModule, keeps_branches: bool
) -> tuple[fx.GraphModule, Boundary]:
    """A graph with no stream or event objects, and what a call must do for them."""
    boundary = Boundary()
    uses_streams = any(
        "stream" in node.meta.get("custom", {})
        or node.target is get_external_object_by_index
        or _get_action(node, {})
        for node in module.graph.nodes
    )
    if not uses_streams or not torch.cuda.is_available():
        return module, boundary

    def side(handle: Handle | None) -> int | None:
        if handle is None:
            return None
        boundary.streams.add(handle)
        is_current = _resolve(handle).stream_id == torch.accelerator.current_stream().stream_id
        return None if is_current else handle if isinstance(handle, int) else id(handle)

    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    handles: dict[fx.Node, Handle] = {}
    has_worked = False
    for node in module.graph.nodes:
        example, action = node.meta.get("example_value"), _get_action(node, handles)
        args: list[Any] = [
            handles.get(each, each) if isinstance(each, fx.Node) else each
            for each in (*node.args, *node.kwargs.values())
        ]
        if isinstance(example, torch.Stream | torch.Event):
            handles[node] = args[0] if node.target is get_external_object_by_index else example
        if action in ("wait_stream", "wait_event", "record_event"):
            if action != "wait_stream" and node.op == "call_function":
                args.reverse()
            stream, other = args[0], args[1] if args[1:] and args[1] is not None else example
            handles.update({node: other} if node in handles else {})
            if action == "record_event":
                (boundary.recorded_last if has_worked else boundary.recorded_first).add(other)
            elif (
                action == "wait_event"
                and other not in boundary.recorded_first | boundary.recorded_last
            ):
                boundary.awaited.add(other)
            operands = action, side(stream), side(other) if action == "wait_stream" else hash(other)
            if keeps_branches:
                graph.call_function(stream_op, operands)
        elif action and action.startswith("synchronize"):
            boundary.synchronizes = True
        elif action not in ("fork", "join", "record_stream") and node not in handles:
            if action or any(each not in copies for each in node.all_input_nodes):
                raise UntraceableError(
                    f"it passes a stream or event to {node.target}", find_source(node)
                )
            copies[node] = graph.node_copy(node, copies.__getitem__)
            custom = copies[node].meta["custom"] = copy.copy(node.meta.get("custom", {}))
            copies[node].meta[SIDE_STREAM] = side(custom.pop("stream", None))
            has_worked |= node.op != "placeholder"
    return fx.GraphModule(module, graph), boundary

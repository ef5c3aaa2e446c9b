"""Finds where a function that is traced on CPU tensors would trace differently on a GPU."""

import dis
import itertools
import types
from collections.abc import Iterable, Iterator

import torch
from torch import fx

from cg_mlir._torch.fallbacks import Source, find_caller, find_source
from cg_mlir._torch.tools.dry_run import is_users
from cg_mlir._torch.trace import modes

_AUTOCAST = "it uses autocast, which acts differently on a GPU, and is off without one"
_QUERIES = {
    ("cuda", "is_available"),
    ("cuda", "device_count"),
    ("accelerator", "is_available"),
    ("cudnn", "is_available"),
}


def _find_device_tests(code: types.CodeType) -> Iterator[tuple[Source, str]]:
    """Dynamo answers these as it traces, so its graph keeps no sign of them."""
    for before, step in itertools.pairwise(dis.get_instructions(code)):
        source = Source(code.co_filename, (step.positions and step.positions.lineno) or 0)
        is_attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD")
        names_kind = before.opname == "LOAD_CONST" and before.argval in ("cuda", "cpu")
        if (
            (is_attribute and step.argval in ("is_cuda", "is_cpu"))
            or (is_attribute and (str(before.argval), step.argval) in _QUERIES)
            or (names_kind and step.opname == "COMPARE_OP")
        ):
            yield source, "it asks which device it runs on"


def _is_move_to_cpu(node: fx.Node) -> bool:
    # A `torch.device` may be that of another tensor.
    is_named = node.target == "to" and "cpu" in (*node.args[1:], node.kwargs.get("device"))
    return node.op == "call_method" and (node.target in ("cpu", "numpy") or is_named)


def find_outer_differences() -> Iterator[tuple[Source, str]]:
    # Without a GPU, only the nesting shows that CUDA's autocast was asked for.
    torch.autocast_increment_nesting()
    if torch.autocast_decrement_nesting() > 0 or modes.get_autocast():
        yield find_caller(), _AUTOCAST


def find_differences(
    module: fx.GraphModule, traced: Iterable[types.CodeType]
) -> Iterator[tuple[Source, str]]:
    """Libraries may ask for the device, since they do so to choose among equal computations."""
    for code in traced:
        if code.co_name == "decorate_autocast":
            yield find_caller(), _AUTOCAST
        elif is_users(code):
            yield from _find_device_tests(code)
    graphs = (each.graph for each in module.modules() if isinstance(each, fx.GraphModule))
    for node in (node for graph in graphs for node in graph.nodes):
        if node.target is torch.amp.autocast_mode._enter_autocast and node.args[2]:
            yield find_source(node) or find_caller(), _AUTOCAST
        elif _is_move_to_cpu(node):
            yield find_source(node) or find_caller(), "it moves a tensor to the CPU"

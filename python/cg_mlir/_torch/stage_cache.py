"""Keeps planned stages on disk, so that a later process need not trace their graphs again."""

import pickle
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload, OpOverloadPacket

from cg_mlir import _cache
from cg_mlir._stats import counters
from cg_mlir._torch import modes, streams
from cg_mlir._torch.fallbacks import find_caller, find_source
from cg_mlir._torch.options import Options
from cg_mlir._torch.planner import PlannedStage
from cg_mlir._torch.steps import Fallback, Launch

_KNOWN_MODULES = ("torch", "_operator", "math", "builtins", "cg_mlir")
_KNOWN_NAMESPACES = ("aten.", "prims.", "cg_mlir.")
# The text of a graph tells these in full.
_LITERALS = (
    fx.Node, type(None), type(...), bool, int, float, str,
    torch.dtype, torch.device, torch.layout, torch.memory_format,
)  # fmt: skip


def _is_known(node: fx.Node) -> bool:
    """Whether the versions of PyTorch and cg fix what the node does. Users' code may change."""
    leaves: list[Any] = []
    fx.node.map_aggregate((node.args, node.kwargs), leaves.append)
    if not all(type(leaf) in _LITERALS for leaf in leaves):
        return False
    if isinstance(node.target, OpOverload | OpOverloadPacket):
        return str(node.target).startswith(_KNOWN_NAMESPACES)
    if node.op == "call_method":
        return hasattr(torch._C.TensorBase, str(node.target)) or node.target in ("split", "norm")
    if node.op == "call_function":
        # A wrapper may copy the module's name, but not its globals.
        scope = getattr(node.target, "__globals__", {"__name__": node.target.__module__})
        return str(scope.get("__name__")).partition(".")[0] in _KNOWN_MODULES
    return node.op in ("placeholder", "output")


def find_entry(
    module: fx.GraphModule, arguments: Sequence[Any], options: Options, *variant: object
) -> bytes | None:
    """The key for a graph's first stage, unless no key could cover what it depends on."""
    nodes = module.graph.nodes
    if options.dump or options.observer or not all(map(_is_known, nodes)):
        return None
    tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
    # Failed checks name these lines, and a node without one takes that of an earlier node.
    sources = [find_source(node) for node in nodes]
    first_call = next(
        (each for each, node in zip(sources, nodes, strict=True) if node.op.startswith("call")),
        None,
    )
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    return _cache.make_key(
        "stage",
        module.code,
        sources,
        first_call or find_caller(),
        [node.meta.get(streams.SIDE_STREAM) for node in nodes],
        [type(each) for each in arguments],
        [each.requires_grad for each in tensors],
        [torch.cuda.get_device_capability(gpu) for gpu in gpus],
        (options.debug, options.tune),
        variant,
        (torch.__version__, torch.version.git_version),
        modes.describe_settings(),
    )


def load(entry: bytes) -> PlannedStage | None:
    data = _cache.load(entry)
    if data is None:
        return None
    stage: PlannedStage = pickle.loads(data)
    counters.cache_hits += sum(isinstance(step, Launch) for step in stage.steps)
    return stage


def store(entry: bytes, stage: PlannedStage) -> None:
    """Leaves out a stage that hands anything to PyTorch, since planning it gives the warnings."""
    if not (stage.ask or stage.switches or any(isinstance(each, Fallback) for each in stage.steps)):
        _cache.store(entry, pickle.dumps(stage))

"""Keeps planned segments on disk, so that a later process need not trace their graphs again."""

import pickle
from collections.abc import Iterator, Sequence
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload, OpOverloadPacket

from cg_mlir import _cache
from cg_mlir._stats import counters
from cg_mlir._torch.fallbacks import Source, find_caller, find_source
from cg_mlir._torch.options import Options
from cg_mlir._torch.run import artifacts
from cg_mlir._torch.run.foreign.handler import ForeignLaunch
from cg_mlir._torch.run.planner import PlannedSegment
from cg_mlir._torch.trace import libraries, modes, streams

_KNOWN_MODULES = ("torch", "_operator", "math", "builtins")
_DEEPEST_WRAPPING = 3
_MOST_RANGES = 16
_KNOWN_NAMESPACES = ("aten.", "prims.", "cg_mlir.")
# The text of a graph tells these in full.
_LITERALS = (
    fx.Node, type(None), type(...), bool, int, float, str,
    torch.dtype, torch.device, torch.layout, torch.memory_format,
)  # fmt: skip


def _identify(function: Any, depth: int = 0) -> object:
    """What tells a function from all others, or None unless the versions of PyTorch and cg fix what
    it does. One of PyTorch's decorators may wrap the user's code, and take its name."""
    if type(function) in _LITERALS:
        return repr(function)
    if isinstance(function, OpOverload | OpOverloadPacket):
        return str(function) if str(function).startswith(_KNOWN_NAMESPACES) else None
    if isinstance(function, BuiltinFunctionType | MethodDescriptorType | WrapperDescriptorType):
        module = str(getattr(function, "__objclass__", function).__module__)
        return (module, function.__name__) if module.partition(".")[0] in _KNOWN_MODULES else None
    if type(function) is not FunctionType or depth > _DEEPEST_WRAPPING:
        return None
    source = Source(function.__code__.co_filename, function.__code__.co_firstlineno)
    captured = [
        *(cell.cell_contents for cell in function.__closure__ or ()),
        *(function.__defaults__ or ()),
        *(function.__kwdefaults__ or {}).values(),
    ]
    parts = [_identify(each, depth + 1) for each in captured]
    return (source, *parts) if not source.is_users and None not in parts else None


def _describe(node: fx.Node) -> object:
    """None unless the graph's text and this tell all that the node does."""
    leaves: list[Any] = []
    fx.node.map_aggregate((node.args, node.kwargs), leaves.append)
    if not all(type(leaf) in _LITERALS for leaf in leaves):
        return None
    if node.op == "call_method":
        return _identify(getattr(torch.Tensor, str(node.target), object()))
    if node.op == "call_function":
        return _identify(node.target)
    return node.op if node.op in ("placeholder", "output") else None


def find_entry(
    module: fx.GraphModule, arguments: Sequence[Any], options: Options, *variant: object
) -> bytes | None:
    """The key for a graph's first segment, unless no key could cover what it depends on."""
    nodes = module.graph.nodes
    targets = list(map(_describe, nodes))
    if options.dump or options.observer or None in targets:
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
        "segment",
        module.code,
        targets,
        libraries.describe(module),
        sources,
        first_call or find_caller(),
        [node.meta.get(streams.SIDE_STREAM) for node in nodes],
        [type(each) for each in arguments],
        [each.requires_grad for each in tensors],
        [torch.cuda.get_device_capability(gpu) for gpu in gpus],
        (options.strict, options.debug, options.recover, options.tune),
        (options.gives_gradients, options.consumes_saved),
        variant,
        (torch.__version__, torch.version.git_version),
        modes.describe_settings(),
    )


def _list_keys(entry: bytes, observed: Sequence[int]) -> Iterator[bytes]:
    """Where a segment for one shape lies, and then where those for ranges of shapes do."""
    yield _cache.make_key(entry, observed)
    for number in range(_MOST_RANGES if observed else 0):
        yield _cache.make_key(entry, number)


def load(entry: bytes, observed: Sequence[int]) -> PlannedSegment | None:
    for data in filter(None, map(artifacts.load, _list_keys(entry, observed))):
        domain, pickled = pickle.loads(data)
        if domain.compile()(observed) is not None:
            segment: PlannedSegment = pickle.loads(pickled)
            counters.cache_hits += segment.launch is not None
            return segment
    return None


def store(entry: bytes, observed: Sequence[int], segment: PlannedSegment) -> None:
    """Leaves out foreign calls: ops cannot be pickled, and planning gives their warnings."""
    if not (segment.ask or segment.switches or isinstance(segment.launch, ForeignLaunch)):
        exact, *ranges = _list_keys(entry, observed)
        unused = (each for each in ranges if segment.domain.free and artifacts.load(each) is None)
        # Unpickling a segment loads its plan, so its domain can be read apart.
        artifacts.store(next(unused, exact), pickle.dumps((segment.domain, pickle.dumps(segment))))

"""Compiles calls to the entries of a plan that holds their weights."""

import contextlib
import copy
import dataclasses
import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_map

from cg_mlir import _native, _signature
from cg_mlir._compiler import get_chip_options, link, run_compiler, showing_progress
from cg_mlir._files import PathLike, replacing, resolve_target
from cg_mlir._torch import _bridge, internals
from cg_mlir._torch.decompositions import carried
from cg_mlir._torch.emit.calls import name_callee
from cg_mlir._torch.emit.translation import (
    RefusedError,
    SymbolsError,
    Translation,
    get_precision_settings,
)
from cg_mlir._torch.fallbacks import KEEP_SIZES_FIXED, UntraceableError
from cg_mlir._torch.run import devices
from cg_mlir._torch.run.planner import find_written_slots
from cg_mlir._torch.run.slots import view
from cg_mlir._torch.tools import portability
from cg_mlir._torch.tools.capture import Capture, capture_call, refuse
from cg_mlir._torch.tools.dry_run import unwrap
from cg_mlir._torch.tools.dynamic_shapes import (
    VaryingSizes,
    read_dimensions,
    refuse_sizes_in,
)
from cg_mlir._torch.tools.held import HeldTensors
from cg_mlir._torch.tools.programs import open_program
from cg_mlir._torch.trace import inspection, repairs
from cg_mlir._torch.trace.domain import rely_on_guards
from cg_mlir._torch.trace.inspection import is_plain
from cg_mlir._torch.trace.libraries import Strictness
from cg_mlir._torch.trace.lifting import lift
from cg_mlir._torch.trace.record import Layout, Op, Segment, Storage
from cg_mlir._torch.trace.recorder import StaticArguments
from cg_mlir._torch.trace.relations import Relations, relate_arguments
from cg_mlir._torch.trace.streams import extract_streams
from cg_mlir._torch.trace.tracing import Inputs, trace

_HOST = "host"
_NEEDS_VALUE = f"a size depends on data. {KEEP_SIZES_FIXED}"


def _check_tensor(tensor: torch.Tensor, place: str) -> None:
    if not (
        is_plain(tensor) and tensor.layout == torch.strided and carried.is_supported(tensor.dtype)
    ):
        reason = f"it is a {type(tensor).__name__} of {tensor.dtype}, in layout {tensor.layout}"
        raise refuse(
            None, place, f"{reason}. A plan holds plain, strided tensors of the usual dtypes."
        )


def _describe(value: Any, place: str) -> tuple[_signature.Tree, list[torch.Tensor]]:
    tensors = []

    def note(leaf: Any, place: str) -> str | None:
        if not isinstance(leaf, torch.Tensor):
            return None
        _check_tensor(leaf, place)
        tensors.append(leaf)
        return str(leaf.dtype).removeprefix("torch.")

    return _signature.describe(value, place, note), tensors


def _separate(value: Any) -> Any:
    """With a dense copy of each tensor, so that the plan assumes nothing of their overlaps."""

    def copy_leaf(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf.detach().clone()
        if isinstance(leaf, Mapping) or dataclasses.is_dataclass(type(leaf)):
            leaf = copy.copy(leaf)
            items = leaf if isinstance(leaf, Mapping) else vars(leaf)
            items.update(_separate(dict(items)))  # type: ignore[union-attr]
        elif isinstance(leaf, tuple | list):
            leaf = type(leaf)(map(_separate, leaf))
        return leaf

    return tree_map(copy_leaf, value)


def _settle_idle_strides(tensor: torch.Tensor) -> None:
    """A dimension of size 1 may have any stride, and a plan needs one that follows from sizes."""
    strides, span = list(tensor.stride()), 1
    for axis in reversed(range(tensor.dim())):
        strides[axis] = span if tensor.shape[axis] == 1 else strides[axis]
        span = strides[axis] * tensor.shape[axis]
    tensor.as_strided_(tensor.shape, strides)


def _extend(capture: Capture, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> list[Any]:
    """Makes the graph return a copy of each output, and then each input. Gives its arguments."""
    graph, arguments = capture.module.graph, list(capture.arguments)
    placeholders = graph.find_nodes(op="placeholder")
    nodes = {id(each): node for each, node in zip(arguments, placeholders, strict=True)}
    nodes |= {key: node for key, (_, node) in capture.nodes.items()}
    for tensor in (*inputs, *outputs):
        if id(tensor) not in nodes:
            with graph.inserting_before(next(x for x in graph.nodes if x.op != "placeholder")):
                nodes[id(tensor)] = graph.placeholder(f"unused_{len(arguments)}")
            arguments.append(tensor)
    with graph.inserting_before(end := graph.output_node()):
        copies = [graph.call_method("clone", (nodes[id(each)],)) for each in outputs]
    end.args = ((*copies, *(nodes[id(each)] for each in inputs)),)
    return arguments


def _trace(module: fx.GraphModule, inputs: Inputs) -> Segment:
    arguments = inputs.arguments
    for each, varies in zip(arguments, inputs.varying, strict=True):
        if varies and type(each) is int:
            continue
        if not isinstance(each, torch.Tensor) or each.device.type not in ("cpu", "cuda"):
            raise refuse(None, "this function", "it uses what is no CPU or CUDA tensor")
        _check_tensor(each, "a weight")
        if inspection.addresses_storages(module) and (
            each.storage_offset() or not Layout.of(each).is_dense
        ):
            raise refuse(None, "this function", "it uses `as_strided`, and a weight is a view")
    try:
        plain, _ = extract_streams(module, keeps_branches=True)
        segment = trace(plain, inputs, Strictness.NO_PYTORCH)
    except StaticArguments:
        raise refuse(None, "this function", _NEEDS_VALUE) from None
    except UntraceableError as error:
        raise refuse(error.source, "this function", str(error)) from None
    if segment.question:
        raise refuse(segment.source, "this function", _NEEDS_VALUE)
    if refused := [op for op in segment.ops if isinstance(op, Op) and op.refusal]:
        raise RefusedError(refused)
    return segment


def _get_options(chip: str | None, device: torch.device, capture: Capture) -> str:
    if chip == _HOST:
        return "ptx=false"
    if device.type == "cuda":
        return f"chip={chip}" if chip else get_chip_options(devices.open_device(device))
    for source, reason in (
        *portability.find_outer_differences(),
        *portability.find_differences(capture.module, capture.traced),
    ):
        advice = f"Export with CUDA tensors, or with chip={_HOST!r} for a plan without GPU code."
        raise refuse(source, "for a GPU from CPU tensors", f"{reason}. {advice}")
    return f"chip={chip}" if chip else ""


class _Entry:
    """A traced call."""

    def __init__(
        self, function: Any, args: Any, kwargs: Mapping[str, Any], dynamic_shapes: Any
    ) -> None:
        args = (args,) if isinstance(args, torch.Tensor) else args
        if isinstance(function, torch.export.ExportedProgram):
            function, args, kwargs, dynamic_shapes = open_program(
                function, args, kwargs, dynamic_shapes
            )
        self.function, args, kwargs = unwrap(function), tuple(args or ()), dict(kwargs)
        if hasattr(dynamic_shapes, "dynamic_shapes"):
            # A `ShapesCollection` or `AdditionalInputs`.
            dynamic_shapes = dynamic_shapes.dynamic_shapes(self.function, args, kwargs)
        args, kwargs = _separate(args), _separate(kwargs)
        self._dimensions = read_dimensions(self.function, args, kwargs, dynamic_shapes)
        for each in self._dimensions:
            _settle_idle_strides(each.tensor)
            torch._dynamo.maybe_mark_dynamic(each.tensor, each.axis)
        with self._working():
            self._trace(*self._capture_call(args, kwargs))

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        try:
            with internals.guarding_assumptions() if self._dimensions else contextlib.nullcontext():
                yield
        except RefusedError as error:
            op = error.ops[0]
            reason = f"{op.refusal}. A plan cannot call PyTorch."
            raise refuse(op.source, name_callee(op), reason) from None

    def _capture_call(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """Gives the inputs and the outputs."""
        args_tree, inputs = _describe(args, "args")
        kwargs_tree, named = _describe(kwargs, "kwargs")
        varying = [each.tensor for each in self._dimensions]
        self._capture, result = capture_call(self.function, args, kwargs, varying)
        if list(map(id, _describe((args, kwargs), "args")[1])) != list(map(id, inputs + named)):
            raise refuse(None, "this function", "it changes a list or dict among its arguments")
        result_tree, outputs = _describe(result, "result")
        refuse_sizes_in(result_tree, self._dimensions)
        trees = {"args": args_tree, "kwargs": kwargs_tree, "result": result_tree}
        self.signature = json.dumps(trees)
        return inputs + named, outputs

    def _trace(self, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> None:
        capture = self._capture
        self._sizes = sizes = VaryingSizes(self._dimensions, capture.module, capture.arguments)
        self._arguments = arguments = _extend(capture, inputs, outputs)
        repairs.apply(capture.module)
        module, supply = lift(capture.module)
        arguments += supply(*arguments) if supply else ()
        examples = sizes.describe(module, arguments)
        relations = Relations(_bridge.describe(tuple(arguments), b"", examples.varying)[1])
        self._roots = relate_arguments(relations, examples, arguments, ())
        self._segment = segment = _trace(
            module, Inputs(arguments, [], {}, examples.varying, relations)
        )
        domain = segment.domain
        domain.guards[:0] = sizes.find_guards(self._roots, [each.name for each in domain.symbols])
        rely_on_guards(domain)
        storages = [each.ref.storage for each in segment.outputs]
        self._kept, self._bound = set(storages[: len(outputs)]), storages[len(outputs) :]
        self._bound += segment.keys
        # Weights are copied into the plan, and a loaded plan copies inputs that lie otherwise.
        used = (each for op in segment.ops for each in getattr(op, "storages", ()))
        for storage in (*self._bound, *used):
            storage.alignment = 16

    def list_tensors(self) -> list[tuple[torch.Tensor, bool]]:
        """Those that the graph takes, each with whether it is written."""
        written, arguments = find_written_slots(self._segment), enumerate(self._arguments)
        return [(each, n in written) for n, each in arguments if isinstance(each, torch.Tensor)]

    def compile(self, held: HeldTensors, chip: str | None, output: Path) -> None:
        segment, domain, bound = self._segment, self._segment.domain, self._bound
        existing = {*range(len(self._arguments)), *(key.slot for key in segment.keys)}
        with self._working():
            while True:
                self._sizes.check_required(self._roots, domain)
                precision = get_precision_settings()
                translation = Translation(
                    segment.ops, existing, self._kept, precision, domain, bound, checks_guards=True
                )
                options = _get_options(chip, translation.device, self._capture)
                weights = [
                    self._describe_weight(number, each, held, translation.device)
                    for number, each in enumerate(translation.inputs)
                    if number >= len(bound)
                ]
                try:
                    with translation.compiling(options) as source:
                        run_compiler(source, options, output, weights=weights)
                    return
                except SymbolsError as error:
                    domain.fix(error.symbols or domain.free, error.reason)

    def _describe_weight(
        self, number: int, storage: Storage, held: HeldTensors, device: torch.device
    ) -> _native.Weight:
        tensor = self._arguments[storage.slot]
        if storage.device == device:
            return _native.Weight(number, *held.place(tensor, storage.layout), None)
        return _native.Weight(number, False, 0, view(tensor.detach(), storage.layout).data_ptr())


def _check_keys(functions: Mapping[Any, Any], given: Any, name: str, needs_all: bool) -> None:
    if not (
        isinstance(given, Mapping)
        and (given.keys() == functions.keys() if needs_all else given.keys() <= functions.keys())
    ):
        found = (
            f"has {list(given)}" if isinstance(given, Mapping) else f"is a {type(given).__name__}"
        )
        raise ValueError(
            f"{name} must be a dict keyed by the entries {list(functions)}, and {found}"
        )


def _trace_entries(functions: Any, args: Any, kwargs: Any, shapes: Any) -> dict[str, _Entry]:
    if not isinstance(functions, Mapping):
        return {"main": _Entry(functions, args, kwargs, shapes)}
    if not functions or not all(isinstance(x, str) and x and x.isprintable() for x in functions):
        raise ValueError(f"a plan needs entries with printable names, and got {list(functions)}")
    args, shapes = dict.fromkeys(functions) if args is None else args, shapes or {}
    _check_keys(functions, args, "args", needs_all=True)
    _check_keys(functions, kwargs, "kwargs", needs_all=False)
    _check_keys(functions, shapes, "dynamic_shapes", needs_all=False)
    return {
        name: _Entry(function, args[name], kwargs.get(name, {}), shapes.get(name))
        for name, function in functions.items()
    }


@torch.no_grad()
@showing_progress("exporting")
def export(
    function: Any,
    args: Any,
    kwargs: Mapping[str, Any],
    path: PathLike,
    chip: str | None,
    dynamic_shapes: Any,
) -> None:
    resolve_target(path)
    if chip not in (None, _HOST) and not (isinstance(chip, str) and chip.isidentifier()):
        raise ValueError(f"{chip!r} is not a chip; give one such as 'sm_90', or {_HOST!r}")
    devices.bind_to_torch()
    entries = _trace_entries(function, args, kwargs, dynamic_shapes)
    held = HeldTensors(each for entry in entries.values() for each in entry.list_tensors())
    with tempfile.TemporaryDirectory(prefix="cg-") as scratch, replacing(path) as output:
        compiled = []
        for number, (name, entry) in enumerate(entries.items()):
            entry.compile(held, chip, part := Path(scratch) / f"{number}.cg")
            compiled.append(
                _native.Entry(name.encode(), entry.signature.encode(), os.fsencode(part))
            )
        link(compiled, held.describe({x: each.function for x, each in entries.items()}), output)

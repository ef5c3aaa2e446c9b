"""Runs an FX graph on fake tensors, and gives the segment that it records."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_map_only

from cg_mlir._compiler import showing_progress
from cg_mlir._torch import internals, ops
from cg_mlir._torch.decompositions.flex import FLEX_PASSES
from cg_mlir._torch.decompositions.randomness import counting_draws, draw, find_free_number
from cg_mlir._torch.fallbacks import UntraceableError, find_source
from cg_mlir._torch.trace import libraries, modes, streams
from cg_mlir._torch.trace.checkpoints import run_checkpointed
from cg_mlir._torch.trace.control import trace_control
from cg_mlir._torch.trace.expansion import tensors_in
from cg_mlir._torch.trace.numbers import (
    DTYPES,
    SYMBOLIC,
    LiveNumbers,
    get_kind,
    is_arithmetic,
    symbols_in,
)
from cg_mlir._torch.trace.record import (
    Layout,
    Output,
    Passed,
    Ref,
    Repeat,
    Segment,
    StreamOp,
    refs_in,
)
from cg_mlir._torch.trace.recorder import Recorder, SegmentEnd
from cg_mlir._torch.trace.relations import Relations
from cg_mlir._torch.trace.repairs import inline_region
from cg_mlir._torch.trace.storages import Storages
from cg_mlir._torch.trace.symbols import Symbols

# Without gradients these just call their first argument, on the arguments from this position.
_WRAPPERS = {
    "wrap": 1,
    "tag_activation_checkpoint": 1,
    "wrap_activation_checkpoint": 1,
}
_CONTROLS = ("cond", "while_loop")


class _Interpreter(fx.Interpreter):
    def __init__(
        self,
        module: fx.GraphModule,
        recorder: Recorder,
        numbers: LiveNumbers,
        values: dict[Any, Any],
        show: Callable[[str], None] | None = None,
    ) -> None:
        """Only the outermost graph shows its progress."""
        super().__init__(module)
        self.extra_traceback = False
        self._recorder, self._numbers, self._values = recorder, numbers, values
        self._show, self._counter = show, itertools.count(1)
        self._is_body = show is None

    def _run_graph(self, module: fx.GraphModule, *arguments: Any) -> Any:
        body = _Interpreter(module, self._recorder, self._numbers, self._values)
        return body.run(*arguments)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is streams.stream_op:
            return self._recorder.ops.append(StreamOp(*args))
        if isinstance(target, HigherOrderOperator) and target.name() in _WRAPPERS:
            if target.name() == "tag_activation_checkpoint" and libraries.is_step():
                return run_checkpointed(partial(self._run_graph, args[0]), args[1:])
            return self._run_graph(args[0], *args[_WRAPPERS[target.name()] :])
        if isinstance(target, HigherOrderOperator) and target.name() in _CONTROLS and not kwargs:
            return trace_control(self._recorder, self._run_graph, target, args)
        if isinstance(target, HigherOrderOperator) and target.name() in FLEX_PASSES:
            return FLEX_PASSES[target.name()](*args, **kwargs)
        if target is inline_region:
            return self._run_graph(args[0], *args[2:])
        if target is ops.draw and self._is_body:
            # AOTAutograd may have given two uses of a body the same numbers.
            return draw(*args[1:])
        is_on_numbers = all(isinstance(each, (int, float, *SYMBOLIC)) for each in args)
        if is_on_numbers and not kwargs and is_arithmetic(target) and symbols_in(args):
            return self._numbers.apply(target, args)
        return target(*args, **kwargs)

    def run_node(self, node: fx.Node) -> Any:
        if self._show:
            self._show(f"tracing op {next(self._counter)} of {len(self.graph.nodes)}")
        recorder = self._recorder
        recorder.source = find_source(node) or recorder.source
        recorder.stream = node.meta.get(streams.SIDE_STREAM)
        recorder.autocast = modes.get_autocast()
        try:
            return self._run_with_values_as_needed(node)
        except BaseException:
            self._leave_contexts(node)
            raise

    def _dispatch(self, node: fx.Node) -> Any:
        with self._recorder.storages.symbols.dispatching():
            return super().run_node(node)

    def _run_with_values_as_needed(self, node: fx.Node) -> Any:
        symbols = self._substitute_inputs(node)
        recorder, numbers = self._recorder, self._numbers
        recorded, op_count, holder_count = recorder.ops, len(recorder.ops), len(numbers.holders)
        assumptions = numbers.shape_env.num_deferred_runtime_asserts
        try:
            result = self._dispatch(node)
            if node.op == "output":
                recorder.refer(result)
            if numbers.shape_env.num_deferred_runtime_asserts == assumptions:
                return result
        except Exception:
            if not symbols and len(numbers.holders) == holder_count:
                raise
        # Whatever fails with a live number, or assumes something of it, runs again with its value.
        del recorder.ops[op_count if recorder.ops is recorded else 0 :]
        if symbols:
            self._values.update(recorder.read_symbols(symbols))
            self._substitute_inputs(node)
        recorder.reads_items = True
        try:
            return self._dispatch(node)
        finally:
            recorder.reads_items = False

    def _substitute_inputs(self, node: fx.Node) -> set[Any]:
        """Returns the symbols that are left."""
        if not self._numbers.holders:
            return set()
        for each in node.all_input_nodes:
            if symbols_in(self.env[each]):
                self.env[each] = tree_map_only(
                    SYMBOLIC, lambda x: self._numbers.evaluate(x, self._values), self.env[each]
                )
        return self._numbers.find_sources([self.env[each] for each in node.all_input_nodes])

    def _leave_contexts(self, stop: fx.Node) -> None:
        """Runs the later nodes that only switch a mode, such as autocast, so that none stays on."""
        node = stop.next
        while node.op not in ("output", "root"):
            has_value = isinstance(
                node.meta.get("example_value", node.meta.get("val")),
                (torch.Tensor, tuple, list, *SYMBOLIC),
            )
            has_data = any(
                each not in self.env or isinstance(self.env[each], (torch.Tensor, *SYMBOLIC))
                for each in node.all_input_nodes
            )
            if (
                node.op == "call_function"
                and not has_value
                and not has_data
                and node.target is not streams.stream_op
            ):
                self.env[node] = super().run_node(node)
            node = node.next


def _describe_outputs(results: Sequence[Any], fakes: list[Any], recorder: Recorder) -> list[Any]:
    outputs: list[Any] = []
    positions: dict[int, int] = {}
    bases = set()
    for position, (result, ref) in enumerate(
        zip(results, recorder.refer(list(results)), strict=True)
    ):
        if not isinstance(result, torch.Tensor):
            outputs.append(ref)
        elif positions.setdefault(id(result), position) != position:
            outputs.append(Repeat(positions[id(result)]))
        elif ref.storage.slot < len(fakes):
            argument = next((number for number, fake in enumerate(fakes) if fake is result), None)
            outputs.append(Output(ref, argument, result.requires_grad))
        else:
            is_whole = recorder.storages.symbols.are_equal(ref.layout, ref.storage.held)
            is_base = is_whole and ref.storage not in bases
            outputs.append(Output(ref, ref.storage.slot if is_base else None, result.requires_grad))
            bases.update([ref.storage] * is_base)
    return outputs


def _is_unchanged(storages: Storages, fake: torch.Tensor, before: Ref) -> bool:
    now = storages.ref(fake)
    return now.storage is before.storage and storages.symbols.are_equal(now.layout, before.layout)


class Inputs(NamedTuple):
    """What a trace knows of a call."""

    arguments: Sequence[Any]
    overlaps: list[tuple[int, int, int]]
    static: dict[int, Any]
    """The values of the arguments that are numbers, and do not stay live."""
    varying: bytes
    """As in `Examples`."""
    relations: Relations
    answers: Sequence[Any] = ()
    """What the earlier segments read back."""


def _take_observed(inputs: Inputs, symbols: Symbols) -> tuple[dict[int, Layout], dict[int, Any]]:
    """The layouts of the varying tensors, and the values of numbers, in the order observed."""
    layouts, values = {}, {}
    for number in itertools.compress(itertools.count(), inputs.varying):
        if isinstance(argument := inputs.arguments[number], torch.Tensor):
            layouts[number] = symbols.take_layout(Layout.of(argument))
        elif isinstance(argument, int):
            values[number] = symbols.to_number(symbols.take_integer())
    for number, value in inputs.static.items():
        values[number] = symbols.to_number(symbols.take_integer()) if type(value) is int else value
    return layouts, values


def trace(module: fx.GraphModule, call: Inputs, strictness: libraries.Strictness) -> Segment:
    """Records the next segment."""
    if modes.has_tangents():
        raise UntraceableError("forward-mode differentiation is on")
    arguments, symbols = call.arguments, Symbols(call.relations)
    shape_env = symbols.shape_env
    mode = FakeTensorMode(shape_env=shape_env, static_shapes=True, allow_fallback_kernels=False)
    storages, numbers = Storages(len(arguments), symbols), LiveNumbers(shape_env)
    varying, static = _take_observed(call, symbols)
    recorder = Recorder(storages, numbers, arguments, static, call.answers)
    with (
        modes.isolated(module) as switches,
        libraries.choosing(module, strictness, symbols.declared),
        counting_draws(find_free_number(module)),
        recorder.finding_static_arguments(),
        internals.remembering_arithmetic(shape_env),
    ):
        live = {
            number
            for number, each in enumerate(arguments)
            if not isinstance(each, torch.Tensor)
            and get_kind(each) in (int, float)
            and number not in static
        }
        held = [
            torch.tensor(each, dtype=DTYPES[type(each)]) if number in live else each
            for number, each in enumerate(arguments)
        ]
        fakes = storages.fake_arguments(mode, held, varying, call.overlaps)
        layouts = [(fake, storages.ref(fake)) for fake in fakes if isinstance(fake, torch.Tensor)]
        inputs = [
            numbers.add(each, number)
            if number in live
            else each
            if isinstance(each, torch.Tensor)
            else static.get(number, each)
            for number, each in enumerate(fakes)
        ]
        inputs = [
            Passed(number) if isinstance(given, torch.SymInt) else each
            for number, (given, each) in enumerate(zip(arguments, inputs, strict=True))
        ]
        try:
            with mode, shape_env.ignore_fresh_unbacked_symbols():
                with recorder, showing_progress("tracing") as show:
                    results = _Interpreter(module, recorder, numbers, {}, show).run(
                        *inputs, enable_io_processing=False
                    )
                outputs = _describe_outputs(results, fakes, recorder)
            if not all(_is_unchanged(storages, fake, ref) for fake, ref in layouts):
                raise UntraceableError("it changes the sizes, strides or storage of an argument")
            if any(each.grad_fn is not None for each in tensors_in((fakes, results))):
                raise UntraceableError("it records gradients in a way that Dynamo does not show")
        except SegmentEnd as end:
            return recorder.end_segment(end.kept, question=end.question)
        except UntraceableError as error:
            error.source = recorder.source
            raise
        except RuntimeError as error:
            if not internals.reads_fake_memory(error):
                raise
            raise UntraceableError(
                "an op reads a tensor's memory itself", recorder.source
            ) from None
        kept = {ref.storage for ref in refs_in(outputs)}
        return recorder.end_segment(kept, outputs=outputs, switches=switches)

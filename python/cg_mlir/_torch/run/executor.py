"""Runs one FX graph, specialized for the sizes, layouts, overlaps and settings of each call."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._dynamo.convert_frame import compile_lock

from cg_mlir._errors import UnsupportedError
from cg_mlir._stats import counters
from cg_mlir._torch import _bridge
from cg_mlir._torch.emit.translation import Precision, get_precision_settings
from cg_mlir._torch.fallbacks import UntraceableError, announce, describe_failure, find_caller
from cg_mlir._torch.options import Options
from cg_mlir._torch.run import background, devices, segment_cache
from cg_mlir._torch.run.fast_path import FastPath
from cg_mlir._torch.run.planner import PlannedSegment, find_written_slots, plan_segment
from cg_mlir._torch.trace import inspection, modes
from cg_mlir._torch.trace.libraries import Strictness
from cg_mlir._torch.trace.lifting import lift
from cg_mlir._torch.trace.numbers import DTYPES, get_kind, get_value
from cg_mlir._torch.trace.record import Op, Segment
from cg_mlir._torch.trace.recorder import StaticArguments
from cg_mlir._torch.trace.tracing import trace


def run_in_pytorch(module: fx.GraphModule, arguments: Sequence[Any]) -> Any:
    counters.fallbacks += sum(node.op.startswith("call") for node in module.graph.nodes)
    return module(*arguments)


@dataclass(frozen=True)
class _Needs:
    """What traces have shown to matter, beyond the layouts of the arguments."""

    static: tuple[int, ...]
    """The arguments whose values are compiled in."""
    written: bytes = b""
    """For each argument, whether its overlaps matter."""


@dataclass(frozen=True)
class _Request:
    """What a call has for the segment that it lacks."""

    key: tuple[Any, ...]
    arguments: tuple[Any, ...]
    needs: _Needs
    static: dict[int, Any]
    precision: Precision
    answers: list[Any]
    has_effects: bool
    """Whether its earlier segments have changed anything, so that it cannot start again."""


def _may_run_in_pytorch(segment: Segment) -> bool:
    """PyTorch would draw other random numbers, and a later segment might hold some."""
    refused = (op.function for op in segment.ops if isinstance(op, Op) and op.refusal)
    is_random = any(
        torch.Tag.nondeterministic_seeded in getattr(each, "tags", ()) for each in refused
    )
    return not (segment.keys or segment.question or is_random)


def _snapshot(argument: Any) -> Any:
    """An alias whose layout stays as it is."""
    if not isinstance(argument, torch.Tensor):
        return argument
    return argument.detach().requires_grad_(argument.requires_grad)


class Executor:
    def __init__(
        self,
        module: fx.GraphModule,
        options: Options,
        stand_in: Callable[[fx.GraphModule, Sequence[Any]], Any] | None,
    ) -> None:
        """`stand_in` serves the calls of a shape that is not compiled, if sizes are symbolic."""
        module, self._supply = lift(module)
        self._module, self._options = module, options
        self._whole_storages = inspection.addresses_storages(module)
        count = len(module.graph.find_nodes(op="placeholder"))
        written = b"\1" * 2 * count if self._whole_storages else b""
        static, self._live = inspection.split_numbers(module)
        self._needs = _Needs(tuple(static), written)
        self._lazy = inspection.find_possibly_lazy(module)
        self._segments: dict[tuple[Any, ...], PlannedSegment | None] = {}
        self._last_segment: PlannedSegment | None = None
        self._fast_path: FastPath | None = None
        self._clock = itertools.count(1)
        defers = (
            not options.strict
            and inspection.has_symbolic_sizes(module)
            and not modes.switches_determinism(module)
        )
        self._stand_in = stand_in if defers else None
        self._sightings: background.Sightings | None = None
        """Made once a trace has shown that PyTorch may stand in."""

    def __call__(self, *given: Any) -> Any:
        devices.raise_failed_check()
        if self._supply:
            given += self._supply(*given)
        # The bridge cannot read these bits.
        bits = (
            tuple((given[n].is_conj(), given[n].is_neg()) for n in self._lazy) if self._lazy else ()
        )
        settings = get_precision_settings(), modes.get_flags(), devices.get_current_gpu(), bits
        fast_path = self._fast_path
        if (
            fast_path
            and fast_path.settings == settings
            and (results := fast_path(given)) is not None
        ):
            return results
        return self._run(given, settings)

    def _run(self, given: tuple[Any, ...], settings: tuple[Any, ...]) -> Any:
        arguments = given
        if self._whole_storages:
            # Each argument then overlaps one that covers its storage, and so keeps its offset.
            arguments += tuple(
                each.detach().as_strided(
                    [each.untyped_storage().nbytes() // each.dtype.itemsize], [1], 0
                )
                for each in given
                if isinstance(each, torch.Tensor)
            )
        needs = self._needs
        static = needs.static and {number: get_value(arguments[number]) for number in needs.static}
        # `repr` tells apart the zeros, and makes NaNs equal.
        key: tuple[Any, ...] = (
            _bridge.describe(arguments, needs.written),
            settings,
            static and repr(static),
            *(get_kind(arguments[number]) for number in self._live),
        )
        slots = [*arguments]
        answers: list[Any] = []
        has_effects = False
        while True:
            segment = self._segments.get(key)
            if segment:
                segment.last_use = next(self._clock)
            else:
                request = _Request(
                    key, arguments, needs, static or {}, settings[0], answers, has_effects
                )
                sightings, stand_in = self._sightings, self._stand_in
                may_defer = key not in self._segments and not answers and devices.may_vary()
                if sightings and stand_in and may_defer and sightings.may_wait(key):
                    if sightings.is_due(key, len(self._segments) < self._options.max_variants):
                        background.start_if_idle(partial(self._prepare_job, request, sightings))
                    return stand_in(self._module, given)
                segment = self._get_or_compile(request)
                if not answers and (self._needs is not needs or self._sightings is not sightings):
                    return self._run(given, settings)
            if segment is None:
                return run_in_pytorch(self._module, given)
            slots += segment.padding
            for number in segment.numbers:
                slots[number] = torch.scalar_tensor(
                    given[number], dtype=DTYPES[type(given[number])], device="cpu"
                )
            for slot, make in segment.makers:
                slots[slot] = make()
            if segment.launch:
                segment.launch(slots)
            if segment.ask is None:
                break
            answers.append(segment.ask(slots))
            has_effects |= segment.has_effects
            key = (*key, repr(answers[-1]))
        if segment is not self._last_segment:
            is_plain = not (answers or static or self._live or self._whole_storages)
            self._last_segment = segment
            self._fast_path = (
                FastPath.of(segment, len(given), needs.written, key[0], settings)
                if is_plain
                else None
            )
        results = segment.gather(slots)
        for switch in segment.switches:
            switch()
        return results

    def _get_or_compile(self, request: _Request) -> PlannedSegment | None:
        # Tracing changes state that threads share, with Dynamo too.
        with compile_lock:
            if request.key not in self._segments:
                compiled = self._compile_or_give_up(request)
                if compiled is not NotImplemented:
                    self._make_room(len(request.answers))
                    self._segments[request.key] = compiled
            return self._segments.get(request.key)

    def _compile_or_give_up(self, request: _Request) -> Any:
        """As `_compile`, or None if PyTorch must run the graph."""
        try:
            return self._compile(request, self._options)
        except UntraceableError as error:
            reason, source = str(error), error.source
        except Exception as error:
            reason, source = describe_failure(error, self._options), find_caller()
        if request.has_effects:
            raise UnsupportedError(
                f"{source}: cg cannot go on after a size that depends on data: {reason}"
            )
        announce("this whole graph", reason, source, self._options)
        return None

    def _make_room(self, depth: int) -> None:
        segments = self._segments.copy()
        if len(segments) >= self._options.max_variants + depth:
            self._segments.pop(
                min(segments, key=lambda each: getattr(segments[each], "last_use", 0)), None
            )

    def _prepare_job(
        self, request: _Request, sightings: background.Sightings
    ) -> Callable[[], None]:
        # Dropping a variant waits for the GPU, which only the caller's thread can know to be safe.
        self._make_room(0)
        sightings.forget(request.key)
        request = replace(request, arguments=tuple(map(_snapshot, request.arguments)))
        thread_modes = modes.copy_thread_modes(devices.get_current_gpu())

        def describe() -> object:
            return modes.describe_settings(), _bridge.describe(
                request.arguments, request.needs.written
            )

        expected = describe()

        def compile_aside() -> None:
            # Timings mean little while calls run beside them.
            options = replace(self._options, tune=False)
            with thread_modes, compile_lock, contextlib.suppress(Exception):
                compiled = self._compile(request, options)
                if compiled is NotImplemented:
                    return
                if describe() == expected:
                    self._segments[request.key] = compiled
                    return
            # The next such call compiles for itself, and so raises where its caller sees it.
            sightings.give_up(request.key)

        return compile_aside

    def _compile(self, request: _Request, options: Options) -> Any:
        """A segment, or `NotImplemented` if the call must start again: its key says too little, or
        PyTorch may stand in."""
        arguments, needs, answers = request.arguments, request.needs, request.answers
        if self._needs is not needs and not answers:
            return NotImplemented
        overlaps = _bridge.find_overlaps(arguments, needs.written)
        entry = (
            None
            if answers
            else segment_cache.find_entry(self._module, arguments, options, request.key, needs)
        )
        settings = modes.describe_settings()
        try:
            segment = (entry and segment_cache.load(entry)) or trace(
                self._module,
                arguments,
                overlaps,
                request.static,
                answers,
                Strictness(bool(options.strict)),
                background.give_way,
            )
        except StaticArguments as more:
            self._needs = _Needs(tuple(sorted({*needs.static, *more.numbers})), needs.written)
            return NotImplemented
        if not answers:
            self._widen_written(
                segment.written
                if isinstance(segment, PlannedSegment)
                else find_written_slots(segment),
                len(arguments),
            )
            if _bridge.find_overlaps(arguments, self._needs.written) != overlaps:
                return NotImplemented
        if isinstance(segment, Segment):
            if self._stand_in and not self._sightings and devices.may_vary():
                if _may_run_in_pytorch(segment):
                    self._sightings = background.Sightings()
                    return NotImplemented
                self._stand_in = None
            segment = plan_segment(segment, arguments, options, request.precision)
            # Another thread may have changed a setting meanwhile.
            if entry and modes.describe_settings() == settings:
                segment_cache.store(entry, segment)
        segment.last_use = next(self._clock)
        return segment

    def _widen_written(self, slots: set[int], count: int) -> None:
        needs = self._needs
        flags = needs.written.ljust(count, b"\0")
        written = bytes(flag or number in slots for number, flag in enumerate(flags))
        if written != flags:
            self._needs = _Needs(needs.static, written)

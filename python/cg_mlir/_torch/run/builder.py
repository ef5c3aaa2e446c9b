"""Makes the variant that a call lacks: from the disk cache, or by tracing and compiling."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from cg_mlir._errors import UnsupportedError
from cg_mlir._torch import _bridge
from cg_mlir._torch.emit.translation import Precision, storages_in
from cg_mlir._torch.fallbacks import UntraceableError, announce, describe_failure, find_caller
from cg_mlir._torch.options import Options
from cg_mlir._torch.run import segment_cache
from cg_mlir._torch.run.planner import PlannedSegment, find_written_slots, plan_segment
from cg_mlir._torch.run.variants import Variant
from cg_mlir._torch.trace import inspection, modes
from cg_mlir._torch.trace.domain import Domain
from cg_mlir._torch.trace.libraries import Strictness
from cg_mlir._torch.trace.record import Layout, Segment
from cg_mlir._torch.trace.recorder import StaticArguments
from cg_mlir._torch.trace.relations import Relations, read_examples, relate_arguments
from cg_mlir._torch.trace.tracing import Inputs, trace

_log = logging.getLogger("cg_mlir")


@dataclass(frozen=True)
class Needs:
    """What traces have shown to matter, beyond the layouts of the arguments."""

    static: tuple[int, ...]
    """The arguments whose values a trace needs."""
    written: bytes = b""
    """For each argument, whether its overlaps matter."""


@dataclass(frozen=True)
class Request:
    """What a call has for the segment that it lacks."""

    key: tuple[Any, ...]
    arguments: tuple[Any, ...]
    needs: Needs
    static: dict[int, Any]
    observed: tuple[int, ...]
    precision: Precision
    answers: list[Any]
    earlier: Domain | None
    """That of the segment before."""
    slots: Sequence[Any]
    has_effects: bool
    """Whether its earlier segments have changed anything, so that it cannot start again."""


def _check_slots(segment: Segment, request: Request) -> None:
    """A static trace of a later segment must find the tensors where the symbolic ones left them."""
    inherited = range(len(request.arguments), segment.first_slot)
    if segment.first_slot != len(request.slots) or any(
        not isinstance(tensor := request.slots[each.slot], torch.Tensor)
        or Layout.of(tensor)[:3] != each.held[:3]
        for each in (storages_in(segment.ops) | segment.kept)
        if each.slot in inherited
    ):
        raise UntraceableError("it cannot be traced with symbolic sizes", segment.source)


class VariantBuilder:
    def __init__(self, module: fx.GraphModule, options: Options) -> None:
        self._module, self._options = module, options
        self.needs_whole_storages = inspection.addresses_storages(module)
        self.examples = read_examples(module, self.needs_whole_storages)
        count = len(module.graph.find_nodes(op="placeholder"))
        static, self.live = inspection.split_numbers(module)
        self.needs = Needs(tuple(static), b"\1" * 2 * count if self.needs_whole_storages else b"")

    def build(self, request: Request) -> Variant | None:
        """None if the call must start again, since its key says too little."""
        try:
            segment = self._get_segment(request)
            return Variant(segment, segment.domain) if segment else None
        except UntraceableError as error:
            reason, source, domain = str(error), error.source, None
        except Exception as error:
            reason, source = describe_failure(error, self._options), find_caller()
            # The fault may lie in these very sizes.
            domain = Domain(forms=dict(enumerate(request.observed)))
        if request.has_effects:
            raise UnsupportedError(
                f"{source}: cg cannot go on after a size that depends on data: {reason}"
            )
        announce("this whole graph", reason, source, self._options)
        return Variant(None, domain)

    def _relate(self, request: Request, is_static: bool) -> Relations:
        if request.earlier and not is_static:
            # The trace must take the earlier segments' ways again, to arrive at the same slots.
            return Relations(
                request.observed, [*request.earlier.symbols], {**request.earlier.forms}
            )
        relations = Relations(request.observed, is_static=is_static)
        integers = [number for number, value in request.static.items() if type(value) is int]
        relate_arguments(relations, self.examples, request.arguments, integers)
        return relations

    def _trace(self, request: Request, overlaps: list[tuple[int, int, int]]) -> Segment:
        def run(relations: Relations) -> Segment:
            given = request.arguments, overlaps, request.static, self.examples.varying
            strictness = Strictness(bool(self._options.strict))
            return trace(self._module, Inputs(*given, relations, request.answers), strictness)

        relations = self._relate(request, is_static=False)
        try:
            return run(relations)
        except Exception as error:
            if not relations.symbols:
                raise
            _log.debug("the trace with symbolic sizes failed", exc_info=True)
            summary = next(iter(str(error).splitlines()), "")
            reason = f"tracing it with symbols failed with {type(error).__name__}: {summary}"
        segment = run(self._relate(request, is_static=True))
        if request.answers:
            _check_slots(segment, request)
        if self._options.observer:
            self._options.observer.note_fixed([each.name for each in relations.symbols], reason)
        return segment

    def _get_segment(self, request: Request) -> PlannedSegment | None:
        arguments, needs, is_first = request.arguments, request.needs, not request.answers
        if self.needs is not needs and is_first:
            return None
        overlaps = _bridge.find_overlaps(arguments, needs.written)
        entry = None
        if is_first:
            variant = request.key, needs, self.examples
            entry = segment_cache.find_entry(self._module, arguments, self._options, *variant)
        settings = modes.describe_settings()
        try:
            segment = entry and segment_cache.load(entry, request.observed)
            traced = segment or self._trace(request, overlaps)
        except StaticArguments as more:
            self.needs = Needs(tuple(sorted({*needs.static, *more.numbers})), needs.written)
            return None
        if is_first:
            written = find_written_slots(traced) if isinstance(traced, Segment) else traced.written
            self._widen_written(written, len(arguments))
            if _bridge.find_overlaps(arguments, self.needs.written) != overlaps:
                return None
        if isinstance(traced, PlannedSegment):
            return traced
        planned = plan_segment(traced, arguments, self._options, request.precision)
        # Another thread may have changed a setting meanwhile.
        if entry and modes.describe_settings() == settings:
            segment_cache.store(entry, request.observed, planned)
        return planned

    def _widen_written(self, slots: set[int], count: int) -> None:
        flags = self.needs.written.ljust(count, b"\0")
        written = bytes(flag or number in slots for number, flag in enumerate(flags))
        if written != flags:
            self.needs = Needs(self.needs.static, written)

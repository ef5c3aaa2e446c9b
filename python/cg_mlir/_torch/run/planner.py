"""Compiles a segment to one plan."""

import contextlib
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

from cg_mlir._compiler import get_target
from cg_mlir._torch.capturable import get_aten_name, is_collective
from cg_mlir._torch.emit.calls import CallSite
from cg_mlir._torch.emit.translation import (
    Precision,
    RefusedError,
    SymbolsError,
    find_writes,
    storages_in,
)
from cg_mlir._torch.ops import draw_key
from cg_mlir._torch.options import Options
from cg_mlir._torch.run import devices, large_blocks, plans, tuning
from cg_mlir._torch.run.foreign.call import ForeignCall
from cg_mlir._torch.run.foreign.handler import announce_call
from cg_mlir._torch.run.launch import Launch
from cg_mlir._torch.run.results import Results
from cg_mlir._torch.run.slots import Slots, resolve
from cg_mlir._torch.sizes import Sizes
from cg_mlir._torch.trace.domain import Domain
from cg_mlir._torch.trace.numbers import DTYPES
from cg_mlir._torch.trace.record import Op, Segment, find_used_symbols, refs_in


class _Source(NamedTuple):
    """What a plan with symbols was compiled from."""

    compressed_text: bytes
    target: str
    symbols: list[int]


@dataclass
class PlannedSegment:
    domain: Domain
    makers: list[tuple[int, Callable[[Sizes], torch.Tensor]]]
    """These fill the slots of the keys and slabs, before the launch."""
    launch: Launch | None
    source: _Source | None
    padding: list[None]
    """The slots that the segment adds."""
    numbers: list[int]
    """The arguments that are live Python numbers, and that the segment uses."""
    written: set[int]
    has_effects: bool
    """Whether running it changes anything that the caller can see."""
    ask: Callable[[Slots, Sizes], tuple[Any, ...]] | None
    asks_op: bool
    """Whether `ask` runs an op, as opposed to reading numbers."""
    gather: Results
    switches: list[Callable[[], Any]]
    last_use: int = 0


def _get_foreign_ops(segment: Segment) -> list[Op]:
    return [op for op in (*segment.ops, segment.question) if isinstance(op, Op) and op.refusal]


def find_written_slots(segment: Segment) -> set[int]:
    # A later segment may write any argument, when it is too late to group them.
    if segment.question:
        return set(range(segment.first_slot))
    unsure = (each for op in _get_foreign_ops(segment) for each in op.maybe_written)
    return {each.slot for each in (*find_writes(segment.ops), *unsure)}


def _has_effects(segment: Segment, argument_count: int) -> bool:
    return any(each.slot < argument_count for each in find_writes(segment.ops)) or not all(
        get_aten_name(op.function) and not op.function._schema.is_mutable
        for op in _get_foreign_ops(segment)
    )


def compile_static_launch(segment: PlannedSegment, sizes: Sizes) -> Launch:
    """For one shape of a segment with symbols. Nearly all of this runs without the GIL."""
    assert segment.source
    assert segment.launch
    compressed_text, target, symbols = segment.source
    text = zlib.decompress(compressed_text).decode()
    options = f"{target} sizes={','.join(str(sizes[each]) for each in symbols)}"
    plan = plans.get_plan_of_text(text, options)
    plans.count(plan)
    device = segment.launch.device
    with torch.cuda.device(device.index if device.type == "cuda" else -1):
        return segment.launch.with_static_plan(plan.data, sizes)


def _compile(
    segment: Segment, arguments: Sequence[Any], options: Options, precision: Precision
) -> tuple[Launch | None, _Source | None]:
    translation = plans.translate(segment, precision, options)
    collectives = [
        x.op for x in translation.calls if x.is_capturable and is_collective(x.op.function)
    ]
    used = find_used_symbols([(op.args, op.kwargs, op.results) for op in collectives])
    if unfixed := used - segment.domain.fixed.keys():
        segment.domain.fix(unfixed, "all ranks must record a collective alike")
        translation = plans.translate(segment, precision, options)
    for site in translation.calls:
        if not site.is_capturable:
            announce_call(site, options)
    if not translation.has_effects:
        return None, None
    tunes = segment.first_slot == len(arguments) and tuning.may_tune(segment, translation, options)
    device = translation.device
    target = tuning.get_tuning_target(device) if tunes else get_target(devices.open_device(device))
    with translation.compiling(target, options.dump) as source:
        if options.observer:
            options.observer.note_plan(translation, source)
            if not segment.question:
                return None, None
        plan = plans.get_plan(source, translation.text, target, bool(options.dump))
    plans.count(plan)
    if tunes:
        return tuning.Tuner(segment, translation, options, precision).choose(plan, arguments), None
    kept = None
    if translation.symbols and not collectives:
        kept = _Source(zlib.compress(translation.text.encode(), 1), target, translation.symbols)
    return plans.load(translation, plan.data, options), kept


def _compile_around_refusals(
    segment: Segment, arguments: Sequence[Any], options: Options, precision: Precision
) -> tuple[Launch | None, _Source | None]:
    while True:
        # The ops that the compiler has refused are foreign calls in the next attempt.
        with contextlib.suppress(RefusedError):
            try:
                return _compile(segment, arguments, options, precision)
            except SymbolsError as error:
                segment.domain.fix(error.symbols or segment.domain.free, error.reason)


def _resolve_all(refs: Sequence[Any], slots: Slots, sizes: Sizes) -> tuple[Any, ...]:
    return tuple(resolve(ref, slots, sizes) for ref in refs)


def _draw_key(device: torch.device, _sizes: Sizes) -> torch.Tensor:
    return draw_key(device)


def plan_segment(
    segment: Segment, arguments: Sequence[Any], options: Options, precision: Precision
) -> PlannedSegment:
    question, written = segment.question, find_written_slots(segment)
    ask: Callable[[Slots, Sizes], tuple[Any, ...]] | None = None
    if isinstance(question, Op):
        site = CallSite(question, "")
        announce_call(site, options)
        ask = ForeignCall(site).answer
    elif question:
        ask = partial(_resolve_all, question)
    used = storages_in(segment.ops) | {ref.storage for ref in refs_in((question, segment.outputs))}
    numbers = [
        each.slot
        for each in used
        if each.slot < len(arguments) and type(arguments[each.slot]) in DTYPES
    ]
    makers: list[tuple[int, Callable[[Sizes], torch.Tensor]]] = [
        *((key.slot, partial(_draw_key, key.device)) for key in segment.keys),
        *(
            (slab.slot, partial(large_blocks.allocate_slab, slab.layout, slab.device))
            for slab in segment.slabs
        ),
    ]
    padding = [None] * (segment.slot_count - segment.first_slot)
    gather = Results(segment.outputs, segment.slot_count)
    launch, source = _compile_around_refusals(segment, arguments, options, precision)
    domain = segment.domain
    if options.observer:
        for symbol, reason in domain.fixed.items():
            options.observer.note_fixed([domain.symbols[symbol].name], reason)
        options.observer.note_segment(segment)
    return PlannedSegment(
        domain,
        makers,
        launch,
        source,
        padding,
        numbers,
        written,
        _has_effects(segment, len(arguments)),
        ask,
        isinstance(question, Op),
        gather,
        segment.switches,
    )

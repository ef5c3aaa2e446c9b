"""Compiles a segment to one plan."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from cg_mlir import _cache
from cg_mlir._compiler import compile_to_bytes, get_target
from cg_mlir._stats import counters
from cg_mlir._torch.capturable import get_aten_name
from cg_mlir._torch.emit.calls import CallSite
from cg_mlir._torch.emit.translation import (
    Precision,
    RefusedError,
    Translation,
    find_writes,
    storages_in,
)
from cg_mlir._torch.ops import draw_key
from cg_mlir._torch.options import Options
from cg_mlir._torch.run import devices
from cg_mlir._torch.run.foreign.call import ForeignCall
from cg_mlir._torch.run.foreign.handler import ForeignLaunch, announce_call
from cg_mlir._torch.run.launch import Binding, Launch
from cg_mlir._torch.run.results import Results
from cg_mlir._torch.run.slots import Slots, allocate, resolve
from cg_mlir._torch.trace.numbers import DTYPES
from cg_mlir._torch.trace.record import Op, Segment, refs_in


@dataclass
class PlannedSegment:
    makers: list[tuple[int, Callable[[], torch.Tensor]]]
    """These fill the slots of the keys and slabs, before the launch."""
    launch: Launch | None
    padding: list[None]
    """The slots that the segment adds."""
    numbers: list[int]
    """The arguments that are live Python numbers, and that the segment uses."""
    written: set[int]
    has_effects: bool
    """Whether running it changes anything that the caller can see."""
    ask: Callable[[Slots], tuple[Any, ...]] | None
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


def _get_plan(source: Path, text: str, target: str, dumps: bool) -> bytes:
    key = _cache.make_key("plan", target, text)
    plan = None if dumps else _cache.load(key)
    if plan is None:
        plan = compile_to_bytes(source, target, source.with_suffix("") if dumps else None)
        counters.compilations += 1
        _cache.store(key, plan)
    else:
        counters.cache_hits += 1
    return plan


def _compile(segment: Segment, options: Options, precision: Precision) -> Launch | None:
    existing = {*range(segment.first_slot), *(each.slot for each in segment.keys + segment.slabs)}
    translation = Translation(segment.ops, existing, segment.kept, precision)
    for site in translation.calls:
        if not site.is_capturable:
            announce_call(site, options)
    if not translation.has_effects:
        return None
    target = get_target(devices.open_device(translation.device))
    with translation.compiling(target, options.dump) as source:
        if options.observer:
            options.observer.note_plan(translation, source)
            if not segment.question:
                return None
        plan = _get_plan(source, translation.text, target, bool(options.dump))
    inputs, outputs = translation.inputs, translation.outputs
    binding = Binding(
        plan,
        translation.device,
        inputs + outputs,
        outputs,
        translation.written,
        translation.versioned,
    )
    tunes = options.tune and devices.may_vary()
    if translation.calls:
        return ForeignLaunch(binding, translation.calls, options, tunes)
    return Launch(binding, options.debug, tunes, options.recover)


def _compile_around_refusals(
    segment: Segment, options: Options, precision: Precision
) -> Launch | None:
    while True:
        # The ops that the compiler has refused are foreign calls in the next attempt.
        with contextlib.suppress(RefusedError):
            return _compile(segment, options, precision)


def _resolve_all(refs: Sequence[Any], slots: Slots) -> tuple[Any, ...]:
    return tuple(resolve(ref, slots) for ref in refs)


def plan_segment(
    segment: Segment, arguments: Sequence[Any], options: Options, precision: Precision
) -> PlannedSegment:
    question, written = segment.question, find_written_slots(segment)
    ask: Callable[[Slots], tuple[Any, ...]] | None = None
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
    makers: list[tuple[int, Callable[[], torch.Tensor]]] = [
        *((key.slot, partial(draw_key, key.device)) for key in segment.keys),
        *((slab.slot, partial(allocate, slab.layout, slab.device)) for slab in segment.slabs),
    ]
    padding = [None] * (segment.slot_count - segment.first_slot)
    gather = Results(segment.outputs, segment.slot_count)
    launch = _compile_around_refusals(segment, options, precision)
    if options.observer:
        options.observer.note_segment(segment)
    has_effects = _has_effects(segment, len(arguments))
    return PlannedSegment(
        makers, launch, padding, numbers, written, has_effects, ask, gather, segment.switches
    )

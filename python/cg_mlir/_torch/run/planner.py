"""Compiles a segment: one plan for each run of ops between those that PyTorch must run."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch._ops import OpOverload

from cg_mlir import _cache
from cg_mlir._compiler import compile_to_bytes, get_target
from cg_mlir._stats import counters
from cg_mlir._torch.emit.translation import Precision, RefusedError, Translation, storages_in
from cg_mlir._torch.fallbacks import announce
from cg_mlir._torch.ops import draw_key
from cg_mlir._torch.options import Options
from cg_mlir._torch.run import devices
from cg_mlir._torch.run.results import Results
from cg_mlir._torch.run.steps import Binding, Fallback, Launch, Slots, allocate, resolve
from cg_mlir._torch.trace.numbers import DTYPES
from cg_mlir._torch.trace.record import Op, Segment, Storage, StreamOp, Write, refs_in

Step = Callable[[Slots], None]


@dataclass
class PlannedSegment:
    steps: list[Step]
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


def _falls_back(op: Op | StreamOp) -> bool:
    return isinstance(op, Op) and bool(op.refusal)


def find_written_slots(segment: Segment) -> set[int]:
    # A later segment may write any argument, when it is too late to group them.
    if segment.question:
        return set(range(segment.first_slot))
    return _find_compiled_writes(segment)


def _find_compiled_writes(segment: Segment) -> set[int]:
    parts = (
        part for op in segment.ops if isinstance(op, Op) and not op.refusal for part in op.parts
    )
    return {part.target.storage.slot for part in parts if isinstance(part, Write)}


def _is_pure(op: Op) -> bool:
    function = op.function
    return (
        isinstance(function, OpOverload)
        and function.namespace == "aten"
        and not function._schema.is_mutable
    )


def _has_effects(segment: Segment, argument_count: int) -> bool:
    in_pytorch = [
        op for op in (*segment.ops, segment.question) if isinstance(op, Op) and op.refusal
    ]
    writes_argument = any(slot < argument_count for slot in _find_compiled_writes(segment))
    return writes_argument or not all(map(_is_pure, in_pytorch))


def _release(released: list[int], slots: Slots) -> None:
    for slot in released:
        slots[slot] = None


def _draw(key: Storage, slots: Slots) -> None:
    slots[key.slot] = draw_key(key.device)


def _allocate(slab: Storage, slots: Slots) -> None:
    slots[slab.slot] = allocate(slab.layout, slab.device)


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


def _compile(translation: Translation, options: Options, is_last_segment: bool) -> list[Step]:
    if not translation.has_effects:
        return []
    target = get_target(devices.open_device(translation.device))
    with translation.compiling(target, options.dump) as source:
        if options.observer:
            options.observer.note_plan(translation, source)
            if is_last_segment:
                return []
        plan = _get_plan(source, translation.text, target, bool(options.dump))
    inputs, outputs = translation.inputs, translation.outputs
    binding = Binding(plan, translation.device, inputs + outputs, outputs, translation.written)
    return [Launch(binding, options.debug, options.tune and devices.may_vary(), options.recover)]


def _announce_fallback(op: Op, options: Options) -> None:
    device = next((ref.storage.device for ref in refs_in((op.args, op.results))), None)
    announce(str(op.function), op.refusal, op.source, options, device)


def _plan_steps(segment: Segment, options: Options, precision: Precision) -> list[Step]:
    # A segment that cannot compile under `strict` fails before any work is spent on it.
    for op in segment.ops:
        if isinstance(op, Op) and op.refusal:
            _announce_fallback(op, options)
    runs = [list(run) for _, run in itertools.groupby(segment.ops, _falls_back)]
    existing = {*range(segment.first_slot), *(each.slot for each in segment.keys + segment.slabs)}
    last_uses = {
        storage: number for number, op in enumerate(segment.ops) for storage in storages_in([op])
    }
    bound = storages_in([op for op in segment.ops if not _falls_back(op)])
    bound |= segment.kept if segment.question else set()
    steps: list[Step] = [partial(_draw, key) for key in segment.keys]
    steps += [partial(_allocate, slab) for slab in segment.slabs]
    done = 0
    while runs:
        run = runs.pop(0)
        used = storages_in(run)
        kept = segment.kept | {storage for storage in used if last_uses[storage] >= done + len(run)}
        if _falls_back(run[0]):
            steps += [Fallback(op, bound) for op in run if isinstance(op, Op)]
        else:
            try:
                translation = Translation(run, existing, kept, precision)
                steps += _compile(translation, options, is_last_segment=not segment.question)
            except RefusedError as error:
                for op in error.ops:
                    _announce_fallback(op, options)
                runs[:0] = [list(part) for _, part in itertools.groupby(run, _falls_back)]
                continue
        done += len(run)
        existing.update(storage.slot for storage in used)
        if runs:
            steps.append(
                partial(
                    _release,
                    [
                        each.slot
                        for each in used - kept
                        if each.slot >= segment.first_slot and each.slab_offset is None
                    ],
                )
            )
    return steps


def _resolve_all(refs: Sequence[Any], slots: Slots) -> tuple[Any, ...]:
    return tuple(resolve(ref, slots) for ref in refs)


def plan_segment(
    segment: Segment, arguments: Sequence[Any], options: Options, precision: Precision
) -> PlannedSegment:
    question, written = segment.question, find_written_slots(segment)
    ask: Callable[[Slots], tuple[Any, ...]] | None = None
    if isinstance(question, Op):
        _announce_fallback(question, options)
        ask = Fallback(question, ()).answer
    elif question:
        ask = partial(_resolve_all, question)
    used = storages_in(segment.ops) | {ref.storage for ref in refs_in((question, segment.outputs))}
    numbers = [
        each.slot
        for each in used
        if each.slot < len(arguments) and type(arguments[each.slot]) in DTYPES
    ]
    padding = [None] * (segment.slot_count - segment.first_slot)
    gather = Results(segment.outputs, segment.slot_count)
    steps = _plan_steps(segment, options, precision)
    if options.observer:
        options.observer.note_segment(segment)
    has_effects = _has_effects(segment, len(arguments))
    return PlannedSegment(
        steps, padding, numbers, written, has_effects, ask, gather, segment.switches
    )

"""Compiles a stage: one plan for each run of ops between those that PyTorch must run."""

import hashlib
import itertools
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from cg_mlir import _cache
from cg_mlir._compiler import compile_to_bytes, find_aten_refusals
from cg_mlir._errors import CompileError
from cg_mlir._runtime import Device
from cg_mlir._stats import counters
from cg_mlir._torch import devices
from cg_mlir._torch.fallbacks import announce
from cg_mlir._torch.importer import Importer
from cg_mlir._torch.numbers import DTYPES
from cg_mlir._torch.options import Options
from cg_mlir._torch.randomness import draw_key
from cg_mlir._torch.record import Call, Control, Op, Stage, Storage, StreamOp, Write, refs_in
from cg_mlir._torch.results import Results
from cg_mlir._torch.steps import Binding, Fallback, Launch, Slots, allocate, resolve

Step = Callable[[Slots], None]
Ops = Sequence[Op | StreamOp]


@dataclass
class PlannedStage:
    steps: list[Step]
    padding: list[None]
    """The slots that the stage adds."""
    numbers: list[int]
    """The arguments that are live Python numbers, and that the stage uses."""
    written: set[int]
    ask: Callable[[Slots], tuple[Any, ...]] | None
    gather: Results
    switches: list[Callable[[], Any]]
    last_use: int = 0


_SETTINGS = ("aten.matmul_tf32", "aten.convolution_tf32", "aten.convolution_ordered")
Precision = tuple[bool, bool, bool]
"""Which of `_SETTINGS` hold."""


def get_precision_settings() -> Precision:
    precision = torch._C._get_fp32_precision_getter
    return (
        precision("cuda", "matmul") == "tf32",
        precision("cuda", "conv") == "tf32",
        torch._C._get_cudnn_deterministic(),
    )


def _falls_back(op: Op | StreamOp) -> bool:
    return isinstance(op, Op) and bool(op.refusal)


def _storages_in(ops: Ops) -> set[Storage]:
    return {storage for op in ops if isinstance(op, Op) for storage in op.storages}


def find_written_slots(stage: Stage) -> set[int]:
    # A later stage may write any argument, when it is too late to group them.
    if stage.question:
        return set(range(stage.first_slot))
    parts = (part for op in stage.ops if isinstance(op, Op) and not op.refusal for part in op.parts)
    return {part.target.storage.slot for part in parts if isinstance(part, Write)}


def _release(released: list[int], slots: Slots) -> None:
    for slot in released:
        slots[slot] = None


def _draw(key: Storage, slots: Slots) -> None:
    slots[key.slot] = draw_key(key.device)


def _allocate(slab: Storage, slots: Slots) -> None:
    slots[slab.slot] = allocate(slab.layout, slab.device)


def _get_plan(source: Path, text: str, device: Device) -> bytes:
    key = _cache.make_key("plan", device.chip, text)
    plan = _cache.load(key)
    if plan is None:
        plan = compile_to_bytes(source, device)
        counters.compilations += 1
        _cache.store(key, plan)
    else:
        counters.cache_hits += 1
    return plan


def _refuse_host_controls(ops: Ops, device: torch.device, options: Options) -> bool:
    refused = [
        op
        for op in ops
        if isinstance(op, Op)
        and any(
            isinstance(part, Control) and part.condition.storage.device != device
            for part in op.parts
        )
    ]
    for op in refused:
        op.refusal = "all its tensors are on the CPU, in a graph that uses a GPU"
        _announce_fallback(op, options)
    return bool(refused)


def _compile(
    ops: Ops,
    used: set[Storage],
    existing: set[int],
    kept: set[Storage],
    options: Options,
    precision: Precision,
) -> list[Step] | None:
    """Gives None after it marks ops that the compiler refuses."""
    device = next((each.device for each in used if each.device.type == "cuda"), torch.device("cpu"))
    if _refuse_host_controls(ops, device, options):
        return None
    importer = Importer(device, existing)
    uses_streams = any(isinstance(op, StreamOp) or op.stream is not None for op in ops)
    for op in ops:
        importer.add(op, uses_streams)
    settings = ["aten.cpu"]
    if device.type == "cuda":
        settings = list(itertools.compress(_SETTINGS, precision))
    text, inputs, outputs = importer.finish(kept, settings)
    written = [storage for storage in inputs if storage in importer.written]
    has_checks = any(
        isinstance(part, Call) and not part.results
        for op in ops
        if isinstance(op, Op)
        for part in op.walk_parts()
    )
    if not outputs and not written and not has_checks:
        return []

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.dump or scratch)
        folder.mkdir(parents=True, exist_ok=True)
        source = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.mlir"
        source.write_text(text)
        try:
            plan = _get_plan(source, text, devices.open_device(device))
        except CompileError:
            refused = [
                (importer.owners[call], reason)
                for call, reason in find_aten_refusals(source).items()
            ]
            for owner, reason in refused:
                if owner is None or owner.function is None:
                    raise
                owner.refusal = owner.refusal or reason
                _announce_fallback(owner, options)
            if not refused:
                raise
            return None
    is_deterministic = torch.are_deterministic_algorithms_enabled() or precision[2]
    binding = Binding(plan, device, inputs, outputs, written)
    return [Launch(binding, options.debug, options.tune and not is_deterministic)]


def _announce_fallback(op: Op, options: Options) -> None:
    device = next((ref.storage.device for ref in refs_in((op.args, op.results))), None)
    announce(str(op.function), op.refusal, op.source, options, device)


def _plan_steps(stage: Stage, options: Options, precision: Precision) -> list[Step]:
    # A stage that cannot compile under `strict` fails before any work is spent on it.
    for op in stage.ops:
        if isinstance(op, Op) and op.refusal:
            _announce_fallback(op, options)
    runs = [list(run) for _, run in itertools.groupby(stage.ops, _falls_back)]
    existing = {*range(stage.first_slot), *(each.slot for each in stage.keys + stage.slabs)}
    last_uses = {
        storage: number for number, op in enumerate(stage.ops) for storage in _storages_in([op])
    }
    bound = _storages_in([op for op in stage.ops if not _falls_back(op)])
    bound |= stage.kept if stage.question else set()
    steps: list[Step] = [partial(_draw, key) for key in stage.keys]
    steps += [partial(_allocate, slab) for slab in stage.slabs]
    done = 0
    while runs:
        run = runs.pop(0)
        used = _storages_in(run)
        kept = stage.kept | {storage for storage in used if last_uses[storage] >= done + len(run)}
        if _falls_back(run[0]):
            steps += [Fallback(op, bound) for op in run if isinstance(op, Op)]
        elif (launches := _compile(run, used, existing, kept, options, precision)) is not None:
            steps += launches
        else:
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
                        if each.slot >= stage.first_slot and each.slab_offset is None
                    ],
                )
            )
    return steps


def _resolve_all(refs: Sequence[Any], slots: Slots) -> tuple[Any, ...]:
    return tuple(resolve(ref, slots) for ref in refs)


def plan_stage(
    stage: Stage, arguments: Sequence[Any], options: Options, precision: Precision
) -> PlannedStage:
    question, written = stage.question, find_written_slots(stage)
    ask: Callable[[Slots], tuple[Any, ...]] | None = None
    if isinstance(question, Op):
        _announce_fallback(question, options)
        ask = Fallback(question, ()).answer
    elif question:
        ask = partial(_resolve_all, question)
    used = _storages_in(stage.ops) | {ref.storage for ref in refs_in((question, stage.outputs))}
    numbers = [
        each.slot
        for each in used
        if each.slot < len(arguments) and type(arguments[each.slot]) in DTYPES
    ]
    padding = [None] * (stage.slot_count - stage.first_slot)
    gather = Results(stage.outputs, stage.slot_count)
    return PlannedStage(
        _plan_steps(stage, options, precision),
        padding,
        numbers,
        written,
        ask,
        gather,
        stage.switches,
    )

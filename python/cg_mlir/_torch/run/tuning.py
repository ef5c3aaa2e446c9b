"""Compiles a segment in other ways too, and keeps the way that is timed to be fastest."""

import dataclasses
import logging
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from cg_mlir import _cache
from cg_mlir._compiler import get_target, showing_progress
from cg_mlir._errors import CompileError
from cg_mlir._torch import capturable
from cg_mlir._torch.emit.calls import CallSite
from cg_mlir._torch.emit.translation import Precision, Translation
from cg_mlir._torch.options import Options
from cg_mlir._torch.run import artifacts, devices, plans
from cg_mlir._torch.run.launch import Launch
from cg_mlir._torch.run.rehearsal import Rehearsal
from cg_mlir._torch.trace.record import Control, Op, Segment, refs_in

_log = logging.getLogger("cg_mlir")

TIME_LIMIT = 2.0
"""No compilation starts that is expected to end more seconds than this after tuning began."""
SHORTEST_MICROSECONDS = 40
"""A shorter call is mostly its launch."""
FEWEST_RIVAL_ELEMENTS = 2**18
_CLEAR_WIN = 0.97
_CLEAR_WIN_OF_ATEN = 0.9
"""A recorded op also costs host time whenever its operands move, which the timings leave out."""
_CORES_PER_COMPILATION = 4
_ATEN = "aten."

Choice = tuple[str, ...]
"""The compiler's alternatives, and with the prefix above the ops to record instead of compiling."""


def _is_harmless(site: CallSite) -> bool:
    function = site.op.function
    is_aten = bool(capturable.get_aten_name(function))
    return site.is_capturable and is_aten and capturable.is_trusted(function)


def may_tune(segment: Segment, translation: Translation, options: Options) -> bool:
    """Only a whole graph of fixed sizes on a GPU, if running it once more has no effect."""
    return (
        options.tune
        and not (options.debug or options.recover or options.observer or options.dump)
        and translation.device.type == "cuda"
        and not (segment.question or segment.domain.symbols)
        and devices.may_vary()
        and all(map(_is_harmless, translation.calls))
        and not any(isinstance(part, Control) for op in translation.ops for part in op.parts)
    )


def get_tuning_target(device: torch.device, choice: Choice = ()) -> str:
    names = ",".join(name for name in choice if not name.startswith(_ATEN))
    return f"{get_target(devices.open_device(device))} alternatives={names or 'none'}"


def _name_rival(op: Op) -> str:
    """Empty unless PyTorch's own kernel for the op might be the faster."""
    name = capturable.get_aten_name(op.function)
    if name not in capturable.RIVALS or op.refusal:
        return ""
    refs = list(refs_in((op.args, op.kwargs, op.results)))
    is_plain = all(x.storage.device.type == "cuda" and not x.is_number for x in refs)
    is_large = any(x.layout.size >= FEWEST_RIVAL_ELEMENTS for x in refs)
    return _ATEN + name if is_plain and is_large else ""


class Tuner:
    def __init__(
        self, segment: Segment, translation: Translation, options: Options, precision: Precision
    ) -> None:
        self._segment, self._translation = segment, translation
        self._options, self._precision = options, precision
        self._device = translation.device

    def choose(self, plan: plans.CompiledPlan, arguments: Sequence[Any]) -> Launch:
        """`plan` is what the cost models chose."""
        model = torch.cuda.get_device_name(self._device)
        key = _cache.make_key("choice", model, self._translation.text)
        if plan.alternatives is None and (stored := artifacts.load(key)):
            return next(iter(self._load([tuple(stored.decode().split())]).values()))
        launch = plans.load(self._translation, plan.data, self._options)
        if plan.alternatives is None or devices.is_capturing():
            return launch
        rivals = dict.fromkeys(filter(None, map(_name_rival, self._translation.ops)))
        offered = [*plan.alternatives, *rivals]
        if not offered or plan.seconds > TIME_LIMIT:
            return launch
        timed, rehearsal = self, self._rehearse(arguments)
        if not rehearsal.is_affordable and self._translation.consumed:
            timed = self._sparing_the_slab()
            rehearsal = timed._rehearse(arguments)
        if not rehearsal.is_affordable:
            return launch
        try:
            with showing_progress("timing other ways to compile"), torch.cuda.device(self._device):
                default = launch if timed is self else None
                choice, best = timed._search(default, offered, plan.seconds, rehearsal)
                if choice:
                    launch = best if timed is self else self._load([choice])[choice]
        except (torch.OutOfMemoryError, CompileError):
            _log.debug("tuning failed", exc_info=True)
            return launch
        if choice:
            artifacts.store(key, " ".join(choice).encode())
        return launch

    def _rehearse(self, arguments: Sequence[Any]) -> Rehearsal:
        return Rehearsal(self._segment, self._translation, arguments)

    def _sparing_the_slab(self) -> "Tuner":
        """A large slab is not copied for each rehearsal. Plans that leave it alone stand in."""
        options = dataclasses.replace(self._options, consumes_saved=False)
        translation = plans.translate(self._segment, self._precision, options)
        return Tuner(self._segment, translation, options, self._precision)

    def _search(
        self, default: Launch | None, offered: list[str], seconds: float, rehearsal: Rehearsal
    ) -> tuple[Choice, Launch]:
        """Tries each alternative alone, and then all the winners together."""
        deadline = time.monotonic() + TIME_LIMIT - seconds
        if default and rehearsal.time([default])[0] < SHORTEST_MICROSECONDS:
            return (), default
        width = max(len(os.sched_getaffinity(0)) // _CORES_PER_COMPILATION, 1)
        pending: list[Choice] = [(name,) for name in offered]
        winners: list[str] = []
        kept: dict[Choice, tuple[float, Launch]] = {(): (1, default)} if default else {}
        while not kept or (pending and time.monotonic() < deadline):
            batch, pending = pending[:width], pending[width:]
            launches = self._load(batch if kept else [(), *batch])
            if not kept:
                kept[()] = 1, launches.pop(())
            usual, *times = rehearsal.time([kept[()][1], *launches.values()])
            for (choice, launch), taken in zip(launches.items(), times, strict=True):
                _log.debug("%s takes %.1f µs, and the default %.1f", choice, taken, usual)
                records = any(name.startswith(_ATEN) for name in choice)
                if taken < usual * (_CLEAR_WIN_OF_ATEN if records else _CLEAR_WIN):
                    winners += [name for name in choice if name not in winners]
                    kept[choice] = taken / usual, launch
            if not pending and len(winners) > 1 and tuple(winners) not in launches:
                pending = [tuple(winners)]
        best = min(kept, key=lambda choice: kept[choice][0])
        return best, kept[best][1]

    def _translate(self, choice: Choice) -> Translation:
        if not any(name.startswith(_ATEN) for name in choice):
            return self._translation
        ops = [
            dataclasses.replace(op, refusal="PyTorch's kernel was timed to be faster")
            if isinstance(op, Op) and _name_rival(op) in choice
            else op
            for op in self._segment.ops
        ]
        segment = dataclasses.replace(self._segment, ops=ops)
        return plans.translate(segment, self._precision, self._options)

    def _load(self, choices: list[Choice]) -> dict[Choice, Launch]:
        """The compilations run side by side. Loading times library calls, and so waits for them."""
        translations = list(map(self._translate, choices))
        texts = [each.text for each in translations]
        targets = [get_tuning_target(self._device, each) for each in choices]
        with ThreadPoolExecutor(len(choices), "cg compiler") as pool:
            compiled = list(pool.map(plans.get_plan_of_text, texts, targets))
        return {
            choice: plans.load(translation, plan.data, self._options)
            for choice, translation, plan in zip(choices, translations, compiled, strict=True)
        }

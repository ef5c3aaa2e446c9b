"""Follows one call through Dynamo and the compiler, and notes what they make of it."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._guards import TracingContext

from cg_mlir._compiler import compile_to_report, get_target
from cg_mlir._report import Report
from cg_mlir._report_parts import Note, PlanReport
from cg_mlir._stats import counters
from cg_mlir._torch.backend import compile_graph
from cg_mlir._torch.capturable import VOUCH_FOR_IT
from cg_mlir._torch.emit.translation import Translation
from cg_mlir._torch.fallbacks import KEEP_SIZES_FIXED, SIZE_NEEDS_RUNNING, Source, find_caller
from cg_mlir._torch.options import Options
from cg_mlir._torch.run import devices
from cg_mlir._torch.run.slots import allocate
from cg_mlir._torch.step.compile import compile_with
from cg_mlir._torch.tools import portability
from cg_mlir._torch.tools.breaks import collecting_breaks
from cg_mlir._torch.tools.dry_run import dry_run, unwrap
from cg_mlir._torch.trace.expansion import has_unknown_layout
from cg_mlir._torch.trace.record import Constant, Layout, Op, Segment

_ASSUMED_CHIP = "sm_90"
_KEEP_ON_DEVICE = "Keep the value on the device, with `torch.where` or `torch.cond`."


class _Studied(BaseException):
    """A graph's last segment is planned. Nothing needs its launches."""


def _has_hints(example: Any) -> bool:
    if isinstance(example, torch.SymInt):
        return example.node.hint is not None
    return isinstance(example, torch.Tensor) and not has_unknown_layout(example)


def _make_argument(example: Any) -> Any:
    """A real tensor or integer, for a fake one."""
    if not isinstance(example, torch.Tensor):
        return example.node.hint if isinstance(example, torch.SymInt) else example
    shape, strides = (tuple(map(_make_argument, x)) for x in (example.shape, example.stride()))
    return allocate(Layout(example.dtype, shape, strides), example.device).zero_()


class _Explainer:
    """Dynamo's back end, and the observer of cg's own."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._is_backward = False
        self._backward: list[tuple[Callable[..., Any], fx.GraphModule]] = []

    def __call__(self, module: fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
        if not any(isinstance(each, torch.Tensor) and each.is_cuda for each in examples):
            traced = TracingContext.get().traced_code
            self.note_differences(portability.find_differences(module, traced))
        self._backward = []
        backward = self._backward
        with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
            compiled = compile_graph(module, examples, Options(tune=False, observer=self))
        plans: list[PlanReport] = []
        is_studied = False

        def run(*arguments: Any) -> Any:
            nonlocal is_studied
            for plan in plans:
                plan.calls += 1
            if is_studied:
                return module(*arguments)
            is_studied, first = True, len(self._report.plans)
            try:
                return compiled(*arguments)
            except _Studied:
                for each in backward:
                    self._study_backward(*each)
                return module(*arguments)
            finally:
                plans.extend(self._report.plans[first:])

        return run

    def _study_backward(self, executor: Callable[..., Any], part: fx.GraphModule) -> None:
        examples = [node.meta.get("val") for node in part.graph.find_nodes(op="placeholder")]
        if not all(map(_has_hints, examples)):
            return
        self._is_backward = True
        with torch.no_grad(), torch._C._DisableAutocast(), contextlib.suppress(_Studied):
            executor(*map(_make_argument, examples))
        self._is_backward = False

    def note_differences(self, differences: Any) -> None:
        advice = "Explain it with CUDA tensors."
        self._report.caveats += [Note(str(source), what, advice) for source, what in differences]

    def note_backward(self, executor: Callable[..., Any], part: fx.GraphModule) -> None:
        self._backward.append((executor, part))

    def note_fallback(self, subject: str, reason: str, source: Source) -> None:
        advice = "Write it with other ops, or move it out of the compiled function."
        if SIZE_NEEDS_RUNNING in reason:
            advice = KEEP_SIZES_FIXED
        elif VOUCH_FOR_IT in reason:
            reason, _, advice = reason.partition(f". {VOUCH_FOR_IT}")
            advice = f"{VOUCH_FOR_IT}{advice}."
        what = f"{subject} runs in PyTorch: {reason}"
        self._report.fallbacks.append(Note(str(source), what, advice))

    def note_plan(self, translation: Translation, source: Path) -> None:
        device = devices.open_device(translation.device)
        chip = device.chip
        target = get_target(device) if chip else f"chip={_ASSUMED_CHIP} host=false"
        plan = PlanReport.parse(compile_to_report(source, target), self._is_backward)
        report = self._report
        report.plans.append(plan)
        report.is_assumed |= not chip
        report.chip = chip or report.chip
        # The compiler remarks only on those that come with a transfer.
        remarked = {note.source for note in plan.constants}
        for op in translation.ops:
            is_constant = any(isinstance(part, Constant) for part in op.walk_parts())
            if is_constant and str(op.source) not in remarked:
                plan.constants.append(Note(str(op.source), "a constant is built into the plan"))
        for node in plan.nodes:
            if node.kind in ("read_back", "synchronize"):
                what = "a device value is read back to the host"
                report.splits.append(Note(node.source, what, _KEEP_ON_DEVICE))

    def note_fixed(self, symbols: Sequence[str], reason: str) -> None:
        what = f"it is compiled again for each value of {' and '.join(symbols)}: {reason}"
        advice = "Pad to a few sizes, or raise `max_variants`."
        self._report.fixed_sizes.append(Note(str(find_caller()), what, advice))

    def note_segment(self, segment: Segment) -> None:
        if not segment.question:
            raise _Studied
        if not isinstance(segment.question, Op):
            what = "what follows waits for a size or number that depends on data"
            self._report.splits.append(Note(str(segment.source), what, KEEP_SIZES_FIXED))


def explain(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Report:
    is_step, function = getattr(function, "is_cg_step", False), unwrap(function)
    report = Report(getattr(function, "__name__", type(function).__name__), _ASSUMED_CHIP)
    explainer, counted = _Explainer(report), dataclasses.asdict(counters)
    try:
        with (
            dry_run((function, args, kwargs), copies_tensors=True),
            collecting_breaks(report.splits, find_caller()),
        ):
            if is_step:
                compile_with(function, explainer, limit=1, dynamic=False)(*args, **kwargs)
            else:
                torch.compile(function, backend=explainer, dynamic=False)(*args, **kwargs)
    finally:
        for name, value in counted.items():
            setattr(counters, name, value)
    if report.is_assumed:
        explainer.note_differences(portability.find_outer_differences())
    report.drop_repeats()
    return report

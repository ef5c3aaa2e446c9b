"""Runs one FX graph, specialized for the sizes, layouts, overlaps and settings of each call."""

import itertools
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols

from cg_mlir._errors import UnsupportedError
from cg_mlir._stats import counters
from cg_mlir._torch import _bridge, devices, stage_cache
from cg_mlir._torch.fallbacks import UntraceableError, announce
from cg_mlir._torch.numbers import DTYPES
from cg_mlir._torch.options import Options
from cg_mlir._torch.planner import (
    PlannedStage,
    find_written_slots,
    get_precision_settings,
    plan_stage,
)
from cg_mlir._torch.recorder import StaticArguments
from cg_mlir._torch.shortcut import Shortcut
from cg_mlir._torch.tracing import trace

# Tracing changes state that threads share.
_compiling = threading.RLock()


def run_in_pytorch(module: fx.GraphModule, arguments: Sequence[Any]) -> Any:
    counters.fallbacks += sum(node.op.startswith("call") for node in module.graph.nodes)
    return module(*arguments)


def _find_sizes(module: fx.GraphModule) -> frozenset[int]:
    """The arguments that are no numbers to keep live: sizes and strides, and other objects."""
    examples = [
        node.meta.get("example_value", node.meta.get("val"))
        for node in module.graph.find_nodes(op="placeholder")
    ]
    in_tensors = free_symbols([each for each in examples if isinstance(each, torch.Tensor)])
    return frozenset(
        number
        for number, each in enumerate(examples)
        if not isinstance(each, torch.Tensor)
        and (
            not isinstance(each, torch.SymInt | torch.SymFloat)
            or set(free_symbols(each)) <= set(in_tensors)
        )
    )


def _addresses_storages(module: fx.GraphModule) -> bool:
    """Whether the graph can tell where its arguments lie in their storages."""
    graphs = (each.graph for each in module.modules() if isinstance(each, fx.GraphModule))
    targets = {
        str(node.target) for graph in graphs for node in graph.nodes if node.op.startswith("call")
    }
    return any("as_strided" in target or "storage_offset" in target for target in targets)


@dataclass(frozen=True)
class _Needs:
    """What traces have shown to matter, beyond the layouts of the arguments."""

    static: tuple[int, ...]
    """The arguments whose values are compiled in."""
    written: bytes = b""
    """For each argument, whether its overlaps matter."""


def _get_value(argument: Any) -> Any:
    return argument.item() if isinstance(argument, torch.Tensor) else argument


class Executor:
    def __init__(self, module: fx.GraphModule, options: Options) -> None:
        self._module, self._options = module, options
        self._whole_storages = _addresses_storages(module)
        count = len(module.graph.find_nodes(op="placeholder"))
        written = b"\1" * 2 * count if self._whole_storages else b""
        self._needs = _Needs(tuple(sorted(_find_sizes(module))), written)
        self._stages: dict[tuple[Any, ...], PlannedStage | None] = {}
        self._last_stage: PlannedStage | None = None
        self._shortcut: Shortcut | None = None
        self._clock = itertools.count(1)

    def __call__(self, *given: Any) -> Any:
        devices.raise_failed_check()
        settings = get_precision_settings(), devices.get_current_gpu()
        shortcut = self._shortcut
        if shortcut and shortcut.settings == settings and (results := shortcut(given)) is not None:
            return results
        return self._run(given, settings)

    def _run(self, given: tuple[Any, ...], settings: object) -> Any:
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
        static = needs.static and {number: _get_value(arguments[number]) for number in needs.static}
        # `repr` tells apart the zeros, and makes NaNs equal.
        key: tuple[Any, ...] = (
            _bridge.describe(arguments, needs.written),
            settings,
            static and repr(static),
        )
        slots = [*arguments]
        answers: list[Any] = []
        while True:
            stage = self._stages.get(key)
            if stage:
                stage.last_use = next(self._clock)
            else:
                with _compiling:
                    stage = (
                        self._stages[key]
                        if key in self._stages
                        else self._compile(key, arguments, needs, static or {}, answers)
                    )
                if self._needs is not needs and not answers:
                    return self(*given)
            if stage is None:
                return run_in_pytorch(self._module, given)
            slots += stage.padding
            for number in stage.numbers:
                slots[number] = torch.scalar_tensor(
                    given[number], dtype=DTYPES[type(given[number])], device="cpu"
                )
            for step in stage.steps:
                step(slots)
            if stage.ask is None:
                break
            answers.append(stage.ask(slots))
            key = (*key, repr(answers[-1]))
        if stage is not self._last_stage:
            is_plain = not (answers or static or self._whole_storages)
            self._last_stage = stage
            self._shortcut = (
                Shortcut.of(stage, len(given), needs.written, key[0], settings)
                if is_plain
                else None
            )
        results = stage.gather(slots)
        for switch in stage.switches:
            switch()
        return results

    def _compile(
        self,
        key: tuple[Any, ...],
        arguments: tuple[Any, ...],
        needs: _Needs,
        static: dict[int, Any],
        answers: list[Any],
    ) -> PlannedStage | None:
        """Caches the stage, unless it turns out that `key` says too little."""
        if self._needs is not needs and not answers:
            return None
        overlaps = _bridge.find_overlaps(arguments, needs.written)
        entry = (
            None
            if answers
            else stage_cache.find_entry(self._module, arguments, self._options, key, needs)
        )
        compiled = None
        try:
            stage = (entry and stage_cache.load(entry)) or trace(
                self._module, arguments, overlaps, static, answers
            )
        except StaticArguments as more:
            self._needs = _Needs(tuple(sorted({*needs.static, *more.numbers})), needs.written)
            return None
        except UntraceableError as error:
            if answers:
                raise UnsupportedError(
                    f"{error.source}: cg cannot go on after a size that depends on data: {error}"
                ) from None
            announce("this whole graph", str(error), error.source, self._options)
        else:
            if not answers:
                self._widen_written(
                    stage.written if isinstance(stage, PlannedStage) else find_written_slots(stage),
                    len(arguments),
                )
                if _bridge.find_overlaps(arguments, self._needs.written) != overlaps:
                    return None
            if isinstance(stage, PlannedStage):
                compiled = stage
            else:
                compiled = plan_stage(stage, arguments, self._options)
                if entry:
                    stage_cache.store(entry, compiled)
            compiled.last_use = next(self._clock)
        if len(self._stages) >= self._options.max_variants + len(answers):
            del self._stages[
                min(self._stages, key=lambda each: getattr(self._stages[each], "last_use", 0))
            ]
        self._stages[key] = compiled
        return compiled

    def _widen_written(self, slots: set[int], count: int) -> None:
        needs = self._needs
        flags = needs.written.ljust(count, b"\0")
        written = bytes(flag or number in slots for number, flag in enumerate(flags))
        if written != flags:
            self._needs = _Needs(needs.static, written)

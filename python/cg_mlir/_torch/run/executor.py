"""Runs one FX graph, in the variant that fits the layouts, overlaps and settings of each call."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.convert_frame import compile_lock
from torch.autograd import profiler

from cg_mlir._compiler import showing_progress
from cg_mlir._stats import counters
from cg_mlir._torch import _bridge
from cg_mlir._torch.emit.translation import get_precision_settings
from cg_mlir._torch.options import Options
from cg_mlir._torch.run import devices
from cg_mlir._torch.run.builder import Request, VariantBuilder
from cg_mlir._torch.run.fast_path import FastPath
from cg_mlir._torch.run.planner import PlannedSegment
from cg_mlir._torch.run.variants import Variant, Variants
from cg_mlir._torch.sizes import Sizes
from cg_mlir._torch.trace import inspection, modes
from cg_mlir._torch.trace.lifting import lift
from cg_mlir._torch.trace.numbers import DTYPES, get_kind, get_value
from cg_mlir._torch.trace.record import Layout


def run_in_pytorch(module: fx.GraphModule, arguments: Sequence[Any]) -> Any:
    counters.fallbacks += sum(node.op.startswith("call") for node in module.graph.nodes)
    return module(*arguments)


def _cover_storage(tensor: torch.Tensor) -> torch.Tensor:
    size = tensor.untyped_storage().nbytes() // tensor.dtype.itemsize
    return tensor.detach().as_strided([size], [1], 0)


def _split_values(values: Any) -> tuple[str, tuple[int, ...]]:
    """Integers are observed, since a variant may have symbols for them. The rest is for its key,
    where `repr` tells apart the zeros, and makes NaNs equal."""
    integers = tuple(each for each in values if type(each) is int)
    return repr([int if type(each) is int else each for each in values]), integers


def _split_results(answer: Sequence[Any]) -> tuple[str, tuple[int, ...]]:
    """The same, for what `ForeignCall.answer` gives."""
    described, integers = [], list[int]()
    for leaf in answer:
        if isinstance(leaf, tuple) and isinstance(layout := leaf[0], Layout):
            integers += (*layout.shape, *layout.strides)
            leaf = layout.dtype, len(layout.shape), leaf[1]
        described.append(leaf)
    return repr(described), tuple(integers)


class Executor:
    def __init__(self, module: fx.GraphModule, options: Options) -> None:
        self._module, self._supply = lift(module)
        self._builder = builder = VariantBuilder(self._module, options)
        self._varying, self._live = builder.examples.varying, builder.live
        self._name = options.name
        self._lazy = inspection.find_possibly_lazy(self._module)
        self._variants = Variants(options.max_variants)
        self._last_segment: PlannedSegment | None = None
        self._fast_path: FastPath | None = None

    def __call__(self, *given: Any) -> Any:
        if profiler._is_profiler_enabled:
            with torch._C._profiler._RecordFunctionFast(self._name):
                return self._call(given)
        return self._call(given)

    def _call(self, given: tuple[Any, ...]) -> Any:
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
        arguments, builder = given, self._builder
        if builder.needs_whole_storages:
            # Each argument then overlaps one that covers its storage, and so keeps its offset.
            arguments += tuple(_cover_storage(x) for x in given if isinstance(x, torch.Tensor))
        needs = builder.needs
        description, observed = _bridge.describe(arguments, needs.written, self._varying)
        key: tuple[Any, ...] = description, settings, *(get_kind(arguments[n]) for n in self._live)
        static = {number: get_value(arguments[number]) for number in needs.static}
        if static:
            text, integers = _split_values(static.values())
            key, observed = (*key, needs.static, text), observed + integers
        slots = [*arguments]
        answers: list[Any] = []
        variant, has_effects = None, False
        while True:
            found = self._variants.find(key, observed)
            if found is None:
                earlier = variant and variant.domain
                request = Request(
                    key, arguments, needs, static, observed, settings[0],
                    answers, earlier, slots, has_effects,
                )  # fmt: skip
                found = self._find_or_build(request)
                if found is None or (not answers and builder.needs is not needs):
                    return self._run(given, settings)
            variant, sizes = found
            segment = self._variants.choose_segment(variant, sizes) if sizes else variant.segment
            if segment is None:
                return run_in_pytorch(self._module, given)
            slots += segment.padding
            for number in segment.numbers:
                slots[number] = torch.scalar_tensor(
                    given[number], dtype=DTYPES[type(given[number])], device="cpu"
                )
            for slot, make in segment.makers:
                slots[slot] = make(sizes)
            if segment.launch:
                segment.launch(slots, sizes)
            if segment.ask is None:
                break
            answers.append(segment.ask(slots, sizes))
            has_effects |= segment.has_effects
            text, integers = (_split_results if segment.asks_op else _split_values)(answers[-1])
            key, observed = (variant.number, text), observed + integers
        if segment is not self._last_segment:
            is_plain = not (answers or static or self._live or builder.needs_whole_storages)
            is_one_shape = segment is not variant.segment or not variant.domain.free
            self._last_segment = segment
            self._fast_path = (
                FastPath.of(segment, given, needs.written, self._varying, sizes, settings)
                if is_plain and is_one_shape
                else None
            )
        results = segment.gather(slots, sizes)
        for switch in segment.switches:
            switch()
        return results

    def _find_or_build(self, request: Request) -> tuple[Variant, Sizes] | None:
        """None if the call must start again, since its key says too little."""
        # Tracing changes state that threads share, with Dynamo too.
        with compile_lock, showing_progress("compiling"):
            if found := self._variants.find(request.key, request.observed):
                return found
            if (variant := self._builder.build(request)) is None:
                return None
            self._variants.add(request.key, variant, len(request.answers))
            return variant, tuple(each.solve(request.observed) for each in variant.domain.symbols)

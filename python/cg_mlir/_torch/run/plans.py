"""From a segment to its IR, from that to a plan, and from the plan to a launch."""

import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from cg_mlir import _cache
from cg_mlir._compiler import compile_to_bytes
from cg_mlir._stats import counters
from cg_mlir._torch.emit.importer import Scratch
from cg_mlir._torch.emit.translation import Precision, Translation
from cg_mlir._torch.options import Options
from cg_mlir._torch.run import artifacts, devices
from cg_mlir._torch.run.foreign.handler import ForeignLaunch
from cg_mlir._torch.run.launch import Binding, Launch
from cg_mlir._torch.trace.record import Segment


class CompiledPlan(NamedTuple):
    data: bytes
    alternatives: list[str] | None = None
    """Those that would change it. None if it came from the disk cache."""
    seconds: float = 0


def translate(segment: Segment, precision: Precision, options: Options) -> Translation:
    existing = {*range(segment.first_slot), *(each.slot for each in segment.keys + segment.slabs)}
    # A later segment may read the slab again.
    scratch = Scratch(options.consumes_saved and not segment.question, options.gives_gradients)
    return Translation(
        segment.ops, existing, segment.kept, precision, segment.domain, scratch=scratch
    )


def get_plan(source: Path, text: str, target: str, dumps: bool = False) -> CompiledPlan:
    """`source` is a file that holds `text`."""
    key = _cache.make_key("plan", target, text)
    if not dumps and (data := artifacts.load(key)) is not None:
        return CompiledPlan(data)
    start = time.monotonic()
    data, alternatives = compile_to_bytes(source, target, source.with_suffix("") if dumps else None)
    artifacts.store(key, data)
    return CompiledPlan(data, alternatives, time.monotonic() - start)


def get_plan_of_text(text: str, target: str) -> CompiledPlan:
    with tempfile.TemporaryDirectory(prefix="cg-") as scratch:
        source = Path(scratch) / "plan.mlir"
        source.write_text(text)
        return get_plan(source, text, target)


def count(plan: CompiledPlan) -> None:
    if plan.alternatives is None:
        counters.cache_hits += 1
    else:
        counters.compilations += 1


def load(translation: Translation, plan: bytes, options: Options) -> Launch:
    binding = Binding(
        plan,
        translation.device,
        translation.inputs + translation.outputs,
        translation.outputs,
        translation.written,
        translation.versioned,
        translation.symbols,
        options.gives_gradients,
    )
    tunes = options.tune and devices.may_vary()
    if translation.calls:
        return ForeignLaunch(binding, translation.calls, options, tunes)
    return Launch(binding, options.debug, tunes, options.recover)

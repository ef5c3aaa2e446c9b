"""The compiled variants of one graph. Each serves the calls that meet its key and its domain."""

import itertools
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial

from cg_mlir._errors import Error
from cg_mlir._torch.run import devices, recurring
from cg_mlir._torch.run.planner import PlannedSegment, compile_static_launch
from cg_mlir._torch.sizes import Sizes
from cg_mlir._torch.trace.domain import Domain

_clock = itertools.count(1)
_STALE_CALLS = 2**14
"""A static plan gives way to another only after this many calls without a use."""


class Variant:
    def __init__(self, segment: PlannedSegment | None, domain: Domain | None) -> None:
        """Without a segment, PyTorch runs the graph. Without a domain, it does so for any sizes."""
        self.segment, self.domain = segment, domain or Domain()
        self.bind = domain.compile() if domain else lambda _observed: ()
        self.number = self.last_use = next(_clock)
        self.static: dict[Sizes, PlannedSegment] = {}
        """The segment again, with a static plan, for each shape that has recurred."""
        self.counts = recurring.ShapeCounts() if segment and segment.source else None


class Variants:
    """At most `limit` variants and static plans are kept, and the least recently used go first."""

    def __init__(self, limit: int) -> None:
        self._limit, self._lock = limit, threading.Lock()
        # Calls read this without the lock, so its lists are replaced and never changed.
        self._by_key: dict[Hashable, list[Variant]] = {}

    def find(self, key: Hashable, observed: Sequence[int]) -> tuple[Variant, Sizes] | None:
        for variant in self._by_key.get(key, ()):
            if (sizes := variant.bind(observed)) is not None:
                variant.last_use = next(_clock)
                return variant, sizes
        return None

    def add(self, key: Hashable, variant: Variant, depth: int) -> None:
        """The `depth` segments before it in a call do not count, so that a whole call fits."""
        with self._lock:
            if self._count() >= self._limit + depth and not self._drop_static_plan():
                self._drop_variant()
            self._by_key[key] = [*self._by_key.get(key, ()), variant]

    def _list(self) -> list[Variant]:
        return [variant for variants in self._by_key.values() for variant in variants]

    def _count(self) -> int:
        return sum(1 + len(variant.static) for variant in self._list())

    def _drop_static_plan(self, used_before: float = math.inf) -> bool:
        plans = [
            (x.static, sizes)
            for x in self._list()
            for sizes, y in x.static.items()
            if y.last_use < used_before
        ]
        if plans:
            owner, sizes = min(plans, key=lambda each: each[0][each[1]].last_use)
            del owner[sizes]
        return bool(plans)

    def _drop_variant(self) -> None:
        oldest = min(self._list(), key=lambda variant: variant.last_use)
        kept = ((x, [each for each in y if each is not oldest]) for x, y in self._by_key.items())
        self._by_key = {key: variants for key, variants in kept if variants}

    def choose_segment(self, variant: Variant, sizes: Sizes) -> PlannedSegment | None:
        """For a variant with symbols. Timing would decide when a static plan takes over, and so
        the last bits of results, which is why deterministic mode has none."""
        if segment := variant.static.get(sizes):
            segment.last_use = variant.last_use
            return segment
        if variant.counts and variant.counts.add(sizes) and devices.may_vary():
            recurring.start_if_idle(partial(self._prepare_static_plan, variant, sizes))
        return variant.segment

    def _prepare_static_plan(self, variant: Variant, sizes: Sizes) -> Callable[[], None] | None:
        segment, counts = variant.segment, variant.counts
        if not (segment and counts) or sizes in variant.static or devices.is_capturing():
            return None
        counts.forget(sizes)
        # Dropping a plan waits for the GPU, which only the caller's thread can know to be safe.
        with self._lock:
            is_full = self._count() >= self._limit
            if is_full and not self._drop_static_plan(variant.last_use - _STALE_CALLS):
                return None

        def compile_and_load() -> None:
            try:
                launch = compile_static_launch(segment, sizes)
            except Error:
                # The generic plan goes on serving, and reports any fault of the device itself.
                variant.counts = None
                return
            with self._lock:
                variant.static[sizes] = replace(segment, launch=launch, last_use=next(_clock))

        return compile_and_load

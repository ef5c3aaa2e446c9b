"""The common call, in one pass over its tensors: one launch, of the static plan that ran last."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from cg_mlir._torch import _bridge
from cg_mlir._torch.run.launch import Launch
from cg_mlir._torch.run.planner import PlannedSegment
from cg_mlir._torch.run.slots import get_items
from cg_mlir._torch.sizes import Sizes


@dataclass(frozen=True, slots=True)
class FastPath:
    launch: Launch
    expected: tuple[bytes, bytes, bytes, bytes]
    sizes: Sizes
    settings: object
    padding: list[None]
    get_results: Callable[[Sequence[Any]], Sequence[Any]]

    @classmethod
    def of(
        cls,
        segment: PlannedSegment,
        arguments: tuple[Any, ...],
        written: bytes,
        varying: bytes,
        sizes: Sizes,
        settings: object,
    ) -> Self | None:
        """For a segment that needs nothing but a launch on arguments like these."""
        count = len(arguments)
        launch, places = segment.launch, segment.gather.plain_places
        if (
            launch is None
            or segment.makers
            or not launch.is_direct
            or segment.numbers
            or segment.switches
            or places is None
            or any(place < count for place in places)
        ):
            return None
        key, observed = _bridge.describe(arguments, written, varying)
        expected = written, varying, key, struct.pack(f"{len(observed)}q", *observed)
        get_results = get_items([place - count for place in places])
        padding = [*segment.padding, None]
        return cls(launch, expected, sizes, settings, padding, get_results)

    def __call__(self, arguments: tuple[Any, ...]) -> list[Any] | None:
        """None if these arguments need another variant."""
        rest = self.padding.copy()
        if self.launch.try_directly(arguments, self.expected, rest, self.sizes):
            return list(self.get_results(rest))
        return None

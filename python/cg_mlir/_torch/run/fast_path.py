"""The common call, in one pass over its tensors: one launch, of the variant that ran last."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from cg_mlir._torch.run.launch import Launch
from cg_mlir._torch.run.planner import PlannedSegment
from cg_mlir._torch.run.slots import get_items


@dataclass(frozen=True, slots=True)
class FastPath:
    launch: Launch
    written: bytes
    description: bytes
    settings: object
    padding: list[None]
    get_results: Callable[[Sequence[Any]], Sequence[Any]]

    @classmethod
    def of(
        cls,
        segment: PlannedSegment,
        count: int,
        written: bytes,
        description: bytes,
        settings: object,
    ) -> Self | None:
        """For a segment that needs nothing but a launch on its `count` arguments."""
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
        get_results = get_items([place - count for place in places])
        return cls(launch, written, description, settings, [*segment.padding, None], get_results)

    def __call__(self, arguments: tuple[Any, ...]) -> list[Any] | None:
        """None if these arguments need another variant."""
        rest = self.padding.copy()
        if self.launch.try_directly(arguments, self.written, self.description, rest):
            return list(self.get_results(rest))
        return None

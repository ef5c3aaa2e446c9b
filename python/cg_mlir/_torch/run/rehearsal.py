"""Times launches on a call's own values, and leaves no trace of it.

Made-up values would mislead: a scatter's time depends on its indices, and its checks would fail.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from cg_mlir._stats import counters
from cg_mlir._torch.emit.translation import Translation
from cg_mlir._torch.run.large_blocks import allocate_slab
from cg_mlir._torch.run.launch import Launch
from cg_mlir._torch.run.slots import Slots, allocate
from cg_mlir._torch.trace.numbers import DTYPES
from cg_mlir._torch.trace.record import Segment

MOST_COPIED_BYTES = 2**28
_ROUNDS = 8
"""The first three are slow: recorded ops run by themselves, and the graph is built and uploaded."""


def _identify(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata  # type: ignore[no-any-return]


class Rehearsal:
    def __init__(
        self, segment: Segment, translation: Translation, arguments: Sequence[Any]
    ) -> None:
        self._segment, self._arguments = segment, arguments
        changed = translation.written + translation.consumed
        written = (arguments[x.slot] for x in changed if x.slot < len(arguments))
        self._written = {_identify(each): each.untyped_storage() for each in written}
        copied = sum(each.nbytes() for each in self._written.values())
        self.is_affordable = copied <= MOST_COPIED_BYTES

    def _make_slots(self) -> Slots:
        """The tensors that the launch changes are copies, with the same overlaps."""
        copies = {name: storage.clone() for name, storage in self._written.items()}

        def stand_in(x: Any) -> Any:
            if type(x) in DTYPES:
                return torch.scalar_tensor(x, dtype=DTYPES[type(x)], device="cpu")
            if not isinstance(x, torch.Tensor) or _identify(x) not in copies:
                return x
            return x.new_empty(0).set_(
                copies[_identify(x)], x.storage_offset(), x.shape, x.stride()
            )

        slots = list(map(stand_in, self._arguments))
        slots += [None] * (self._segment.slot_count - len(slots))
        for key in self._segment.keys:
            slots[key.slot] = allocate(key.layout, key.device).zero_()
        for slab in self._segment.slabs:
            slots[slab.slot] = allocate_slab(slab.layout, slab.device, ())
        return slots

    def _time_once(self, launch: Launch) -> float:
        slots = self._make_slots()
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        launch(slots)
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3  # type: ignore[no-any-return]

    def time(self, launches: Sequence[Launch]) -> list[float]:
        """The shortest microseconds of each. They take turns, so that all meet the same clocks."""
        shortest = [math.inf] * len(launches)
        for _ in range(_ROUNDS):
            for number, launch in enumerate(launches):
                before = counters.launches
                shortest[number] = min(shortest[number], self._time_once(launch))
                counters.launches = before
        return shortest

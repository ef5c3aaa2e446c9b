"""Gathers what a graph returns from the slots of a call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from cg_mlir._torch.run.slots import Slots, get_items, resolve, view
from cg_mlir._torch.sizes import Size, Sizes, evaluate
from cg_mlir._torch.trace.record import Output, Passed, Ref, Repeat


def _make_tensor(output: Output, slots: Slots, sizes: Sizes) -> torch.Tensor:
    if output.slot is not None:
        result = slots[output.slot]
    elif (base := slots[output.ref.storage.slot]).requires_grad:
        with torch.no_grad():
            result = view(
                base if output.requires_grad else base.detach(), output.ref.layout.at(sizes)
            )
    else:
        result = view(base, output.ref.layout.at(sizes))
    if output.requires_grad and not result.requires_grad:
        result.requires_grad_()
    return result  # type: ignore[no-any-return]


def _make_other(output: Any, slots: Slots, sizes: Sizes) -> Any:
    def make(leaf: Any) -> Any:
        return resolve(leaf, slots, sizes) if type(leaf) is Ref else evaluate(leaf, sizes)

    return make(output) if type(output) is Size else tree_map_only((Ref, Size), make, output)


class Results:
    """Most results already lie in a slot. The others are put in further slots first."""

    def __init__(self, outputs: Sequence[Any], slot_count: int) -> None:
        self._makers: list[Callable[[Slots, Sizes], Any]] = []
        places: list[int] = []
        for output in outputs:
            if output is None:
                places.append(slot_count)
            elif type(output) is Repeat:
                places.append(places[output.position])
            elif (slot := _find_finished_slot(output)) is not None:
                places.append(slot)
            else:
                make = _make_tensor if type(output) is Output else _make_other
                self._makers.append(partial(make, output))
                places.append(slot_count + len(self._makers))
        self._get = get_items(places)
        self.plain_places = None if self._makers else places
        """The slots of the results, if none must be made. One past the last holds None."""

    def __call__(self, slots: Slots, sizes: Sizes) -> list[Any]:
        slots.append(None)
        if self._makers:
            slots += [make(slots, sizes) for make in self._makers]
        return list(self._get(slots))


def _find_finished_slot(output: Any) -> int | None:
    """The slot whose value is returned as it is, if there is one."""
    if type(output) is Passed or (type(output) is Output and not output.requires_grad):
        return output.slot
    return None

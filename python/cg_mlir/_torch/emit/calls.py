"""What each foreign call of a segment takes from its plan, and gives to it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

from cg_mlir._torch import capturable
from cg_mlir._torch.trace.record import Op, Storage, get_targets, refs_in


@dataclass
class CallSite:
    """The handler gets the addresses of `inputs`, of the new values of `updated`, and of `results`.
    Any other storage that the op uses is empty, or stays a tensor of PyTorch's, in its slot."""

    op: Op
    obstacle: str | None
    """Why it runs between graphs, as `capturable.find_obstacle` gives it."""
    inputs: Sequence[Storage] = ()
    updated: Sequence[Storage] = ()
    results: Sequence[Storage] = ()
    zeros: Sequence[Storage] = ()
    """Results that the plan uses, and that hold nothing."""
    pending: Sequence[Storage] = ()
    """The caller's tensors whose new values may not yet be in the caller's memory."""
    slotted: Collection[Storage] = ()
    """The results to put in their slots."""
    released: Sequence[Storage] = ()
    """Those in slots that nothing needs afterwards."""

    @property
    def is_capturable(self) -> bool:
        return self.obstacle is None


def name_callee(op: Op) -> str:
    if capturable.is_triton_kernel(op.function):
        kernel: Any = kernel_side_table.get_kernel(op.kwargs["kernel_idx"])
        return f"the Triton kernel {getattr(kernel, 'base_fn', kernel).__name__}"
    return str(op.function)


def _get_needed_results(op: Op) -> list[Storage]:
    unwritten = capturable.UNWRITTEN_RESULTS.get(capturable.get_aten_name(op.function), ())
    return [ref.storage for n, ref in enumerate(op.results) if ref and n not in unwritten]


def _find_obstacle(op: Op, device: torch.device) -> str | None:
    if (obstacle := capturable.find_obstacle(op.function, op.args, op.kwargs)) is not None:
        return obstacle
    if any(ref.is_number for ref in refs_in((op.args, op.kwargs))):
        return "It cannot be recorded, since it takes a Python number that varies"
    if op.kwargs.get("pin_memory"):
        return ""
    for storage in (*op.operands, *_get_needed_results(op)):
        if storage.device != device:
            return f"It cannot be recorded, since it uses a tensor on {storage.device}"
    return None


def choose_device(ops: Sequence[Op], first: Sequence[Storage]) -> torch.device:
    """The GPU of the compiled ops, or else that of the calls that may be recorded."""
    compiled = [each for op in ops if not op.refusal for each in op.storages]
    recorded = [
        storage
        for op in ops
        if op.refusal and capturable.find_obstacle(op.function, op.args, op.kwargs) is None
        for storage in (*op.operands, *op.created)
    ]
    places = (each.device for each in (*first, *compiled, *recorded))
    return next((each for each in places if each.type == "cuda"), torch.device("cpu"))


def _get_used(op: Op) -> Collection[Storage]:
    return (*op.operands, *op.created) if op.refusal else op.storages


def find_call_sites(
    ops: Sequence[Op], device: torch.device, existing: Collection[int], kept: Collection[Storage]
) -> dict[Op, CallSite]:
    sites = {op: CallSite(op, _find_obstacle(op, device)) for op in ops if op.refusal}
    if not sites:
        return sites
    in_graphs = (op for op in ops if not op.refusal or sites[op].is_capturable)
    bound = {storage for op in in_graphs for storage in _get_used(op)}
    last_users = {storage: op for op in ops for storage in _get_used(op)}
    changed: dict[Storage, None] = {}

    def is_passed(storage: Storage) -> bool:
        return storage in bound and not storage.layout.is_empty

    for op in ops:
        if op.refusal:
            site = sites[op]
            live = {x for x in _get_used(op) if x in kept or last_users[x] is not op}
            written = op.written | op.maybe_written
            if not site.is_capturable and not capturable.get_aten_name(op.function):
                # Extensions often leave a write out of their schemas.
                written |= {each for each in live if each.slot not in existing}
            site.pending = [] if site.is_capturable else list(filter(is_passed, changed))
            site.inputs = list(dict.fromkeys([*filter(is_passed, op.operands), *site.pending]))
            site.updated = [x for x in op.operands if x in written and is_passed(x)]
            needed = _get_needed_results(op) if site.is_capturable else op.created
            site.results = [x for x in needed if x in live and is_passed(x)]
            site.zeros = [x for x in op.created if x in live & bound and x not in site.results]
            if not site.is_capturable:
                site.slotted = {x for x in op.created if x in live and not is_passed(x)}
                site.released = [
                    x
                    for x in op.operands
                    if x not in live and x not in bound and x.slot not in existing
                ]
            targets: Collection[Storage] = site.updated
        else:
            targets = sorted(
                {x for part in op.parts for x in get_targets(part)}, key=lambda x: x.slot
            )
        changed.update(
            (each, None) for each in targets if each.slot in existing and each.slab_offset is None
        )
    return sites

"""Traces the bodies of `torch.cond` and `torch.while_loop`, so that the device decides them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from cg_mlir._torch.trace.expansion import NotCompilableError
from cg_mlir._torch.trace.numbers import symbols_in
from cg_mlir._torch.trace.record import Control, Op, Part, Storage, get_targets, refs_in
from cg_mlir._torch.trace.recorder import Recorder

RunGraph = Callable[..., Sequence[Any]]
"""Traces a graph module on arguments."""


class _ControlTracer:
    def __init__(self, recorder: Recorder, run: RunGraph, op: Op) -> None:
        self._recorder, self._run = recorder, run
        devices = [ref.storage.device for ref in refs_in((op.args, op.results))]
        self._device = next((each for each in devices if each.type != "cpu"), devices[0])
        self._parts: list[Part] = []
        self._updated: dict[Storage, None] = {}
        """What a body changes in place, such as a cache, is carried too."""

    @contextmanager
    def _outside(self) -> Iterator[None]:
        """What is traced in this context runs once, before or after the bodies."""
        with self._recorder.nesting() as ops:
            yield
        _require_compiled(ops)
        self._parts += [part for op in ops for part in op.parts]

    @contextmanager
    def _body(self, carried: Sequence[Tensor], bodies: list[list[Op]]) -> Iterator[list[Op]]:
        first_slot = self._recorder.storages.slot_count
        with self._recorder.nesting() as ops:
            yield ops
        _require_compiled(ops)
        allowed = set(self._get_storages(carried))
        constants: set[Storage] = set()
        for part in (part for op in ops for part in op.parts):
            targets = get_targets(part)
            outside = sorted(
                (each for each in targets - allowed if each.slot < first_slot), key=lambda x: x.slot
            )
            self._updated |= dict.fromkeys(outside)
            allowed.update(outside)
            constants -= allowed
            if {ref.storage for ref in refs_in(part)} - targets <= constants:
                constants |= targets - allowed
            if any(each.device != self._device for each in targets - constants):
                raise NotCompilableError(
                    "its body computes on the CPU; keep all its tensors on the GPU"
                )
        bodies.append(ops)

    def _get_storages(self, tensors: Sequence[Tensor]) -> list[Storage]:
        return [self._recorder.storages.ref(each).storage for each in tensors]

    def _decide(self, condition: Any) -> Tensor:
        if not isinstance(condition, Tensor):
            raise NotCompilableError("its condition is no tensor")
        return condition.reshape(()).to(self._device, torch.bool, copy=True)

    def _add(self, condition: Tensor, bodies: list[list[Op]], carried: Sequence[Tensor]) -> None:
        reference = self._recorder.storages.ref(condition)
        self._parts.append(
            Control(reference, bodies, [*self._get_storages(carried), *self._updated])
        )

    def cond(
        self, results: Sequence[Tensor], condition: Any, if_true: Any, if_false: Any, operands: Any
    ) -> list[Part]:
        with self._outside():
            condition = self._decide(condition)
        bodies: list[list[Op]] = []
        for branch in (if_true, if_false):
            with self._body(results, bodies):
                values = self._run(branch, *operands)
                _assign(results, [each for each in values if each is not None])
        self._add(condition, bodies, results)
        return self._parts

    def while_loop(
        self, results: Sequence[Tensor], test: Any, step: Any, first: Any, constants: Any
    ) -> list[Part]:
        with self._outside():
            state = [each.clone() for each in first]
            condition = self._decide(self._run(test, *state, *constants))
            iteration = condition.new_zeros((), dtype=torch.int64)
        carried, bodies = [condition, iteration, *state], list[list[Op]]()
        with self._body(carried, bodies) as ops, self._recorder.keys.varying_with(iteration):
            values = self._run(step, *state, *constants)
            written = {each for op in ops for part in op.parts for each in get_targets(part)}
            if not written.isdisjoint(self._get_storages(state)):
                raise NotCompilableError(
                    "its body changes a carried tensor in place; close over that tensor instead"
                )
            # A new value may be a view of another old one.
            _assign(state, [each.clone() for each in values])
            condition.copy_(self._decide(self._run(test, *state, *constants)))
            if any(self._get_storages([iteration])[0] in op.storages for op in ops):
                iteration.add_(1)
        self._add(condition, bodies, carried)
        with self._outside():
            _assign(results, state)
        return self._parts


def _assign(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for target, value in zip(targets, values, strict=True):
        target.detach().copy_(value.detach())


def _require_compiled(ops: Sequence[Op]) -> None:
    for op in ops:
        if op.refusal:
            raise NotCompilableError(f"it holds {op.function} at {op.source}, and {op.refusal}")


def trace_control(recorder: Recorder, run: RunGraph, function: Any, args: Sequence[Any]) -> Any:
    if function.name() == "cond" and (
        isinstance(args[0], bool | torch.SymBool) and not symbols_in(args[0])
    ):
        return run(args[1 if args[0] else 2], *args[3])
    # This records an op for PyTorch to run, which stays so unless its bodies compile.
    results = function(*args)
    op = recorder.ops[-1] if recorder.ops else None
    given = [each for each in results if each is not None]
    if (
        isinstance(op, Op)
        and op.function is function
        and all(isinstance(each, Tensor) for each in given)
        and sum(each is not None for each in op.results) == len(given)
    ):
        try:
            op.parts = getattr(_ControlTracer(recorder, run, op), function.name())(given, *args)
            op.refusal = ""
        except NotCompilableError as error:
            op.refusal = str(error)
    elif isinstance(op, Op) and op.function is function:
        op.refusal = "one of its results is no new tensor, as with a carried one that it returns"
    return results

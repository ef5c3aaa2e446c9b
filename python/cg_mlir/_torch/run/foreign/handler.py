"""Launches a plan that has foreign calls, and answers the runtime when it asks for one."""

import copy
import threading
import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from cg_mlir import _native
from cg_mlir._stats import counters
from cg_mlir._torch import capturable, internals
from cg_mlir._torch.emit.calls import CallSite, name_callee
from cg_mlir._torch.fallbacks import announce
from cg_mlir._torch.options import Options
from cg_mlir._torch.run.foreign.call import ForeignCall, Frame
from cg_mlir._torch.run.foreign.capturable_call import CapturableCall
from cg_mlir._torch.run.foreign.recording import get_recorder
from cg_mlir._torch.run.launch import Binding, Launch
from cg_mlir._torch.run.slots import Slots
from cg_mlir._torch.sizes import Sizes


class _Thread(threading.local):
    launches: list[tuple["ForeignLaunch", Frame]]
    """Those under way. A foreign call may launch a plan itself."""

    def __init__(self) -> None:
        self.launches = []


_thread = _Thread()
_with_fourier_transforms: weakref.WeakSet["ForeignLaunch"] = weakref.WeakSet()
_with_collectives: weakref.WeakSet["ForeignLaunch"] = weakref.WeakSet()


def announce_call(site: CallSite, options: Options) -> None:
    op = site.op
    device = next((each.device for each in (*op.operands, *op.created)), None)
    reason = ". ".join(filter(None, (op.refusal, site.obstacle)))
    announce(name_callee(op), reason, op.source, options, device)


@_native.RunCall  # type: ignore[untyped-decorator]
def _run(_user: Any, number: int, addresses: Any, stream: int | None) -> int:
    launch, frame = _thread.launches[-1]
    try:
        if frame.error is None:
            launch.run_call(number, addresses, frame, stream or 0)
    except BaseException as error:
        # An exception cannot cross the runtime.
        frame.error = error
    return frame.error is not None


@_native.RecordCall  # type: ignore[untyped-decorator]
def _record(_user: Any, number: int, addresses: Any, stream: int | None) -> int | None:
    launch, frame = _thread.launches[-1]
    try:
        return launch.record_call(number, addresses, frame, stream or 0)
    except BaseException as error:
        frame.error = error
        return None


@cache
def _watch_fourier_plans() -> None:
    def forget() -> None:
        for launch in list(_with_fourier_transforms):
            launch.forget_recordings()

    internals.call_before_dropping_cufft_plans(forget)


@cache
def _watch_process_groups() -> None:
    def forget() -> None:
        for launch in list(_with_collectives):
            launch.forget_recordings()

    # NCCL does not destroy a communicator while a graph uses it, but waits.
    internals.call_before_destroying_process_groups(forget)


class ForeignLaunch(Launch):
    def __init__(
        self, binding: Binding, sites: Sequence[CallSite], options: Options, tune: bool
    ) -> None:
        super().__init__(binding, options.debug, tune, options.recover)
        records = self._gpu is not None and not options.debug
        self._options, self._counted = options, 0
        self._calls = [
            CapturableCall(site) if records and site.is_capturable else ForeignCall(site)
            for site in sites
        ]
        self._recordable = [call for call in self._calls if isinstance(call, CapturableCall)]
        self._transforms = [
            call
            for call in self._recordable
            if capturable.get_aten_name(call.site.op.function) in capturable.FOURIER_TRANSFORMS
        ]
        self._given_up: dict[int, CallSite] = {}
        self._program.set_foreign_handler(_native.ForeignHandler(_run, _record), self._calls)
        if self._transforms:
            _with_fourier_transforms.add(self)
            _watch_fourier_plans()
        if any(capturable.is_collective(call.site.op.function) for call in self._recordable):
            _with_collectives.add(self)
            _watch_process_groups()

    def with_static_plan(self, plan: bytes, sizes: Sizes) -> Launch:
        sites = [copy.copy(call.site) for call in self._calls]
        return ForeignLaunch(self._bind_static_plan(plan, sizes), sites, self._options, tune=False)

    def run_call(self, number: int, addresses: Sequence[int], frame: Frame, stream: int) -> None:
        call = self._calls[number]
        memory = call.locate(addresses, frame)
        is_recordable = isinstance(call, CapturableCall)
        if (
            not (is_recordable and call.site.is_capturable)
            or torch.cuda.is_current_stream_capturing()
        ):
            call.run(memory, frame)
        elif call.warm_up(memory, frame, get_recorder(self._binding.device, stream)):  # type: ignore[attr-defined]
            self._program.allow_recording(number)
        counters.fallbacks += not call.site.is_capturable
        if is_recordable and not call.site.is_capturable:
            self._given_up[number] = call.site

    def record_call(
        self, number: int, addresses: Sequence[int], frame: Frame, stream: int
    ) -> int | None:
        call: Any = self._calls[number]
        recording = call.record(addresses, frame, get_recorder(self._binding.device, stream))
        return recording and recording.hand_over()  # type: ignore[no-any-return]

    def forget_recordings(self) -> None:
        self._program.forget_recordings()
        for call in self._recordable:
            call.collectives.clear()

    def _check_fourier_plans(self) -> None:
        """A replay does not count as a use, so a full cache soon drops the plans that it needs."""
        gpu = self._binding.device.index
        if torch._cufft_get_plan_cache_size(gpu) >= torch._cufft_get_plan_cache_max_size(gpu):
            transforms, self._transforms = self._transforms, []
            for call in transforms:
                call.give_up("`torch.backends.cuda.cufft_plan_cache` is full; raise its `max_size`")
            self.forget_recordings()

    def _enter(self, frame: Frame) -> None:
        if self._transforms and not torch.cuda.is_current_stream_capturing():
            self._check_fourier_plans()
        _thread.launches.append((self, frame))

    def try_directly(
        self, arguments: tuple[Any, ...], expected: Any, rest: Slots, sizes: Sizes
    ) -> bool:
        self._enter(Frame(arguments, rest, sizes))
        try:
            return super().try_directly(arguments, expected, rest, sizes)
        finally:
            _thread.launches.pop()

    def _launch(self, slots: Slots, sizes: Sizes) -> None:
        self._enter(Frame((), slots, sizes))
        try:
            super()._launch(slots, sizes)
        finally:
            _thread.launches.pop()

    def _finish(self, status: int, slots: Sequence[Any]) -> None:
        frame = _thread.launches[-1][1]
        if frame.error:
            # What ran before the call has left its updates.
            super()._finish(0, slots)
            raise vars(frame).pop("error")
        super()._finish(status, slots)
        for site in tuple(self._given_up.values()):
            announce_call(site, self._options)

    def _count_launches(self) -> int:
        total = self._program.stats.launches
        earlier, self._counted = self._counted, total
        return int(total - earlier)

"""Takes a capturable call on a GPU from its first run to its recordings."""

import contextlib
import threading
from collections import deque
from collections.abc import Sequence

import torch

from cg_mlir._torch import capturable
from cg_mlir._torch.emit.calls import CallSite
from cg_mlir._torch.run.foreign import recording, vetting
from cg_mlir._torch.run.foreign.call import ForeignCall, Frame, Memory, view_address
from cg_mlir._torch.run.foreign.recording import Pool, Recorder, Recording
from cg_mlir._torch.run.slots import allocate
from cg_mlir._torch.sizes import Sizes

_WARM_UP_RUNS = 2
"""In this many runs an op may keep what it allocates, to fill its caches."""
_REMEMBERED_SHAPES = 256


def _describe_failure(error: Exception) -> str:
    summary = next(iter(str(error).splitlines()), type(error).__name__)
    return f"recording it failed, as for an op that waits or draws random numbers ({summary})"


class CapturableCall(ForeignCall):
    def __init__(self, site: CallSite) -> None:
        super().__init__(site)
        function = site.op.function
        self._is_collective = capturable.is_collective(function)
        # All ranks must run a collective alike, so it cannot be tried out.
        self._is_vetted = capturable.is_trusted(function) or self._is_collective
        is_linear_algebra = capturable.get_aten_name(function) in capturable.LINEAR_ALGEBRA
        self._settings = recording.avoiding_magma if is_linear_algebra else contextlib.nullcontext
        self._runs, self._frees_all = 0, False
        self._warm_threads = threading.local()
        self._needs_warm_shape = not capturable.records_new_shapes(function)
        self._warm_shapes: deque[Sizes] = deque(maxlen=_REMEMBERED_SHAPES)
        self._pools: set[Pool] = set()
        self._empty_pool: Pool | None = None
        self.collectives: dict[Recorder, tuple[Recording, Memory]] = {}
        """A collective's one recording, and the memory that it works on."""

    def give_up(self, reason: str) -> None:
        """From now on it runs between graphs."""
        self.site.obstacle = f"It cannot be recorded, since {reason}"
        self._empty_pool = None

    def enqueue(self, memory: Memory, frame: Frame) -> None:
        with self._settings():
            super().enqueue(memory, frame)

    def warm_up(self, memory: Memory, frame: Frame, recorder: Recorder) -> bool:
        """Runs the op, and tells whether it may now be recorded."""
        if self._is_vetted:
            self.run(memory, frame)
        else:
            with recording.lock:
                self._run_and_vet(memory, frame, recorder)
        self._warm_threads.has_run = True
        if frame.sizes not in self._warm_shapes:
            self._warm_shapes.append(frame.sizes)
        return self._is_vetted and self.site.is_capturable

    def _run_and_vet(self, memory: Memory, frame: Frame, recorder: Recorder) -> None:
        pool = self._empty_pool = vetting.get_empty_pool(recorder)
        if not self._frees_all:
            self._frees_all = not vetting.keeps_allocation(lambda: self.run(memory, frame), pool)
            self._runs += 1
            if not self._frees_all and self._runs > _WARM_UP_RUNS:
                self.give_up("it keeps a tensor that it takes or allocates")
            return
        try:
            if not vetting.replays_faithfully(self, memory, frame, recorder, pool):
                self.give_up(
                    "a replay differs from a run: it uses another stream, or the host's state"
                )
        except Exception as error:
            self.give_up(_describe_failure(error))
        self._is_vetted, self._empty_pool = True, None
        self.run(memory, frame)

    def record(
        self, addresses: Sequence[int], frame: Frame, recorder: Recorder
    ) -> Recording | None:
        """None if it is to be run this time."""
        # A library may plan, allocate or compile when it first meets a shape.
        is_cold = self._needs_warm_shape and frame.sizes not in self._warm_shapes
        if is_cold or not self.site.is_capturable:
            return None
        try:
            with recording.lock:
                self._pools.add(pool := recorder.get_pool())
                if self._is_collective:
                    return self._record_collective(addresses, frame, recorder, pool)
                return recorder.record(
                    lambda: self.enqueue(self.locate(addresses, frame), frame), pool
                )
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            # A library may need a run on each thread, to create its handle.
            if hasattr(self._warm_threads, "has_run"):
                self.give_up(_describe_failure(error))
            return None

    def _record_collective(
        self, addresses: Sequence[int], frame: Frame, recorder: Recorder, pool: Pool
    ) -> Recording:
        """All ranks must record alike, and their tensors move differently. So the collective is
        recorded once, on temporaries, and each later recording only copies around it."""
        site = self.site
        if recorder not in self.collectives:
            with recorder.using(pool):
                layouts = {x: x.layout.at(frame.sizes) for x in (*site.inputs, *site.results)}
                owners = {x: allocate(layout, x.device) for x, layout in layouts.items()}
            views = {x: view_address(y.data_ptr(), layouts[x], x.device) for x, y in owners.items()}
            self.collectives[recorder] = (
                recorder.record(lambda: self.enqueue(owners, frame), pool),
                views,
            )
        collective, temporaries = self.collectives[recorder]

        def enqueue() -> None:
            memory = {x: frame.get_whole(x, y) for x, y in self.locate(addresses, frame).items()}
            for storage in site.inputs:
                temporaries[storage].copy_(memory[storage])
            collective.replay(recorder.device)
            for storage in (*site.updated, *site.results):
                memory[storage].copy_(temporaries[storage])

        return recorder.record(enqueue, pool)

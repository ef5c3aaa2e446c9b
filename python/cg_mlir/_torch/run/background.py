"""Decides when a new shape is worth compiling, and compiles it while calls go on."""

import os
import threading
import time
from collections.abc import Callable, Hashable

import torch
from torch._dynamo.convert_frame import compile_lock

from cg_mlir._stats import counters

_REMEMBERED_SHAPES = 4096
_CALLS_TO_ADD, _CALLS_TO_REPLACE = 2, 64
"""A shape must recur to be compiled, and recur often to push another one out."""
_REST_FOR_WORK = 2
_QUIET_SECONDS = 0.5
"""After this long without a call, nothing is there to give way to."""


class Sightings:
    """How often the shapes that were seen last have run in PyTorch."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}
        self._lock = threading.Lock()

    def is_due(self, key: Hashable, has_room: bool) -> bool:
        """Counts one more call."""
        with self._lock:
            self._counts[hash(key)] = count = self._counts.pop(hash(key), 0) + 1
            if len(self._counts) > _REMEMBERED_SHAPES:
                del self._counts[next(iter(self._counts))]
        return count >= (_CALLS_TO_ADD if has_room else _CALLS_TO_REPLACE)

    def may_wait(self, key: Hashable) -> bool:
        return self._counts.get(hash(key), 0) >= 0

    def give_up(self, key: Hashable) -> None:
        """The shape could not be compiled in the background."""
        with self._lock:
            self._counts[hash(key)] = -1

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self._counts.pop(hash(key), None)


class _Worker(threading.Thread):
    def __init__(self, job: Callable[[], None]) -> None:
        super().__init__(target=job, name="cg compiler", daemon=False)
        self._calls, self._last_call, self._worked = 0, 0.0, 0.0

    def rest(self) -> None:
        calls, now = counters.launches + counters.fallbacks, time.monotonic()
        if calls != self._calls:
            self._calls, self._last_call = calls, now
        if now - self._last_call < _QUIET_SECONDS:
            time.sleep(_REST_FOR_WORK * (time.thread_time() - self._worked))
        self._worked = time.thread_time()


_starting = threading.Lock()
_worker: _Worker | None = None


def give_way() -> None:
    """Between the steps of a trace. Calls let go of the GIL at each op, and would hardly get it
    back from a worker that never rests."""
    if isinstance(thread := threading.current_thread(), _Worker):
        thread.rest()


def start_if_idle(prepare: Callable[[], Callable[[], None]]) -> None:
    """There is no queue, which would hold tensors: a shape that matters comes again."""
    global _worker
    with _starting:
        if not (_worker and _worker.is_alive()):
            _worker = _Worker(prepare())
            _worker.start()


def wait() -> None:
    if _worker:
        _worker.join()


def _start_child() -> None:
    compile_lock.release()
    # Dynamo reads CUDA's random state whenever it compiles, which raises in a child of a process
    # that has used CUDA. A loader's worker that calls a compiled function on CPU tensors is one.
    if torch.cuda._is_in_bad_fork() and torch.cuda.is_available():
        torch.compiler.set_stance("eager_on_recompile")


# A forked child has no other threads, so a compilation in one of them would never end there.
os.register_at_fork(
    before=compile_lock.acquire,
    after_in_parent=compile_lock.release,
    after_in_child=_start_child,
)

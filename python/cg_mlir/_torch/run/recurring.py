"""Finds the shapes that keep coming, and compiles static plans for them while calls go on."""

import threading
from collections.abc import Callable

from cg_mlir._torch.sizes import Sizes

CALLS_TO_RECUR = 128
_CALLS_TO_HALVE = 2048
"""Counts are halved this often, so a shape recurs only if it makes up over 3% of the calls."""

busy = threading.Lock()
"""Held while a static plan is being made."""


class ShapeCounts:
    """Threads may lose each other's counts, which only delays a plan."""

    def __init__(self) -> None:
        self._counts: dict[Sizes, int] = {}
        self._calls = 0

    def add(self, sizes: Sizes) -> bool:
        """Counts a call, and tells whether its shape recurs."""
        self._calls += 1
        if self._calls >= _CALLS_TO_HALVE:
            counts = self._counts.copy().items()
            self._calls, self._counts = 0, {each: n // 2 for each, n in counts if n > 1}
        self._counts[sizes] = count = self._counts.get(sizes, 0) + 1
        return count >= CALLS_TO_RECUR

    def forget(self, sizes: Sizes) -> None:
        self._counts.pop(sizes, None)


def start_if_idle(prepare: Callable[[], Callable[[], None] | None]) -> None:
    """Runs the job that `prepare` gives on a thread. There is no queue: a shape that matters comes
    again. The interpreter waits for that thread before it exits."""
    if not busy.acquire(blocking=False):
        return

    def work(job: Callable[[], None]) -> None:
        try:
            job()
        finally:
            busy.release()

    is_started = False
    try:
        if threading.main_thread().is_alive() and (job := prepare()):
            threading.Thread(target=work, args=(job,), name="cg compiler", daemon=False).start()
            is_started = True
    finally:
        if not is_started:
            busy.release()


def wait() -> None:
    with busy:
        pass

"""Counters for this process."""

import dataclasses


@dataclasses.dataclass(slots=True)
class Stats:
    launches: int = 0
    """Graphs launched, on a GPU or on the host device."""
    fallbacks: int = 0
    """Ops that PyTorch ran between graphs."""
    compilations: int = 0
    """Plans compiled."""
    cache_hits: int = 0
    """Plans taken from the disk cache."""


counters = Stats()


def stats() -> Stats:
    """The counters as they are now."""
    return dataclasses.replace(counters)

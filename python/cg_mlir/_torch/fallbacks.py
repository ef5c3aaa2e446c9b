"""What is said when something runs in PyTorch."""

import contextlib
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import torch
from torch import fx

from cg_mlir._errors import EarlierError, FallbackWarning, UnavailableError, UnsupportedError
from cg_mlir._torch import internals
from cg_mlir._torch.options import Options

SIZE_NEEDS_RUNNING = "only running it tells the size of its result"
KEEP_SIZES_FIXED = "Keep sizes fixed, with a mask and `torch.where`."

_TORCH = f"{Path(torch.__file__).parent}/"
_CG = f"{Path(__file__).parents[1]}/"
_announced: set[tuple[object, ...]] = set()


class Source(NamedTuple):
    file: str = "<unknown>"
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def is_in_torch(self) -> bool:
        return self.file.startswith(_TORCH)

    @property
    def is_users(self) -> bool:
        return not self.file.startswith((_TORCH, _CG, contextlib.__file__))


def find_source(node: fx.Node) -> Source | None:
    """The innermost line outside PyTorch and cg, or else the innermost in PyTorch."""
    frames = [Source(*frame) for frame in internals.get_frames(node)]
    own = [x for x in frames if x.is_users] or [x for x in frames if x.is_in_torch]
    return own[-1] if own else None


def find_caller() -> Source:
    """The line that called the compiled function, for nodes that have none of their own."""
    frames = (Source(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))
    return next((each for each in frames if each.is_users), Source())


class UntraceableError(Exception):
    """cg cannot follow the graph, so all of it must run in PyTorch."""

    def __init__(self, reason: str, source: Source | None = None) -> None:
        super().__init__(reason)
        self.source = source or find_caller()


def describe_failure(error: Exception, options: Options) -> str:
    """The reason to give for running a graph in PyTorch, since compiling it raised `error`. Raises
    that under `strict`, and if it is no failure of cg's own."""
    outside = EarlierError, UnavailableError, torch.OutOfMemoryError, MemoryError, Warning
    if options.strict or isinstance(error, outside):
        raise error
    return f"compiling it failed with {type(error).__name__}: {error}"


def announce(
    subject: str, reason: str, source: Source, options: Options, device: object = None
) -> None:
    """Raises under `strict`, and otherwise warns, once."""
    if options.observer:
        return options.observer.note_fallback(subject, reason, source)
    if options.strict:
        raise UnsupportedError(
            f"{source}: cg cannot compile {subject}: {reason}. Without `strict`, PyTorch runs it."
        ) from None
    if (subject, source, device) not in _announced:
        _announced.add((subject, source, device))
        message = f"{subject} at {source} runs in PyTorch, outside cg's graphs: {reason}"
        warnings.warn_explicit(message, FallbackWarning, source.file, source.line)


def forget_announcements() -> None:
    _announced.clear()

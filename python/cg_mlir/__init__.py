"""cg compiles tensor programs into CUDA graphs: `torch.compile(model, backend="cg")`."""

import sys
from importlib.metadata import version

from cg_mlir._errors import (
    CheckFailedError,
    CompileError,
    EarlierError,
    Error,
    FallbackWarning,
    UnavailableError,
    UnsupportedError,
)
from cg_mlir._stats import Stats, stats

__all__ = [
    "CheckFailedError",
    "CompileError",
    "EarlierError",
    "Error",
    "FallbackWarning",
    "Stats",
    "UnavailableError",
    "UnsupportedError",
    "stats",
    "synchronize",
]
__version__ = version("cg-mlir")


def synchronize() -> None:
    """Waits for every GPU that cg has used, and raises `CheckFailedError` if a check has failed."""
    # Importing it would import PyTorch, and unless it is imported there is nothing to wait for.
    if devices := sys.modules.get("cg_mlir._torch.devices"):
        devices.synchronize()

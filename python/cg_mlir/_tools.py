"""Entry points for the native tools."""

import os
import signal
import sys

from cg_mlir._native import PACKAGE


def _become(tool: str) -> None:
    # Python ignores this signal, and the tool would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(PACKAGE / "bin" / tool, [tool, *sys.argv[1:]])


def cg_opt() -> None:
    _become("cg-opt")


def cg_translate() -> None:
    _become("cg-translate")

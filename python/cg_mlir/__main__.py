"""`python -m cg_mlir`, with the commands `doctor`, `prefix` and `show`."""

import argparse
import signal
import sys
from pathlib import Path

from cg_mlir._doctor import examine
from cg_mlir._errors import Error
from cg_mlir._native import PACKAGE
from cg_mlir._show import show

parser = argparse.ArgumentParser(prog="python -m cg_mlir")
commands = parser.add_subparsers(dest="command", required=True)
commands.add_parser("doctor", help="print what cg depends on, and run a small graph")
commands.add_parser("prefix", help="print the folder to give CMake in CMAKE_PREFIX_PATH")
showing = commands.add_parser("show", help="print a plan's entries, sizes, kernels and weights")
showing.add_argument("plan", type=Path)
arguments = parser.parse_args()
if arguments.command == "prefix":
    print(PACKAGE)
elif arguments.command == "show":
    # A reader such as `head` may stop early.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        print(show(arguments.plan))
    except Error as error:
        sys.exit(f"error: {error}")
else:
    sys.exit(0 if examine() else 1)

"""`python -m cg_mlir doctor` and `python -m cg_mlir prefix`."""

import argparse
import sys

from cg_mlir._doctor import examine
from cg_mlir._native import PACKAGE

parser = argparse.ArgumentParser(prog="python -m cg_mlir")
commands = parser.add_subparsers(dest="command", required=True)
commands.add_parser("doctor", help="print what cg depends on, and run a small graph")
commands.add_parser("prefix", help="print the folder to give CMake in CMAKE_PREFIX_PATH")
if parser.parse_args().command == "prefix":
    print(PACKAGE)
else:
    sys.exit(0 if examine() else 1)

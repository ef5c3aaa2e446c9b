"""`python -m cg_mlir doctor`."""

import argparse
import sys

from cg_mlir._doctor import examine

parser = argparse.ArgumentParser(prog="python -m cg_mlir")
commands = parser.add_subparsers(dest="command", required=True)
commands.add_parser("doctor", help="print what cg depends on, and run a small graph")
parser.parse_args()
sys.exit(0 if examine() else 1)

"""cg compiles tensor programs into CUDA graphs."""

from importlib.metadata import version

__version__ = version("cg-mlir")

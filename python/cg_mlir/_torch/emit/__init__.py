"""Writes recorded ops as MLIR."""

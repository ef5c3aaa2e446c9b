"""`cg_mlir.explain` and `cg_mlir.export`, which compile a call without running it."""

# ruff: noqa: F821 (lit defines `config`)
import os
from pathlib import Path

import lit.formats

tests = Path(__file__).parent
build = tests.parent / "build"

config.name = "cg"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["models", "programs", "pytorch"]
config.test_source_root = str(tests)
config.test_exec_root = str(build / "test")
config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), "/usr/lib/llvm-22/bin", os.environ["PATH"]]
)
config.substitutions += [("%models", str(tests / "models")), ("%programs", str(tests / "programs"))]

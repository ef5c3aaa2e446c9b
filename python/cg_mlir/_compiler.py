"""Compiles IR to a plan."""

import ctypes
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from cg_mlir import _native
from cg_mlir._runtime import Device, Plan


class CompileError(_native.Error):
    """Holds the compiler's diagnostics."""


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    source_ops: int
    diagnostics: str


def compile_file(source: Path, device: Device, options: str = "") -> Compiled:
    """Runs the whole pipeline, generating code for `device` alone."""
    target = f"chip={device.chip} host=false" if device.chip else "ptx=false"
    messages: list[bytes] = []
    source_ops = ctypes.c_size_t()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "plan.cg"
        failed = _native.compiler().cg_compile(
            os.fsencode(source),
            f"{target} {options}".strip().encode(),
            os.fsencode(path),
            ctypes.byref(source_ops),
            _native.TextCallback(
                lambda text, size, _: messages.append(ctypes.string_at(text, size))
            ),
            None,
        )
        diagnostics = b"".join(messages).decode(errors="replace").rstrip()
        if failed:
            raise CompileError(diagnostics)
        # The plan is mapped, so it outlives its file.
        return Compiled(Plan(path), source_ops.value, diagnostics)

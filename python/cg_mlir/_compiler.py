"""Compiles IR to a plan."""

import ctypes
import os
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cg_mlir import _native
from cg_mlir._errors import CompileError
from cg_mlir._runtime import Device, Plan


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    source_ops: int
    diagnostics: str


def _compile(source: Path, device: Device, options: str, path: Path) -> tuple[int, str]:
    """Runs the whole pipeline, generating code for `device` alone."""
    target = f"chip={device.chip} host=false" if device.chip else "ptx=false"
    messages: list[bytes] = []
    source_ops = ctypes.c_size_t()
    failed = _native.compiler().cg_compile(
        os.fsencode(source),
        f"{target} {options}".strip().encode(),
        os.fsencode(path),
        ctypes.byref(source_ops),
        _native.TextCallback(lambda text, size, _: messages.append(ctypes.string_at(text, size))),
        None,
    )
    diagnostics = b"".join(messages).decode(errors="replace").rstrip()
    if failed:
        raise CompileError(diagnostics)
    return source_ops.value, diagnostics


def compile_file(source: Path, device: Device, options: str = "") -> Compiled:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "plan.cg"
        source_ops, diagnostics = _compile(source, device, options, path)
        # The plan is mapped, so it outlives its file.
        return Compiled(Plan(path), source_ops, diagnostics)


def compile_to_bytes(source: Path, device: Device) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "plan.cg"
        _compile(source, device, "", path)
        return path.read_bytes()


@cache
def aten_signatures() -> dict[str, str]:
    """For each ATen overload that has a lowering, a letter for each argument."""
    signatures: dict[str, str] = {}

    def note(callee: bytes, signature: bytes, _user: object) -> None:
        signatures[callee.decode()] = signature.decode().replace("?", "")

    _native.compiler().cg_list_aten_callees(_native.CalleeCallback(note), None)
    return signatures


def find_aten_refusals(source: Path) -> dict[int, str]:
    """Why calls cannot be lowered, by their numbers in the file."""
    refusals: dict[int, str] = {}

    def note(call: int, reason: bytes, _user: object) -> None:
        refusals[call] = reason.decode()

    _native.compiler().cg_find_aten_refusals(
        os.fsencode(source), _native.RefusalCallback(note), None
    )
    return refusals

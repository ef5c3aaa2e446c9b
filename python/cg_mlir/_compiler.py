"""Calls the compiler library."""

import ctypes
import json
import os
import shlex
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from cg_mlir import _native
from cg_mlir._errors import CompileError
from cg_mlir._runtime import Device, Plan


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    source_ops: int
    diagnostics: str


def get_chip_options(device: Device, is_portable: bool = True) -> str:
    """The pipeline's options that tune a plan for a GPU. A portable one also runs on newer GPUs."""
    suffix = "a" if device.chip == "sm_90" and not is_portable else ""
    return f"chip={device.chip}{suffix} multiprocessors={device.multiprocessors}"


def get_target(device: Device) -> str:
    """The pipeline's options for code that runs only on `device`."""
    return f"{get_chip_options(device, False)} host=false" if device.chip else "ptx=false"


def run_compiler(
    source: Path,
    options: str,
    output: Path,
    *,
    dump: Path | None = None,
    is_report: bool = False,
    weights: Sequence[_native.Weight] = (),
    note_alternative: Callable[[str], object] = str,
) -> tuple[int, str]:
    """Gives the source's number of ops, and the diagnostics. `weights` are the arguments that the
    plan is to hold. `note_alternative` gets those that would change the plan."""
    messages: list[bytes] = []
    source_ops = ctypes.c_size_t()
    job = _native.Job(
        *map(os.fsencode, (source, output, options, dump or "")),
        is_report,
        (_native.Weight * len(weights))(*weights),
        len(weights),
        _native.TextCallback(
            lambda x, size, _: note_alternative(ctypes.string_at(x, size).decode())
        ),
    )
    failed = _native.compiler().cg_compile(
        job,
        source_ops,
        _native.TextCallback(lambda text, size, _: messages.append(ctypes.string_at(text, size))),
        None,
    )
    diagnostics = b"".join(messages).decode(errors="replace").rstrip()
    if failed:
        raise CompileError(diagnostics)
    return source_ops.value, diagnostics


def link(
    entries: Sequence[_native.Entry], tensors: Sequence[_native.NamedTensor], output: Path
) -> None:
    messages: list[bytes] = []
    if _native.compiler().cg_link(
        (_native.Entry * len(entries))(*entries),
        len(entries),
        (_native.NamedTensor * len(tensors))(*tensors),
        len(tensors),
        os.fsencode(output),
        _native.TextCallback(lambda text, size, _: messages.append(ctypes.string_at(text, size))),
    ):
        raise CompileError(b"".join(messages).decode(errors="replace"))


@contextmanager
def _scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "output"


def compile_file(
    source: Path, device: Device, options: str = "", dump: Path | None = None
) -> Compiled:
    with _scratch_file() as path:
        options = f"{get_target(device)} {options}".strip()
        source_ops, diagnostics = run_compiler(source, options, path, dump=dump)
        # The plan is mapped, so it outlives its file.
        return Compiled(Plan(path), source_ops, diagnostics)


def compile_to_bytes(source: Path, options: str, dump: Path | None) -> tuple[bytes, list[str]]:
    """Also gives the alternatives that would change the plan, those with the most places first."""
    offered: list[str] = []
    with _scratch_file() as path:
        run_compiler(source, options, path, dump=dump, note_alternative=offered.append)
        return path.read_bytes(), [name for name, _ in Counter(sorted(offered)).most_common()]


def compile_to_report(source: Path, options: str) -> Any:
    """include/cg/Target/Report.h describes the result."""
    with _scratch_file() as path:
        run_compiler(source, f"{options} remarks=true", path, is_report=True)
        return json.loads(path.read_bytes())


def leave_reproducer(source: Path, options: str) -> str:
    """Keeps a copy of `source`, and gives the command that compiles it."""
    copy = shutil.copy(source, tempfile.mkdtemp(prefix="cg-reproducer-"))
    command = shlex.join(["cg-opt", str(copy), f"--cg-pipeline={options}"])
    return f"{command} | cg-translate --cg-to-plan -o {os.devnull}"


@contextmanager
def showing_progress(activity: str) -> Iterator[Callable[[str], None]]:
    """Tells a terminal of a task that takes long. Gives a function that changes the activity."""
    compiler = _native.compiler()
    compiler.cg_begin_task(activity.encode())
    try:
        yield lambda activity: compiler.cg_show_progress(activity.encode())
    finally:
        compiler.cg_end_task()


class Parameter(NamedTuple):
    """lib/Import/Aten/Signature.h lists the kinds. A final `...` is one, without a name."""

    kind: str
    name: str

    @property
    def needs_constant(self) -> bool:
        return self.kind not in ("Operand", "Condition", "any", "...")


@cache
def aten_signatures() -> dict[str, list[Parameter]]:
    """The parameters of each ATen overload that has a lowering."""
    signatures: dict[str, list[Parameter]] = {}

    def note(callee: bytes, signature: bytes, _user: object) -> None:
        items = signature.decode().replace("?", "").split(", ")
        signatures[callee.decode()] = [Parameter(*item.partition(" ")[::2]) for item in items]

    _native.compiler().cg_list_aten_callees(_native.CalleeCallback(note), None)
    return signatures


class CudnnOperation(IntEnum):
    """As in include/cg/Analysis/Cudnn.h."""

    ATTENTION = 0
    TRAINING_ATTENTION = 1
    CONVOLUTION = 2
    CONVOLUTION_GRADIENT = 3


@cache
def get_cudnn_limits(operation: CudnnOperation) -> dict[str, range]:
    """The values that cuDNN takes for each quantity. A minimum is a multiple of its step."""
    limits: dict[str, range] = {}

    def note(quantity: bytes, low: int, high: int, multiple: int, _user: object) -> None:
        limits[quantity.decode()] = range(low, high + 1, multiple)

    _native.compiler().cg_list_cudnn_limits(operation, _native.LimitCallback(note), None)
    return limits


def find_aten_refusals(source: Path) -> dict[int, str]:
    """Why calls cannot be lowered, by their numbers in the file."""
    refusals: dict[int, str] = {}

    def note(call: int, reason: bytes, _user: object) -> None:
        refusals[call] = reason.decode()

    _native.compiler().cg_find_aten_refusals(
        os.fsencode(source), _native.RefusalCallback(note), None
    )
    return refusals

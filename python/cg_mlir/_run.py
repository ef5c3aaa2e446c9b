"""cg-run: compiles or loads a model, and runs it once on NumPy files."""

import argparse
import io
import sys
from contextlib import ExitStack
from pathlib import Path

import ml_dtypes
import numpy as np

from cg_mlir import _arrays
from cg_mlir._bindings import Role, get_bindings
from cg_mlir._compiler import compile_file
from cg_mlir._errors import CompileError, Error, UnavailableError
from cg_mlir._files import replacing, resolve_target
from cg_mlir._runtime import PLAN_MAGIC, Device, Plan, Program


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cg-run", description="Runs a model once on NumPy files.")
    add = parser.add_argument
    add("file", type=Path, help="a .mlir file, or a plan from cg-translate --cg-to-plan")
    add(
        "--input",
        type=Path,
        action="append",
        default=[],
        metavar="X.npy",
        help="one for each argument",
    )
    add(
        "--output",
        type=Path,
        action="append",
        default=[],
        metavar="Y.npy",
        help="one for each result; without any, results are printed",
    )
    add("--device", choices=["host", "cuda"], help="default: cuda if there is a usable GPU")
    add("--entry", metavar="NAME", help="the function to run, if the file has several")
    add("--tf32", action="store_true", help="let libraries round f32 inputs to TensorFloat-32")
    add(
        "--check",
        type=int,
        nargs="?",
        const=0,
        metavar="SEED",
        help="use the host device's checking mode",
    )
    add("--dump", type=Path, metavar="FOLDER", help="write the IR after each phase")
    add("--debug", action="store_true", help="run node by node, and name the one that fails")
    add(
        "--stats",
        action="store_true",
        help="print the numbers of ops, nodes and launches, and the pool's size",
    )
    arguments = parser.parse_args()
    if arguments.check is not None and arguments.device == "cuda":
        parser.error("--check runs on the host device")
    return arguments


def _open_device(name: str | None, checking_seed: int | None) -> Device:
    if name == "host" or checking_seed is not None:
        return Device.host(checking_seed)
    try:
        return Device.cuda()
    except UnavailableError as error:
        if name == "cuda":
            raise
        print(f"cg-run: using the host device, since {error}", file=sys.stderr)
        return Device.host()


def _load_input(path: Path) -> _arrays.Array:
    with path.open("rb") as file:
        try:
            return np.lib.format.read_array(file)
        except (ValueError, MemoryError) as error:
            raise Error(f"{path} is not a valid .npy file: {error}") from error


def _save_outputs(paths: list[Path], arrays: list[_arrays.Array]) -> None:
    """Writes all the files aside first, so that a failure changes none."""
    with ExitStack() as cleanup:
        for path, array in zip(paths, arrays, strict=True):
            contents = io.BytesIO()
            np.save(
                contents,
                array.astype(
                    np.float32 if array.dtype == ml_dtypes.bfloat16 else array.dtype, order="C"
                ),
            )
            cleanup.enter_context(replacing(path)).write_bytes(contents.getbuffer())


def _check_outputs(plan: Plan, paths: list[Path]) -> None:
    count = sum(binding.role != Role.INPUT for binding in get_bindings(plan))
    if paths and len(paths) != count:
        raise Error(f"the model gives {count} result(s), and got {len(paths)} --output")
    targets = list(map(resolve_target, paths))
    for path, target in zip(paths, targets, strict=True):
        if targets.count(target) > 1 and not target.is_char_device():
            raise Error(f"{path} is given for two results")


def _get_options(arguments: argparse.Namespace, inputs: list[_arrays.Array]) -> str:
    shapes = ",".join("x".join(map(str, each.shape)) or "scalar" for each in inputs)
    options = {
        "tf32": arguments.tf32,
        "shapes": shapes,
        "entry": arguments.entry and f'"{arguments.entry}"',
    }
    return " ".join(f"{name}={value}" for name, value in options.items() if value)


def _run(arguments: argparse.Namespace) -> None:
    inputs = [_load_input(path) for path in arguments.input]
    device = _open_device(arguments.device, arguments.check)
    with arguments.file.open("rb") as file:
        is_plan = arguments.file.suffix == ".cg" or file.peek().startswith(PLAN_MAGIC)
    stats: dict[str, object] = {"device": f"cuda ({device.chip})" if device.chip else "host"}
    if is_plan:
        if arguments.tf32 or arguments.entry or arguments.dump:
            raise Error(
                "--tf32, --entry and --dump cannot change a plan; give them when compiling it"
            )
        plan = Plan(arguments.file)
    else:
        compiled = compile_file(
            arguments.file, device, _get_options(arguments, inputs), arguments.dump
        )
        plan, stats["ops in"] = compiled.plan, compiled.source_ops
        if compiled.diagnostics:
            print(compiled.diagnostics, file=sys.stderr)

    _check_outputs(plan, arguments.output)
    storages = _arrays.prepare(plan, inputs, [str(path) for path in arguments.input])
    program = Program(plan, device, arguments.debug)
    results = _arrays.call(program, storages)
    if arguments.output:
        _save_outputs(arguments.output, results)
    else:
        print(*results, sep="\n")
    if arguments.stats:
        info = plan.info
        stats["nodes out"] = (
            f"{info.node_count} ({info.cublas_node_count} cuBLASLt, {info.cudnn_node_count} cuDNN)"
        )
        stats["graph launches"] = program.stats.launches
        stats["pool size"] = f"{info.pool_size} bytes" if info.pool_size >= 0 else "symbolic"
        print(*(f"{name}: {value}" for name, value in stats.items()), sep="\n")


def main() -> None:
    try:
        _run(_parse_arguments())
    except CompileError as error:
        sys.exit(str(error))
    except (Error, MemoryError) as error:
        sys.exit(f"cg-run: error: {error}")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        sys.exit(f"cg-run: error: {cause}")

"""cg-run: compiles or loads a model, and runs it once on NumPy files."""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from cg_mlir import _array_files, _arrays
from cg_mlir._bindings import Role, get_bindings
from cg_mlir._compiler import compile_file
from cg_mlir._errors import CompileError, Error, UnavailableError
from cg_mlir._runtime import PLAN_MAGIC, Device, Plan, Program


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cg-run", description="Runs a model once on NumPy files.")
    add = parser.add_argument
    add("file", type=Path, help="a .mlir file or a plan; - is standard input")
    add(
        "--input",
        type=Path,
        action="append",
        default=[],
        metavar="X.npy",
        help="one for each argument, or a .npz file with several; - is standard input",
    )
    add(
        "--output",
        type=Path,
        action="append",
        default=[],
        metavar="Y.npy",
        help="one for each result, or a .npz file for all; without any, results are printed",
    )
    add("--device", choices=["host", "cuda"], help="default: cuda if there is a usable GPU")
    add("--entry", metavar="NAME", help="the function or entry to run, if the file has several")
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
    if [arguments.file, *arguments.input].count(_array_files.STANDARD) > 1:
        parser.error("standard input can be read only once")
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


def _keep_if_pipe(path: Path, cleanup: ExitStack) -> Path:
    """A model is read more than once."""
    if path != _array_files.STANDARD and not path.is_fifo():
        return path
    copy = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "piped"
    copy.write_bytes(_array_files.read_bytes(path))
    return copy


def _open_entry(arguments: argparse.Namespace) -> Plan:
    if arguments.tf32 or arguments.dump:
        raise Error("--tf32 and --dump cannot change a plan; give them when compiling it")
    plan = Plan(arguments.file)
    if arguments.entry is None and len(plan.entry_names) > 1:
        raise Error(f"{arguments.file}: give --entry, with one of: {', '.join(plan.entry_names)}")
    return plan if arguments.entry is None else Plan(plan, arguments.entry)


def _get_options(arguments: argparse.Namespace, inputs: list[_arrays.Array]) -> str:
    shapes = ",".join("x".join(map(str, each.shape)) or "scalar" for each in inputs)
    options = {
        "tf32": arguments.tf32,
        "shapes": shapes,
        "entry": arguments.entry and f'"{arguments.entry}"',
    }
    return " ".join(f"{name}={value}" for name, value in options.items() if value)


def _run(arguments: argparse.Namespace) -> None:
    named = [each for path in arguments.input for each in _array_files.read(path)]
    names, inputs = [name for name, _ in named], [array for _, array in named]
    device = _open_device(arguments.device, arguments.check)
    with arguments.file.open("rb") as file:
        is_plan = arguments.file.suffix == ".cg" or file.peek().startswith(PLAN_MAGIC)
    stats: dict[str, object] = {"device": f"cuda ({device.chip})" if device.chip else "host"}
    if is_plan:
        plan = _open_entry(arguments)
    else:
        compiled = compile_file(
            arguments.file, device, _get_options(arguments, inputs), arguments.dump
        )
        plan, stats["ops in"] = compiled.plan, compiled.source_ops
        if compiled.diagnostics:
            print(compiled.diagnostics, file=sys.stderr)

    bindings = get_bindings(plan)
    _array_files.check_outputs(arguments.output, sum(x.role != Role.INPUT for x in bindings))
    dtypes = [each.dtype for each in bindings if each.role != Role.OUTPUT]
    inputs[: len(dtypes)] = map(_array_files.convert, inputs, dtypes, names)
    storages = _arrays.prepare(plan, inputs, names)
    program = Program(plan, device, arguments.debug)
    results = _arrays.call(program, storages)
    if arguments.output:
        _array_files.write(arguments.output, results)
    else:
        print(*results, sep="\n")
    if arguments.stats:
        info = plan.info
        report = sys.stderr if _array_files.STANDARD in arguments.output else sys.stdout
        stats["nodes out"] = (
            f"{info.node_count} ({info.cublas_node_count} cuBLASLt, {info.cudnn_node_count} cuDNN)"
        )
        stats["graph launches"] = program.stats.launches
        stats["pool size"] = f"{info.pool_size} bytes" if info.pool_size >= 0 else "symbolic"
        print(*(f"{name}: {value}" for name, value in stats.items()), sep="\n", file=report)


def main() -> None:
    try:
        with ExitStack() as cleanup:
            arguments = _parse_arguments()
            arguments.file = _keep_if_pipe(arguments.file, cleanup)
            _run(arguments)
    except CompileError as error:
        sys.exit(str(error))
    except (Error, MemoryError) as error:
        sys.exit(f"cg-run: error: {error}")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        sys.exit(f"cg-run: error: {cause}")

"""The NumPy files of cg-run. "-" stands for standard input or output."""

import io
import sys
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import ml_dtypes
import numpy as np

from cg_mlir._arrays import Array
from cg_mlir._errors import Error
from cg_mlir._files import replacing, resolve_target

STANDARD = Path("-")
_ZIP_MAGIC = b"PK"


def read_bytes(path: Path) -> bytes:
    return sys.stdin.buffer.read() if path == STANDARD else path.read_bytes()


def read(path: Path) -> list[tuple[str, Array]]:
    """The array of a `.npy` file, or those of a `.npz` file in order, each with a name."""
    contents = io.BytesIO(read_bytes(path))
    is_archive = contents.getvalue().startswith(_ZIP_MAGIC)
    try:
        if is_archive:
            with zipfile.ZipFile(contents) as archive:
                return [
                    (
                        f"{path}[{name.removesuffix('.npy')}]",
                        np.lib.format.read_array(archive.open(name)),
                    )
                    for name in archive.namelist()
                ]
        return [(str(path), np.lib.format.read_array(contents))]
    except (ValueError, MemoryError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        kind = ".npz" if is_archive else ".npy"
        raise Error(f"{path} is not a valid {kind} file: {error}") from error


def convert(array: Array, dtype: str, name: str) -> Array:
    """From what NumPy makes by default: float64, and integers of any width."""
    wanted = np.dtype(dtype)
    is_float = wanted.kind == "f" or wanted == ml_dtypes.bfloat16
    if array.itemsize == wanted.itemsize or not (
        {array.dtype.kind, wanted.kind} <= {"i", "u"}
        or (array.dtype.name == "float64" and is_float)
        or (array.dtype.name == "complex128" and wanted.kind == "c")
    ):
        return array
    with np.errstate(over="ignore"):
        result = array.astype(wanted)
    lost = result != array if wanted.kind in "iu" else np.isfinite(array) & ~np.isfinite(result)
    if lost.any():
        raise Error(f"{name} holds {array[lost].flat[0]}, which does not fit the model's {wanted}")
    return result


def _takes_all(paths: Sequence[Path], count: int) -> bool:
    return len(paths) == 1 and (paths[0].suffix == ".npz" or (paths[0] == STANDARD and count != 1))


def check_outputs(paths: Sequence[Path], count: int) -> None:
    if paths and len(paths) != count and not _takes_all(paths, count):
        raise Error(f"the model gives {count} result(s), and got {len(paths)} --output")
    targets = list(map(resolve_target, paths))
    for path, target in zip(paths, targets, strict=True):
        if targets.count(target) > 1 and not target.is_char_device():
            raise Error(f"{path} is given for two results")


def write(paths: Sequence[Path], arrays: Sequence[Array]) -> None:
    """Writes all the files aside first, so that a failure changes none."""
    arrays = [
        x.astype(np.float32 if x.dtype == ml_dtypes.bfloat16 else x.dtype, "C") for x in arrays
    ]
    groups = [arrays] if _takes_all(paths, len(arrays)) else [[each] for each in arrays]
    with ExitStack() as cleanup:
        for path, group in zip(paths, groups, strict=True):
            contents = io.BytesIO()
            if len(group) != 1 or path.suffix == ".npz":
                np.savez(contents, *group)
            else:
                np.save(contents, group[0])
            if path == STANDARD:
                sys.stdout.buffer.write(contents.getbuffer())
            else:
                cleanup.enter_context(replacing(path)).write_bytes(contents.getbuffer())

"""Writes files whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cg_mlir._errors import Error

PathLike = str | os.PathLike[str]


def resolve_target(path: PathLike) -> Path:
    """The file that `path` names, which must be one that could be written."""
    target = Path(path).resolve()
    if not target.parent.is_dir() or target.is_dir():
        raise Error(f"cannot write {path}: it is a folder, or its folder does not exist")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Gives a path to write. Unless the block raises, that file then takes the place of `path`."""
    target = resolve_target(path)
    if target.exists() and not target.is_file():
        yield target
        return
    try:
        scratch = tempfile.TemporaryDirectory(dir=target.parent)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
    with scratch as folder:
        yield Path(folder) / target.name
        (Path(folder) / target.name).replace(target)

"""The disk cache, with its entries also in what `torch.compiler.save_cache_artifacts` gives.

PyTorch can load only kinds of artifact that are registered, and a fresh process may not have
imported cg yet. So these travel as Inductor's "autotune" kind, whose loading just writes a file.
"""

import contextlib
from pathlib import Path

from torch._inductor.runtime.cache_dir_utils import cache_dir
from torch.compiler._cache import CacheArtifactManager

from cg_mlir import _cache


class _Artifact:
    """It is read when it is saved, so that no plan stays in memory for a call that may not come."""

    def __init__(self, key: bytes) -> None:
        self.key, self._cache_key = _get_name(key), key

    @staticmethod
    def type() -> str:
        return "autotune"

    @property
    def content(self) -> bytes:
        return _find(self._cache_key) or b""


def _get_name(key: bytes) -> str:
    return f"cg/{key.decode()}"


def _find(key: bytes) -> bytes | None:
    if (value := _cache.load(key)) is not None:
        return value
    with contextlib.suppress(OSError):
        return Path(cache_dir(), _get_name(key)).read_bytes() or None
    return None


def _record(key: bytes) -> None:
    if key not in (seen := CacheArtifactManager._seen_artifacts):  # type: ignore[comparison-overlap]
        seen.add(key)  # type: ignore[arg-type]
        CacheArtifactManager._new_cache_artifacts["autotune"].append(_Artifact(key))  # type: ignore[arg-type]


def load(key: bytes) -> bytes | None:
    if (value := _find(key)) is not None:
        _record(key)
    return value


def store(key: bytes, value: bytes) -> None:
    _cache.store(key, value)
    _record(key)

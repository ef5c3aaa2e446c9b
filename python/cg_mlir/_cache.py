"""The runtime's disk cache, with keys that cover this build of cg."""

import ctypes
import hashlib
from functools import cache

from cg_mlir import _native

BUILD_ID_BYTES = 4096
"""The linker's hash of a whole library lies within its first page."""


@cache
def _describe_build() -> bytes:
    """Differs for any other compiler or front end, whatever its version number says."""
    with (_native.PACKAGE / "lib" / "libcg_compiler.so").open("rb") as compiler:
        digest = hashlib.sha256(compiler.read(BUILD_ID_BYTES))
    for source in sorted(_native.PACKAGE.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()


def make_key(*parts: object) -> bytes:
    """The `repr` of the parts must tell all that the value depends on."""
    return hashlib.sha256(_describe_build() + ascii(parts).encode()).hexdigest().encode()


def load(key: bytes) -> bytes | None:
    value, size = ctypes.c_void_p(), ctypes.c_size_t()
    _native.runtime().cg_cache_load(key, ctypes.byref(value), ctypes.byref(size))
    return ctypes.string_at(value, size.value) if value else None


def store(key: bytes, value: bytes) -> None:
    _native.runtime().cg_cache_store(key, value, len(value))

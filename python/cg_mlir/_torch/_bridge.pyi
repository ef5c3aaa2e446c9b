from collections.abc import Callable
from typing import TypeAlias

Call: TypeAlias = tuple[int, tuple[tuple[int, Callable[[], object]], ...], bytes]
"""A program; the slots to fill, each with its allocator; and two int64 for each binding, a slot
and a byte offset from its tensor."""

def bind(tensor_type: type, parameter_type: type, offset: int, libtorch: bytes, /) -> None:
    """`offset` is where a tensor's Python object holds its `at::Tensor`."""

def describe(arguments: tuple[object, ...], written: bytes, /) -> bytes:
    """Equal for tensors of equal types, devices, layouts and alignments, that overlap alike."""

def find_overlaps(arguments: tuple[object, ...], written: bytes, /) -> list[tuple[int, int, int]]:
    """For each tensor in a group that overlaps and has a written member: its number, the number
    of the group's lowest, and the bytes from that one to it."""

def launch(call: Call, slots: list[object], stream: int, /) -> int:
    """For tensors whose layouts the caller has checked. Returns the status."""

def launch_if_described(
    call: Call,
    slots: list[object],
    stream: int,
    arguments: tuple[object, ...],
    written: bytes,
    key: bytes,
    /,
) -> int | None:
    """Does nothing unless `describe` would give `key`. `slots` holds those after the arguments."""

def poll(device: int, /) -> int: ...

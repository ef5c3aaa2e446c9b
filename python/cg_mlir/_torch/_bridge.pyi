from collections.abc import Callable
from typing import TypeAlias

Call: TypeAlias = tuple[int, tuple[tuple[int, Callable[..., object]], ...], bytes, int]
"""A program; the slots to fill, each with its allocator; two int64 for each binding, a slot and a
byte offset from its tensor; and the number of symbols."""
Dimensions: TypeAlias = tuple[tuple[tuple[object, ...], ...], tuple[int, ...]]
"""The arguments of each allocator, and integers: the symbols' values, and then the offsets that
vary. An offset of -n in a `Call` stands for the nth of these integers."""

def bind(tensor_type: type, parameter_type: type, offset: int, libtorch: bytes, /) -> None:
    """`offset` is where a tensor's Python object holds its `at::Tensor`."""

def describe(
    arguments: tuple[object, ...], written: bytes, varying: bytes, /
) -> tuple[bytes, tuple[int, ...]]:
    """A key that is equal for tensors of equal types, devices, layouts and alignments, that overlap
    alike. It leaves out the integers of the `varying` arguments, which follow: a tensor's sizes and
    then its strides, or an `int`'s value."""

def find_overlaps(arguments: tuple[object, ...], written: bytes, /) -> list[tuple[int, int, int]]:
    """For each tensor in a group that overlaps and has a written member: its number, the number
    of the group's lowest, and the bytes from that one to it."""

def launch(call: Call, dimensions: Dimensions, slots: list[object], stream: int, /) -> int:
    """For tensors whose layouts the caller has checked. Returns the status."""

def launch_if_described(
    call: Call,
    dimensions: Dimensions,
    slots: list[object],
    stream: int,
    arguments: tuple[object, ...],
    expected: tuple[bytes, bytes, bytes, bytes],
    /,
) -> int | None:
    """`expected` has `written`, `varying`, and what `describe` must give, with the integers as
    int64. Otherwise this does nothing. `slots` holds those after the arguments."""

def poll(device: int, /) -> int: ...

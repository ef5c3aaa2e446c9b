from collections.abc import Callable

def bind(tensor_type: type, parameter_type: type, offset: int, libtorch: bytes, /) -> None:
    """`offset` is where a tensor's Python object holds its `at::Tensor`."""

def describe(arguments: tuple[object, ...], written: bytes, /) -> bytes:
    """Equal for tensors of equal types, devices, layouts and alignments, that overlap alike."""

def find_overlaps(arguments: tuple[object, ...], written: bytes, /) -> list[tuple[int, int, int]]:
    """For each tensor in a group that overlaps and has a written member: its number, the number
    of the group's lowest, and the bytes from that one to it."""

def launch(
    program: int,
    slots: list[object],
    allocators: tuple[tuple[int, Callable[[], object]], ...],
    places: bytes,
    stream: int,
    /,
) -> int:
    """Fills the slot of each allocator. Then binds each of `places`, two int64: a slot, and a byte
    offset from its tensor, whose layout the caller has checked. Returns the status."""

def poll(device: int, /) -> int: ...

def bind(tensor_type: type, offset: int, libtorch: bytes, /) -> None:
    """`offset` is where a tensor's Python object holds its `at::Tensor`."""

def describe(arguments: list[object], written: bytes, /) -> bytes:
    """Equal for tensors of equal types, devices, layouts and alignments, that overlap alike."""

def find_overlaps(arguments: list[object], written: bytes, /) -> list[tuple[int, int, int]]:
    """For each tensor in a group that overlaps and has a written member: its number, the number
    of the group's lowest, and the bytes from that one to it."""

def launch(
    program: int, plan: int, values: list[object], slots: tuple[int, ...], stream: int, /
) -> int:
    """Binds the tensor in each slot, whose layout the caller has checked. Returns the status."""

def poll(device: int, /) -> int: ...

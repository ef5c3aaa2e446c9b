"""A traced program. Every tensor is a view of a storage, so aliasing and mutation are explicit."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch.utils._pytree import tree_leaves

from cg_mlir._torch.dtypes import get_carrier
from cg_mlir._torch.fallbacks import Source
from cg_mlir._torch.sizes import Extent, evaluate, find_symbols
from cg_mlir._torch.trace.domain import Domain
from cg_mlir._torch.trace.libraries import CudnnUse


class Layout(NamedTuple):
    """Strides and the offset count elements. Each number is an `int`, or a `Size` that varies."""

    dtype: torch.dtype
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any = 0
    is_conj: bool = False
    is_neg: bool = False
    """These two are PyTorch's bits: the values are the conjugates or negatives of the memory's."""

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Self:
        place = tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
        return cls(tensor.dtype, *place, tensor.is_conj(), tensor.is_neg())

    @classmethod
    def flat(cls, dtype: torch.dtype, size: Extent) -> Self:
        return cls(dtype, (size,), (1,))

    def at(self, values: Sequence[Any]) -> Self:
        """With these values for the symbols."""
        if not values:
            return self
        return type(self)(
            self.dtype,
            tuple([evaluate(each, values) for each in self.shape]),
            tuple([evaluate(each, values) for each in self.strides]),
            evaluate(self.offset, values),
            *self[4:],
        )

    @property
    def symbols(self) -> set[int]:
        return find_symbols((*self.shape, *self.strides, self.offset))

    @property
    def plain(self) -> Self:
        """The memory as it is."""
        return self._replace(is_conj=False, is_neg=False)

    @property
    def carrier(self) -> Self:
        """The memory in a dtype that the compiler has. Complex numbers gain a last axis of two."""
        layout = self.plain._replace(dtype=get_carrier(self.dtype))
        if not self.dtype.is_complex:
            return layout
        strides = *(2 * stride for stride in self.strides), 1
        return layout._replace(shape=(*self.shape, 2), strides=strides, offset=2 * self.offset)

    @property
    def nbytes(self) -> Any:
        return self.size * self.dtype.itemsize

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def is_empty(self) -> bool:
        """The trace guards that a size which varies is not zero."""
        return 0 in self.shape

    @property
    def span(self) -> Any:
        """The elements from the first to the last."""
        steps = zip(self.shape, self.strides, strict=True)
        return 0 if self.is_empty else 1 + sum((size - 1) * stride for size, stride in steps)

    @property
    def is_dense(self) -> bool:
        """For sizes that vary, only if their forms show it."""
        axes = [axis for axis in zip(self.strides, self.shape, strict=True) if axis[1] != 1]
        sizes, expected = dict(axes), 1
        for _ in axes:
            if expected not in sizes:
                return self.is_empty
            expected *= sizes.pop(expected)
        return True


@dataclass(eq=False)
class Storage:
    slot: int
    """Where a call keeps the tensor that starts at this memory. Arguments take the first slots."""
    device: torch.device
    layout: Layout
    """A dense tensor that covers it, which is the form that plans bind."""
    held: Layout
    """The tensor in the slot."""
    alignment: int = 16
    slab_offset: Extent | None = None
    """For a piece of a slab, where it starts, in bytes. The slot is then the slab's."""

    @property
    def is_misaligned(self) -> bool:
        """Not even its elements are aligned, as with weights that are mapped from some files."""
        return self.alignment < self.layout.dtype.itemsize


@dataclass(frozen=True)
class Ref:
    """Stands for a tensor, or for a Python number that a host tensor of rank 0 holds."""

    storage: Storage
    layout: Layout
    is_number: bool = False


def refs_in(tree: object) -> Iterator[Ref]:
    return (leaf for leaf in tree_leaves(tree) if isinstance(leaf, Ref))


def find_used_symbols(tree: object) -> set[int]:
    """Those of the `Size`s and `Ref`s in `tree`."""
    leaves = tree_leaves(tree)
    layouts = (x for ref in refs_in(leaves) for x in (ref.layout, ref.storage.layout))
    return find_symbols(leaves).union(*(each.symbols for each in layouts))


class Call(NamedTuple):
    """A functional op that the compiler lowers."""

    callee: str
    arguments: list[Any]
    results: list[Ref]


class Write(NamedTuple):
    target: Ref
    source: Ref


class Constant(NamedTuple):
    target: Ref
    data: torch.Tensor


class Control(NamedTuple):
    """A loop if it has one body, and otherwise a branch."""

    condition: Ref
    bodies: list[list["Op"]]
    carried: list[Storage]
    """All that the bodies write and that outlasts them."""


Part = Call | Write | Constant | Control


def get_targets(part: Part) -> set[Storage]:
    if isinstance(part, Control):
        return set(part.carried)
    return {ref.storage for ref in (part.results if isinstance(part, Call) else [part.target])}


@dataclass(eq=False)
class Op:
    """An op as PyTorch would run it, and the same in the compiler's terms."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Ref | None]
    """For each leaf of the result. None for one that is not a tensor in a new storage."""
    source: Source
    stream: int | None
    """Dynamo's number for a side stream."""
    autocast: dict[str, torch.dtype]
    is_ordered: bool
    cudnn: CudnnUse
    parts: list[Part] = field(default_factory=list)
    refusal: str = ""
    """Why it is a foreign call, if it is one."""
    written: set[Storage] = field(default_factory=set)
    """What PyTorch declares that it writes."""
    maybe_written: set[Storage] = field(default_factory=set)
    """What it may write besides."""

    def walk_parts(self) -> Iterator[Part]:
        """Those in bodies too."""
        for part in self.parts:
            yield part
            for body in part.bodies if isinstance(part, Control) else ():
                for op in body:
                    yield from op.walk_parts()

    @cached_property
    def operands(self) -> list[Storage]:
        return list(dict.fromkeys(ref.storage for ref in refs_in((self.args, self.kwargs))))

    @cached_property
    def created(self) -> list[Storage]:
        return [ref.storage for ref in self.results if ref]

    @cached_property
    def storages(self) -> set[Storage]:
        """All that it uses, whichever way it runs."""
        used = self.args, self.kwargs, self.results, list(self.walk_parts())
        return {ref.storage for ref in refs_in(used)}


class StreamOp(NamedTuple):
    """`stream` waits for the stream or event `other`, or records that event."""

    kind: str
    stream: int | None
    other: object


class Output(NamedTuple):
    """A tensor that the graph returns."""

    ref: Ref
    slot: int | None
    """Where this very tensor is kept, unless it is a new view."""
    requires_grad: bool


@dataclass
class Segment:
    """The ops up to the end of the graph, or up to a value that the trace needs to go on."""

    ops: list[Op | StreamOp]
    first_slot: int
    slot_count: int
    """Storages in the slots from `first_slot` up to this are made in the segment."""
    keys: list[Storage]
    """Random keys, which are drawn first."""
    slabs: list[Storage]
    """These are allocated first."""
    kept: set[Storage]
    """The storages that are needed afterwards."""
    source: Source
    """Where it ends."""
    domain: Domain
    question: list[Ref] | Op | None = None
    """Numbers to read, or an op whose results depend on data."""
    outputs: list[Any] = field(default_factory=list)
    """Each is an `Output`, a `Passed`, a number, a `Size`, a constant, or a `Repeat`."""
    switches: list[Callable[[], Any]] = field(default_factory=list)
    """They leave PyTorch's modes as the graph does."""


class Repeat(NamedTuple):
    position: int


@dataclass(frozen=True)
class Passed:
    """An argument that the graph only hands on, such as the ragged size of a jagged tensor."""

    slot: int

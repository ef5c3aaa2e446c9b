"""Prints the least time that each workload could take on an H100, from one eager call."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from compare import build, make_step, print_table, without_broadcast
from workloads import WORKLOADS

aten = torch.ops.aten

BYTES_PER_MICROSECOND = 3.0e6
"""What a device copy reaches."""
# The data sheet's rates, for half types, TF32 and plain f32.
HALF_RATE, TF32_RATE, F32_RATE = 989e6, 494e6, 67e6
TOUCH_PART = (aten.embedding, aten.index, aten.index_put_)


def find_tensors(tree: object) -> dict[int, int]:
    """The bytes of each tensor, by the address of its first."""
    tensors = (each for each in tree_leaves(tree) if isinstance(each, torch.Tensor))
    return {each.data_ptr(): without_broadcast(each).nbytes for each in tensors}


def time_arithmetic(packet: Any, args: Any, kwargs: Any, result: Any) -> float:
    f32_rate = TF32_RATE if "convolution" in str(packet) else F32_RATE
    rate = HALF_RATE if args[0].dtype.itemsize == 2 else f32_rate
    if "attention" in str(packet):
        # PyTorch's formula does not know grouped heads.
        args = [x.new_empty(*args[0].shape[:2], *x.shape[2:]) for x in args[:3]] + list(args[3:])
    return flop_registry[packet](*args, **kwargs, out_val=result) / rate


class Counter(TorchDispatchMode):
    """Counts the arithmetic of products, and the traffic of tensors that existed before."""

    def __init__(self) -> None:
        super().__init__()
        self.arithmetic = 0.0
        self.read: dict[int, int] = {}
        self.written: dict[int, int] = {}
        self._made: set[int] = set()
        # Their addresses must not be used again.
        self._results: list[object] = []

    def _find_old(self, tree: object) -> dict[int, int]:
        tensors = (each for each in tree_leaves(tree) if isinstance(each, torch.Tensor))
        return find_tensors(
            [x for x in tensors if x.untyped_storage().data_ptr() not in self._made]
        )

    def __torch_dispatch__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        packet = function.overloadpacket
        if function.is_view:
            return result
        if packet in flop_registry:
            self.arithmetic += time_arithmetic(packet, args, kwargs or {}, result)
        whole = list(zip(function._schema.arguments, args, strict=False))[packet in TOUCH_PART :]
        for schema, argument in whole:
            self.read |= self._find_old(argument)
            if schema.alias_info and schema.alias_info.is_write:
                self.written |= self._find_old(argument)
        if not function._schema.is_mutable:
            self._results.append(result)
            tensors = (each for each in tree_leaves(result) if isinstance(each, torch.Tensor))
            self._made |= {each.untyped_storage().data_ptr() for each in tensors}
        return result


def estimate(name: str) -> dict[str, float]:
    workload = build(name)
    step, inputs = make_step(workload, "eager"), workload.make_inputs()
    step(*inputs)  # An optimizer makes its state.
    with Counter() as counter:
        results = step(*inputs)
    moved = sum(
        sum(each.values()) for each in (counter.read, counter.written, find_tensors(results))
    )
    memory = moved / BYTES_PER_MICROSECOND
    return {
        "memory": memory,
        "arithmetic": counter.arithmetic,
        "floor": max(memory, counter.arithmetic),
    }


if __name__ == "__main__":
    print_table("µs", {name: estimate(name) for name in WORKLOADS}, "{:.0f}".format)

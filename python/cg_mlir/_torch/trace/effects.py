"""Which arguments an op writes when PyTorch runs it."""

from functools import cache
from typing import Any

import torch
from torch._higher_order_ops import triton_kernel_wrap
from torch._ops import OpOverload

from cg_mlir._torch.decompositions.rewrites import by_name, written_arguments

# Their bodies are functional, or AOTAutograd has made them so.
_PURE_HIGHER_ORDER_OPS = ("with_effects", "scan", "associative_scan", "map_impl")


@cache
def _find_undeclared_writes(function: OpOverload) -> list[str]:
    """Batch normalization updates its running statistics, though its schema does not say so."""
    info = torch._C._SchemaInfo(function._schema)
    names = (each.name for each in function._schema.arguments)
    return [x for x in names if info.is_mutable(x) and x not in written_arguments(function)]


def find_writes(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The arguments that the op is declared to write, and those that it may write besides."""
    if function is triton_kernel_wrap.triton_kernel_wrapper_mutation:
        given = kwargs["kwargs"]
        names = triton_kernel_wrap.get_mutated_tensors(
            kwargs["kernel_idx"],
            kwargs["constant_args_idx"],
            given,
            kwargs["tma_descriptor_metadata"],
        )
        return [given.get(name) for name in names], ()
    if not isinstance(function, OpOverload):
        return (), () if function.name() in _PURE_HIGHER_ORDER_OPS else (args, kwargs)
    declared, undeclared = written_arguments(function), _find_undeclared_writes(function)
    given = by_name(function, args, kwargs) if declared or undeclared else {}
    return [given[name] for name in declared], [given[name] for name in undeclared]

"""Ops on dtypes that the compiler lacks, restated as ops on the tensors that carry them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.utils._pytree import tree_map

from cg_mlir._torch.decompositions import complexes, encodings
from cg_mlir._torch.decompositions.rewrites import by_name
from cg_mlir._torch.decompositions.table import DECOMPOSITIONS
from cg_mlir._torch.dtypes import ELEMENT_TYPES, get_carrier

aten = torch.ops.aten

# These only choose and move elements, or are zero.
_MOVES = {
    "cat", "constant_pad_nd", "embedding", "empty", "empty_like", "empty_permuted", "empty_strided",
    "fill", "flip", "full", "full_like", "gather", "index", "index_copy", "index_put",
    "index_select", "masked_fill", "new_empty", "new_empty_strided", "new_full", "new_zeros",
    "repeat", "roll", "scatter", "slice_backward", "select_backward", "stack", "tril", "triu",
    "where", "zero", "zeros", "zeros_like", "scalar_tensor",
}  # fmt: skip
# These act on the two parts of a complex number alike.
_LINEAR = {
    "cumsum", "embedding_dense_backward", "index_add", "mean", "scatter_add", "sum",
    "unfold_backward",
}  # fmt: skip
_BITWISE = {"bitwise_and", "bitwise_or", "bitwise_xor"}
_DATA = {
    "self", "other", "tensors", "src", "source", "value", "values", "fill_value", "weight",
    "grad_output", "grad_in", "s",
}  # fmt: skip
"""The parameters of those ops that take elements, as opposed to indices or masks."""
_SCATTERS_INTO_VIEWS = {"slice_scatter", "select_scatter", "diagonal_scatter", "as_strided_scatter"}


def is_supported(dtype: torch.dtype) -> bool:
    return dtype.is_complex or dtype in (*ELEMENT_TYPES, *encodings.FP8, *encodings.UNSIGNED)


def convert(x: Tensor, dtype: torch.dtype) -> Tensor:
    if x.dtype == dtype:
        return x
    if x.dtype in (*encodings.FP8, *encodings.UNSIGNED):
        x = encodings.decode(x, dtype)
    if dtype.is_complex:
        return complexes.join(*complexes.split(x, dtype))
    if x.is_complex():
        real, imaginary = complexes.split(x, x.dtype)
        x = (real != 0) | (imaginary != 0) if dtype == torch.bool else real
    return x.to(dtype) if dtype in ELEMENT_TYPES else encodings.encode(x, dtype)


def view_carrier(x: Tensor) -> Tensor:
    """The memory of `x`, as `Layout.carrier` describes it."""
    return complexes.view_pairs(x) if x.is_complex() else x.view(get_carrier(x.dtype))


def get_memory_values(x: Tensor, like: Tensor) -> Tensor:
    """What the carrier of `like` must hold for it to have the values of `x`."""
    x = convert(x, like.dtype)
    if not like.is_complex() or (x.is_conj(), x.is_neg()) == (like.is_conj(), like.is_neg()):
        return view_carrier(x)
    real, imaginary = complexes.split(x, x.dtype)
    pairs = torch.stack([real, -imaginary if like.is_conj() else imaginary], -1)
    return -pairs if like.is_neg() else pairs


def _get_parts(x: Any, dtype: torch.dtype) -> tuple[Any, ...]:
    if dtype.is_complex:
        is_encoded = isinstance(x, Tensor) and not x.is_complex()
        return complexes.split(
            convert(x, dtype) if is_encoded and x.dtype not in ELEMENT_TYPES else x, dtype
        )
    if isinstance(x, Tensor):
        return (view_carrier(convert(x, dtype)),)
    return (encodings.encode_number(x, dtype),)


def _apply_to_parts(function: OpOverload, dtype: torch.dtype, /, *args: Any, **kwargs: Any) -> Any:
    given = by_name(function, args, kwargs)
    is_scaled = isinstance(given.get("alpha"), complex) or given.get("reduce") == "multiply"
    if is_scaled or (not dtype.is_complex and (given.get("accumulate") or given.get("reduce"))):
        return NotImplemented
    if "dtype" in given:
        given["dtype"] = get_carrier(dtype)

    def apply(part: int) -> Tensor:
        def take(x: Any) -> Any:
            return _get_parts(x, dtype)[part]

        arguments = {name: tree_map(take, x) if name in _DATA else x for name, x in given.items()}
        return function(**arguments)  # type: ignore[no-any-return]

    return complexes.join(apply(0), apply(1)) if dtype.is_complex else apply(0).view(dtype)


def _compare_bits(function: OpOverload, x: Tensor, y: Any) -> Any:
    is_same = (
        y.dtype == x.dtype if isinstance(y, Tensor) else type(y) is int and 0 <= y < 256**x.itemsize
    )
    if x.dtype not in encodings.UNSIGNED or not is_same:
        return NotImplemented
    return function(*_get_parts(x, x.dtype), *_get_parts(y, x.dtype))


def find_decomposition(function: OpOverload, result: Any) -> Callable[..., Any] | None:
    """The caller converts and copies what it gives into `result`, whose layout is eager's."""
    name = function.overloadpacket.__name__ if function.namespace == "aten" else ""
    dtype = result.dtype if isinstance(result, Tensor) else torch.bool
    if (
        name in ("clone", "_to_copy", "lift_fresh_copy")
        or function is torch.ops.prims.convert_element_type.default
    ):
        return lambda x, *_, **__: x
    if name == "copy":
        return lambda x, source, *_: source.expand(x.shape)
    if name in ("ones", "ones_like", "new_ones"):
        return lambda *_, **__: torch.ones(result.shape, dtype=torch.int8, device=result.device)
    if name in _MOVES and ("_like" in name or "new_" in name) and dtype in ELEMENT_TYPES:
        return lambda x, *args, **kwargs: function(
            torch.empty(x.shape, dtype=dtype, device=x.device), *args, **kwargs
        )
    is_complex = dtype.is_complex
    acts_on_parts = name in _MOVES or name in (_LINEAR if is_complex else _BITWISE)
    if acts_on_parts and dtype not in ELEMENT_TYPES:
        return partial(_apply_to_parts, function, dtype)
    if name in _SCATTERS_INTO_VIEWS:
        return DECOMPOSITIONS.get(function)
    if function in complexes.COMPLEX:
        return partial(_apply_complex, function)
    # Those of PyTorch's that are right for these dtypes end in the ops above, and any other in one
    # that has no lowering.
    return decomposition_table.get(function)


def _apply_complex(function: OpOverload, *args: Any, **kwargs: Any) -> Any:
    tensors = [each for each in args if isinstance(each, Tensor)]
    if all(each.is_complex() or each.dtype in ELEMENT_TYPES for each in tensors):
        return complexes.COMPLEX[function](*args, **kwargs)
    is_equality = function.overloadpacket in (aten.eq, aten.ne)
    return _compare_bits(function, *args) if is_equality else NotImplemented

"""Which foreign calls may be recorded into a graph.

A recording freezes the host's state without a sign, so an op is recorded only if it is known, or
vouched, to launch kernels that depend on its arguments alone.
"""

import math
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef
from torch._ops import OpOverload, OpOverloadPacket

from cg_mlir._torch.decompositions.rewrites import by_name
from cg_mlir._torch.trace.record import refs_in

FOURIER_TRANSFORMS = {"_fft_c2c", "_fft_c2r", "_fft_r2c"}
LINEAR_ALGEBRA = {
    "_linalg_det", "_linalg_slogdet", "_linalg_solve_ex", "cholesky_solve", "linalg_cholesky_ex",
    "linalg_householder_product", "linalg_inv_ex", "linalg_lu", "linalg_lu_factor_ex",
    "linalg_lu_solve", "linalg_qr", "linalg_solve_triangular", "lu_unpack", "ormqr",
    "triangular_solve",
}  # fmt: skip
# Each of these draws random numbers only for dropout.
_ATTENTION_AND_RNNS = {
    "_scaled_dot_product_flash_attention", "_scaled_dot_product_flash_attention_backward",
    "_scaled_dot_product_efficient_attention", "_scaled_dot_product_efficient_attention_backward",
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_flash_attention_for_cpu_backward", "_scaled_dot_product_cudnn_attention",
    "_scaled_dot_product_cudnn_attention_backward", "_flash_attention_forward",
    "_flash_attention_backward", "_efficient_attention_forward", "_efficient_attention_backward",
    "_cudnn_rnn",
}  # fmt: skip
_OTHERS = {
    "_adaptive_avg_pool3d_backward", "_cdist_backward", "_embedding_bag_forward_only",
    "_grouped_mm", "_int_mm", "_pdist_backward", "_scaled_mm", "_to_copy",
    "_weight_int4pack_mm", "_upsample_bicubic2d_aa",
    "_upsample_bicubic2d_aa_backward", "_upsample_bilinear2d_aa",
    "_upsample_bilinear2d_aa_backward", "adaptive_max_pool2d_backward",
    "adaptive_max_pool3d_backward", "addbmm", "as_strided_scatter",
    "convolution", "convolution_backward", "copy", "copy_", "grid_sampler_3d",
    "grid_sampler_3d_backward", "hash_tensor",
    "histc", "prod", "replication_pad1d_backward", "replication_pad2d_backward",
    "replication_pad3d_backward", "std", "std_mean", "var", "var_mean",
}  # fmt: skip
RIVALS = {
    "_adaptive_avg_pool2d", "_adaptive_avg_pool2d_backward", "avg_pool2d_backward", "bucketize",
    "col2im", "cummax", "cummin", "cumprod", "cumsum",
    "grid_sampler_2d", "grid_sampler_2d_backward", "index_add", "kthvalue", "logcumsumexp",
    "max_pool2d_with_indices_backward", "scatter_reduce", "searchsorted", "sort", "topk",
    "upsample_bicubic2d", "upsample_bicubic2d_backward", "upsample_bilinear2d_backward",
    "upsample_trilinear3d", "upsample_trilinear3d_backward",
}  # fmt: skip
"""cg compiles these too, but they fuse little, so tuning times both ways."""
LISTED = FOURIER_TRANSFORMS | LINEAR_ALGEBRA | _ATTENTION_AND_RNNS | _OTHERS | RIVALS
"""With the pointwise ones, these are the ATen ops that test/pytorch records on a GPU."""

_WAITING = {
    "_linalg_check_errors", "_linalg_eigh", "_linalg_eigvals", "_linalg_svd", "cholesky",
    "cholesky_inverse", "linalg_eig", "linalg_matrix_exp", "linalg_pinv",
}  # fmt: skip
"""Vouching for these would be in vain."""

LARGEST_BATCHED_MATRIX = 512
"""Above this PyTorch gives batches to MAGMA, whose kernels read host memory that is then freed.
The trace guards that a side which varies is not above it."""

_LONGEST_SERIAL_BATCH = 16
"""cuSOLVER factors matrices that are not square one by one, where MAGMA takes the whole batch."""

UNWRITTEN_RESULTS = {
    "_scaled_dot_product_flash_attention": (6, 7),
    "_scaled_dot_product_cudnn_attention": (6, 7),
    "_scaled_dot_product_efficient_attention": (2, 3),
    "_flash_attention_forward": (2, 3),
    "_efficient_attention_forward": (2, 3),
}
"""A generator's state, which holds nothing without dropout, and may lie on either device."""

OUT_FORMS = {each.default: each.out for each in (torch.ops.aten._scaled_mm, torch.ops.aten._int_mm)}
"""These write their one result straight into the plan's memory. Those of other ops are copied."""

VOUCH_FOR_IT = "If its kernels depend on its arguments alone, and it never waits, vouch for it"

_vouched: set[OpOverload] = set()


def vouch(op: object) -> None:
    if isinstance(op, CustomOpDef):
        op = op._opoverload
    if isinstance(op, OpOverloadPacket):
        _vouched.update(getattr(op, name) for name in op.overloads())
    elif isinstance(op, OpOverload):
        _vouched.add(op)
    else:
        raise TypeError(
            "mark_capturable takes an operator, such as torch.ops.ns.op.default, and got a "
            f"{type(op).__name__}. Make one with torch.library.custom_op."
        )


def get_aten_name(function: Any) -> str:
    """Empty for any other op."""
    is_aten = isinstance(function, OpOverload) and function.namespace == "aten"
    return function.overloadpacket.__name__ if is_aten else ""


def is_triton_kernel(function: Any) -> bool:
    return getattr(function, "__name__", "") == "triton_kernel_wrapper_mutation"


def is_collective(function: Any) -> bool:
    return isinstance(function, OpOverload) and function.namespace == "_c10d_functional"


def _get_obstacle(name: str, given: dict[str, Any]) -> str:
    """Why a listed op cannot be recorded with these arguments."""
    if given.get("dropout_p") or (given.get("dropout") and given.get("train")):
        return "it draws from PyTorch's generator"
    if name == "_cudnn_rnn" and given["train"]:
        return "only running it tells the size of what it saves"
    if given.get("check_errors"):
        return "`check_errors` waits for the GPU"
    if name == "histc" and given["min"] == given["max"]:
        return "it reads its range back from the GPU"
    if name in LINEAR_ALGEBRA:
        batches = [ref.layout.shape for ref in refs_in(given) if len(ref.layout.shape) > 2]
        sides = [side for shape in batches for side in shape[-2:]]
        if any(isinstance(each, int) and each > LARGEST_BATCHED_MATRIX for each in sides):
            return "PyTorch may give batches of such large matrices to MAGMA"
        if name in ("linalg_lu", "linalg_lu_factor_ex") and batches:
            *batch, rows, columns = batches[0]
            is_static = all(isinstance(each, int) for each in batches[0])
            if is_static and rows != columns and math.prod(batch) > _LONGEST_SERIAL_BATCH:
                return "only MAGMA is quick on many matrices that are not square"
    return ""


def is_vouched(function: Any) -> bool:
    return function in _vouched


def is_trusted(function: Any) -> bool:
    """Whether cg knows that the op is safe to record, and need not try it out."""
    if name := get_aten_name(function):
        is_random = torch.Tag.nondeterministic_seeded in function.tags
        return name in LISTED or (torch.Tag.pointwise in function.tags and not is_random)
    return is_triton_kernel(function)


def records_new_shapes(function: Any) -> bool:
    """Whether the op can be recorded for a shape that it has never run on. These plan nothing."""
    name = get_aten_name(function)
    is_attention = name in _ATTENTION_AND_RNNS and "cudnn" not in name
    return is_attention or is_collective(function)


def find_obstacle(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """None if the op may be recorded. Otherwise a sentence for the user, which may be empty."""
    if torch.Tag.cudagraph_unsafe in getattr(function, "tags", ()):
        return "It has the tag `cudagraph_unsafe`"
    if is_triton_kernel(function):
        return None
    if is_trusted(function):
        obstacle = _get_obstacle(get_aten_name(function), by_name(function, args, kwargs))
        return f"It cannot be recorded, since {obstacle}" if obstacle else None
    if get_aten_name(function).startswith("linalg_ldl"):
        return "It cannot be recorded, since cuSOLVER's LDL solver faults in a recording"
    if get_aten_name(function) in _WAITING:
        return "It cannot be recorded, since it waits for the GPU"
    if is_vouched(function):
        return None
    if not isinstance(function, OpOverload) or torch.Tag.nondeterministic_seeded in function.tags:
        return ""
    return f"{VOUCH_FOR_IT} with `cg_mlir.mark_capturable(torch.ops.{function})`"

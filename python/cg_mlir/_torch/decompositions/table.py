"""PyTorch's decompositions, and some that it lacks. Arguments follow each op's schema."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._decomp import decomposition_table

from cg_mlir._torch import ops
from cg_mlir._torch.decompositions.arithmetic import ARITHMETIC
from cg_mlir._torch.decompositions.attention import GENERATED_PASSES
from cg_mlir._torch.decompositions.counting import histc
from cg_mlir._torch.decompositions.experts import grouped_mm
from cg_mlir._torch.decompositions.gradients import GRADIENTS
from cg_mlir._torch.decompositions.orderings import ORDERINGS
from cg_mlir._torch.decompositions.randomness import RANDOM_DECOMPOSITIONS
from cg_mlir._torch.decompositions.scatters import SCATTERS
from cg_mlir._torch.decompositions.windows import WINDOWS

aten = torch.ops.aten


def _multi_head_attention(
    query: Tensor, key: Tensor, value: Tensor, _width: int, heads: int,
    qkv_weight: Tensor, qkv_bias: Tensor, out_weight: Tensor, out_bias: Tensor,
    mask: Tensor | None = None, need_weights: bool = True, average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    if query is key is value:
        projected = F.linear(query, qkv_weight, qkv_bias).chunk(3, -1)
    else:
        projected = tuple(
            map(F.linear, (query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
        )
    q, k, v = (each.unflatten(-1, (heads, -1)).transpose(1, 2) for each in projected)
    # Any value other than 0 hides a key. Type 1 is a mask of keys alone.
    visible = None if mask is None else (mask[:, None, None] if mask_type == 1 else mask) == 0
    weights = None
    if need_weights:
        scores = (q * q.shape[-1] ** -0.5) @ k.mT
        weights = (scores if visible is None else scores.where(visible, -torch.inf)).softmax(-1)
        mixed = weights @ v
        weights = weights.mean(1) if average_attn_weights else weights
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, visible)
    return F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(
    x: Tensor, width: int, heads: int,
    qkv_weight: Tensor, qkv_bias: Tensor, out_weight: Tensor, out_bias: Tensor,
    use_gelu: bool, norm_first: bool, eps: float,
    gain1: Tensor, shift1: Tensor, gain2: Tensor, shift2: Tensor,
    up_weight: Tensor, up_bias: Tensor, down_weight: Tensor, down_bias: Tensor,
    mask: Tensor | None = None, mask_type: int | None = None,
) -> Tensor:  # fmt: skip
    def attend(h: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, out_weight, out_bias
        return _multi_head_attention(
            h, h, h, width, heads, *weights, mask, False, False, mask_type
        )[0]

    def expand(h: Tensor) -> Tensor:
        h = F.linear(h, up_weight, up_bias)
        return F.linear(F.gelu(h) if use_gelu else h.relu(), down_weight, down_bias)

    for block, gain, shift in [(attend, gain1, shift1), (expand, gain2, shift2)]:
        if norm_first:
            x = x + block(F.layer_norm(x, [width], gain, shift, eps))
        else:
            x = F.layer_norm(x + block(x), [width], gain, shift, eps)
    return x.contiguous()


def _writing_to(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """PyTorch decomposes these into masks and gathers."""

    def write(x: Tensor, source: Tensor, *where: Any) -> Tensor:
        result = x.clone()
        view(result, *where).copy_(source)
        return result

    return write


def _as_strided_scatter(x: Tensor, source: Tensor, *where: Any) -> Any:
    # `where` addresses the storage, which a clone keeps only if `x` is all of it.
    if not x.is_contiguous() or x.numel() * x.itemsize != x.untyped_storage().nbytes():
        return NotImplemented
    return _writing_to(aten.as_strided)(x, source, *where)


def _binary_cross_entropy(x: Tensor, target: Tensor, *rest: Any, **options: Any) -> Any:
    x, target = (
        ops.checked(each, (each >= 0) & (each <= 1), f"all elements of {name} must be in [0, 1]")
        for each, name in [(x, "input"), (target, "target")]
    )
    return decomposition_table[aten.binary_cross_entropy.default](x, target, *rest, **options)


def _threshold(x: Tensor, limit: Any, value: Any) -> Any:
    # Only the GPU's kernel rounds the limit to a half type, as a comparison does.
    if x.is_cuda:
        return torch.where(x <= limit, value, x)
    return decomposition_table[aten.threshold.default](x, limit, value)


_OWN: dict[Any, Callable[..., Any]] = {
    aten._grouped_mm.default: grouped_mm,
    aten.histc.default: histc,
    aten.threshold.default: _threshold,
    aten.binary_cross_entropy.default: _binary_cross_entropy,
    aten.slice_scatter.default: _writing_to(aten.slice),
    aten.select_scatter.default: _writing_to(aten.select),
    aten.diagonal_scatter.default: _writing_to(aten.diagonal),
    aten.as_strided_scatter.default: _as_strided_scatter,
    aten._native_multi_head_attention.default: _multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
DECOMPOSITIONS = (
    decomposition_table
    | RANDOM_DECOMPOSITIONS
    | GENERATED_PASSES
    | GRADIENTS
    | ARITHMETIC
    | ORDERINGS
    | SCATTERS
    | WINDOWS
    | _OWN
)

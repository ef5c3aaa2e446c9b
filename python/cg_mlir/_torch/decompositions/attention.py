"""Attention in training: PyTorch's kernels and their gradients, restated as cg's two passes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import is_concrete_int, statically_known_true

from cg_mlir._compiler import CudnnOperation
from cg_mlir._errors import UnsupportedError
from cg_mlir._torch import ops
from cg_mlir._torch.decompositions.randomness import draw
from cg_mlir._torch.decompositions.rewrites import by_name
from cg_mlir._torch.trace import libraries

aten = torch.ops.aten

_FLASH = aten._scaled_dot_product_flash_attention.default
_EFFICIENT = aten._scaled_dot_product_efficient_attention.default
_CUDNN = aten._scaled_dot_product_cudnn_attention.default
_ON_CPU = aten._scaled_dot_product_flash_attention_for_cpu.default


_ALWAYS_GENERATED_SCORES = 2**24
_ALWAYS_GENERATED_VARYING_SCORES = 2**26
"""Higher, since PyTorch's kernel is recorded anew for each shape."""
# A backward pass must take its forward's way, whatever the flags are by then: each way draws other
# masks. The forward tells it by the shape of an empty tensor, in place of its generator's offset.
_CUDNN_OFFSET, _GENERATED_OFFSET = (0, 1), (0, 2)


def _varies(given: dict[str, Any]) -> bool:
    """Whether to take the way for symbolic sizes. Each way draws other masks, so dropout that a
    checkpoint may repeat takes the static way whatever its sizes."""
    sizes = (size for name in ("query", "key", "value") for size in given[name].shape)
    return not all(map(is_concrete_int, sizes)) and not (
        libraries.may_be_checkpointed() and given["dropout_p"] > 0
    )


def _fits_cudnn(given: dict[str, Any], has_backward: bool) -> bool:
    q, v, scale = given["query"], given["value"], given["scale"]
    return (
        # cuDNN takes 50 ms to plan for a shape.
        not _varies(given)
        and libraries.is_within_cudnn_limits(
            CudnnOperation.TRAINING_ATTENTION,
            float_bits=libraries.get_float_bits(q),
            batch=q.shape[0],
            heads=q.shape[1],
            queries=q.shape[2],
            key_size=q.shape[3],
            keys=v.shape[2],
            value_size=v.shape[3],
            is_scale_positive=int(scale is None or scale > 0),
        )
        # cuDNN's backward pass adds with atomics.
        and not (has_backward and torch.are_deterministic_algorithms_enabled())
        and (libraries.get_cudnn_use().attention or not q.is_cuda)
    )


def fits_kernels(q: Tensor, v: Tensor) -> bool:
    """Whether cg's own attention kernels take these, and so store no scores."""
    return (
        libraries.get_float_bits(q) == 16
        and all(is_concrete_int(x.shape[3]) and int(x.shape[3]) in range(8, 257, 8) for x in (q, v))
        and all(statically_known_true(size > 0) for size in (q.shape[2], *v.shape[1:3]))
    )


def needs_decomposition(function: OpOverload, args: tuple[Any, ...]) -> bool:
    """Whether it is a generated pass that the compiler has no kernels for."""
    wants_bias_gradient = function is ops.generated_attention_backward and args[-1]
    return function in GENERATED_PASSES and (
        wants_bias_gradient or not fits_kernels(args[0], args[2])
    )


def _is_too_large(given: dict[str, Any]) -> bool:
    """Whether the scores of the generated form would outweigh the inputs."""
    q, k, v = given["query"], given["key"], given["value"]
    scores = q.shape[0] * q.shape[1] * q.shape[2] * k.shape[2]
    if _varies(given):
        return libraries.may_exceed(scores, _ALWAYS_GENERATED_VARYING_SCORES)
    return bool(scores > _ALWAYS_GENERATED_SCORES and scores > q.numel() + k.numel() + v.numel())


def is_left_to_pytorch(given: dict[str, Any], has_backward: bool) -> bool:
    """For the arguments of one of PyTorch's forward kernels."""
    return (
        libraries.prefers_pytorch(is_capturable=given["dropout_p"] == 0)
        and not _fits_cudnn(given, has_backward)
        and _is_too_large(given)
    )


def _make_rows_contiguous(mask: Tensor) -> Tensor:
    """It stays broadcast along its other dimensions."""
    is_broadcast = [statically_known_true(stride == 0) for stride in mask.stride()[:-1]]
    stored = mask[tuple(slice(1) if each else slice(None) for each in is_broadcast)]
    return stored.clone(memory_format=torch.contiguous_format).expand(mask.shape)


def attend_on_any_sizes(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """`F.scaled_dot_product_attention`. If PyTorch's kernel is to run it, that is not cuDNN's."""
    # The fused kernels refuse a mask that is broadcast along the keys, and PyTorch would decompose.
    if (
        query.is_cuda
        and attn_mask is not None
        and attn_mask.dim()
        and attn_mask.stride(-1) != 1
        and not attn_mask.requires_grad
    ):
        attn_mask = _make_rows_contiguous(attn_mask)
    given = {"query": query, "key": key, "value": value, "dropout_p": dropout_p}
    has_choice = torch._C._get_cudnn_sdp_enabled() and (
        torch._C._get_flash_sdp_enabled() or torch._C._get_mem_efficient_sdp_enabled()
    )
    is_fused = query.is_cuda and query.dim() == key.dim() == 4 and not query.is_nested
    avoids_cudnn = (
        is_fused
        and has_choice
        and _varies(given)
        and libraries.prefers_pytorch(is_capturable=True)
        and _is_too_large(given)
    )
    if avoids_cudnn:
        torch._C._set_sdp_use_cudnn(False)
    try:
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, *args, **kwargs
        )
    finally:
        if avoids_cudnn:
            torch._C._set_sdp_use_cudnn(True)


def _get_inputs(given: dict[str, Any], seed: Tensor | None) -> tuple[Any, ...]:
    q, k, v, dropout = given["query"], given["key"], given["value"], given["dropout_p"]
    bias = given.get("attn_bias", given.get("attn_mask"))
    scale = float(q.shape[3] ** -0.5 if given["scale"] is None else given["scale"])
    bias = None if bias is None else bias.expand(*q.shape[:3], k.shape[2])
    return q, k, v, bias, seed if dropout > 0 else None, dropout, scale, given["is_causal"]


def _is_ours(given: dict[str, Any]) -> bool:
    # Without a bias, a kernel aligns its causal mask at the last key.
    has_bias = "attn_bias" in given or "attn_mask" in given
    is_aligned = (
        has_bias or not given["is_causal"] or given["query"].shape[2] == given["key"].shape[2]
    )
    # The CPU's kernel has no dropout, and so passes no seed on.
    has_seed = "attn_mask" not in given or given["dropout_p"] == 0
    return is_aligned and has_seed and given["dropout_p"] < 1 and not given.get("return_debug_mask")


def _forward(function: OpOverload, *args: Any, **kwargs: Any) -> Any:
    given = by_name(function, args, kwargs)
    if not _is_ours(given) or is_left_to_pytorch(given, has_backward=True):
        return NotImplemented
    q, uses_cudnn = given["query"], _fits_cudnn(given, has_backward=True)
    seed = draw([4], torch.int64, q.device) if given["dropout_p"] > 0 else q.new_empty(0)
    inputs = _get_inputs(given, seed)
    result, logsumexp = (ops.attention if uses_cudnn else ops.generated_attention)(*inputs)
    offset = seed.new_empty(_CUDNN_OFFSET if uses_cudnn else _GENERATED_OFFSET)
    # Callers may rely on the kernel's strides.
    if function is not _EFFICIENT and q.stride(1) > q.stride(2):
        result = result.contiguous()
    if function is _EFFICIENT:
        return result, logsumexp.squeeze(3), seed, offset
    if function is _ON_CPU:
        return result, logsumexp.squeeze(3)
    spare = [seed.new_empty(0) for _ in range(3)]
    logsumexp = logsumexp if function is _CUDNN else logsumexp.squeeze(3)
    return result, logsumexp, *spare[:2], q.shape[2], given["key"].shape[2], seed, offset, spare[2]


def _choose_backward(given: dict[str, Any]) -> Any:
    """None if the forward pass was PyTorch's."""
    if "philox_offset" in given:
        by_shape: dict[tuple[int, ...], Any] = {
            _CUDNN_OFFSET: ops.attention_backward,
            _GENERATED_OFFSET: ops.generated_attention_backward,
        }
        return by_shape.get(tuple(map(int, given["philox_offset"].shape)))
    # The CPU's kernel has no dropout, and no flags.
    if not _is_ours(given) or is_left_to_pytorch(given, has_backward=True):
        return None
    uses_cudnn = _fits_cudnn(given, has_backward=True)
    return ops.attention_backward if uses_cudnn else ops.generated_attention_backward


def _backward(function: OpOverload, *args: Any, **kwargs: Any) -> Any:
    given = by_name(function, args, kwargs)
    if (attend := _choose_backward(given)) is None:
        return NotImplemented
    inputs = _get_inputs(given, given.get("philox_seed"))
    q, _, _, bias = inputs[:4]
    of_bias = bias is not None and given.get("grad_input_mask", [False])[-1]
    gradients = attend(
        *inputs, given["out"], given["logsumexp"].reshape(*q.shape[:3], 1), args[0], of_bias
    )
    return (*gradients, None)[: len(function._schema.returns)]


def _get_scores(q: Tensor, k: Tensor, bias: Tensor | None, scale: float, causal: bool) -> Tensor:
    scores = q @ k.mT * scale
    scores = scores if bias is None else scores + bias
    return (
        scores.where(
            torch.ones(scores.shape[2:], dtype=torch.bool, device=q.device).tril(), -torch.inf
        )
        if causal
        else scores
    )


def _get_factors(weights: Tensor, seed: Tensor | None, dropout: float) -> Any:
    if seed is None:
        return 1
    return (ops.philox(seed[:2], 0, weights.shape, torch.float32) >= dropout).to(weights.dtype) / (
        1 - dropout
    )


def _widen(q: Tensor, *others: Tensor) -> list[Tensor]:
    """In f32 at least, and with a head for each of the query's."""
    dtype = torch.promote_types(q.dtype, torch.float32)
    return [x.repeat_interleave(q.shape[1] // x.shape[1], 1).to(dtype) for x in (q, *others)]


def _round(scores: Tensor, dtype: torch.dtype) -> Tensor:
    """As the fused kernels do, so that the next matmul runs on tensor cores. With static sizes this
    form is a rare last resort, and keeps its precision."""
    return scores if all(map(is_concrete_int, scores.shape)) else scores.to(dtype).to(scores.dtype)


def _generate(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Any,
    seed: Any,
    dropout: float,
    scale: float,
    causal: bool,
) -> Any:
    dtype, (q, k, v) = q.dtype, _widen(q, k, v)
    scores = _get_scores(q, k, bias, scale, causal)
    # A query that sees no key gives zeros.
    largest = scores.amax(3, keepdim=True).nan_to_num(torch.nan, torch.inf, 0)
    weights = (scores - largest).exp()
    totals = weights.sum(3, keepdim=True)
    totals = totals.where(totals != 0, 1)
    kept = weights / totals * _get_factors(weights, seed, dropout)
    return _round(kept, dtype) @ v, largest + totals.log()


def _generate_backward(
    q: Tensor, key: Tensor, value: Tensor, bias: Any, seed: Any, dropout: float, scale: float,
    causal: bool, _result: Tensor, logsumexp: Tensor, gradient: Tensor, of_bias: bool,
) -> list[Tensor]:  # fmt: skip
    q, k, v, gradient = _widen(q, key, value, gradient)
    shift = logsumexp.nan_to_num(torch.nan, torch.inf, 0)
    weights = (_get_scores(q, k, bias, scale, causal) - shift).exp()
    kept = weights * _get_factors(weights, seed, dropout)
    of_scores = gradient @ v.mT * kept
    of_scores = of_scores - weights * of_scores.sum(3, keepdim=True)
    rounded = _round(of_scores, key.dtype)
    of_key, of_value = (
        x.unflatten(1, (key.shape[1], -1)).sum(2)
        for x in (rounded.mT @ q * scale, _round(kept, key.dtype).mT @ gradient)
    )
    return [rounded @ k * scale, of_key, of_value, *[of_scores] * of_bias]


FORWARD_PASSES: dict[Any, Callable[..., Any]] = {
    each: partial(_forward, each) for each in (_FLASH, _EFFICIENT, _CUDNN, _ON_CPU)
}
BACKWARD_PASSES: dict[Any, Callable[..., Any]] = {
    each: partial(_backward, each)
    for each in (
        getattr(aten, f"{forward.overloadpacket.__name__}_backward").default
        for forward in FORWARD_PASSES
    )
}
GENERATED_PASSES: dict[Any, Callable[..., Any]] = {
    ops.generated_attention: _generate,
    ops.generated_attention_backward: _generate_backward,
}


def _as_kernel(compute: Callable[..., Any], allocate: Callable[..., Any], *arguments: Any) -> Any:
    """The rest of the graph relies on the layouts that tracing saw."""
    results = allocate(*arguments)
    for result, value in zip(results, compute(*arguments), strict=True):
        result.copy_(value)
    return results


def _without_dropout(kernel: Callable[..., Any], *arguments: Any) -> Any:
    _q, _k, _v, _bias, seed, *_rest = arguments
    if seed is not None:
        raise UnsupportedError("PyTorch cannot repeat the dropout masks of cg's cuDNN attention")
    return kernel(*arguments)


for _cudnn, _generated, _allocate in (
    (ops.attention, ops.generated_attention, ops.fake_attention),
    (ops.attention_backward, ops.generated_attention_backward, ops.fake_attention_backward),
):
    _kernel = partial(_as_kernel, GENERATED_PASSES[_generated], _allocate)
    ops.add_kernel(_generated, _kernel)
    ops.add_kernel(_cudnn, partial(_without_dropout, _kernel))

"""cg's own operators. Most exist only in traces, and so have no kernels."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cg_mlir._torch import internals

_library = torch.library.Library("cg_mlir", "FRAGMENT")
_ATTENTION = "Tensor q, Tensor k, Tensor v, Tensor? bias, Tensor? seed, "
_ATTENTION += "float dropout, float scale, bool causal"


def _define(schema: str, fake: Any, *tags: torch.Tag) -> Any:
    name = _library.define(schema, tags=tags)
    internals.register_fake(f"cg_mlir::{name}", fake, _library)
    return getattr(torch.ops.cg_mlir, name).default


def fake_attention(q: Tensor, _k: Tensor, v: Tensor, *_settings: Any) -> tuple[Tensor, Tensor]:
    batch, heads, rows, _ = q.shape
    logsumexp = q.new_empty(
        batch, heads, rows, 1, dtype=torch.promote_types(q.dtype, torch.float32)
    )
    return q.new_empty(batch, rows, heads, v.shape[3]).transpose(1, 2), logsumexp


def fake_attention_backward(q: Tensor, k: Tensor, v: Tensor, bias: Any, *rest: Any) -> list[Tensor]:
    return [torch.empty_like(each) for each in (q, k, v)] + (
        [bias.new_empty(bias.shape)] if rest[-1] else []
    )


def _fake_convolution_gradient(
    gradient: Tensor, _other: Tensor, shape: Sequence[int], *_settings: Any
) -> Tensor:
    return gradient.new_empty(shape)


draw = _define(
    "draw(int number, SymInt[] shape, ScalarType dtype, Device device) -> Tensor",
    lambda _number, shape, dtype, device: torch.empty(shape, dtype=dtype, device=device),
    torch.Tag.nondeterministic_seeded,
)
"""What `philox` gives for the call's key."""


def _draw_in_pytorch(
    _number: int, shape: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Tensor:
    empty = torch.empty(shape, dtype=dtype, device=device)
    return empty.uniform_() if dtype.is_floating_point else empty.random_()


def add_kernel(op: Any, kernel: Any) -> None:
    """For an op that may be in a graph or a body that PyTorch runs."""
    _library.impl(op, kernel, "CompositeExplicitAutograd")


add_kernel(draw, _draw_in_pytorch)

random_key = _define(
    "random_key(Device device) -> Tensor",
    lambda device: torch.empty(2, dtype=torch.int64, device=device),
    torch.Tag.nondeterministic_seeded,
)
"""Drawn from PyTorch's generator, before the graph."""

philox = _define(
    "philox(Tensor key, int number, SymInt[] shape, ScalarType dtype) -> Tensor",
    lambda key, _number, shape, dtype: key.new_empty(shape, dtype=dtype),
)
"""Floats that are uniform in [0, 1), or 63 random bits."""


def draw_key(device: torch.device) -> Tensor:
    """One ATen call, so that seeds, generator states, threads and captures work as in eager."""
    return torch.randint(-(2**63), 2**63 - 1, (2,), dtype=torch.int64, device=device)


def _philox(key: Tensor, number: int, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """The bits of lib/Import/Aten/Random.cpp, so that either pass may repeat the other's masks."""

    def split(x: Tensor) -> tuple[Tensor, Tensor]:
        return x & 0xFFFFFFFF, (x >> 32) & 0xFFFFFFFF

    positions = torch.arange(math.prod(shape), device=key.device).view(tuple(shape))
    (k0, k1), (c0, c1), (c2, c3) = split(key[0]), split(positions), split(key[1] + number)
    for _ in range(10):
        first, second = split(c0 * 0xD2511F53), split(c2 * 0xCD9E8D57)
        c0, c1, c2, c3 = second[1] ^ c1 ^ k0, second[0], first[1] ^ c3 ^ k1, first[0]
        k0, k1 = (k0 + 0x9E3779B9) & 0xFFFFFFFF, (k1 + 0xBB67AE85) & 0xFFFFFFFF
    kept = 1 - round(math.log2(torch.finfo(dtype).eps)) if dtype.is_floating_point else 63
    bits: Tensor = (((c1 << 32) | c0) >> (64 - kept)) & (2**kept - 1)
    return (bits.double() * 2.0**-kept).to(dtype) if dtype.is_floating_point else bits


add_kernel(random_key, draw_key)
add_kernel(philox, _philox)

checked = _define(
    "checked(Tensor x, Tensor holds, str message) -> Tensor", lambda x, *_: torch.empty_like(x)
)
"""`x`, and a failed check with that message wherever `holds` is false."""


def _check_in_pytorch(x: Tensor, holds: Tensor, message: str) -> Tensor:
    torch._assert_async(holds.all(), message)
    return x.clone()


add_kernel(checked, _check_in_pytorch)


def _fake_normalize(x: Tensor, *_rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    wide = torch.promote_types(x.dtype, torch.float32)
    return (
        torch.empty_like(x),
        x.new_empty(x.shape[1], dtype=wide),
        x.new_empty(x.shape[1], dtype=wide),
    )


normalize = _define(
    "normalize(Tensor x, Tensor? weight, Tensor? bias, Tensor mean, Tensor variance, float eps) "
    "-> (Tensor, Tensor, Tensor)",
    _fake_normalize,
)
"""`native_batch_norm` outside training."""
add_kernel(
    normalize,
    lambda x, weight, bias, mean, variance, eps: torch.native_batch_norm(
        x, weight, bias, mean, variance, False, 0, eps
    ),
)


def _get_piece(
    slab: Tensor, offset: int, strides: Sequence[int], shape: Sequence[int], dtype: torch.dtype
) -> Tensor:
    return slab[offset:].view(dtype).as_strided(shape, strides)


def _new_slab(size: int, device: torch.device) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device=device)


def _put(slab: Tensor, offset: int, stored: Sequence[int], value: Tensor) -> None:
    _get_piece(slab, offset, stored, value.shape, value.dtype).copy_(value)


def _fake_take(
    slab: Tensor, _offset: int, _stored: Any, shape: Any, strides: Any, dtype: Any
) -> Tensor:
    return slab.new_empty_strided(shape, strides, dtype=dtype)


def _take(
    slab: Tensor, offset: int, stored: Sequence[int], shape: Any, strides: Any, dtype: Any
) -> Tensor:
    piece = _get_piece(slab, offset, stored, shape, dtype)
    return _fake_take(slab, offset, stored, shape, strides, dtype).copy_(piece)


# A slab holds tensors at byte offsets, with `stored` strides. These have kernels, since one of the
# two graphs that share a slab may run in PyTorch.
slab = _define("slab(SymInt size, Device device) -> Tensor", _new_slab)
put = _define(
    "put(Tensor(a!) slab, SymInt offset, SymInt[] stored, Tensor value) -> ()", lambda *_: None
)
take = _define(
    "take(Tensor slab, SymInt offset, SymInt[] stored, SymInt[] shape, SymInt[] strides, "
    "ScalarType dtype) -> Tensor",
    _fake_take,
)
for _op, _kernel in [(slab, _new_slab), (put, _put), (take, _take)]:
    add_kernel(_op, _kernel)

scatter_combine = _define(
    "scatter_combine(Tensor x, int dim, Tensor index, Tensor source, str how) -> Tensor",
    lambda x, *_: torch.empty_like(x),
)
"""`scatter` with `reduce`, which may also be "amax" or "amin"."""


def _fake_select_rank(rows: Tensor, _rank: Tensor) -> tuple[Tensor, Tensor]:
    shape = (*rows.shape[:-1], 1)
    return rows.new_empty(shape), rows.new_empty(shape, dtype=torch.int64)


select_rank = _define(
    "select_rank(Tensor rows, Tensor rank) -> (Tensor, Tensor)", _fake_select_rank
)
"""The value and position that a stable sort of each row would put at `rank`, with NaNs last."""

convolution_gradient = _define(
    "convolution_gradient(Tensor gradient, Tensor other, SymInt[] shape, int[] stride, "
    "int[] padding, int[] dilation, int groups, bool of_filter) -> Tensor",
    _fake_convolution_gradient,
)

scores = _define(
    "scores(Tensor rows, Tensor columns) -> Tensor",
    lambda rows, columns: rows.new_empty(*rows.shape[:3], columns.shape[2], dtype=torch.float32),
)
"""`cg.scores`."""


def _fake_attend(weights: list[Tensor], values: list[Tensor], *rest: Any) -> list[Tensor]:
    rows, has_softmax = weights[0].shape[:3], rest[-1]
    shapes = [(*rows, each.shape[3]) for each in values] + [rows] * has_softmax
    return list(map(weights[0].new_empty, shapes))


attend = _define(
    "attend(Tensor[] weights, Tensor[] values, Tensor? mask, Tensor[] lists, int[] block_size, "
    "bool softmax) -> Tensor[]",
    _fake_attend,
)
"""`cg.attend`."""

# The operands are those of `#cg.attention_pass`. cuDNN runs the first pair, and cg's own kernels
# the second. Those that they do not take are decomposed, but only after the forward and backward
# graphs are split, so that scores are not saved.
attention, generated_attention = (
    _define(f"{name}({_ATTENTION}) -> (Tensor, Tensor)", fake_attention)
    for name in ("attention", "generated_attention")
)
attention_backward, generated_attention_backward = (
    _define(
        f"{name}({_ATTENTION}, Tensor result, Tensor logsumexp, Tensor gradient, bool of_bias) "
        "-> Tensor[]",
        fake_attention_backward,
    )
    for name in ("attention_backward", "generated_attention_backward")
)

"""`flex_attention`, as the user's functions applied to scores that cg's kernels never store.

Arguments follow the schemas of PyTorch's two higher-order ops. Their log-sum-exp is to base 2.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch._higher_order_ops.flex_attention import _permute_strides, create_fw_bw_graph
from torch.nn.attention.flex_attention import _LARGE_SPARSE_BLOCK_SIZE, _vmap_for_bhqkv

from cg_mlir._torch import ops
from cg_mlir._torch.decompositions.arithmetic import widen
from cg_mlir._torch.decompositions.attention import fits_kernels
from cg_mlir._torch.trace import libraries

_BLOCK_STEP = 16
_LONGEST_PAIRED_VECTORS = 128
"""With longer ones, a thread lacks the registers for the gradients of both keys and values."""
_MOST_STORED_SCORES = 2**26
"""The gradient of a learned bias needs the scores outside of tiles. Up to this many come from a
matmul, and any more from a loop in each thread, which is slower and stores nothing."""


class _Blocks(NamedTuple):
    """The operands `lists` and `block_size` of `cg.attend`."""

    lists: list[Tensor]
    size: list[int]

    @classmethod
    def of(cls, block_mask: Sequence[Any], rows: int, by_keys: bool) -> "_Blocks":
        """The full blocks of each row come first, and then the partial ones."""
        counts, blocks, full_counts, full = block_mask[6:10] if by_keys else block_mask[2:6]
        size = [int(each) for each in block_mask[10:12]][:: -1 if by_keys else 1]
        if blocks is None or size[0] == _LARGE_SPARSE_BLOCK_SIZE:
            return cls([], [_BLOCK_STEP] * 2)
        lists = [blocks, counts, torch.zeros_like(counts)]
        if full is not None:
            lengths = full.shape[3], blocks.shape[3]
            places = torch.arange(sum(lengths), device=blocks.device).expand(*counts.shape, -1)
            later = places - full_counts[..., None]
            merged = torch.where(
                later < 0,
                full.gather(3, places.clamp(0, lengths[0] - 1)),
                blocks.gather(3, later.clamp(0, lengths[1] - 1)),
            )
            lists = [merged, counts + full_counts, full_counts]
        return cls([each[:, :, : (rows + size[0] - 1) // size[0]].int() for each in lists], size)

    @property
    def fit_kernels(self) -> bool:
        return all(side % _BLOCK_STEP == 0 for side in self.size)

    def apply_to(self, mask: Tensor) -> Tensor:
        """The mask that has the same effect without lists."""
        if not self.lists:
            return mask
        blocks, *counts = self.lists
        rows, columns = (
            torch.arange(length, device=mask.device) // side
            for length, side in zip(mask.shape[2:], self.size, strict=True)
        )
        numbers = torch.arange(-(mask.shape[3] // -self.size[1]), device=mask.device)
        places = torch.arange(blocks.shape[3], device=mask.device)
        listed, unmasked = (
            ((blocks[..., None] == numbers) & (places < each[..., None])[..., None]).any(3)[
                :, :, rows[:, None], columns
            ]
            for each in counts
        )
        return listed & (unmasked | mask)


def _repeat_heads(x: Tensor, q: Tensor) -> Tensor:
    batch, heads = q.shape[:2]
    return x[:, :, None].expand(batch, -1, heads // x.shape[1], -1, -1).flatten(1, 2)


def _multiply(rows: Tensor, columns: Tensor, is_stored: bool) -> Tensor:
    return widen(rows) @ widen(columns).mT if is_stored else ops.scores(rows, columns)


def _attend(
    weights: list[Tensor], values: list[Tensor], mask: Tensor, blocks: _Blocks, is_stored: bool,
    has_softmax: bool = False,
) -> list[Tensor]:  # fmt: skip
    if not blocks.fit_kernels or is_stored:
        mask, blocks = blocks.apply_to(mask), _Blocks([], [_BLOCK_STEP] * 2)
    if not is_stored:
        return list(ops.attend(weights, values, mask, *blocks, has_softmax))
    weights = [each.where(mask, -torch.inf if has_softmax else 0) for each in weights]
    summary = [weights[0].logsumexp(3)] if has_softmax else []
    weights = [torch._safe_softmax(weights[0], 3)] if has_softmax else weights
    return [x.to(y.dtype) @ y for x, y in zip(weights, values, strict=True)] + summary


class _Functions:
    """Applies the user's functions of one score to all of them."""

    def __init__(self, q: Tensor, k: Tensor) -> None:
        self._shape = (*q.shape[:3], k.shape[2])
        self._positions = [torch.arange(size, device=q.device) for size in self._shape]

    def find_mask(self, block_mask: Sequence[Any], captured: Sequence[Any]) -> Tensor:
        mask_mod = _vmap_for_bhqkv(block_mask[-1], (), (None,) * len(captured))
        return mask_mod(*self._positions, *captured).expand(self._shape)  # type: ignore[no-any-return]

    def modify(self, score_mod: Any, scores: Tensor, captured: Sequence[Any]) -> Tensor:
        score_mod = _vmap_for_bhqkv(score_mod, (0,), (None,) * len(captured))
        return score_mod(scores, *self._positions, *captured).to(scores.dtype)  # type: ignore[no-any-return]

    def differentiate(
        self, joint: Any, scores: Tensor, gradient: Tensor, captured: Sequence[Any]
    ) -> list[Any]:
        """The gradients of the scores, and of what the function has captured."""
        unmapped = (None,) * len(captured)
        joint = _vmap_for_bhqkv(joint, (0,), (0, *unmapped), [0, *[None] * 4, *unmapped])
        results = joint(scores, *self._positions, gradient, *captured)
        return [results[0], *results[5:]]


@contextlib.contextmanager
def _indexing_as_flex_does() -> Iterator[None]:
    with torch._C._EnableTorchFunction(), TransformGetItemToIndex():
        yield


def _is_stored(q: Tensor, k: Tensor, v: Tensor) -> bool:
    return not (fits_kernels(q, v) and q.dtype == k.dtype == v.dtype)


def _forward(
    q: Tensor, k: Tensor, v: Tensor, score_mod: Any, block_mask: Sequence[Any], scale: float,
    options: dict[str, Any], of_scores: Sequence[Any] = (), of_mask: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    is_stored, functions = _is_stored(q, k, v), _Functions(q, k)
    k, v = _repeat_heads(k, q), _repeat_heads(v, q)
    blocks, scores = _Blocks.of(block_mask, q.shape[2], False), _multiply(q, k, is_stored) * scale
    with _indexing_as_flex_does():
        logits = functions.modify(score_mod, scores, of_scores)
        mask = functions.find_mask(block_mask, of_mask)
    sums, logsumexp = _attend([logits], [v], mask, blocks, is_stored, has_softmax=True)
    largest = torch.zeros_like(logsumexp)
    if options.get("OUTPUT_MAX"):
        largest = logits.where(blocks.apply_to(mask), -torch.inf).amax(3)
    result = _permute_strides(sums.to(q.dtype), q.stride())
    return result, logsumexp / math.log(2), largest / math.log(2)


def _sum_repeats(gradient: Tensor, like: Tensor) -> Tensor:
    """Undoes `_repeat_heads`."""
    gradient = widen(gradient).unflatten(1, (like.shape[1], -1)).sum(2).sum_to_size(like.shape)
    return _permute_strides(gradient.to(like.dtype), like.stride())


def _backward(
    q: Tensor, key: Tensor, value: Tensor, result: Tensor, logsumexp: Tensor,
    gradient: Tensor | None, of_logsumexp: Tensor | None, score_mod: Any, joint: Any,
    block_mask: Sequence[Any], scale: float, _options: dict[str, Any],
    of_scores: Sequence[Any] = (), of_mask: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor, tuple[Any, ...]]:  # fmt: skip
    """As in `TiledAttention::createBackward`, one kernel takes the queries and one the keys."""
    is_stored, functions = _is_stored(q, key, value), _Functions(q, key)
    k, v = _repeat_heads(key, q), _repeat_heads(value, q)
    of_result = torch.zeros_like(result) if gradient is None else gradient
    overlaps = (widen(result) * widen(of_result)).sum(3)
    if of_logsumexp is not None:
        overlaps = overlaps - of_logsumexp / math.log(2)
    shift = (logsumexp * math.log(2)).nan_to_num(torch.nan, torch.inf, 0)
    by_queries = _Blocks.of(block_mask, q.shape[2], False)
    with _indexing_as_flex_does():
        mask = functions.find_mask(block_mask, of_mask)

    def differentiate(multiply: Callable[..., Tensor], shown: Tensor | None = None) -> list[Any]:
        """The softmax, the gradient of the scores, and those of what was captured."""
        scores, of_shares = multiply(q, k) * scale, multiply(of_result, v)
        with _indexing_as_flex_does():
            logits = functions.modify(score_mod, scores, of_scores)
        shares = ((logits - shift[..., None]) * math.log2(math.e)).exp2()
        of_logits = shares * (of_shares - overlaps[..., None])
        of_logits = of_logits if shown is None else of_logits.where(shown, 0)
        with _indexing_as_flex_does():
            return [shares, *functions.differentiate(joint, scores, of_logits, of_scores)]

    _, slopes, *of_captured = differentiate(lambda x, y: _multiply(x, y, is_stored))
    (of_q,) = _attend([widen(slopes)], [k], mask, by_queries, is_stored)
    shares, slopes, *_ = differentiate(lambda x, y: _multiply(y, x, is_stored).mT)
    by_keys, hidden = _Blocks.of(block_mask, k.shape[2], True), mask.mT
    if not by_keys.lists:
        hidden = by_queries.apply_to(mask).mT
    weights, values = [widen(slopes).mT, shares.mT], [q, of_result]
    count = 2 if q.shape[3] == v.shape[3] <= _LONGEST_PAIRED_VECTORS else 1
    of_k, of_v = (
        each
        for first in range(0, 2, count)
        for each in _attend(
            weights[first : first + count],
            values[first : first + count],
            hidden,
            by_keys,
            is_stored,
        )
    )
    if any(each is not None for each in of_captured):
        stores = is_stored or not libraries.may_exceed(mask.numel(), _MOST_STORED_SCORES)
        of_captured = differentiate(
            lambda x, y: _multiply(x, y, stores), by_queries.apply_to(mask)
        )[2:]
    return (
        _permute_strides((of_q * scale).to(q.dtype), q.stride()),
        _sum_repeats(widen(of_k) * scale, key),
        _sum_repeats(of_v, value),
        tuple(
            x if x is None else x.to(y.dtype).contiguous()
            for x, y in zip(of_captured, of_scores, strict=True)
        ),
    )


class _BothPasses(torch.autograd.Function):
    """For a whole step, whose trace runs autograd."""

    @staticmethod
    def forward(
        context: Any, settings: Any, q: Tensor, k: Tensor, v: Tensor, *captured: Any
    ) -> Any:
        *given, of_mask = context.settings = settings
        given += captured, of_mask
        result, logsumexp, largest = _forward(q, k, v, *given)
        context.captured = captured
        context.save_for_backward(q, k, v, result, logsumexp)
        context.mark_non_differentiable(largest)
        return result, logsumexp, largest

    @staticmethod
    def backward(context: Any, gradient: Tensor, of_logsumexp: Tensor, _unused: Any) -> Any:
        score_mod, *given, of_mask = context.settings
        q, captured = context.saved_tensors[0], context.captured
        examples = q.new_zeros((), requires_grad=True), *[q.new_zeros((), dtype=torch.int)] * 4
        with _indexing_as_flex_does(), torch.enable_grad():
            passes = create_fw_bw_graph(score_mod, examples, captured)
        given = [*context.saved_tensors, gradient, of_logsumexp, *passes, *given, captured, of_mask]
        *of_inputs, of_captured = _backward(*given)
        return None, *of_inputs, *of_captured


def _flex_attention(
    q: Tensor, k: Tensor, v: Tensor, score_mod: Any, block_mask: Sequence[Any], scale: float,
    options: dict[str, Any], of_scores: Sequence[Any] = (), of_mask: Sequence[Any] = (),
) -> Any:  # fmt: skip
    if torch.is_autocast_enabled(q.device.type):
        dtype = torch.get_autocast_dtype(q.device.type)
        q, k, v = (x if x.dtype == torch.float64 else x.to(dtype) for x in (q, k, v))
    with torch._C._DisableAutocast():
        settings = score_mod, block_mask, scale, options, of_mask
        return _BothPasses.apply(settings, q, k, v, *of_scores)  # type: ignore[no-untyped-call]


FLEX_PASSES: dict[str, Callable[..., Any]] = {
    "flex_attention": _flex_attention,
    "flex_attention_backward": _backward,
}

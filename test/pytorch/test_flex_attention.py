"""`flex_attention`, against its definition on a matrix of scores."""

import copy

import pytest
import torch
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    create_block_mask,
    flex_attention,
)
from torch.testing import assert_close

import cg_mlir
from eager import counting, strict
from heads import check_both_passes, make_heads

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


@pytest.fixture(autouse=True)
def allow_gradients_on_the_cpu(monkeypatch):
    monkeypatch.setattr("torch.nn.attention.flex_attention._validate_device", lambda *_: None)


def define(q, k, v, score_mod=None, mask_mod=None):
    """Gives the result and the logits."""
    wide = torch.promote_types(q.dtype, torch.float32)
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    with torch.autocast(q.device.type, enabled=False):
        logits = q.to(wide) @ k.to(wide).mT * q.shape[3] ** -0.5
    places = torch.meshgrid(
        *(torch.arange(n, device=q.device) for n in logits.shape), indexing="ij"
    )
    logits = score_mod(logits, *places) if score_mod else logits
    logits = logits.where(mask_mod(*places), -torch.inf) if mask_mod else logits
    return torch._safe_softmax(logits, 3).to(q.dtype) @ v, logits


def window(_b, _h, i, j):
    return (i >= j) & (i - j < 70)


def make_case(name, device, keys):
    slopes, documents = torch.rand(4, device=device) / 8, torch.arange(keys, device=device) // 90
    return {
        "window": (None, window),
        "alibi": (lambda x, b, h, i, j: x - slopes[h] * (i - j).abs(), None),
        "soft_cap": (lambda x, *_: 2 * (x / 2).tanh(), lambda b, h, i, j: i >= j),
        "documents": (None, lambda b, h, i, j: documents[i] == documents[j]),
        "empty_rows": (None, lambda b, h, i, j: (i > 40 + h) & (j < i + 50 * b)),
    }[name]


@pytest.mark.parametrize(
    ("name", "dtype", "block"),
    [
        ("window", torch.bfloat16, 128),
        ("window", torch.float16, (32, 16)),
        ("window", torch.float16, 24),
        ("alibi", torch.float16, None),
        ("soft_cap", torch.bfloat16, 64),
        ("documents", torch.float16, 32),
        ("empty_rows", torch.float16, 32),
    ],
)
def test_both_passes(device, name, dtype, block):
    queries, keys = (1500, 1601) if device == "cuda" else (150, 171)
    score_mod, mask_mod = make_case(name, device, keys)
    blocks = mask_mod and create_block_mask(mask_mod, 2, 4, queries, keys, device, block)
    compiled = strict(lambda *qkv: flex_attention(*qkv, score_mod, blocks, enable_gqa=True))
    tensors = [make_heads(device, dtype, *each, 32) for each in [(4, queries), *[(2, keys)] * 2]]
    check_both_passes(lambda *qkv: define(*qkv, score_mod, mask_mod)[0], compiled, tensors)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_log_sum_exp_and_maximum(cuda, dtype):
    device = cuda
    blocks = create_block_mask(window, None, None, 100, 100, device, 32)

    def function(*qkv):
        request = AuxRequest(lse=True, max_scores=True)
        result, more = flex_attention(*qkv, block_mask=blocks, return_aux=request)
        return result * more.lse[..., None].cos(), more.max_scores

    def reference(*qkv):
        result, logits = define(*qkv, mask_mod=window)
        return result * logits.logsumexp(3, keepdim=True).cos(), logits.amax(3)

    tensors = [make_heads(device, dtype, 2, 100, 16).requires_grad_() for _ in range(3)]
    with torch.enable_grad():
        got, want = (
            (*pair, *torch.autograd.grad(pair[0].square().sum(), tensors))
            for pair in (strict(function)(*tensors), reference(*tensors))
        )
    tolerance = 2e-2 if dtype == torch.float16 else 1e-4
    assert_close(got, want, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("stored", [0, 2**26])
def test_gradient_of_a_learned_bias(device, monkeypatch, stored):
    monkeypatch.setattr("cg_mlir._torch.decompositions.flex._MOST_STORED_SCORES", stored)
    blocks = create_block_mask(window, None, None, 100, 100, device, 32)
    tensors = [make_heads(device, torch.float16, 2, 100, 16) for _ in range(3)]
    table = torch.randn(2, 200, device=device, requires_grad=True)

    def add_bias(x, _b, h, i, j):
        return x + table[h, i - j + 100]

    compiled = strict(lambda *qkv: flex_attention(*qkv, add_bias, blocks))
    with torch.enable_grad():
        got, want = (
            torch.autograd.grad(result.float().square().sum(), table)
            for result in (compiled(*tensors), define(*tensors, add_bias, window)[0])
        )
    assert_close(got, want, atol=3e-2, rtol=1e-2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_blocks_that_are_not_listed_are_left_out(device, dtype):
    lists = torch.tensor([[[[2, 0, 1], [1, 0, 2], [0, 1, 2]]]], dtype=torch.int32, device=device)
    counts = torch.tensor([[[2, 1, 0]]], dtype=torch.int32, device=device)
    blocks = BlockMask.from_kv_blocks(counts, lists, BLOCK_SIZE=32)
    shown = blocks.to_dense()[0, 0].bool()
    tensors = [make_heads(device, dtype, 2, 96, 16) for _ in range(3)]
    got = strict(lambda *qkv: flex_attention(*qkv, block_mask=blocks))(*tensors)
    want = define(*tensors, mask_mod=lambda b, h, i, j: shown[i // 32, j // 32])[0]
    assert_close(got, want, atol=2e-3, rtol=2e-3)


def test_lengths_that_change(device):
    compiled = strict(lambda q, blocks: flex_attention(q, q, q, block_mask=blocks))
    for call, length in enumerate([100, 150, 333, 70]):
        q = make_heads(device, torch.float16, 2, length, 16)
        blocks = create_block_mask(window, None, None, length, length, device, 32)
        with counting() as count:
            got = compiled(q, blocks)
        assert_close(got, define(q, q, q, mask_mod=window)[0], atol=2e-3, rtol=2e-3)
        assert call < 2 or count.compilations == 0


def test_layers_store_neither_scores_nor_masks(device):
    blocks = create_block_mask(window, None, None, 4096, 4096, device)
    table = torch.randn(8192, device=device)

    def function(x):
        for _ in range(3):
            x = flex_attention(x, x, x, lambda s, b, h, i, j: s + table[i - j + 4096].exp(), blocks)
        return x

    x = torch.randn(1, 1, 4096, 16, device=device).half()
    assert cg_mlir.explain(function, x).pool_size <= 8 * x.nbytes


def test_in_a_whole_step(device):
    blocks = create_block_mask(window, None, None, 100, 100, device, 32)
    model = torch.nn.Linear(16, 48, device=device)
    twin, x = copy.deepcopy(model), torch.randn(2, 2, 100, 16, device=device)

    def step(layer, attend):
        with torch.autocast(device, torch.bfloat16):
            loss = attend(*layer(x).chunk(3, -1)).float().square().sum()
        loss.backward()
        return loss.detach()

    def cap(score, *_places):
        return score.tanh()

    with torch.enable_grad():
        cg_mlir.compile_step(
            lambda: step(model, lambda *qkv: flex_attention(*qkv, cap, blocks)),
            options={"strict": True},
        )()
        step(twin, lambda *qkv: define(*qkv, cap, window)[0])
    assert (model.weight.grad - twin.weight.grad).norm() < 0.02 * twin.weight.grad.norm()

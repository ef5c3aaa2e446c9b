"""cg's own attention kernels, which run where cuDNN cannot or would plan for each shape."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import cg_mlir
from eager import strict
from heads import check_both_passes, make_heads, observe
from support import relative_error


def compile_for_any_length(function):
    compiled = strict(function)

    def call(*tensors):
        for number, each in enumerate(tensors):
            torch._dynamo.mark_dynamic(each, 2 if number < 3 else [2, 3])
        return compiled(*tensors)

    return call


def list_lengths(device):
    return [(70, 131), (2, 3), (64, 128), (17, 65)] + [(1000, 777)] * (device == "cuda")


@pytest.mark.parametrize(
    ("dtype", "width", "groups"),
    [(torch.float16, 64, 2), (torch.bfloat16, 24, 1), (torch.bfloat16, 128, 2)],
)
def test_masked_heads_of_any_length(device, dtype, width, groups):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=groups != 2)

    compiled = compile_for_any_length(attend)
    for queries, keys in list_lengths(device):
        shapes = [(2, queries), (groups, keys), (groups, keys)]
        tensors = [make_heads(device, dtype, *each, width) for each in shapes]
        mask = torch.rand(2, 1, queries, keys, device=device) < 0.7
        mask[..., :2] = True
        check_both_passes(attend, compiled, tensors, mask)


@pytest.mark.parametrize("width", [32, 256])
def test_causal_heads_of_any_length(device, width):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    compiled = compile_for_any_length(attend)
    for _, length in list_lengths(device):
        tensors = [make_heads(device, torch.bfloat16, 2, length, width) for _ in range(3)]
        check_both_passes(attend, compiled, tensors)


def test_query_that_sees_no_key_gives_zeros(device):
    compiled = compile_for_any_length(lambda *inputs: F.scaled_dot_product_attention(*inputs))
    tensors = [make_heads(device, torch.float16, 2, length, 16) for length in (20, 150, 150)]
    mask = torch.zeros(2, 1, 20, 150, dtype=torch.float16, device=device)
    mask[:, :, 3] = mask[:, :, 5, :140] = -torch.inf
    result, *gradients = observe(compiled, tensors, [mask])
    assert not result[:, :, 3].any()
    assert not gradients[0][:, :, 3].any()
    assert all(each.isfinite().all() for each in (result, *gradients))


def test_backward_pass_repeats_the_dropout(cuda):
    """With the identity for values, the result is the matrix of weights that were kept."""
    compiled = compile_for_any_length(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, dropout_p=0.25)
    )
    q, k = (make_heads(cuda, torch.float16, 2, length, 64) for length in (150, 64))
    tensors = [q, k, torch.eye(64, device=cuda).half().repeat(2, 2, 1, 1)]
    got = observe(compiled, tensors, [])
    is_kept = got[0] != 0
    assert is_kept.float().mean().item() == pytest.approx(0.75, abs=0.02)

    def attend(q, k, v):
        return ((q @ k.mT / 8).softmax(-1) * is_kept / 0.75) @ v

    for ours, exact in zip(got, observe(attend, [x.double() for x in tensors], []), strict=True):
        assert relative_error(ours.double().cpu(), exact.cpu()) < 2e-3


def test_mask_that_is_broadcast_along_the_keys_stays_fused(cuda):
    def attend(q, k, v, visible):
        return F.scaled_dot_product_attention(q, k, v, visible.expand(2, 1, 128, 128))

    tensors = [make_heads(cuda, torch.bfloat16, 2, 128, 64) for _ in range(3)]
    visible = torch.ones(128, 1, dtype=torch.bool, device=cuda)
    check_both_passes(attend, strict(attend), tensors, visible)
    with torch.enable_grad():
        report = cg_mlir.explain(attend, *(each.requires_grad_() for each in tensors), visible)
    assert [node.kind for plan in report.plans for node in plan.nodes].count("library") == 2


@pytest.mark.parametrize("how", ["passes", "hooks", "step"])
@torch.enable_grad()
def test_causal_mask_that_is_spelled_out_is_dropped_and_keeps_its_dropout(cuda, how):
    """The values are one-hot, so the result shows the weights that the forward pass used."""

    def attend(q, k, v):
        positions = torch.arange(64, device=cuda)[None]
        texts = (positions.diff(prepend=positions[:, :1] - 1) != 1).cumsum(1)[0]
        queries, keys = positions[0, :, None], positions
        mask = (keys <= queries) & (texts[queries] == texts[keys])
        return F.scaled_dot_product_attention(q, k, v, mask, dropout_p=0.3)

    def step(q, k, v, seed, attend=attend):
        weights = attend(q, k, v)
        weights.backward(seed)
        return weights.detach()

    q, k, seed = torch.randn(3, 2, 3, 64, 64, device=cuda).bfloat16()
    v = torch.eye(64, device=cuda).bfloat16().repeat(2, 3, 1, 1).requires_grad_()
    if how == "step":
        weights = cg_mlir.compile_step(step, options={"strict": True})(q, k, v, seed)
    else:
        hooks = torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone)
        with hooks if how == "hooks" else contextlib.nullcontext():
            weights = step(q, k, v, seed, strict(attend))
    assert not weights.triu(1).any()
    assert 0.2 < 1 - weights.count_nonzero() / (6 * 64 * 65 / 2) < 0.4
    assert_close(v.grad, weights.mT @ seed, atol=0.05, rtol=0.03)


def test_no_score_is_stored(device):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    tensors = [make_heads(device, torch.float16, 2, 300, 32) for _ in range(3)]
    for each in tensors:
        torch._dynamo.mark_dynamic(each, 2)
    assert cg_mlir.explain(attend, *tensors).nodes == 1

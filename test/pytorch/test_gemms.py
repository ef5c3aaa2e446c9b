"""Large matmuls with their epilogues, on Hopper's tensor cores or on the host's model of them."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from eager import counting, duplicate, strict


@pytest.fixture
def gemms(on_hopper):
    return on_hopper("more-gemms")


def check(gemms, function, *inputs, compiled=None):
    """Holds it to twice eager's error against float64."""
    wide = [each.double() if each.is_floating_point() else each for each in inputs]
    compiled = compiled or strict(function, tune=False)
    results = compiled(*duplicate(inputs)), function(*duplicate(inputs)), function(*wide)
    for ours, eager, exact in zip(*map(tree_leaves, results), strict=True):
        assert (ours.dtype, ours.stride()) == (eager.dtype, eager.stride())
        assert (ours - exact).norm() <= 2 * (eager - exact).norm()
    assert b"fused_gemm" in gemms[-1].data
    if inputs[0].is_cuda:
        for _ in range(20):
            assert all(map(torch.equal, *map(tree_leaves, (compiled(*inputs), results[0]))))


def normal(device, *shapes, dtype=torch.bfloat16):
    return [(torch.randn(shape, device=device) / shape[-1] ** 0.25).to(dtype) for shape in shapes]


def get_sizes(device):
    """No side is a whole number of tiles."""
    return (9000, 3000, 1000) if device == "cuda" else (616, 200, 328)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("transposes", ["", "x", "w", "xw"])
def test_every_transpose(gemms, device, dtype, transposes):
    rows, columns, depth = get_sizes(device)
    x, w = normal(device, (rows, depth), (columns, depth), dtype=dtype)
    x, w = (m.T.contiguous().T if name in transposes else m for name, m in [("x", x), ("w", w)])
    check(gemms, lambda x, w, b: F.gelu(F.linear(x, w, b)), x, w, w[:, 0].contiguous())


@pytest.mark.parametrize(("columns", "depth"), [(8, 512), (24, 144), (96, 16), (512, 72)])
def test_narrow_and_shallow_matrices(gemms, device, columns, depth):
    rows = 300_001 if device == "cuda" else 12_001
    tensors = normal(device, (rows, depth), (columns, depth), (rows, columns))
    check(gemms, lambda x, w, residual: (F.linear(x, w) + residual).relu(), *tensors)


@pytest.mark.parametrize("is_one_weight", [False, True])
def test_both_halves_of_a_gate(gemms, device, is_one_weight):
    def function(x, w, b):
        if is_one_weight:
            gate, up = F.linear(x, w, b).chunk(2, -1)
        else:
            gate, up = (F.linear(x, each) for each in w.chunk(2))
        return F.silu(gate) * up

    rows, columns, depth = get_sizes(device)
    check(gemms, function, *normal(device, (rows, depth), (2 * columns, depth), (2 * columns,)))
    assert b"fused_exp" not in gemms[-1].data


def test_batches_and_slices(gemms, device):
    rows, columns, depth = get_sizes(device)
    tensors = normal(device, (3, rows // 2, depth + 16), (3, depth, columns + 8))
    check(gemms, lambda x, w: (x[:, 1:, 8:-8] @ w[..., 8:]).float().tanh().half(), *tensors)


def test_convolution_with_a_norm_and_a_residual(gemms, device):
    def function(x, w, mean, gain, residual):
        y = F.batch_norm(F.conv2d(x, w), mean, gain.abs() + 1, gain, mean)
        return (y + residual).relu()

    side = 111 if device == "cuda" else 19
    shapes = (3, 136, side, side), (264, 136, 1, 1), (264,), (264,), (3, 264, side, side)
    tensors = normal(device, *shapes, dtype=torch.float16)
    last = [x.to(memory_format=torch.channels_last) if x.dim() == 4 else x for x in tensors]
    check(gemms, function, *last)


def test_gradients(gemms, device):
    def function(x, up, down):
        with torch.enable_grad():
            leaves = [each.detach().requires_grad_() for each in (x, up, down)]
            result = forward(*leaves)
        return result.detach(), torch.autograd.grad(result, leaves, x)

    def block(x, up, down):
        return x + F.linear(F.gelu(F.linear(x, up)), down)

    rows, columns, depth = get_sizes(device)
    tensors = normal(device, (rows, depth), (columns, depth), (depth, columns))
    forward, compiled = block, strict(block, tune=False)
    eager, exact = function(*tensors), function(*(each.double() for each in tensors))
    forward = compiled
    for ours, own, want in zip(*map(tree_leaves, (function(*tensors), eager, exact)), strict=True):
        assert (ours - want).norm() <= 2 * (own - want).norm()
    assert [b"fused_gemm" in each.data for each in gemms] == [True, True]


def test_rows_that_change(gemms, device):
    def function(x, w):
        return F.gelu(F.linear(x, w))

    most, columns, depth = get_sizes(device)
    compiled, (w,) = strict(function), normal(device, (columns, depth))
    for call, rows in enumerate([most, 2, 129, most + 300]):
        (x,) = normal(device, (rows, depth))
        torch._dynamo.mark_dynamic(x, 0)
        with counting() as count:
            got = compiled(x, w)
        torch.testing.assert_close(got, function(x, w), atol=3e-2, rtol=2e-2)
        assert call == 0 or count.compilations == 0
    assert b"fused_gemm" in gemms[0].data


def rotate_halves(x, cos, sin):
    lower, upper = x.chunk(2, -1)
    return x * torch.cat([cos, cos], -1) + torch.cat([-upper, lower], -1) * torch.cat(
        [sin, sin], -1
    )


def join_rotated_halves(x, cos, sin):
    lower, upper = x.chunk(2, -1)
    return torch.cat([lower * cos - upper * sin, upper * cos + lower * sin], -1)


def rotate_pairs(x, cos, sin):
    even, odd = x[..., ::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)


@pytest.mark.parametrize("head", [32, 64, 128])
@pytest.mark.parametrize("rotate", [rotate_halves, join_rotated_halves, rotate_pairs])
def test_rotary_embedding_joins_the_matmul(gemms, device, rotate, head):
    def function(x, w, b, cos, sin):
        return rotate(F.linear(x, w, b).unflatten(-1, (-1, head)), cos, sin)

    rows, _, depth = get_sizes(device)
    columns, table = (23 if device == "cuda" else 3) * head, (rows, 1, head // 2)
    shapes = (2, rows, depth), (columns, depth), (columns,), table, table
    check(gemms, function, *normal(device, *shapes))
    assert set(re.findall(rb"fused_[a-z]+", gemms[-1].data)) == {b"fused_gemm"}


def test_reads_of_other_heads_and_rows_stay_out_of_the_epilogue(gemms, device):
    def function(x, w):
        y = F.linear(x, w)
        return (
            y.relu(),
            y + y.roll(8, 1),
            y + y.flip(0),
            y * y.unflatten(1, (-1, 8)).flip(2).flatten(1),
        )

    rows, _, depth = get_sizes(device)
    check(gemms, function, *normal(device, (rows, depth), (512, depth)))

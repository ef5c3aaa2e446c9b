"""Matmuls and convolutions that generated kernels compute, with what fuses around them."""

import itertools
import os
import random

import pytest
import torch
import torch.nn.functional as F

from eager import duplicate, strict

HALVES = [torch.float16, torch.bfloat16]
FLOATS = [torch.float32, *HALVES]
GEMV = "gemv"
"""The name of the emitter for matmuls with few rows."""


def normal(dtype, *shapes):
    return [torch.randn(shape).to(dtype) for shape in shapes]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("rows", "k", "columns"),
    [(1, 64, 96), (1, 1000, 37), (3, 17, 130), (8, 100, 24), (2, 40, 2), (1, 9000, 600)],
)
def test_skinny_matmul(compare, dtype, is_transposed, rows, k, columns):
    x, weight, bias = normal(dtype, (rows, k), (columns, k), (columns,))
    weight = weight.t().contiguous().t() if is_transposed else weight
    assert compare(lambda *each: F.linear(*each).relu(), x, weight, bias) == [GEMV]


@pytest.mark.parametrize("dtype", FLOATS)
def test_few_columns_and_batches(compare, dtype):
    matrix, vector, lhs, rhs = normal(dtype, (70, 48), (48, 2), (5, 3, 32), (5, 32, 21))
    assert compare(lambda a, v, b, c: (a @ v, b @ c), matrix, vector, lhs, rhs).count(GEMV) == 2


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("norm", [F.rms_norm, F.layer_norm])
@pytest.mark.parametrize("width", [96, 250])
def test_a_gated_block_of_one_token_is_two_kernels(compare, dtype, norm, width):
    def block(x, gain, gate, up, down):
        h = norm(x, [width], gain, eps=1e-5)
        return x + F.linear(F.silu(F.linear(h, gate)) * F.linear(h, up), down)

    inputs = normal(dtype, (1, width), (width,), (200, width), (200, width), (width, 200))
    assert compare(block, *inputs) == [GEMV] * 2


def test_a_norm_that_is_also_returned(compare):
    def block(x, weight):
        h = F.layer_norm(x, [64])
        return h, F.linear(h, weight)

    assert compare(block, *normal(torch.float32, (1, 64), (80, 64))) == ["row", GEMV]


def test_weights_are_cast_as_they_are_read(compare):
    x, weight = *normal(torch.bfloat16, (1, 64)), torch.randn(64, 96).bfloat16().float()
    assert compare(lambda x, weight: x @ weight.to(x.dtype), x, weight) == [GEMV]


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_gates_of_a_cell_share_one_kernel(compare, dtype):
    def cell(x, state, memory, from_input, from_state):
        i, f, g, o = (F.linear(x, from_input) + F.linear(state, from_state)).chunk(4, 1)
        memory = f.sigmoid() * memory + i.sigmoid() * g.tanh()
        return o.sigmoid() * memory.tanh(), memory

    inputs = normal(dtype, (3, 40), (3, 40), (3, 40), (160, 40), (160, 40))
    assert compare(cell, *inputs) == [GEMV]


@pytest.mark.parametrize("dtype", FLOATS)
def test_decoding_with_grouped_heads(compare, dtype):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    inputs = normal(dtype, (2, 8, 1, 32), (2, 2, 77, 32), (2, 2, 77, 32))
    kernels = compare(attend, *inputs, torch.rand(2, 1, 1, 77) < 0.7)
    assert kernels == ["attention"] if dtype in HALVES else kernels.count(GEMV) == 2


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    ("rows", "k", "columns"),
    [(9, 8, 8), (16, 32, 16), (77, 200, 40), (130, 72, 264), (20, 4104, 16), (700, 16, 48)],
)
def test_matmul_on_tensor_cores(compare, dtype, rows, k, columns):
    def layer(x, weight, bias, residual):
        return F.gelu(F.linear(x, weight, bias)) + residual

    inputs = normal(dtype, (rows, k), (columns, k), (columns,), (rows, columns))
    assert compare(layer, *inputs) == ["tile"]


@pytest.mark.parametrize("dtype", HALVES)
def test_sibling_and_batched_matmuls_on_tensor_cores(compare, dtype):
    def project(x, *weights):
        return [F.linear(x, weight) for weight in weights]

    assert compare(project, *normal(dtype, (40, 64), *[(48, 64)] * 3)) == ["tile"]
    assert compare(lambda q, k: q @ k.mT, *normal(dtype, (3, 20, 24), (3, 40, 24))) == ["tile"]


@pytest.mark.parametrize(("rows", "k"), [(1, 72), (20, 72)])
def test_an_infinity_stays_in_its_row(device, rows, k):
    """Threads past the end of the K dimension load its last elements again."""
    x, weight = (each.abs().to(device) + 1 for each in normal(torch.float16, (rows, k), (16, k)))
    x[0, -1] = torch.inf
    result = strict(lambda x, weight: F.linear(x, weight))(x, weight)
    assert result[0].isposinf().all()
    assert result[1:].isfinite().all()


@pytest.mark.parametrize("seed", range(12))
def test_convolution_on_tensor_cores(compare, seed):
    draw = random.Random(seed)
    spatial, channels, filters = (
        draw.choice([1, 2, 2, 3]),
        8 * draw.randint(1, 5),
        8 * draw.randint(1, 6),
    )
    taps, stride, dilation = ([draw.randint(1, most) for _ in range(spatial)] for most in (3, 2, 2))
    padding, sides = ([draw.randint(*span) for _ in range(spatial)] for span in [(0, 2), (9, 12)])

    def block(x, weight, mean, variance):
        y = getattr(F, f"conv{spatial}d")(x, weight, None, stride, padding, dilation)
        return F.batch_norm(y, mean, variance).relu()

    shapes = (3, channels, *sides), (filters, channels, *taps), (filters,), (filters,)
    x, weight, mean, variance = normal(HALVES[seed % 2], *shapes)
    if seed % 3 == 0 and spatial == 2:
        x, weight = (each.contiguous(memory_format=torch.channels_last) for each in (x, weight))
    kernels = compare(block, x, weight, mean, variance.abs() + 1)
    assert kernels.count("tile") == 1
    assert "convolution" not in kernels


def test_a_residual_block_is_a_kernel_for_each_convolution(compare):
    def block(x, first, second, bias):
        return (x + F.conv2d(F.conv2d(x, first, bias).relu(), second, padding=1)).relu()

    *tensors, bias = normal(torch.float16, (1, 32, 9, 9), (16, 32, 1, 1), (32, 16, 3, 3), (16,))
    tensors = [each.contiguous(memory_format=torch.channels_last) for each in tensors]
    assert compare(block, *tensors, bias) == ["tile"] * 2


@pytest.mark.parametrize("transposes", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_odd_sizes_of_a_large_matmul_are_padded(compare, transposes):
    lhs, rhs = normal(torch.bfloat16, (259, 257), (257, 261))
    lhs, rhs = (
        x.t().contiguous().t() if t else x for x, t in zip((lhs, rhs), transposes, strict=True)
    )
    compare(
        lambda lhs, rhs, bias: torch.addmm(bias, lhs, rhs),
        lhs,
        rhs,
        *normal(torch.bfloat16, (261,)),
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_statistics_of_a_batch_are_exact_far_from_zero(compare, layout):
    x = (torch.randn(6, 5, 20, 20) + 1000).contiguous(memory_format=layout)
    x[0, :, 0, 0] = -3000
    assert len(compare(lambda x: torch.var_mean(x, (0, 2, 3)), x)) == 2


@pytest.mark.parametrize("seed", range(int(os.environ.get("CG_TEST_SEEDS", "16"))))
def test_random_blocks(device, seed):
    """Matmuls of any size and layout, among the ops that fuse with them."""
    draw = random.Random(seed)
    dtype = draw.choice(FLOATS)
    rows = draw.choice([1, 1, 1, 2, 5, 8, 9, 33])
    widths = [draw.choice([16, 24, 40, 50, 64, 136, 600]) for _ in range(4)]
    befores = [
        lambda x: x,
        lambda x: F.layer_norm(x, x.shape[1:]),
        lambda x: F.rms_norm(x, x.shape[1:], eps=1e-3),
        lambda x: x.softmax(-1) * x.shape[1],
        lambda x: x - x.amax(),
        lambda x: x.flip(1),
        lambda x: x / x.abs().sum() * x.numel(),
    ]
    afters = [
        lambda a, b: a.tanh(),
        lambda a, b: F.silu(a) * b.sin(),
        lambda a, b: torch.cat([a, b], 1)[:, ::2],
        lambda a, b: torch.cat(
            [a.chunk(2, 1)[0].sigmoid() * a.chunk(2, 1)[1], b.chunk(2, 1)[1]], 1
        ),
        lambda a, b: a + b.mean(0),
    ]
    layers = [(draw.choice(befores), draw.choice(afters), draw.random() < 0.3) for _ in range(3)]

    def block(x, state, *weights):
        results = []
        for (before, after, is_kept), first, second in zip(
            layers, weights[::2], weights[1::2], strict=True
        ):
            h = before(x)
            x = after(h @ first, h @ second)
            results += [h] * is_kept
        state.add_(x)
        return [*results, x, state]

    inputs = normal(dtype, (rows, widths[0]), (rows, widths[-1]))
    for k, columns in itertools.pairwise(widths):
        for weight in normal(dtype, (k, columns), (k, columns)):
            weight = weight / k**0.5
            inputs.append(weight.t().contiguous().t() if draw.random() < 0.6 else weight)
    exact = block(*(each.double() for each in inputs))
    eager = block(*duplicate(inputs))
    results = strict(block)(*(each.to(device) for each in inputs))
    # Some of these chains amplify rounding, as eager's own error shows.
    for got, own, want in zip(results, eager, exact, strict=True):
        limit = max(4 * (own - want).norm(), 16 * torch.finfo(dtype).eps * want.norm())
        assert (got.cpu() - want).norm() <= limit

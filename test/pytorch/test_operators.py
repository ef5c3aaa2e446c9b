"""Each family of lowerings against eager, where PyTorch's rules are easy to get wrong."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close, make_tensor

from eager import check, counting, strict

DTYPES = [
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
]
SPECIAL = [
    0.0,
    -0.0,
    0.5,
    -0.5,
    1.0,
    -1.0,
    2.5,
    -3.5,
    7.0,
    1e-30,
    60000.0,
    float("inf"),
    -float("inf"),
    float("nan"),
]


def make(shape, dtype, device):
    return make_tensor(shape, dtype=dtype, device=device)


UNARY = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor isinf isnan "
    "log log10 log1p log2 logical_not neg reciprocal relu round rsqrt sigmoid sign signbit sin "
    "sinh sqrt tan tanh trunc"
)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64, torch.int32])
def test_unary(dtype, device):
    functions = [getattr(torch, name) for name in UNARY.split()]
    if dtype.is_floating_point:
        functions += [
            F.silu,
            F.softplus,
            F.hardswish,
            F.elu,
            lambda x: F.gelu(x.clamp(-9, 9), approximate="tanh"),
        ]
        x = torch.tensor(SPECIAL, device=device).to(dtype)
    else:
        x = torch.arange(-5, 6, device=device, dtype=dtype)
    check(lambda x: [function(x) for function in functions], x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.int64, torch.uint8])
def test_binary(dtype, device):
    names = "add sub mul div floor_divide remainder fmod maximum minimum fmax fmin atan2 "
    names += "eq ne lt le gt ge logical_xor"
    functions = [getattr(torch, name) for name in names.split()]
    functions.append(lambda a, b: torch.div(a, b, rounding_mode="trunc"))
    if dtype.is_floating_point:
        x = y = torch.tensor(SPECIAL[:9] + SPECIAL[11:], device=device).to(dtype)
        functions += [
            torch.copysign,
            torch.pow,
            lambda a, b: torch.lerp(a.nan_to_num(0, 0, 0), b.nan_to_num(0, 0, 0), 0.7),
        ]
    else:
        x, y = (
            torch.tensor(values, device=device).to(dtype)
            for values in ([0, 1, -1, 7, -7, 100], [1, -1, 2, -3, 7, 70])
        )
        functions += [
            torch.bitwise_xor,
            torch.bitwise_left_shift,
            torch.bitwise_right_shift,
            lambda a, b: a ** (b % 4),
        ]
    check(lambda x, y: [function(x[:, None], y) for function in functions], x, y.clone())


def test_type_promotion(device):
    vectors = [make((16,), dtype, device) for dtype in DTYPES]
    scalars = [make((), dtype, device) for dtype in (torch.int64, torch.float64)]

    def function(vectors, scalars):
        pairs = [
            *itertools.combinations(vectors, 2),
            *itertools.product(vectors, [*scalars, 3, 0.1, True]),
        ]
        return [(a + b, a < b) for a, b in pairs]

    check(function, vectors, scalars, rtol=2e-2, atol=2e-2)


def test_casts(device):
    values = torch.tensor([0, 1, 0.4, 2.7, 100.5, -3.9], device=device)
    sources = [(values.abs() if dtype == torch.uint8 else values).to(dtype) for dtype in DTYPES]
    check(
        lambda sources: [x.to(dtype, copy=True) for x in sources for dtype in DTYPES],
        sources,
        rtol=0,
        atol=0,
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_chains_round_as_eager_does(dtype, device):
    x = torch.randn(999, device=device).to(dtype) * 200
    check(lambda x: ((x * x) / 3 - x, x * 1e-6 * 1e6, x == 0.1), x, rtol=0, atol=0)


def test_powers_by_numbers(device):
    x = torch.tensor(SPECIAL, device=device)
    check(lambda x: [x**p for p in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.7, 4)] + [2**x], x)


def test_factories(device):
    def function(x):
        like = {"device": x.device}
        return (
            torch.arange(9, **like) * torch.tensor([1_500_000_000], **like),
            torch.arange(5, -4, -2, **like),
            torch.arange(0.5, 3, 0.25, **like),
            torch.linspace(0, 1, 7, **like),
            torch.eye(3, **like),
            torch.full((2, 3), 2**62 + 1, **like),
            torch.tensor([[True, False]], **like),
            torch.tensor([200, 3], dtype=torch.uint8, **like) > 100,
            x.new_ones(3, 3).tril(),
            x.new_full((2,), float("nan")),
        )

    check(function, torch.ones(1, device=device))


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.int32, torch.bfloat16, torch.float32]
)
def test_reductions(dtype, device):
    def function(x):
        results = [
            x.sum(),
            x.sum((0, 2), keepdim=True),
            x[0, 0, 0].sum(0),
            x[:2, :2].prod(1),
            x.amax(1),
            x.min(),
        ]
        results += [
            x.max(-1),
            x.min(0, keepdim=True),
            x.any(1),
            x.all(),
            x.cumsum(2),
            x[:3].cumprod(0),
        ]
        if dtype != torch.bool:
            results += [x.argmax(), x.argmin(1)]
        if dtype.is_floating_point:
            results += [
                x.mean(1),
                x.var(2),
                torch.var_mean(x, correction=0),
                x.std(0),
                x.norm(dim=1),
                x.logsumexp(1),
            ]
            results += [
                x.softmax(1),
                x.log_softmax(2),
                F.layer_norm(x, (5, 21)),
                F.group_norm(x, 5),
                F.rms_norm(x, (21,)),
            ]
        return results

    tolerance = {"rtol": 0.02, "atol": 0.3} if dtype == torch.bfloat16 else {}
    if dtype == torch.float32:
        tolerance = {"rtol": 1e-5, "atol": 1e-4}
    check(function, make((3, 5, 21), dtype, device), **tolerance)


def test_a_nan_is_the_extremum(device):
    x = torch.tensor([[1, float("nan"), 3], [2, 2, -float("inf")]], device=device)
    check(lambda x: (x.max(1), x.min(1), x.argmax()), x)


def test_moving_elements(device):
    def function(x):
        return (
            torch.cat([x, x[:, :0], x.int()[:, 1:]], 1),
            torch.stack([x, -x], -1),
            x.flip(0, 2),
            x.roll((2, -1), (1, 2)),
            x.repeat(2, 1, 2),
            x.repeat_interleave(2, 1),
            F.pad(x, (2, -1, 0, 1), value=7),
            F.pad(x, (2, 1), "reflect"),
            F.interpolate(x[None], scale_factor=1.5, mode="bilinear"),
            F.interpolate(x[None], scale_factor=2),
        )

    check(function, torch.randn(3, 4, 5, device=device))


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.float32, torch.int8, torch.int64, torch.bool]
)
def test_indexing(dtype, device):
    def function(x, rows, columns):
        pick = columns.expand(4, 5, 3)[:2]
        return (
            x[rows],
            x[:, rows - 5],
            x[rows[:, None], :, columns],
            x[:, rows[:, None], columns],
            x.index_select(2, columns),
            x.gather(2, pick),
            F.embedding(rows[None], x[0]),
            x.index_put((rows,), x[0]),
            x.index_put((rows * 0, rows * 0), x[1, 1], accumulate=True),
            x.index_copy(1, rows, x[:, :2]),
            x.index_add(2, columns * 0, x[:, :, :3]),
            x.index_fill(0, rows, 1),
            x.scatter(2, pick, x),
            x.scatter(2, pick, 1),
            x[:2].scatter(2, pick[..., :1], 1),
            x.scatter_add(2, pick * 0, x),
            x[rows[:0]],
        )

    x = make((4, 5, 8), torch.int8, device).to(dtype)
    check(function, x, torch.tensor([3, 1], device=device), torch.tensor([7, 0, 2], device=device))


def test_index_fill_counts_from_the_end(device):
    x, index = torch.randn(4, 5, device=device), torch.tensor([-1, 0, -3], device=device)
    check(lambda x, i: (x.index_fill(0, i, 7), x.index_fill_(1, i, x[1, 1] * 2)), x, index)


@pytest.mark.parametrize("count", [11, 40])
def test_concatenation_of_equal_constants(count, device):
    check(
        lambda x: torch.cat([*(x.new_ones(2) for _ in range(count)), x]), torch.randn(3).to(device)
    )


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear", "bicubic"])
@pytest.mark.parametrize("scales", [(1.15, 1.15), (2.15, 1.01), (0.7, 3.3)])
def test_interpolation_where_the_scale_and_the_sizes_disagree(mode, scales, device):
    def function(x):
        planar = F.interpolate(x, None, scales, "bilinear" if mode == "linear" else mode)
        return planar, mode == "bicubic" or F.interpolate(x[0], None, scales[0], mode)

    check(function, torch.randn(1, 2, 6, 13, device=device), rtol=1e-4, atol=1e-4)


def test_strides_that_fake_kernels_get_wrong(device):
    def function(x, mean):
        pads = [F.pad(x, (1, 2, 1, 0), mode) for mode in ("reflect", "replicate")]
        return *pads, x.roll(1, 2), x // 0.3, F.batch_norm(x.mT, mean, mean.exp())

    x = torch.randn(2, 3, 4, 5, device=device).contiguous(memory_format=torch.channels_last)
    check(function, x, torch.randn(3, device=device))


def test_pooling(device):
    def function(x):
        return (
            F.max_pool2d(x, 3, 2, 1, return_indices=True),
            F.max_pool2d(x, 2, dilation=2, ceil_mode=True),
            F.max_pool3d(x, 2),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, (3, 2), 2, 1, count_include_pad=False),
            F.avg_pool2d(x, 2, divisor_override=3),
            F.avg_pool1d(x[0], 3),
            F.adaptive_avg_pool2d(x, (3, 4)),
        )

    check(function, torch.randn(2, 3, 8, 9, device=device))


def test_matmuls(device):
    def function(a, b, bias):
        poisoned = torch.addmm(bias / 0, a[0], b, beta=0, alpha=2)
        return (
            a @ b,
            a @ a.mT,
            a[0] @ b[:, 0],
            F.linear(a, b.t(), bias),
            poisoned,
            a[..., :0] @ b[:0],
        )

    check(function, *(torch.randn(shape, device=device) for shape in [(3, 4, 5), (5, 6), (6,)]))


def test_integer_matmuls():
    check(torch.mm, torch.randint(-9, 9, (4, 5)), torch.randint(-9, 9, (5, 6)))


def test_convolutions(device):
    def function(x, w, bias):
        return (
            F.conv2d(x, w, bias, stride=2, padding=(1, 0), groups=2),
            F.conv1d(x[:, :2, 0], w[:, :, 0], dilation=2),
            F.conv3d(x[:, None], w[:, None], padding=1),
            F.conv_transpose2d(
                x, w, bias, stride=(2, 3), padding=(3, 1), output_padding=1, groups=2
            ),
            F.conv_transpose1d(x[:, :, 0], w[:, :, 0], stride=2, dilation=2),
        )

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        check(
            function,
            *(torch.randn(shape, device=device) for shape in [(2, 4, 7, 6), (4, 2, 3, 3), (4,)]),
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("queries", [1, 7, 11])
def test_attention(dtype, queries, device):
    def function(q, k, v, mask):
        attend = F.scaled_dot_product_attention
        return (
            attend(q, k, v, scale=0.3),
            attend(q, k, v, is_causal=True),
            attend(q, k, v, mask),
            attend(q, k, v, mask.to(q.dtype)),
            attend(q, k[:, :2], v[:, :2], mask, enable_gqa=True),
        )

    q, k, v = (
        torch.randn(2, length, 4, 16, device=device, dtype=dtype).transpose(1, 2)
        for length in (queries, 11, 11)
    )
    mask = torch.rand(2, 1, queries, 11, device=device) > 0.3
    check(
        function, q, k, v, mask, **({"rtol": 0.02, "atol": 0.02} if dtype == torch.bfloat16 else {})
    )


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_paths_of_pytorchs_transformer(norm_first, device):
    layer = torch.nn.TransformerEncoderLayer(
        16, 2, 32, batch_first=True, norm_first=norm_first, device=device
    ).eval()

    def function(x, padding):
        own = layer.self_attn
        weights = own.in_proj_weight, own.in_proj_bias, own.out_proj.weight, own.out_proj.bias

        def attend(key, *settings):
            return torch._native_multi_head_attention(x, key, key, 16, 2, *weights, *settings)

        return (
            layer(x),
            layer(x, src_key_padding_mask=padding),
            attend(x, padding, True, True, 1),
            attend(x, padding.new_ones(5, 5).triu(1), False, False, 0)[0],
            attend(x + 1, None, True, False),
        )

    padding = torch.arange(5, device=device) > torch.tensor([[2], [4]], device=device)
    check(function, torch.randn(2, 5, 16, device=device), padding)


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("masked", [False, True])
def test_the_fused_encoder_layer_has_no_meta_kernel(norm_first, masked, device):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, device=device)
    attention = [layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias]
    attention += layer.self_attn.out_proj.parameters()
    parts = layer.norm1, layer.norm2, layer.linear1, layer.linear2
    others = [weight for part in parts for weight in part.parameters()]

    # On a GPU, PyTorch's kernel takes cuBLASLt's tanh GELU in place of the exact one.
    uses_gelu = masked and device == "cpu"

    def function(x, padding):
        mask = (padding, 1) if masked else ()
        return torch._transformer_encoder_layer_fwd(
            x, 16, 2, *attention, uses_gelu, norm_first, 1e-5, *others, *mask
        )

    padding = torch.arange(5, device=device) > torch.tensor([[2], [4]], device=device)
    x = torch.randn(5, 2, 16, device=device).transpose(0, 1)
    # With `fullgraph`, the result that Dynamo left in the fake tensors' cache would serve cg too.
    compiled = torch.compile(function, backend="cg", options={"strict": True})
    with counting() as count:
        check(function, x, padding, compiled=compiled)
    assert count.launches == 1


@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_each_attention_kernel_of_pytorch(kernel, cuda):
    x = torch.randn(
        2, 4, 33, 20 if kernel == "FLASH_ATTENTION" else 16, device=cuda, dtype=torch.half
    )
    with sdpa_kernel(getattr(SDPBackend, kernel)):
        check(
            lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
            x,
            rtol=4e-3,
            atol=4e-3,
        )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("rows", "k", "columns"), [(2, 1, 3), (5, 7, 3), (64, 32, 48), (257, 259, 261)]
)
def test_a_half_matmul_takes_its_bias_before_rounding(rows, k, columns, dtype, device):
    def function(x, w, bias):
        y = F.linear(x, w, bias[1:])
        return y, y.t() @ x, y @ w

    # Integers keep the sums exact, and only the bias brings them back into range.
    x, w = (torch.randint(-1, 2, (size, k), device=device).to(dtype) for size in (rows, columns))
    x[:, 0], w[:, 0], bias = 64, 64, torch.full((columns + 1,), -4096, device=device, dtype=dtype)
    y, *rest = strict(function)(x, w, bias)
    exact = F.linear(x.double(), w.double(), bias[1:].double())
    assert_close(
        [y, *rest], [each.to(dtype) for each in (exact, exact.t() @ x.double(), exact @ w.double())]
    )


@pytest.mark.parametrize("shape", [(3, 5), (2, 5, 7), (2, 5, 3, 4)])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_batch_norm_with_given_statistics(shape, dtype, device):
    def function(x, mean, variance, weight, bias):
        return (
            F.batch_norm(x, mean, variance),
            F.batch_norm(x.movedim(1, -1).contiguous().movedim(-1, 1), mean, variance, weight),
            F.batch_norm(x[1:], mean, variance, weight, bias, eps=0.5),
        )

    statistics = torch.rand(4, 5, device=device).to(torch.promote_types(dtype, torch.float32)) + 1
    check(function, torch.randn(shape, device=device).to(dtype), *statistics)


def test_a_copy_takes_the_strides_that_it_is_given(device):
    x = torch.randn(3, 4, device=device)
    check(lambda x: torch.ops.prims.copy_strided(x, (1, 3)), x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_activations_of_every_half_value(device, dtype):
    def function(x):
        return F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), x.sigmoid()

    x = torch.arange(-(2**15), 2**15, device=device).short().view(dtype)
    check(function, x, rtol=torch.finfo(dtype).eps, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_gradients_of_activations_at_every_half_value(device, dtype):
    aten = torch.ops.aten

    def function(gradient, x):
        gelu = (aten.gelu_backward(gradient, x, approximate=each) for each in ("none", "tanh"))
        return *gelu, aten.silu_backward(gradient, x), aten.mish_backward(gradient, x)

    x = torch.arange(-(2**15), 2**15, device=device).short().view(dtype)
    check(function, torch.full_like(x, 0.5), x, rtol=torch.finfo(dtype).eps, atol=1e-6)

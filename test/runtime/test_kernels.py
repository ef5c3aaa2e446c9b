"""The emitters against PyTorch, on every element type and on awkward sizes and strides."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
INTEGERS = [torch.int16, torch.int32, torch.int64]


def each(name, values):
    return pytest.mark.parametrize(name, values, ids=lambda value: str(value).replace("torch.", ""))


def random(shape, dtype=torch.float32):
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    return (
        torch.randn(shape).to(dtype)
        if dtype.is_floating_point
        else torch.randint(-9, 10, shape, dtype=dtype)
    )


@each("dtype", FLOATS)
def test_float_ops(run, dtype):
    def ops(x, y):
        positive = x.abs() + 1
        return (
            F.gelu(x),
            x.tanh(),
            F.silu(x) * y,
            positive.log(),
            positive.rsqrt(),
            positive.sqrt(),
            x.sin() + y.cos(),
            x**3,
            positive**-2,
            positive**y,
            x / positive,
            x.floor(),
            x.round(),
            x.clamp(-0.5, 0.5),
            torch.where(x > y, x, y),
            x.expm1(),
            x.atan2(y),
            x.to(torch.int32),
        )

    run.check(ops, random((7, 331), dtype), random((7, 331), dtype))


@each("dtype", INTEGERS)
def test_integer_ops(run, dtype):
    def ops(x, y):
        odd = y * 2 + 1
        return (
            x * y - x,
            x.abs(),
            x & y,
            x ^ y,
            x > y,
            x.maximum(y),
            x % odd,
            x.div(odd, rounding_mode="trunc"),
            x.sum(1),
            x.amin(0),
        )

    run.check(ops, random((37, 45), dtype), random((37, 45), dtype))


def test_bool_ops(run):
    x, y = torch.rand(50, 67) < 0.02, random((67,), torch.bool)
    run.check(
        lambda x, y: (x & y, ~x | y, x.any(1), x.any(0), (~x).all(1), x.sum(), x.t() ^ y[:, None]),
        x,
        y,
    )


def test_nan_and_infinity(run):
    x = random((6, 40))
    x[0, 3], x[1, 5], x[2, 7], x[3] = torch.nan, torch.inf, -torch.inf, -torch.inf
    run.check(
        lambda x: (
            x.amax(1),
            x.amin(1),
            x.argmax(1),
            x.argmin(1),
            x.relu(),
            x.softmax(1),
            x.isnan(),
            x.sum(1),
        ),
        x,
    )


def test_products_beyond_32_bits(run):
    run.check(lambda x: torch.arange(9) * 1_500_000_000 + x, random((9,), torch.int64))


@each("size", [1, 3, 31, 257, 4099, (1 << 21) + 5])
def test_sizes_that_divide_nothing(run, size):
    run.check(lambda x: x * 2 + 1, random((size,)))


LAYOUTS = {
    "transposed": lambda dtype: random((70, 66), dtype).t(),
    "rows_apart": lambda dtype: random((66, 80), dtype)[:, :70],
    "every_third": lambda dtype: random((66, 210), dtype)[:, ::3],
    "misaligned": lambda dtype: random((66 * 70 + 1,), dtype)[1:].view(66, 70),
    "one_row": lambda dtype: random((70,), dtype).expand(66, 70),
    "one_column": lambda dtype: random((66, 1), dtype).expand(66, 70),
    "sliding": lambda dtype: random((200,), dtype).as_strided((66, 70), (1, 1)),
}


@each("dtype", [torch.float32, torch.bfloat16])
@each("layout", list(LAYOUTS))
def test_strided_arguments(run, layout, dtype):
    x, y = LAYOUTS[layout](dtype), random((66, 70), dtype)
    run.check(lambda x, y: (x.sin() + y, x.sum(0), x.amax(1), x.softmax(1), x @ y.t()), x, y)


def test_empty_tensors(run):
    run.check(
        lambda e, x: (e.sum(0), e.sum(1), e + 1, torch.cat([x, e], 1), e @ e.t()),
        random((5, 0)),
        random((5, 3)),
    )


ROWS = [(1, 5), (300, 11), (9, 64), (5, 1000), (3, 4099), (2, 16384), (2, 50257)]
NORMS = {
    "softmax": lambda size: nn.Softmax(-1),
    "log_softmax": lambda size: nn.LogSoftmax(-1),
    "layer_norm": nn.LayerNorm,
    "rms_norm": lambda size: nn.RMSNorm(size, 1e-5),
}


@each("shape", ROWS)
@each("norm", ["softmax", "layer_norm"])
def test_norm_of_any_length_is_one_kernel(run, norm, shape):
    run.check(NORMS[norm](shape[1]), random(shape))
    assert run.info.node_count == 1


@each("dtype", FLOATS)
@each("norm", list(NORMS))
@each("options", [{}, {"decomposition_table": {}}])
def test_norm_of_any_type_is_one_kernel(run, norm, dtype, options):
    layer = NORMS[norm](768).to(dtype)
    for parameter in layer.parameters():
        parameter.uniform_(0.5, 1.5)
    run.check(layer, random((2, 5, 768), dtype), **options)
    assert run.info.node_count == 1


@each("shape", [(5, 9000), (5, 50257), (130, 16392), (3, 120_003)])
@each("dtype", [torch.float32, torch.bfloat16])
def test_cluster_holds_a_long_row(run, dtype, shape):
    def norms(x, residual):
        return (x + residual).softmax(1), F.layer_norm(x, shape[1:]), x.argmax(1)

    if not run.device.chip:
        run.pipeline_options = "chip=sm_90"
    run.check(norms, random(shape, dtype), random(shape, dtype))
    assert run.info.node_count == 1 or str(run.device.chip).startswith("sm_8")


@each("length", [513, 519, 1026, 2044, 70_001])
@each("dtype", [torch.float64, torch.float16, torch.int16])
def test_rows_that_start_anywhere_in_a_vector(run, dtype, length):
    def reduce(x, gain):
        return (x - x.amax(1, keepdim=True)) + gain, x[:, 3:].amin(1)

    run.check(reduce, random((17, length), dtype), random((length,), dtype))


@each("shape", [(2048, 96), (2176, 1000)])
def test_column_sums_ride_on_a_row_kernel(run, shape):
    def gradients(x, gradient):
        of_x = gradient - x * (gradient * x).mean(1, keepdim=True)
        return of_x, (gradient * x).sum(0), of_x.amax(0)

    run.check(gradients, random(shape), random(shape))
    assert run.info.node_count <= 3


def test_group_norm_with_channels_last(run):
    x = random((8, 64, 64, 130)).permute(0, 3, 1, 2)
    run.check(lambda x: x.unflatten(1, (13, 10)).square().sum((2, 3, 4)), x)


@each("shape", [(40, 24), (3000, 7), (100, 4, 33)])
def test_softmax_down_columns_is_one_kernel(run, shape):
    run.check(lambda x: x.softmax(0), random(shape))
    assert run.info.node_count == 1


def test_residual_layer_norm_with_two_results_is_one_kernel(run):
    def block(x, bias, residual):
        total = x + bias + residual
        return F.layer_norm(total, (96,)), total

    run.check(block, random((10, 96)), random((96,)), random((10, 96)))
    assert run.info.node_count == 1


@each("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.int64])
@each(
    "case",
    [
        ((3, 5), 0),
        ((130, 72), 0),
        ((4099, 12), 0),
        ((6, 700, 9), 1),
        ((2048, 197), 0),
        ((8, 5, 33), (0, 2)),
        ((100003,), 0),
        ((3, 65536), 1),
    ],
)
def test_reductions(run, case, dtype):
    shape, dimensions = case
    run.check(lambda x: (x.sum(dimensions), x.amax(dimensions)), random(shape, dtype) + 1)


def test_argmax_takes_the_first_of_equals(run):
    run.check(
        lambda x: (x.argmax(0), x.argmin(1), x.argmax(), *x.max(1)),
        random((90, 300), torch.int64).float(),
    )


@each("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.int8, torch.bool])
@each(
    "case",
    [
        ((128, 192), (1, 0)),
        ((67, 131), (1, 0)),
        ((3, 40, 7, 7), (0, 2, 3, 1)),
        ((9, 50, 20), (2, 1, 0)),
        ((24, 200, 3, 3), (0, 2, 3, 1)),
        ((24, 300, 12), (0, 2, 1)),
        ((24, 12, 300), (0, 2, 1)),
    ],
)
def test_transposes(run, case, dtype):
    shape, order = case
    run.check(lambda x: x.permute(order).contiguous(), random(shape, dtype))


@each("dtype", [torch.float32, torch.float16])
def test_large_transpose_with_another_operand(run, dtype):
    run.check(lambda x, y: x.t() * 2 + y, random((1032, 1096), dtype), random((1096, 1032), dtype))


@each("width", [64, 6])
def test_rotary_embedding_on_views_is_one_kernel(run, width):
    def rotate(x, cos, sin):
        low, high = x.chunk(2, -1)
        return (x * cos + torch.cat([-high, low], -1) * sin).to(x.dtype)

    key = random((1, 19, 9, width), torch.bfloat16).transpose(1, 2)[:, 7:8].expand(1, 7, 19, width)
    run.check(rotate, key, random((19, width)), random((19, width)))
    assert run.info.node_count == 1


def test_pads_and_slices(run):
    def ops(x):
        return (
            F.pad(x, (1, 2, 3, 0), value=7.0),
            F.pad(x, (4, 4)).exp(),
            F.pad(x, (2, 1), mode="reflect"),
            torch.slice_scatter(x, x[:, :3] * 2, 1, 1, 6, 2),
            x.flip(1, 2),
            x[:, ::2, 1::3],
            x.roll(3, 2),
            x.repeat(2, 1, 2),
            x.tril(),
            torch.stack([x + i for i in range(40)], 1),
        )

    run.check(ops, random((2, 7, 12)))


def test_gathers(run):
    def ops(table, rows, columns):
        return (
            F.embedding(rows, table) + 1,
            table[rows - 30],
            table.gather(1, columns),
            table.index_select(1, rows[0] % 24),
        )

    run.check(ops, random((30, 24)), torch.randint(30, (4, 5)), torch.randint(24, (30, 9)))


@each("dtype", [torch.float32, torch.float16])
def test_pooling(run, dtype):
    def ops(x):
        return (
            F.max_pool2d(x, 3, 2, 1),
            F.avg_pool2d(x, 2),
            F.max_pool2d(x, 5, 1, 2, 1),
            F.adaptive_avg_pool2d(x, 1),
        )

    run.check(ops, random((2, 8, 14, 10), dtype))
    run.check(ops, random((2, 14, 10, 8), dtype).permute(0, 3, 1, 2))


def test_pooling_with_indices(run):
    run.check(lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True), random((2, 3, 9, 8)))


@each("length", [1, 16, 17, 1000])
def test_scans(run, length):
    run.check(
        lambda x, n: (x.cumsum(1), n.cumsum(0)),
        random((3, length)),
        random((length, 5), torch.int64),
    )

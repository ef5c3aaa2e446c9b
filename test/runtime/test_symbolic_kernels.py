"""Each emitter with symbolic sizes: one plan, at the edges of its range and at odd sizes."""

import re

import numpy as np
import pytest

from cg_mlir import CheckFailedError
from support import relative_error

SIZES = [(0, 0), (0, 5), (3, 0), (1, 1), (1, 7), (2, 8), (5, 3), (37, 129), (64, 256), (3, 2051)]
"""Of `m` and `n`."""


def write(arguments, results, body, least=0, most=100_000):
    """`[m, n + 1]f32` stands for the type of that shape."""

    def to_type(found):
        sizes = found[1].split(", ")
        symbolic = [re.sub(r"\b[mn]\b", r"#\g<0>", each) for each in sizes if not each.isdigit()]
        shape = "".join(f"{each if each.isdigit() else '?'}x" for each in sizes)
        encoding = f", #cg.sizes<{', '.join(symbolic)}>" if symbolic else ""
        return f"tensor<{shape}{found[2]}{encoding}>"

    symbols = "".join(f'#{each} = #cg.symbol<"{each}", {least} to {most}>\n' for each in "mn")
    text = f"func.func @main({arguments}) -> ({results}) {{\n{body}\n}}"
    return symbols + re.sub(r"\[([^][]+)\](f16|f32|i8|i64)", to_type, text)


@pytest.fixture(params=[4000, 2**31 - 1], ids=["32_bits", "64_bits"])
def load(request, run):
    """The wider range has kernels with 64-bit indices."""
    return lambda *parts, least=0: run.load(write(*parts, least=least, most=request.param))


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def test_elementwise_with_broadcasts_and_a_reversal(load):
    run = load(
        "%x: [m, n]f32, %y: [n]f32, %z: [m]f32",
        "[m, n]f32",
        """%0 = cg.view %y by affine_map<(i, j)[s] -> (s - j)> symbols [#n - 1]
               : [n]f32 -> [m, n]f32
           %1 = cg.view %z by affine_map<(i, j) -> (i)> : [m]f32 -> [m, n]f32
           %2 = arith.maximumf %x, %0 : [m, n]f32
           %3 = arith.subf %2, %1 : [m, n]f32
           return %3 : [m, n]f32""",
    )
    for m, n in SIZES:
        x, y, z = normal(m, n), normal(n), normal(m)
        np.testing.assert_array_equal(run(x, y, z)[0], np.maximum(x, y[::-1]) - z[:, None])
    assert run.info.node_count == 1


def test_transpose(load):
    run = load(
        "%x: [3, m, n]f16",
        "[3, n, m]f16",
        """%0 = cg.view %x by affine_map<(b, i, j) -> (b, j, i)> : [3, m, n]f16 -> [3, n, m]f16
           return %0 : [3, n, m]f16""",
    )
    for m, n in SIZES:
        x = normal(3, m, n, dtype=np.float16)
        np.testing.assert_array_equal(run(x)[0], x.swapaxes(1, 2))


def test_rows_columns_and_everything_reduced(load):
    run = load(
        "%x: [m, n]f32",
        "[m, n]f32, [n]f32, tensor<f32>",
        """%0 = cg.reduce maximumf %x over [1] : [m, n]f32 -> [m]f32
           %1 = cg.view %0 by affine_map<(i, j) -> (i)> : [m]f32 -> [m, n]f32
           %2 = arith.subf %x, %1 : [m, n]f32
           %3 = cg.reduce addf %x over [0] : [m, n]f32 -> [n]f32
           %4 = cg.reduce addf %x over [0, 1] : [m, n]f32 -> tensor<f32>
           return %2, %3, %4 : [m, n]f32, [n]f32, tensor<f32>""",
    )
    for m, n in [*SIZES, (1500, 9)]:
        # Whole numbers add exactly in any order.
        x = np.round(normal(m, n) * 10)
        shifted, sums, total = run(x)
        np.testing.assert_array_equal(shifted, x - x.max(1, keepdims=True, initial=-np.inf))
        np.testing.assert_array_equal(sums, x.sum(0))
        assert total == x.sum()


def test_short_rows_stay_in_registers(run):
    body = """%0 = cg.reduce addf %x over [1] : [m, n]f32 -> [m]f32
              return %0 : [m]f32"""
    run.load(write("%x: [m, n]f32", "[m]f32", body, least=1, most=200))
    for m, n in [(1, 1), (200, 200), (7, 199), (33, 32), (2, 33)]:
        x = np.round(normal(m, n) * 10)
        np.testing.assert_array_equal(run(x)[0], x.sum(1))


def test_concatenation_and_strided_insertion(load):
    run = load(
        "%x: [2, m]f32, %y: [2, n]f32",
        "[2, m + n + m]f32, [2, n * 2 + 3]f32",
        """%0 = cg.concat dim(1) %x, %y, %x : ([2, m]f32, [2, n]f32, [2, m]f32) -> [2, m + n + m]f32
           %ones = cg.splat 1.0 : f32 into [2, n * 2 + 3]f32
           %1 = cg.insert_slice %y into %ones at [0, 2] steps [1, 2]
               : [2, n]f32 into [2, n * 2 + 3]f32
           return %0, %1 : [2, m + n + m]f32, [2, n * 2 + 3]f32""",
    )
    for m, n in SIZES:
        x, y = normal(2, m), normal(2, n)
        spread = np.ones((2, 2 * n + 3), np.float32)
        spread[:, 2 : 2 * n + 2 : 2] = y
        joined, inserted = run(x, y)
        np.testing.assert_array_equal(joined, np.concatenate([x, y, x], 1))
        np.testing.assert_array_equal(inserted, spread)


def test_scatter_checks_against_this_calls_size(load):
    run = load(
        "%x: [m, 8]f32, %y: [n, 8]f32, %at: [n]i64",
        "[m, 8]f32",
        """%0 = cg.view %at by affine_map<(i, j) -> (i)> : [n]i64 -> [n, 8]i64
           %1 = cg.scatter combining addf %y into %x by affine_map<(i, j, row) -> (row, j)>
               at (%0 : [n, 8]i64) limits [#m] : [n, 8]f32 into [m, 8]f32
           return %1 : [m, 8]f32""",
    )
    for m, n in SIZES:
        x, y, at = np.round(normal(m, 8)), np.round(normal(n, 8)), np.arange(n) * 5 % max(m, 1)
        if n:
            with pytest.raises(CheckFailedError, match="out of range for a dimension of size m"):
                run(x, y, np.full(n, m))
        if m:
            (result,) = run(x, y, at)
            np.add.at(x, at, y)
            np.testing.assert_array_equal(result, x)


def test_gather_from_a_table_that_may_be_empty(load):
    run = load(
        "%x: [m]f32, %at: [n]i64",
        "[n]f32",
        """%0 = cg.splat 0.0 : f32 into [n]f32
           %1 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
                                iterator_types = ["parallel"]}
               ins(%at : [n]i64) outs(%0 : [n]f32) {
           ^bb0(%position: i64, %old: f32):
             %index = arith.index_cast %position : i64 to index
             %value = tensor.extract %x[%index] : [m]f32
             linalg.yield %value : f32
           } -> [n]f32
           return %1 : [n]f32""",
    )
    for m, n in SIZES:
        x, at = normal(m), np.arange(n) * 5 % max(m, 1)
        if n and not m:
            with pytest.raises(CheckFailedError, match="out of range"):
                run(x, at)
        else:
            np.testing.assert_array_equal(run(x, at)[0], x[at])


@pytest.mark.parametrize("rows", ["1", "4", "m"])
def test_matmuls_over_a_growing_cache(load, rows):
    run = load(
        f"%q: [2, {rows}, 32]f32, %k: [2, n, 32]f32",
        f"[2, {rows}, 32]f32",
        f"""%0 = cg.view %k by affine_map<(b, i, j) -> (b, j, i)> : [2, n, 32]f32 -> [2, 32, n]f32
            %1 = cg.matmul <> (%q, %0) : ([2, {rows}, 32]f32, [2, 32, n]f32) -> [2, {rows}, n]f32
            %2 = cg.matmul <> (%1, %k) : ([2, {rows}, n]f32, [2, n, 32]f32) -> [2, {rows}, 32]f32
            return %2 : [2, {rows}, 32]f32""",
        least=int(rows != "m"),
    )
    assert run.info.cublas_node_count == (2 if rows == "m" else 0)
    for m, n in SIZES if rows == "m" else [(int(rows), n) for _, n in SIZES if n]:
        q, k = np.round(normal(2, m, 32)), np.round(normal(2, n, 32))
        np.testing.assert_array_equal(run(q, k)[0], q @ k.swapaxes(1, 2) @ k)


@pytest.mark.parametrize("queries", ["1", "m"])
def test_attention_needs_no_plan_for_each_shape(load, queries):
    q_type, k_type = f"[2, 4, {queries}, 16]f16", "[2, 2, n, 16]f16"
    run = load(
        f"%q: {q_type}, %k: {k_type}, %v: {k_type}, %bias: [n]f16",
        q_type,
        f"""%0 = cg.view %bias by affine_map<(b, h, i, j) -> (j)>
                : [n]f16 -> [2, 4, {queries}, n]f16
            %1 = cg.attention <scale = 0.25> (%q, %k, %v, %0)
                : ({q_type}, {k_type}, {k_type}, [2, 4, {queries}, n]f16) -> {q_type}
            return %1 : {q_type}""",
        least=1,
    )
    assert run.info.cudnn_node_count == 0
    for m, n in [(m if queries == "m" else 1, n) for m, n in SIZES if m and n]:
        shapes = (2, 4, m, 16), (2, 2, n, 16), (2, 2, n, 16), (n,)
        q, k, v, bias = inputs = [normal(*each, dtype=np.float16) for each in shapes]
        k, v = (each.astype(np.float64).repeat(2, 1) for each in (k, v))
        weights = np.exp(q @ k.swapaxes(2, 3) / 4 + bias)
        exact = weights / weights.sum(3, keepdims=True) @ v
        assert relative_error(run(*inputs)[0], exact) < np.finfo(np.float16).eps


@pytest.mark.parametrize("channels", [3, 16])
def test_half_convolutions_need_no_plan_for_each_shape(load, channels):
    types = f"[2, {channels}, m, n]f16", f"[8, {channels}, 3, 3]f16"
    result = "[2, 8, (m + 1) floordiv 2, (n + 1) floordiv 2]f16"
    run = load(
        f"%x: {types[0]}, %w: {types[1]}",
        result,
        f"""%0 = cg.convolution <strides = [2, 2], padding = [1, 1], dilations = [1, 1]> (%x, %w)
                : ({", ".join(types)}) -> {result}
            return %0 : {result}""",
        least=1,
    )
    assert run.info.cudnn_node_count == 0
    w = np.round(normal(8, channels, 3, 3, dtype=np.float16))
    for m, n in [(1, 1), (1, 7), (2, 8), (5, 3), (37, 29), (16, 64)]:
        x = np.round(normal(2, channels, m, n, dtype=np.float16))
        padded = np.pad(x.astype(np.float32), [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
        np.testing.assert_array_equal(run(x, w)[0], np.einsum("bcijuv,kcuv->bkij", windows, w))


def test_one_plan_on_both_sides_of_32_bits(run_on_gpu):
    body = """%0 = cg.view %y by affine_map<(i, j) -> (i)> : [m]i8 -> [m, n]i8
              %1 = arith.xori %x, %0 : [m, n]i8
              %2 = cg.reduce maxs %1 over [0] : [m, n]i8 -> [n]i8
              return %1, %2 : [m, n]i8, [n]i8"""
    run = run_on_gpu.load(write("%x: [m, n]i8, %y: [m]i8", "[m, n]i8, [n]i8", body))
    for m, n in [(3, 5), (46_337, 46_349), (65_539, 65_541)]:
        x, y = np.zeros((m, n), np.int8), (np.arange(m) % 64).astype(np.int8)
        x[-1] = np.arange(n) % 127
        mixed, largest = run(x, y)
        np.testing.assert_array_equal(mixed[:, -1], x[:, -1] ^ y)
        np.testing.assert_array_equal(mixed[-1], x[-1] ^ y[-1])
        np.testing.assert_array_equal(largest, np.maximum(y[:-1].max(), x[-1] ^ y[-1]))


def test_a_size_that_the_range_makes_constant(run):
    body = """%0 = cg.view %x by affine_map<(i) -> (i)> : [n]f32 -> [SHORT]f32
              return %0 : [SHORT]f32"""
    text = write("%x: [n]f32", "[SHORT]f32", body, least=4).replace("SHORT", "min(#n, 4)")
    run.load(text.replace(") {\n", ") attributes {cg.symbols = [#n]} {\n"))
    assert run(np.arange(9, dtype=np.float32))[0].tolist() == [0, 1, 2, 3]

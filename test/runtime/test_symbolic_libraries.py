"""Library calls whose sizes vary, down to operands with no elements."""

import random

import pytest
import torch
import torch.nn.functional as F

from support import relative_error

SYMBOLS = "".join(f'#{x} = #cg.symbol<"{x}", 0 to 4096, hint 64>\n' for x in "bmkn")


def declare(element, *sizes):
    shape = "x".join(str(size) if isinstance(size, int) else "?" for size in sizes)
    return f"tensor<{shape}x{element}, #cg.sizes<{', '.join(x for x in sizes if type(x) is str)}>>"


def normal(*shape):
    return torch.randn(shape).half()


def assert_close(results, expected):
    for got, want in zip(results, expected, strict=True):
        assert relative_error(got, want) < 1e-3


@pytest.mark.parametrize(("element", "dtype"), [("f16", torch.half), ("f64", torch.double)])
def test_matmuls(run, element, dtype):
    run.load(f"""{SYMBOLS}
    !x = {declare(element, "#b", "#m", "#k")}
    !w = {declare(element, "#b", "#k", "#n")}
    !y = {declare(element, "#b", "#m", "#n")}
    func.func @main(%x: !x, %w: !w) -> !y attributes {{cg.symbols = [#b, #m, #k, #n]}} {{
      %y = cg.matmul <> (%x, %w) : (!x, !w) -> !y
      return %y : !y
    }}""")
    assert run.info.cublas_node_count == 1
    draw, count, largest = random.Random(0), *((150, 900) if run.device.chip else (10, 20))
    edges = [(0, 2, 3, 4), (1, 0, 3, 4), (2, 3, 0, 5), (1, 2, 3, 0), (1, 1, 1, 1)]
    for b, m, k, n in edges + [
        (
            draw.randint(1, 3),
            *(draw.randint(1, largest) // x * x for x in draw.choices([1, 8], k=3)),
        )
        for _ in range(count)
    ]:
        x, w = normal(b, m, k).to(dtype), normal(b, k, n).to(dtype)
        assert_close(run(x, w), [x.double() @ w.double()])


def test_a_matmul_with_a_bias(run):
    run.load(f"""{SYMBOLS}
    !x = {declare("f16", 1, "#m", 96)}
    !w = tensor<1x96x48xf16>
    !y = {declare("f16", 1, "#m", 48)}
    !bias = tensor<1x1x48xf16>
    func.func @main(%x: !x, %w: !w, %bias: !bias) -> !y attributes {{cg.symbols = [#m]}} {{
      %y = cg.matmul <> (%x, %w, %bias) : (!x, !w, !bias) -> !y
      return %y : !y
    }}""")
    assert run.info.cublas_node_count == run.info.node_count == 1
    for m in (5, 0, 1, 700, 513):
        x, w, bias = normal(1, m, 96), normal(1, 96, 48), normal(1, 1, 48)
        assert_close(run(x, w, bias), [x.double() @ w.double() + bias])


def test_convolutions_and_their_gradients(run):
    run.load(f"""{SYMBOLS.replace("0 to", "1 to").replace('"b", 1', '"b", 0')}
    !x = {declare("f32", "#b", 16, "#m", "#n")}
    !w = tensor<16x16x3x3xf32>
    #c = #cg.convolution<strides = [1, 1], padding = [1, 1], dilations = [1, 1]>
    func.func @main(%x: !x, %w: !w) -> (!x, !x, !w) attributes {{cg.symbols = [#b, #m, #n]}} {{
      %y = cg.convolution <strides = [1, 1], padding = [1, 1], dilations = [1, 1]> (%x, %w)
          : (!x, !w) -> !x
      %dx = cg.routine #cg.convolution_gradient<convolution = #c> (%x, %w) : (!x, !w) -> !x
      %dw = cg.routine #cg.convolution_gradient<convolution = #c, filter = true> (%y, %x)
          : (!x, !x) -> !w
      return %y, %dx, %dw : !x, !x, !w
    }}""")
    assert run.info.cudnn_node_count == 3
    larger = [(3, 100, 61), (1, 224, 300)] if run.device.chip else []
    for b, m, n in [(2, 9, 7), (0, 4, 4), (1, 1, 1), (1, 1, 12), *larger, (2, 9, 7)]:
        x, w = torch.randn(b, 16, m, n), torch.randn(16, 16, 3, 3)
        y = F.conv2d(x, w, padding=1)
        dw = torch.nn.grad.conv2d_weight(x, w.shape, y, padding=1) if b else 0 * w
        assert_close(run(x, w), [y, F.conv_transpose2d(x, w, padding=1), dw])


def test_attention(run):
    run.load(f"""{SYMBOLS}
    !q = {declare("f16", 1, 2, "#m", 64)}
    !k = {declare("f16", 1, 2, "#n", 64)}
    !sums = {declare("f32", 1, 2, "#m", 1)}
    #attention = #cg.attention<scale = 0.125>
    func.func @main(%q: !q, %k: !k) -> !q attributes {{cg.symbols = [#m, #n]}} {{
      %y, %sums = cg.routine #cg.attention_pass<attention = #attention, dropout = 0.0>
          (%q, %k, %k) : (!q, !k, !k) -> (!q, !sums)
      return %y : !q
    }}""")
    assert run.info.cudnn_node_count == 1
    for m, n in [(5, 7), (33, 130), (0, 4), (4, 0), (5, 7)]:
        q, k = normal(1, 2, m, 64), normal(1, 2, n, 64)
        want = (q.double() @ k.double().mT / 8).softmax(-1) @ k.double()
        assert_close(run(q, k), [want])

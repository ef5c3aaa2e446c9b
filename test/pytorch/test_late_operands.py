"""A library's kernel may start while the kernels before it still run. It must not read their
results before they are written, and would then see those of the call before."""

import math

import pytest
import torch
import torch.nn.functional as F

from eager import strict


def convolve_and_normalize(x, w, gain, bias, residual):
    return (F.conv2d(x, w, padding=1) * gain + bias + residual).relu()


def convolve_with_bias(x, w, bias):
    return (F.conv2d(x, w, padding=1) + bias).relu()


def differentiate_convolution(gradient, x, w):
    settings = None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1, [True, True, False]
    dx, dw, _ = torch.ops.aten.convolution_backward(gradient, x, w, *settings)
    return torch.cat([dx.flatten(), dw.flatten()])


PICTURE, FILTER, CHANNELS = (16, 64, 96, 96), (64, 64, 3, 3), (1, 64, 1, 1)
CALLS = {
    "convolution": (lambda x, w: F.conv2d(x, w, padding=1), PICTURE, FILTER),
    "bias": (convolve_with_bias, PICTURE, FILTER, CHANNELS),
    "norm": (convolve_and_normalize, PICTURE, FILTER, CHANNELS, CHANNELS, PICTURE),
    "gradients": (differentiate_convolution, PICTURE, PICTURE, FILTER),
    "attention": (F.scaled_dot_product_attention, *[(1, 2, 1024, 64)] * 3, (1, 1, 1, 1024)),
    "matmul": (F.linear, (16384, 512), (256, 512), (256,)),
}
# The writer of a large operand would fill the GPU, and leave the library's kernel no room to start.
OPERANDS = [
    (name, number)
    for name, (_, *shapes) in CALLS.items()
    for number, shape in enumerate(shapes)
    if math.prod(shape) <= 2**17
]


def compute_one_slowly(x):
    """The sine of a huge float64 takes a thread about a microsecond."""
    for _ in range(64):
        x = (x * 1e300).sin()
    return (x < 2).half()


def draw(shape):
    x = torch.randn(shape, device="cuda", dtype=torch.half)
    return x.contiguous(memory_format=torch.channels_last) if shape in (PICTURE, FILTER) else x


@pytest.mark.parametrize(("name", "late"), OPERANDS)
def test_library_call_waits_for_each_operand(cuda, name, late):
    call, *shapes = CALLS[name]

    def function(start, *operands):
        one = compute_one_slowly(start)
        return call(*(x * one if number == late else x for number, x in enumerate(operands)))

    compiled, start = strict(function, tune=False), torch.ones((), device=cuda).double()
    for _ in range(4):
        operands = list(map(draw, shapes))
        exact = call(*(each.double() for each in operands))
        ours, eager = compiled(start, *operands), call(*operands)
        assert (ours - exact).norm() <= 2 * (eager - exact).norm()

"""Large convolutions whose norm, residual and ReLU are cuDNN's to apply."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from eager import strict


@pytest.fixture
def check(device, on_hopper):
    """Holds a function to twice eager's error. Tells whether the convolution was fused."""
    compiled = on_hopper("library-matmuls")

    def run(function, *inputs):
        inputs = [each.to(device) for each in inputs]
        ours = strict(function, tune=False)(*inputs)
        exact = function(*(each.float() if device == "cpu" else each.double() for each in inputs))
        # The CPU's own half convolutions are slow, and eager errs by at least its last rounding.
        eager = exact.to(ours.dtype) if device == "cpu" else function(*inputs)
        assert_close(ours.isnan(), exact.isnan())
        errors = [(each - exact).nan_to_num().norm() for each in (ours, eager)]
        assert errors[0] <= 2 * errors[1]
        return "plain-convolutions" in compiled[-1].alternatives

    return run


def picture(*shape, dtype=torch.float16):
    return torch.randn(shape).to(dtype, memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("dtype", "channels", "taps", "settings"),
    [
        (torch.float16, 64, (3, 3), {"padding": 1}),
        (torch.bfloat16, 8, (5, 3), {"stride": (2, 1)}),
        (torch.bfloat16, 24, (1, 1), {"stride": 2}),
        (torch.float16, 8, (7, 7), {"padding": (3, 9)}),
    ],
)
def test_bias_and_relu(check, dtype, channels, taps, settings):
    x, w = picture(3, channels, 75, 71, dtype=dtype), picture(72, channels, *taps, dtype=dtype)
    x[1, 2, 4, 4] = torch.nan
    assert check(lambda *x: F.conv2d(*x, **settings).relu(), x, w, w[:, 0, 0, 0] * 9)


@pytest.mark.parametrize(("dtype", "adds"), [(torch.float16, False), (torch.bfloat16, True)])
def test_norm_and_residual(check, dtype, adds):
    def function(x, w, bias, mean, gain, residual):
        y = F.batch_norm(F.conv2d(x, w, bias, padding=1), mean, gain.abs() + 1, gain, bias)
        return F.relu(residual + y if adds else y)

    x, w = picture(7, 8, 99, 90, dtype=dtype), picture(136, 8, 3, 3, dtype=dtype)
    x[1, 2, 4, 4] = torch.nan
    vectors = torch.randn(3, 136).to(dtype).unbind()
    assert check(function, x, w, *vectors, picture(7, 136, 99, 90, dtype=dtype))


@pytest.mark.parametrize(
    "epilogue",
    [
        lambda y, b: (b - y).relu(),
        lambda y, b: (y + b.view(1, 1, -1, 1)).relu(),
        lambda y, b: (y + b).clamp(min=1),
        lambda y, b: (y + b).relu() + y,
    ],
)
def test_other_epilogues_keep_their_kernel(check, epilogue):
    x, w, b = picture(1, 8, 72, 72), picture(72, 8, 3, 3), torch.randn(72, 1, 1).half()
    assert not check(lambda x, w, b: epilogue(F.conv2d(x, w, padding=1), b), x, w, b)

"""Depthwise convolutions, which run as stencils with what follows them."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from eager import counting, strict


def make_picture(dtype, *shape):
    return torch.randn(shape).to(dtype, memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("channels", "taps", "settings"),
    [
        (32, (3, 3), {"padding": 1}),
        (24, (3, 3), {"padding": 1, "stride": 2}),
        (10, (5, 5), {"padding": 2, "stride": (2, 1)}),
        (16, (7, 7), {"padding": 3}),
        (9, (2, 4), {"dilation": (3, 2), "padding": (0, 5)}),
        (16, (1, 4), {}),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_with_a_bias_and_an_activation(compare, device, dtype, channels, taps, settings):
    def function(x, w, b):
        return F.silu(F.conv2d(x, w, b, groups=w.shape[0], **settings))

    batch, channels = (33, channels * 5) if device == "cuda" else (2, channels)
    # A large picture has patches of several rows.
    x = make_picture(dtype, batch, channels, *((57, 56) if device == "cuda" else (13, 14)))
    weights = torch.randn(channels, 1, *taps).to(dtype), torch.randn(channels).to(dtype)
    assert compare(function, x, *weights)[1:] == ["stencil"]


def test_patches_of_several_rows(compare):
    x, w = make_picture(torch.float16, 4, 128, 63, 45), torch.randn(128, 1, 5, 5).half()
    assert compare(lambda x, w: F.conv2d(x, w, padding=2, groups=128), x, w)[1:] == ["stencil"]


def test_padding_is_not_the_nearest_pixel(device):
    x, w = make_picture(torch.float16, 1, 8, 9, 9).to(device), torch.ones(8, 1, 3, 3).half()
    x[0, :, 0, 0] = torch.inf
    got = strict(lambda x, w: F.conv2d(x, w, padding=1, groups=8))(x, w.to(device))
    assert got.isinf().sum() == 8 * 4
    assert not got.isnan().any()


def test_pictures_of_any_size(device):
    def function(x):
        return F.conv2d(x, w, stride=2, padding=1, groups=16).relu()

    compiled, w = strict(function), torch.randn(16, 1, 3, 3, device=device).half()
    for call, sides in enumerate([(20, 31), (7, 8), (64, 45)]):
        x = make_picture(torch.float16, 2, 16, *sides).to(device)
        torch._dynamo.mark_dynamic(x, [2, 3])
        with counting() as count:
            assert_close(compiled(x), function(x), atol=1e-2, rtol=1e-2)
        assert call == 0 or count.compilations == 0

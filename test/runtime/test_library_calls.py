"""Products, convolutions and attention: which library takes them, and what they give."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support import relative_error
from test_kernels import FLOATS, each, random

WHOLE_OPS = {"decomposition_table": {}}


@pytest.fixture
def run(run):
    """Sizes this small would otherwise never reach a library."""
    run.pipeline_options = "products=false"
    return run


@each("dtype", FLOATS)
@each("options", [{}, WHOLE_OPS])
def test_transposes_and_broadcast_weights_need_no_kernel(run, dtype, options):
    def products(x, weight):
        return F.linear(x, weight), x.transpose(1, 2) @ x, x[0, :, 8:] @ weight[:, 8:].t()

    run.check(products, random((3, 37, 48), dtype), random((21, 48), dtype), **options)
    assert run.info.node_count == run.info.cublas_node_count == 3


def test_degenerate_products(run):
    def products(a, v, n):
        return a @ v, v @ a.t(), v @ v, v[:, None] @ v[None], n @ n.t(), a[:1] @ a.t()

    run.check(products, random((5, 33)), random((33,)), random((6, 19), torch.int64))


def test_tf32_only_when_asked(run):
    model = nn.Sequential(nn.Conv2d(32, 32, 3), nn.Flatten(2), nn.Linear(256, 256))
    x = random((4, 32, 18, 18))
    text = run.export(model, [x])
    exact, rounded = (
        relative_error(run.load(text, options)(x)[0], model(x)) for options in ("", "tf32=true")
    )
    assert exact < 1e-5
    assert 1e-5 < rounded < 2e-3 if run.device.chip else rounded < 1e-5


CONVOLUTIONS = {
    "stem": (lambda: nn.Conv2d(3, 16, 7, 2, 3), (2, 3, 33, 30)),
    "pointwise": (lambda: nn.Conv2d(16, 24, 1, bias=False), (1, 16, 1, 1)),
    "strided_pointwise": (lambda: nn.Conv2d(16, 8, 1, 2), (2, 16, 8, 8)),
    "one_channel": (lambda: nn.Conv2d(1, 1, (3, 1), padding=(2, 0)), (2, 1, 9, 5)),
    "dilated": (lambda: nn.Conv2d(8, 8, 3, padding=2, dilation=2), (1, 8, 11, 12)),
    "grouped": (lambda: nn.Conv2d(16, 32, 3, padding=1, groups=2), (2, 16, 9, 9)),
    "depthwise": (lambda: nn.Conv2d(16, 16, 3, 2, 1, groups=16), (2, 16, 9, 9)),
    "transposed": (lambda: nn.ConvTranspose2d(8, 8, 3, 2, 1), (1, 8, 5, 6)),
    "1d": (lambda: nn.Conv1d(8, 16, 5, 2, 2), (2, 8, 31)),
    "3d": (lambda: nn.Conv3d(4, 8, 3, padding=1), (1, 4, 5, 6, 7)),
}


@each("dtype", [torch.float32, torch.float16])
@each("name", list(CONVOLUTIONS))
def test_convolutions(run, name, dtype):
    make, shape = CONVOLUTIONS[name]
    run.check(make().to(dtype), random(shape, dtype))
    assert run.info.cudnn_node_count == 1


@each("name", ["stem", "grouped", "depthwise"])
def test_f64_convolutions_are_generated(run, name):
    make, shape = CONVOLUTIONS[name]
    run.check(make().double(), random(shape, torch.float64))
    assert run.info.cudnn_node_count == 0


class ConvolutionBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.body = nn.Sequential(
            nn.Conv2d(32, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU(),
            nn.Conv2d(32, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32),
        )  # fmt: skip

    def forward(self, x):
        x = self.stem(x)
        return (x + self.body(x)).relu()


@each("dtype", [torch.float16, torch.bfloat16])
def test_half_convolution_block(run, dtype):
    run.check(ConvolutionBlock().to(dtype), random((4, 3, 28, 28), dtype))
    assert run.info.cudnn_node_count == 3


class AttentionBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(128), nn.Linear(128, 384), nn.Linear(128, 128)

    def forward(self, x):
        heads = self.qkv(self.norm(x)).view(*x.shape[:2], 12, 32).transpose(1, 2)
        q, k, v = heads[:, :4], heads[:, 4:8], heads[:, 8:]
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + self.out(mixed.transpose(1, 2).flatten(2))


@each("dtype", [torch.bfloat16, torch.float16])
@each("options", [{}, WHOLE_OPS])
def test_half_attention_block(run, dtype, options):
    run.check(AttentionBlock().to(dtype), random((2, 77, 128), dtype), **options)
    # The other three: the norm, the first bias, and the second bias with the residual.
    assert (run.info.cudnn_node_count, run.info.cublas_node_count, run.info.node_count) == (1, 2, 6)


def visible(*shape):
    mask = torch.rand(shape) < 0.7
    mask[..., 1, :] = False
    return mask


# Heads of keys, queries, keys, head size, mask, other arguments.
ATTENTIONS = {
    "plain": (4, 64, 64, 64, None, {}),
    "odd_lengths": (4, 13, 29, 40, None, {"scale": 0.3}),
    "causal_wide": (4, 13, 29, 16, None, {"is_causal": True}),
    "causal_tall": (4, 29, 13, 16, None, {"is_causal": True}),
    "grouped": (2, 24, 24, 32, None, {"enable_gqa": True}),
    "decode": (1, 1, 50, 64, lambda _: torch.rand(2, 1, 1, 50) < 0.7, {"enable_gqa": True}),
    "long_decode": (1, 1, 2100, 16, None, {"enable_gqa": True}),
    "hidden_row": (4, 13, 29, 32, lambda _: visible(13, 29), {}),
    "padding": (4, 16, 24, 32, lambda _: torch.rand(2, 1, 1, 24) < 0.7, {}),
    "bias": (4, 16, 27, 32, lambda dtype: random((1, 4, 16, 27), dtype), {}),
    "f32_bias": (4, 16, 24, 32, lambda _: random((2, 4, 16, 24)), {}),
    "odd_head": (4, 9, 9, 20, None, {"is_causal": True}),
}


@each("dtype", [torch.bfloat16, torch.float32])
@each("name", list(ATTENTIONS))
def test_attention(run, name, dtype):
    groups, queries, keys, size, make_mask, arguments = ATTENTIONS[name]
    inputs = [
        random((2, 4, queries, size), dtype),
        *(random((2, groups, keys, size), dtype) for _ in "kv"),
    ]
    inputs += [make_mask(dtype)] if make_mask else []
    run.check(lambda *tensors: F.scaled_dot_product_attention(*tensors, **arguments), *inputs)
    assert run.info.cudnn_node_count == (
        dtype == torch.bfloat16 and name not in ("odd_head", "decode", "long_decode")
    )


@pytest.mark.parametrize("name", ["causal_wide", "grouped"])
def test_causal_masks_and_repeated_heads_need_no_kernel(run, name):
    test_attention(run, name, torch.bfloat16)
    assert run.info.node_count == 1


@each("dtype", [torch.float16, torch.bfloat16])
def test_generated_convolution_block(run, dtype):
    run.pipeline_options = ""
    run.check(ConvolutionBlock().to(dtype), random((4, 3, 28, 28), dtype))
    assert run.info.cudnn_node_count == 1

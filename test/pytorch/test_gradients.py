"""Backward passes: each family of gradients, and the lifetimes that autograd promises."""

import contextlib
import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

from eager import counting, strict


@pytest.fixture(autouse=True)
def with_gradients(reproducible):
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def differentiate(function, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    result = function(*inputs)
    seed = torch.arange(result.numel(), device=result.device).sin().view(result.shape)
    return result, *torch.autograd.grad(result, inputs, seed.to(result.dtype))


def check_gradients(function, *inputs):
    """Against float64, allowing twice eager's error or a few of the type's epsilons."""
    with counting() as count:
        got = differentiate(strict(function), inputs)
    assert count.launches == 2
    with sdpa_kernel(SDPBackend.MATH):
        exact = differentiate(function, [x.double() for x in inputs])
    for own, eager, want in zip(got, differentiate(function, inputs), exact, strict=True):
        floor = torch.finfo(own.dtype).eps * (1 if own.element_size() == 2 else 8) * want.norm()
        assert (own - want).norm() <= max(2 * (eager - want).norm(), floor)


def labels(x):
    return (torch.arange(len(x), device=x.device) * 3 % 5).where(x[:, 0] < 1, -100)


IMAGE = (2, 4, 9, 8)
CASES = {
    "convolution": (lambda x, w, b: F.conv2d(x, w, b, 2, 1), IMAGE, (8, 4, 3, 3), (8,)),
    "grouped": (lambda x, w: F.conv2d(x, w, None, 1, (2, 0), (2, 1), 2), IMAGE, (6, 2, 3, 2)),
    "depthwise": (lambda x, w: F.conv2d(x, w, groups=4), IMAGE, (4, 1, 3, 3)),
    "convolution_1d": (lambda x, w: F.conv1d(x, w, stride=3), (2, 4, 12), (5, 4, 2)),
    "convolution_3d": (lambda x, w: F.conv3d(x, w, padding=1), (1, 2, 4, 5, 6), (3, 2, 2, 3, 1)),
    "patches": (lambda x, w, b: F.conv2d(x, w, b, (4, 2)), IMAGE, (6, 4, 4, 2), (6,)),
    "patches_3d": (lambda x, w: F.conv3d(x, w, stride=2), (2, 3, 4, 5, 6), (5, 3, 2, 2, 2)),
    "stem": (lambda x, w: F.conv2d(x, w, None, 2, 1), (2, 3, 9, 8), (8, 3, 3, 3)),
    "transposed": (lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, 1), IMAGE, (4, 3, 3, 3), (3,)),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (8,), w, b), IMAGE, (8,), (8,)),
    "rms_norm": (lambda x, w: F.rms_norm(x, (8,), w, 1e-5), IMAGE, (8,)),
    "group_norm": (lambda x, w, b: F.group_norm(x, 2, w, b), IMAGE, (4,), (4,)),
    "batch_norm": (lambda x, w, b: F.batch_norm(x, None, None, w, b, True), IMAGE, (4,), (4,)),
    "max_pool": (lambda x: F.max_pool2d(x, 3, 2, 1), IMAGE),
    "dilated_pool": (lambda x: F.max_pool2d(x, 2, (1, 3), 0, 2, True), IMAGE),
    "wide_pool": (lambda x: F.max_pool2d(x, 4, 1), IMAGE),
    "avg_pool": (lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), IMAGE),
    "avg_pool_1d": (lambda x: F.avg_pool1d(x, 2), (1, 4, 9)),
    "adaptive_pool": (lambda x: F.adaptive_avg_pool2d(x, (4, 3)), IMAGE),
    "embedding": (lambda w: F.embedding(torch.arange(9, device=w.device) % 4, w, 1), (6, 8)),
    "cross_entropy": (lambda x: F.cross_entropy(x, labels(x), label_smoothing=0.1), (12, 5)),
    "other_losses": (
        lambda x, y: F.mse_loss(x, y) + F.binary_cross_entropy_with_logits(x, y.sigmoid()),
        (7,),
        (7,),
    ),
    "activations": (lambda x: F.gelu(x) + F.silu(x) * x.relu() + x.softmax(0).tanh(), (5, 7)),
    "views": (lambda x, y: torch.cat([x[1:, ::2], y.t()[0].expand(2, 4)]).amax(0), (5, 7), (4, 2)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", CASES)
def test_gradient(name, dtype, device):
    function, *shapes = CASES[name]
    check_gradients(function, *(torch.randn(shape, device=device).to(dtype) for shape in shapes))


@pytest.mark.parametrize("name", ["grouped", "convolution_1d", "transposed"])
def test_convolution_in_float64(name, device):
    function, *shapes = CASES[name]
    inputs = [torch.randn(shape, device=device, dtype=torch.float64) for shape in shapes]
    assert_close(differentiate(strict(function), inputs), differentiate(function, inputs))


ATTENTIONS = {
    "plain": lambda q, k, v, bias: F.scaled_dot_product_attention(q, k, v, scale=0.2) + bias.mean(),
    "causal": lambda q, k, v, bias: (
        F.scaled_dot_product_attention(q, k, v, is_causal=True) + bias.mean()
    ),
    "mask": lambda q, k, v, bias: (
        F.scaled_dot_product_attention(q, k, v, bias[:, :1] > -1) + bias.mean()
    ),
    "bias": lambda q, k, v, bias: F.scaled_dot_product_attention(q, k, v, bias),
    "grouped": lambda q, k, v, bias: (
        F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], enable_gqa=True) + bias.mean()
    ),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(name, dtype, device):
    inputs = [torch.randn(2, 37, 4, 16, device=device).to(dtype).transpose(1, 2) for _ in range(3)]
    check_gradients(ATTENTIONS[name], *inputs, torch.randn(1, 4, 37, 37, device=device).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.half])
@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_both_passes_of_attention_drop_the_same_weights(kernel, dtype, device):
    if kernel != "EFFICIENT_ATTENTION" and (device, dtype) != ("cuda", torch.half):
        pytest.skip("PyTorch has no such kernel")

    def attend(q, k, v):
        if device == "cpu":
            # PyTorch has no kernel with dropout there, but it can trace a GPU's.
            return torch._scaled_dot_product_efficient_attention(q, k, v, None, True, 0.25)[0]
        return F.scaled_dot_product_attention(q, k, v, dropout_p=0.25)

    q, k = torch.randn(2, 2, 3, 32, 32, device=device, dtype=dtype)
    # With these values, the result is the weights that were kept.
    v = torch.eye(32, device=device, dtype=dtype).repeat(2, 3, 1, 1)
    with sdpa_kernel(getattr(SDPBackend, kernel)) if device == "cuda" else contextlib.nullcontext():
        compiled = strict(attend)
        torch.manual_seed(1)
        got = differentiate(compiled, (q, k, v))
        torch.manual_seed(1)
        with torch.no_grad():
            assert_close(compiled(q, k, v), got[0])
            assert not torch.equal(compiled(q, k, v), got[0])
    keep = got[0] != 0
    assert abs(keep.float().mean() - 0.75) < 0.03
    want = differentiate(
        lambda q, k, v: ((q @ k.mT / 32**0.5).softmax(3) * keep / 0.75) @ v,
        [x.float() for x in (q, k, v)],
    )
    assert_close(got, want, check_dtype=False, rtol=0.01, atol=0.01)


@pytest.fixture
def models(device):
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(72, 4)
    ).to(device)
    reference = copy.deepcopy(model)
    yield strict(model), reference
    assert_close(model.state_dict(), reference.state_dict())
    assert_close(
        *([each.grad for each in m.parameters()] for m in (model, reference)), rtol=1e-4, atol=1e-4
    )


def test_several_forwards_before_one_backward(models, device):
    batches = torch.randn(3, 4, 3, 5, 5, device=device)
    for model in models:
        sum(model(x).square().mean() for x in batches).backward()
        for x in batches:
            model(x).sum().backward()


def test_a_graph_is_retained_after_a_plain_backward(models, device):
    x = torch.randn(4, 3, 5, 5, device=device)
    for model in models:
        model(x).sum().backward()
        result = model(x)
        result.square().sum().backward(retain_graph=True)
        model(x * 2)
        result.sum().backward()


def test_as_strided_of_an_argument_with_an_offset(device):
    def function(x):
        return x.as_strided((2, 2), (3, 1), 6).exp()

    x = torch.randn(20, device=device)[4:]
    assert_close(differentiate(strict(function), [x]), differentiate(function, [x]))


def test_hooks_and_unused_outputs(device):
    def function(x, w):
        hidden = x @ w
        return hidden, hidden.exp(), x.argmax()

    seen = []
    for run in (strict(function), function):
        x, w = (
            torch.full((3, 3), value, device=device, requires_grad=True) for value in (0.5, 0.25)
        )
        w.register_hook(lambda gradient: gradient * 2)
        hidden, _, _ = run(x, w)
        hidden.register_hook(lambda gradient: gradient + 1)
        hidden.sum().backward()
        seen.append((x.grad, w.grad))
    assert_close(*seen)


@torch.enable_grad()
def test_cumprod_with_zeros(device):
    x = torch.rand(6, 300, device=device, dtype=torch.float64) / 5 + 0.9
    x[1, 0] = x[2, 40] = x[3, -1] = x[4, 7] = x[4, 200] = 0
    weights = torch.randn_like(x.requires_grad_())

    def function(x):
        return x.cumprod(1)

    got, want = (torch.autograd.grad(each(x), x, weights) for each in (strict(function), function))
    torch.testing.assert_close(got, want)

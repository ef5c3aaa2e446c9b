"""cuDNN gets the workspace that it asks for, and runs only what PyTorch's flags allow."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import cg_mlir
from eager import counting, deterministic, profile_launches, require_gpu, strict


@pytest.fixture(autouse=True)
def with_gradients(reproducible):
    with torch.enable_grad():
        yield


def differentiate(function, inputs):
    inputs = [each.detach().requires_grad_() for each in inputs]
    result = function(*inputs)
    weights = torch.linspace(-1, 1, result.numel(), device=result.device).view(result.shape)
    return result, *torch.autograd.grad(result, inputs, weights.to(result.dtype))


def assert_near(got, want, limit):
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.double() - theirs.double()).norm() / theirs.double().norm() < limit


def make_halves(*shapes):
    return [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes]


def attend(q, k, v, bias=None):
    return F.scaled_dot_product_attention(q, k, v, bias)


def attend_by_hand(q, k, v):
    return ((q.float() @ k.float().mT / 8).softmax(-1) @ v.float()).to(q.dtype)


def count_cudnn_kernels(call):
    call()
    return sum("cudnn" in name for name in profile_launches(call)[1])


def test_independent_calls_share_the_spill_area(cuda):
    def function(q, k, v, first, second):
        return attend(q, k, v, first) + attend(k, v, q, second)

    inputs = make_halves(*[(2, 4, 1024, 64)] * 3, *[(1, 4, 1024, 1024)] * 2)
    want = differentiate(function, [each.float() for each in inputs])
    assert_near(differentiate(strict(function), inputs), want, 0.02)


@pytest.mark.parametrize(
    ("convolve", "shapes"),
    [
        (
            lambda x, w: F.conv3d(x, w, stride=(2, 14, 14)),
            [(512, 3, 2, 14, 14), (1280, 3, 2, 14, 14)],
        ),
        (lambda x, w: F.conv1d(x, w, dilation=128), [(8, 256, 16000), (256, 256, 3)]),
    ],
)
def test_convolutions_that_need_much_workspace(convolve, shapes, cuda):
    inputs = make_halves(*shapes)
    assert_near(differentiate(strict(convolve), inputs), differentiate(convolve, inputs), 0.01)


@contextlib.contextmanager
def without_cudnn_attention():
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(True)


BANS = {
    "enable_cudnn_sdp": without_cudnn_attention,
    "flash": lambda: sdpa_kernel(SDPBackend.FLASH_ATTENTION),
    "math": lambda: sdpa_kernel(SDPBackend.MATH),
}


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("ban", BANS)
def test_attention_follows_its_flags_from_call_to_call(ban, trains, cuda):
    inputs, compiled = make_halves(*[(2, 4, 256, 64)] * 3), strict(attend)

    def call():
        return differentiate(compiled, inputs) if trains else [compiled(*inputs)]

    assert count_cudnn_kernels(call) > 0
    want = call()
    with BANS[ban]():
        assert count_cudnn_kernels(call) == 0
        assert_near(call(), want, 0.02)


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("backend", [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH])
def test_sdpa_kernel_inside_the_function(backend, trains, cuda):
    def function(q, k, v):
        with sdpa_kernel(backend):
            return attend(q, k, v)

    inputs, compiled = make_halves(*[(2, 4, 256, 64)] * 3), strict(function)
    call = (lambda: differentiate(compiled, inputs)) if trains else lambda: compiled(*inputs)
    assert count_cudnn_kernels(call) == 0


def test_written_out_attention_is_not_given_to_cudnn_either(cuda):
    inputs, compiled = make_halves(*[(2, 4, 256, 64)] * 3), strict(attend_by_hand)
    assert count_cudnn_kernels(lambda: compiled(*inputs)) > 0
    with without_cudnn_attention():
        assert count_cudnn_kernels(lambda: compiled(*inputs)) == 0


@pytest.mark.parametrize("is_strict", [False, True])
def test_convolution_follows_its_flag(is_strict, cuda):
    def convolve(x, w):
        return F.conv2d(x, w, stride=2)

    inputs = [torch.randn(shape, device=cuda) for shape in [(4, 64, 16, 16), (64, 64, 3, 3)]]
    compiled = torch.compile(convolve, backend="cg", options={"strict": is_strict})
    differentiate(compiled, inputs)
    with torch.backends.cudnn.flags(enabled=False), counting() as gained:
        *_, got = (differentiate(compiled, inputs) for _ in range(3))
    assert gained.fallbacks == 0
    # cuDNN would round the inputs to TF32.
    assert_near(got, differentiate(convolve, [each.double() for each in inputs]), 1e-5)


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    ("head_size", "dtype", "setting"),
    [
        (256, torch.bfloat16, contextlib.nullcontext),
        (64, torch.float32, contextlib.nullcontext),
        (64, torch.bfloat16, deterministic),
        (64, torch.bfloat16, without_cudnn_attention),
    ],
)
@pytest.mark.filterwarnings("ignore::cg_mlir.FallbackWarning")
def test_long_attention_stores_no_scores(head_size, dtype, setting, trains, cuda):
    inputs = [each.to(dtype) for each in make_halves(*[(1, 8, 4096, head_size)] * 3)]
    results, score_bytes = [], 8 * 4096**2 * 4
    with setting():
        for function in (attend, torch.compile(attend, backend="cg")):
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            results.append(differentiate(function, inputs) if trains else [function(*inputs)])
            assert torch.cuda.max_memory_allocated() - before < score_bytes / 2
    assert_near(*results, 0.01)


@pytest.mark.parametrize(("head_size", "dtype"), [(256, torch.bfloat16), (64, torch.float32)])
@pytest.mark.filterwarnings("ignore::cg_mlir.FallbackWarning")
def test_long_attention_keeps_pytorchs_dropout_masks(head_size, dtype, cuda):
    def function(q, k, v):
        return F.scaled_dot_product_attention(q * 0.5, k, v, dropout_p=0.5).tanh()

    inputs = [each.to(dtype) for each in make_halves(*[(1, 8, 2048, head_size)] * 3)]
    results = []
    for each in (torch.compile(function, backend="cg"), function):
        torch.manual_seed(0)
        results.append(differentiate(each, inputs))
    assert_near(*results, 0.01)


def test_long_attention_stays_in_the_graph_under_strict(cuda):
    inputs = make_halves(*[(1, 8, 2048, 256)] * 3)
    differentiate(compiled := strict(attend), inputs)
    with counting() as gained:
        assert_near(differentiate(compiled, inputs), differentiate(attend, inputs), 0.02)
    assert (gained.launches, gained.fallbacks) == (2, 0)


def test_long_attention_on_the_cpu_is_pytorchs():
    inputs = [torch.randn(1, 2, 3000, 4) for _ in range(3)]
    assert "flash_attention" in cg_mlir.explain(attend, *inputs).recorded[0].what
    got = differentiate(strict(attend), inputs)
    assert_near(got, differentiate(attend, inputs), 1e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("taps", [3, 7])
def test_a_first_layer_is_as_exact_as_eager(dtype, taps):
    device = require_gpu()
    x, w = torch.rand(16, 3, 224, 224, device=device), torch.rand(64, 3, taps, taps, device=device)
    x, w = x.to(dtype), w.to(dtype)

    def function(x, w):
        return F.conv2d(x, w, None, 2, taps // 2)

    exact = function(x.double(), w.double())
    assert (strict(function)(x, w) - exact).norm() <= 2 * (function(x, w) - exact).norm()

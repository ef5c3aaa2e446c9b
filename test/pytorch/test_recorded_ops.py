"""The ATen ops that cg records, in the forms and at the sizes that OpInfo lacks."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import cg_mlir
from cg_mlir._torch.trace.expansion import Expander, NotCompilableError
from eager import check, check_one_launch, counting, normal, strict

aten = torch.ops.aten


def spectrum(x):
    window = torch.hann_window(400, device=x.device)
    return torch.stft(x / 10, 400, 160, window=window, return_complex=True).abs().square()


@pytest.mark.parametrize("name", ["hann", "hamming", "blackman", "bartlett"])
def test_windows_need_no_call(device, name):
    def function(x):
        window = getattr(torch, f"{name}_window")
        forms = itertools.product((0, 1, 2, 7, 400), (True, False))
        return [window(*each, device=device) * x for each in forms], window(9, dtype=torch.float64)

    check(function, torch.ones(1, device=device))


def solve(a, b):
    square = a @ a.mT / a.shape[-1] + torch.eye(a.shape[-1], device=a.device)
    lower = torch.linalg.cholesky_ex(square).L
    solved = torch.linalg.solve_triangular(lower, b, upper=False)
    return solved, torch.linalg.solve_ex(square, b)[0], square.slogdet()[1]


def experts(x, weights, scores):
    choice, order = scores.argmax(1).sort(stable=True)
    ends = torch.histc(choice.float(), 4, 0, 3).cumsum(0).int()
    return torch._grouped_mm(x.round().bfloat16()[order], weights.round().bfloat16().mT, ends)


LISTED = {
    "spectrum": (spectrum, (2, 16000)),
    "convolution_by_fft": (
        lambda x, y: torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(y).conj()) / 64,
        (3, 4096),
        (4096,),
    ),
    "small_systems": (solve, (5, 6, 6), (5, 6, 3)),
    "one_large_system": (solve, (200, 200), (200, 8)),
    "volume": (
        lambda x, y: F.grid_sample(x + 1, y, align_corners=True),
        (1, 2, 4, 5, 6),
        (1, 3, 3, 3, 3),
    ),
    "bags": (
        lambda x: torch.embedding_bag(x, x.argmax(1), torch.arange(0, 60, 7, device=x.device))[0],
        (64, 32),
    ),
    "experts": (experts, (24, 16), (4, 32, 16), (24, 4)),
    "int8": (
        lambda x, y: torch._int_mm((x * 9).char(), (y * 9).char().t()) + 1,
        (32, 64),
        (48, 64),
    ),
}


@pytest.mark.parametrize("name", LISTED)
def test_listed_ops(device, name):
    function, *shapes = LISTED[name]
    check_one_launch(function, normal(device, *shapes), atol=1e-3, rtol=1e-3)


def test_fp8_matmul(cuda):
    def function(x, weight):
        x, weight = (each.to(torch.float8_e4m3fn) for each in (x, weight))
        one = torch.ones((), device=cuda)
        return torch._scaled_mm(x, weight.t(), one * 2, one, out_dtype=torch.float32).relu()

    check_one_launch(function, normal(cuda, (512, 1024), (256, 1024)))


def check_training(function, make_inputs, **tolerance):
    compiled = strict(function)
    for _ in range(4):
        inputs = [each.requires_grad_() for each in make_inputs()]
        with torch.enable_grad(), counting() as count:
            got, want = (
                (result := f(*inputs), torch.autograd.grad(result.sin().sum(), inputs))
                for f in (compiled, function)
            )
        assert_close(got, want, **tolerance)
    assert (count.launches, count.fallbacks) == (2, 0)


@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_pytorchs_attention(cuda, kernel):
    def function(*inputs):
        with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, kernel)):
            return F.scaled_dot_product_attention(
                *(x.half() for x in inputs), is_causal=True
            ).float()

    # cg calls cuDNN itself for heads of up to 128.
    make = normal(cuda, *[(1, 2, 4096, 256 if kernel == "CUDNN_ATTENTION" else 64)] * 3)
    check_one_launch(function, make)
    assert cg_mlir.explain(function, *make()).recorded
    check_training(function, make, atol=0.02, rtol=0.02)


def pad_gradient(x):
    """That of padding by one on each side, in one or in three dimensions."""
    rank = x.dim() - 2
    unpadded = x[(..., *[slice(1, -1)] * rank)]
    return getattr(aten, f"replication_pad{rank}d_backward")(x * 2, unpadded, [1] * 2 * rank)


SELDOM_RECORDED = {
    "histc": (lambda x: torch.histc(x * 2, 8, -2, 2), (500,)),
    "replication_pad1d_backward": (pad_gradient, (2, 3, 9)),
    "replication_pad3d_backward": (pad_gradient, (2, 3, 5, 6, 7)),
    "_embedding_bag_forward_only": LISTED["bags"],
    "_to_copy": (lambda x: (x * 2).double() + 1, (40, 8)),
    "copy": (lambda x, y: aten.copy(x * 2, y) + x, (40, 8), (8,)),
    "copy_": (lambda x, y: (x * 2).copy_(y) + x, (40, 8), (8,)),
}


@pytest.mark.parametrize("name", SELDOM_RECORDED)
def test_ops_that_cg_mostly_compiles(device, name, monkeypatch):
    """Only rare forms of these are recorded, so the usual one is refused here."""
    expand = Expander.expand

    def refuse(self, function, *rest):
        if function.overloadpacket.__name__ == name:
            raise NotCompilableError("the test says so")
        return expand(self, function, *rest)

    monkeypatch.setattr(Expander, "expand", refuse)
    function, *shapes = SELDOM_RECORDED[name]
    make = normal(device, *shapes)
    assert cg_mlir.explain(function, *make()).recorded
    check_one_launch(function, make, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_antialiased_resizing(device, mode):
    def function(x):
        return F.interpolate(x * 2, (20, 31), mode=mode, antialias=True)

    check_training(function, normal(device, (2, 3, 64, 80)), atol=1e-4, rtol=1e-4)


def solve_by_lu(a, b):
    return torch.linalg.lu_solve(*torch.linalg.lu_factor_ex(a)[:2], b)


LINEAR_ALGEBRA = {
    "cholesky": lambda a, b: torch.cholesky_solve(b, torch.linalg.cholesky_ex(a).L),
    "inverse": lambda a, b: (torch.linalg.inv_ex(a)[0], a.det(), a.slogdet()[1]),
    "lu": lambda a, b: (solve_by_lu(a, b), torch.linalg.solve_ex(a, b)[0], *torch.linalg.lu(a)),
    "qr": lambda a, b: tuple(torch.linalg.qr(a)),
    "reflectors": lambda a, b: (
        torch.linalg.householder_product(a, b[..., 0]),
        torch.ormqr(a, b[..., 0], b),
    ),
    "triangular": lambda a, b: (
        torch.linalg.solve_triangular(a, b, upper=True),
        torch.triangular_solve(b, a)[0],
    ),
}


@pytest.mark.parametrize("name", LINEAR_ALGEBRA)
def test_linear_algebra_at_each_kind_of_size(cuda, name):
    """PyTorch and cuSOLVER choose their algorithms by the batch and the side."""
    for *batch, side in [(1100,), (2, 300), (12, 140), (40, 20)]:

        def make(batch=batch, side=side):
            a, b = (torch.randn(*batch, side, n, device=cuda).double() / side for n in (side, 5))
            return a @ a.mT + torch.eye(side, device=cuda), b

        torch.compiler.reset()
        check_one_launch(LINEAR_ALGEBRA[name], make)


def test_cudnns_rnn(cuda):
    lstm = torch.nn.LSTM(32, 64, 2, device=cuda).eval()
    with torch._dynamo.config.patch(allow_rnn=True):
        check_one_launch(
            lambda x: lstm(x.sin())[0] + 1, normal(cuda, (20, 4, 32)), atol=2e-3, rtol=0
        )


def test_clearing_cuffts_plans(cuda):
    compiled = strict(spectrum)
    for step in range(12):
        check(spectrum, torch.randn(2, 16000, device=cuda), compiled=compiled, atol=1e-3, rtol=1e-3)
        if step % 4 == 3:
            torch.backends.cuda.cufft_plan_cache.clear()
            torch.cuda.empty_cache()


def test_eagers_errors_of_linear_algebra(device):
    compiled = torch.compile(lambda x: torch.linalg.cholesky(x + 1), backend="cg")
    with pytest.warns(cg_mlir.FallbackWarning), pytest.raises(torch.linalg.LinAlgError):
        compiled(-3 * torch.eye(3, device=device))


def test_special_functions_of_large_tensors(device):
    def function(x):
        return x.digamma() + x.polygamma(1), torch.special.i0e(x), (x + 1).digamma_()

    check_one_launch(function, lambda: [torch.rand(600, 500, device=device) + 2])

"""Complex numbers, FP8 and wide unsigned integers, which cg carries in other dtypes."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import cg_mlir
from eager import check, strict

FP8 = [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz]
UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]


def update(x, y):
    x[1:, ::2] *= y[1:, ::2].conj()
    y.imag.zero_()
    return x.real, torch.view_as_real(y)


COMPLEX = {
    "arithmetic": lambda x, y: (x * y - x / y + 2j * x + y.real, 1 / x, x**2, 3 - y),
    "functions": lambda x, y: (x.exp(), x.log(), x.sqrt(), x.sin(), x.cos(), x.sgn()),
    "polar": lambda x, y: torch.polar(x.abs(), y.angle()),
    "conjugates": lambda x, y: (x.conj() * y, (x * 2).conj().imag + 1, (x + y).conj()),
    "matmuls": lambda x, y: (x @ y.mH, torch.einsum("ij,ik->jk", x, y)),
    "moves": lambda x, y: (torch.cat([x, y]).flip(0), x.where(x.real > 0, y), x.t().contiguous()),
    "sums": lambda x, y: (x.sum(0), y.mean(), x.cumsum(1)),
    "conversions": lambda x, y: (x.cdouble(), y.real.cfloat(), x.bool(), x == y),
    "update": update,
}


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_ops_are_generated(device, name):
    x, y = (torch.randn(37, 50, dtype=torch.cfloat, device=device) for _ in range(2))
    check(COMPLEX[name], x, y, atol=1e-4, rtol=1e-4)
    assert not cg_mlir.explain(COMPLEX[name], x, y).recorded


def test_lazy_arguments(device):
    def function(x, y):
        y.add_(1)
        return x * (1 + 2j) + y, x[1:], torch.fft.fft(x)

    compiled = strict(function)
    for is_lazy in (False, True, False, True):
        pair = torch.randn(2, 8, dtype=torch.cfloat, device=device)
        ours, theirs = (x.conj() if is_lazy else x for x in (pair, pair.clone()))
        got, want = compiled(ours[0], ours[1].imag), function(theirs[0], theirs[1].imag)
        assert_close((got, ours), (want, theirs))


def test_a_rotary_embedding_is_one_kernel(device):
    def rotate(x, turns):
        pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)

    x = torch.randn(2, 8, 512, 128, device=device).half()
    turns = torch.polar(torch.ones(512, 64), torch.randn(512, 64)).to(device)
    check(rotate, x, turns)
    assert cg_mlir.explain(rotate, x, turns).nodes == 1


@torch.enable_grad()
def test_complex_gradients(device):
    def loss(x, weight):
        return torch.fft.irfft(torch.fft.rfft(x) * weight).square().sum() + weight.abs().sum()

    x = torch.randn(3, 32, device=device, requires_grad=True)
    weight = torch.randn(17, dtype=torch.cfloat, device=device, requires_grad=True)
    compiled = strict(loss)
    for _ in range(4):
        got, want = (torch.autograd.grad(f(x, weight), (x, weight)) for f in (compiled, loss))
        assert_close(got, want, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dtype", FP8)
def test_fp8_conversions_are_exact(device, dtype):
    halves = torch.arange(2**16, device=device).short().view(torch.float16).float()
    x = torch.cat([halves, halves * (1 + 2**-20), halves * (1 - 2**-20), halves * 1e20])
    assert_close(
        strict(lambda x: x.to(dtype))(x).float(),
        x.to(dtype).float(),
        atol=0,
        rtol=0,
        equal_nan=True,
    )
    codes = torch.arange(256, device=device).byte().view(dtype)
    assert_close(strict(lambda x: x.float())(codes), codes.float(), atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", UNSIGNED)
def test_unsigned_conversions_are_exact(device, dtype):
    def convert(x, wide):
        return (
            x.float(),
            x.double(),
            x.long(),
            x.short(),
            x.bool(),
            wide.to(dtype),
            x.double().mul(0.75).to(dtype),
        )

    wide = torch.empty(5000, dtype=torch.int64, device=device).random_(-(2**63), None)
    x = wide.to(dtype)
    got, want = strict(convert)(x, wide), convert(x, wide)
    assert [(x.dtype, x.tolist()) for x in got] == [(x.dtype, x.tolist()) for x in want]


def test_export(device, tmp_path):
    turns = torch.randn(5, 3, dtype=torch.cfloat, device=device).t()
    weight = torch.randn(5, device=device).to(torch.float8_e4m3fn)

    def function(x, small):
        x *= turns
        return x.sum(0), (small.float() * weight.float()).to(torch.float8_e5m2)

    x, small = torch.randn(3, 5, dtype=torch.cfloat, device=device), weight.clone()
    cg_mlir.export(function, (x, small), tmp_path / "plan.cg")
    plan, ours, array = cg_mlir.load(tmp_path / "plan.cg"), x.clone(), x.cpu().numpy().copy()
    got, want = plan(ours, small), function(x, small)
    assert_close((ours, got[0], got[1].float()), (x, want[0], want[1].float()))
    got = plan(array, small.view(torch.int8).cpu().numpy().view(ml_dtypes.float8_e4m3fn))
    assert got[1].dtype == ml_dtypes.float8_e5m2
    assert_close(
        [array, got[0], got[1].astype(np.float32)],
        [each.cpu().numpy() for each in (x, want[0], want[1].float())],
    )

"""Users' Triton kernels are recorded into the graph."""

import pytest
import torch

from eager import check_one_launch

triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def accumulate(source, target, size, factor, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    total = tl.load(target + at, at < size) + factor * tl.load(source + at, at < size)
    tl.store(target + at, total, at < size)


tuned = triton.autotune(
    [triton.Config({"block": each}) for each in (128, 512)], ["size"], restore_value=["target"]
)(accumulate)


@torch.library.triton_op("cg_test::tripled", mutates_args=())
def tripled(x: torch.Tensor) -> torch.Tensor:
    y = x.clone()
    torch.library.wrap_triton(accumulate)[(triton.cdiv(x.numel(), 256),)](x, y, x.numel(), 2.0, 256)
    return y


def into_a_temporary(x, y):
    total = y.cos()
    accumulate[(triton.cdiv(x.numel(), 256),)](x.sin(), total, x.numel(), 2.0, 256)
    return total + 1


def into_an_argument(x, y):
    old = y * 2
    accumulate[(triton.cdiv(x.numel(), 256),)](x, y, x.numel(), 2.0, 256)
    return old + y


def autotuned(x, y):
    size, total = x.numel(), y.cos()
    tuned[lambda meta: (triton.cdiv(size, meta["block"]),)](x, total, size, 2.0)
    return total + 1


def as_an_op(x, y):
    return tripled(x.sin()) + y


@pytest.mark.parametrize("function", [into_a_temporary, into_an_argument, autotuned, as_an_op])
def test_kernel(cuda, function):
    check_one_launch(function, lambda: [torch.randn(1_000_003, device=cuda) for _ in range(2)])

"""Python's numbers keep Python's arithmetic, and meet tensors as they do in eager."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import cg_mlir
from eager import check, counting, default_dtype, strict

ON_INTEGERS = [
    lambda n: (n * 6364136223846793005 + 1442695040888963407) % 2**64 >> 40,
    lambda n: (n // -3) // -2,
    lambda n: math.ceil(n * 0.07 * 100),
    lambda n: min(2**n, 1000),
    lambda n: 1 / 3**n,
    lambda n: n * 0.1 + 0.2 - 0.2,
]


@pytest.mark.parametrize("needs_gradients", [False, True])
def test_arithmetic_on_an_argument_compiles_nothing(needs_gradients, device):
    def function(x, n):
        return torch.stack([x * each(n) for each in ON_INTEGERS])

    compiled = strict(function)
    x = torch.ones(2, dtype=torch.float64, device=device, requires_grad=needs_gradients)
    with torch.enable_grad():
        compiled(x, 3), compiled(x, 4)
        with counting() as gained:
            for n in (10, 30, 50, 70):
                assert_close(compiled(x, n), function(x, n), rtol=0, atol=0)
    assert gained.compilations == 0


def test_arithmetic_on_a_float(device):
    def function(x, rate):
        return x * (rate * 0.07 * 100) + math.floor(rate * 0.1 * 30)

    compiled, x = strict(function), torch.ones(2, dtype=torch.float64, device=device)
    for rate in (0.5, 1.0, 7.0, 50.0):
        check(function, x, rate, compiled=compiled, rtol=0, atol=0)


@pytest.mark.parametrize("number", range(len(ON_INTEGERS)))
def test_arithmetic_on_an_item(number, device, captures_data):
    def function(x, n):
        return x * ON_INTEGERS[number](n.item())

    compiled = torch.compile(function, backend="cg", options={"strict": True})
    x = torch.ones(2, dtype=torch.float64, device=device)
    for n in (10, 50):
        check(function, x, torch.tensor(n, device=device), compiled=compiled, rtol=0, atol=0)


def test_a_result_outgrows_64_bits_on_a_later_call(device):
    def function(x, n):
        return x * (n * n)

    compiled, x = strict(function), torch.ones(2, dtype=torch.float64, device=device)
    for n in (2, 3, 2**31 + 2**30, 2**32 - 1, 5):
        check(function, x, n, compiled=compiled)


@pytest.mark.parametrize("kind", [int, float])
def test_dividing_by_a_zero_argument_raises(kind, device):
    compiled, x = strict(lambda x, count: x * (5 / count)), torch.ones(2, device=device)
    compiled(x, kind(2)), compiled(x, kind(3))
    with pytest.raises(ZeroDivisionError):
        compiled(x, kind(0))


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda n: 5 / (n - 4e9), "division by zero"),
        (lambda n: math.sqrt(-n), "math domain"),
        (lambda n: int(n) * int(n + 1), "beyond 64 bits"),
    ],
)
def test_arithmetic_on_an_item_is_checked(compute, message, device, captures_data):
    compiled = strict(lambda x: x * compute(x.item()), recover=True)
    compiled(torch.tensor(-2.0, dtype=torch.float64, device=device))
    with pytest.raises((cg_mlir.CheckFailedError, ValueError), match=message):
        (compiled(torch.tensor(4e9, dtype=torch.float64, device=device)), cg_mlir.synchronize())


def test_constants_of_64_unsigned_bits(device):
    def function(h):
        wide = h.double()
        return h * 0x9E3779B97F4A7C15, wide / 2**63, wide < 2**64 - 1, wide.clamp(max=2**63)

    check(function, torch.tensor([1, 2**62, 2**63 - 1], device=device))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_default_dtype_decides_a_comparison(dtype, device):
    with default_dtype(dtype):
        check(
            lambda t: (t > 16777216.5, t == 257.0),
            torch.tensor([256, 257, 16777216, 16777217], device=device),
        )


WITH_A_SCALAR = [
    lambda x, s: x + s,
    lambda x, s: s - x,
    lambda x, s: x * s,
    lambda x, s: s * x,
    lambda x, s: x / s,
    lambda x, s: s / x,
    lambda x, s: x // s,
    lambda x, s: x % s,
    lambda x, s: x.fmod(s),
    lambda x, s: x**s,
    lambda x, s: s**x,
    lambda x, s: F.threshold(x, 0.1, -1.0),
]


@pytest.mark.parametrize("scalar", [0.1037, torch.tensor(0.1037, dtype=torch.float64)])
def test_a_scalar_is_rounded_to_a_half_type_where_eager_rounds_it(scalar, device):
    x = torch.cat([torch.tensor([0.1]), torch.rand(200) * 20 + 0.1]).to(device, torch.bfloat16)
    check(lambda x, s: [each(x, s) for each in WITH_A_SCALAR], x, scalar, rtol=0, atol=0)


def test_zeros_keep_eagers_sign(device):
    check(
        lambda x: [1 / each for each in (x.frac(), x[:, None].sum(1), x[:, None].mean(1))],
        torch.tensor([-0.0, 0.0, -2.0], device=device),
    )


@pytest.mark.parametrize("shape", [(64, 7), (8, 1000), (2, 50257)])
def test_equal_values_have_no_variance(shape, device):
    x = (torch.rand(shape[0], 1, device=device) * 10).repeat(1, shape[1])
    variance, mean, normalized = strict(
        lambda x: (*torch.var_mean(x, 1), F.layer_norm(x, x.shape[1:], eps=1e-12))
    )(x)
    assert not variance.any()
    assert not normalized.any()
    assert torch.equal(mean, x[:, 0])


def test_a_constant_channel_has_no_variance(device):
    x = torch.rand(1, 6, 1, device=device).repeat(30, 1, 100)
    assert not strict(lambda x: x.var((0, 2)))(x).any()


@pytest.mark.parametrize("op", [torch.sum, torch.cumsum, torch.prod, torch.mean])
def test_a_reduction_is_computed_in_the_dtype_of_out(op, device):
    def function(x):
        return op(x, 0, out=x.new_empty(x.shape[op is not torch.cumsum :], dtype=torch.float32))

    check(function, torch.tensor([[40000, 3], [50001, 1]], dtype=torch.float16, device=device))

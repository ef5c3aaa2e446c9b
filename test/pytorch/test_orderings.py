"""Sorting at the lengths where its method changes, and special functions over their whole range."""

import pytest
import torch
from torch.utils._pytree import tree_map

from eager import check, strict

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool]
ODD = [0.0, -0.0, torch.inf, -torch.inf, torch.nan, -torch.nan, 1e-40, -1e-40]


def draw(shape, dtype, device):
    x = torch.randn(shape) * 30
    if dtype.is_floating_point:
        x.view(-1)[torch.randint(x.numel(), (16,))] = torch.tensor(ODD * 2)
    return (x > 0 if dtype == torch.bool else x.long() if dtype == torch.uint8 else x).to(
        device, dtype
    )


def check_on_the_cpu(function, x):
    """On a GPU, eager takes a NaN with its sign set for the least value."""
    got = strict(function)(x)
    torch.testing.assert_close(got, function(x.cpu()), equal_nan=True, check_device=False)


@pytest.mark.parametrize("length", [1, 2, 512, 513, 4096, 4097])
def test_stable_sort_of_any_length(device, length):
    check_on_the_cpu(lambda x: x.sort(stable=True), draw((2, length), torch.float32, device))


@pytest.mark.parametrize("dtype", DTYPES)
def test_stable_sort_of_any_dtype_down_a_column(device, dtype):
    check_on_the_cpu(
        lambda x: x.sort(dim=1, descending=True, stable=True), draw((2, 600, 2), dtype, device)
    )


def test_extreme_integers_are_not_taken_for_padding(device):
    limits = torch.iinfo(torch.int64)
    x = torch.tensor([limits.max, limits.min, 0] * 200, device=device)
    check(lambda x: (x.sort(stable=True), x.sort(descending=True, stable=True)), x)


def test_top_k_of_a_vocabulary(device):
    check(lambda x: x.topk(50), torch.randperm(50257, device=device).float()[None])


def test_medians_and_running_extrema_with_nans(device):
    def function(x):
        return (
            x.median(1)[0],
            x.nanmedian(1)[0],
            x.nanmedian(),
            x.cummax(1),
            x.cummin(0),
            x.logcumsumexp(1),
        )

    check(function, draw((12, 40), torch.float32, device))


def test_search_with_nans(device):
    def function(rows, x):
        return torch.searchsorted(rows, x), torch.searchsorted(rows[0], x, right=True)

    check(
        function,
        draw((3, 33), torch.float32, device).sort()[0],
        draw((3, 40), torch.float32, device),
    )


@pytest.mark.parametrize("how", ["amax", "amin", "prod", "mean"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64, torch.int8])
def test_colliding_scatter(device, dtype, how):
    x, places = (
        torch.randint(-2, 3, (300, 4), device=device).to(dtype),
        torch.randint(40, (300, 4), device=device),
    )
    if dtype.is_floating_point:
        x[0, 0] = torch.nan
    check(lambda x, i: x[:50].scatter_reduce(0, i, x, how, include_self=False), x, places)


SPECIAL = [
    "gammaln",
    "digamma",
    "erfinv",
    "erfcx",
    "ndtri",
    "log_ndtr",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "spherical_bessel_j0",
]


@pytest.mark.parametrize("name", [*SPECIAL, "zeta", "polygamma"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_special_function(device, name, dtype):
    sizes = torch.cat(
        [torch.logspace(-30, 30, 61), torch.linspace(0.03, 30.03, 301), torch.arange(4)]
    )
    x = torch.cat([sizes, -sizes[sizes < 1000], torch.tensor([torch.nan])]).to(device, dtype)
    function = {
        "zeta": lambda x: (torch.special.zeta(x, 2.5), torch.special.zeta(3, x)),
        "polygamma": lambda x: (x.polygamma(2), x.polygamma(3)),
    }.get(name) or getattr(torch.special, name)
    if name == "zeta":
        # Eager gives NaN for larger exponents.
        x = x[x < 1e13]
    exact = tree_map(lambda each: each.to(dtype), function(x.double()))
    torch.testing.assert_close(strict(lambda x: function(x))(x), exact, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_bits_of_floats(device, dtype):
    x = draw((200,), dtype, device)
    check(
        lambda x, y: (x.frexp(), x.nextafter(y), y.nextafter(y * 0)), x, x.flip(0), rtol=0, atol=0
    )


@pytest.mark.parametrize("base", [2, 3, 7, 10])
def test_whole_powers_are_exact(device, base):
    def function(end):
        return torch.logspace(0, end, 13, base, dtype=torch.int64, device=device)

    assert strict(function)(torch.tensor(12, device=device)).tolist() == [
        base**n for n in range(13)
    ]

"""Sorting at the lengths where its method changes, and special functions over their whole range."""

import pytest
import torch
from torch.utils._pytree import tree_map

from eager import check, deterministic, strict

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool]
ODD = [0.0, -0.0, torch.inf, -torch.inf, torch.nan, -torch.nan, 1e-40, -1e-40]


def draw(shape, dtype, device):
    x = torch.randn(shape) * 30
    if dtype.is_floating_point:
        x.view(-1)[torch.randint(x.numel(), (16,))] = torch.tensor(ODD * 2)
    return (x > 0 if dtype == torch.bool else x.long() if dtype == torch.uint8 else x).to(
        device, dtype
    )


def check_bits(function, x):
    """Zeros and NaNs keep their signs."""
    (values, _), (wanted, _) = check(function, x, rtol=0, atol=0), function(x)
    assert torch.equal(values.signbit(), wanted.signbit())


@pytest.mark.parametrize("length", [1, 2, 8, 64, 65, 1000, 4096, 4097, 70_001])
def test_stable_sort_of_any_length(device, length):
    check_bits(lambda x: x.sort(stable=True), draw((2, length), torch.float32, device))


@pytest.mark.parametrize("length", [32, 33, 200])
def test_nans_in_a_sort_that_need_not_be_stable(device, length):
    check(lambda x: x.sort()[0], draw((4, length), torch.float32, device))


@pytest.mark.parametrize("length", [600, 5000])
@pytest.mark.parametrize("dtype", DTYPES)
def test_stable_sort_of_any_dtype_down_a_column(device, dtype, length):
    check(
        lambda x: x.sort(dim=1, descending=True, stable=True), draw((2, length, 2), dtype, device)
    )


def test_one_sort_serves_any_length(device):
    compiled = strict(lambda x: x.sort(stable=True))
    for length in (300, 2, 256, 513, 9000):
        x = draw((3, length), torch.float32, device)
        torch._dynamo.mark_dynamic(x, 1)
        check(lambda x: x.sort(stable=True), x, compiled=compiled)


def test_sort_of_millions(cuda):
    check_bits(lambda x: x.sort(stable=True), draw((5_000_011,), torch.float32, cuda))


def test_extreme_integers_are_not_taken_for_padding(device):
    limits = torch.iinfo(torch.int64)
    x = torch.tensor([limits.max, limits.min, 0] * 200, device=device)
    check(lambda x: (x.sort(stable=True), x.sort(descending=True, stable=True)), x)


def test_top_k_of_a_vocabulary(device):
    check(lambda x: x.topk(50), torch.randperm(50257, device=device).float()[None])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8])
@pytest.mark.parametrize(("length", "k"), [(256, 1), (1001, 8), (30_011, 5), (5000, 1000)])
def test_top_k_takes_the_first_of_equal_values(device, dtype, length, k):
    x = draw((3, length), dtype, device)
    # All that is wanted lies in one chunk, or is as large as the padding.
    x[1], x[2] = x[1].sort()[0], x[2].max() if dtype != torch.uint8 else 255
    got = strict(lambda x: (x.topk(k), x.topk(k, largest=False)))(x)
    for ours, descends in zip(got, (True, False), strict=True):
        wanted = [each[:, :k] for each in x.cpu().sort(descending=descends, stable=True)]
        torch.testing.assert_close(list(ours), wanted, equal_nan=True, check_device=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8])
def test_selection_from_long_rows(device, dtype):
    x, ranks = draw((2, 9001), dtype, device), (1, 4000, 9001)
    values, positions = x.cpu().sort(stable=True)
    selected = strict(lambda x: [x.kthvalue(rank) for rank in ranks])(x)
    for k, got in zip(ranks, selected, strict=True):
        wanted = [values[:, k - 1], positions[:, k - 1]]
        torch.testing.assert_close(list(got), wanted, equal_nan=True, check_device=False)
    check(lambda x: (x.nan_to_num().median(), x.median(1)[0], x.nanmedian(1)[0]), x)


@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((5, 3), 1),
        ((300, 40), 1),
        ((3, 5001), 1),
        ((2, 70_000), 1),
        ((9, 64), 0),
        ((3001, 2, 4), 0),
    ],
)
def test_scans(device, shape, dim):
    x = torch.randint(-9, 10, shape, device=device)
    check(lambda x: (x.cumsum(dim), x.float().cumsum(dim) * 2 + x, x.cummax(dim)), x)


def test_one_scan_serves_any_length(device):
    def function(x):
        return x.cumsum(1), x.t().contiguous().cumsum(0)

    compiled = strict(function)
    for length in (400, 2, 7, 4097, 30_000):
        x = torch.randint(-9, 10, (3, length), device=device)
        torch._dynamo.mark_dynamic(x, 1)
        check(function, x, compiled=compiled)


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


def test_deterministic_scatters_apply_many_values_in_order(device):
    def function(x, values, rows, places):
        return (
            x.index_add(0, rows, values),
            x.scatter_add(0, places, values),
            x.index_put((rows,), values),
            x.index_put((rows[:, None], places % 6), values, accumulate=True),
        )

    tensors = torch.randn(50, 6), torch.randn(700, 6), *torch.randint(40, (7, 700)).split([1, 6])
    tensors = *tensors[:2], tensors[2][0], tensors[3].t()
    with deterministic():
        got = strict(function)(*(each.to(device) for each in tensors))
        torch.testing.assert_close(got, function(*tensors), rtol=0, atol=0, check_device=False)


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

"""Attention for a few queries, whose keys are split among blocks."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from eager import counting, strict


def make_cache(dtype, batch, heads, groups, queries, keys, width):
    shapes = [(batch, heads * groups, queries, width), *[(batch, heads, keys, width)] * 2]
    return [torch.randn(shape).to(dtype) for shape in shapes]


def attend(q, k, v, mask=None):
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


@pytest.mark.parametrize(
    ("dtype", "sizes", "kernels"),
    [
        (torch.bfloat16, (1, 2, 4, 1, 500, 64), 2),
        (torch.float16, (3, 2, 1, 1, 131, 24), 2),
        (torch.bfloat16, (1, 1, 8, 5, 300, 128), 2),
        (torch.float16, (1, 1, 2, 1, 200, 256), 2),
        (torch.bfloat16, (2, 2, 2, 1, 77, 40), 1),
    ],
)
def test_split_keys(compare, dtype, sizes, kernels):
    emitters = compare(attend, *make_cache(dtype, *sizes))
    assert (emitters[0], len(emitters)) == ("attention", kernels)


@pytest.mark.parametrize(
    "sizes", [(1, 8, 4, 1, 32768, 128), (64, 8, 4, 1, 2000, 64), (2, 12, 1, 4, 16385, 64)]
)
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_long_caches(compare, sizes):
    mask = torch.arange(sizes[4]) < torch.randint(1, sizes[4], (sizes[0], 1, sizes[3], 1))
    assert "attention" in compare(attend, *make_cache(torch.bfloat16, *sizes), mask)


def test_causal_mask_of_a_few_queries(compare):
    def function(q, k, v):
        bias = q.new_zeros(3, 400)
        return F.scaled_dot_product_attention(q, k, v, bias.where(bias.eq(0).tril(), -torch.inf))

    assert compare(function, *make_cache(torch.float16, 1, 2, 1, 3, 400, 32))[0] == "attention"


def test_hidden_ends_of_a_static_cache_are_not_read(device):
    q, k, v = (x.to(device) for x in make_cache(torch.bfloat16, 2, 2, 2, 1, 2048, 32))
    compiled, places = strict(attend), torch.arange(2048, device=device)
    for windows in [[(0, 1), (0, 2048)], [(64, 97), (1500, 2047)], [(2047, 2048), (31, 33)]]:
        first, end = torch.tensor(windows, device=device).T[..., None]
        mask = ((first <= places) & (places < end))[:, None, None]
        is_far = ((places < first - 32) | (places >= end + 32))[:, None, :, None]
        got = compiled(q, k, v.masked_fill(is_far, torch.nan), mask)
        assert_close(got, attend(q, k, v, mask), atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("low", [-torch.inf, -1e5, -65504])
def test_row_whose_bias_is_low_everywhere(device, low):
    q, k, v = (x.to(device) for x in make_cache(torch.bfloat16, 2, 1, 2, 1, 1024, 32))
    bias = torch.full((2, 1, 1, 1024), low, dtype=q.dtype, device=device)
    bias[0, ..., :40] = 0
    want = attend(*(x.double() for x in (q, k, v, bias))).to(q.dtype)
    assert_close(strict(attend)(q, k, v, bias), want, atol=1e-2, rtol=1e-2)


def test_cache_that_grows_compiles_once(device):
    compiled = strict(attend)
    for call, keys in enumerate([40, 3, 33, 700, 4100]):
        q, k, v = (x.to(device) for x in make_cache(torch.float16, 2, 2, 2, 1, keys, 32))
        for each in (k, v):
            torch._dynamo.mark_dynamic(each, 2)
        with counting() as count:
            assert_close(compiled(q, k, v), attend(q, k, v), atol=2e-3, rtol=2e-3)
        assert call == 0 or count.compilations == 0

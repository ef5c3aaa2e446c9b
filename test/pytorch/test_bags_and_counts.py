"""Embedding bags, histograms and sampling, all of which cg generates."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import cg_mlir
from eager import check, check_one_launch, strict


@pytest.mark.parametrize("mode", ["sum", "mean", "max", "weighted"])
@pytest.mark.parametrize("form", ["rows", "offsets", "last_offset", "padding"])
@torch.enable_grad()
def test_bags_and_their_gradients(device, mode, form):
    table = torch.randn(300, 24, device=device, requires_grad=True)
    ids = torch.randint(300, (200, 20) if form == "rows" else (4000,), device=device)
    starts = torch.randint(4000, (500,), device=device).sort().values
    starts[0], starts[-1] = 0, 4000
    shares = torch.rand(ids.shape, device=device, requires_grad=True)

    def function(table, shares):
        return F.embedding_bag(
            ids,
            table,
            None if form == "rows" else starts,
            mode=mode.replace("weighted", "sum"),
            per_sample_weights=shares if mode == "weighted" else None,
            include_last_offset=form == "last_offset",
            padding_idx=7 if form == "padding" else None,
        )

    def observe(function):
        bags = function(table, shares)
        return bags, torch.autograd.grad(bags.sin().sum(), (table, shares), materialize_grads=True)

    assert_close(observe(strict(function)), observe(function), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("ids", "starts", "message"),
    [([0, 9], [0, 1], "out of range"), ([0, 1], [1, 1], "offsets"), ([0, 1], [0, 3], "offsets")],
)
def test_bad_bags(device, ids, starts, message):
    compiled = strict(lambda *x: F.embedding_bag(*x), debug=True)
    ids, starts = (torch.tensor(each, device=device) for each in (ids, starts))
    with pytest.raises(cg_mlir.CheckFailedError, match=message):
        compiled(ids, torch.ones(4, 2, device=device), starts)


@pytest.mark.parametrize("size", [9, 100_000])
@pytest.mark.parametrize("bounds", [(-2, 2), (0, 0)])
def test_histc(device, size, bounds):
    def make():
        return [torch.randint(-64, 65, (size,), device=device) / 16]

    check_one_launch(lambda x: torch.histc(x, 16, *bounds), make)


@pytest.mark.parametrize("size", [9, 100_000])
def test_bincount_of_a_known_size(device, size):
    def function(x, weights):
        return x.bincount(minlength=8)[:8], torch.bincount(x, weights, 6)[:5]

    def make():
        return torch.randint(10, (size,), device=device), torch.ones(size, device=device)

    check_one_launch(function, make)


def test_bincount_of_any_size(device):
    compiled = strict(lambda x: x.bincount(minlength=3) + 1)
    for top in (1, 5, 40):
        x = torch.randint(top, (200,), device=device)
        check(lambda x: x.bincount(minlength=3) + 1, x, compiled=compiled)


SAMPLERS = {
    "one": lambda p: torch.multinomial(p.expand(20_000, -1), 1),
    "first_of_three": lambda p: torch.multinomial(p.expand(20_000, -1), 3)[:, 0],
    "with_replacement": lambda p: torch.multinomial(p, 20_000, True),
    "categorical": lambda p: torch.distributions.Categorical(p, validate_args=False).sample(
        (20_000,)
    ),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_sampling_follows_the_weights_and_the_seed(device, name):
    weights, compiled = torch.tensor([0, 5.0, 1, 0, 3, 1, 0], device=device), strict(SAMPLERS[name])
    torch.manual_seed(1)
    first, second = compiled(weights), compiled(weights)
    torch.manual_seed(1)
    assert compiled(weights).equal(first)
    assert not first.equal(second)
    shares = first.flatten().bincount(minlength=7) / first.numel()
    assert_close(shares, weights / 10, atol=0.015, rtol=0)
    assert not shares[weights == 0].any()


def test_draws_without_replacement_differ(device):
    def function(weights):
        return torch.multinomial(weights, 500), torch.randperm(500, device=device)

    for each in strict(function)(torch.rand(500, device=device) + 0.01):
        assert each.tolist() != each.sort().values.tolist() == [*range(500)]


@pytest.mark.parametrize("weights", [[1, -1.0], [0.0, 0], [1, torch.nan], [1, torch.inf]])
@pytest.mark.parametrize("count", [1, 3])
def test_bad_weights(device, weights, count):
    compiled = strict(lambda p: torch.multinomial(p, count, True), debug=True)
    with pytest.raises(cg_mlir.CheckFailedError, match="probabilit"):
        compiled(torch.tensor(weights, device=device))

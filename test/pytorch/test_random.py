"""Random ops follow PyTorch's generator, and checkpoints redraw the same masks."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from cg_mlir._runtime import Device
from cg_mlir._torch import ops
from eager import check, counting, strict
from support import Runner, open_gpu

COUNT = 20000


def test_philox_gives_the_published_bits(device, tmp_path):
    """Philox4x32-10 of a zero counter and key starts with 6627e8d5 e169c58d."""
    source = """func.func @main(%key: tensor<2xi64>) -> tensor<1xi64> {
      %0 = aten.call "cg.philox"(%key, 0) : (tensor<2xi64>) -> tensor<1xi64>
      return %0 : tensor<1xi64>
    }"""
    run = Runner(open_gpu() if device == "cuda" else Device.host(), tmp_path).load(source)
    assert run(torch.zeros(2, dtype=torch.int64))[0].tolist() == [0xE169C58D6627E8D5 >> 1]


# A sampler of zeros, then its mean, variance, and the bounds that it stays within.
DISTRIBUTIONS = {
    "rand": (lambda x: torch.rand(COUNT, device=x.device), 0.5, 1 / 12, 0, 1),
    "rand_half": (lambda x: torch.rand_like(x, dtype=torch.bfloat16), 0.5, 1 / 12, 0, 1),
    "rand_double": (lambda x: torch.rand_like(x.double()), 0.5, 1 / 12, 0, 1),
    "uniform": (lambda x: x.half().uniform_(-2, 4), 1, 3, -2, 4),
    "randn": (torch.randn_like, 0, 1, -7, 7),
    "normal": (lambda x: torch.normal(x + 3, 2.0), 3, 4, -11, 17),
    "normal_": (lambda x: x.clone().normal_(1, 0.5), 1, 0.25, -3, 5),
    "randint": (lambda x: torch.randint(2, 8, x.shape, device=x.device), 4.5, 35 / 12, 2, 8),
    "bernoulli": (lambda x: torch.bernoulli(x + 0.2), 0.2, 0.16, 0, 2),
    "exponential": (lambda x: x.clone().exponential_(2), 0.5, 0.25, 0, 10),
    "dropout": (lambda x: F.dropout(x + 1, 0.25), 1, 1 / 3, 0, 2),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distribution(name, device):
    sample, mean, variance, low, high = DISTRIBUTIONS[name]
    x = torch.zeros(COUNT, device=device)
    with counting() as count:
        first, second = strict(lambda x: (sample(x), sample(x)))(x)
    assert (first.dtype, count.launches) == (sample(x).dtype, 1)
    values = torch.stack([first, second]).double()
    assert abs(values.mean() - mean) < 5 * math.sqrt(variance / COUNT)
    assert abs(values.var() / variance - 1) < 0.06
    assert low <= values.min() <= values.max() < high
    assert abs(values.corrcoef()[0, 1]) < 0.04


def test_seeds_states_and_forks(device):
    drop, x = strict(lambda x: F.dropout(x, 0.5)), torch.ones(99, device=device)
    generator = torch.cuda if device == "cuda" else torch
    torch.manual_seed(7)
    first, state, second = drop(x), generator.get_rng_state(), drop(x)
    assert not torch.equal(first, second)
    torch.manual_seed(7)
    with torch.random.fork_rng():
        assert torch.equal(drop(x), first)
    assert torch.equal(drop(x), first)
    drop(x)
    generator.set_rng_state(state)
    assert torch.equal(drop(x), second)


def test_masks_are_equal_across_grad_modes_and_layouts(device):
    def function(x):
        torch.rand_like(x)
        return F.dropout(x, 0.5) + torch.randn_like(x)

    compiled, x, results = strict(function), torch.ones(12, 12, device=device), []
    for needs_gradients, layout in [(False, x), (True, x), (False, x.t()), (True, x.t())]:
        torch.manual_seed(1)
        with torch.set_grad_enabled(needs_gradients):
            results.append(compiled(layout.detach().requires_grad_()))
    assert_close(results, results[:1] * 4)


SAMPLERS = {
    "rand": torch.rand_like,
    "cauchy": lambda x: torch.empty_like(x).cauchy_(),
    "exponential": lambda x: torch.empty_like(x).exponential_(),
    "geometric": lambda x: torch.empty_like(x).geometric_(0.01),
    "log_normal": lambda x: torch.empty_like(x).log_normal_(),
    "rrelu": lambda x: F.rrelu(-1 - x * 0, training=True),
    "rrelu_": lambda x: F.rrelu(-1 - x * 0, training=True, inplace=True),
    "dropout": lambda x: F.dropout(x * 0 + 1),
}


@pytest.mark.parametrize("needs_gradients", [False, True])
@torch.enable_grad()
def test_different_samplers_are_independent(needs_gradients, device):
    compiled = strict(lambda x: torch.stack([draw(x) + x for draw in SAMPLERS.values()]))
    draws = compiled(torch.zeros(COUNT, device=device, requires_grad=needs_gradients)).detach()
    above_median = (draws > draws.median(1, keepdim=True).values).float()
    above_median[-1] = draws[-1]
    assert above_median.corrcoef().fill_diagonal_(0).abs().max() < 0.04


@pytest.mark.parametrize("name", SAMPLERS)
@torch.enable_grad()
def test_a_reentrant_checkpoint_redraws_from_any_sampler(name, device):
    """Its first run is without gradients, and its second is with them."""
    compiled = strict(lambda x: SAMPLERS[name](x.detach()) * x)
    x = torch.ones(99, device=device, requires_grad=True)
    y = checkpoint(compiled, x, use_reentrant=True)
    y.sum().backward()
    assert_close(x.grad, y.detach())


@torch.enable_grad()
def test_repeated_regions_draw_their_own_masks(device):
    block = torch.compiler.nested_compile_region(lambda x: F.dropout(x, 0.5))
    x = torch.ones(COUNT, device=device, requires_grad=True)
    y = strict(lambda x: block(block(block(x))))(x)
    y.sum().backward()
    assert abs(y.count_nonzero() / COUNT - 1 / 8) < 0.02
    assert_close(x.grad, y.detach())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64, torch.int64])
def test_pytorch_computes_the_same_philox(dtype, device):
    """A backward pass that falls back must redraw the forward graph's numbers."""
    key = torch.tensor([-123456789012345, 2**40 + 7], device=device)
    check(lambda key: ops.philox(key, 3, [5, 7], dtype), key, rtol=0, atol=0)


def noisy_square(x):
    return F.dropout(x, 0.5) * x


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("is_inside", [False, True])
@torch.enable_grad()
def test_a_checkpoint_redraws_the_same_mask_on_any_thread(is_inside, is_reentrant, device):
    inner = noisy_square if is_inside else strict(noisy_square)

    def function(x):
        return checkpoint(
            inner, checkpoint(inner, x, use_reentrant=is_reentrant), use_reentrant=is_reentrant
        )

    run = strict(function) if is_inside else function
    for _ in range(3):
        x = (torch.rand(500, device=device) + 1).requires_grad_()
        y = run(x)
        torch.rand(9, device=device)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(y.sum().backward).result()
        assert 80 < y.count_nonzero() < 170
        assert_close(x.grad, 4 * y.detach() / x.detach())


@pytest.mark.parametrize("is_reentrant", [False, True])
@torch.enable_grad()
def test_a_checkpoint_redraws_attentions_masks_once_sizes_vary(is_reentrant, device):
    """The first length runs in a static graph, and the second makes later graphs symbolic."""

    def attend(v):
        q = torch.zeros_like(v)
        return torch.ops.aten._scaled_dot_product_efficient_attention(q, q, v, None, True, 0.5)[0]

    compiled = strict(attend)
    values = [torch.ones(1, 1, n, 8, device=device, dtype=torch.half) for n in (32, 64, 16)]
    results = [checkpoint(compiled, v.requires_grad_(), use_reentrant=is_reentrant) for v in values]
    for v, result in zip(values, results, strict=True):
        # Both sums count the kept keys, and are exact in half precision.
        weights = torch.arange(v.shape[2], device=device)[:, None] % 8
        total = (result * weights).float().sum()
        total.backward()
        assert result.std() > 0.05
        assert v.grad.float().sum() == total


def test_layers_that_share_a_kernel_draw_their_own_numbers(device):
    def layers(x, count):
        results = []
        for _ in range(count):
            x = (x.T.contiguous() * 0).softmax(1) * 64 * torch.rand_like(x)
            results.append(x)
        return results

    drawn, x = [], torch.ones(64, 64, device=device)
    for count in (3, 8):
        torch.manual_seed(1)
        drawn.append(torch.stack(strict(lambda x, count=count: layers(x, count))(x)))
    # Three draws are too few to be passed as arguments.
    assert torch.equal(drawn[0], drawn[1][:3])
    assert (drawn[1].flatten(1).corrcoef().cpu() - torch.eye(8)).abs().max() < 0.1

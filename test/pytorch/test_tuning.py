"""Tuning times other ways to compile a graph. Each must be right, and the timing leave no trace."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cg_mlir._torch import capturable
from cg_mlir._torch.run import rehearsal, tuning
from eager import check, check_one_launch, counting, deterministic, normal, strict

aten = torch.ops.aten


@pytest.fixture
def timed(cuda, monkeypatch, tmp_path):
    """Has the last candidate of each round win, and gives the numbers of launches in the rounds."""
    rounds, time = [], rehearsal.Rehearsal.time

    def favour_the_last(self, launches):
        rounds.append(len(time(self, launches)))
        return [1000 / 2**number for number in range(len(launches))]

    monkeypatch.setattr(rehearsal.Rehearsal, "time", favour_the_last)
    monkeypatch.setattr(tuning, "TIME_LIMIT", 600)
    monkeypatch.setenv("CG_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CG_CACHE_MB", "100")
    return rounds


def places(x, count):
    return (x.abs() * 1000).long() % count


def sample_gradient(x):
    grid = x[:, :2].permute(0, 2, 3, 1).tanh()
    return aten.grid_sampler_2d_backward(x, x, grid, 0, 0, True, [True, False])[0]


def pool_gradient(x):
    y, where = aten.max_pool2d_with_indices(x, [3, 3], [2, 2])
    return aten.max_pool2d_with_indices_backward(y, x, [3, 3], [2, 2], [0, 0], [1, 1], False, where)


def convolution_gradients(x):
    settings = [8], [1, 1], [1, 1], [1, 1], False, [0, 0], 1, [True] * 3
    return aten.convolution_backward(
        x.sign(), x.sign(), x[:2].reshape(-1)[:576].view(8, 8, 3, 3).sign(), *settings
    )


HALF, HALF_VOLUME = [4, 8, 64, 64], [1, 4, 4, 64, 64]
RIVALS = {
    "_adaptive_avg_pool2d": lambda x: F.adaptive_avg_pool2d(x, 7),
    "_adaptive_avg_pool2d_backward": lambda x: aten._adaptive_avg_pool2d_backward(
        x[..., :7, :7], x
    ),
    "avg_pool2d_backward": lambda x: aten.avg_pool2d_backward(
        x, x, [3, 3], [1, 1], [1, 1], False, True, None
    ),
    "bucketize": lambda x: torch.bucketize(x, torch.arange(-9, 9, device=x.device) / 4),
    "col2im": lambda x: F.fold(x.flatten(2), 129, 2),
    "convolution": lambda x: F.conv2d(x.sign(), x[:, :, :3, :3].sign()),
    "convolution_backward": convolution_gradients,
    "cummax": lambda x: tuple(x.cummax(3)),
    "cummin": lambda x: tuple(x.cummin(2)),
    "cumprod": lambda x: x.tanh().cumprod(1),
    "cumsum": lambda x: x.flatten().sign().cumsum(0),
    "grid_sampler_2d": lambda x: aten.grid_sampler_2d(x, x[:, :2].permute(0, 2, 3, 1), 0, 0, True),
    "grid_sampler_2d_backward": sample_gradient,
    "index_add": lambda x: x.index_add(2, places(x[0, 0, 0], 128), x),
    "kthvalue": lambda x: x.flatten(1).kthvalue(9).values,
    "logcumsumexp": lambda x: x.logcumsumexp(3),
    "max_pool2d_with_indices_backward": pool_gradient,
    "scatter_reduce": lambda x: x.scatter_reduce(2, places(x, 128), x.tanh(), "prod"),
    "searchsorted": lambda x: torch.searchsorted(torch.arange(-9, 9, device=x.device) / 4, x),
    "sort": lambda x: tuple(x.flatten(1).sort(stable=True)),
    "topk": lambda x: x.flatten(1).topk(300).values,
    "upsample_bicubic2d": lambda x: aten.upsample_bicubic2d(x, [256, 256], False),
    "upsample_bicubic2d_backward": lambda x: aten.upsample_bicubic2d_backward(
        x, [128, 128], HALF, False
    ),
    "upsample_bilinear2d_backward": lambda x: aten.upsample_bilinear2d_backward(
        x, [128, 128], HALF, False
    ),
    "upsample_trilinear3d": lambda x: aten.upsample_trilinear3d(x[None], [16, 64, 64], False),
    "upsample_trilinear3d_backward": lambda x: aten.upsample_trilinear3d_backward(
        x[None], [8, 128, 128], HALF_VOLUME, False
    ),
}


@pytest.mark.parametrize("name", sorted(capturable.RIVALS | RIVALS.keys()))
def test_pytorchs_kernel_is_recorded_where_it_wins(cuda, timed, monkeypatch, name):
    loaded, load = [], tuning.plans.load
    monkeypatch.setattr(tuning.plans, "load", lambda x, *rest: loaded.append(x) or load(x, *rest))
    monkeypatch.setattr(capturable, "RIVALS", {name})
    check_one_launch(RIVALS[name], normal(cuda, (4, 8, 128, 128)), atol=1e-3, rtol=1e-3)
    assert name in [capturable.get_aten_name(each.op.function) for each in loaded[-1].calls]


def update(table, position, x):
    """It would fail a check if it ran again on what it leaves."""
    table[position] += x.softmax(1).sum(0)
    position += 1
    return F.dropout(table)


def test_timing_changes_no_tensor_and_draws_no_number(cuda, timed):
    x, results = torch.randn(4096, 1024, device=cuda), []
    for tune in (True, False):
        torch.manual_seed(0)
        table, position = torch.ones(2, 1024, device=cuda), torch.tensor([1], device=cuda)
        with counting() as count:
            dropped = strict(update, tune=tune)(table, position, x)
        assert (count.launches, count.compilations + count.cache_hits) == (1, 1)
        results.append((dropped, table, position, position._version, torch.rand(4, device=cuda)))
    assert timed
    assert_close(*results)


def test_the_disk_cache_keeps_the_choice(cuda, timed):
    x, recorded = torch.randn(4, 8, 128, 128, device=cuda), []
    for _ in range(2):
        torch.compiler.reset()
        compiled, before = strict(RIVALS["logcumsumexp"]), len(timed)
        check(RIVALS["logcumsumexp"], x, compiled=compiled, atol=1e-4, rtol=1e-4)
        with torch.profiler.profile() as profile:
            compiled(x)
            torch.cuda.synchronize()
        recorded.append(any("at::native" in each.name for each in profile.events()))
    assert recorded == [True, True]
    assert len(timed) == before > 0


def test_nothing_is_timed_in_deterministic_mode(cuda, timed):
    with deterministic():
        check(lambda x: x.softmax(1), torch.randn(4096, 1024, device=cuda))
    assert not timed


@pytest.mark.parametrize("is_copied", [False, True])
def test_timing_a_backward_pass_leaves_what_was_saved(cuda, timed, monkeypatch, is_copied):
    def get_loss(x, w):
        return (x @ w).log_softmax(1)[:, 0].mean()

    monkeypatch.setattr(rehearsal, "MOST_COPIED_BYTES", 2**40 if is_copied else 0)
    x, w = torch.randn(8192, 16, device=cuda), torch.randn(16, 4096, device=cuda)
    with torch.enable_grad():
        loss, before = strict(get_loss)(x, w.requires_grad_()), len(timed)
        slab = max((each for each in loss.grad_fn.saved_tensors if each.dim() == 1), key=len)
        saved = slab.clone()
        (got,) = torch.autograd.grad(loss, w)
        (exact,) = torch.autograd.grad(get_loss(x.double(), w.double()), w)
    assert len(timed) > before
    assert not torch.equal(slab, saved)
    assert (got - exact).norm() < 1e-5 * exact.norm()

"""The benchmark's workloads: one graph launch a call, and as exact as eager."""

import sys

import pytest
import torch

from compare import build, is_training, make_step, measure_errors
from eager import check, counting, profile_launches, strict
from support import compute_sanitizer, execute
from workloads import WORKLOADS

TRAINING = list(filter(is_training, WORKLOADS))


@pytest.mark.parametrize("name", WORKLOADS)
def test_error_against_float64(name, cuda):
    errors = measure_errors(name, ["cg", "eager"])
    print(name, errors)
    assert errors["cg"] <= 2 * errors["eager"]


@pytest.mark.parametrize("name", [name for name in WORKLOADS if name not in TRAINING])
def test_a_call_is_one_launch(name, cuda):
    workload = build(name)
    forward = strict(workload.forward)
    forward(*workload.make_inputs())
    inputs = workload.make_inputs()
    with counting() as count:
        launches, names = profile_launches(lambda: forward(*inputs))
    assert (launches, count.launches, count.compilations) == (1, 1, 0), names


@pytest.mark.parametrize("name", TRAINING)
@torch.enable_grad()
def test_each_pass_is_one_launch(name, cuda):
    workload = build(name)
    forward, inputs, losses = strict(workload.forward), workload.make_inputs(), []
    forward(*inputs).backward()
    workload.optimizer.zero_grad()
    launches, names = profile_launches(lambda: losses.append(forward(*inputs)))
    draws = sum("distribution" in each for each in names)
    assert (launches - draws, draws) == (1, name == "gpt2_train")
    seed = torch.ones_like(losses[0])
    launches, names = profile_launches(lambda: losses[0].backward(seed))
    assert launches == 1, names


@pytest.mark.parametrize("name", TRAINING)
@torch.enable_grad()
def test_fifty_steps_track_eager(name, cuda):
    losses = {}
    for system in ("eager", "cg", "cg+opt", "cg+step"):
        workload = build(name, has_dropout=False)
        step, batches = make_step(workload, system), [workload.make_inputs() for _ in range(2)]
        losses[system] = torch.stack([step(*batches[number % 2]) for number in range(50)])
    want = losses.pop("eager")
    progress = want[0] - want[-2]
    assert progress > 0
    for system, got in losses.items():
        gap = (got - want).abs().max() / progress
        print(name, system, f"strays by {gap:.1e} of the fall in loss")
        assert gap < 0.02


def test_falcon_views_on_a_few_positions(device):
    workload = WORKLOADS["falcon_rope_gelu"](device)
    *rotary, hidden = workload.make_inputs()
    check(workload.forward, *(x[:, :, :5] for x in rotary), hidden[:, :2].clone())


@pytest.mark.parametrize("tool", ["memcheck", "initcheck"])
def test_falcon_is_clean_under_the_sanitizer(tool, cuda, pytestconfig, monkeypatch):
    script = (
        "import torch, workloads\n"
        "falcon = workloads.falcon_rope_gelu('cuda')\n"
        "compiled = torch.compile(falcon.forward, backend='cg', options={'strict': True})\n"
        "for _ in range(2): compiled(*falcon.make_inputs())\n"
        "torch.cuda.synchronize()"
    )
    # With the cache, an access past a tensor would still be inside an allocation.
    monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    folder = pytestconfig.rootpath / "tools" / "benchmarks"
    assert "0 errors" in execute(*compute_sanitizer(tool), sys.executable, "-c", script, cwd=folder)

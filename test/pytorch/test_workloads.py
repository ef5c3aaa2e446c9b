"""The benchmark's workloads: one graph launch a call, and as exact as eager."""

import sys

import pytest
import torch

from compare import flatten, run_in_float64
from eager import check, counting, profile_launches, strict
from support import compute_sanitizer, execute
from workloads import WORKLOADS


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(name, cuda):
    exact, errors = run_in_float64(name), []
    for prepare in (lambda forward: forward, strict):
        torch.manual_seed(0)
        workload = WORKLOADS[name](cuda)
        inputs, forward = workload.make_inputs(), prepare(workload.forward)
        errors.append(((flatten(forward(*inputs)) - exact).norm() / exact.norm()).item())
    assert errors[1] <= 2 * errors[0]
    inputs = workload.make_inputs()
    with counting() as count:
        launches, names = profile_launches(lambda: forward(*inputs))
    print(f"{name}: {launches} launch of {len(names)} kernels, errors {errors}")
    assert (launches, count.launches, count.compilations) == (1, 1, 0)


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

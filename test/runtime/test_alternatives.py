"""Each way that tuning may decide a close call gives another plan, with the right values."""

import pytest
import torch
import torch.nn.functional as F

from cg_mlir._compiler import compile_to_bytes


def gradients(x, gradient):
    return gradient - x * (gradient * x).mean(1, keepdim=True), (gradient * x).sum(0)


def two_extrema(x):
    shared = (x * x + 1).clamp(max=3)
    return shared.amax(0), shared.amin(1)


def softmax(x):
    return x.softmax(1)


CASES = [
    ("library-matmuls", F.linear, torch.float32, [(2, 64), (48, 64)]),
    ("library-matmuls", F.linear, torch.float16, [(40, 64), (48, 64)]),
    ("more-tiles", F.linear, torch.float16, [(512, 768), (1024, 768)]),
    ("whole-reductions", lambda x: x.sum(1), torch.float32, [(40, 70_000)]),
    ("no-clusters", softmax, torch.float32, [(5, 50_257)]),
    ("no-riders", gradients, torch.float32, [(2048, 96)] * 2),
    ("store-shared", two_extrema, torch.float32, [(16, 128, 1024)]),
    ("wide-rows", softmax, torch.float32, [(2048, 1032)]),
    ("narrow-rows", softmax, torch.float32, [(2048, 1032)]),
    ("wide-rows", softmax, torch.bfloat16, [(42, 50_257)]),
    ("narrow-rows", lambda x: F.layer_norm(x, x.shape[1:]), torch.bfloat16, [(42, 50_257)]),
]


@pytest.mark.parametrize(("name", "function", "dtype", "shapes"), CASES)
def test_alternative(run, name, function, dtype, shapes):
    run.pipeline_options = f"{'' if run.device.chip else 'chip=sm_90'} alternatives={name}"
    run.check(function, *(torch.randn(shape).to(dtype) for shape in shapes))
    (usual, offered), (other, _) = (
        compile_to_bytes(run.folder / "model.mlir", f"chip=sm_90 alternatives={each}", None)
        for each in ("none", name)
    )
    assert name in offered
    assert usual != other

"""PyTorch's settings hold."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from eager import check, counting, strict


@pytest.mark.parametrize("is_inside", [False, True])
def test_autocast(is_inside, device):
    model, x = (
        nn.Sequential(nn.Linear(16, 8), nn.LayerNorm(8)).to(device),
        torch.randn(4, 16, device=device),
    )

    def function(x, enabled):
        with torch.autocast(
            device, torch.bfloat16, enabled=enabled or torch.is_autocast_enabled(device)
        ):
            return model[0](x), model(x)

    compiled = strict(function)
    for enabled in (True, False, True):
        with torch.autocast(device, torch.bfloat16, enabled=enabled and not is_inside):
            got = check(function, x, enabled and is_inside, compiled=compiled, rtol=0.02, atol=0.03)
        assert got[0].dtype == (torch.bfloat16 if enabled else torch.float32)


def test_inference_mode(device):
    model = (
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Dropout())
        .to(device)
        .eval()
    )
    compiled, x = strict(model), torch.randn(2, 3, 5, 5, device=device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        with torch.inference_mode():
            assert check(model, x, compiled=compiled).is_inference()
            check(lambda x: x.add_(1)[0], x.clone())
        assert not check(model, x, compiled=compiled).is_inference()


def test_grad_mode_that_a_function_leaves(device):
    def function(x):
        torch.set_grad_enabled(True)
        return x + 1

    compiled = strict(function)
    for _ in range(2):
        with torch.no_grad():
            compiled(torch.ones(2, device=device))
            assert torch.is_grad_enabled()


def test_results_under_no_grad_require_none(device):
    weight = nn.Parameter(torch.ones(3, device=device))
    results = strict(lambda: (weight * 2, weight.detach(), weight[0]))()
    assert [each.requires_grad for each in results] == [False, False, weight[0].requires_grad]


def test_default_dtype(device):
    compiled = strict(lambda x: x / 3 + torch.ones(2, device=x.device))
    assert compiled(torch.arange(2, device=device)).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert compiled(torch.arange(2, device=device)).tolist() == [1, 1 / 3 + 1]
    finally:
        torch.set_default_dtype(torch.float32)


def test_deterministic_algorithms(device):
    def function(index, values):
        table = torch.zeros(4, 3, device=values.device)
        return table.index_add(0, index, values), table.index_put((index,), values)

    index, values = torch.randint(4, (3000,)), torch.randn(3000, 3)
    total = torch.zeros(4, 3)
    for row, value in zip(index, values, strict=True):
        total[row] += value
    last = torch.stack([values[index == row][-1] for row in range(4)])
    compiled = strict(function)
    assert_close(
        compiled(index.to(device), values.to(device))[0].cpu(), total, rtol=1e-4, atol=1e-3
    )
    torch.use_deterministic_algorithms(True)
    try:
        got = compiled(index.to(device), values.to(device))
    finally:
        torch.use_deterministic_algorithms(False)
    assert_close(got, (total, last), rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize("op", ["matmul", "convolution"])
def test_tf32_flags(op, cuda, monkeypatch):
    function, flags, shapes = {
        "matmul": (torch.mm, torch.backends.cuda.matmul, [(256, 256)] * 2),
        "convolution": (F.conv2d, torch.backends.cudnn, [(4, 64, 16, 16), (64, 64, 3, 3)]),
    }[op]
    # Importing OpInfo forbids setting the flags.
    monkeypatch.setitem(
        torch.backends.ContextProp.__set__.__globals__, "flags_frozen", lambda: False
    )
    a, b = (torch.randn(shape, device=cuda) for shape in shapes)
    compiled, exact = strict(lambda a, b: function(a, b)), function(a.double(), b.double())
    with counting() as count:
        for allowed in (False, True, False):
            monkeypatch.setattr(flags, "allow_tf32", allowed)
            error = (compiled(a, b) - exact).norm() / exact.norm()
            assert 1e-5 < error < 1e-3 if allowed else error < 1e-5
    assert count.compilations == 2

"""Values that start on the host stay live, and those that the trace needs split the graph."""

import math
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

from cg_mlir._torch.run import builder
from eager import check, counting, strict
from placement import CASES


@pytest.mark.parametrize("name", CASES)
def test_host_values_stay_live(name, device, captures_data):
    function, make_arguments, graphs = CASES[name]
    compiled = strict(function)
    for call in range(5):
        with counting() as count:
            check(function, *make_arguments(call, device), compiled=compiled)
        assert count.launches == (graphs if device == "cuda" else 1)
        # Dynamo compiles a Python number in at first.
        assert count.compilations == 0 or call < 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x, t: x * math.sqrt(t) - t**2 / (1 + t),
        lambda x, t: x.clamp(-t, t).masked_fill(x > 1, t) + torch.full_like(x, t),
        lambda x, t: torch.add(F.leaky_relu(x, t), x, alpha=t),
        lambda x, t: (x.half() * t, x.long() * t, x > t, t * 2),
    ],
)
def test_python_floats(function, device):
    compiled = strict(function)
    for call, value in enumerate([0.5, 1.5, 0.25, 3.0]):
        with counting() as count:
            check(function, torch.randn(3, 7, device=device), value, compiled=compiled)
        assert count.compilations == 0 or call < 2


def test_python_integers(device):
    def function(x, step, length):
        return x[:length] * (step % 3) + step // 2

    compiled = torch.compile(function, backend="cg", dynamic=True, options={"strict": True})
    for step, length, compilations in [(2, 3, 1), (7, 3, 0), (2**40, 3, 0), (5, 4, 0), (9, 1, 1)]:
        with counting() as count:
            check(function, torch.arange(9, device=device), step, length, compiled=compiled)
        assert (count.compilations, count.launches) == (compilations, 1)


def test_a_float_that_pytorch_takes_as_a_constant_is_compiled_in(device):
    def attend(x, scale):
        return F.scaled_dot_product_attention(x, x, x, scale=scale) + F.layer_norm(
            x, (8,), eps=scale
        )

    compiled = strict(attend)
    for scale in (0.5, 0.25, 0.125, 0.25):
        check(attend, torch.randn(1, 2, 5, 8, device=device), scale, compiled=compiled)


def test_one_trace_finds_all_the_floats_that_are_compiled_in(device, monkeypatch):
    def function(x, bounds):
        for eps in bounds:
            x = F.layer_norm(x, (8,), eps=eps).exp()
        return x

    monkeypatch.setattr(builder, "trace", trace := mock.Mock(wraps=builder.trace))
    compiled = torch.compile(function, backend="cg", dynamic=True, options={"strict": True})
    x = torch.randn(5, 8, device=device)
    check(function, x, [0.5, 0.25, 2.0, 4.0], compiled=compiled)
    assert trace.call_count == 2
    check(function, x, [0.5, 0.25, 2.0, 8.0], compiled=compiled)


def test_an_item_is_returned(device, captures_data):
    check(
        lambda x: (x.sum().item(), x.argmax().item() + 1, (x > 0).any().item()),
        torch.randn(9, device=device),
    )


def head(x, count):
    size = count.item()
    torch._check(size >= 0)
    torch._check(size <= 9)
    with torch.autocast(x.device.type, torch.bfloat16):
        x.add_(1)
        return x[:size] @ x.t(), count + size


def test_an_item_as_a_size(device, captures_data):
    compiled = strict(head)
    for size, compiles in [(3, True), (5, False), (3, False), (0, True)]:
        with counting() as count:
            check(
                head,
                torch.randn(9, 4, device=device),
                torch.tensor(size, device=device),
                compiled=compiled,
            )
        assert bool(count.compilations) == compiles
        assert not torch.is_autocast_enabled(device)
    with pytest.raises(RuntimeError):
        compiled(torch.randn(9, 4, device=device), torch.tensor(12, device=device))


def assign_selected(x):
    x[x > 0] = x[x > 0] * 2
    return x.sum()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x + 1).nonzero() * 2,
        lambda x: x[x > 0].exp(),
        lambda x: x[:, x[0] > 0].sum(0),
        lambda x: x.masked_select(x[0] < 0),
        assign_selected,
    ],
)
def test_sizes_that_depend_on_data(function, device, captures_data):
    compiled = strict(function)
    for x in (torch.randn(4, 6), torch.randn(4, 6), -torch.ones(4, 6)):
        with counting() as count:
            check(function, x.to(device), compiled=compiled)
        assert count.fallbacks == 0


def test_a_mask_with_one_value_needs_no_size(device):
    def clear(x, mask):
        x[mask] = 0
        x[:, mask[0]] = 2

    x = torch.randn(4, 6, device=device)
    with counting() as count:
        check(clear, x, x > 0)
    assert count.launches == 1

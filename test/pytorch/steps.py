"""Trains a model by `compile_step`, and its twin in eager."""

import copy
import warnings
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import nn
from torch.profiler import ProfilerActivity, profile
from torch.testing import assert_close

import cg_mlir
from eager import counting


def make_model():
    return nn.Sequential(
        nn.Linear(16, 32, bias=False), nn.BatchNorm1d(32), nn.Tanh(), nn.Linear(32, 1)
    )


def usual_step(model, optimizer, *others):
    def step(x, y):
        optimizer.zero_grad()
        for other in others:
            other.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        for other in others:
            other.step()
        return loss, norm

    return step


def _get_state(model, optimizers):
    gradients = [each.grad for each in model.parameters()]
    strides = [each.stride() for each in gradients if each is not None]
    states = [each.state_dict()["state"] for each in optimizers]
    return model.state_dict(), gradients, strides, states


@torch.enable_grad()
def train(
    device, recipe, steps=8, launches=1, compilations=None, model=None, rows=None, **tolerance
):
    """`recipe(model)` gives a step, its optimizers, and what the loop does after each step. The
    last two steps must compile nothing, and make `launches`. Gives what the loop saw."""
    model = (model or make_model()).to(device)
    twin, seen = copy.deepcopy(model), []
    (step, optimizers, between), (twin_step, twin_optimizers, twin_between) = map(
        recipe, (model, twin)
    )
    step, tolerance = (
        cg_mlir.compile_step(step, options={"strict": True}),
        tolerance or {"atol": 1e-4, "rtol": 1e-3},
    )
    with counting() as total, warnings.catch_warnings():
        warnings.filterwarnings("error", "Detected call of")
        for number in range(steps):
            x, y = (torch.randn(rows[number] if rows else 20, n, device=device) for n in (16, 1))
            is_steady = launches and number >= max(steps - 2, 1)
            watch = profile(activities=[ProfilerActivity.CPU]) if is_steady else nullcontext()
            with counting() as count, watch:
                got = step(x, y)
            assert_close(got, twin_step(x, y), **tolerance)
            if is_steady:
                assert (count.launches, count.compilations) == (launches, 0)
                assert not [each.name for each in watch.events() if "Optimizer." in each.name]
            if between:
                seen.append(between(number))
                assert_close(seen[-1], twin_between(number), **tolerance)
            assert_close(
                _get_state(model, optimizers), _get_state(twin, twin_optimizers), **tolerance
            )
    assert total.launches > 0
    assert compilations is None or total.compilations <= compilations
    return seen

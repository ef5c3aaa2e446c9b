"""`compile_step` with each optimizer: one launch, eager's weights and state, and live numbers."""

import pytest
import torch
from torch import nn, optim

from cg_mlir._torch.step.rules import RULES
from steps import train, usual_step

SETTINGS = {
    optim.SGD: [
        {},
        {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
        {"momentum": 0.8, "dampening": 0.3, "maximize": True},
        {"momentum": 0.9, "fused": True},
        {"momentum": 0.9, "nesterov": True},
    ],
    optim.Adam: [{"weight_decay": 0.1, "amsgrad": True}, {"fused": True, "maximize": True}],
    optim.AdamW: [{"betas": (0.5, 0.7), "eps": 0.1}, {"fused": True, "weight_decay": 2}],
    optim.Adamax: [{"weight_decay": 0.1}],
    optim.NAdam: [{"momentum_decay": 0.5}, {"weight_decay": 1, "decoupled_weight_decay": True}],
    optim.RAdam: [{"weight_decay": 0.1}],
    optim.Adagrad: [{"lr_decay": 0.3, "initial_accumulator_value": 0.1}, {"weight_decay": 0.1}],
    optim.Adadelta: [{"eps": 0.01, "weight_decay": 0.1}],
    optim.RMSprop: [{}, {"centered": True, "momentum": 0.5, "weight_decay": 0.1}],
    optim.Rprop: [{"step_sizes": (0.004, 0.02)}],
    optim.ASGD: [{"t0": 2.0, "lambd": 0.5, "weight_decay": 0.1}],
    optim.Adafactor: [{"weight_decay": 0.1}],
}


def test_every_rule_is_tested():
    assert {*SETTINGS, optim.Muon} == set(RULES)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        pytest.param(kind, each, id="-".join([kind.__name__, *each]))
        for kind, variants in SETTINGS.items()
        for each in variants
    ],
)
def test_optimizer_under_a_schedule(device, kind, settings):
    def recipe(model):
        optimizer = kind(model.parameters(), 0.01, **settings)
        schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        return usual_step(model, optimizer), [optimizer], lambda _: schedule.step()

    train(device, recipe, compilations=3 if "dampening" in settings else 1)


@pytest.mark.parametrize("kind", [each for each in SETTINGS if each is not optim.AdamW])
def test_gradients_are_left_as_the_foreach_forms_leave_them(device, kind):
    settings = {"momentum": 0.9, "nesterov": True} if kind is optim.SGD else {}

    def recipe(model):
        optimizer = kind(model.parameters(), 0.001, foreach=True, **settings)
        return usual_step(model, optimizer), [optimizer], None

    train(device, recipe, steps=2)


@pytest.mark.parametrize("adjustment", [None, "match_rms_adamw"])
def test_muon_beside_adamw(device, adjustment):
    def recipe(model):
        matrices, others = ([x for x in model.parameters() if x.dim() == n] for n in (2, 1))
        optimizers = [optim.Muon(matrices, 0.01, adjust_lr_fn=adjustment), optim.AdamW(others)]
        return usual_step(model, *optimizers), optimizers, None

    # Its iteration is in bfloat16.
    train(device, recipe, steps=3, compilations=1, atol=2e-3, rtol=2e-2)


def test_schedule_from_zero_that_moves_the_betas(device):
    def recipe(model):
        groups = [{"params": model[0].parameters(), "lr": 0}, {"params": model[1:].parameters()}]
        optimizer = optim.AdamW(groups, 0.0)

        def schedule(number):
            for group in optimizer.param_groups:
                group.update(lr=0.01 * number, betas=(0.9 - number / 20, 0.99))

        return usual_step(model, optimizer), [optimizer], schedule

    train(device, recipe, compilations=1)


def test_rate_that_is_a_tensor(device):
    def recipe(model):
        optimizer = optim.Adam(model.parameters(), torch.tensor(0.01), foreach=False)
        schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        return usual_step(model, optimizer), [optimizer], lambda _: schedule.step()

    train(device, recipe, compilations=1)


def test_rate_that_the_step_sets_itself(device):
    def recipe(model):
        optimizer, clock = optim.AdamW(model.parameters()), {"rate": 0.02}
        rest = usual_step(model, optimizer)

        def step(x, y):
            for group in optimizer.param_groups:
                group["lr"] = clock["rate"]
            return rest(x, y)

        return step, [optimizer], lambda number: clock.update(rate=0.02 / (number + 2))

    train(device, recipe, compilations=2)


def test_scheduler_inside_the_step(device):
    def recipe(model):
        optimizer = optim.AdamW(model.parameters())
        schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=30)
        rest = usual_step(model, optimizer)

        def step(x, y):
            results = rest(x, y)
            schedule.step()
            return results

        return step, [optimizer], None

    train(device, recipe, compilations=1)


def test_flags_and_groups_that_change(device):
    def recipe(model):
        optimizer = optim.SGD(model[0].parameters(), 0.05)

        def change(number):
            optimizer.param_groups[0].update(maximize=number == 1, momentum=0.9 * (number > 2))
            if number == 3:
                optimizer.add_param_group({"params": model[1:].parameters(), "weight_decay": 0.1})
            model.zero_grad()

        return usual_step(model, optimizer), [optimizer], change

    train(device, recipe)


class Lion(optim.Optimizer):
    def __init__(self, weights, lr):
        super().__init__(weights, {"lr": lr, "beta": 0.9})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state.update(count=0, mean=torch.zeros_like(weight))
                state["count"] += 1
                state["mean"].lerp_(weight.grad, 1 - group["beta"])
                weight.add_(state["mean"].tanh() / state["count"], alpha=-group["lr"])


def test_users_own_optimizer(device):
    def recipe(model):
        optimizer = Lion(model.parameters(), 0.5)
        schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        return usual_step(model, optimizer), [optimizer], lambda _: schedule.step()

    train(device, recipe)


class Halved(optim.SGD):
    def step(self):
        for weight in self.param_groups[0]["params"]:
            weight.grad /= 2
        return super().step()


@pytest.mark.parametrize("kind", [Halved, optim.Adam, Lion])
def test_subclasses_and_hooks_on_the_optimizer(device, kind):
    def recipe(model):
        optimizer, calls = kind(model.parameters(), 0.01), []

        def between(number):
            if number == 3:
                optimizer.register_step_post_hook(lambda *_: calls.append(0))
            return len(calls)

        return usual_step(model, optimizer), [optimizer], between

    train(device, recipe, launches=None)


def test_closure(device):
    def recipe(model):
        optimizer = optim.Adam(model.parameters(), 0.01)

        def step(x, y):
            def closure():
                optimizer.zero_grad()
                loss = nn.functional.mse_loss(model(x), y)
                loss.backward()
                return loss

            return optimizer.step(closure).detach()

        return step, [optimizer], None

    train(device, recipe, launches=None)


@pytest.mark.parametrize("settings", [{}, {"fused": True}])
@pytest.mark.parametrize("clips", [False, True])
def test_loss_scaling(device, settings, clips):
    def recipe(model):
        optimizer = optim.AdamW(model.parameters(), 0.01, **settings)
        scaler = torch.amp.GradScaler(device, 2.0**100, 2.0**20, 2.0**-40, growth_interval=2)

        def step(x, y):
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(x), y) * 1e4
            scaler.scale(loss).backward()
            if clips:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            return loss.detach()

        def between(_number):
            # Which gradients an overflow turns into NaNs depends on the order of sums.
            optimizer.zero_grad()
            return scaler.get_scale()

        return step, [optimizer], between

    scales = train(device, recipe, compilations=1)
    assert min(scales) < 2.0**100 < max(scales)


def test_scaler_that_is_off(device):
    def recipe(model):
        optimizer, scaler = optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler(enabled=False)

        def step(x, y):
            optimizer.zero_grad()
            scaler.scale(nn.functional.mse_loss(model(x), y)).backward()
            scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()

        return step, [optimizer], None

    train(device, recipe, compilations=1)

"""`compile_step` on the ways that people write a step. Python's state is never stale."""

import copy
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import cg_mlir
from cg_mlir._torch.run import launch
from eager import counting
from steps import make_model, train, usual_step


def with_sgd(write):
    """`write(model, optimizer)` gives a step, or that and what the loop does after each."""

    def recipe(model):
        optimizer = optim.SGD(model.parameters(), 0.05, momentum=0.9)
        written = write(model, optimizer)
        step, between = written if isinstance(written, tuple) else (written, None)
        return step, [optimizer], between

    return recipe


def test_loop_freezes_evaluates_and_resumes(device):
    def recipe(model):
        optimizer, saved = optim.Adam(model.parameters(), 0.01), []

        def between(number):
            model[0].requires_grad_(number not in (2, 3))
            model[1].train(number != 4)
            if number == 1:
                saved.extend(copy.deepcopy([model.state_dict(), optimizer.state_dict()]))
            if number == 6:
                model.load_state_dict(saved[0])
                optimizer.load_state_dict(saved[1])
            if number == 7:
                optimizer.state.clear()

        return usual_step(model, optimizer), [optimizer], between

    train(device, recipe, steps=11, compilations=3)


def test_counter_decides_when_to_update(device):
    def write(model, optimizer):
        seen = {"batches": 0}

        def step(x, y):
            F.mse_loss(model(x), y).backward()
            seen["batches"] += 1
            if seen["batches"] % 3 == 0:
                optimizer.step()
                optimizer.zero_grad()

        return step, lambda _: seen["batches"]

    train(device, with_sgd(write), steps=13)


@pytest.mark.parametrize("set_to_none", [True, False])
def test_micro_batches_and_a_late_zero_grad(device, set_to_none):
    def write(model, optimizer):
        def step(x, y):
            losses = [F.mse_loss(model(a), b) for a, b in zip(x.chunk(2), y.chunk(2), strict=True)]
            model.zero_grad(set_to_none=set_to_none)
            for loss in losses:
                loss.backward()
            optimizer.step()
            return sum(losses).detach()

        return step

    train(device, with_sgd(write), compilations=1 if set_to_none else 2)


def test_gradients_that_the_caller_keeps_stay_as_they_are(device):
    def write(model, optimizer):
        kept = []

        def step(x, y):
            old = model[0].weight.grad
            usual_step(model, optimizer)(x, y)
            return old

        return step, lambda _: kept.append(model[3].weight.grad) or kept

    train(device, with_sgd(write))


def test_methods_that_are_looked_up_beforehand(device):
    def write(model, optimizer):
        clear, update = optimizer.zero_grad, optimizer.step

        def step(x, y):
            clear()
            F.mse_loss(model(x), y).backward()
            update()

        return step

    train(device, with_sgd(write), compilations=1)


def test_forms_of_backward(device):
    def write(model, optimizer):
        def step(x, y):
            optimizer.zero_grad()
            result = model(x)
            result.backward(y / 20, retain_graph=True)
            result.square().mean().backward(inputs=[model[0].weight])
            optimizer.step()

        return step

    train(device, with_sgd(write), compilations=1)


def test_two_networks_that_take_turns(device):
    def recipe(model):
        maker, critic = model[:3], model[3]
        first, second = optim.Adam(maker.parameters(), 0.01), optim.RMSprop(critic.parameters())

        def step(x, y):
            made = maker(x)
            second.zero_grad()
            F.mse_loss(critic(made.detach()), y).backward()
            second.step()
            first.zero_grad()
            loss = critic(made).square().mean()
            loss.backward()
            first.step()
            return loss.detach()

        return step, [first, second], None

    train(device, recipe, compilations=1)


@pytest.mark.parametrize("place", ["forward", "between", "update", "hook"])
def test_graph_breaks(device, place):
    def write(model, optimizer):
        if place == "hook":
            model[3].weight.register_hook(lambda gradient: gradient * 2)

        def embed(x):
            return model[:3](x)

        def pause(here):
            if here == place:
                torch._dynamo.graph_break()

        def step(x, y):
            optimizer.zero_grad()
            hidden = embed(x)
            pause("forward")
            F.mse_loss(model[3](hidden.detach()), y).backward()
            pause("between")
            (model[3](hidden).square().mean() + model[3].bias.sum()).backward()
            pause("update")
            optimizer.step()

        return step

    train(device, with_sgd(write), launches=None)


@pytest.mark.parametrize("kind", ["tensor", "accumulated", "node", "module", "activation"])
def test_hooks_run(device, kind):
    def write(model, optimizer):
        held = []

        def clamp(gradient):
            return gradient.clamp(-0.001, 0.001)

        def step(x, y):
            optimizer.zero_grad()
            hidden = model[:3](x)
            if kind == "activation":
                hidden.register_hook(clamp)
            F.mse_loss(model[3](hidden), y).backward()
            optimizer.step()

        def negate(weight):
            weight.grad.neg_()

        def add_hook(number):
            if number == 2 and kind == "tensor":
                model[0].weight.register_hook(clamp)
            elif number == 2 and kind == "accumulated":
                model[0].weight.register_post_accumulate_grad_hook(negate)

        if kind == "node":
            held.append(torch.autograd.graph.get_gradient_edge(model[0].weight).node)
            held[0].register_hook(lambda *_: negate(model[0].weight))
        elif kind == "module":
            model[3].register_full_backward_hook(lambda _, given, __: (clamp(given[0]),))
        return step, lambda number: (add_hook(number), len(held))

    train(device, with_sgd(write), launches=None)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_context, x, ignored):
        return x + ignored

    @staticmethod
    def backward(_context, gradient):
        return -gradient, None


def test_custom_function_and_an_unused_parameter(device):
    def write(model, optimizer):
        def step(x, y):
            optimizer.zero_grad()
            F.mse_loss(model[3](Reversed.apply(model[0](x), model[1].bias)), y).backward()
            optimizer.step()

        return step

    train(device, with_sgd(write), compilations=1)


def test_moving_averages(device):
    def write(model, optimizer):
        own = copy.deepcopy(model).requires_grad_(False)
        averages = [
            optim.swa_utils.AveragedModel(model, multi_avg_fn=each)
            for each in (None, optim.swa_utils.get_ema_multi_avg_fn(0.7))
        ]
        rest = usual_step(model, optimizer)

        def step(x, y):
            rest(x, y)
            with torch.no_grad():
                torch._foreach_lerp_(list(own.parameters()), list(model.parameters()), 0.1)
            for average in averages:
                average.update_parameters(model)

        return step, lambda _: [each.state_dict() for each in (own, *averages)]

    train(device, with_sgd(write), compilations=1)


def test_batches_of_any_size(device):
    train(device, with_sgd(usual_step), rows=[20, 31, 12, 64, 9, 40, 33, 21], compilations=2)


class Block(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.first, self.last = nn.Linear(16, 64), nn.Linear(64, 1)
        self.layer = nn.TransformerEncoderLayer(64, 2, 96, dropout, "gelu", batch_first=True)
        self.checkpoints = False

    def forward(self, x):
        x = self.first(x).view(2, -1, 64)
        x = checkpoint(self.layer, x, use_reentrant=False) if self.checkpoints else self.layer(x)
        return self.last(x).flatten(0, 1)


@pytest.mark.parametrize("autocast", [False, True])
def test_transformer(device, autocast):
    def write(model, optimizer):
        def forward(x):
            with torch.autocast(device, torch.bfloat16, enabled=autocast):
                return model(x).float()

        forward.parameters = model.parameters
        return usual_step(forward, optimizer)

    tolerance = {"atol": 0.03, "rtol": 0.03} if autocast else {}
    train(device, with_sgd(write), steps=3, model=Block(), compilations=1, **tolerance)


@torch.enable_grad()
def test_checkpoint_repeats_its_dropout(device):
    model, x, gradients = Block(0.3).to(device), torch.randn(20, 16, device=device), []

    def step():
        model.zero_grad()
        model(x).square().sum().backward()

    for model.checkpoints in (False, True):
        torch.manual_seed(1)
        cg_mlir.compile_step(step, options={"strict": True})()
        gradients.append([each.grad for each in model.parameters()])
    assert gradients[1][0].abs().sum() > 0
    assert_close(*gradients, atol=1e-4, rtol=1e-3)


@torch.enable_grad()
def test_checkpoints_save_memory(device):
    layers = nn.Sequential(
        *(nn.Sequential(nn.Linear(32, 512), nn.GELU(), nn.Linear(512, 32)) for _ in range(8))
    )
    x, pools = torch.randn(16384, 32, device=device), []
    layers.to(device)

    def step(saves):
        layers.zero_grad()
        hidden = x
        for layer in layers:
            hidden = checkpoint(layer, hidden, use_reentrant=False) if saves else layer(hidden)
        hidden.square().sum().backward()

    for saves in (False, True):
        (plan,) = cg_mlir.explain(cg_mlir.compile_step(step), saves).plans
        pools.append(plan.pool_size)
    assert pools[1] < pools[0] / 3


@torch.enable_grad()
def test_head_of_a_language_model_keeps_one_copy_of_its_logits(device):
    head, twin = (nn.Linear(16, 8200, bias=False, device=device) for _ in range(2))
    twin.load_state_dict(head.state_dict())
    x, labels = torch.randn(4, 520, 16, device=device), torch.randint(8200, (4, 520), device=device)

    def step(head):
        F.cross_entropy(head(x).flatten(0, 1), labels.flatten()).backward()

    (plan,) = cg_mlir.explain(cg_mlir.compile_step(step), head).plans
    assert plan.pool_size < 1.5 * 4 * 2080 * 8200
    cg_mlir.compile_step(step, options={"strict": True})(head)
    step(twin)
    assert_close(head.weight.grad, twin.weight.grad)


@torch.enable_grad()
def test_loss_that_is_returned_has_a_freed_history(device):
    model = make_model().to(device)
    step = cg_mlir.compile_step(usual_step(model, optim.SGD(model.parameters())))
    loss, _ = step(torch.randn(8, 16, device=device), torch.randn(8, 1, device=device))
    assert loss.requires_grad
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


@torch.enable_grad()
def test_second_backward_is_eagers_error(device):
    weight = torch.randn(4, device=device, requires_grad=True)

    @cg_mlir.compile_step(options={"tune": False})
    def step():
        loss = weight.exp().sum()
        loss.backward()
        loss.backward()

    with pytest.raises(RuntimeError, match="a second time"):
        step()


@torch.enable_grad()
def test_explain_names_what_splits_a_step_and_changes_nothing(device):
    model = make_model().to(device)
    optimizer = optim.Adam(model.parameters())
    step = cg_mlir.compile_step(usual_step(model, optimizer))
    batch, before = (
        [torch.randn(8, n, device=device) for n in (16, 1)],
        copy.deepcopy(model.state_dict()),
    )
    report = cg_mlir.explain(step, *batch)
    assert (len(report.plans), report.splits) == (1, [])
    model[0].weight.register_hook(torch.neg)
    assert "a parameter has a hook on its gradient" in cg_mlir.explain(step, *batch).splits[0].what
    assert_close(model.state_dict(), before)
    assert not optimizer.state
    assert model[0].weight.grad is None


@torch.enable_grad()
def test_step_keeps_nothing_alive_and_other_functions_are_as_before(device):
    model = make_model().to(device)
    optimizer, batch = (
        optim.Adam(model.parameters()),
        [torch.randn(8, n, device=device) for n in (16, 1)],
    )
    plain = usual_step(model, optimizer)
    cg_mlir.compile_step(plain)(*batch)
    with counting() as count:
        torch.compile(plain, backend="cg")(*batch)
    assert count.launches > 1
    torch.compiler.reset()
    optimizer = optim.Adam(model.parameters())
    cg_mlir.compile_step(usual_step(model, optimizer))(*batch)
    held = [weakref.ref(x) for x in (optimizer, optimizer.state[model[0].weight]["exp_avg"])]
    del optimizer
    gc.collect()
    assert [each() for each in held] == [None, None]


def test_bad_arguments():
    with pytest.raises(TypeError, match="needs a function, and got a int"):
        cg_mlir.compile_step(3)
    with pytest.raises(ValueError, match="no option 'fast'"):
        cg_mlir.compile_step(print, options={"fast": True})


@torch.enable_grad()
def test_gradients_that_are_allocated_ahead(cuda, monkeypatch):
    """They stay apart from those that the loop keeps, and a loss that always moves does not have
    their nodes patched."""
    programs, load = [], launch.Program
    monkeypatch.setattr(launch, "Program", lambda *x: programs.append(load(*x)) or programs[-1])
    layers = [x for _ in range(40) for x in (nn.Linear(16, 16), nn.LayerNorm(16))]
    model = nn.Sequential(*layers, nn.Linear(16, 8192), nn.Linear(8192, 1)).to(cuda).double()
    models = model, copy.deepcopy(model)
    step, eager = (usual_step(each, optim.SGD(each.parameters(), 1e-4)) for each in models)
    step = cg_mlir.compile_step(step, options={"strict": True, "tune": False})
    x, y = (torch.randn(20, n, device=cuda).double() for n in (16, 1))
    kept, wanted = [], []
    for number in range(20):
        before = programs[0].stats.patches if programs else 0
        for results, run, each in zip((kept, wanted), (step, eager), models, strict=True):
            results.append(run(x, y)[0].detach())
            if number < 3:
                results += [weight.grad for weight in each.parameters()]
    assert programs[0].stats.patches - before <= 3
    assert_close(kept, wanted)
    assert_close(*([weight.grad for weight in each.parameters()] for each in models))

"""What the forward graph saves: one slab, or ordinary tensors where hooks would see them."""

import contextlib
import copy
import warnings

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from eager import strict


@pytest.fixture(autouse=True)
def with_gradients(reproducible):
    with torch.enable_grad():
        yield


class Block(nn.Module):
    def __init__(self, middle=lambda x: x):
        super().__init__()
        self.first, self.second = nn.Conv2d(4, 8, 3, padding=1), nn.Conv2d(8, 8, 3)
        self.norm, self.head, self.middle = nn.BatchNorm2d(8), nn.Linear(12, 6), middle

    def forward(self, x):
        x = self.second(self.middle(self.norm(self.first(x)).relu()))
        a, b = self.head(x.flatten(2).transpose(0, 1)).chunk(2, -1)
        return (a @ b.mT).tanh()


def compare(model, compile_model, device, context=contextlib.nullcontext):
    model, x = model.to(device), torch.randn(2, 4, 5, 6, device=device)
    reference = copy.deepcopy(model).double()
    with context():
        result = compile_model(model)(x)
    result.sum().backward()
    reference(x.double()).sum().backward()
    got, want = (
        torch.cat([p.grad.flatten() for p in each.parameters()]) for each in (model, reference)
    )
    # On a GPU, convolutions use TF32.
    assert (got - want).norm() / want.norm() < (1e-5 if device == "cpu" else 1e-2)


def test_activations_are_one_saved_tensor(device):
    model, x = Block().to(device), torch.randn(2, 4, 5, 6, device=device)
    result = strict(model)(x)
    saved = result.grad_fn.saved_tensors
    storages = {each.untyped_storage().data_ptr() for each in model.parameters()}
    others = [each for each in saved if each.untyped_storage().data_ptr() not in storages]
    # The input and the result are the caller's.
    assert sorted(each.dim() for each in others) == [1, 3, 4]


@pytest.mark.parametrize("is_warm", [False, True])
def test_hooks_may_convert_what_is_saved(is_warm, device):
    def pack(tensor):
        assert tensor.dtype in (torch.float32, torch.bool)
        return tensor.double().contiguous(), tensor.dtype

    model = Block().to(device)
    if is_warm:
        strict(model)(torch.randn(2, 4, 5, 6, device=device))
    hooks = torch.autograd.graph.saved_tensors_hooks(pack, lambda pair: pair[0].to(pair[1]))
    compare(model, strict, device, lambda: hooks)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_sees_several_lengths_before_one_backward(is_reentrant, device):
    def function(x, scale):
        return (x @ x.mT * scale).softmax(1)[[0, -1]].square().sum()

    compiled = torch.compile(function, backend="cg")
    inputs = [torch.randn(rows, 8, device=device, requires_grad=True) for rows in (3, 5, 7, 5, 5)]
    for _ in range(3):
        losses = [checkpoint(compiled, x, 1 / len(x), use_reentrant=is_reentrant) for x in inputs]
        sum(losses).backward()
    want = torch.autograd.grad(3 * sum(function(x, 1 / len(x)) for x in inputs), inputs)
    torch.testing.assert_close([x.grad for x in inputs], want, rtol=1e-4, atol=1e-4)


def test_hooks_may_transpose_what_is_saved(device):
    def transpose(x):
        return x.permute([*reversed(range(x.dim()))])

    hooks = torch.autograd.graph.saved_tensors_hooks(lambda x: transpose(x).contiguous(), transpose)
    compare(Block(), strict, device, lambda: hooks)


def test_activations_can_be_offloaded(device):
    compare(Block(), strict, device, torch.autograd.graph.save_on_cpu)


def test_pytorch_runs_ops_between_its_writers_and_readers(device):
    with warnings.catch_warnings(action="ignore"):
        model = Block(
            lambda x: (
                (x + torch.arange(6, device=x.device) * 10).sort(-1, True).values.cummax(2).values
                / 50
            )
        )
        compare(model, lambda model: torch.compile(model, backend="cg"), device)


def test_changing_a_saved_result_is_still_an_error(device):
    result = strict(lambda x: (x @ x).exp())(torch.randn(3, 3, device=device, requires_grad=True))
    result.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_tied_embedding(device):
    def function(table, tokens):
        return (
            nn.functional.linear(nn.functional.embedding(tokens, table).sin(), table).square().sum()
        )

    table = torch.randn(30, 16, device=device, requires_grad=True)
    tokens = torch.randint(30, (4, 10), device=device)
    got, want = (
        torch.autograd.grad(each(table, tokens), table) for each in (strict(function), function)
    )
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-3)


def make_wide_model(device):
    """Its activations are large enough to lend their memory, and its last to be overwritten."""
    layers = [x for _ in range(5) for x in (nn.Linear(8, 8), nn.Tanh())]
    return nn.Sequential(*layers, nn.Linear(8, 16)).to(device), torch.randn(5 << 18, 8).to(device)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_the_last_backward_pass_reuses_what_is_saved(is_dynamic, device):
    model, x = make_wide_model(device)
    labels = torch.randint(16, (len(x),), device=device)

    def get_loss(model, x):
        return nn.functional.cross_entropy(model(x), labels)

    reference = copy.deepcopy(model).double()
    wanted = torch.autograd.grad(get_loss(reference, x.double()), list(reference.parameters()))
    loss = torch.compile(get_loss, backend="cg", dynamic=is_dynamic, options={"strict": True})(
        model, x
    )
    slab = max(loss.grad_fn.saved_tensors, key=lambda each: each.nbytes)
    before = slab.clone()
    for retains in (True, True, False):
        got = torch.autograd.grad(loss, list(model.parameters()), retain_graph=retains)
        assert torch.equal(slab, before) == retains
        for ours, exact in zip(got, wanted, strict=True):
            assert (ours - exact).norm() < 1e-4 * exact.norm()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()

"""What autograd promises around a compiled call: no gradient is lost, misread or out of date."""

import contextlib
import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

import cg_mlir
from eager import counting, strict


@pytest.fixture(autouse=True)
def with_gradients(reproducible):
    with torch.enable_grad():
        yield


def compare(observe, function, compiled=None, **tolerance):
    """`observe` takes a function, and gives what it sees of it."""
    seen = []
    for each in (compiled or strict(function), function):
        torch.manual_seed(0)
        seen.append(observe(each))
    assert_close(*seen, **tolerance)


def leaf(*shape, device):
    return torch.randn(shape, device=device, requires_grad=True)


def assign_rows(text, image):
    text[1:3] = image


def assign_by_mask(text, image):
    text[text[:, 0].detach() > -9] = image[0]


def overwrite_with_a_number(text, image):
    image[0] = 0.0


def add_to_a_list(text, image):
    torch._foreach_add_([text[:2]], [image])


@pytest.mark.parametrize(
    "write", [assign_rows, assign_by_mask, overwrite_with_a_number, add_to_a_list]
)
def test_a_write_is_the_only_differentiable_op(write, device):
    def observe(function):
        projector, text = leaf(2, 3, device=device), torch.randn(4, 3, device=device)
        image = projector * 2
        function(text, image)
        return text, torch.autograd.grad(text.square().sum() + image.sum(), projector)

    compare(observe, write)


def test_gradients_that_dynamo_cannot_see_are_left_to_pytorch(device):
    @torch.compiler.allow_in_graph
    def store(target, value):
        target.copy_(value)
        return value.detach()

    def observe(function):
        w, target = leaf(3, device=device), torch.zeros(3, device=device)
        function(target, w * 2)
        return torch.autograd.grad(target.sum(), w)

    def function(target, value):
        return store(target, value) + 1

    with pytest.warns(cg_mlir.FallbackWarning, match="records gradients"):
        compare(observe, function, torch.compile(function, backend="cg"))


@pytest.mark.parametrize("where", ["inside", "after", "through_data"])
def test_a_buffer_changes_between_the_passes(where, device):
    def scale(x, moment):
        y = x * moment.rsqrt()
        if where == "inside":
            moment.add_(3)
        return y

    def observe(function):
        x, moment, total = leaf(5, device=device), torch.ones(5, device=device), 0
        for _ in range(2):
            total = total + function(x, moment).sum()
            if where != "inside":
                (moment if where == "after" else moment.data).add_(3)
        return moment, torch.autograd.grad(total, x)

    compare(observe, scale)


def test_an_activation_is_updated_in_place(device):
    def observe(function):
        x, w = leaf(3, device=device), leaf(3, device=device)
        return torch.autograd.grad(function(x + 1, w), (x, w))

    compare(observe, lambda hidden, w: hidden.mul_(w).sin().sum())


def negate_lazily(y):
    return (torch.complex(y.cos(), y).conj() * (1 + 2j)).real


LAZY_GRADIENTS = {
    "negative": lambda y: torch.complex(torch.ones_like(y), y).conj().mul(2 + 1j).real,
    "mixed": negate_lazily,
    "zero": torch.sgn,
}


@pytest.mark.parametrize("name", LAZY_GRADIENTS)
def test_a_gradient_is_lazy_on_a_later_call(name, device):
    def observe(function):
        x = leaf(4, device=device)
        return [
            torch.autograd.grad(finish(function(x)).sum(), x)
            for finish in (torch.cos, LAZY_GRADIENTS[name])
        ]

    compare(observe, lambda x: x.sin().sum())


def test_a_gradient_is_lazily_conjugate(device):
    def observe(function):
        x = leaf(4, device=device)
        return [
            torch.autograd.grad((finish(function(x)) * (2 + 1j)).real.sum(), x)
            for finish in (torch.clone, torch.conj)
        ]

    def function(x):
        return torch.complex(x.sin(), x * x)

    compare(observe, function)


@pytest.mark.parametrize("needs_gradients", [False, True])
def test_forward_mode_begins_after_the_first_call(needs_gradients, device):
    def observe(function):
        x = torch.randn(3, device=device, requires_grad=needs_gradients)
        first = function(x)
        with forward_ad.dual_level():
            dual = tuple(forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))))
        with counting() as gained:
            return first, dual, function(x), gained.fallbacks

    def function(x):
        return x.sin() * x

    # cg's guard has Dynamo trace again, and newer releases then skip the frame themselves.
    reaches_cg = not needs_gradients or torch.__version__ < "2.12"
    warning = pytest.warns(cg_mlir.FallbackWarning, match="forward-mode")
    with warning if reaches_cg else contextlib.nullcontext():
        compare(observe, function, torch.compile(function, backend="cg"))


def test_batched_gradients_repeat_the_masks_of_dropout(device):
    x = (torch.rand(40, device=device) + 1).requires_grad_()
    y = torch.compile(lambda x: F.dropout(x, 0.5) * x, backend="cg")(x)
    with pytest.warns(cg_mlir.FallbackWarning, match="batched"):
        (rows,) = torch.autograd.grad(y, x, torch.eye(40, device=device), is_grads_batched=True)
    assert_close(rows, (2 * y / x).diag())


def test_autocast_is_off_for_the_gradients_of_its_exceptions(device):
    def function(x, w):
        with torch.autocast(device, enabled=False):
            return x @ w

    def observe(function):
        x, w = leaf(4, 8, device=device), leaf(8, 8, device=device)
        with torch.autocast(device, torch.bfloat16):
            y = function(x, w)
        return torch.autograd.grad(y.sin().sum(), (x, w))

    compare(observe, function)


def test_a_function_updates_its_own_result(device):
    class Shifted(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return (x * 2).add_(1)

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 7

    x = leaf(3, device=device)
    strict(lambda x: Shifted.apply(x))(x).sum().backward()
    assert x.grad.tolist() == [7] * 3


def test_the_gradient_of_a_sum_is_scattered(device):
    def observe(function):
        x, y = leaf(4, 4, device=device), leaf(4, device=device)
        return torch.autograd.grad(function(x, y), (x, y))

    compare(
        observe,
        lambda x, y: (
            x.select_scatter(y, 0, 1).sum()
            + x.diagonal_scatter(y).sum()
            + x.slice_scatter(y[None], 0, 2, 3).sum()
        ),
    )


def test_many_pieces_of_a_gradient_are_zero(device):
    x = leaf(30, 4, device=device)
    strict(lambda x: x.unbind(0)[1] * 3)(x).sum().backward()
    assert x.grad.sum(1).tolist() == [0, 12] + [0] * 28


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i: x[i],
        lambda x, i: x.index_select(0, i),
        lambda x, i: x.gather(0, i[:, None].expand(-1, 8)),
    ],
)
def test_a_half_row_is_read_many_times(pick, dtype, device):
    x = torch.ones(3, 8, dtype=dtype, device=device, requires_grad=True)
    strict(pick)(x, torch.ones(4096, dtype=torch.long, device=device)).float().sum().backward()
    assert x.grad[:, 0].tolist() == [0, 4096, 0]


def test_jagged_batches_share_their_plans(device):
    def loss(x, w):
        return F.linear(x, w).sin().values().sum()

    compiled, w = strict(loss), leaf(4, 4, device=device)
    with counting() as gained:
        for lengths in [(2, 5), (5, 2)]:
            rows = [torch.randn(length, 4, device=device) for length in lengths]
            x = torch.nested.nested_tensor(rows, layout=torch.jagged)
            assert_close(*(torch.autograd.grad(each(x, w), w) for each in (compiled, loss)))
    assert gained.compilations == 2


@pytest.mark.filterwarnings("ignore::cg_mlir.FallbackWarning")
def test_an_lstm_trains(device):
    model = nn.LSTM(4, 5).to(device)
    reference, x = copy.deepcopy(model), torch.randn(3, 2, 4, device=device)
    reference.flatten_parameters()
    with (
        torch._dynamo.config.patch(allow_rnn=True),
        torch.backends.cudnn.flags(True, allow_tf32=False),
    ):
        for each in (torch.compile(lambda x: model(x), backend="cg"), reference):
            each(x)[0].square().sum().backward()
    assert_close(*([each.grad for each in one.parameters()] for one in (model, reference)))

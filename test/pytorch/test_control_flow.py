"""`torch.cond` and `torch.while_loop`, which the device decides inside the one graph."""

import pytest
import torch
import torch.nn.functional as F

import cg_mlir
from eager import check, counting, stall, strict


def check_all(function, *calls, **tolerance):
    """Each call is one launch of the one plan."""
    compiled = strict(function)
    with counting() as gained:
        for arguments in calls:
            check(function, *arguments, compiled=compiled, **tolerance)
    assert (gained.launches, gained.compilations) == (len(calls), 1)


def test_cond_takes_either_branch(device):
    def function(x, w):
        y, z = torch.cond(
            x.sum() > 0, lambda x: (x @ w.T, x.sin()), lambda x: (x * 2, -x), (x + 1,)
        )
        return y.softmax(1) + z

    x, w = torch.rand(2, 12, 12, device=device)
    check_all(function, (x, w), (-x, w), (x + 1, w.clone()))


def test_branch_that_is_not_taken_fails_no_check(device):
    def function(x, i):
        return torch.cond(i.max() < len(x), lambda: x[i], lambda: x[:2] * 0)

    x = torch.randn(5, device=device)
    check_all(function, *[(x, torch.tensor(i, device=device)) for i in ([4, 0], [99, 0])])


@pytest.mark.parametrize("strided", [False, True])
def test_loop_runs_any_number_of_trips(device, strided):
    def function(n, a, b):
        def step(i, a, b):
            return i + 1, b.T.contiguous(), (a + b) % 1000

        return torch.while_loop(lambda i, *_: i < n, step, (torch.zeros_like(n), a.contiguous(), b))

    a = torch.randint(99, (6, 12), device=device)
    a, b = a[:, ::2] if strided else a[:, :6].clone(), a[:, 6:].contiguous()
    check_all(function, *[(torch.tensor(n, device=device), a, b) for n in (0, 1, 7)])


def test_greedy_decoding_with_nested_control(device):
    def function(table, weight, first):
        def step(i, token, tokens):
            logits = F.layer_norm(table[token], [16]) @ weight
            token = torch.cond(i % 3 == 2, lambda: logits.argmin(1), lambda: logits.argmax(1))
            return i + 1, token, tokens.index_copy(0, i[None], token)

        start = first.new_zeros(()), first, first.new_zeros(12)
        return torch.while_loop(lambda i, token, _: (i < 12) & (token[0] != 0), step, start)

    table, weight = torch.randn(30, 16, device=device), torch.randn(16, 30, device=device)
    check_all(function, *[(table, weight, torch.tensor([n], device=device)) for n in (0, 3, 17)])


def test_each_trip_draws_other_numbers_and_a_seed_repeats_them(device):
    def function(rows):
        def fill(i, rows):
            def draw_half(j, row):
                return j + 1, torch.cat([row[500:], torch.rand(500, device=device)])

            _, row = torch.while_loop(lambda j, _: j < 2, draw_half, (i * 0, rows[0].clone()))
            return i + 1, rows.index_copy(0, i[None], row[None])

        first = rows.new_zeros((), dtype=torch.int64)
        return torch.while_loop(lambda i, _: i < 4, fill, (first, rows))[1]

    compiled, results = strict(function), []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        results.append(compiled(torch.zeros(4, 1000, device=device)).view(8, 500))
    assert (torch.cat(results[:2]).corrcoef().cpu() - torch.eye(16)).abs().max() < 0.2
    assert torch.equal(results[0], results[2])


def test_autocast_reaches_into_a_body(device):
    def function(x):
        with torch.autocast(device, torch.bfloat16):
            return torch.cond(x.sum() > 0, lambda: x @ x, lambda: x @ x @ x)

    x = torch.rand(8, 8, device=device)
    check_all(function, (x,), (-x,))


def test_gradients_of_cond(device):
    def function(x, w):
        return torch.cond(x.sum() > 0, lambda: (x @ w).tanh(), lambda: x * w.sin()).square().sum()

    compiled = strict(function)
    for sign in (1, -1):
        inputs = [(sign * torch.rand(4, 4, device=device)).requires_grad_() for _ in range(2)]
        with torch.enable_grad():
            got, want = (torch.autograd.grad(f(*inputs), inputs) for f in (compiled, function))
        torch.testing.assert_close(got, want)


def test_condition_on_a_size_is_decided_when_compiling(device):
    def function(x):
        return torch.cond(x.shape[0] > 4, torch.sin, torch.cos, (x,))

    compiled = strict(function)
    for size in (3, 5, 2):
        check(function, torch.randn(size, device=device), compiled=compiled)


def test_body_with_an_op_that_cg_lacks_runs_in_pytorch(device):
    def function(x):
        return torch.cond(x.sum() > 0, lambda: torch.linalg.inv(x).contiguous(), lambda: x + 1) * 2

    x = torch.eye(3, device=device) * 2
    with pytest.warns(cg_mlir.FallbackWarning, match=r"cond at .* it holds aten.linalg_inv_ex"):
        check(function, x, compiled=torch.compile(function, backend="cg"))


def test_condition_from_the_cpu(cuda):
    def function(flag, x):
        return torch.cond(flag, torch.sin, torch.cos, (x,))

    check_all(function, *[(torch.tensor(f), torch.randn(9, device=cuda)) for f in (True, False)])


def test_loop_reads_nothing_back_and_joins_a_capture(cuda):
    def function(x):
        return torch.while_loop(lambda x: x.sum() < 1000, lambda x: (x * 2,), (x,))[0]

    compiled, x = strict(function), torch.ones(8, device=cuda)
    compiled(x)
    stall()
    with counting() as gained:
        compiled(x)
    assert gained.launches == 1
    assert not torch.cuda.current_stream().query()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = compiled(x)
    for start in (1, 100):
        x.fill_(start)
        graph.replay()
        torch.testing.assert_close(result, function(x))

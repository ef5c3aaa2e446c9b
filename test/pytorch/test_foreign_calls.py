"""Ops that PyTorch runs for cg: recorded inside a graph, or between two."""

import itertools
import warnings

import pytest
import torch
from torch.testing import assert_close

import cg_mlir
from eager import check, check_one_launch, counting, normal, strict

_numbers = itertools.count()


def define(body, mutates=(), is_vouched=True, **options):
    """An op from a tensor to one like it."""
    op = torch.library.custom_op(
        f"cg_test::foreign_{next(_numbers)}",
        body,
        mutates_args=mutates,
        schema=f"(Tensor{'(a!)' * bool(mutates)} x) -> Tensor",
        **options,
    )
    op.register_fake(torch.empty_like)
    return cg_mlir.mark_capturable(op) if is_vouched else op


def lenient(function):
    return torch.compile(function, backend="cg", fullgraph=True)


@pytest.mark.parametrize("shape", [(8, 100), (2048, 3000)])
def test_a_vouched_op_with_temporaries(device, shape):
    smooth = define(lambda x: (x.roll(1, 1) + x.roll(-1, 1)) / 4 + x)
    check_one_launch(
        lambda x: (smooth(smooth(x.sin()).t().relu()).sum(0), smooth(x)), normal(device, shape)
    )


@pytest.mark.parametrize("is_vouched", [False, True])
@pytest.mark.filterwarnings("ignore::cg_mlir.FallbackWarning")
def test_writes_to_arguments_views_and_temporaries(device, is_vouched):
    bump = define(lambda x: x.add_(1) * 2, {"x"}, is_vouched)

    def function(x, y):
        old, temporary = x * 3, y.exp()
        doubled = bump(x[:, 1]).sum() + bump(temporary)
        y.mul_(2)
        return old + x, doubled + bump(y), temporary

    compiled = lenient(function)
    for _ in range(6):
        check(function, *normal(device, (5, 4), (7,))(), compiled=compiled)


def test_a_vouched_op_and_its_gradient(device):
    slope, sine = define(lambda x: x.cos()), define(lambda x: x.sin())
    sine.register_autograd(
        lambda context, gradient: gradient * slope(*context.saved_tensors),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    compiled = strict(lambda x: sine(x * 2).sum())
    for _ in range(6):
        x = torch.randn(300, device=device, requires_grad=True)
        with torch.enable_grad(), counting() as count:
            compiled(x).backward()
        assert_close(x.grad, 2 * (2 * x).cos())
    assert (count.launches, count.fallbacks) == (2, 0)


def test_the_warning_tells_how_to_vouch(device):
    op = define(torch.neg, is_vouched=False)
    advice = rf"cg_mlir.mark_capturable\(torch.ops.{op._opoverload}\)"
    with pytest.warns(cg_mlir.FallbackWarning, match=advice):
        assert lenient(lambda x: op(x) + 1)(torch.ones(1, device=device)).item() == 0


def test_the_unsafe_tag_overrules_the_user(device):
    op = define(torch.neg, tags=[torch.Tag.cudagraph_unsafe])
    with pytest.raises(cg_mlir.UnsupportedError, match="cudagraph_unsafe"):
        strict(lambda x: op(x) + 1)(torch.ones(1, device=device))


def test_only_operators_can_be_vouched_for():
    with pytest.raises(TypeError, match="takes an operator"):
        cg_mlir.mark_capturable(torch.sin)


@pytest.mark.filterwarnings("ignore::cg_mlir.FallbackWarning")
def test_an_op_between_graphs_runs_once_and_may_keep_its_argument(device):
    seen = []
    op = define(lambda x: seen.append(x) or x * len(seen), is_vouched=False)
    compiled = lenient(lambda x: op(x + 1) + 1)
    results = [compiled(torch.full((64,), float(n), device=device))[0].item() for n in range(8)]
    assert results == [n * n + 1 for n in range(1, 9)]
    assert [each[0].item() for each in seen] == [*range(1, 9)]


@pytest.mark.filterwarnings("ignore::cg_mlir.FallbackWarning")
def test_an_ops_error_is_raised_as_it_is_and_earlier_updates_stay(device):
    def fail(x):
        if x[0] > 1:
            raise KeyError("too large")
        return -x

    op = define(fail, is_vouched=False)

    def function(count):
        result = op(count.add_(1) * 1)
        count.mul_(3)
        return result

    compiled, count = lenient(function), torch.zeros(4, device=device)
    assert compiled(count).tolist() == [-1] * 4
    with pytest.raises(KeyError, match="too large"):
        compiled(count)
    assert count.tolist() == [4] * 4


def test_a_wrong_fake_implementation_is_named(device):
    op = define(lambda x: x[1:].clone())
    with pytest.raises(cg_mlir.Error, match=r"test_foreign_calls.py:\d+: .*fake implementation"):
        strict(lambda x: op(x) + 1)(torch.ones(4, device=device))


@pytest.mark.parametrize("is_vouched", [False, True])
@pytest.mark.filterwarnings("ignore::cg_mlir.FallbackWarning")
def test_an_op_may_call_a_compiled_function(device, is_vouched):
    inner = strict(lambda x: x.exp().cumsum(0).sqrt())
    inner(torch.zeros(500, device=device))
    op = define(lambda x: inner(x), is_vouched=is_vouched)

    def function(x):
        held = x.sin().cumsum(0)
        return op(held / 500) + held.flip(0)

    compiled = lenient(function)
    for _ in range(6):
        check(function, torch.randn(500, device=device), compiled=compiled, atol=1e-3, rtol=1e-4)


def strays(x):
    y = x.clone()
    with torch.cuda.stream(torch.cuda.default_stream()):
        return y.add_(1)


_kept = []
FAULTY = {
    "waits": (lambda x: x + x.max().item(), "recording it failed"),
    "strays": (strays, "cannot be recorded"),
    "keeps": (lambda x: _kept.append(x * 2) or _kept[-1] + 1, "keeps a tensor"),
    "uploads": (lambda x: x + torch.ones(1).pin_memory().cuda(non_blocking=True), "host memory"),
}


@pytest.mark.parametrize("fault", FAULTY)
def test_a_wrongly_vouched_op_is_noticed(cuda, fault):
    body, reason = FAULTY[fault]
    op = define(body)
    compiled = lenient(lambda x: op(x.exp()) * 2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for step in range(8):
            x = torch.randn(5000, device=cuda) * step
            with counting() as count:
                result = compiled(x)
            assert_close(result, body(x.exp()) * 2)
    (warning,) = (each for each in caught if each.category is cg_mlir.FallbackWarning)
    assert reason in str(warning.message)
    assert (count.launches, count.fallbacks) == (2, 1)


def test_a_vouched_op_that_draws_stays_seeded(device):
    op = define(torch.rand_like)
    compiled, x = lenient(lambda x: op(x + 1) * 2), torch.zeros(50, device=device)
    with warnings.catch_warnings(action="ignore", category=cg_mlir.FallbackWarning):
        torch.manual_seed(1)
        got = [compiled(x) for _ in range(8)]
    torch.manual_seed(1)
    assert_close(got, [torch.rand_like(x) * 2 for _ in range(8)])


@pytest.mark.parametrize("is_warm", [False, True])
def test_inside_the_users_graph(cuda, is_warm):
    op = define(lambda x: x.roll(1) * 2)

    def function(x):
        return torch.fft.rfft(op(x.sin())).abs()

    compiled, x = strict(function), torch.zeros(256, device=cuda)
    for _ in range(6 if is_warm else 1):
        compiled(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = compiled(x)
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert_close(result, function(x), atol=1e-3, rtol=1e-3)


def test_explain_lists_recorded_calls():
    vouched, other = define(torch.neg), define(torch.neg, is_vouched=False)
    report = cg_mlir.explain(lambda x: vouched(x.sin()) + 1, torch.ones(4))
    assert report.is_one_graph
    (note,) = report.recorded
    assert (note.what, note.source.rpartition(":")[0]) == (str(vouched._opoverload), __file__)
    assert "Recorded calls" in str(report)
    assert note.what in report._repr_html_()
    (note,) = cg_mlir.explain(lambda x: other(x.sin()) + 1, torch.ones(4)).fallbacks
    assert "mark_capturable" in note.way_out


def test_export_names_the_op_that_needs_pytorch(tmp_path):
    def function(x):
        return torch.fft.rfft(x).abs()

    place = f"test_foreign_calls.py:{function.__code__.co_firstlineno + 1}"
    with pytest.raises(cg_mlir.UnsupportedError, match=f"{place}: .*_fft_r2c.*cannot call PyTorch"):
        cg_mlir.export(function, (torch.ones(8),), tmp_path / "plan.cg")
    assert not [*tmp_path.iterdir()]


def test_debug_runs_each_call(device):
    op = define(lambda x: x.roll(1))

    def function(x):
        return op(x.sin()) + x

    compiled = strict(function, debug=True)
    for _ in range(4):
        check(function, torch.randn(9, device=device), compiled=compiled)


@torch.library.custom_op("cg_test::many", mutates_args={"total"})
def many(
    parts: list[torch.Tensor], bias: torch.Tensor | None, total: torch.Tensor, sizes: list[int]
) -> list[torch.Tensor]:
    total += parts[0].sum()
    joined = torch.cat(parts) if bias is None else torch.cat(parts) + bias
    return [each.clone() for each in joined.split(sizes)]


many.register_fake(lambda parts, bias, total, sizes: [total.new_empty(each) for each in sizes])
cg_mlir.mark_capturable(many)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_lists_options_and_empty_tensors(device, mode):
    def function(x, total):
        first, empty, _ = many([x, x[1:], x[:0]], None, total, [4, 0, 7])
        return many([first.exp(), empty], total * 1, total, [1, 3]), empty, total * 2

    with mode():
        check_one_launch(function, normal(device, (6,), ()))


def test_an_op_that_forks_and_joins_a_stream(cuda):
    side = torch.cuda.Stream()

    def body(x):
        y = torch.empty_like(x)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.sin(x, out=y)
        z = x.cos()
        torch.cuda.current_stream().wait_stream(side)
        return y + z

    op = define(body)
    check_one_launch(lambda x: op(x * 2) + 1, normal(cuda, (100_000,)))


def test_an_op_sees_autocast(device):
    op = define(lambda x: (x @ x).float())

    def function(x):
        with torch.autocast(device, torch.bfloat16):
            y = op(x * 2)
        return y, op(x * 2)

    check_one_launch(function, normal(device, (64, 64)))


def test_ops_on_side_streams(cuda):
    op, side = define(lambda x: x.roll(1) * 2), torch.cuda.Stream()

    def function(x):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            y = op(x.sin()).exp()
        z = op(x.cos())
        torch.cuda.current_stream().wait_stream(side)
        return y + z

    check_one_launch(function, normal(cuda, (100_000,)))

"""What cg lacks runs in PyTorch between graphs, and bad options are named."""

import subprocess
import sys
import warnings

import pytest
import torch
from torch.testing import assert_close

import cg_mlir
from cg_mlir._torch.run import builder
from eager import check, counting, strict


@torch.library.custom_op("cg_test::scaled", mutates_args=())
def scaled(x: torch.Tensor, factor: float) -> torch.Tensor:
    # The fake implementation below promises other strides.
    return (x * factor).t().contiguous().t()


@scaled.register_fake
def _(x, factor):
    return x.new_empty(x.shape)


@torch.library.custom_op("cg_test::bump", mutates_args=("x",))
def bump(x: torch.Tensor) -> None:
    x.add_(1)


def with_custom_op(x):
    return scaled(x.sin(), 3.0).cos().contiguous()


LINE = with_custom_op.__code__.co_firstlineno + 1


def test_a_custom_op_runs_between_graphs_with_one_warning(device):
    compiled = torch.compile(with_custom_op, backend="cg", dynamic=False)
    with warnings.catch_warnings(record=True) as caught, counting() as count:
        warnings.simplefilter("always")
        for rows in (3, 3, 4, 5):
            check(with_custom_op, torch.randn(rows, 6, device=device), compiled=compiled)
    (warning,) = (each for each in caught if each.category is cg_mlir.FallbackWarning)
    assert f"cg_test.scaled.default at {__file__}:{LINE} " in str(warning.message)
    assert (warning.filename, warning.lineno) == (__file__, LINE)
    assert (count.launches, count.fallbacks) == (8, 4)


def test_strict_names_the_op_and_runs_nothing(device):
    def function(x):
        return with_custom_op(x.add_(1))

    x = torch.zeros(3, 6, device=device)
    with pytest.raises(
        cg_mlir.UnsupportedError, match=f"test_fallbacks.py:{LINE}: .*cg_test.scaled"
    ):
        strict(function)(x)
    assert not x.any()


def mutating(x):
    y = x * 2
    bump(y[1])
    bump(x[:, 2])
    return y + x


def branching(x):
    return torch.cond(x.sum() > 0, lambda x: x * x[:, :4].det(), torch.cos, (x + 1,)) * 2


def with_gaps(x):
    x.as_strided((2, 2), (1, 1)).fill_(1)


FALLBACKS = {
    "singular_values": lambda x: torch.linalg.svdvals(x * 2)[:, None] + x,
    "unique": lambda x: (x * 2).long().unique() + 1,
    "mutating": mutating,
    "branching": branching,
    "self_overlap": with_gaps,
}


@pytest.mark.parametrize("name", FALLBACKS)
def test_fallback(name, device, captures_data):
    compiled = torch.compile(FALLBACKS[name], backend="cg", fullgraph=True)
    with pytest.warns(cg_mlir.FallbackWarning), counting() as count:  # noqa: PT031
        for _ in range(3):
            check(FALLBACKS[name], torch.randn(4, 6, device=device), compiled=compiled)
    assert count.fallbacks >= 3


def test_a_fallback_takes_live_numbers(device):
    def function(x, limit):
        return scaled(x.sin(), limit) + limit

    compiled = torch.compile(function, backend="cg")
    with pytest.warns(cg_mlir.FallbackWarning):  # noqa: PT031
        for limit in (0.5, 1.5, 2.5):
            check(function, torch.randn(9, device=device), limit, compiled=compiled)


def test_other_random_ops_use_pytorchs_generator(device):
    def function(x):
        return torch.poisson(x * 2.0) + 1

    compiled, x = torch.compile(function, backend="cg"), torch.arange(99, device=device)
    torch.manual_seed(3)
    with pytest.warns(cg_mlir.FallbackWarning, match="poisson"):
        got = [compiled(x) for _ in range(2)]
    torch.manual_seed(3)
    assert_close(got, [function(x) for _ in range(2)])


def test_a_graph_that_cannot_be_followed_runs_in_pytorch(device):
    x = torch.randn(4, device=device)
    with pytest.warns(cg_mlir.FallbackWarning, match="this whole graph"):
        assert_close(
            torch.compile(lambda x, y: x + y.zero_(), backend="cg")(x, x.view(torch.int32)), x
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"strikt": True}}, "no option 'strikt'; it has strict"),
        ({"options": {"strict": "no"}}, "'no' is not valid for cg's option 'strict'"),
        ({"options": {"max_variants": 0}}, "0 is not valid"),
        ({"mode": "fastest"}, "'fastest' is not a mode"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(Exception, match=message):
        torch.compile(lambda x: x + 1, backend="cg", **settings)(torch.ones(1))


@pytest.mark.parametrize("mode", ["default", *torch._inductor.list_mode_options()])
def test_inductors_modes_are_accepted(mode):
    with counting() as gained:
        assert torch.compile(lambda x: x + 1, backend="cg", mode=mode)(torch.ones(1)).item() == 2
    assert gained.launches == 1


@pytest.mark.parametrize("needs_gradients", [False, True])
@pytest.mark.parametrize("step", ["trace", "plan_segment"])
@torch.enable_grad()
def test_a_failure_inside_cg_names_itself(step, needs_gradients, device, monkeypatch):
    def fail(*_, **__):
        raise KeyError("lost")

    def function(x, count):
        count += 1
        return x.sin() * count

    monkeypatch.setattr(builder, step, fail)
    x = torch.zeros(3, device=device, requires_grad=needs_gradients)
    count = torch.zeros(3, device=device)
    with pytest.warns(cg_mlir.FallbackWarning, match="failed with KeyError: 'lost'"):  # noqa: PT031
        result = torch.compile(function, backend="cg")(x, count)
        if needs_gradients:
            assert torch.autograd.grad(result.sum(), x)[0].tolist() == [1] * 3
    assert (result.tolist(), count.tolist()) == ([0] * 3, [1] * 3)
    with pytest.raises(KeyError, match="lost"):
        strict(function)(x, count)


def test_the_back_end_needs_no_import_and_takes_any_file_name(tmp_path):
    script = tmp_path / 'é "odd" \\ name.py'
    script.write_text(
        "import sys, torch\n"
        "f = torch.compile(lambda x, i: x[i], backend='cg')\n"
        "print(f(torch.arange(3), torch.tensor([2])), sys.modules['cg_mlir'].stats().launches)\n"
        "f(torch.arange(3), torch.tensor([3]))\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.stdout == "tensor([2]) 1\n"
    assert f"CheckFailedError: {script}:2: index out of range" in done.stderr

"""What a later process takes from the disk cache, and what makes it compile again."""

import sys

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import cg_mlir
from cg_mlir._torch.run import builder
from eager import check, counting, default_dtype, strict
from support import execute


@pytest.fixture(autouse=True)
def folder(reproducible, monkeypatch, tmp_path):
    monkeypatch.setenv("CG_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CG_CACHE_MB", "100")
    return tmp_path / "cache"


def count_compilations(function, *arguments, **options):
    """As in a new process."""
    torch.compiler.reset()
    with counting() as gained:
        check(function, *arguments, **options)
    return gained.compilations


def test_a_second_process_compiles_nothing(device, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(f"""
import torch, cg_mlir
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(32, 32), nn.Dropout(), nn.GELU()).to("{device}")
torch.compile(model, backend="cg")(torch.ones(16, 32, device="{device}")).sum().backward()
print(model[0].bias.grad.tolist(), cg_mlir.stats().compilations, cg_mlir.stats().cache_hits)
""")
    first, second = (execute(sys.executable, script).rsplit(maxsplit=2) for _ in range(2))
    assert (first[1:], second[1:]) == (["2", "0"], ["0", "2"])
    assert first[0] == second[0]


def update(x, y):
    x.add_(y.sin())
    return x * y, y[1:]


def test_a_known_graph_is_not_traced_again(device, monkeypatch):
    x, y = torch.randn(2, 8, device=device).unbind()
    assert count_compilations(update, x, y) == 1
    monkeypatch.setattr(builder, "trace", None)
    assert count_compilations(update, x, y) == 0


def test_a_range_of_shapes_is_not_traced_again(device, monkeypatch):
    def function(x):
        return torch.cat([x[::2], x[1::2]]).cumsum(0)[1:], x.shape[0] * 2

    def count(size, start=0):
        compiled = torch.compile(function, backend="cg", dynamic=True)
        x = torch.randn(100, device=device)[start : start + size]
        return count_compilations(function, x, compiled=compiled)

    assert [count(9), count(9, start=1)] == [1, 1]
    monkeypatch.setattr(builder, "trace", None)
    assert [count(31), count(12, start=1)] == [0, 0]


def test_layouts_and_overlaps_have_entries_of_their_own(device):
    memory = torch.randn(64, device=device)
    pairs = [(memory[:8], y) for y in (memory[16:24], memory[17:25], memory[16:32:2], memory[4:12])]
    assert [count_compilations(update, *pair) for pair in pairs * 2] == [1] * 4 + [0] * 4


@pytest.mark.parametrize(
    "setting",
    [
        torch.autocast,
        lambda _: default_dtype(torch.float64),
        lambda _: sdpa_kernel(SDPBackend.MATH),
    ],
)
def test_settings_outside_the_graph_count(device, setting):
    def function(x, count):
        return F.scaled_dot_product_attention(x, x, x), count / 2

    inputs = torch.ones(1, 2, 16, 8, device=device), torch.arange(3, device=device)
    assert count_compilations(function, *inputs) == 1
    with setting(device):
        assert count_compilations(function, *inputs) == 1


def test_constants_count(device):
    x = torch.randn(4, device=device)
    for value in (1.0, 2.0):
        assert (
            count_compilations(
                lambda x, value=value: x * value + torch.tensor([value] * 4).to(x), x
            )
            == 1
        )


def test_a_users_function_in_the_graph_may_change(device):
    factor = [2]

    @torch.compiler.allow_in_graph
    def scale(x):
        return x * factor[0]

    for factor[0] in (2, 3):
        assert count_compilations(lambda x: scale(x), torch.randn(4, device=device)) == 1


@pytest.mark.parametrize("decorate", [torch.no_grad(), torch.autocast("cpu", enabled=False)])
def test_one_of_pytorchs_decorators_may_hide_it(decorate):
    factor = [2]

    @torch.compiler.allow_in_graph
    @decorate
    def scale(x):
        return x * factor[0]

    for factor[0] in (2, 3):
        assert count_compilations(lambda x: scale(x), torch.randn(4)) == 1


def test_a_fallback_warns_again_and_its_plans_are_reused(device):
    def function(x):
        return torch.linalg.svdvals(x + 1) * 2

    x = torch.randn(3, 3, device=device)
    for expected in (1, 0):
        compiled = torch.compile(function, backend="cg")
        with pytest.warns(cg_mlir.FallbackWarning):
            assert count_compilations(function, x, compiled=compiled) == expected
    with pytest.raises(cg_mlir.UnsupportedError):
        strict(function)(x)


def test_a_failed_check_names_its_own_line(device):
    first = lambda x, index: x[index]  # noqa: E731
    second = lambda x, index: x[index]  # noqa: E731
    x, index = torch.randn(4, device=device), torch.tensor([7], device=device)
    for function in (first, second):
        with pytest.raises(cg_mlir.CheckFailedError, match=f":{function.__code__.co_firstlineno}:"):
            strict(function, debug=True)(x, index)


def test_truncated_entries_are_compiled_again(device, folder):
    x, y = torch.randn(2, 8, device=device).unbind()
    count_compilations(update, x, y)
    for entry in folder.iterdir():
        entry.write_bytes(entry.read_bytes()[:-10])
    assert [count_compilations(update, x, y) for _ in range(2)] == [1, 0]

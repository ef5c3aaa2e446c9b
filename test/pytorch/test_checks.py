"""What eager refuses, a compiled call refuses, and nothing comes of the call that failed."""

import subprocess
import sys
import textwrap

import pytest
import torch
import torch.nn.functional as F

import cg_mlir
from eager import check, strict

CHECKED = {
    "one_hot": (lambda x, i: F.one_hot(i, 3) * x, "index out of range"),
    "bce_input": (lambda x, i: F.binary_cross_entropy(x + i, x), "elements of input"),
    "bce_target": (lambda x, i: F.binary_cross_entropy(x, x.detach() + i), "elements of target"),
    "normal": (lambda x, i: torch.normal(x, 1 - x * i) * 0 + x, "std >= 0"),
    "bernoulli": (lambda x, i: torch.bernoulli(x.detach() * i) * 0 + x, r"p in \[0, 1\]"),
    "index_fill": (lambda x, i: x.index_fill(0, -i - 1, 7.0), "index out of range"),
}


@pytest.mark.parametrize("needs_gradients", [False, True])
@pytest.mark.parametrize("name", CHECKED)
@torch.enable_grad()
def test_eagers_checks_of_values(name, needs_gradients, device):
    function, message = CHECKED[name]
    compiled = strict(function, recover=True)
    x = torch.full((3,), 0.5, device=device, requires_grad=needs_gradients)
    good, bad = torch.tensor([[0, 0, 0], [0, 3, 0]], device=device)
    torch.testing.assert_close(compiled(x, good), function(x, good))
    with pytest.raises(cg_mlir.CheckFailedError, match=rf"test_checks.py:\d+: .*{message}"):
        (compiled(x, bad), cg_mlir.synchronize())


def test_a_failed_call_changes_nothing_on_the_cpu():
    def step(table, weight, index):
        weight.sub_(table[index].sum(0))
        table[index] = 0

    table, weight, compiled = torch.ones(4, 8), torch.ones(8), strict(step)
    with pytest.raises(IndexError):
        compiled(table, weight, torch.tensor([0, 9]))
    assert table.eq(1).all()
    assert weight.eq(1).all()
    check(step, table, weight, torch.tensor([0, 1]), compiled=compiled)


def test_recovery_shows_no_earlier_bytes(cuda):
    def look_up(table, cache, index):
        rows = table[index].cumsum(0)
        cache[index] = rows
        return rows

    compiled, cache = strict(look_up, recover=True), torch.zeros(4, 64, device=cuda)
    compiled(torch.full_like(cache, 1e6), cache.clone(), torch.tensor([0, 1], device=cuda))
    result = compiled(torch.ones_like(cache), cache, torch.tensor([2, 9], device=cuda))
    with pytest.raises(cg_mlir.CheckFailedError):
        cg_mlir.synchronize()
    assert result.max() <= 2
    assert cache[:, 0].tolist() == [0, 0, 1, 0]


CALLERS = {
    "compiled": "call = torch.compile(look_up, backend='cg')",
    "loaded": "cg_mlir.export(look_up, (ids,), 'a.cg'); call = cg_mlir.load('a.cg')",
    "captured": """
        compiled, graph = torch.compile(look_up, backend='cg'), torch.cuda.CUDAGraph()
        compiled(ids)
        with torch.cuda.graph(graph): result = compiled(ids)
        call = lambda _: (graph.replay(), result)[1]
    """,
}


@pytest.mark.parametrize("caller", CALLERS)
def test_nothing_is_read_back_after_a_failed_check(caller, cuda, tmp_path):
    """A device-side assertion ruins its process."""
    parts = (
        """import torch, cg_mlir
table, ids = torch.ones(4, 8, device="cuda"), torch.tensor([0, 1], device="cuda")
def look_up(ids): return table[ids] * 2""",
        textwrap.dedent(CALLERS[caller]),
        """print(call(ids).sum().item(), flush=True)
torch.cuda._sleep(200_000_000)
result = call(ids.add_(3))
try: print(result.cpu())
finally: cg_mlir.synchronize()""",
    )
    (tmp_path / "script.py").write_text("\n".join(parts))
    done = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, cwd=tmp_path
    )
    assert (done.returncode, done.stdout) == (1, "32.0\n"), done.stderr
    assert "script.py:3: index out of range for dimension 0 of size 4` failed" in done.stderr
    assert "device-side assert" in done.stderr
    assert "CheckFailedError: " in done.stderr

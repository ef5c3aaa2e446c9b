"""With symbolic sizes, PyTorch stands in until a shape has recurred and been compiled."""

import gc
import sys
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from cg_mlir import CompileError, FallbackWarning
from cg_mlir._torch.run import background, executor
from cg_mlir._torch.run.launch import Launch
from eager import check, counting, deterministic
from support import execute


def dynamic(function, **options):
    return torch.compile(function, backend="cg", dynamic=True, options=options)


def normalize(x):
    return (x @ x.mT).softmax(-1).sum(1)


def count_launches(function, compiled, *arguments):
    with counting() as gained:
        check(function, *arguments, compiled=compiled)
    background.wait()
    return gained.launches


def test_shape_is_compiled_once_it_recurs(device):
    compiled = dynamic(normalize)
    with counting() as gained:
        for rows in range(3, 9):
            assert count_launches(normalize, compiled, torch.randn(rows, 2, device=device)) == 0
    assert gained.compilations == 0
    x = torch.randn(5, 2, device=device)
    assert [count_launches(normalize, compiled, x) for _ in range(3)] == [0, 1, 1]


def test_calls_go_on_while_it_compiles(device):
    compiled = dynamic(normalize)
    for call in range(300):
        check(normalize, torch.randn(3 + call % 5, 2, device=device), compiled=compiled)
    background.wait()


def test_strict_and_random_graphs_are_compiled_first(device):
    x = torch.randn(5, 3, device=device)
    assert count_launches(normalize, dynamic(normalize, strict=True), x) == 1
    with counting() as gained:
        dynamic(lambda x: F.dropout(x) + 1)(x)
    assert (gained.launches, gained.fallbacks) == (1, 0)


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.enable_grad, "autocast"])
def test_background_has_the_callers_modes(device, mode):
    def function(x):
        return x.add_(1) @ x.mT

    compiled = dynamic(function)
    with torch.autocast(device, torch.bfloat16) if mode == "autocast" else mode():
        x = torch.randint(4, (5, 3), device=device).float()
        assert [count_launches(function, compiled, x) for _ in range(3)] == [0, 0, 1]


def attend(x, w):
    q = F.layer_norm(x @ w, [16]).view(1, -1, 2, 8).transpose(1, 2)
    return (
        F.scaled_dot_product_attention(q, q, q, is_causal=True)
        .transpose(1, 2)
        .flatten(2)
        .square()
        .sum()
    )


@pytest.mark.parametrize("recomputes", [False, True])
def test_backward_runs_where_its_forward_did(device, recomputes):
    compiled = dynamic(attend)
    inputs = [torch.randn(rows, 16, device=device, requires_grad=True) for rows in (5, 16)]
    with torch.enable_grad():
        want = torch.autograd.grad(attend(*inputs), inputs)
        losses, launches = [], []
        for _ in range(3):
            losses.append(
                checkpoint(compiled, *inputs, use_reentrant=False)
                if recomputes
                else compiled(*inputs)
            )
            background.wait()
    for loss in losses:
        with counting() as gained:
            torch.testing.assert_close(
                torch.autograd.grad(loss, inputs), want, rtol=1e-4, atol=1e-4
            )
        launches.append(gained.launches - recomputes)
    assert launches == [0, 0, 1]


def test_failure_in_the_background_is_announced_by_the_next_call(monkeypatch):
    def fail(*_):
        raise CompileError("out of luck")

    compiled, x = dynamic(normalize), torch.randn(5, 3)
    monkeypatch.setattr(executor, "plan_segment", fail)
    assert [count_launches(normalize, compiled, x) for _ in range(2)] == [0, 0]
    with pytest.warns(FallbackWarning, match="failed with CompileError: out of luck"):
        assert count_launches(normalize, compiled, x) == 0


def test_in_deterministic_mode_every_call_gives_the_same_bits(device):
    compiled = dynamic(normalize)
    with deterministic():
        for rows in (50, 70):
            x = torch.randn(rows, 300, device=device) / 10
            assert [count_launches(normalize, compiled, x) for _ in range(3)] == [1, 1, 1]


def test_a_child_forked_during_a_compilation_runs_compiled_functions(device):
    script = f"""if True:
        import os, signal, torch
        torch.set_num_threads(1)
        compiled = torch.compile(lambda x: (x @ x.t()).softmax(1), backend="cg", dynamic=True)
        for _ in range(2):
            compiled(torch.ones(5, 3, device="{device}"))
        if os.fork() == 0:
            signal.alarm(100)
            print(torch.compile(lambda x: x + 1, backend="cg")(torch.ones(1)).item(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert execute(sys.executable, "-c", script) == "2.0\n"


def test_a_thousand_shapes_leave_few_variants_and_no_tensors(device):
    def count_variants():
        gc.collect()
        return sum(type(each) is Launch for each in gc.get_objects())

    compiled, before, given = dynamic(torch.sin, max_variants=4), count_variants(), []
    with counting() as gained:
        for size in [*range(2, 1002)] * 3:
            x = torch.ones(size, device=device)
            given.append(weakref.ref(x.untyped_storage()))
            compiled(x)
            background.wait()
    del x
    assert gained.compilations == count_variants() - before == 4
    assert not any(each() for each in given)
    x = torch.ones(999, device=device)
    assert [count_launches(torch.sin, compiled, x) for _ in range(70)][-1] == 1
    assert count_variants() - before == 4

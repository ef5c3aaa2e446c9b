"""What only a GPU shows: queued calls, streams, late errors and memory."""

import subprocess
import sys
import textwrap

import pytest
import torch
from torch.testing import assert_close

import cg_mlir
from eager import check, profile_launches, stall, strict
from placement import CASES
from support import CG_OPT, CG_TRANSLATE, execute

pytestmark = pytest.mark.usefixtures("cuda")


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("read_back", "to_host")])
def test_host_values_are_inside_the_one_graph(name):
    function, make_arguments, _ = CASES[name]
    compiled = strict(function)
    calls = [make_arguments(call, "cuda") for call in range(3)]
    compiled(*calls[0])
    compiled(*calls[1])
    launches, names = profile_launches(lambda: compiled(*calls[2]))
    assert launches == 1, names


@pytest.mark.parametrize("is_pinned", [False, True])
def test_queued_calls_see_their_own_host_values(is_pinned):
    compiled = strict(lambda x, scale, bias, shift: x * scale + bias.to(x.device) + shift)
    x, scale, bias = (
        torch.ones(5, device="cuda"),
        torch.zeros(()),
        torch.zeros(5, pin_memory=is_pinned),
    )
    for shift in (0.5, 1.5):
        compiled(x, scale, bias, shift)
    stall()
    results = [
        compiled(x, scale.fill_(call), bias.fill_(10 * call), call + 0.5) for call in range(100)
    ]
    assert torch.stack(results).tolist() == [[12 * call + 0.5] * 5 for call in range(100)]


@pytest.mark.parametrize("shape", [(), (1,), (9,)])
def test_a_pinned_argument_may_still_be_in_flight(shape):
    compiled, pinned = strict(lambda h: h.cuda() + 1), torch.zeros(shape, pin_memory=True)
    compiled(pinned)
    source = torch.ones(shape, device="cuda")
    stall()
    pinned.copy_(source, non_blocking=True)
    assert_close(compiled(pinned), source + 1)


def test_calls_go_to_the_current_stream():
    compiled, side = strict(lambda x: x.cumsum(0)), torch.cuda.Stream()
    x = torch.zeros(99, device="cuda")
    compiled(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        compiled(x)
        stall()
        assert compiled(x.fill_(1))[-1].item() == 99


@pytest.mark.parametrize("uses_events", [False, True])
def test_a_side_stream_becomes_a_branch(uses_events, tmp_path):
    side, forked, done = torch.cuda.Stream(), torch.cuda.Event(), torch.cuda.Event()

    def function(x):
        main, shared = torch.cuda.current_stream(), x.sin()
        if uses_events:
            forked.record()
            forked.wait(side)
        else:
            side.wait_stream(main)
        with torch.cuda.stream(side):
            left = shared.cos()
            done.record()
        right = shared.exp()
        if uses_events:
            done.wait()
        else:
            main.wait_stream(side)
        return left + right

    compiled, x = strict(function, dump=tmp_path), torch.randn(64, 512, device="cuda")
    check(function, x, compiled=compiled)
    assert profile_launches(lambda: compiled(x))[0] == 1
    (source,) = tmp_path.glob("*.mlir")
    assert ("cg.event.wait" if uses_events else "cg.stream.join") in source.read_text()
    dot = execute(*CG_TRANSLATE, "--cg-to-dot", input=execute(*CG_OPT, source, "--cg-pipeline"))
    edges = [line.strip(" ;").replace("n0_", "") for line in dot.splitlines() if "->" in line]
    assert sorted(edges) == ["0 -> 1", "0 -> 2", "1 -> 3", "2 -> 3"]


def test_streams_and_events_order_the_call_with_outside_work():
    side, ready, done = torch.cuda.Stream(), torch.cuda.Event(), torch.cuda.Event()
    producer = torch.cuda.Stream()

    def function(x, y):
        ready.wait(side)
        with torch.cuda.stream(side):
            total = x + y
            done.record()
        return total

    compiled = strict(function)
    x, y = torch.zeros(2, 9, device="cuda")
    ready.record()
    compiled(x, y)
    for value, late in [(1, side), (2, producer)]:
        torch.cuda.synchronize()
        with torch.cuda.stream(late):
            stall()
            x.fill_(value)
            ready.record()
        total = compiled(x, y)
        assert not done.query()
        with torch.cuda.stream(side):
            assert total.tolist() == [value] * 9


def test_with_recovery_the_next_call_of_any_function_raises_a_failed_check():
    lookup, other = strict(lambda x, i: x[i], recover=True), strict(lambda x: x + 1)
    x = torch.ones(4, device="cuda")
    other(x)
    lookup(x, torch.tensor([9], device="cuda"))
    torch.cuda.synchronize()
    with pytest.raises(cg_mlir.CheckFailedError, match=r"test_gpu.py:\d+: index out of range"):
        other(x)
    assert_close(other(x), x + 1)


def test_debug_mode_raises_at_once():
    lookup = strict(lambda x, i: x.cumsum(0)[i], debug=True)
    x = torch.ones(4, device="cuda")
    assert lookup(x, torch.tensor([2], device="cuda")).item() == 3
    with pytest.raises(
        cg_mlir.CheckFailedError,
        match=r"test_gpu.py:\d+: node 1 \(fused_gather_test_gpu_py_\d+\) failed",
    ):
        lookup(x, torch.tensor([9], device="cuda"))


def run_with_a_wild_tensor(script, folder):
    """A fault ruins its process."""
    prelude = """
        import torch
        x = torch.ones(1 << 20, device="cuda")
        storage = torch._C._construct_storage_from_data_pointer(1 << 44, x.device, x.nbytes)
        wild = x.new_empty(0).set_(storage)
        def model(x, y):
            z = x.cumsum(0)
            return z + y
    """
    (folder / "script.py").write_text(textwrap.dedent(prelude) + textwrap.dedent(script))
    return subprocess.run(
        [sys.executable, folder / "script.py"], capture_output=True, text=True
    ).stderr


def test_debug_mode_names_the_node_that_faults(tmp_path):
    errors = run_with_a_wild_tensor(
        'torch.compile(model, backend="cg", options={"debug": True})(x, wild)', tmp_path
    )
    assert "script.py:8: node " in errors
    assert "illegal memory access" in errors


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_pending_error_is_not_ours(debug, is_compiled, tmp_path):
    script = f"""
        import contextlib
        options = {{"strict": True, "debug": {debug}}}
        compiled = torch.compile(model, backend="cg", options=options, dynamic=True)
        compiled(x, x)
        y = x if {is_compiled} else x[:99]
        with contextlib.suppress(RuntimeError):
            wild.add_(1)
            torch.cuda.synchronize()
        compiled(y, y)
    """
    assert "EarlierError: a CUDA error was already pending" in run_with_a_wild_tensor(
        script, tmp_path
    )

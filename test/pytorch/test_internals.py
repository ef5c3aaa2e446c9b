"""What cg assumes of PyTorch's private parts. A failure here means that PyTorch has changed, and
names the function of `_torch/internals.py` to adapt."""

import ctypes
import subprocess
import sys

import pytest
import torch
import torch._dynamo.testing
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv, guard_or_false, statically_known_true

from cg_mlir._torch import internals


@pytest.fixture(autouse=True)
def fresh_dynamo(reproducible):
    torch.compiler.reset()
    with torch.enable_grad():
        yield


def boxed(function):
    def run(arguments):
        return function(*arguments)

    run._boxed_call = True
    return run


def as_it_is(module, _examples):
    return boxed(module)


def compile_with(function, forward=as_it_is, backward=as_it_is, partition=None, **options):
    backend = aot_autograd(
        fw_compiler=forward,
        bw_compiler=backward,
        partition_fn=partition or min_cut_rematerialization_partition,
    )
    return torch.compile(function, backend=backend, **options)


def counting(graphs):
    def backend(module, _examples):
        graphs.append(module)
        return module

    return backend


def test_find_tensor_offset():
    for tensor in (torch.ones(3), torch.nn.Parameter(torch.ones(2))):
        address = id(tensor) + internals.find_tensor_offset()
        assert ctypes.c_size_t.from_address(address).value == tensor._cdata


def test_register_fake():
    library = torch.library.Library("cg_test_internals", "FRAGMENT")
    library.define("grow(Tensor x) -> Tensor")
    internals.register_fake("cg_test_internals::grow", lambda x: x.new_empty(7), library)
    with FakeTensorMode():
        assert torch.ops.cg_test_internals.grow(torch.empty(2)).shape == (7,)


def test_save_size():
    positions, received = [], []

    def partition(*args, **kwargs):
        forward, backward = min_cut_rematerialization_partition(*args, **kwargs)
        added = internals.save_size(forward, backward, next(iter(forward.graph.nodes)))
        positions.append(backward.graph.find_nodes(op="placeholder").index(added))
        forward.recompile()
        backward.recompile()
        return forward, backward

    def backward(module, _examples):
        return boxed(lambda *given: (received.append(given[positions[0]]), module(*given))[1])

    x = torch.randn(5, 3, requires_grad=True)
    forward = lambda module, _examples: boxed(module)  # noqa: E731
    compile_with(lambda x: x.sin() * 2, forward, backward, partition, dynamic=True)(
        x
    ).sum().backward()
    assert received == [5]
    torch.testing.assert_close(x.grad, x.cos() * 2)


def test_sizes_ranges_and_guards():
    shape_env = ShapeEnv()
    size = internals.create_size(shape_env, "rows", 5, 3, None)
    assert internals.get_range(shape_env, size.node.expr) == (3, None)
    assert size <= 9
    assert internals.get_range(shape_env, size.node.expr) == (3, 9)
    assert list(internals.list_guards(shape_env)) == [size.node.expr <= 9]


def test_remembering_arithmetic():
    shape_env = ShapeEnv()
    size = internals.create_size(shape_env, "rows", 5, 2, None)
    with internals.remembering_arithmetic(shape_env):
        assert (size * 3).node is (size * 3).node
        with shape_env.suppress_guards():
            assert size * 3 > 7
        assert size * 3 > 7
    assert len(shape_env.guards) == 1
    assert (size * 3).node is not (size * 3).node


def test_guarding_assumptions():
    shape_env = ShapeEnv()
    size = internals.create_size(shape_env, "rows", 5, 2, None)
    with internals.guarding_assumptions():
        assert not guard_or_false(size == 1)
        assert not shape_env.guards
        assert size > 1
        assert statically_known_true(size >= 2)
    assert list(internals.list_guards(shape_env)) == [size.node.expr > 1, size.node.expr >= 2]


def test_find_declared_symbols():
    found = []

    def backend(module, examples):
        (x,) = (n.meta["example_value"] for n in module.graph.nodes if n.name == "l_x_")
        found.extend([internals.find_declared_symbols(module, examples), {x.shape[1].node.expr}])
        return module

    x = torch.ones(3, 4)
    torch._dynamo.mark_dynamic(x, 0)
    torch._dynamo.mark_dynamic(x, 1, min=2, max=9)
    torch.compile(lambda x: x + 1, backend=backend)(x)
    assert found[0] == found[1]


def test_drop_pooling_guards():
    internals.drop_pooling_guards()
    counter = torch._dynamo.testing.CompileCounter()
    pool = torch.compile(lambda x: torch.max_pool2d(x, 3, 2, 1), backend=counter, dynamic=True)
    assert [pool(torch.ones(1, 1, side, 20)).shape[2] for side in (9, 10, 11)] == [5, 5, 6]
    assert counter.frame_count == 1


def test_find_incoming_gradients():
    received = []

    def backward(module, _examples):
        positions = internals.find_incoming_gradients(module)

        def run(*given):
            received.extend(given[position] for position in positions)
            return module(*given)

        return boxed(run)

    x, gradient = torch.randn(4, requires_grad=True), torch.randn(4)
    compile_with(lambda x: x.sin(), backward=backward)(x).backward(gradient)
    torch.testing.assert_close(received, [gradient])


@pytest.mark.parametrize("mutates", [False, True])
def test_graph_mutates_inputs(mutates):
    seen = []

    def forward(module, _examples):
        seen.append(internals.graph_mutates_inputs())
        return boxed(module)

    def function(x, y):
        return x * (y.add_(1) if mutates else y)

    compile_with(function, forward)(torch.ones(2, requires_grad=True), torch.ones(2))
    assert seen == [mutates]


def test_decline_donated_buffers():
    def decline(module, _examples):
        internals.decline_donated_buffers()
        return boxed(module)

    x = torch.randn(4, 4, requires_grad=True)
    compiled = compile_with(lambda x: (x @ x).sin().sum(), decline, decline)
    (expected,) = torch.autograd.grad(compiled(x), x)
    (kept,) = torch.autograd.grad(compiled(x), x, retain_graph=True)
    torch.testing.assert_close(kept, expected)


def test_has_saved_tensor_hooks():
    assert not internals.has_saved_tensor_hooks()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x):
        assert internals.has_saved_tensor_hooks()


@torch.enable_grad()
def test_is_in_backward_pass():
    x, seen = torch.ones((), requires_grad=True), [internals.is_in_backward_pass()]
    x.register_hook(lambda _: seen.append(internals.is_in_backward_pass()))
    x.backward()
    assert seen == [False, True]


def test_add_guard():
    setting, graphs = [0], []

    def backend(module, examples):
        expected = setting[0]
        internals.add_guard(lambda: setting[0] == expected, "the setting is as it was")
        return counting(graphs)(module, examples)

    compiled, counts = torch.compile(lambda x: x + 1, backend=backend), []
    for setting[0] in (0, 0, 1, 0):
        compiled(torch.ones(2))
        counts.append(len(graphs))
    assert counts == [1, 1, 2, 2]


def test_prefer_oldest_graphs():
    graphs, used = [], []

    def backend(module, _examples):
        number = len(graphs)
        graphs.append(module)
        return lambda *given: (used.append(number), module(*given))[1]

    internals.prefer_oldest_graphs()
    compiled = torch.compile(lambda x: x + 1, backend=backend)
    # The second graph has a symbolic size, so it would take the third call too.
    for size in (2, 3, 2):
        compiled(torch.ones(size))
    assert used == [0, 1, 0]


def test_discarding_traces():
    graphs = []
    compiled = torch.compile(lambda x: x + 1, backend=counting(graphs))
    with internals.discarding_traces():
        compiled(torch.ones(2))
    compiled(torch.ones(2))
    compiled(torch.ones(2))
    assert len(graphs) == 2


def test_get_frames():
    def function(x):
        return x.sin()

    graphs = []
    torch.compile(function, backend=counting(graphs))(torch.ones(2))
    (node,) = graphs[0].graph.find_nodes(op="call_method", target="sin")
    assert internals.get_frames(node)[-1] == (__file__, function.__code__.co_firstlineno + 1)


def test_reads_fake_memory():
    # This composite op reads the indices before any dispatch mode sees it.
    with FakeTensorMode(), pytest.raises(RuntimeError) as raised:
        torch.tensor_split(torch.ones(6), torch.ones(2, dtype=torch.int64))
    assert internals.reads_fake_memory(raised.value)
    assert not internals.reads_fake_memory(RuntimeError("sizes differ"))


def test_get_failed_guard():
    compiled = torch.compile(lambda x, mode: x + len(mode), backend="eager")
    compiled(torch.ones(2), "a")
    with (
        torch._dynamo.config.patch(error_on_recompile=True),
        pytest.raises(torch._dynamo.exc.RecompileError) as raised,
    ):
        compiled(torch.ones(2), "bc")
    assert "mode" in internals.get_failed_guard(raised.value)


def breaks_once(x):
    print(x + 1)
    return x * 2


def breaks_in_a_loop(x):
    for _ in range(2):
        print(x + 1)
    return x * 2


@pytest.mark.parametrize(("function", "offset"), [(breaks_once, 1), (breaks_in_a_loop, 2)])
def test_reporting_graph_breaks(function, offset):
    found = []
    with internals.reporting_graph_breaks(found.append):
        torch.compile(function, backend="eager")(torch.ones(2))
    assert (found[0].file, found[0].line) == (__file__, function.__code__.co_firstlineno + offset)
    assert found[0].cause
    assert found[0].hint
    assert any(each.skips_frame for each in found) == (function is breaks_in_a_loop)


def test_call_before_dropping_cufft_plans(monkeypatch):
    calls, cache = [], torch.backends.cuda.cuFFTPlanCache(0)
    monkeypatch.setattr(torch, "_cufft_clear_plan_cache", lambda _: calls.append("clear"))
    monkeypatch.setattr(vars(type(cache))["max_size"], "setter", lambda *_: calls.append("resize"))
    internals.call_before_dropping_cufft_plans(lambda: calls.append("hook"))
    cache.clear()
    cache.max_size = 1
    assert calls == ["hook", "clear", "hook", "resize"]


def test_call_before_destroying_process_groups(monkeypatch):
    dist, calls = torch.distributed, []
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(dist.ProcessGroup, "shutdown", vars(dist.ProcessGroup)["shutdown"])
    internals.call_before_destroying_process_groups(lambda: calls.append(dist.is_initialized()))
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    dist.destroy_process_group()
    assert calls == [True]


def test_get_triton_op_body():
    def body(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    torch.library.triton_op("cg_test_internals::with_kernels", body, mutates_args=())
    torch.library.custom_op("cg_test_internals::opaque", body, mutates_args=())
    ops = torch.ops.cg_test_internals
    assert internals.get_triton_op_body(ops.with_kernels.default) is body
    assert internals.get_triton_op_body(ops.opaque.default) is None


def test_silence_linalg_notice():
    script = (
        "import torch; from cg_mlir._torch import internals; internals.silence_linalg_notice();"
        "print(torch.backends.cuda.preferred_linalg_library('cusolver').name)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("Cusolver\n", "")

"""Symbolic sizes: a variant serves a whole range of shapes, each with one launch."""

import gc
import sys
import tracemalloc
import weakref
from collections import defaultdict
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import cg_mlir
from cg_mlir import CompileError
from cg_mlir._torch.decompositions import attention
from cg_mlir._torch.fallbacks import UntraceableError
from cg_mlir._torch.run import builder, large_blocks, plans, recurring
from cg_mlir._torch.run.launch import Launch
from cg_mlir._torch.trace import domain
from eager import check, counting, deterministic
from support import execute, relative_error

LENGTHS = [9, 2, 3, 8, 16, 17, 33, 127]


def dynamic(function, **options):
    return torch.compile(
        function, backend="cg", dynamic=True, fullgraph=True, options={"strict": True, **options}
    )


def sweep(function, calls, compiled=None, launches=1, **tolerance):
    """Checks each call against eager, and gives the number of compilations."""
    compiled = compiled or dynamic(function)
    with counting() as total:
        for arguments in calls:
            with counting() as gained:
                check(function, *arguments, compiled=compiled, **tolerance)
            assert launches is None or (gained.launches, gained.fallbacks) == (launches, 0)
    return total.compilations


def rows(device, lengths=LENGTHS, width=6):
    return [[torch.randn(length, width, device=device)] for length in lengths]


def normalize(x):
    return (x @ x.mT / 8).softmax(-1).sum(0)


def count_programs():
    gc.collect()
    return sum(type(each) is Launch for each in gc.get_objects())


FUNCTIONS = {
    "matmul_and_softmax": normalize,
    "views": lambda x: (x.t().reshape(-1) + 1, x[-1], x.unsqueeze(0).expand(3, -1, -1) * 2),
    "sizes_as_values": lambda x: (x + torch.arange(len(x), device=x.device)[:, None], len(x) * 3),
    "floats_from_sizes": lambda x: x * x.shape[0] ** -0.5 + x.shape[1] / x.shape[0],
    "concatenation": lambda x: F.pad(torch.cat([x, x.flip(0) * 2]), (1, 0, 0, 3)),
    "statistics": lambda x: (x.mean(0), x.var(0), F.layer_norm(x.t(), x.shape[:1])),
    "scan_and_sort": lambda x: (x.cumsum(0), x.sort(0).values.contiguous(), x.argmax(0)),
    "mutation": lambda x: x.mul_(2)[:, 1].add_(x[0, 0].clone()),
    "triangle": lambda x: (x @ x.t()).tril(),
    "branch": lambda x: torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, (x,)),
    "loop": lambda x: torch.while_loop(lambda x: x.norm() > 1, lambda x: (x / 2,), (x,)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_plan_serves_every_length(name, device):
    assert sweep(FUNCTIONS[name], rows(device)) == 1


def test_new_shape_is_not_traced(device, monkeypatch):
    compiled = dynamic(normalize)
    sweep(normalize, rows(device, [9]), compiled)
    monkeypatch.setattr(builder, "trace", None)
    assert sweep(normalize, rows(device), compiled) == 0


def test_sizes_zero_and_one(device):
    def function(x):
        return x[1:].sum(0), x[2:] * 2, x.squeeze(0) + 1, x[:-1] * x[:1]

    sweep(function, rows(device, [9, 3, 2, 1, 0, 4, 1, 2, 3]))


def test_declared_range_is_compiled_once(device, monkeypatch):
    monkeypatch.setattr(domain, "_INDEX_LIMITS", (2**6, 2**8))
    calls = rows(device, [5, 3, 300, 4, 299])
    torch._dynamo.mark_dynamic(calls[0][0], 0, min=3, max=300)
    assert sweep(normalize, calls, torch.compile(normalize, backend="cg")) == 1


def test_size_past_the_range_compiles_a_wider_one(device, monkeypatch):
    monkeypatch.setattr(domain, "_INDEX_LIMITS", (2**8, 2**20))
    compiled = dynamic(torch.sin)
    sizes = [5, 2, 255, 256, 100_000, 7]
    counts = [sweep(torch.sin, [[torch.randn(n, device=device)]], compiled) for n in sizes]
    assert counts == [1, 0, 0, 1, 0, 0]


def test_strides_that_vary(device):
    calls = [
        [torch.randn(n, n + gap, device=device)[:, :6]] for n, gap in [(9, 4), (7, 2), (30, 1)]
    ]
    assert sweep(normalize, calls) == 1
    assert sweep(normalize, [[torch.randn(6, n, device=device).t()] for n in LENGTHS]) == 1


def test_misaligned_tensors_of_odd_sizes(device):
    memory = torch.randn(400, device=device).half()
    calls = [[memory[start : start + n]] for n in (37, 64, 9) for start in (1, 2, 8)]
    assert sweep(lambda x: x.mul_(0.5) + 1, calls) == 3


def test_overlapping_arguments(device):
    def function(x, y):
        return x.add_(1).sum() + y

    memory = torch.randn(64, device=device)
    assert sweep(function, [[memory[:n], memory[4 : 4 + n]] for n in (9, 12, 30, 3, 2)]) <= 3


def test_integer_arguments_that_are_sizes_or_indices(device):
    def function(x, n):
        return x[:n].sum(0) + x[n], torch.arange(n, device=x.device)

    x = torch.randn(40, 6, device=device)
    assert sweep(function, [[x, n] for n in (9, 2, 17, 33, 39)]) == 1
    sweep(function, [[x, n] for n in (9, 1, 0)])


def test_arithmetic_on_a_size_does_not_overflow(device):
    def hash_size(x):
        return x + (len(x) * 6364136223846793005 + 1) % 1009

    def cube_size(x):
        return x + len(x) ** 3 % 1009

    sweep(hash_size, rows(device, [9, 12]), rtol=0, atol=0)
    calls = [[torch.zeros(n, device=device)] for n in (9, 12, 3_000_000)]
    assert sweep(cube_size, calls, rtol=0, atol=0) == 2


def test_layers_of_a_cache_share_a_symbol_until_they_differ(device):
    def function(caches, new):
        return [torch.cat([each, new]) for each in caches]

    def make(lengths):
        return [[x for (x,) in rows(device, lengths)], torch.randn(1, 6, device=device)]

    compiled = torch.compile(function, backend="cg")
    assert sweep(function, [make([n] * 4) for n in (3, 4, 5, 9)], compiled) == 2
    assert sweep(function, [make([3, 4, 5, 9]), make([9, 2, 2, 7])], compiled) == 1


def test_sizes_that_must_agree_are_guarded(device):
    def function(x, index, values):
        return x.index_put((index,), values)

    def make(count, given):
        index = torch.arange(count, device=device)
        return torch.zeros(40, device=device), index, torch.randn(given, device=device)

    compiled = torch.compile(function, backend="cg")
    sweep(function, [make(n, n) for n in (3, 4, 9)], compiled)
    with pytest.warns(cg_mlir.FallbackWarning), pytest.raises(RuntimeError, match="shape mismatch"):
        compiled(*make(9, 5))


def test_images_of_any_size(device):
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1),
        nn.Upsample(scale_factor=2), nn.Conv2d(8, 4, 1), nn.AdaptiveAvgPool2d(1),
    ).to(device, torch.float64).eval()  # fmt: skip
    sides = [(21, 30), (22, 23), (23, 21), (24, 24), (9, 40)]
    calls = [[torch.randn(2, 3, *each, device=device, dtype=torch.float64)] for each in sides]
    assert sweep(model, calls) == 1


@pytest.mark.parametrize(("scale", "compilations"), [(0.6, 1), (1.5, 1), (0.7, 4)])
def test_sizes_that_are_scaled(scale, compilations, device):
    def function(x):
        return F.interpolate(x[None, None], scale_factor=scale, mode="linear")

    calls = [[torch.randn(n, device=device, dtype=torch.float64)] for n in (21, 90, 35, 10)]
    compiled = torch.compile(function, backend="cg")
    torch._dynamo.maybe_mark_dynamic(calls[0][0], 0)
    assert sweep(function, calls, compiled) == compilations


def attend(q, k, v):
    return F.scaled_dot_product_attention(q, k, v).contiguous()


def heads(device, *lengths):
    return [torch.randn(1, 4, each, 16, device=device) for each in lengths]


def test_attention(device):
    assert sweep(attend, [heads(device, n, n + 3, n + 3) for n in LENGTHS]) == 1


def test_large_attention_is_left_to_pytorchs_kernel(device, monkeypatch):
    monkeypatch.setattr(attention, "_ALWAYS_GENERATED_VARYING_SCORES", 4 * 20 * 20)
    calls = [heads(device, n, n, n) for n in (9, 20, 21, 60, 60, 60, 7, 33)]
    assert sweep(attend, calls, launches=None) == 2


def test_large_attention_avoids_cudnn(cuda, monkeypatch):
    monkeypatch.setattr(attention, "_ALWAYS_GENERATED_VARYING_SCORES", 100)
    inputs = [each.half() for each in heads(cuda, 64, 64, 64)]
    for each in inputs:
        torch._dynamo.mark_dynamic(each, 2)
    (call,) = cg_mlir.explain(attend, *inputs).recorded
    assert "flash" in call.what
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_foreign_call_needs_no_compilation_for_a_new_shape(device):
    def function(x):
        return torch.fft.rfft(x.flatten() * 2).abs() + 1

    calls = rows(device, [9, 9, 9, 16, 16, 16, 33, 9, 16])
    with counting() as gained:
        assert sweep(function, calls, launches=None) == 1
    assert gained.fallbacks == 0


@pytest.mark.parametrize(
    "function",
    [
        lambda x, mask: x[mask].cumsum(0) * 2,
        lambda x, mask: mask.nonzero() + 1,
        lambda x, mask: x.new_ones(mask.sum().item()) * x.sum(),
    ],
)
def test_size_from_data_is_a_symbol(function, device, captures_data):
    def make(count):
        return torch.randn(40, device=device), torch.randperm(40, device=device) < count

    compiled = torch.compile(function, backend="cg", fullgraph=True)
    assert sweep(function, map(make, [9, 2, 17, 33, 40]), compiled, launches=None) == 2
    sweep(function, map(make, [0, 1, 5, 0]), compiled, launches=None)


@pytest.mark.filterwarnings("ignore::cg_mlir.FallbackWarning")
def test_size_from_a_foreign_call_is_a_symbol(device, captures_data):
    def function(x):
        values, inverse = (x % 50).unique(return_inverse=True)
        return values * 2, inverse + x

    calls = [[torch.randint(n, (2 * n,), device=device)] for n in (9, 30, 17, 100)]
    assert sweep(function, calls, dynamic(function, strict=False), launches=None) == 2


def test_symbol_that_a_lowering_needs_is_fixed(device):
    def function(x, y):
        return F.conv1d(x, x.new_ones(1, 1, 2), stride=y.shape[0])

    def make(length, stride):
        return torch.randn(1, 1, length, device=device), torch.empty(stride)

    assert sweep(function, [make(30, 2), make(31, 2), make(40, 3), make(50, 3), make(9, 2)]) == 2
    x, y = make(30, 2)
    torch._dynamo.maybe_mark_dynamic(y, 0)
    (note,) = cg_mlir.explain(function, x, y).fixed_sizes
    assert "each value of y.size(0)" in note.what


@pytest.mark.parametrize("step", ["trace", "compile"])
def test_failure_with_symbols_ends_in_a_static_variant(step, device, monkeypatch):
    trace, compile_to_bytes = builder.trace, plans.compile_to_bytes

    def fail_to_trace(module, inputs, strictness):
        if inputs.relations.symbols:
            raise RuntimeError("out of luck")
        return trace(module, inputs, strictness)

    def fail_to_compile(source, *rest):
        if "cg.symbols" in source.read_text():
            raise CompileError("error: out of luck")
        return compile_to_bytes(source, *rest)

    if step == "trace":
        monkeypatch.setattr(builder, "trace", fail_to_trace)
    else:
        monkeypatch.setattr(plans, "compile_to_bytes", fail_to_compile)
    assert sweep(normalize, rows(device, [9, 8, 9, 8])) == 2


def test_graph_that_pytorch_must_run_is_traced_once(device, monkeypatch):
    def refuse(*_):
        raise UntraceableError("out of luck")

    compiled = dynamic(normalize, strict=False)
    monkeypatch.setattr(builder, "trace", refuse)
    with pytest.warns(cg_mlir.FallbackWarning, match="out of luck"):
        sweep(normalize, rows(device, [9]), compiled, launches=None)
    monkeypatch.setattr(builder, "trace", trace := mock.Mock())
    sweep(normalize, rows(device), compiled, launches=None)
    assert not trace.called


class Block(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.up, self.norm, self.dropout = nn.Linear(16, 48), nn.LayerNorm(16), dropout

    def forward(self, x):
        q, k, v = self.up(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=self.dropout, is_causal=True)
        x = x + F.dropout(mixed.transpose(1, 2).flatten(2), self.dropout)
        return F.gelu(self.norm(x)).mean(1)


def differentiate(function, model, x):
    torch.manual_seed(0)
    with torch.enable_grad():
        result = function(x.requires_grad_())
        return result, torch.autograd.grad(result.sin().sum(), [x, *model.parameters()])


@pytest.mark.parametrize("recomputes", [False, True])
def test_training(device, recomputes):
    model = Block(0.0).to(device)
    compiled = dynamic(model)
    call = (lambda x: checkpoint(compiled, x, use_reentrant=False)) if recomputes else compiled
    with counting() as gained:
        for length in LENGTHS:
            x = torch.randn(length % 3 + 3, length, 16, device=device)
            torch.testing.assert_close(
                differentiate(call, model, x), differentiate(model, model, x)
            )
    assert (gained.compilations, gained.launches) == (2, (2 + recomputes) * len(LENGTHS))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_training_attention_in_half_precision(dtype, device):
    def find_gradients(function, inputs):
        with torch.enable_grad():
            result = function(*(each.requires_grad_() for each in inputs))
            gradients = torch.autograd.grad(result, inputs, torch.ones_like(result))
        return [each.detach().double().cpu() for each in (result, *gradients)]

    inputs = [each.to(dtype) for each in heads(device, 33, 50, 50)]
    exact = find_gradients(attend, [each.double() for each in inputs])
    got, want = (find_gradients(each, inputs) for each in (dynamic(attend), attend))
    for ours, theirs, wanted in zip(got, want, exact, strict=True):
        assert relative_error(ours, wanted) < 2 * relative_error(theirs, wanted)


def test_explaining_both_passes(device):
    x = torch.randn(3, 9, 16, device=device)
    torch._dynamo.mark_dynamic(x, 1)
    with torch.enable_grad():
        report = cg_mlir.explain(Block(0.1).to(device), x)
    assert report.is_one_graph
    assert [each.is_backward for each in report.plans] == [False, True]
    assert not report.fixed_sizes


def test_training_a_convolution(device):
    layers = nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.MaxPool2d(3, 2, 1), nn.Conv2d(8, 4, 3)
    model = nn.Sequential(*layers).to(device, torch.float64)
    compiled = dynamic(model)
    with counting() as gained:
        for sides in [(21, 30), (22, 23), (23, 21), (24, 24)]:
            x = torch.randn(2, 3, *sides, device=device, dtype=torch.float64)
            got, want = (differentiate(each, model, x) for each in (compiled, model))
            torch.testing.assert_close(got, want)
    assert gained.compilations == 2


def test_both_passes_draw_the_same_masks(device):
    compiled = dynamic(Block(0.3).to(device, torch.float64))

    def repeatable(x):
        torch.manual_seed(0)
        return compiled(x)

    for length in (5, 3):
        x = torch.randn(2, length, 16, device=device, dtype=torch.float64, requires_grad=True)
        with torch.enable_grad():
            assert torch.autograd.gradcheck(repeatable, x, fast_mode=True)


def settle(call):
    """Calls until a static plan is due, and gives how many were compiled."""
    with counting() as gained:
        for _ in range(recurring.CALLS_TO_RECUR):
            call()
        recurring.wait()
    return gained.compilations


def test_shape_that_recurs_gets_a_static_plan(device):
    def function(x, n):
        return normalize(x)[:n] * 2

    compiled, (x,), (y,) = dynamic(function), *rows(device, [9, 12])
    compiled(y, 3)
    assert settle(lambda: compiled(x, 4)) == 1
    assert sweep(function, [[x, 4], [x, 4], [x, 5], [y, 4], [x, 4]], compiled) == 0
    assert settle(lambda: compiled(x, 4)) == 0


def test_static_plan_is_used_for_its_shape_alone(device, monkeypatch):
    compiled, (x,) = dynamic(normalize), *rows(device, [9])
    settle(lambda: compiled(x))
    taken, try_directly = [], Launch.try_directly

    def note(*arguments):
        taken.append(try_directly(*arguments))
        return taken[-1]

    monkeypatch.setattr(Launch, "try_directly", note)
    assert sweep(normalize, rows(device, [9, 9, 9, 10, 10]), compiled) == 0
    assert taken == [True, True, False]


def test_static_plans_draw_the_same_masks(device):
    model = Block(0.3).to(device)
    compiled, x = dynamic(model), torch.randn(3, 9, 16, device=device)
    want = differentiate(compiled, model, x)
    # One plan is compiled at a time, so the other pass has its turn in the next round.
    assert sum(settle(lambda: differentiate(compiled, model, x)) for _ in range(2)) == 2
    torch.testing.assert_close(differentiate(compiled, model, x), want)


def test_deterministic_mode_has_no_static_plans(device):
    compiled, (x,) = dynamic(normalize), *rows(device, [9])
    with deterministic():
        compiled(x)
        assert settle(lambda: compiled(x)) == 0


def test_changing_traffic_has_no_static_plans(device):
    compiled, memory = dynamic(torch.sin), torch.randn(100, device=device)
    with counting() as gained:
        for call in range(100 * recurring.CALLS_TO_RECUR):
            compiled(memory[: 2 + call % 64])
        recurring.wait()
    assert gained.compilations == 1


def test_max_variants_bounds_variants_and_static_plans(device):
    compiled, before = dynamic(normalize, max_variants=3), count_programs()
    for (x,) in rows(device, [9, 10, 11, 12]):
        settle(lambda x=x: compiled(x))
    assert count_programs() - before == 3
    memory = torch.randn(100, device=device)
    sweep(normalize, [[memory[start : start + 54].view(9, 6)] for start in (1, 2, 4)], compiled)
    assert count_programs() - before == 3


def test_memory_is_flat_over_thousands_of_shapes(device):
    compiled, given = dynamic(torch.sin), []

    def call(sizes):
        for size in sizes:
            compiled(torch.ones(size, device=device))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    x = torch.ones(2, device=device)
    given.append(weakref.ref(x.untyped_storage()))
    compiled(x)
    del x
    tracemalloc.start()
    try:
        assert abs(call(range(2, 2050)) - call(range(2050, 4098))) < 20_000
    finally:
        tracemalloc.stop()
    assert not any(each() for each in given)


def test_outgrown_blocks_are_given_back(cuda, monkeypatch):
    for name in ("_largest_arenas", "_largest_slabs"):
        monkeypatch.setattr(large_blocks, name, defaultdict(lambda: 32 << 20))
    layers = nn.Linear(8, 4096), nn.Tanh(), nn.Linear(4096, 512), nn.Tanh(), nn.Linear(512, 8)
    model = nn.Sequential(*layers).to(cuda)
    compiled = dynamic(model)
    differentiate(compiled, model, torch.randn(100, 8, device=cuda))
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    reserved, allocated = torch.cuda.memory_reserved(), torch.cuda.memory_allocated()
    for count in range(4000, 20_000, 500):
        differentiate(compiled, model, torch.randn(count, 8, device=cuda))
    peak = torch.cuda.max_memory_allocated() - allocated
    assert torch.cuda.memory_reserved() - reserved < 2 * peak


def test_fork_and_exit_during_a_compilation(device):
    script = f"""if True:
        import os, signal, torch
        from cg_mlir._torch.run.recurring import CALLS_TO_RECUR
        torch.set_num_threads(1)
        compiled = torch.compile(lambda x: (x @ x.t()).softmax(1), backend="cg", dynamic=True)
        for _ in range(CALLS_TO_RECUR):
            compiled(torch.ones(5, 3, device="{device}"))
        if os.fork() == 0:
            signal.alarm(100)
            print(torch.compile(lambda x: x + 1, backend="cg")(torch.ones(1)).item(), flush=True)
            os._exit(0)
        os.wait()
        for _ in range(CALLS_TO_RECUR):
            compiled(torch.ones(7, 3, device="{device}"))
    """
    assert execute(sys.executable, "-c", script) == "2.0\n"


def test_new_shapes_inside_the_callers_graph(cuda):
    compiled, (x,), (y,) = dynamic(normalize), *rows(cuda, [9, 17])
    compiled(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = [compiled(x), compiled(y)]
    y.normal_()
    graph.replay()
    torch.testing.assert_close(results, [normalize(x), normalize(y)])

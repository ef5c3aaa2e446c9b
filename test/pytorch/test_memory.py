"""Scratch memory comes from PyTorch's allocator, and goes back to it when it is idle."""

import gc
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import cg_mlir
from eager import counting, stall, strict, strict_for_threads

pytestmark = pytest.mark.usefixtures("cuda")


@pytest.fixture(autouse=True)
def without_earlier_programs(fresh_dynamo):
    """Releasing one also releases the idle scratch memory of the others."""
    gc.collect()


def square(x):
    return (x @ x.t()).sum()


def measure_allocated():
    gc.collect()
    return torch.cuda.memory_allocated()


def test_a_large_pool_is_held_only_during_the_call():
    compiled, x = strict(square), torch.ones(8192, 8, device="cuda")
    before = measure_allocated()
    torch.cuda.reset_peak_memory_stats()
    assert compiled(x).item() == 8 * 8192**2
    assert torch.cuda.max_memory_allocated() - before >= 4 * 8192**2
    assert measure_allocated() <= before


def test_queued_calls_are_safe_from_what_reuses_their_pool():
    compiled = strict(lambda x: (x @ x.t()).softmax(0).sum())
    x, results = torch.ones(4096, 8, device="cuda"), []
    for _ in range(20):
        results.append(compiled(x))
        torch.full((4096, 4096), torch.nan, device="cuda")
    assert torch.stack(results).tolist() == [4096] * 20


def test_variants_share_a_small_pool_until_they_are_released():
    compiled = torch.compile(square, backend="cg", dynamic=False, options={"strict": True})
    x = torch.ones(2000, 8, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        compiled(x)
        held = measure_allocated()
        for rows in range(1990, 1995):
            compiled(x[:rows])
        # The program of an earlier test may be released meanwhile.
        assert measure_allocated() <= held
    del compiled
    torch.compiler.reset()
    assert measure_allocated() <= held - 4 * 2000**2


def test_finished_streams_keep_little():
    compiled, x = strict(square), torch.ones(2000, 8, device="cuda")
    before = measure_allocated()
    torch.cuda.synchronize()
    for _ in range(24):
        with torch.cuda.stream(torch.cuda.Stream()):
            assert compiled(x).item() == 8 * 2000**2
    assert measure_allocated() - before <= 32 << 20


def test_running_out_of_memory_is_pytorchs_error():
    compiled = torch.compile(square, backend="cg", dynamic=False)
    with pytest.raises(torch.OutOfMemoryError):
        compiled(torch.ones(300_000, 8, device="cuda"))
    assert compiled(torch.ones(30, 8, device="cuda")).item() == 7200


@torch.library.custom_op("cg_test::rolled", mutates_args=())
def rolled(x: torch.Tensor) -> torch.Tensor:
    return x.roll(1, 0) + x.roll(2, 0)


rolled.register_fake(torch.empty_like)
cg_mlir.mark_capturable(rolled)


def test_many_foreign_calls_on_moving_tensors_from_threads():
    def function(x):
        return torch.fft.rfft(rolled(x) * 2).abs()[..., 0]

    compiled, rows = strict_for_threads(function), torch.rand(64, 8, 256, device="cuda")
    wanted, streams = function(rows.transpose(0, 1)), [torch.cuda.Stream() for _ in range(4)]
    compiled(rows[0])
    torch.cuda.synchronize()

    def call(stream, count):
        with torch.no_grad(), torch.cuda.stream(stream):
            errors = [
                (compiled(rows[n % 64]) - wanted[:, n % 64]).abs().max() for n in range(count)
            ]
            return torch.stack(errors).max().item()

    def measure(count):
        assert max(threads.map(call, streams, [count] * 4)) < 1e-2
        return (
            measure_allocated(),
            torch.cuda.memory_reserved(),
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10,
        )

    with ThreadPoolExecutor(4) as threads:
        before = measure(2500)
        with counting() as count:
            after = measure(2500)
    assert count.fallbacks == 0
    assert after[:2] <= before[:2]
    assert after[2] - before[2] < 8 << 20


@torch.enable_grad()
def test_lasting_tensors_do_not_pin_the_block_of_the_activations(cuda):
    layers = (each for _ in range(8) for each in (torch.nn.Linear(1024, 1024), torch.nn.Tanh()))
    model = torch.nn.Sequential(*layers).to(cuda)
    optimizer, compiled = torch.optim.Adam(model.parameters(), fused=True), strict(model)
    x = torch.randn(32768, 1024, device=cuda)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    reserved, allocated = torch.cuda.memory_reserved(), torch.cuda.memory_allocated()
    for number in range(4):
        optimizer.zero_grad()
        compiled(x).sum().backward()
        optimizer.step()
        if number == 1:
            torch.cuda.empty_cache()
    peak = torch.cuda.max_memory_allocated() - allocated
    assert torch.cuda.memory_reserved() - reserved < 1.25 * peak


@torch.enable_grad()
def test_gradients_return_to_their_addresses_unless_they_are_in_use(cuda):
    model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(12))).to(cuda)
    x, side, seen, held = torch.randn(8, 64, device=cuda), torch.cuda.Stream(), [], []

    @cg_mlir.compile_step
    def step():
        model.zero_grad()
        model(x).sum().backward()

    for number in range(8):
        step()
        held.append(torch.empty(100 * number + 1, device=cuda))
        seen.append([each.grad.data_ptr() for each in model.parameters()])
    # Small gradients are allocated a step ahead, so two sets take turns.
    assert seen[2:] == seen[2:4] * 3
    want = model[0].weight.grad.clone()
    side.wait_stream(torch.cuda.current_stream())
    with side:
        stall()
        got = model[0].weight.grad.clone()
    model[0].weight.grad.record_stream(side)
    x.mul_(2)
    step()
    torch.cuda.synchronize()
    assert torch.equal(got, want)

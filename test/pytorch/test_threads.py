"""Many threads and streams, while functions come and go."""

import gc
import resource
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from eager import counting, strict_for_threads
from support import execute


def scaled_matmul(x, scale):
    return (x @ x).sum(0) * scale


def fresh_function():
    """Dynamo keeps compiled code as long as its code object lives."""
    return strict_for_threads(types.FunctionType(scaled_matmul.__code__.replace(), globals()))


def measure_memory(device):
    torch.compiler.reset()
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    return resident, torch.cuda.memory_allocated() if device == "cuda" else 0


def test_ten_thousand_calls_from_eight_threads(device):
    inputs = [torch.full((16, 16), float(value), device=device) for value in range(8)]
    streams = [torch.cuda.Stream() for _ in range(3)] if device == "cuda" else []
    torch.get_device_module(device).synchronize()

    def run_round(calls):
        shared = [fresh_function()]

        @torch.no_grad()
        def work(number):
            # The other threads make their first CUDA call through cg.
            if number < 2 * len(streams):
                torch.cuda.set_stream(streams[number % len(streams)])
            for call in range(calls):
                if number == 0 and call % 100 == 50:
                    shared[0] = fresh_function()
                result = shared[0](inputs[number], torch.tensor(float(call)))
                assert result.tolist() == [256 * number**2 * call] * 16

        with counting() as gained, ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
        assert gained.launches == 8 * calls
        shared.clear()
        return measure_memory(device)

    host_before, device_before = [run_round(250) for _ in range(2)][-1]
    host_after, device_after = run_round(1250)
    assert device_after == device_before
    assert host_after - host_before < 32 << 20


def test_the_first_thread_that_compiles_may_end(monkeypatch):
    script = """if True:
        import threading, torch
        compiled = torch.compile(lambda x: x.sum(), backend="cg")
        threading.stack_size(64 << 20)  # Too large for glibc to keep mapped.
        thread = threading.Thread(target=compiled, args=[torch.ones(2)])
        thread.start()
        thread.join()
        print([compiled(torch.ones([2] * rank)).item() for rank in (2, 3)])
    """
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert execute(sys.executable, "-c", script) == "[4.0, 8.0]\n"


def test_another_thread_synchronizes_while_library_calls_are_recorded(cuda):
    done = threading.Event()

    def synchronize():
        while not done.is_set():
            torch.cuda.synchronize()

    compiled = strict_for_threads(lambda x, w: torch.conv1d(x @ x, w).sum())
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(synchronize)
        try:
            # Each new address records the calls again.
            inputs = [torch.ones(1, 64, 64, device=cuda) for _ in range(300)]
            weight = torch.ones(32, 64, 1, device=cuda)
            assert {compiled(x, weight).item() for x in inputs} == {32 * 64**3}
        finally:
            done.set()
    other.result()


@pytest.mark.parametrize("strict", [False, True])
def test_other_threads_go_on_while_graphs_are_built(strict, cuda):
    done = threading.Event()

    def disturb():
        rounds = 0
        with torch.cuda.stream(torch.cuda.Stream()):
            while not done.is_set():
                x = torch.ones(1000 + rounds % 50 * 100_000).cuda()
                torch.cuda.set_rng_state(torch.cuda.get_rng_state())
                assert (x + torch.rand_like(x)).min().item() >= 1
                torch.cuda.empty_cache()
                rounds += 1
        return rounds

    compiled = torch.compile(
        lambda x: x @ x @ x, backend="cg", dynamic=True, options={"strict": strict}
    )
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(disturb)
        try:
            for size in range(8, 28):
                inputs = [torch.ones(size, size, device=cuda) for _ in range(20)]
                assert [compiled(x)[0, 0].item() for x in inputs] == [size**2] * 20
        finally:
            done.set()
    assert other.result() > 10

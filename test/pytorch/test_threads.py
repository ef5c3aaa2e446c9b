"""Many threads and streams, while functions come and go."""

import gc
import resource
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from eager import strict


def scaled_product(x, scale):
    return (x @ x).sum(0) * scale


def fresh_function():
    """Dynamo keeps compiled code as long as its code object lives."""
    return strict(types.FunctionType(scaled_product.__code__.replace(), globals()))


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

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
        shared.clear()
        return measure_memory(device)

    host_before, device_before = [run_round(250) for _ in range(2)][-1]
    host_after, device_after = run_round(1250)
    assert device_after == device_before
    assert host_after - host_before < 32 << 20


def test_other_threads_go_on_while_graphs_are_built(cuda):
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

    compiled = torch.compile(lambda x: x @ x @ x, backend="cg", dynamic=True)
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(disturb)
        try:
            for size in range(8, 28):
                inputs = [torch.ones(size, size, device=cuda) for _ in range(20)]
                assert [compiled(x)[0, 0].item() for x in inputs] == [size**2] * 20
        finally:
            done.set()
    assert other.result() > 10

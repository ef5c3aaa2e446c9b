"""Times workloads whose shapes change: the first passes over them, and the steady state.

Each row has a process and empty caches of its own. Eager runs alone. The others warm up at the same
time, until cg has compiled every shape, and then take turns to time their steady state.
"""

import argparse
import fcntl
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from pathlib import Path

import torch
import transformers

import cg_mlir
from compare import print_table
from startup import CACHES, in_own_process

SYSTEMS = {
    "eager": lambda function: function,
    "reduce-overhead": partial(torch.compile, mode="reduce-overhead"),
    "cg": partial(torch.compile, backend="cg"),
}


def bert_lengths(system: str, device: str) -> Callable[[], None]:
    model = transformers.BertModel(transformers.BertConfig()).eval().to(device, torch.float16)
    forward = SYSTEMS[system](lambda ids: model(ids).last_hidden_state)
    lengths = random.Random(0).sample(range(8, 513), 64)
    batches = [torch.randint(30000, (1, length), device=device) for length in lengths]

    def run() -> None:
        for ids in batches:
            forward(ids).sum().item()

    return run


def generate(system: str, device: str) -> Callable[[], None]:
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval().to(device, torch.float16)
    forward = SYSTEMS[system](model.forward)

    def step(**inputs: object) -> object:
        result = forward(**inputs)
        # The next call overwrites what `reduce-overhead` gives, and the cache must outlast it.
        for layer in inputs["past_key_values"].layers if system == "reduce-overhead" else ():
            layer.keys, layer.values = layer.keys.clone(), layer.values.clone()
        return result

    model.forward = wraps(model.forward)(step)
    prompt = torch.randint(30000, (1, 16), device=device)
    return partial(model.generate, prompt, min_new_tokens=48, max_new_tokens=48, pad_token_id=0)


WORKLOADS = {"BERT, 64 lengths": bert_lengths, "GPT-2, 48 new tokens": generate}


def time_pass(run: Callable[[], None]) -> float:
    start = time.perf_counter()
    run()
    torch.cuda.synchronize()
    return time.perf_counter() - start


@torch.no_grad()
def measure(name: str, system: str, limit: float, folder: Path) -> dict[str, float]:
    os.environ.update({cache: str(folder / name / system / cache) for cache in CACHES})
    torch.manual_seed(0)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        run, times, is_steady = WORKLOADS[name](system, "cuda"), [], False
        while len(times) < 20 or not (is_steady or sum(times) > limit):
            fallbacks = cg_mlir.stats().fallbacks
            times.append(time_pass(run))
            is_steady = cg_mlir.stats().fallbacks == fallbacks
        fcntl.flock(lock, fcntl.LOCK_EX)
        steady = statistics.median(time_pass(run) for _ in range(7))
    return {
        "first pass, s": times[0],
        "20 passes, s": sum(times[:20]),
        "warm-up, passes": len(times),
        "warm-up, s": sum(times),
        "steady pass, ms": steady * 1e3,
        "reserved, MB": torch.cuda.memory_reserved() >> 20,
        "cg's plans": cg_mlir.stats().compilations,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="the longest warm-up")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    arguments = parser.parse_args()
    cases = [(name, system) for name in arguments.workloads for system in arguments.systems]
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        ThreadPoolExecutor(len(cases)) as pool,
    ):
        pending = {}
        for case in sorted(cases, key=lambda case: case[1] != "eager"):
            pending[case] = pool.submit(
                in_own_process, measure, *case, arguments.seconds, Path(folder)
            )
            if case[1] == "eager":
                pending[case].result()
        for name in arguments.workloads:
            rows = {system: pending[name, system].result() for system in arguments.systems}
            print_table(name, rows, lambda value: str(round(value, 1)))


if __name__ == "__main__":
    main()

"""Times workloads whose shapes change: the first pass over them, and the steady state.

Each figure has a process and empty caches of its own. Passes repeat until `--seconds` have gone by
since the first ended, and the steady state is the median of the last five.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path

import torch
import transformers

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


@torch.no_grad()
def measure(name: str, system: str, seconds: float, folder: Path) -> dict[str, float]:
    os.environ.update({cache: str(folder / cache) for cache in CACHES})
    torch.manual_seed(0)
    run, times = WORKLOADS[name](system, "cuda"), []
    while len(times) < 20 or (system != "eager" and sum(times[1:]) < seconds):
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return {
        "first pass, s": times[0],
        "20 passes, s": sum(times[:20]),
        "steady pass, ms": statistics.median(times[-5:]) * 1e3,
        "reserved, MB": torch.cuda.memory_reserved() >> 20,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    arguments = parser.parse_args()
    for name in arguments.workloads:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            rows = {
                system: in_own_process(
                    measure, name, system, arguments.seconds, Path(folder, system)
                )
                for system in arguments.systems
            }
        print_table(name, rows, "{:.1f}".format)


if __name__ == "__main__":
    main()

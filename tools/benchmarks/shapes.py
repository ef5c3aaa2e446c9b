"""Times traffic whose shapes never settle, and what one new or one recurring shape costs.

Each figure has a process and empty caches of its own. The processes warm up side by
side, and take turns to be timed. The suffix `+flash` turns cuDNN's attention off, which spares
PyTorch a slow plan for each shape.
"""

import argparse
import contextlib
import fcntl
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers

import cg_mlir
from cg_mlir._torch.run import recurring
from compare import print_table
from startup import CACHES, in_own_process

DEVICE = "cuda"
WARM_UP_REQUESTS, TIMED_REQUESTS, MOST_SECONDS = 8, 100, 12
SYSTEMS: dict[str, Callable[..., Any]] = {
    "eager": lambda function: function,
    "default": torch.compile,
    "reduce-overhead": partial(torch.compile, mode="reduce-overhead"),
    "cg": partial(torch.compile, backend="cg"),
}
LLAMA = {
    "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "vocab_size": 128256,
    "num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": True,
}  # fmt: skip

Wrap = Callable[..., Any]
Request = Callable[[random.Random], torch.Tensor]


def draw_tokens(rng: random.Random, batch: int, longest: int) -> dict[str, torch.Tensor]:
    """Sentences of random lengths, padded to the longest."""
    lengths = torch.tensor([rng.randint(4, longest) for _ in range(batch)])
    mask = (torch.arange(int(lengths.max())) < lengths[:, None]).long().to(DEVICE)
    return {"input_ids": torch.randint_like(mask, 5, 500) * mask, "attention_mask": mask}


def make_embedder(wrap: Wrap) -> Callable[..., torch.Tensor]:
    model = transformers.BertModel(transformers.BertConfig()).eval().to(DEVICE, torch.float16)

    def embed(input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return (model(input_ids, attention_mask)[0] * attention_mask[..., None]).mean(1)

    return torch.no_grad()(wrap(embed))


def sentences(wrap: Wrap) -> Request:
    embed = make_embedder(wrap)
    return lambda rng: embed(**draw_tokens(rng, rng.randint(1, 16), 256))


def chat(wrap: Wrap) -> Request:
    with torch.device(DEVICE):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA)).eval().bfloat16()
    model.forward = wrap(model.forward)
    settings = {"min_new_tokens": 16, "max_new_tokens": 16, "do_sample": False, "pad_token_id": 0}
    return lambda rng: model.generate(**draw_tokens(rng, 1, 1000), **settings)


def finetune(wrap: Wrap) -> Request:
    config = transformers.BertConfig(num_hidden_layers=6)
    model = transformers.BertForSequenceClassification(config).train().to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    get_loss = wrap(lambda **batch: model(**batch).loss)

    def step(rng: random.Random) -> torch.Tensor:
        batch = draw_tokens(rng, 8, rng.randint(16, 256))
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = get_loss(**batch, labels=batch["input_ids"][:, 0] % 2)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def photos(wrap: Wrap) -> Request:
    classify = torch.no_grad()(wrap(torchvision.models.resnet18().eval().to(DEVICE, torch.float16)))

    def request(rng: random.Random) -> torch.Tensor:
        sides = rng.randint(200, 640), rng.randint(200, 640)
        return classify(torch.randn(1, 3, *sides, device=DEVICE, dtype=torch.float16))

    return request


TRAFFIC = {each.__name__: each for each in (sentences, chat, finetune, photos)}


def time_call(call: Callable[[], torch.Tensor]) -> tuple[float, float]:
    """The seconds until it returns, and until its result is ready."""
    start = time.perf_counter()
    result = call()
    returned = time.perf_counter()
    result.sum().item()
    return returned - start, time.perf_counter() - start


def prepare(system: str, folder: Path) -> Wrap:
    own = Path(tempfile.mkdtemp(dir=folder))
    os.environ.update({cache: str(own / cache) for cache in CACHES})
    torch.backends.cuda.enable_cudnn_sdp(not system.endswith("+flash"))
    torch.manual_seed(0)
    return SYSTEMS[system.removesuffix("+flash")]


@contextlib.contextmanager
def holding(folder: Path, kind: int) -> Iterator[None]:
    """Warm-ups share the lock, and a timing has it alone."""
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, kind)
        yield


def measure_traffic(name: str, system: str, folder: Path) -> dict[str, float]:
    with holding(folder, fcntl.LOCK_SH):
        request = partial(TRAFFIC[name](prepare(system, folder)), random.Random(0))
        warm_up = sum(time_call(request)[1] for _ in range(WARM_UP_REQUESTS))
    before, times = cg_mlir.stats(), list[float]()
    with holding(folder, fcntl.LOCK_EX):
        while len(times) < TIMED_REQUESTS and sum(times) < MOST_SECONDS:
            times.append(time_call(request)[1])
    return {
        "warm-up, s": warm_up,
        "mean, ms": statistics.mean(times) * 1e3,
        "median, ms": statistics.median(times) * 1e3,
        "reserved, MB": torch.cuda.memory_reserved() >> 20,
        "cg's later plans": cg_mlir.stats().compilations - before.compilations,
        "cg's fallbacks": cg_mlir.stats().fallbacks - before.fallbacks,
    }


def call_on_shape(embed: Callable[..., torch.Tensor], *shape: int) -> tuple[float, float]:
    ids = torch.randint(5, 500, shape, device=DEVICE)
    return time_call(partial(embed, ids, torch.ones_like(ids)))


def get_resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def measure_new_shapes(system: str, folder: Path) -> dict[str, float]:
    """BERT on 2,000 shapes, none of which comes twice."""
    shapes = [(batch, length) for batch in range(2, 17) for length in range(4, 257)]
    shapes = random.Random(0).sample(shapes, WARM_UP_REQUESTS + 2000)
    with holding(folder, fcntl.LOCK_SH):
        embed = make_embedder(prepare(system, folder))
        for _ in range(WARM_UP_REQUESTS):
            call_on_shape(embed, *shapes.pop())
    row, host_times = {}, []
    with holding(folder, fcntl.LOCK_EX):
        for count, shape in enumerate(shapes, 1):
            host_times.append(call_on_shape(embed, *shape)[0])
            if count in (500, 2000):
                row[f"resident after {count}, MB"] = get_resident_mb()
                row[f"reserved after {count}, MB"] = torch.cuda.memory_reserved() >> 20
    return {"host time, ms": statistics.median(host_times) * 1e3, **row}


def measure_recurring_shape(sizes: str, folder: Path) -> dict[str, float]:
    """BERT on one shape, before and after that has had the time to get a static plan."""

    def time_shape(count: int) -> float:
        with holding(folder, fcntl.LOCK_EX):
            return statistics.median(call_on_shape(embed, 8, 128)[1] for _ in range(count)) * 1e3

    with holding(folder, fcntl.LOCK_SH):
        wrap = partial(prepare("cg", folder), dynamic=None if sizes == "symbolic" else False)
        embed = make_embedder(wrap)
        for shape in [(3, 50), (5, 90), (8, 128)]:
            call_on_shape(embed, *shape)
    first = time_shape(recurring.CALLS_TO_RECUR // 2)
    with holding(folder, fcntl.LOCK_SH):
        for _ in range(recurring.CALLS_TO_RECUR):
            call_on_shape(embed, 8, 128)
        recurring.wait()
    return {"at first, ms": first, "settled, ms": time_shape(200)}


Measure = Callable[[str, Path], dict[str, float]]


def tabulate(tables: dict[str, tuple[Measure, list[str]]]) -> None:
    """A row stays empty if its system cannot run the traffic."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        ThreadPoolExecutor(sum(len(rows) for _, rows in tables.values())) as pool,
    ):
        pending = {
            title: {row: pool.submit(in_own_process, measure, row, Path(folder)) for row in rows}
            for title, (measure, rows) in tables.items()
        }
        for title, rows in pending.items():
            results = {row: {} if each.exception() else each.result() for row, each in rows.items()}
            print_table(title, results, lambda value: str(round(value, 2)))


def main() -> None:
    systems = [base + suffix for base in SYSTEMS for suffix in ("", "+flash")]
    names = [*TRAFFIC, "new", "recurring"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=names, default=names)
    parser.add_argument("--systems", nargs="+", choices=systems, default=systems[:-1])
    arguments = parser.parse_args()
    tables: dict[str, tuple[Measure, list[str]]] = {
        **{name: (partial(measure_traffic, name), arguments.systems) for name in TRAFFIC},
        "new": (measure_new_shapes, ["eager+flash", "cg"]),
        "recurring": (measure_recurring_shape, ["static", "symbolic"]),
    }
    tabulate({name: tables[name] for name in arguments.tables})


if __name__ == "__main__":
    main()

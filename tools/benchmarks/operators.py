"""Times every entry of PyTorch's operator database at a realistic size, under cg and in eager.

    python operators.py [--jobs 16] [--seconds 600] [--json FILE] [NAME ...]

An entry's largest sample is grown to about four million elements. It is timed forward, and then
forward and backward. The times are the GPU's alone: the calls are queued behind a kernel that
sleeps. Workers compile side by side, and then take turns to be timed.
"""

import argparse
import contextlib
import itertools
import json
import statistics
import subprocess
import sys
import threading
import time
import types
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

ELEMENTS = 2**22
FACTORIZATION_ELEMENTS = 2**14
"""For linear algebra, whose time grows faster than its size, and for other such entries."""
GROWS_FASTER = (
    "linalg.", "cholesky", "lu", "qr", "svd", "pca_lowrank", "geqrf", "ormqr", "pinverse", "logdet",
    "triangular_solve", "matrix_exp", "kron", "outer", "cartesian_prod", "combinations", "meshgrid",
    "diag_embed", "diagflat", "block_diag", "repeat", "tile", "cdist", "isin", "cov", "corrcoef",
    "nn.functional.pdist", "nn.functional.ctc_loss", "nn.functional.multilabel_margin_loss",
    "nn.functional.bilinear", "nn.functional.one_hot", "einsum", "tensordot", "jiterator",
)  # fmt: skip
GRACE_SECONDS = 25
TAKES_POSITIONS = ("index_", "gather", "scatter", "take", "nn.functional.embedding")

Sample = tuple[Any, tuple[Any, ...], dict[str, Any]]


def list_tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def move_to_gpu(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return leaf.detach().cuda().requires_grad_(leaf.requires_grad)
    return "cuda" if isinstance(leaf, str | torch.device) and str(leaf) == "cpu" else leaf


def repeat(x: Tensor, factors: list[int], spreads_positions: bool) -> Tensor:
    """Keeps the values in their range, so that the sample stays valid."""
    grown = x.detach().repeat(factors) if x.dim() else x.detach()
    if grown.is_floating_point() and x.dim():
        grown = grown * (1 - torch.rand_like(grown) / 64)
    elif spreads_positions and x.dtype == torch.int64 and x.numel() and x.max() > 0:
        grown = grown * max(factors) + torch.randint_like(grown, max(factors))
    return grown.requires_grad_(x.requires_grad)


def list_growths(name: str, sample: Sample, elements: int) -> Iterator[Sample]:
    """Grows every size of every tensor; or those of the first tensor; or only its batch."""
    first = list_tensors(sample)[0]
    largest = max(list_tensors(sample), key=Tensor.numel)
    if "conv" not in name:
        sides = sum(size > 1 for size in largest.shape)
        factor = max(round((elements / largest.numel()) ** (1 / max(sides, 1))), 1)
        spreads = name.startswith(TAKES_POSITIONS) and "bag" not in name
        yield tree_map_only(
            Tensor,
            lambda x: repeat(x, [factor if size > 1 else 1 for size in x.shape], spreads),
            sample,
        )
    batch = [max(elements // first.numel(), 1)] + [1] * (first.dim() - 1)
    side = max(round(batch[0] ** (1 / max(first.dim() - 1, 1))), 1)
    pictures = [1 if axis == 1 else side for axis in range(first.dim())]
    for factors in pictures, batch:
        yield tree_map_only(
            Tensor, lambda x, by=factors: repeat(x, by, False) if x is first else x, sample
        )


def make_call(function: Callable[..., Any], sample: Sample, backward: bool) -> Callable[[], Any]:
    if not backward:
        return torch.no_grad()(lambda: function(*sample))
    inputs = [each for each in list_tensors(sample) if each.requires_grad]
    seeds: list[Tensor] = []

    def call() -> Any:
        outputs = [each for each in list_tensors(function(*sample)) if each.requires_grad]
        seeds[:] = seeds or map(torch.ones_like, outputs)
        return torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)

    return call


def measure_gpu_us(call: Callable[[], Any]) -> float:
    """The sleep outlasts the host's part of a call, unless the call waits for the GPU."""
    began = time.perf_counter()
    call()
    sleep_cycles = int(min(time.perf_counter() - began, 0.02) * 4e9) + 1_000_000
    times = []
    for _ in range(5):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(sleep_cycles)
        start.record()
        call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3)
    return float(statistics.median(times[1:]))


class Case:
    """Holds no tensors between its compilation and its timing, since all would not fit."""

    def __init__(self, entry: Any, backward: bool) -> None:
        self.entry, self.backward = entry, backward
        self.name = ".".join(filter(None, (entry.name, entry.variant_test_name)))
        self.growth = 0

        def function(x: Any, args: Any, kwargs: Any) -> Any:
            return entry.op(x, *args, **kwargs)

        self.eager = function
        # Dynamo keeps what it compiles with the code, so each case needs a copy of that.
        own = types.FunctionType(
            function.__code__.replace(), globals(), closure=function.__closure__
        )
        self.compiled = torch.compile(own, backend="cg", dynamic=False, fullgraph=True)

    def list_samples(self) -> Iterator[Sample]:
        torch.manual_seed(0)
        floats = torch.float32 in self.entry.supported_dtypes("cuda")
        # Making every sample on a GPU that all workers share would take most of the time.
        given = self.entry.sample_inputs(
            "cpu", torch.float32 if floats else torch.int64, requires_grad=self.backward
        )
        largest = max(
            ((each.input, each.args, each.kwargs) for each in given),
            key=lambda sample: sum(map(Tensor.numel, list_tensors(sample))),
        )
        elements = FACTORIZATION_ELEMENTS if self.name.startswith(GROWS_FASTER) else ELEMENTS
        return list_growths(self.name, tree_map(move_to_gpu, largest), elements)

    def prepare(self) -> bool:
        """Finds a grown sample that eager runs, and compiles for it."""
        for number, sample in enumerate(self.list_samples()):
            try:
                make_call(self.eager, sample, self.backward)()
            except (RuntimeError, ValueError, IndexError, AssertionError):
                continue
            self.growth = number
            make_call(self.compiled, sample, self.backward)()
            return True
        return False

    def measure(self) -> dict[str, Any]:
        sample = next(itertools.islice(self.list_samples(), self.growth, None))
        eager, cg = (
            round(measure_gpu_us(make_call(each, sample, self.backward)), 1)
            for each in (self.eager, self.compiled)
        )
        shapes = [list(each.shape) for each in list_tensors(sample)]
        return {
            "name": self.name,
            "backward": self.backward,
            "shapes": shapes,
            "eager": eager,
            "cg": cg,
        }


def work(names: list[str], share: int, shares: int, seconds: float) -> None:
    from torch.testing._internal.common_methods_invocations import op_db

    warnings.simplefilter("ignore")
    entries = [each for each in op_db if not names or each.name in names]
    # Its grown offsets are out of order, and the failed check on the device would end the process.
    entries = [each for each in entries if each.full_name != "_segment_reduce.offsets"]
    cases, deadline = [], time.monotonic() + seconds
    for entry in entries[share::shares]:
        if time.monotonic() > deadline:
            print(f"There was no time for {entry.name}.", file=sys.stderr)
            continue
        for backward in (False, True)[: 1 + entry.supports_autograd]:
            case = Case(entry, backward)
            # An entry may have no sample with tensors, or one that Dynamo cannot trace.
            with contextlib.suppress(Exception):
                cases += [case] * case.prepare()
        if torch.cuda.memory_reserved() > 2**31:
            torch.cuda.empty_cache()
    print("ready", flush=True)
    sys.stdin.readline()
    for case in cases:
        print(json.dumps(case.measure()), flush=True)


def report(rows: list[dict[str, Any]]) -> None:
    ratios = [row["cg"] / row["eager"] for row in rows]
    print(f"{len(rows)} cases. cg's time over eager's: median {statistics.median(ratios):.2f}\n")
    print("| Entry | Shapes | cg, µs | Eager, µs | Ratio |\n|---|---|---|---|---|")
    for ratio, row in sorted(zip(ratios, rows, strict=True), key=lambda pair: -pair[0]):
        if ratio > 1.2:
            name = f"`{row['name']}`" + " and its gradient" * row["backward"]
            shapes = ", ".join(" x ".join(map(str, each)) for each in row["shapes"] if each)
            print(f"| {name} | {shapes} | {row['cg']:.0f} | {row['eager']:.0f} | {ratio:.1f} |")


def await_readiness(worker: subprocess.Popen[str], alarm: threading.Timer) -> bool:
    is_ready = "ready\n" in (worker.stdout or ())
    alarm.cancel()
    return is_ready


def lead(jobs: int, seconds: float) -> list[dict[str, Any]]:
    workers = [
        subprocess.Popen(
            [sys.executable, *sys.argv, f"--share={share}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for share in range(jobs)
    ]
    # A worker that is stuck in one call must not run while the others are timed.
    alarms = [threading.Timer(seconds + GRACE_SECONDS, each.kill) for each in workers]
    for alarm in alarms:
        alarm.start()
    with ThreadPoolExecutor(jobs) as pool:
        ready = list(itertools.compress(workers, pool.map(await_readiness, workers, alarms)))
    rows = []
    for worker in ready:
        lines = worker.communicate("\n")[0].splitlines()
        rows += [json.loads(line) for line in lines if line.startswith("{")]
    if failed := sum(each.wait() != 0 for each in workers):
        print(f"{failed} of {jobs} workers failed, so entries are missing.", file=sys.stderr)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--jobs", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=600, help="a limit on compiling")
    parser.add_argument("--json", type=Path, help="a file for the figures of all cases")
    parser.add_argument("--share", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.share is not None:
        return work(args.names, args.share, args.jobs, args.seconds)
    rows = lead(args.jobs, args.seconds)
    if args.json:
        args.json.write_text(json.dumps(rows))
    report(rows)


if __name__ == "__main__":
    main()

"""Times each workload's first call: compiling from nothing, and again from cg's disk cache.

Every figure has a process and empty caches of its own, the driver's and Triton's included.
"""

import argparse
import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import torch
import torchvision  # noqa: F401
from transformers import BertModel, GPT2Model  # noqa: F401

from compare import build, make_step, print_table
from workloads import WORKLOADS

CACHES = ["CG_CACHE_DIR", "CUDA_CACHE_PATH", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"]
# The imports above are the same for all systems, so they happen once, before any process forks.
_context = multiprocessing.get_context("forkserver")


@dataclass
class FirstCall:
    seconds: float
    in_cg: float
    """Importing the back end, and all that follows Dynamo's and AOTAutograd's tracing."""


def time_cg(spent: list[float]) -> None:
    """Adds to `spent` the time that cg takes, from now on."""
    start = time.perf_counter()
    from cg_mlir._torch.backend import Executor

    spent.append(time.perf_counter() - start)
    run = Executor.__call__

    def timed(*arguments: object) -> object:
        start, earlier = time.perf_counter(), len(spent)
        results = run(*arguments)
        spent[earlier:] = [time.perf_counter() - start]  # It may have called itself.
        return results

    Executor.__call__ = timed


def call_once(name: str, system: str, folder: Path, results: Connection) -> None:
    os.setsid()
    os.environ.update({cache: str(folder / cache) for cache in CACHES})
    workload = build(name)
    inputs = workload.make_inputs()
    torch.cuda.synchronize()
    spent: list[float] = []
    start = time.perf_counter()
    if system == "cg":
        time_cg(spent)
    make_step(workload, system)(*inputs)
    torch.cuda.synchronize()
    results.send(FirstCall(time.perf_counter() - start, sum(spent)))


def measure(name: str, system: str, folder: Path) -> FirstCall:
    receiver, sender = _context.Pipe(duplex=False)
    process = _context.Process(target=call_once, args=(name, system, folder, sender))
    process.start()
    sender.close()
    try:
        return receiver.recv()
    finally:
        # Inductor's workers would outlive it.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()


def compare(name: str, with_inductor: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        cold = measure(name, "cg", Path(folder, "cg"))
        warm = measure(name, "cg", Path(folder, "cg"))
        row = {"cg": cold.seconds, "of which cg": cold.in_cg}
        if with_inductor:
            row["default"] = measure(name, "default", Path(folder, "default")).seconds
            row["cg / default"] = cold.seconds / row["default"]
    row |= {"cg, cached": warm.seconds, "of which cg, cached": warm.in_cg}
    print(name, row, file=sys.stderr, flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--jobs", type=int, default=1, help="workloads to run at once")
    parser.add_argument("--cg-only", action="store_true")
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        rows = pool.map(lambda name: compare(name, not arguments.cg_only), arguments.workloads)
        results = dict(zip(arguments.workloads, rows, strict=True))
    print_table("First call, s", results, "{:.2f}".format)


if __name__ == "__main__":
    main()

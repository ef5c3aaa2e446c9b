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
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from compare import build, make_step, print_table
from overhead import time_cg
from workloads import WORKLOADS

CACHES = ["CG_CACHE_DIR", "CUDA_CACHE_PATH", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"]
_context = multiprocessing.get_context("forkserver")
# These are the same for all systems, so they are imported once, before any process forks.
_context.set_forkserver_preload(
    [
        "torchvision",
        "transformers.models.bert.modeling_bert",
        "transformers.models.gpt2.modeling_gpt2",
    ]
)


@dataclass
class FirstCall:
    seconds: float
    in_cg: float
    """Importing the back end, and all that follows Dynamo's and AOTAutograd's tracing."""


def call_once(name: str, system: str, folder: Path) -> FirstCall:
    os.environ.update({cache: str(folder / cache) for cache in CACHES})
    workload = build(name)
    inputs = workload.make_inputs()
    torch.cuda.synchronize()
    spent: list[float] = []
    start = time.perf_counter()
    if system == "cg":
        mock.patch("cg_mlir._torch.run.executor.Executor.__call__", time_cg(spent)).start()
        spent.append(time.perf_counter() - start)
    make_step(workload, system)(*inputs)
    torch.cuda.synchronize()
    return FirstCall(time.perf_counter() - start, sum(spent))


def _send_result(results: Connection, function: Callable[..., Any], *arguments: object) -> None:
    os.setsid()
    results.send(function(*arguments))


def in_own_process(function: Callable[..., Any], *arguments: object) -> Any:
    receiver, sender = _context.Pipe(duplex=False)
    process = _context.Process(target=_send_result, args=(sender, function, *arguments))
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
        cold = in_own_process(call_once, name, "cg", Path(folder, "cg"))
        warm = in_own_process(call_once, name, "cg", Path(folder, "cg"))
        row = {"cg": cold.seconds, "of which cg": cold.in_cg}
        if with_inductor:
            row["default"] = in_own_process(
                call_once, name, "default", Path(folder, "default")
            ).seconds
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

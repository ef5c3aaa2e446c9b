"""Compares an exported plan of gpt2_token with torch.compile: at start-up, and in each call."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

import cg_mlir
from compare import build, make_step, measure_latencies, print_table, record_by_hand
from startup import CACHES

WORKLOAD = "gpt2_token"
# Each prints a line once it has its first result.
_FROM_PLAN = """
import sys, torch, cg_mlir
print(cg_mlir.load(sys.argv[1])(torch.ones(1, 1, dtype=torch.long, device="cuda")).sum().item())
"""
_FROM_PLAN_WITH_ARRAYS = """
import sys, numpy, cg_mlir
print(cg_mlir.load(sys.argv[1])(numpy.ones((1, 1), int)).sum())
"""
_COMPILING = """
import sys, torch, transformers
model = transformers.GPT2Model.from_pretrained(sys.argv[1]).eval().cuda()
with torch.no_grad(), torch.autocast("cuda", torch.float16):
    compiled = torch.compile(model, backend=sys.argv[2])
    print(compiled(torch.ones(1, 1, dtype=torch.long, device="cuda"))[0].sum().item())
"""


def time_start(script: str, *arguments: object) -> float:
    command, start = [sys.executable, "-u", "-c", script, *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        float(process.stdout.readline())
        return time.perf_counter() - start


def compare_starts(plan: Path, weights: Path) -> None:
    starts = {
        "plan, tensors": (_FROM_PLAN, plan),
        "plan, arrays": (_FROM_PLAN_WITH_ARRAYS, plan),
        "torch.compile, cg": (_COMPILING, weights, "cg"),
        "torch.compile, Inductor": (_COMPILING, weights, "inductor"),
    }

    def time_twice(command: tuple[Any, ...]) -> dict[str, float]:
        return {cache: time_start(*command) for cache in ("first process", "warm caches")}

    with ThreadPoolExecutor(len(starts)) as pool:
        rows = dict(zip(starts, pool.map(time_twice, starts.values()), strict=True))
    print_table("From process start to first result, s", rows, "{:.2f}".format)


def compare_calls(plan: Path) -> None:
    workload = build(WORKLOAD)
    batches = [workload.make_inputs() for _ in range(4)]
    steps = {"loaded plan": cg_mlir.load(plan), "cg": make_step(workload, "cg")}
    steps["default+graph"] = record_by_hand(make_step(workload, "default"), workload.make_inputs())
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(3):
        for name, step in steps.items():
            times[name] += measure_latencies(step, batches, 40)[8:]
    row = {name: statistics.median(each) for name, each in times.items()}
    print_table("µs a call", {WORKLOAD: row}, "{:.0f}".format)


def main() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ.update({cache: str(Path(folder, cache)) for cache in CACHES})
        workload, plan, weights = build(WORKLOAD), Path(folder, "plan.cg"), Path(folder, "weights")
        cg_mlir.export(workload.forward, workload.make_inputs(), plan)
        workload.weights.save_pretrained(weights)
        torch.cuda.synchronize()
        compare_starts(plan, weights)
        compare_calls(plan)


if __name__ == "__main__":
    main()

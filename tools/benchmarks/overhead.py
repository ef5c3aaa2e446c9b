"""Times the host's part of an inference call, under cg and under a back end that does nothing."""

import argparse
import statistics
import time
from typing import Any
from unittest import mock

import torch

from compare import Step, build, compile_with, is_training, print_table
from workloads import WORKLOADS, Inputs


def time_cg(spent: list[float]) -> Step:
    """A replacement for `Executor.__call__`, which adds the seconds of each call to `spent`."""
    from cg_mlir._torch.backend import Executor

    run = Executor.__call__

    def timed(*arguments: object) -> object:
        start, earlier = time.perf_counter(), len(spent)
        results = run(*arguments)
        spent[earlier:] = [time.perf_counter() - start]  # It may have called itself.
        return results

    return timed


def do_nothing(module: torch.fx.GraphModule, examples: list[Any]) -> Step:
    results = module(*examples)
    return lambda *_: results


def measure_host(step: Step, batches: list[Inputs]) -> list[float]:
    times = []
    for call in range(40):
        start = time.perf_counter()
        _result = step(*batches[call % len(batches)])
        times.append((time.perf_counter() - start) * 1e6)
        torch.cuda.synchronize()
    return times[8:]


@torch.no_grad()
def measure(name: str) -> dict[str, float]:
    workload = build(name)
    batches = [workload.make_inputs() for _ in range(4)]
    steps = {
        "cg": compile_with("cg", workload.forward),
        "Dynamo alone": torch.compile(workload.forward, backend=do_nothing, dynamic=False),
    }
    times: dict[str, list[float]] = {system: [] for system in steps}
    for _ in range(10):
        for system, step in steps.items():
            times[system] += measure_host(step, batches)
    row = {system: statistics.median(each) for system, each in times.items()}
    row["difference"] = row["cg"] - row["Dynamo alone"]
    spent: list[float] = []
    with mock.patch("cg_mlir._torch.run.executor.Executor.__call__", time_cg(spent)):
        for _ in range(4):
            measure_host(steps["cg"], batches)
    return row | {"inside cg": statistics.median(spent) * 1e6}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    inference = [name for name in WORKLOADS if not is_training(name)]
    parser.add_argument("--workloads", nargs="+", choices=inference, default=["bert_b1"])
    names = parser.parse_args().workloads
    print_table("Host µs a call", {name: measure(name) for name in names}, "{:.0f}".format)

"""Shows how compile time and memory grow with a transformer's depth. It needs no GPU."""

import argparse
import multiprocessing
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import torch
import transformers

from cg_mlir._native import PACKAGE
from cg_mlir._torch.backend import backend
from compare import print_table


def measure(layers: int, trains: bool) -> dict[str, float]:
    """Traces on the host device, and then compiles the same IR for an H100."""
    os.environ["CG_CACHE_MB"] = "0"
    config = transformers.GPT2Config(n_layer=layers, n_embd=64, n_head=2, use_cache=False)
    model, tokens = transformers.GPT2Model(config).train(trains), torch.zeros(1, 16).long()
    with tempfile.TemporaryDirectory() as folder, torch.set_grad_enabled(trains):
        traced = []

        def note_time(*arguments: object) -> object:
            traced.append(time.perf_counter())
            return backend(*arguments, options={"strict": True, "dump": folder})

        start = time.perf_counter()
        result = torch.compile(model, backend=note_time)(tokens)[0]
        if trains:
            result.sum().backward()
        figures = {"Dynamo, s": traced[0] - start, "after it, s": time.perf_counter() - traced[0]}
        start, peak = time.perf_counter(), 0
        for source in Path(folder).glob("*.mlir"):
            options = "--cg-pipeline=chip=sm_90 host=false"
            # GNU time, since a child of this process would start with its peak of memory.
            command = [
                "time",
                "-f",
                "%M",
                PACKAGE / "bin" / "cg-opt",
                source,
                options,
                "-o",
                os.devnull,
            ]
            peak = max(peak, int(subprocess.run(command, capture_output=True, check=True).stderr))
    return figures | {
        "cg-opt, s": time.perf_counter() - start,
        "cg-opt, MB": peak / 1024,
        "process, MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, nargs="+", default=[12, 120])
    layers = parser.parse_args().layers
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = {
            f"{count} layers, {'training' if trains else 'inference'}": pool.apply(
                measure, (count, trains)
            )
            for trains in (False, True)
            for count in layers
        }
    print_table("GPT-2", rows, "{:.1f}".format)


if __name__ == "__main__":
    main()

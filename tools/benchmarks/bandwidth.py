"""Times memory-bound kernels beside a device copy of as many bytes, on inputs larger than L2.

The IR in bandwidth/ is torch-mlir's export of the functions below. --export writes it again.
"""

import argparse
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from cg_mlir._compiler import compile_file
from cg_mlir._runtime import Device, Program

FOLDER = Path(__file__).with_suffix("")
MATRIX, ROW = (32768, 4096), (4096,)
# These rows start at odd addresses, and do not fit in one block's registers.
ODD_MATRIX, ODD_ROW = (2047, 50257), (50257,)
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


@dataclass
class Case:
    function: Callable[..., Tensor]
    shapes: list[tuple[int, ...]]


def residual_norm(x: Tensor, residual: Tensor, bias: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return F.layer_norm(x + bias + residual, gain.shape, gain, shift)


CASES = {
    "gelu": Case(F.gelu, [MATRIX]),
    "bias_residual_layer_norm": Case(residual_norm, [MATRIX, MATRIX, ROW, ROW, ROW]),
    "softmax": Case(lambda x: x.softmax(-1), [MATRIX]),
    "column_sum": Case(lambda x: x.sum(0), [MATRIX]),
    "transpose": Case(lambda x: x.t().contiguous(), [MATRIX]),
    "odd_bias_residual_layer_norm": Case(residual_norm, [ODD_MATRIX] * 2 + [ODD_ROW] * 3),
    "odd_softmax": Case(lambda x: x.softmax(-1), [ODD_MATRIX]),
    "odd_column_sum": Case(lambda x: x.sum(0), [ODD_MATRIX]),
    "odd_transpose": Case(lambda x: x.t().contiguous(), [ODD_MATRIX]),
}


def export(case: Case, dtype: torch.dtype, path: Path) -> None:
    from torch_mlir import fx

    class Model(torch.nn.Module):
        def forward(self, *inputs: Tensor) -> Tensor:
            return case.function(*inputs)

    inputs = [torch.empty(shape, dtype=dtype) for shape in case.shapes]
    path.write_text(str(fx.export_and_import(Model(), *inputs, output_type="linalg-on-tensors")))


def time_microseconds(call: Callable[[], object], calls: int = 20, rounds: int = 9) -> float:
    times = []
    for _ in range(rounds + 1):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / calls)
    return statistics.median(times[1:])


def measure(case: Case, dtype: torch.dtype, path: Path, device: Device) -> str:
    inputs = [torch.randn(shape, dtype=dtype, device="cuda") for shape in case.shapes]
    exact = case.function(*(tensor.double() for tensor in inputs))
    result = torch.full_like(exact, torch.nan, dtype=dtype)
    program = Program(compile_file(path, device).plan, device)
    call = partial(program.launch, [tensor.data_ptr() for tensor in [*inputs, result]])
    call()
    error = ((result - exact).norm() / exact.norm()).item()
    if not error < 4 * torch.finfo(dtype).eps:
        raise SystemExit(f"{path.stem} is wrong: its relative error is {error:.1e}")

    moved = sum(tensor.nbytes for tensor in [*inputs, result])
    source = torch.randint(256, (moved // 2,), dtype=torch.uint8, device="cuda")
    copy = time_microseconds(partial(torch.empty_like(source).copy_, source))
    eager = time_microseconds(partial(case.function, *inputs))
    own = time_microseconds(call)
    cells = [path.stem, program.plan.info.node_count, f"{own:.0f}", f"{moved / own / 1e6:.2f}",
             f"{moved / copy / 1e6:.2f}", f"{copy / own:.0%}", f"{eager:.0f}"]  # fmt: skip
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--export", action="store_true", help="write the IR, and time nothing")
    runs = [
        (case, dtype, FOLDER / f"{name}_{suffix}.mlir")
        for name, case in CASES.items()
        for suffix, dtype in DTYPES.items()
    ]
    if parser.parse_args().export:
        for run in runs:
            export(*run)
        return
    if not torch.cuda.is_available():
        raise SystemExit("the benchmark needs a GPU")
    device = Device.cuda()
    print(torch.cuda.get_device_name(), end="\n\n")
    print("| Kernel | Nodes | µs | TB/s | Copy, TB/s | Share of copy | PyTorch eager, µs |")
    print("|---|---|---|---|---|---|---|")
    for run in runs:
        print(measure(*run, device), flush=True)


if __name__ == "__main__":
    main()

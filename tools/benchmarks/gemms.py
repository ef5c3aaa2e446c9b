"""Times `cg.gemm` beside cuBLASLt's tuned choice, followed by cg's kernel for the epilogue.

It needs a Hopper GPU. The table gives microseconds, and how many times as fast `cg.gemm` is.
"""

import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

from cg_mlir._compiler import compile_file
from cg_mlir._runtime import Device, Program
from compare import print_table
from products import time_program


class Case(NamedTuple):
    rows: int
    columns: int
    depth: int
    epilogue: str = ""

    @property
    def matmuls(self) -> int:
        return 2 if self.epilogue == "SwiGLU" else 1


CASES = {
    "BERT, projection": Case(6144, 768, 768),
    "BERT, up": Case(6144, 3072, 768),
    "BERT, down": Case(6144, 768, 3072),
    "ViT, queries, keys and values": Case(12608, 2304, 768),
    "ViT, up": Case(12608, 3072, 768),
    "ViT, down": Case(12608, 768, 3072),
    "Llama, projection": Case(2048, 2048, 2048),
    "Llama, up": Case(2048, 8192, 2048),
    "Llama, down": Case(2048, 2048, 8192),
    "BERT, up with GELU": Case(6144, 3072, 768, "GELU"),
    "ViT, up with GELU": Case(12608, 3072, 768, "GELU"),
    "Llama, SwiGLU": Case(2048, 8192, 2048, "SwiGLU"),
}
EPILOGUES = {
    "GELU": ['%z = aten.call "gelu" (%y0, "none") : (RESULT) -> RESULT'],
    "SwiGLU": [
        '%gate = aten.call "silu" (%y0) : (RESULT) -> RESULT',
        '%z = aten.call "mul.Tensor" (%gate, %y1) : (RESULT, RESULT) -> RESULT',
    ],
}


def write_function(case: Case, is_generated: bool) -> str:
    rows, columns, depth, epilogue = case
    left, right, result = (
        f"tensor<1x{a}x{b}xbf16>" for a, b in [(rows, depth), (depth, columns), (rows, columns)]
    )
    numbers = range(case.matmuls)
    weights = "".join(
        f", %w{n}: {right} {{cg.strides = array<i64: 0, 1, {depth}>}}" for n in numbers
    )

    def join(pattern: str) -> str:
        return ", ".join(pattern.format(n) for n in numbers)

    lines = [f"%y{n} = cg.matmul <> (%x, %w{n}) : ({left}, {right}) -> {result}" for n in numbers]
    if is_generated:
        operands = f"%x : {left} by {join('%w{}')} : {join(right)}"
        lines = [f"{join('%y{}')} = cg.gemm {operands} -> {join(result)}"]
    lines += [line.replace("RESULT", result) for line in EPILOGUES.get(epilogue, [])]
    lines.append(f"return {'%z' if epilogue else '%y0'} : {result}")
    return f"func.func @main(%x: {left}{weights}) -> {result} {{\n" + "\n".join(lines) + "}"


def make_tensors(case: Case) -> list[torch.Tensor]:
    shapes = [(case.rows, case.depth), *[(case.columns, case.depth)] * case.matmuls]
    inputs = [torch.randn(shape, device="cuda") / case.depth**0.25 for shape in shapes]
    return [each.bfloat16() for each in (*inputs, inputs[0].new_empty(case.rows, case.columns))]


def load(case: Case, is_generated: bool, gpu: Device) -> Program:
    with tempfile.NamedTemporaryFile(suffix=".mlir") as file:
        Path(file.name).write_text(write_function(case, is_generated))
        return Program(compile_file(Path(file.name), gpu, "products=false").plan, gpu)


def main() -> None:
    gpu, table = Device.cuda(), {}
    with ThreadPoolExecutor() as pool:
        pending = {
            name: [pool.submit(load, case, each, gpu) for each in (True, False)]
            for name, case in CASES.items()
        }
    for name, case in CASES.items():
        programs, tensors = [each.result() for each in pending[name]], make_tensors(case)
        programs[1].tune()
        rounds = [[time_program(each, tensors) * 1e3 for each in programs] for _ in range(5)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        table[name] = {"cg.gemm": ours, "cuBLASLt": theirs, "Speed-up": theirs / ours}
    print_table("Case", table, "{:.2f}".format)


if __name__ == "__main__":
    main()

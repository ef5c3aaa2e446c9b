"""Times generated products and convolutions beside the libraries', over many sizes.

A case is a chain of layers with their own weights, each followed by an activation. The table gives
how many times as fast cg's choice is; 1.00 means that it leaves the size to the library.
"""

import itertools
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

from cg_mlir._compiler import compile_file
from cg_mlir._runtime import Device, Program
from compare import print_table

TYPES = {torch.float16: "f16", torch.float32: "f32"}
LAYERS = 8
Layer = tuple[str, torch.Tensor, torch.Tensor]
"""The op, its weights and its result."""


def type_of(tensor: torch.Tensor) -> str:
    return f"tensor<{'x'.join(map(str, tensor.shape))}x{TYPES[tensor.dtype]}>"


def declare(tensor: torch.Tensor) -> str:
    return f"{type_of(tensor)} {{cg.strides = array<i64: {', '.join(map(str, tensor.stride()))}>}}"


def write_chain(x: torch.Tensor, layers: list[Layer]) -> str:
    arguments, lines = [f"%x0: {declare(x)}"], []
    for number, (op, weight, result) in enumerate(layers):
        arguments.append(f"%w{number}: {declare(weight)}")
        types = f"({type_of(x)}, {type_of(weight)}) -> {type_of(result)}"
        lines.append(f"%y{number} = {op} (%x{number}, %w{number}) : {types}")
        lines.append(f"%x{number + 1} = math.absf %y{number} : {type_of(result)}")
        x = result
    lines.append(f"return %x{len(layers)} : {type_of(x)}")
    return (
        f"func.func @main({', '.join(arguments)}) -> ({declare(x)}) {{\n" + "\n".join(lines) + "}"
    )


def get_products(
    dtype: torch.dtype, is_linear: bool, depth: int, columns: int, rows: int
) -> list[Layer]:
    def get_layer(inputs: int, outputs: int) -> Layer:
        shape = (1, outputs, inputs) if is_linear else (1, inputs, outputs)
        weight = torch.randn(shape, dtype=dtype, device="cuda") / inputs**0.5
        return (
            "cg.matmul <>",
            weight.mT if is_linear else weight,
            weight.new_empty(1, rows, outputs),
        )

    return [get_layer(*sizes) for sizes in [(depth, columns), (columns, depth)] * (LAYERS // 2)]


def get_convolutions(channels: int, side: int, taps: int, batch: int) -> list[Layer]:
    def draw(*shape: int) -> torch.Tensor:
        tensor = torch.randn(shape, dtype=torch.float16, device="cuda") / (channels**0.5 * taps)
        return tensor.contiguous(memory_format=torch.channels_last)

    op = f"cg.convolution <strides = [1, 1], padding = {[taps // 2] * 2}, dilations = [1, 1]>"
    return [
        (op, draw(channels, channels, taps, taps), draw(batch, channels, side, side))
        for _ in range(LAYERS)
    ]


def time_launches(launch: Callable[[], object], count: int = 12) -> float:
    """The GPU's median milliseconds for one."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(count)]
    launch()
    torch.cuda._sleep(5_000_000)  # The host gets ahead.
    for event in events:
        launch()
        event.record()
    torch.cuda.synchronize()
    return statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(events))


def time_program(program: Program, tensors: list[torch.Tensor]) -> float:
    return time_launches(partial(program.launch, [tensor.data_ptr() for tensor in tensors]))


def compare(cases: dict[int, list[Layer]], gpu: Device) -> dict[str, float]:
    def load(layers: list[Layer], options: str) -> Program:
        with tempfile.NamedTemporaryFile(suffix=".mlir") as file:
            Path(file.name).write_text(write_chain(layers[-1][2], layers))
            return Program(compile_file(Path(file.name), gpu, options).plan, gpu)

    with ThreadPoolExecutor() as pool:
        pending = {
            size: [pool.submit(load, layers, options) for options in ("", "products=false")]
            for size, layers in cases.items()
        }
    speedups = {}
    for size, layers in cases.items():
        result = layers[-1][2]
        tensors = [torch.randn_like(result), *(weight for _, weight, _ in layers), result]
        ours, theirs = (time_program(each.result(), tensors) for each in pending[size])
        speedups[str(size)] = theirs / ours
    return speedups


def main() -> None:
    gpu = Device.cuda()
    products = {
        f"{TYPES[dtype]} {'nn.Linear' if is_linear else 'x @ w'} {depth} x {columns}": compare(
            {
                rows: get_products(dtype, is_linear, depth, columns, rows)
                for rows in (1, 2, 4, 8, 16, 64, 256, 1024)
                if rows <= 8 or (is_linear and dtype.itemsize == 2)
            },
            gpu,
        )
        for dtype, is_linear, (depth, columns) in itertools.product(
            TYPES, [True, False], [(256, 1024), (768, 3072), (4096, 11008)]
        )
    }
    print_table("Rows", products, "{:.2f}".format)
    convolutions = {
        f"{taps} x {taps}, {channels} channels of {side} x {side}": compare(
            {batch: get_convolutions(channels, side, taps, batch) for batch in (1, 2, 4, 8, 16)},
            gpu,
        )
        for taps, (channels, side) in itertools.product([1, 3], [(64, 56), (256, 14), (512, 7)])
    }
    print_table("Batch", convolutions, "{:.2f}".format)


if __name__ == "__main__":
    main()

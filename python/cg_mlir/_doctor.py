"""Prints what cg depends on, and runs a small graph."""

import importlib
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import cg_mlir
from cg_mlir import _arrays
from cg_mlir._compiler import compile_file
from cg_mlir._errors import Error, UnavailableError
from cg_mlir._runtime import Device, Library, Program, check_library

# A kernel, a cuDNN call and a cuBLASLt call. For an input of ones, every result is 512.
_PROGRAM = """
func.func @main(%x: tensor<8x8x1x1xf32>) -> tensor<1x8x8xf32> {
  %twice = arith.addf %x, %x : tensor<8x8x1x1xf32>
  %y = cg.convolution <strides = [1, 1], padding = [0, 0], dilations = [1, 1]> (%twice, %twice)
      : (tensor<8x8x1x1xf32>, tensor<8x8x1x1xf32>) -> tensor<8x8x1x1xf32>
  %a = cg.view %y by affine_map<(b, i, j) -> (i, j, 0, 0)>
      : tensor<8x8x1x1xf32> -> tensor<1x8x8xf32>
  %b = cg.view %twice by affine_map<(b, i, j) -> (i, j, 0, 0)>
      : tensor<8x8x1x1xf32> -> tensor<1x8x8xf32>
  %z = cg.matmul <> (%a, %b) : (tensor<1x8x8xf32>, tensor<1x8x8xf32>) -> tensor<1x8x8xf32>
  return %z : tensor<1x8x8xf32>
}
"""


def _check_torch() -> str:
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        raise UnavailableError(
            f"it is missing ({error}), and the back end needs 2.11 or newer"
        ) from None
    importlib.import_module("cg_mlir._torch")
    importlib.import_module("cg_mlir._torch.run.devices").bind_to_torch()
    return f"{torch.__version__}, for CUDA {torch.version.cuda}"


def _run_graph(device: Device) -> str:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "doctor.mlir"
        source.write_text(_PROGRAM)
        plan = compile_file(source, device).plan
    inputs = _arrays.prepare(plan, [np.ones((8, 8, 1, 1), np.float32)])
    (result,) = _arrays.call(Program(plan, device), inputs)
    if not (result == 512).all():
        raise Error(f"it gave {result.flat[0]}, and should give 512")
    return f"right on {device.chip or 'the host device'}"


def _report(name: str, check: Callable[[], str]) -> bool:
    try:
        print(f"{name}: {check()}")
    except Error as error:
        print(f"{name}: PROBLEM: {error}")
        return False
    return True


def examine() -> bool:
    """Whether the graph ran: on the GPU if there is a usable driver, and otherwise on the host."""
    print(f"cg: {cg_mlir.__version__}")
    # PyTorch goes first, since cg uses the libraries that it has loaded.
    _report("PyTorch", _check_torch)
    has_driver = _report("Driver", partial(check_library, Library.DRIVER))
    _report("cuBLASLt", partial(check_library, Library.CUBLAS))
    _report("cuDNN", partial(check_library, Library.CUDNN))
    return _report(
        "A small graph", lambda: _run_graph(Device.cuda() if has_driver else Device.host())
    )

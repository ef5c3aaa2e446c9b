"""Exports, compiles and runs models for the tests."""

import copy
import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

from cg_mlir import UnavailableError, _arrays
from cg_mlir._compiler import compile_file
from cg_mlir._native import PACKAGE
from cg_mlir._runtime import Device, Program

TESTS = Path(__file__).parent
ROOT = TESTS.parent
MODELS = TESTS / "models"
PROGRAMS = TESTS / "programs"
MODEL_NAMES = ["gpt2", "llama", "resnet"]

CG_RUN = [sys.executable, "-c", "from cg_mlir._run import main; main()"]
CG_OPT = [PACKAGE / "bin" / "cg-opt"]
CG_TRANSLATE = [PACKAGE / "bin" / "cg-translate"]


@functools.cache
def _try_gpu():
    try:
        return Device.cuda()
    except UnavailableError:
        return None


def open_gpu():
    return _try_gpu() or pytest.skip("needs a GPU")


@functools.cache
def get_share_seed():
    """Picks the share of a large suite that runs. Each commit tries another."""
    if seed := os.environ.get("CG_TEST_SEED"):
        return seed
    head = subprocess.run(["git", "rev-parse", "--short=12", "HEAD"], cwd=ROOT, capture_output=True)
    return head.stdout.decode().strip() or "0"


def list_seeds(count, weight=1):
    """The long mode has `CG_TEST_SEEDS` of them, or fewer if each has the `weight` of several."""
    return range(max(int(os.environ.get("CG_TEST_SEEDS", "0")) // weight, count))


def execute(*command, fails=False, **options):
    """Runs a command. Gives its output, or its errors if it should fail."""
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, errors="replace", **options
    )
    assert done.returncode == int(fails), done.stdout + done.stderr
    return done.stderr if fails else done.stdout


def compute_sanitizer(tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    return "compute-sanitizer", "--tool", tool, "--error-exitcode", 2


def translate(source, flag, target, options=""):
    compiled = execute(*CG_OPT, source, f"--cg-pipeline={options}")
    execute(*CG_TRANSLATE, flag, "-o", target, input=compiled)
    return target


def relative_error(got, want):
    got, want = (np.asarray(array).astype(np.float64) for array in (got, want))
    assert got.shape == want.shape
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    return np.linalg.norm(got[finite] - want[finite]) / max(np.linalg.norm(want[finite]), 1e-300)


def to_numpy(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.float().numpy().astype(ml_dtypes.bfloat16)
    return tensor.numpy()


def _as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def _widen(tensor):
    return tensor.double() if tensor.is_floating_point() else tensor


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def _declare_layouts(text, inputs):
    for number, tensor in enumerate(inputs):
        attributes = []
        if not tensor.is_contiguous():
            attributes.append(f"cg.strides = array<i64: {', '.join(map(str, tensor.stride()))}>")
        if tensor.data_ptr() % 16:
            attributes.append(f"cg.alignment = {tensor.element_size()}")
        if attributes:
            text = re.sub(
                rf"%arg{number}: tensor<\w+>", rf"\g<0> {{{', '.join(attributes)}}}", text, count=1
            )
    return text


class Runner:
    def __init__(self, device, folder, export_prefix=None):
        self.device, self.folder, self.export_prefix = device, folder, export_prefix
        self.exports = 0
        self.program = None
        self.pipeline_options = ""

    @property
    def info(self):
        return self.program.plan.info

    def export(self, model, inputs, **options):
        self.exports += 1
        saved = self.export_prefix and Path(f"{self.export_prefix}{self.exports}.mlir")
        if not importlib.util.find_spec("torch_mlir"):
            return (
                saved.read_text()
                if saved and saved.exists()
                else pytest.skip("needs torch-mlir or --exports")
            )
        from torch_mlir import fx

        examples = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]
        options.setdefault("output_type", "linalg-on-tensors")
        text = str(fx.export_and_import(model, *examples, **options))
        text = _declare_layouts(text, inputs)
        if saved:
            saved.parent.mkdir(parents=True, exist_ok=True)
            saved.write_text(text)
        return text

    def load(self, source, options=""):
        """Compiles a path, or IR as text."""
        if isinstance(source, str):
            (self.folder / "model.mlir").write_text(source)
            source = self.folder / "model.mlir"
        options = f"{self.pipeline_options} {options}"
        self.program = Program(compile_file(source, self.device, options).plan, self.device)
        return self

    def __call__(self, *inputs):
        storages = _arrays.prepare(self.program.plan, [np.asarray(array) for array in inputs])
        return _arrays.call(self.program, storages)

    def check(self, model, *inputs, **options):
        """Compares with a float64 run of PyTorch, allowing what the result's type cannot hold, or
        twice the error that PyTorch itself makes."""
        model = (model if isinstance(model, torch.nn.Module) else Function(model)).eval()
        shapes = ",".join("x".join(map(str, each.shape)) or "scalar" for each in inputs)
        self.load(self.export(model, inputs, **options), shapes and f"shapes={shapes}")
        results = self(*map(to_numpy, inputs))
        eager = _as_list(model(*inputs))
        exact = _as_list(copy.deepcopy(model).double()(*map(_widen, inputs)))
        for number, (got, own, want) in enumerate(zip(results, eager, exact, strict=True)):
            assert got.dtype == to_numpy(own).dtype, f"result {number} is {got.dtype}"
            if own.is_complex():
                np.testing.assert_allclose(
                    got, want.numpy(), 1e-5, 1e-5, err_msg=f"result {number}"
                )
            elif own.is_floating_point():
                epsilon = torch.finfo(own.dtype).eps * (1 if own.element_size() == 2 else 8)
                error, limit = (
                    relative_error(got, want),
                    max(2 * relative_error(own.double(), want), epsilon),
                )
                assert error <= limit, f"result {number} is off by {error:.1e}, over {limit:.1e}"
            else:
                np.testing.assert_array_equal(got, own.numpy(), f"result {number}")

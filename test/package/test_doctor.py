"""A dependency that is missing or too old gets a sentence, and `doctor` shows them all."""

import os
import subprocess
import sys

import pytest

from support import execute


def run_doctor(folder, torch_source):
    """Libraries in `folder` come first, as does a package that stands for PyTorch."""
    (folder / "torch.py").write_text(torch_source)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(folder), *sys.path]),
        "LD_PRELOAD": " ".join(map(str, folder.glob("lib*"))),
    }
    command = sys.executable, "-m", "cg_mlir", "doctor"
    return subprocess.run(command, capture_output=True, text=True, env=environment).stdout


def build_library(path, source):
    execute("cc", "-shared", "-xc", "-", f"-Wl,-soname,{path.name}", "-o", path, input=source)


def test_doctor_runs_a_graph():
    report = execute(sys.executable, "-m", "cg_mlir", "doctor")
    names = [line.partition(":")[0] for line in report.splitlines()]
    assert names == ["cg", "PyTorch", "Driver", "cuBLASLt", "cuDNN", "A small graph"]
    assert "A small graph: right on " in report


@pytest.mark.parametrize(
    ("library", "source", "message"),
    [
        (
            "libcuda.so.1",
            "int cuDriverGetVersion(int *v) { *v = 12040; return 0; }",
            "supports CUDA 12.4, and cg needs 13.0",
        ),
        ("libcublasLt.so.13", "int unrelated;", "no cuBLASLt was found"),
        ("libcudnn.so.9", "long cudnnGetVersion() { return 90100; }", "found cuDNN 9.1 at"),
        (
            "libcudnn.so.9",
            "long cudnnGetVersion() { return 92000; }"
            "long cudnnGetCudartVersion() { return 12080; }",
            "built for CUDA 12, and cg needs cuDNN 9.19 or newer for CUDA 13. Install a PyTorch",
        ),
    ],
)
def test_a_wrong_library_is_named(library, source, message, tmp_path):
    build_library(tmp_path / library, source)
    report = run_doctor(tmp_path, "raise ImportError('no module')")
    assert message in report
    assert "PyTorch: PROBLEM: it is missing" in report


@pytest.mark.parametrize("has_cuda_12", [False, True])
def test_no_advice_overwrites_the_files_of_cuda_12(has_cuda_12, tmp_path):
    build_library(tmp_path / "libcudnn.so.9", "int unrelated;")
    if has_cuda_12:
        build_library(tmp_path / "libcudart.so.12", "int unrelated;")
    report = run_doctor(tmp_path, "raise ImportError('no module')")
    assert ("pip install -U nvidia-cudnn-cu13" in report) != has_cuda_12
    assert ("use a new environment" in report) == has_cuda_12


def test_an_old_pytorch_is_named(tmp_path):
    assert "PyTorch is 2.4.1, and cg needs 2.11 or newer" in run_doctor(
        tmp_path, "__version__ = '2.4.1'"
    )

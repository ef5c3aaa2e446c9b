"""Other projects build against cg's CMake packages, and a build names what it lacks."""

import re
import shutil
import sys

import pytest
import torch

import cg_mlir
from cg_mlir._native import PACKAGE
from support import PROGRAMS, ROOT, TESTS, execute, translate

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")


def build(project, prefix, folder):
    execute(
        "cmake", "-S", TESTS / "consumers" / project, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    execute("cmake", "--build", folder)
    return folder


def test_a_c_program_runs_plans_through_the_wheel(device, tmp_path):
    prefix = execute(sys.executable, "-m", "cg_mlir", "prefix").strip()
    program, where = (
        build("c", prefix, tmp_path / "build") / "run_plan",
        ["cuda"] * bool(device.chip),
    )
    translated = translate(PROGRAMS / "host_step.mlir", "--cg-to-plan", tmp_path / "a.cg")
    assert execute(program, translated, *where) == "0.2\n"
    weight = torch.arange(6.0).view(2, 3)
    cg_mlir.export(lambda x: (x @ weight, x + 1), (torch.ones(1, 2),), tmp_path / "b.cg")
    assert execute(program, tmp_path / "b.cg", *where) == "28\n5\n"


@pytest.mark.skipif(not (ROOT / "build" / "CMakeCache.txt").exists(), reason="needs cg's build")
def test_another_mlir_project_adds_the_dialect_and_passes(tmp_path):
    execute("cmake", "--install", ROOT / "build", "--prefix", tmp_path / "prefix")
    tool = build("mlir", tmp_path / "prefix", tmp_path / "build") / "my-opt"
    compiled = execute(tool, PROGRAMS / "mask_value.mlir", "--cg-pipeline")
    assert ".entry fused_" in execute(
        tmp_path / "prefix/bin/cg-translate", "--cg-to-ptx", input=compiled
    )


@pytest.mark.skipif(not shutil.which("readelf"), reason="needs binutils")
def test_the_binaries_need_nothing_newer_than_the_wheels_tag_allows():
    # What manylinux_2_34 promises.
    newest = {
        "GLIBC": (2, 34),
        "GLIBCXX": (3, 4, 29),
        "CXXABI": (1, 3, 13),
        "GCC": (7, 0, 0),
        "ZLIB": (1, 2, 9),
    }
    system = "ld-linux", "libc.", "libm.", "libgcc_s.", "libstdc++.", "libz."
    binaries = [*PACKAGE.glob("bin/*"), *PACKAGE.glob("lib/*.so"), *PACKAGE.glob("*.so")]
    assert len(binaries) > 3
    for binary in binaries:
        text = execute("readelf", "--dynamic", "--version-info", binary)
        for name, version in re.findall(r"Name: ([A-Z]+)_([\d.]+)", text):
            assert tuple(map(int, version.split("."))) <= newest[name], (binary, name, version)
        for needed in re.findall(r"Shared library: \[(.*)\]", text):
            assert needed.startswith((*system, "libcg", "libcudnn.", "libcublasLt.", "libcuda")), (
                binary,
                needed,
            )


def test_one_message_names_all_missing_prerequisites(tmp_path):
    settings = f"-DCG_LLVM_ROOT={tmp_path}", "-DCMAKE_IGNORE_PATH=/usr/include;/usr/local/include"
    errors = execute("cmake", "-S", ROOT, "-B", tmp_path, *settings, fails=True)
    assert errors.count("CMake Error") == 1
    for package in ("clang-22", "libmlir-22-dev", "libeigen3-dev", "zlib1g-dev"):
        assert package in errors

"""What shows the compiler's work: dumps, reproducers, line information and progress."""

import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import cg_mlir
from eager import profile_launches, strict
from support import CG_OPT, CG_TRANSLATE, PROGRAMS, execute, translate

PTXAS = shutil.which("ptxas", path=Path(torch.__file__).parent / "bin") or shutil.which("ptxas")


def two_lines(x):
    y = x.exp()
    return y.tanh()


FIRST = two_lines.__code__.co_firstlineno + 1


def test_a_dump_has_every_phase_even_with_a_warm_cache(device, tmp_path, monkeypatch):
    monkeypatch.setenv("CG_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("CG_CACHE_MB")
    folder, x = tmp_path / 'a "b" {c}', torch.ones(8, device=device)
    strict(two_lines)(x)
    strict(two_lines, dump=folder)(x)
    (source,) = folder.glob("*.mlir")
    phases = sorted(source.with_suffix("").iterdir())
    assert [each.stem[0] for each in phases] == list("123456")
    for each in phases[:4]:
        assert "cg.binary @fused_exp_tanh" in execute(*CG_OPT, each, "--cg-pipeline")


def test_kernels_carry_their_source_lines(tmp_path):
    strict(two_lines, dump=tmp_path)(torch.ones(8))
    ptx = translate(*tmp_path.glob("*.mlir"), "--cg-to-ptx", tmp_path / "ptx").read_text()
    assert f".entry fused_exp_tanh_test_inspecting_py_{FIRST + 1}(" in ptx
    assert re.search(r'\.file\s+1 ".*/test_inspecting.py"', ptx)
    assert set(map(int, re.findall(r"\.loc\s+1 (\d+)", ptx))) - {0} == {FIRST, FIRST + 1}


def test_pytorchs_profiler_shows_the_line(cuda):
    compiled, x = strict(two_lines), torch.ones(8, device=cuda)
    compiled(x)
    assert profile_launches(lambda: compiled(x))[1] == [
        f"fused_exp_tanh_test_inspecting_py_{FIRST + 1}"
    ]


@pytest.mark.skipif(not PTXAS, reason="needs ptxas, from PyTorch or a CUDA toolkit")
@pytest.mark.parametrize("name", ["plain", 'é "q" \\ \udcff\n'])
def test_the_assembler_takes_the_lines_of_any_file(name, tmp_path):
    source = shutil.copy(PROGRAMS / "mask_value.mlir", tmp_path / f"{name}.mlir")
    ptx, cubin = translate(source, "--cg-to-ptx", tmp_path / "k.ptx"), tmp_path / "k.cubin"
    execute(PTXAS, "-arch=sm_90", "-lineinfo", ptx, "-o", cubin)
    assert b".debug_line" in cubin.read_bytes()


def test_a_failure_leaves_a_reproducer(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(cg_mlir.CompileError, match=r"more than 2\^46 elements") as caught:
        strict(lambda x: x.expand(2**24, 2**23).sum())(torch.ones(1))
    command = str(caught.value).rpartition("to reproduce this, run ")[2]
    path = {"PATH": str(CG_TRANSLATE[0].parent)}
    assert "more than 2^46 elements" in execute("/bin/sh", "-c", command, env=path, fails=True)


PAUSING = """
import time
from cg_mlir._compiler import showing_progress
with showing_progress("early"):
    time.sleep(0.5)
with showing_progress("outer"), showing_progress("silent"):
    time.sleep(0.9)
"""


def test_progress_shows_on_a_terminal_alone_and_is_wiped():
    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", PAUSING], stderr=terminal, check=True)
    assert re.fullmatch(rb"(\r\x1b\[Kcg: silent \(\d+ s\))+\r\x1b\[K", os.read(screen, 9999))
    assert not subprocess.run([sys.executable, "-c", PAUSING], capture_output=True).stderr

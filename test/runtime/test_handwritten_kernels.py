"""Kernels in upstream dialects that cg's own emitters do not use."""

import numpy as np
import pytest

from support import CG_RUN, execute

TYPE = "memref<8xf32>"
SHIFTED = "memref<4xf32, strided<[1], offset: 4>>"
DOUBLINGS = {
    "affine": f"""affine.for %i = 0 to 8 {{
        %0 = affine.load %x[%i] : {TYPE}
        %1 = arith.addf %0, %0 : f32
        affine.store %1, %y[%i] : {TYPE}
    }}""",
    "linalg": f"linalg.add ins(%x, %x : {TYPE}, {TYPE}) outs(%y : {TYPE})",
    "subview": f"""linalg.add ins(%x, %x : {TYPE}, {TYPE}) outs(%y : {TYPE})
        %from = memref.subview %x[4] [4] [1] : {TYPE} to {SHIFTED}
        %to = memref.subview %y[4] [4] [1] : {TYPE} to {SHIFTED}
        linalg.add ins(%from, %from : {SHIFTED}, {SHIFTED}) outs(%to : {SHIFTED})""",
    "vector": f"""%start = gpu.thread_id x
        %padding = arith.constant 0.0 : f32
        %0 = vector.transfer_read %x[%start], %padding : {TYPE}, vector<16xf32>
        %1 = arith.addf %0, %0 : vector<16xf32>
        vector.transfer_write %1, %y[%start] : vector<16xf32>, {TYPE}""",
}


def launch(body, threads=1):
    return f"""gpu.module @kernels {{
      gpu.func @kernel(%x: {TYPE}, %y: {TYPE}) kernel {{
        {body}
        gpu.return
      }}
    }}
    func.func @main(%x: {TYPE}, %y: {TYPE} {{cg.output}}) {{
      cg.capture {{
        %0 = cg.launch @kernels::@kernel grid [1] block [{threads}]
            (read %x : {TYPE}, write %y : {TYPE})
      }}
      return
    }}"""


@pytest.mark.parametrize("dialect", DOUBLINGS)
def test_dialect(run, dialect):
    x = np.arange(8, dtype=np.float32)
    np.testing.assert_array_equal(run.load(launch(DOUBLINGS[dialect]))(x)[0], 2 * x)


def test_each_thread_prints_its_own_arguments(device, tmp_path):
    body = f"""%i = gpu.thread_id x
        %small = arith.index_cast %i : index to i32
        %large = arith.index_cast %i : index to i64
        %value = memref.load %x[%i] : {TYPE}
        memref.store %value, %y[%i] : {TYPE}
        gpu.printf "thread %d has %5.2f, %lld%%\\n", %small, %value, %large : i32, f32, i64"""
    (tmp_path / "model.mlir").write_text(launch(body, threads=8))
    np.save(tmp_path / "x.npy", np.arange(8, dtype=np.float32) / 4)
    where = "cuda" if device.chip else "host"
    printed = execute(*CG_RUN, "model.mlir", "--input", "x.npy", "--device", where, cwd=tmp_path)
    lines = sorted(line for line in printed.splitlines() if line.startswith("thread"))
    assert lines == [f"thread {n} has {n / 4:5.2f}, {n}%" for n in range(8)]

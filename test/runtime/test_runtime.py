"""Hand-written programs, failed checks, and the C API's checks on its arguments."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cg_mlir import CheckFailedError, Error, _arrays, _native
from cg_mlir._runtime import Device
from programs import EXAMPLES, assert_results
from support import CG_OPT, PROGRAMS, Runner, execute


@pytest.mark.parametrize("name", list(EXAMPLES))
def test_each_call_sees_its_own_values(run, name):
    run.load(PROGRAMS / f"{name}.mlir")
    for seed in range(4):
        inputs, expected = EXAMPLES[name](np.random.default_rng(seed))
        assert_results(run(*inputs), expected)
    graphs = 2 if name == "host_step" else 1
    assert run.program.stats.launches == 4 * graphs


@pytest.mark.parametrize("name", ["streams", "host_step"])
def test_threads_share_a_program(run, name):
    run.load(PROGRAMS / f"{name}.mlir")

    def call(seed):
        inputs, expected = EXAMPLES[name](np.random.default_rng(seed))
        assert_results(run(*inputs), expected)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(64)))


@pytest.mark.parametrize(
    ("argument", "value", "message"),
    [
        (1, 10, "checks.mlir:15:14: index out of range for dimension 0 of size 10"),
        (1, -1, "checks.mlir:15:14: index out of range"),
        (1, 1 << 32, "checks.mlir:15:14: index out of range"),
        (2, 0, "checks.mlir:16:17: integer division by zero"),
        (2, 13, 'checks.mlir:13:5: divisor is "13"'),
    ],
)
def test_failed_check_names_its_line_and_leaves_the_program_usable(run, argument, value, message):
    run.load(PROGRAMS / "checks.mlir")
    inputs, expected = EXAMPLES["checks"](np.random.default_rng(0))
    bad = [array.copy() for array in inputs]
    bad[argument][37] = value
    with pytest.raises(CheckFailedError, match=message):
        run(*bad)
    assert_results(run(*inputs), expected)


def test_overflowing_division_wraps(run):
    lowest = np.full(10, np.iinfo(np.int32).min, np.int32)
    (result,) = run.load(PROGRAMS / "checks.mlir")(
        lowest, np.zeros(40, np.int64), np.full(40, -1, np.int32)
    )
    assert (result == lowest[0]).all()


@pytest.fixture
def checking(tmp_path):
    return Runner(Device.host(checking_seed=0), tmp_path)


def run_changed_streams(runner, old, new):
    text = (PROGRAMS / "streams.mlir").read_text()
    assert old in text
    return runner.load(text.replace(old, new))(*EXAMPLES["streams"](np.random.default_rng(0))[0])


def test_host_device_catches_an_access_out_of_bounds(checking):
    with pytest.raises(
        Error, match=r"model.mlir:\d+:\d+: thread 0 of block 2 .* out-of-bounds .* argument 0"
    ):
        run_changed_streams(checking, "grid [2] block [128]", "grid [3] block [128]")


def test_checking_mode_shows_a_read_of_unwritten_pool_memory(checking):
    _, sums, _ = run_changed_streams(checking, "%1 = cg.fill", "// ")
    assert np.isnan(sums).all()


def test_host_device_shows_a_missing_barrier(checking):
    _, sums, _ = run_changed_streams(checking, "gpu.barrier", "")
    assert np.isnan(sums[0])


def test_checking_mode_varies_the_order_of_unordered_nodes(tmp_path):
    """Both launches fault, so the error tells which ran first."""
    text = """
    gpu.module @m {
      gpu.func @fault(%a: memref<1xi32>) kernel {
        %i = gpu.thread_id x
        %0 = arith.constant 0 : i32
        memref.store %0, %a[%i] : memref<1xi32>
        gpu.return
      }
    }
    func.func @main(%a: memref<1xi32> {cg.output}, %b: memref<1xi32> {cg.output}) {
      cg.capture {
        %0 = cg.launch @m::@fault grid [1] block [2] (write %a : memref<1xi32>)
        %1 = cg.launch @m::@fault grid [1] block [2] (write %b : memref<1xi32>)
      }
      return
    }"""
    lines = set()
    for seed in range(8):
        with pytest.raises(Error, match="out-of-bounds") as failure:
            Runner(Device.host(seed), tmp_path).load(text)()
        lines.add(str(failure.value).split(":")[1])
    assert lines == {"12", "13"}


def test_host_images_do_not_need_their_sections_close_together(tmp_path):
    compiled = execute(*CG_OPT, PROGRAMS / "mask_value.mlir", "--cg-pipeline=ptx=false")
    escaped = re.search(r' host "(.*?)"', compiled)[1]
    image = re.sub(r"\\(\\|..)", lambda m: m[1] if len(m[1]) == 1 else chr(int(m[1], 16)), escaped)
    (tmp_path / "image.o").write_bytes(image.encode("latin-1"))
    relocations = execute("readelf", "--relocs", "--wide", tmp_path / "image.o")
    assert "expf" in relocations
    assert set(re.findall(r"R_X86_64_\w+", relocations)) == {"R_X86_64_64"}


def _longs(*values):
    return (ctypes.c_int64 * len(values))(*values)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda t: setattr(t[0].type, "element", 8),
            "tensor 0 has elements of F64, and the plan needs F32",
        ),
        (
            lambda t: setattr(t[2].type, "shape", _longs(5)),
            r"tensor 2 has shape \[5\], and the plan needs \[4\]",
        ),
        (
            lambda t: setattr(t[1].type, "strides", _longs(0, 1, 64)),
            r"tensor 1 has strides \[0, 1, 64\]",
        ),
        (lambda t: setattr(t[0], "data", t[0].data + 4), "tensor 0 is not aligned to 16 bytes"),
        (lambda t: setattr(t[3], "data", None), "tensor 3 has no data"),
        (
            lambda t: setattr(t[3], "data", t[0].data + 1008),
            "tensor 3 is written, and overlaps tensor 0",
        ),
        (lambda t: t.pop(), "the plan takes 5 tensors, not 4"),
    ],
)
def test_launch_rejects_tensors_that_do_not_fit(checking, spoil, message):
    program = checking.load(PROGRAMS / "streams.mlir").program
    storages = _arrays.prepare(program.plan, EXAMPLES["streams"](np.random.default_rng(0))[0])
    tensors = [
        _native.Tensor(storage.address, checking.info.bindings[i].type)
        for i, storage in enumerate(storages)
    ]
    spoil(tensors)
    with pytest.raises(Error, match=message):
        _native.runtime().cg_program_launch(
            program.handle, (_native.Tensor * len(tensors))(*tensors), len(tensors), None
        )
    assert program.stats.launches == 0


def test_tuning_comes_before_the_first_launch(run):
    inputs, expected = EXAMPLES["streams"](np.random.default_rng(0))
    run.load(PROGRAMS / "streams.mlir").program.tune()
    assert_results(run(*inputs), expected)
    run.load(PROGRAMS / "streams.mlir")(*inputs)
    with pytest.raises(Error, match="only before its first launch"):
        run.program.tune()

"""The C API's foreign handler, on the host device."""

import ctypes

import numpy as np
import pytest

from cg_mlir import Error, _native
from cg_mlir._runtime import Device
from support import Runner

SOURCE = """
!t = tensor<64xf32>
func.func @main(%x: !t) -> !t {
  %0 = arith.negf %x : !t
  %1, %first = cg.call capturable 0 "reverse"(%0) : (!t) -> !t
  %2 = arith.mulf %1, %x : !t
  %3, %second = cg.call 1 "sort"(%2) after(%first) : (!t) -> !t
  %4 = arith.addf %3, %0 : !t
  return %4 : !t
}
"""
X = np.arange(64, dtype=np.float32)


@pytest.fixture
def run(tmp_path):
    runner, source = Runner(Device.host(checking_seed=1), tmp_path), tmp_path / "calls.mlir"
    source.write_text(SOURCE)
    runner.load(source)
    return runner


def handle_with(run, function):
    handler = _native.ForeignHandler(_native.RunCall(function))
    run.program.set_foreign_handler(handler, handler)


def test_calls_get_their_operands(run):
    def call(_user, number, addresses, _stream):
        given, result = (np.asarray((ctypes.c_float * 64).from_address(x)) for x in addresses[:2])
        result[:] = np.sort(given) if number else given[::-1]
        return 0

    handle_with(run, call)
    np.testing.assert_array_equal(run(X)[0], np.sort(-X[::-1] * X) - X)
    assert run.program.stats.launches == 2


def test_a_missing_handler_is_named(run):
    with pytest.raises(Error, match=r"calls.mlir:5:.*calls reverse.*no foreign handler"):
        run(X)


def test_a_failure_names_its_call(run):
    handle_with(run, lambda _user, number, *_: number)
    with pytest.raises(Error, match="the foreign call sort failed"):
        run(X)


def test_recording_needs_a_function(run):
    handle_with(run, lambda *_: 0)
    with pytest.raises(Error, match="no foreign call 0 that its handler could record"):
        run.program.allow_recording(0)

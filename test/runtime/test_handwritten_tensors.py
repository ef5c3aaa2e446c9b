"""Tensor programs in forms that people write, and that torch-mlir does not."""

import numpy as np
import pytest

from cg_mlir import CheckFailedError
from support import relative_error

X = np.random.default_rng(0).standard_normal((6, 40)).astype(np.float32)


def function(arguments, results, body):
    return f"!t = tensor<6x40xf32>\nfunc.func @main({arguments}) -> ({results}) {{\n{body}\n}}"


def test_softmax_op_and_arithmetic_on_tensors_are_one_kernel(run):
    body = """%0 = arith.mulf %x, %x : !t
              %1 = math.sqrt %0 : !t
              %2 = linalg.softmax dimension(1) ins(%1 : !t) outs(%x : !t) -> !t
              return %2 : !t"""
    (result,) = run.load(function("%x: !t", "!t", body))(X)
    weights = np.exp(np.abs(X.astype(np.float64)))
    assert relative_error(result, weights / weights.sum(1, keepdims=True)) < 1e-6
    assert run.info.node_count == 1


def test_division_and_square_root_are_correctly_rounded(run):
    body = """%three = arith.constant dense<3.0> : !t
              %0 = arith.divf %x, %three : !t
              %1 = math.sqrt %x : !t
              return %0, %1 : !t, !t"""
    x = np.abs(X)
    quotient, root = run.load(function("%x: !t", "!t, !t", body))(x)
    np.testing.assert_array_equal(quotient, x / np.float32(3))
    np.testing.assert_array_equal(root, np.sqrt(x))


def test_reduction_that_cannot_be_reordered(run):
    body = """%ones = arith.constant dense<1.0> : tensor<40xf32>
              %0 = linalg.reduce ins(%x : !t) outs(%ones : tensor<40xf32>) dimensions = [0]
                  (%element: f32, %total: f32) {
                %1 = arith.subf %element, %total : f32
                linalg.yield %1 : f32
              }
              return %0 : tensor<40xf32>"""
    expected = np.ones(40, np.float32)
    for row in X:
        expected = row - expected
    (result,) = run.load(function("%x: !t", "tensor<40xf32>", body))(X)
    np.testing.assert_array_equal(result, expected)


def test_integer_powers_and_floor_division(run):
    kind = "tensor<4xi64>"
    body = f"""%0 = math.ipowi %x, %y : {kind}
               %1 = arith.floordivsi %x, %y : {kind}
               return %0, %1 : {kind}, {kind}"""
    run.load(function(f"%x: {kind}, %y: {kind}", f"{kind}, {kind}", body))
    powers, quotients = run([3, -1, 7, -7], [5, -3, -2, 2])
    assert (powers.tolist(), quotients.tolist()) == ([243, -1, 0, 49], [0, 0, -4, -4])


def test_constant_results(run):
    kinds = "tensor<3xi1>, tensor<2xi64>, tensor<2xf16>"
    body = f"""%0 = arith.constant dense<[true, false, true]> : tensor<3xi1>
               %1 = arith.constant dense<5> : tensor<2xi64>
               %2 = arith.constant dense<-2.5> : tensor<2xf16>
               return %0, %1, %2 : {kinds}"""
    results = run.load(function("", kinds, body))()
    assert [array.tolist() for array in results] == [[True, False, True], [5, 5], [-2.5, -2.5]]


def test_results_with_strides_and_on_the_host(run):
    results = "!t {cg.strides = array<i64: 1, 9>}, !t {cg.host}"
    body = """%0 = arith.negf %x : !t
              %1 = cg.to_host %0 : !t
              return %0, %1 : !t, !t"""
    strided, on_host = run.load(function("%x: !t", results, body))(X)
    assert strided.strides == (4, 36)
    np.testing.assert_array_equal([strided, on_host], [-X, -X])


def test_launch_parameters_of_narrow_types(run):
    arguments = "%flag: tensor<i1> {cg.host}, %value: tensor<f16> {cg.host}"
    body = """%0 = cg.to_device %flag : tensor<i1>
              %1 = cg.to_device %value : tensor<f16>
              %2 = arith.negf %1 : tensor<f16>
              %3 = arith.select %0, %1, %2 : tensor<i1>, tensor<f16>
              return %3 : tensor<f16>"""
    run.load(function(arguments, "tensor<f16>", body))
    assert [run(flag, np.float16(2.5))[0] for flag in (True, False)] == [2.5, -2.5]


def test_assertion_whose_op_has_no_users(run):
    body = """%0 = tensor.extract %flag[] : tensor<i1>
              cf.assert %0, "must hold"
              return"""
    run.load(function("%flag: tensor<i1>", "", body))(True)
    with pytest.raises(CheckFailedError, match=r"model.mlir:4:15: must hold"):
        run(False)


@pytest.mark.parametrize("mode", ["toward_zero", "upward", "downward", "to_nearest_away"])
def test_truncation_follows_its_rounding_mode(run, mode):
    tie = 1 + 2.0**-11
    x = np.float32([1.0001, 1.0009, tie, 2, 0, 1e-9, 7e4, np.inf, np.nan, *X[0]])
    x = np.concatenate([x, -x])
    wide, narrow = f"tensor<{x.size}xf32>", f"tensor<{x.size}xf16>"
    body = f"%0 = arith.truncf %x {mode} : {wide} to {narrow}\nreturn %0 : {narrow}"
    (result,) = run.load(function(f"%x: {wide}", narrow, body))(x)
    with np.errstate(over="ignore"):
        nearest = x.astype(np.float16)
        below = np.where(nearest > x, np.nextafter(nearest, np.float16(-np.inf)), nearest)
        above = np.where(nearest < x, np.nextafter(nearest, np.float16(np.inf)), nearest)
    want = {
        "toward_zero": np.where(x > 0, below, above),
        "upward": above,
        "downward": below,
        "to_nearest_away": np.where(abs(x) == tie, np.where(x > 0, above, below), nearest),
    }
    np.testing.assert_array_equal(result, want[mode])


def test_scatter_into_the_result_of_a_split_reduction(run):
    kind = "tensor<2x3xf32>"
    body = f"""%0 = cg.reduce addf %x over [2] : tensor<2x3x100000xf32> -> {kind}
               %1 = cg.scatter %y into %0 by affine_map<(i) -> (1, i)> limits []
                   : tensor<3xf32> into {kind}
               return %1 : {kind}"""
    run.load(function("%x: tensor<2x3x100000xf32>, %y: tensor<3xf32>", kind, body))
    (result,) = run(np.ones((2, 3, 100000), np.float32), np.float32([1, 2, 3]))
    assert result.tolist() == [[100000] * 3, [1, 2, 3]]

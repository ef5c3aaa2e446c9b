"""Branches and loops in IR: as conditional nodes, and inside kernels."""

import numpy as np
import pytest

from cg_mlir import CheckFailedError, CompileError
from support import PROGRAMS

START, DOUBLING = np.ones((1, 16, 16), np.float32), 2 * np.eye(16, dtype=np.float32)[None]
TABLE = np.arange(8, dtype=np.float32)


def step_until(limit):
    x, trips = START, 0
    while x.sum() < limit:
        x, trips = x @ DOUBLING + TABLE[trips] * (trips % 2), trips + 1
    return x, trips


def test_loop_with_a_branch_is_one_graph(run):
    run.load(PROGRAMS / "control_flow.mlir")
    limits = [0, 300, 20_000, 0, 3000]
    for limit in limits:
        x, trips = run(START, DOUBLING, TABLE, np.float32(limit))
        np.testing.assert_array_equal(x, step_until(limit)[0])
        assert trips == step_until(limit)[1]
    assert (run.info.graph_count, run.program.stats.launches) == (1, len(limits))


def test_failed_check_ends_a_loop_that_would_not_end(run):
    run.load(PROGRAMS / "control_flow.mlir")
    with pytest.raises(CheckFailedError, match=r"control_flow.mlir:19:\d+: index out of range"):
        run(START, 0 * DOUBLING, 0 * TABLE, np.float32(1000))
    assert run(START, DOUBLING, TABLE, np.float32(3000))[1] == step_until(3000)[1]


def test_loop_that_swaps_and_returns_its_inputs_leaves_them_alone(run):
    run.load("""
      func.func @main(%a: tensor<5xi64>, %b: tensor<5xi64> {cg.strides = array<i64: 3>}, %n: index)
          -> (tensor<5xi64>, tensor<5xi64>, tensor<5xi64>, tensor<5xi64>) {
        %zero = arith.constant 0 : index
        %one = arith.constant 1 : index
        %twice = arith.addi %a, %a : tensor<5xi64>
        %r:3 = scf.for %i = %zero to %n step %one iter_args(%x = %twice, %y = %twice, %z = %a)
            -> (tensor<5xi64>, tensor<5xi64>, tensor<5xi64>) {
          %sum = arith.addi %x, %b : tensor<5xi64>
          scf.yield %y, %z, %sum : tensor<5xi64>, tensor<5xi64>, tensor<5xi64>
        }
        %after = arith.subi %r#2, %a : tensor<5xi64>
        return %r#0, %r#1, %after, %twice
            : tensor<5xi64>, tensor<5xi64>, tensor<5xi64>, tensor<5xi64>
      }""")
    a, b = np.arange(5), np.arange(5) * 100
    x, y, z = 2 * a, 2 * a, a
    for trips in range(5):
        np.testing.assert_array_equal(run(a, b, np.int64(trips)), [x, y, z - a, 2 * a])
        x, y, z = y, z, x + b


def test_nested_loops_fill_a_table_at_places_that_they_compute(run):
    run.load("""
      func.func @main(%rows: tensor<6x4xf32>, %n: index) -> tensor<6x4xf32> {
        %zero = arith.constant 0 : index
        %one = arith.constant 1 : index
        %r = scf.for %i = %one to %n step %one iter_args(%t = %rows) -> tensor<6x4xf32> {
          %inner = scf.for %j = %zero to %i step %one iter_args(%u = %t) -> tensor<6x4xf32> {
            %a = tensor.extract_slice %u[%i, 0] [1, 4] [1, 1] : tensor<6x4xf32> to tensor<4xf32>
            %b = tensor.extract_slice %u[%j, 0] [1, 4] [1, 1] : tensor<6x4xf32> to tensor<4xf32>
            %sum = arith.addf %a, %b : tensor<4xf32>
            %v = tensor.insert_slice %sum into %u[%i, 0] [1, 4] [1, 1]
                : tensor<4xf32> into tensor<6x4xf32>
            scf.yield %v : tensor<6x4xf32>
          }
          scf.yield %inner : tensor<6x4xf32>
        }
        return %r : tensor<6x4xf32>
      }""")
    rows = np.arange(24, dtype=np.float32).reshape(6, 4)
    want = rows.copy()
    for i in range(1, 5):
        want[i] += want[:i].sum(0)
    np.testing.assert_array_equal(run(rows, np.int64(5))[0], want)
    with pytest.raises(CheckFailedError, match="index out of range"):
        run(rows, np.int64(7))


def write_loop(trip, element="f32"):
    """`trip` gives `%next` from `%t`, for each `%i` from 1 below `%n`. `%total` sums `%t[0]`."""
    return f"""
      !t = tensor<300x{element}>
      func.func @main(%x: !t, %n: index) -> (!t, {element}, !t) {{
        %zero = arith.constant 0 : index
        %one = arith.constant 1 : index
        %none = arith.constant 0.0 : {element}
        %twice = arith.addf %x, %x : !t
        %r:2 = scf.for %i = %one to %n step %one iter_args(%t = %twice, %total = %none)
            -> (!t, {element}) {{
          %j = arith.subi %i, %one : index
          %a = tensor.extract %t[%j] : !t
          %b = tensor.extract %t[%i] : !t
          {trip}
          %first = tensor.extract %next[%j] : !t
          %sum = arith.addf %total, %first : {element}
          scf.yield %next, %sum : !t, {element}
        }}
        return %r#0, %r#1, %twice : !t, {element}, !t
      }}"""


@pytest.mark.parametrize(("element", "dtype"), [("f32", np.float32), ("f16", np.float16)])
def test_loop_over_single_elements_is_one_kernel(run, element, dtype):
    run.load(
        write_loop(
            f"""
      %swaps = arith.cmpf ogt, %a, %b : {element}
      %next = scf.if %swaps -> !t {{
        %half = tensor.insert %b into %t[%j] : !t
        %both = tensor.insert %a into %half[%i] : !t
        scf.yield %both : !t
      }} else {{
        scf.yield %t : !t
      }}""",
            element,
        )
    )
    x = np.random.default_rng(0).integers(-3, 4, 300).astype(dtype)
    for count in (0, 2, 300):
        want = 2 * x
        for i in range(1, count):
            want[i - 1 : i + 1].sort()
        result, total, twice = run(x, np.int64(count))
        np.testing.assert_array_equal([result, twice], [want, 2 * x])
        assert total == want[: max(count - 1, 0)].sum()
    # The others give `%twice`, and copy the total.
    assert run.info.node_count <= 3
    with pytest.raises(CheckFailedError, match="index out of range"):
        run(x, np.int64(301))


@pytest.mark.parametrize(
    "trip",
    [
        """%next = tensor.insert %a into %t[%i] : !t
           %old = tensor.extract %t[%i] : !t
           %checked = arith.cmpf oeq, %old, %b : f32
           cf.assert %checked, "the old tensor has changed" """,
        """%lost = tensor.insert %b into %t[%j] : !t
           %seen = tensor.extract %lost[%zero] : !t
           %checked = arith.cmpf oeq, %seen, %seen : f32
           cf.assert %checked, "it is a NaN"
           %next = tensor.insert %a into %t[%i] : !t""",
    ],
    ids=["read", "written"],
)
def test_loop_keeps_an_old_value_that_it_still_needs(run, trip):
    x = np.arange(1, 301, dtype=np.float32)
    result, total, _ = run.load(write_loop(trip))(x, np.int64(9))
    np.testing.assert_array_equal(result, np.where(x <= 9, 2, 2 * x))
    assert total == 16


def test_only_the_branch_that_is_taken_checks(run):
    run.load("""
      func.func @main(%checks: i1, %holds: i1) -> i1 {
        scf.if %checks { cf.assert %holds, "it does not hold" }
        return %holds : i1
      }""")
    assert not run(np.False_, np.False_)[0]
    with pytest.raises(CheckFailedError, match="it does not hold"):
        run(np.True_, np.False_)


def test_each_thread_of_a_kernel_loops_by_itself(run):
    run.load("""
      func.func @main(%x: tensor<1000xi32>, %table: tensor<20xi32>) -> tensor<1000xi32> {
        %zero = arith.constant 0 : i32
        %one = arith.constant 1 : i32
        %three = arith.constant 3 : i32
        %size = arith.constant 20 : i32
        %r = linalg.map ins(%x : tensor<1000xi32>) outs(%x : tensor<1000xi32>)
        (%in: i32, %out: i32) {
          %last:2 = scf.while (%n = %in, %steps = %zero) : (i32, i32) -> (i32, i32) {
            %goes_on = arith.cmpi sgt, %n, %one : i32
            scf.condition(%goes_on) %n, %steps : i32, i32
          } do {
          ^bb0(%n: i32, %steps: i32):
            %is_odd = arith.trunci %n : i32 to i1
            %half = arith.shrui %n, %one : i32
            %triple = arith.muli %n, %three : i32
            %grown = arith.addi %triple, %one : i32
            %next = arith.select %is_odd, %grown, %half : i32
            %more = arith.addi %steps, %one : i32
            scf.yield %next, %more : i32, i32
          }
          %fits = arith.cmpi slt, %last#1, %size : i32
          %found = scf.if %fits -> i32 {
            %place = arith.index_cast %last#1 : i32 to index
            %entry = tensor.extract %table[%place] : tensor<20xi32>
            scf.yield %entry : i32
          } else {
            scf.yield %last#1 : i32
          }
          linalg.yield %found : i32
        }
        return %r : tensor<1000xi32>
      }""")

    def count_steps(n):
        return 0 if n <= 1 else 1 + count_steps(3 * n + 1 if n % 2 else n // 2)

    steps = np.array([count_steps(n) for n in range(1000)])
    (got,) = run(np.arange(1000, dtype=np.int32), -np.arange(20, dtype=np.int32))
    np.testing.assert_array_equal(got, np.where(steps < 20, -steps, steps))
    assert run.info.node_count == 1


def test_global_is_state_that_branches_and_loops_may_change(run):
    run.load("""
      ml_program.global private mutable @total(dense<[10, 20]> : tensor<2xi64>) : tensor<2xi64>
      ml_program.global private @step(dense<[1, 2]> : tensor<2xi64>) : tensor<2xi64>
      func.func @add() {
        %total = ml_program.global_load @total : tensor<2xi64>
        %step = ml_program.global_load_const @step : tensor<2xi64>
        %sum = arith.addi %total, %step : tensor<2xi64>
        ml_program.global_store @total = %sum : tensor<2xi64>
        return
      }
      func.func @main(%n: index, %once_more: i1) -> tensor<2xi64> {
        %zero = arith.constant 0 : index
        %one = arith.constant 1 : index
        %before = ml_program.global_load @total : tensor<2xi64>
        scf.for %i = %zero to %n step %one { func.call @add() : () -> () }
        scf.if %once_more { func.call @add() : () -> () }
        return %before : tensor<2xi64>
      }""")
    calls = [(3, False), (0, True), (2, True), (0, False)]
    totals = [list(run(np.int64(n), np.bool_(more))[0]) for n, more in calls]
    assert totals == [[10, 20], [13, 26], [14, 28], [17, 34]]


def test_body_cannot_read_back(run):
    with pytest.raises(CompileError, match=r"model.mlir:4:.*must be one graph on the device"):
        run.load("""
          func.func @main(%c: i1, %x: tensor<4xf32>) -> tensor<4xf32> {
            %r = scf.if %c -> tensor<4xf32> {
              %host = cg.to_host %x : tensor<4xf32>
              %sums = cg.reduce addf %host over [0] : tensor<4xf32> -> tensor<f32>
              %back = cg.to_device %sums : tensor<f32>
              %all = cg.view %back by affine_map<(i) -> ()> : tensor<f32> -> tensor<4xf32>
              scf.yield %all : tensor<4xf32>
            } else {
              scf.yield %x : tensor<4xf32>
            }
            return %r : tensor<4xf32>
          }""")

"""One plan at many sizes: the C API, each kind of step, and the errors."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cg_mlir
from cg_mlir import Error, _arrays, _native
from cg_mlir._bindings import get_bindings
from cg_mlir._runtime import Device, Program
from programs import assert_results, symbolic
from support import CG_RUN, PROGRAMS, Runner, execute, translate

SOURCE = PROGRAMS / "symbolic.mlir"
SHAPES = [(5, 6, 7), (64, 32, 48), (1, 2, 1), (0, 4, 3), (3, 0, 5), (130, 70, 33), (5, 6, 7)]
VECTOR = """
#n = #cg.symbol<"n", 0 to 2147483647>
!t = tensor<?xf32, #cg.sizes<#n>>
"""


def check(run, *shape, seed=0):
    inputs, expected = symbolic(np.random.default_rng(seed), *shape)
    assert_results(run(*inputs), expected)


@pytest.fixture
def host(tmp_path):
    return Runner(Device.host(checking_seed=1), tmp_path)


@pytest.mark.parametrize("debug", [False, True])
def test_one_program_serves_all_sizes(run, debug):
    run.program = Program(run.load(SOURCE).program.plan, run.device, debug)
    run.program.tune()
    for shape in SHAPES:
        check(run, *shape)


def test_threads_keep_their_own_sizes(run):
    run.load(SOURCE)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda seed: check(run, *SHAPES[seed % len(SHAPES)], seed=seed), range(64)))


def test_memory_that_is_freed_may_return_at_its_old_address(run):
    """Each call allocates and frees its tensors, and the pool and the staging memory grow."""
    plan, rng = run.load(SOURCE).program.plan, np.random.default_rng(0)
    for _ in range(30):
        run.program = Program(plan, run.device)
        for shape in rng.choice(SHAPES, 32).tolist():
            check(run, *shape)


def test_a_plan_describes_its_sizes(host):
    plan = host.load(SOURCE).program.plan
    assert [(x.name, x.min, x.max, x.binding, x.dimension, x.factor) for x in plan.symbols] == [
        (b"rows", 0, 100000, 0, 1, 1),
        (b"pairs", 0, 300, 0, 2, 2),
        (b"columns", 1, 2000, 1, 2, 1),
    ]
    y = get_bindings(plan)[4]
    assert (y.shape, y.strides[1:], y.size, plan.info.pool_size) == ((1, -1, -1), (-1, 1), -1, -1)
    assert plan.infer_sizes([(1, 5, 6), (1, 6, 7), (7,), ()]) == [5, 3, 7]
    y = get_bindings(plan, [5, 3, 7])[4]
    assert (y.shape, y.strides[1:], y.size) == ((1, 5, 7), (7, 1), 140)


@pytest.mark.parametrize(
    ("x", "w", "message"),
    [
        (
            (1, 100001, 2),
            (1, 2, 7),
            r"rows is 100001 \(dimension 1 of input 0\), and the plan needs 0 <= rows <= 100000",
        ),
        ((1, 5, 7), (1, 7, 7), r"dimension 2 of input 0 is 7, .* 2 \* pairs for a whole number"),
        (
            (1, 5, 6),
            (1, 8, 7),
            r"dimension 1 of input 1 is 8, and the plan needs 6, since pairs is 3 \(dimension 2 of",
        ),
        (
            (1, 5, 58),
            (1, 58, 7),
            r"^pairs is 29 .* columns is 7 \(dimension 2 of input 1\), .* pairs <= 4 \* columns",
        ),
        ((2, 5, 6), (1, 6, 7), "dimension 0 of input 0 is 2, and the plan needs 1$"),
        ((5, 6), (1, 6, 7), r"input 0 has 2 dimension\(s\), and the plan needs 3"),
    ],
)
def test_a_shape_that_the_plan_does_not_serve_is_named(host, x, w, message):
    with pytest.raises(Error, match=message):
        host.load(SOURCE)(*(np.zeros(shape, np.float32) for shape in (x, w, (7,), ())))


@pytest.mark.parametrize(
    ("sizes", "message"),
    [([5, 3, 0], "1 <= columns <= 2000"), ([5, 3], r"3 symbol\(s\), and got 2"), ([], "and got 0")],
)
def test_refused_sizes_leave_the_program_usable(run, sizes, message):
    check(run.load(SOURCE), 5, 6, 7)
    with pytest.raises(Error, match=message):
        run.program.launch([256] * 6, sizes=sizes)
    check(run, 5, 6, 7)


def test_a_launch_infers_sizes_from_its_tensors(host):
    program = host.load(SOURCE).program
    inputs, expected = symbolic(np.random.default_rng(0), 5, 6, 7)
    storages, bindings = _arrays.prepare(program.plan, inputs), program.plan.bindings_at([5, 3, 7])
    tensors = (_native.Tensor * 6)(
        *((x.address, y.type) for x, y in zip(storages, bindings, strict=True))
    )
    _native.runtime().cg_program_launch(program.handle, tensors, 6, None)
    assert_results([each.array for each in storages[4:]], expected)
    bindings[4].type.strides[1] = 8
    with pytest.raises(Error, match=r"tensor 4 has strides \[\d+, 8, 1\]"):
        _native.runtime().cg_program_launch(program.handle, tensors, 6, None)
    bindings[4].type.shape[1] = 4
    with pytest.raises(Error, match="dimension 1 of tensor 4 is 4, and the plan needs 5"):
        _native.runtime().cg_program_launch(program.handle, tensors, 6, None)


def test_a_size_that_no_input_tells_comes_from_the_caller(host):
    program = host.load(f"""{VECTOR}
    func.func @main(%x: tensor<f32>) -> !t attributes {{cg.symbols = [#n]}} {{
      %y = cg.view %x by affine_map<(i) -> ()> : tensor<f32> -> !t
      return %y : !t
    }}""").program
    with pytest.raises(Error, match="no input's shape tells the size n"):
        host(np.float32(3))
    x, y = map(_arrays.Storage, get_bindings(program.plan, [9]))
    x.array[...] = 3
    program.launch([x.address, y.address], sizes=[9])
    assert y.array.tolist() == [3] * 9


@pytest.mark.parametrize("side", [1 << 15, 1 << 17, 1 << 30])
def test_sizes_that_outgrow_a_grid_a_tensor_or_an_integer_are_refused(host, side):
    host.load(f"""{VECTOR}
    !cube = tensor<?x?x?xf32, #cg.sizes<#n, #n, #n>>
    func.func @main(%x: !t) -> !cube attributes {{cg.symbols = [#n]}} {{
      %y = cg.view %x by affine_map<(i, j, k) -> (j)> : !t -> !cube
      return %y : !cube
    }}""")
    with pytest.raises(Error, match=f"too large when n is {side} "):
        host.program.launch([256, 1 << 40], sizes=[side])


def test_host_graphs_copies_and_fills_follow_the_sizes(run):
    run.load(f"""{VECTOR}
    func.func @main(%x: !t) -> (!t, !t, !t) attributes {{cg.symbols = [#n]}} {{
      %squares = arith.mulf %x, %x : !t
      %on_host = cg.to_host %squares : !t
      %negated = arith.negf %on_host : !t
      %on_device = cg.to_device %negated : !t
      %y = arith.addf %on_device, %x : !t
      %two = arith.constant dense<2.0> : tensor<f32>
      %twos = cg.view %two by affine_map<(i) -> ()> : tensor<f32> -> !t
      return %y, %x, %twos : !t, !t, !t
    }}""")
    for size in (3, 0, 1000, 1, 20001, 7):
        x = np.arange(size, dtype=np.float32) % 11
        assert_results(run(x), [x - x * x, x, np.full(size, 2)])


def test_loops_follow_the_sizes(run):
    run.load(f"""{VECTOR}
    func.func @main(%start: !t) -> !t attributes {{cg.symbols = [#n]}} {{
      %limit = arith.constant 5000.0 : f32
      %last = scf.while (%x = %start) : (!t) -> !t {{
        %sums = cg.reduce addf %x over [0] : !t -> tensor<f32>
        %sum = tensor.extract %sums[] : tensor<f32>
        %goes_on = arith.cmpf olt, %sum, %limit : f32
        scf.condition(%goes_on) %x : !t
      }} do {{
      ^bb0(%x: !t):
        %next = arith.addf %x, %x : !t
        scf.yield %next : !t
      }}
      return %last : !t
    }}""")
    for size, value in [(3, 2048), (700, 8), (6000, 1), (1, 8192)]:
        np.testing.assert_array_equal(run(np.ones(size, np.float32))[0], np.full(size, value))


def test_foreign_calls_get_the_addresses_of_each_size(host):
    def reverse(_user, _number, addresses, _stream):
        given, result = (np.asarray((ctypes.c_float * size).from_address(x)) for x in addresses[:2])
        result[:] = given[::-1]
        return 0

    handler = _native.ForeignHandler(_native.RunCall(reverse))
    host.load(f"""{VECTOR}
    func.func @main(%x: !t) -> !t attributes {{cg.symbols = [#n]}} {{
      %0 = arith.negf %x : !t
      %1, %first = cg.call capturable 0 "reverse"(%0) : (!t) -> !t
      %2, %second = cg.call 1 "reverse"(%1) after(%first) : (!t) -> !t
      %3 = arith.mulf %1, %2 : !t
      return %3 : !t
    }}""").program.set_foreign_handler(handler, handler)
    for size in (5, 900, 70):
        x = np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(host(x)[0], x * x[::-1])


def test_cg_run_and_load_take_any_size(tmp_path):
    plan = translate(SOURCE, "--cg-to-plan", tmp_path / "plan.cg", "chip=sm_80")
    loaded, paths = cg_mlir.load(plan), [tmp_path / f"{n}.npy" for n in range(6)]
    files = [x for n, path in enumerate(paths) for x in ("--input" if n < 4 else "--output", path)]
    for shape in SHAPES[:2]:
        inputs, expected = symbolic(np.random.default_rng(0), *shape)
        assert_results(loaded(*inputs), expected)
        for path, array in zip(paths, inputs, strict=False):
            np.save(path, array)
        assert "pool size: symbolic" in execute(*CG_RUN, plan, *files, "--stats")
        assert_results(list(map(np.load, paths[4:])), expected)
    np.save(paths[2], inputs[2][1:])
    assert f"dimension 0 of {paths[2]} is 47" in execute(*CG_RUN, plan, *files, fails=True)
    with pytest.raises(Error, match=r"dimension 0 of args\[2\] is 47"):
        loaded(*inputs[:2], inputs[2][1:], inputs[3])

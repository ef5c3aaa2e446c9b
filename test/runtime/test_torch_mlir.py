"""The rarer parts of torch-mlir's linalg output: scatters, sorts, state, complex and `?` sizes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from cg_mlir import CompileError
from support import Function

VALUES = torch.randn(5, 7, generator=torch.Generator().manual_seed(0))
PLACES = torch.tensor([[0, 6, 0], [1, 1, 1], [5, 4, 3], [2, 0, 2], [6, 6, 5]])
COMPLEX = torch.complex(VALUES, VALUES.flip(0))

CASES = {
    "scatter_add": (lambda x, i: x.scatter_add(1, i, x), VALUES, PLACES),
    "scatter_keeps_the_last": (lambda x, i: x.scatter(1, i, x * 2), VALUES, PLACES),
    **{
        f"scatter_{how}": (lambda x, i, how=how: x.scatter_reduce(1, i, x + 1, how), VALUES, PLACES)
        for how in ("amax", "amin", "prod", "mean")
    },
    "index_put": (lambda x, i: x.index_put((i[:, 0] % 5,), x * 2, True), VALUES, PLACES),
    "sort": (lambda x: x.sort(0, descending=True)[:], VALUES),
    "sort_of_long_rows": (lambda x: x.sort()[:], torch.randperm(1400).float().view(2, 700)),
    "topk": (lambda x: x.topk(3)[:], VALUES),
    "kthvalue": (lambda x: x.kthvalue(3)[:], VALUES),
    "cumprod": (lambda x: x.cumprod(1), VALUES),
    "adaptive_pooling": (lambda x: F.adaptive_avg_pool3d(x[None, None, None], (1, 3, 4)), VALUES),
    "complex_product": (lambda z: (z * z.flip(1), z[None, None] @ z.T[None, None]), COMPLEX),
    "complex_parts": (lambda z, x: (z.real + z.imag, torch.polar(x.abs(), x)), COMPLEX, VALUES),
    "fourier": (torch.fft.rfft, VALUES),
}


@pytest.mark.parametrize("name", CASES)
def test_op(run, name):
    run.check(*CASES[name])
    assert run.program.stats.launches == 1


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("fourier", "kthvalue")])
def test_op_with_dynamic_sizes(run, name):
    function, *inputs = CASES[name]
    shapes = tuple(dict.fromkeys(range(each.dim()), Dim.AUTO) for each in inputs)
    run.check(function, *inputs, dynamic_shapes=(shapes,))


def test_loop_whose_sizes_follow_from_its_counter(run):
    def transform(x, window):
        return torch.stft(x, 16, 4, window=window, center=False, return_complex=True)

    run.check(transform, torch.randn(2, 40), torch.rand(16))


def test_while_loop(run):
    def double_until(n, x):
        return torch.while_loop(lambda n, x: n < 4, lambda n, x: (n + 1, x * 2), (n, x))

    run.check(double_until, torch.tensor(1), VALUES)


def test_one_export_serves_any_shape(run):
    model = torch.nn.Sequential(torch.nn.Linear(7, 16), torch.nn.LayerNorm(16), torch.nn.Softmax(0))
    text = run.export(model, [VALUES], dynamic_shapes=({0: Dim.AUTO},))
    for rows in (1, 40):
        x = torch.randn(rows, 7)
        (got,) = run.load(text, f"shapes={rows}x7")(x)
        np.testing.assert_allclose(got, model(x), 1e-5, 1e-6)
    with pytest.raises(CompileError, match=r"input 0 has shape 40x8, and .* 'tensor<\?x7xf32>'"):
        run.load(text, "shapes=40x8")
    with pytest.raises(CompileError, match=r"needs the shapes of its 1 input\(s\), but got 2"):
        run.load(text, "shapes=40x7,3")


def test_conversion_to_uint8_keeps_large_values(run):
    x = torch.linspace(0, 255, 64)
    (got,) = run.load(run.export(Function(torch.Tensor.byte), [x]))(x)
    np.testing.assert_array_equal(got.view(np.uint8), x.byte())


def test_shapes_that_do_not_fit_each_other(run):
    shapes = ({0: Dim.AUTO, 1: Dim.AUTO},) * 2
    text = run.export(Function(torch.mm), [VALUES, VALUES.T.contiguous()], dynamic_shapes=(shapes,))
    with pytest.raises(CompileError, match=r"model.mlir:\d+:\d+: error: "):
        run.load(text, "shapes=5x7,6x5")


def test_size_that_depends_on_data(run):
    with pytest.raises(CompileError, match="the size of this tensor depends on data"):
        run.load(run.export(Function(torch.nonzero), [VALUES[0]]))


def test_random_numbers_differ_between_calls_and_repeat_in_a_new_program(run):
    text = run.export(Function(torch.rand_like), [torch.empty(4000)])
    first, second = (
        run.load(text)(np.zeros(4000, np.float32))[0],
        run(np.zeros(4000, np.float32))[0],
    )
    assert abs(first.mean() - 0.5) < 0.03
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06
    np.testing.assert_array_equal(run.load(text)(np.zeros(4000, np.float32))[0], first)


def test_multinomial_searches_in_loops(run):
    weights = torch.tensor([0.0, 3, 0, 1])
    (got,) = run.load(run.export(Function(lambda w: w.multinomial(400, True)), [weights]))(weights)
    assert set(got) == {1, 3}
    assert 260 < (got == 1).sum() < 340
    assert run.info.node_count <= 5


def test_scalar_results_and_several_functions(run):
    text = """
      func.func private @scale(%x: tensor<?xf32>, %by: f32) -> tensor<?xf32> {
        %zero = arith.constant 0 : index
        %size = tensor.dim %x, %zero : tensor<?xf32>
        %all = tensor.splat %by[%size] : tensor<?xf32>
        %product = arith.mulf %x, %all : tensor<?xf32>
        return %product : tensor<?xf32>
      }
      func.func @twice(%x: tensor<?xf32>, %by: f32) -> (tensor<?xf32>, index) {
        %once = call @scale(%x, %by) : (tensor<?xf32>, f32) -> tensor<?xf32>
        %again = call @scale(%once, %by) : (tensor<?xf32>, f32) -> tensor<?xf32>
        %zero = arith.constant 0 : index
        %size = tensor.dim %x, %zero : tensor<?xf32>
        return %again, %size : tensor<?xf32>, index
      }
      func.func @other(%z: complex<f64>) -> complex<f64> {
        %square = complex.mul %z, %z : complex<f64>
        return %square : complex<f64>
      }"""
    scaled, size = run.load(text, "entry=twice shapes=3,scalar")(
        np.float32([1, 2, 3]), np.float32(2)
    )
    assert (list(scaled), size) == ([4, 8, 12], 3)
    assert run.load(text, "entry=other")(np.complex128(1 + 2j))[0] == -3 + 4j
    with pytest.raises(CompileError, match="there is no function 'third'"):
        run.load(text, "entry=third")
    with pytest.raises(CompileError, match="with the option `entry`: scale twice other"):
        run.load(text)


def test_generic_that_scatters(run):
    run.load("""
      func.func @main(%columns: tensor<4x3xi32>, %start: tensor<9xi32>) -> tensor<9xi32> {
        %folded = linalg.generic {
          indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i * 2 + j)>],
          iterator_types = ["reduction", "reduction"]
        } ins(%columns : tensor<4x3xi32>) outs(%start : tensor<9xi32>) {
        ^bb0(%in: i32, %out: i32):
          %sum = arith.addi %in, %out : i32
          linalg.yield %sum : i32
        } -> tensor<9xi32>
        return %folded : tensor<9xi32>
      }""")
    (got,) = run(np.ones((4, 3), np.int32), np.full(9, 10, np.int32))
    assert list(got) == [11, 11, 12, 11, 12, 11, 12, 11, 11]

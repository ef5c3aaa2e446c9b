"""torch-mlir's `?` sizes without `shapes=`: one plan serves every shape."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from cg_mlir import CompileError, Error
from support import Function, to_numpy

DIALECTS = {"linalg": "linalg-on-tensors", "torch": "torch"}


def matrix(rows, columns):
    return [torch.randn(rows, columns)]


def elementwise(x, y, z):
    scaled = (x + y) * z[:, None]
    return scaled - x.mean(1, keepdim=True), scaled.sum(0), x.tril() @ y.T


def slices(x):
    return x[1:, ::2], x[-1], x[:, 1:-1].flip(0), torch.cat([x, x[1:]]), F.pad(x, (1, 2))


def reshapes(x):
    return x.reshape(-1), x.T.flatten() * torch.arange(x.numel()), x[None].expand(3, -1, -1) + 1


def orders(x):
    return x.cumsum(1), x.argmax(1), x.sort(1)[0], x.topk(2)[1], x.var(1)


def indexing(x, i):
    return x[i], x.index_add(0, i, x[i] * 2), F.embedding(i, x)


def attention(query, key):
    return F.scaled_dot_product_attention(query, key, key * 2, is_causal=True)


def make_convolutional():
    # An export that another process saved must have the same weights.
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))


# A model, what makes its inputs from some sizes, and the sizes to try. It is exported at the last.
CASES = {
    "elementwise": (
        elementwise,
        lambda m, n: [*matrix(m, n), *matrix(m, n), torch.randn(m)],
        [(0, 3), (3, 0), (1, 1), (130, 1031), (5, 7)],
    ),
    "slices": (slices, matrix, [(1, 0), (1, 1), (2, 2), (64, 257), (5, 7)]),
    "reshapes": (reshapes, matrix, [(0, 3), (1, 1), (64, 257), (5, 7)]),
    "orders": (orders, matrix, [(0, 3), (1, 2), (3, 1031), (5, 7)]),
    "indexing": (
        indexing,
        lambda m, n, k: [*matrix(m, n), torch.randint(m, (k,))],
        [(1, 1, 1), (2, 0, 3), (100, 33, 257), (5, 7, 3)],
    ),
    "attention": (
        attention,
        lambda b, s, t: [torch.randn(b, 2, s, 8), torch.randn(b, 2, t, 8)],
        [(0, 3, 3), (1, 1, 1), (4, 65, 130), (3, 5, 7)],
    ),
    "convolutional": (
        make_convolutional(),
        lambda n, h, w: [torch.randn(n, 3, h, w)],
        [(0, 9, 9), (1, 5, 5), (4, 64, 101), (2, 33, 35)],
    ),
}


def export(run, model, make_inputs, trials, **options):
    """Each dimension that differs among the trials is a `?`."""
    examples = [make_inputs(*sizes) for sizes in trials]
    shapes = tuple(
        {
            dimension: Dim.AUTO
            for dimension, sizes in enumerate(zip(*(x.shape for x in tensors), strict=True))
            if len(set(sizes)) > 1
        }
        for tensors in zip(*examples, strict=True)
    )
    return run.export(Function(model).eval(), examples[-1], dynamic_shapes=(shapes,), **options)


def assert_close(results, expected):
    expected = expected if isinstance(expected, tuple | list) else [expected]
    for got, want in zip(results, expected, strict=True):
        want = to_numpy(want.detach()) if torch.is_tensor(want) else want
        np.testing.assert_allclose(got, want, 1e-4, 1e-4, strict=True)


@pytest.mark.filterwarnings("ignore:var.*degrees of freedom")
@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("name", CASES)
def test_one_plan_serves_all_shapes(run, name, dialect):
    model, make_inputs, trials = CASES[name]
    text = export(run, model, make_inputs, trials, output_type=DIALECTS[dialect])
    run.load(text)
    for sizes in trials:
        inputs = make_inputs(*sizes)
        results = run(*inputs)
        assert_close(results, model(*inputs))
    shapes = ",".join("x".join(map(str, x.shape)) for x in inputs)
    assert_close(results, run.load(text, f"shapes={shapes}")(*inputs))
    assert not run.program.plan.symbols


@pytest.mark.parametrize("dialect", DIALECTS)
def test_sizes_that_the_model_cannot_take_are_named(run, dialect):
    def model(x, y):
        return F.max_pool2d(x[None, None], 3, 2), x @ y

    def make_inputs(m, k, n):
        return [*matrix(m, k), *matrix(k, n)]

    run.load(
        export(run, model, make_inputs, [(3, 3, 1), (9, 11, 4)], output_type=DIALECTS[dialect])
    )
    with pytest.raises(Error, match=r"is 2 \(dimension 1 of input 0\).* 3 <= arg0.dim1"):
        run(*make_inputs(4, 2, 4))
    with pytest.raises(Error, match=r"dimension 0 of input 1 is 6"):
        run(*matrix(4, 5), *matrix(6, 4))


def test_exported_names_ranges_and_relations_are_kept(run):
    length = Dim("length", min=3, max=100)
    text = run.export(
        Function(lambda x, y: (x * 2, y + 1)),
        [torch.randn(5), torch.randn(5)],
        output_type="torch",
        dynamic_shapes=(({0: length}, {0: length}),),
        import_symbolic_shape_expressions=True,
    )
    (symbol,) = run.load(text).program.plan.symbols
    assert (symbol.min, symbol.max) == (3, 100)
    assert f'torch.symbolic_int "{symbol.name.decode()}"' in text
    x = torch.randn(100)
    assert_close(run(x, x), (x * 2, x + 1))


PAIRS = """
  func.func @main(%x: tensor<?xi32>, %y: tensor<?xi32>) -> tensor<?x2xi32> {
    %zero = arith.constant 0 : index
    %two = arith.constant 2 : index
    %n = tensor.dim %x, %zero : tensor<?xi32>
    %m = tensor.dim %y, %zero : tensor<?xi32>
    %is_longer = arith.cmpi sge, %m, %n : index
    cf.assert %is_longer, "y is too short"
    %head = tensor.extract_slice %y[0] [%n] [1] : tensor<?xi32> to tensor<?xi32>
    %sum = arith.addi %x, %head : tensor<?xi32>
    %half = arith.divui %n, %two : index
    %pairs = tensor.expand_shape %sum [[0, 1]] output_shape [%half, 2]
        : tensor<?xi32> into tensor<?x2xi32>
    return %pairs : tensor<?x2xi32>
  }"""


def test_guards_are_checked_in_each_call(run):
    run.load(PAIRS)
    x, y = np.arange(6, dtype=np.int32), np.arange(9, dtype=np.int32)
    np.testing.assert_array_equal(run(x, y)[0], [[0, 2], [4, 6], [8, 10]])
    with pytest.raises(Error, match="y is too short"):
        run(x, y[:5])
    with pytest.raises(Error, match="input 0"):
        run(x[:5], y)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_loop(run, dialect):
    def model(x):
        return torch.while_loop(
            lambda x, _: x.sum() < 1000, lambda x, y: (x * 2, y + x.flip(0)), (x, -x)
        )

    def make_inputs(n):
        return [torch.rand(n, 3) + 1]

    run.load(export(run, model, make_inputs, [(1,), (5,)], output_type=DIALECTS[dialect]))
    for n in (1, 6, 700):
        inputs = make_inputs(n)
        assert_close(run(*inputs), model(*inputs))


def test_branch_on_a_size(run):
    run.load("""
      func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> {
        %zero = arith.constant 0 : index
        %one = arith.constant 1 : index
        %four = arith.constant 4 : index
        %n = tensor.dim %x, %zero : tensor<?xi32>
        %last = arith.subi %n, %one : index
        %is_short = arith.cmpi slt, %n, %four : index
        %y = scf.if %is_short -> tensor<?xi32> {
          scf.yield %x : tensor<?xi32>
        } else {
          %flipped = tensor.extract_slice %x[%last] [%n] [-1] : tensor<?xi32> to tensor<?xi32>
          scf.yield %flipped : tensor<?xi32>
        }
        return %y : tensor<?xi32>
      }""")
    for n in (0, 1, 3, 4, 1001):
        x = np.arange(n, dtype=np.int32)
        np.testing.assert_array_equal(run(x)[0], x if n < 4 else x[::-1])


def test_complex_numbers(run):
    def model(z):
        return z * z.flip(1)

    def make_inputs(m, n):
        return [torch.randn(m, n, dtype=torch.complex64)]

    run.load(export(run, model, make_inputs, [(1, 1), (5, 7)]))
    for sizes in [(0, 2), (1, 1), (9, 33)]:
        inputs = make_inputs(*sizes)
        assert_close(run(*inputs), model(*inputs))


def test_size_that_cannot_stay_symbolic(run):
    text = """
      func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
        %zero = arith.constant 0 : index
        %one = arith.constant 1 : index
        %n = tensor.dim %x, %zero : tensor<?xf32>
        %power = arith.shli %one, %n : index
        %first = tensor.extract %x[%zero] : tensor<?xf32>
        %all = tensor.splat %first[%power] : tensor<?xf32>
        return %all : tensor<?xf32>
      }"""
    with pytest.raises(CompileError, match=r"mlir:8:.*cannot stay symbolic; give the shapes"):
        run.load(text)
    assert list(run.load(text, "shapes=2")(np.float32([3, 4]))[0]) == [3] * 4

"""The polynomials of a trace's record, and their conversion from sympy, against plain integers."""

import math
import operator
import pickle
import random

import pytest
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from cg_mlir._torch import internals
from cg_mlir._torch.sizes import Size, compile_tree, evaluate, maximum, minimum
from cg_mlir._torch.trace.expressions import Converter, InexpressibleError
from support import list_seeds

ARITHMETIC = [
    operator.add, operator.sub, operator.mul, minimum, maximum,
    lambda x, y: x // (y * y + 1), lambda x, y: x % (y * y + 1),
]  # fmt: skip
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


def draw_function(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        constant, number = rng.randint(-3, 8), rng.randrange(4)
        return lambda values: values[number] if number < len(values) else constant
    combine = rng.choice(ARITHMETIC)
    left, right = draw_function(rng, depth - 1), draw_function(rng, depth - 1)
    return lambda values: combine(left(values), right(values))


def make_sizes(hints):
    """As `SymInt`s, with a converter for their expressions."""
    shape_env = ShapeEnv()
    sizes = [internals.create_size(shape_env, f"n{n}", x, 2, None) for n, x in enumerate(hints)]
    symbols = {each.node.expr: Size.symbol(number) for number, each in enumerate(sizes)}
    return sizes, Converter(symbols, lambda _: True)


@pytest.mark.parametrize("seed", list_seeds(30))
def test_arithmetic(seed):
    rng = random.Random(seed)
    first, second, compare = draw_function(rng, 3), draw_function(rng, 2), rng.choice(COMPARISONS)
    size = pickle.loads(pickle.dumps(first([Size.symbol(0), Size.symbol(1)])))
    sizes, converter = make_sizes([5, 7])
    condition = compare(first(sizes), second(sizes))
    is_symbolic = isinstance(condition, torch.SymBool)
    margin = converter.margin(condition.node.expr) if is_symbolic else condition - 1
    compute = compile_tree((size, ("text", (margin, size))))
    for values in [(rng.randint(2, 12), rng.randint(2, 12)) for _ in range(30)]:
        want = first(values)
        assert evaluate(size, values) == want
        assert compute(values) == (want, ("text", (evaluate(margin, values), want)))
        assert (evaluate(margin, values) >= 0) == compare(want, second(values))


def test_equal_polynomials_have_one_form():
    a, b = Size.symbol(0), Size.symbol(1)
    assert (a + 1) * (b - 2) == b * a + b - 2 * (a + 1)
    assert (8 * a + 4 * b + 3) // 4 - b == 2 * a
    assert a - a == 0
    with pytest.raises(TypeError, match="no truth value"):
        bool(a)


def test_scales_convert_only_where_floats_round_alike():
    (size,), converter = make_sizes([1000])
    refused = []
    for scale in (hundredths / 100 for hundredths in range(1, 300, 3)):
        try:
            scaled = converter.integer(torch.sym_int(size * scale).node.expr)
        except InexpressibleError:
            refused.append(scale)
            continue
        assert all(evaluate(scaled, [n]) == math.floor(n * scale) for n in range(2, 3000))
    assert 0.7 in refused
    assert len(refused) < 30

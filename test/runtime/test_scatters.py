"""The forms that scatters take on a GPU. A trace of CPU tensors keeps their order instead."""

import numpy as np
import pytest
import torch


def scatter(run, call, target, places, values):
    types = [
        f"tensor<{'x'.join(map(str, each.shape))}x{'f32' if each.is_floating_point() else 'i64'}>"
        for each in (target, places, values)
    ]
    run.load(f"""func.func @main(%x: {types[0]}, %i: {types[1]}, %v: {types[2]}) -> {types[0]} {{
      %0 = aten.call {call} : ({", ".join(types)}) -> {types[0]}
      return %0 : {types[0]}
    }}""")
    return run(target, places, values)[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
@pytest.mark.parametrize("rest", [(), (3,), (64,)])
def test_many_values_for_a_small_target(run, dtype, rest):
    count = 300_001 // int(np.prod(rest))
    x, values = (torch.randint(-4, 5, (rows, *rest)).to(dtype) for rows in (7, count))
    places = torch.randint(6, values.shape)
    got = scatter(run, '"scatter_add"(%x, 0, %i, %v)', x, places, values)
    np.testing.assert_array_equal(got, x.scatter_add(0, places, values))


def test_products_have_no_atomic(run):
    x, values = torch.randn(90, 5), torch.randint(1, 3, (700, 5)).float()
    places = torch.randint(80, values.shape)
    got = scatter(run, '"cg.scatter_combine"(%x, 0, %i, %v, "multiply")', x, places, values)
    np.testing.assert_array_equal(got, x.scatter_reduce(0, places, values, "prod"))

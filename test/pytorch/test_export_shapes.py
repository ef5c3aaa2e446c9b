"""`cg_mlir.export` with `dynamic_shapes`."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import cg_mlir


@pytest.fixture
def reload(tmp_path):
    def export_and_load(function, args, dynamic_shapes, **kwargs):
        path = tmp_path / "plan.cg"
        cg_mlir.export(function, args, path, kwargs=kwargs, dynamic_shapes=dynamic_shapes)
        return cg_mlir.load(path)

    return export_and_load


def test_one_plan_serves_its_whole_range(reload, device):
    model = nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.LayerNorm(8)).to(device)
    shapes = ({0: Dim("batch", max=40), 1: Dim("length")},)
    plan = reload(model, (torch.randn(4, 5, 6, device=device),), shapes)
    for shape in [(4, 5), (1, 1), (40, 3), (1, 77), (7, 1)]:
        x = torch.randn(*shape, 6, device=device)
        assert_close(plan(x), model(x))
    x = torch.randn(6, 3, 2, device=device).permute(2, 1, 0)
    assert_close(plan(x), model(x))
    for batch in (0, 41):
        with pytest.raises(cg_mlir.Error, match=r"args\[0\].*batch"):
            plan(torch.randn(batch, 5, 6, device=device))
    with pytest.raises(cg_mlir.Error, match=r"args\[0\]"):
        plan(torch.randn(4, 5, 7, device=device))


def test_arrays(reload):
    plan = reload(lambda x: x.cumsum(0), (torch.ones(4),), {"x": {0: Dim("n")}})
    np.testing.assert_array_equal(plan(np.ones(9, np.float32)), np.arange(1, 10))


def test_example_that_is_a_slice(reload):
    plan = reload(lambda x: x * 2, (torch.ones(5, 7)[:1, :3],), [{1: Dim("n")}])
    assert_close(plan(torch.ones(1, 9)), torch.full((1, 9), 2.0))


def test_shapes_collection(reload):
    x, shapes = torch.ones(4, 3), torch.export.ShapesCollection()
    shapes[x] = {0: Dim("n")}
    plan = reload(lambda batch: batch["x"].sum(0), ({"x": x},), shapes)
    assert_close(plan({"x": torch.ones(9, 3)}), torch.full((3,), 9.0))


def test_transformer(reload, device):
    config = transformers.BertConfig(
        vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2,
        intermediate_size=32, max_position_embeddings=64,
    )  # fmt: skip
    model = transformers.BertModel(config).eval().to(device)

    def embed(ids):
        return model(ids).last_hidden_state

    shapes = {"ids": (Dim.DYNAMIC, Dim.AUTO)}
    plan = reload(embed, (torch.randint(50, (3, 7), device=device),), shapes)
    for shape in [(3, 7), (1, 64), (5, 2)]:
        ids = torch.randint(50, shape, device=device)
        assert_close(plan(ids), embed(ids))
    with pytest.raises(cg_mlir.Error, match=r"ids\.size\(1\)"):
        plan(torch.randint(50, (1, 65), device=device))


def test_shared_and_derived_dimensions(reload, device):
    def function(x, longer, *, pairs):
        return x + longer[1:] + pairs.view(-1, 2).sum(1)

    def make(n, longer, pairs):
        x, longer, pairs = (torch.randn(each, device=device) for each in (n, longer, pairs))
        return (x, longer), {"pairs": pairs}

    n, (args, kwargs) = Dim("n", min=2, max=100), make(4, 5, 8)
    plan = reload(function, args, {"x": [n], "longer": [n + 1], "pairs": [2 * n]}, **kwargs)
    args, kwargs = make(9, 10, 18)
    assert_close(plan(*args, **kwargs), function(*args, **kwargs))
    args, kwargs = make(9, 10, 19)
    with pytest.raises(cg_mlir.Error, match="pairs"):
        plan(*args, **kwargs)


@pytest.mark.parametrize(
    ("function", "refused"),
    [
        (lambda x: x * 2 if x.shape[0] % 2 == 0 else x, 7),
        (lambda x: x * 2 if x.shape[0] < 10 else x, 10),
        (lambda x: x * 2 if x.shape[0] > 1 else x, 1),
        (lambda x: x.squeeze() * 2, 1),
        (lambda x: x.expand(3, -1).t().reshape(-1, 3).squeeze(0) * 2, 1),
        (lambda x: x[1] * 2, 1),
        (lambda x: x[:2] * 2, 1),
        (lambda x: x[1:] * 2, 1),
    ],
)
def test_size_that_the_trace_does_not_cover_is_refused(reload, function, refused):
    plan = reload(function, (torch.randn(6),), ([Dim("rows")],))
    x = torch.randn(8)
    assert_close(plan(x), function(x))
    with pytest.raises(cg_mlir.Error, match="rows"):
        plan(torch.randn(refused))


def test_branch_on_the_size_of_an_unused_tensor(reload):
    def function(x, y):
        return x * 2 if len(y) > 3 else x

    x = torch.ones(2)
    plan = reload(function, (x, torch.ones(5)), (None, [Dim("rows")]))
    assert_close(plan(x, torch.ones(9)), x * 2)
    with pytest.raises(cg_mlir.Error, match="rows"):
        plan(x, torch.ones(3))


def test_updates_complex_numbers_and_dropout(reload, device):
    def function(x, z):
        return F.dropout(x.add_(1)), z * 1j

    def make(n):
        return torch.zeros(n, device=device), torch.randn(n, 3, dtype=torch.cfloat, device=device)

    plan = reload(function, make(4), ([Dim("n")], {0: Dim.AUTO}))
    x, z = make(300)
    dropped, turned = plan(x, z)
    assert_close((x, turned), (torch.ones_like(x), z * 1j))
    assert dropped.unique().tolist() == [0, 2]


def test_dimension_that_cannot_vary(reload):
    model, x = nn.Linear(6, 2), torch.randn(4, 6)
    with pytest.raises(cg_mlir.UnsupportedError, match=r"input\.size\(1\) must be 6"):
        reload(model, (x,), ({1: Dim("width")},))
    assert_close(reload(model, (x,), ((Dim.AUTO, Dim.AUTO),))(x[:3]), model(x[:3]))


def test_size_cannot_be_a_result(reload):
    with pytest.raises(cg_mlir.UnsupportedError, match="this result"):
        reload(lambda x: (x + 1, x.shape[0]), (torch.ones(4),), ([Dim("n")],))
    with pytest.raises(cg_mlir.UnsupportedError, match="this result"):
        reload(lambda x: x.shape, (torch.ones(4),), ([Dim("n")],))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"z": None}, r"for the arguments \['x', 'y'\]"),
        ({"x": [Dim("n")]}, "x has 2 dimensions"),
        ({"x": {0: "n"}}, "in place of a Dim"),
        ({"x": {0: Dim("n", max=3)}}, r"x\.size\(0\) is 4, which does not fit"),
        ({"x": {1: Dim("n")}}, "n is at least 2"),
        ({"x": {0: Dim("n")}, "y": [Dim("n")]}, "disagree about n"),
    ],
)
def test_mistakes_are_named(reload, shapes, message):
    with pytest.raises(ValueError, match=message):
        reload(lambda x, y: x * y, (torch.ones(4, 1), torch.ones(5)), shapes)

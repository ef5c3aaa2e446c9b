"""A plan of each format stays in test/plans for good, and every release must run it."""

import runpy

import numpy as np
import pytest
import torch

import cg_mlir
from cg_mlir import _arrays
from cg_mlir._runtime import Plan, Program
from programs import EXAMPLES, assert_results, symbolic
from support import TESTS

PLANS = TESTS / "plans"


@pytest.mark.parametrize("name", ["host_step", "live_values", "mask_value", "streams"])
def test_format_1_from_cg_translate(name, device):
    plan = Plan(PLANS / "format1" / f"{name}.cg")
    inputs, expected = EXAMPLES[name](np.random.default_rng(0))
    assert_results(_arrays.call(Program(plan, device), _arrays.prepare(plan, inputs)), expected)


def test_format_1_from_export(device):
    model = runpy.run_path(PLANS / "model.py")["Model"]()
    loaded, place = cg_mlir.load(PLANS / "format1/exported.cg"), "cuda" if device.chip else "cpu"
    x, rows = torch.rand(4, 2, 4, 4), torch.tensor([15, 2])
    for sign in (1, -1):
        got, want = loaded(sign * x.to(place), rows=rows.to(place)), model(sign * x, rows=rows)
        assert 0.4 < got.pop("noise").mean() < 0.6
        del want["noise"]
        torch.testing.assert_close(got, want, check_device=False)


def test_format_3_with_entries(device):
    plan, place = cg_mlir.load(PLANS / "format3/entries.cg"), "cuda" if device.chip else "cpu"
    plan.weights["scale"] = torch.tensor([1.0, 10, 100])
    for rows in (2, 9):
        plan["add"](torch.ones(rows, 3, device=place))
    assert plan["read"]().tolist() == [12, 111, 1101]
    plan.reset()
    assert plan.state["total"].tolist() == [1, 1, 1]


def test_format_2_with_symbols(device):
    program = Program(Plan(PLANS / "format2" / "symbolic.cg"), device)
    for shape in [(5, 6, 7), (130, 70, 33), (3, 0, 5)]:
        inputs, expected = symbolic(np.random.default_rng(0), *shape)
        assert_results(_arrays.call(program, _arrays.prepare(program.plan, inputs)), expected)

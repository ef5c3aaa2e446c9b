"""Plans with several entries: their shared weights and state, and loops that update that state."""

import copy
import gc
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import cg_mlir
from cg_mlir import _native
from cg_mlir._runtime import Device, Plan, State, pack_integers
from eager import counting
from support import CG_RUN, CG_TRANSLATE, execute


class Memory(nn.Module):
    def __init__(self, width=6):
        super().__init__()
        self.encode, self.decode = nn.Linear(width, width), nn.Linear(width, width)
        self.decode.weight = self.encode.weight
        self.register_buffer("total", torch.ones(width))

    def add(self, rows):
        self.total += self.encode(rows).sum(0)
        return rows * 2

    def read(self):
        return self.decode(self.total)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "memory.cg"


def export(model, path):
    rows = model.total.new_ones(3, len(model.total))
    cg_mlir.export(
        {"add": model.add, "read": model.read},
        {"add": (rows,), "read": ()},
        path,
        dynamic_shapes={"add": ({0: Dim("count", max=500)},)},
    )
    return cg_mlir.load(path)


def test_entries_share_their_state_and_reset_it(device, path):
    model = Memory().to(device)
    plan, first = export(model, path), model.read()
    for count in (1, 400, 7):
        rows = torch.randn(count, 6, device=device)
        with counting() as gained:
            assert_close(plan["add"](rows), model.add(rows))
            assert_close(plan["read"](), model.read(), atol=1e-3, rtol=1e-4)
        assert gained.launches == 2
    plan.reset()
    assert_close(plan["read"](), first)


def test_an_entry_without_inputs_follows_a_call_on_arrays(path):
    model, rows = Memory(), torch.randn(2, 6)
    plan = export(model, path)
    plan["add"](rows.numpy())
    model.add(rows)
    assert_close(plan["read"](), model.read().numpy())


def test_the_weights_are_stored_and_loaded_once(device, path):
    model = Memory(1024).to(device)
    plan, size = export(model, path), model.encode.weight.nbytes
    assert size < path.stat().st_size < 1.2 * size
    if device == "cuda":
        rows = torch.ones(2, 1024, device=device)
        plan["add"](rows), plan["read"]()
        before, states = torch.cuda.memory_allocated(), [plan.new_state() for _ in range(20)]
        for each in states:
            each["add"](rows), each["read"]()
        assert torch.cuda.memory_allocated() - before < size


def test_states_are_independent_and_outlive_each_other(device, path):
    models = [Memory().to(device)]
    plans = [export(models[0], path)]
    for _ in range(11):
        plans.append(plans[-1].new_state())
        models.append(copy.deepcopy(models[0]))
    for _ in range(3):
        for plan, model in zip(plans, models, strict=True):
            rows = torch.randn(4, 6, device=device)
            plan["add"](rows), model.add(rows)
            assert_close(plan["read"](), model.read())
        del plans[0], models[0]
        gc.collect()


@pytest.mark.parametrize("is_used_first", [False, True])
def test_weights_and_state_by_name(device, path, is_used_first):
    model, rows = Memory().to(device), torch.randn(2, 6, device=device)
    plan = export(model, path)
    other = plan.new_state()
    assert sorted(plan.weights) == ["decode.bias", "decode.weight", "encode.bias", "encode.weight"]
    assert list(plan.state) == ["total"]
    if is_used_first:
        plan["add"](rows), other["add"](rows * 0), other.reset()
    weight, total = torch.randn(6, 6, device=device).T, torch.randn(6)
    plan.weights["decode.weight"] = model.encode.weight.copy_(weight)
    plan.weights.update({"encode.bias": model.encode.bias.normal_().cpu().numpy()})
    twin = copy.deepcopy(model)
    plan.state["total"] = model.total.copy_(total)
    assert_close(other.weights["encode.weight"], weight.cpu())
    for loaded, eager in ((plan, model), (other, twin)):
        loaded["add"](rows), eager.add(rows)
        assert_close(loaded["read"](), eager.read())
        assert_close(loaded.state["total"], eager.total.cpu())
    plan.reset()
    assert_close(plan.state["total"], torch.ones(6))
    assert_close(plan.weights["decode.weight"], weight.cpu())


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.bool, torch.uint8, torch.complex64, torch.float8_e4m3fn]
)
def test_weights_of_any_dtype_and_strides(device, path, dtype):
    first, second = (torch.rand(2, 5, 8, device=device) * 2).floor().to(dtype)
    weight, x = first[:, 1::2].T, torch.ones((), device=device)
    cg_mlir.export(lambda x: weight.to(torch.complex64) * x, (x,), path)
    plan = cg_mlir.load(path)
    assert_close(plan.weights["weight"].to(torch.complex64), weight.to(torch.complex64).cpu())
    plan.weights["weight"] = second[:4, :5]
    assert_close(plan(x), second[:4, :5].to(torch.complex64))


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("decode.bais", torch.ones(6), KeyError, "no weight 'decode.bais'.*decode.bias"),
        ("total", torch.ones(6), KeyError, "no weight 'total'"),
        ("decode.bias", torch.ones(1), cg_mlir.Error, r"'decode.bias' has shape \(1,\)"),
        ("decode.bias", torch.ones(6).half(), cg_mlir.Error, "has dtype float16"),
        ("decode.bias", np.ones(6), cg_mlir.Error, "has dtype float64"),
        ("decode.bias", [1.0] * 6, cg_mlir.Error, "is a list"),
    ],
)
def test_a_wrong_write_changes_nothing(path, name, value, error, message):
    plan = export(Memory(), path)
    before = plan["add"](torch.ones(1, 6)), plan["read"]()
    with pytest.raises(error, match=message):
        plan.weights.update({"encode.weight": torch.zeros(6, 6), name: value})
    assert_close(plan["read"](), before[1], atol=0, rtol=0)


def test_the_c_api_refuses_a_wrong_name_or_type(path):
    export(Memory(), path)
    state, api, data = State(Plan(path), Device.host()), _native.runtime(), np.zeros(6, np.float32)

    def describe(element, size):
        kind = _native.TensorType(element, 1, pack_integers([size]), pack_integers([1]))
        return _native.Tensor(data.ctypes.data, kind)

    for name, tensor, message in [
        (b"totals", describe(7, 6), "no weight or state 'totals'"),
        (b"total", describe(3, 6), "tensor 'total' has elements of I32"),
        (b"total", describe(7, 5), r"tensor 'total' has shape \[5\]"),
    ]:
        with pytest.raises(cg_mlir.Error, match=message):
            api.cg_state_write(state.handle, name, tensor, None)
    api.cg_state_read(state.handle, b"total", describe(7, 6), None)
    assert (data == 1).all()


def test_entries_are_listed_and_chosen_by_name(path, tmp_path):
    plan = export(Memory(), path)
    assert repr(plan["add"]) == "add(args[0]: float32[count, 6]) -> (result: float32[?, 6])"
    assert (list(plan.entries), plan["add"].sizes) == (["add", "read"], {"count": range(1, 501)})
    with pytest.raises(KeyError, match=r"no entry 'sub'; it has \['add', 'read'\]"):
        plan["sub"]
    with pytest.raises(cg_mlir.Error, match="call one"):
        plan()
    shown = execute(sys.executable, "-m", "cg_mlir", "show", path)
    for part in (repr(plan["read"]), "1 <= count <= 500", "kernels (", "state: 24 bytes"):
        assert part in shown
    assert "give --entry, with one of: add, read" in execute(*CG_RUN, path, fails=True)
    assert "no entry 'x'" in execute(*CG_RUN, path, "--entry", "x", fails=True)
    assert "give --entry" in execute(*CG_TRANSLATE, path, "--cg-to-cpp", fails=True)
    execute(*CG_RUN, path, "--entry", "read", "--output", tmp_path / "y.npy")
    assert_close(np.load(tmp_path / "y.npy"), plan["read"]().cpu().numpy())


@pytest.mark.parametrize(
    ("args", "settings", "message"),
    [
        ((), {}, "args must be a dict keyed by the entries"),
        ({"other": ()}, {}, r"\['read'\], and has \['other'\]"),
        ({"read": ()}, {"dynamic_shapes": {"x": {}}}, "dynamic_shapes must be a dict keyed"),
    ],
)
def test_arguments_are_keyed_by_entry(path, args, settings, message):
    with pytest.raises(ValueError, match=message):
        cg_mlir.export({"read": Memory().read}, args, path, **settings)
    assert not path.exists()


def test_an_entry_may_not_write_a_part_of_anothers_weight(path):
    whole = torch.zeros(8)
    part = whole[2:]
    with pytest.raises(cg_mlir.UnsupportedError, match="overlaps another"):
        cg_mlir.export(
            {"a": lambda: part.add_(1), "b": lambda: whole + 1}, {"a": (), "b": ()}, path
        )


def test_two_models_keep_their_names_apart(path):
    models, x = {"a": nn.Linear(2, 2), "b": nn.Linear(2, 2)}, torch.ones(2)
    cg_mlir.export(models, {"a": (x,), "b": (x,)}, path)
    plan = cg_mlir.load(path)
    assert_close(plan.weights["weight"], models["a"].weight)
    assert_close(plan.weights["b.weight"], models["b"].weight)
    assert_close(plan["b"](x), models["b"](x))


@pytest.mark.parametrize("is_saved", [False, True])
def test_an_exported_program_keeps_its_ranges(device, path, tmp_path, is_saved):
    model = nn.Sequential(nn.Linear(4, 3), nn.GELU()).to(device)
    shapes = ({0: Dim("batch", max=50)},)
    program = torch.export.export(model, (torch.ones(5, 4, device=device),), dynamic_shapes=shapes)
    if is_saved:
        torch.export.save(program, tmp_path / "model.pt2")
        program = torch.export.load(tmp_path / "model.pt2")
    cg_mlir.export(program, None, path)
    plan = cg_mlir.load(path)
    assert sorted(plan.weights) == ["0.bias", "0.weight"]
    for x in (torch.randn(1, 4, device=device), torch.randn(50, 4, device=device)):
        assert_close(plan(x), model(x))
    with pytest.raises(cg_mlir.Error, match="<= 50"):
        plan(torch.randn(51, 4, device=device))


def test_a_loop_updates_state_in_place(device, path):
    log, calls = torch.zeros(300, 1000, device=device), torch.zeros((), device=device)

    def note(count, x):
        log.index_copy_(0, count[None], x[None])
        calls.add_(1)
        return count + 1, x + log.sum(0).sin()

    def run(x, limit):
        _, x = torch.while_loop(lambda n, _: n < limit, note, (torch.zeros_like(limit), x))
        return x + calls

    x = torch.rand(1000, device=device)
    cg_mlir.export(run, (x, torch.tensor(2, device=device)), path)
    plan = cg_mlir.load(path)
    for limit in (0, 3, 2):
        carried = torch.tensor(0, device=device), x
        for _ in range(limit):
            carried = note(*carried)
        assert_close(
            plan(x, torch.tensor(limit, device=device)), carried[1] + calls, atol=1e-4, rtol=0
        )
        assert_close(plan.state["log"], log.cpu(), atol=1e-4, rtol=0)


def test_a_loop_runs_for_its_updates_alone(device, path):
    total, x = torch.zeros((), device=device), torch.zeros((), device=device)

    def step(x):
        total.add_(x)
        return (x + 1,)

    def run(x):
        torch.while_loop(lambda x: x < 5, step, (x,))

    cg_mlir.export(run, x, path)
    plan = cg_mlir.load(path)
    plan(x), plan(x + 3)
    assert plan.state["total"] == 17


@pytest.mark.parametrize("kind", ["attribute", "carried"])
def test_what_a_loop_may_not_change(path, kind):
    flag = nn.Module()
    flag.is_set = False

    def step(x):
        if kind == "carried":
            return (x.add_(1),)
        was_set, flag.is_set = flag.is_set, True
        return (x + 1 + was_set,)

    with pytest.raises(cg_mlir.UnsupportedError, match=kind):
        cg_mlir.export(
            lambda x: torch.while_loop(lambda x: x < 9, step, (x,)), torch.ones(()), path
        )


def test_weights_that_several_threads_upload_arrive_whole(cuda, path):
    table = torch.randn(2**25 + 2**19 + 77, device=cuda)
    cg_mlir.export(lambda x: table + x, (table[:1].clone(),), path)
    assert torch.equal(cg_mlir.load(path)(table.new_zeros(1)), table)

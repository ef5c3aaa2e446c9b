"""`cg_mlir.export` and `cg_mlir.load`."""

import collections
import contextlib
import copy
import dataclasses
import os
import random
import resource
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.testing import assert_close

import cg_mlir
from eager import counting
from support import CG_RUN, execute


@pytest.fixture
def path(tmp_path):
    return tmp_path / 'é "odd" plan.cg'


@pytest.fixture
def reload(path):
    def export_and_load(function, *args, **kwargs):
        cg_mlir.export(function, args, path, kwargs=kwargs)
        return cg_mlir.load(path)

    return export_and_load


@contextlib.contextmanager
def limited_file_size(size):
    """Writes past it fail, as on a full disk. Python ignores the signal that comes with that."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def make_gpt2(**settings):
    config = transformers.GPT2Config(n_layer=2, n_embd=32, n_head=2, vocab_size=99, **settings)
    return transformers.GPT2LMHeadModel(config).eval()


def test_a_model_is_one_launch_and_keeps_its_own_weights(device, reload):
    model, (a, b) = (
        make_gpt2(use_cache=False).to(device),
        torch.randint(99, (2, 1, 8), device=device),
    )
    loaded, want = reload(model, a), [model(a).logits, model(b).logits]
    for weight in model.parameters():
        weight.zero_()
    with counting() as count:
        got = [loaded(a), loaded(b)]
    assert count.launches == 2
    assert_close([got[0].logits, got[1]["logits"], got[1][0]], [*want, want[1]])


def test_a_plan_from_cpu_tensors_runs_on_any_device_and_on_arrays(device, reload):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()).eval()
    x = torch.randn(2, 3, 6, 6)
    loaded = reload(model, x)
    assert_close(loaded(x.to(device)), model(x).to(device))
    assert_close(torch.from_numpy(loaded(x.numpy())), model(x))


class Pair(NamedTuple):
    low: torch.Tensor
    high: torch.Tensor


@dataclasses.dataclass
class Box:
    item: torch.Tensor


def test_structures_and_every_kind_of_result(device, reload):
    weight = torch.randn(3, 4, device=device)

    def function(pair, unused, options, *, scale):
        total = pair[0] * scale + pair[1]
        views = [total.t(), total[1, ::2], total.expand(2, 3, 4), total[:0], total]
        return {
            "views": views,
            7: Pair(weight, pair[1]),
            "rest": (None, 1.5, options["bytes"] + 200),
        }

    x, y = torch.randn(2, 3, 4, device=device)
    options = {"bytes": torch.arange(5, dtype=torch.uint8, device=device), "name": "a"}
    loaded = reload(function, (x, x), y, options, scale=2.0)
    got = loaded([x, y], x, options, scale=2.0)
    assert_close(got, function((x, y), x, options, scale=2.0))
    assert got[7].high.data_ptr() != y.data_ptr()
    assert_close(reload(lambda x: Box(x + 1), x)(y).item, y + 1)
    assert_close(reload(lambda x: x, x)(y), y)


@pytest.mark.parametrize("wrap", [Box, lambda x: collections.UserDict(item=x)])
def test_an_example_may_also_be_a_weight(wrap, reload):
    weight, x = torch.randn(2, 4)

    def function(box):
        return weight - (box.item if isinstance(box, Box) else box["item"])

    assert_close(reload(function, wrap(weight))(wrap(x)), weight - x)


def test_inputs_may_lie_otherwise_than_the_examples(device, reload):
    def function(x, y):
        return x.mul_(2).sum(0) + y

    loaded = reload(function, torch.ones(4, 4, device=device), torch.ones(4, device=device))
    memory = torch.randn(40, device=device)
    for take in (lambda m: m[1:17].view(4, 4), lambda m: m[:32].view(4, 8)[:, ::2].t()):
        ours, theirs, y = memory.clone(), memory.clone(), memory[:1].expand(4)
        assert_close(loaded(take(ours), y), function(take(theirs), y))
        assert_close(ours, theirs)
    x = memory[:16].view(4, 4)
    with pytest.raises(cg_mlir.Error, match=r"args\[0\] and args\[1\] overlap"):
        loaded(x, x[:, 1])
    array = np.ones((4, 4), np.float32, order="F")
    assert loaded(array, np.ones(4, np.float32)).tolist() == [9] * 4
    assert (array == 2).all()
    with pytest.raises(cg_mlir.Error, match="overlapped"):
        loaded(array, array[0])


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, x):
        self.steps += 1
        self.last = x.sum()
        return self.norm(x) * self.steps + self.norm.running_mean


def test_written_weights_are_the_state_of_each_loaded_plan(device, reload, path):
    model, x = Stateful().to(device), torch.randn(5, 4, device=device)
    fresh, example = copy.deepcopy(model), x.clone()
    loaded = reload(model, example)
    assert_close((model.state_dict(), example), (fresh.state_dict(), x))
    assert not hasattr(model, "last")
    want = [fresh(x) for _ in range(3)]
    assert_close([loaded(x) for _ in range(3)], want)
    assert_close(cg_mlir.load(path)(x), want[0])


def test_random_numbers_follow_the_seed_as_in_a_compiled_call(device, reload):
    def function(x):
        return F.dropout(x, 0.5)

    x = torch.ones(64, device=device)
    loaded, results = reload(function, x), []
    for run in (loaded, torch.compile(function, backend="cg")):
        torch.manual_seed(1)
        results.append([run(x), run(x)])
    assert_close(*results)
    assert not torch.equal(*results[0])
    assert set(loaded(x.cpu().numpy())) == {0, 2}


def test_control_flow_and_failed_checks(device, path):
    def function(x, index):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x[index],))

    x, index = torch.rand(4, device=device), torch.tensor([1], device=device)
    cg_mlir.export(function, (x, index), path)
    loaded = cg_mlir.load(path, recover=True)
    assert_close([loaded(x, index), loaded(-x, index)], [x[index].sin(), x[index].cos()])
    with pytest.raises(cg_mlir.CheckFailedError, match=r"test_export.py:\d+: index"):  # noqa: PT012
        loaded(x, index + 9)
        cg_mlir.synchronize()


def test_host_values_stay_live(cuda, reload):
    def function(x, scale, shift):
        return (x * scale + shift.cuda()).cpu()

    arguments = torch.randn(4, device=cuda), torch.tensor(2.0), torch.randn(4)
    loaded = reload(function, *map(torch.zeros_like, arguments))
    assert_close(loaded(*arguments), function(*arguments))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, x: f(x), r"args has \[0\], and the plan needs the items \[0, 1\]"),
        (lambda f, x: f(x, 2, y=x), r"kwargs has \['y'\]"),
        (lambda f, x: f(x, 2.0), r"args\[1\] is 2.0, and the plan was exported with 2"),
        (lambda f, x: f(x[1:], 2), r"args\[0\] has shape \(3,\), and the plan needs \(4,\)"),
        (lambda f, x: f(x.double(), 2), "has dtype torch.float64, and the plan needs"),
        (lambda f, x: f(x.double().numpy(), 2), "has dtype float64"),
        (lambda f, x: f(x.tolist(), 2), r"args\[0\] is a list"),
        (lambda f, x: f(x.to("meta"), 2), "these are on meta"),
    ],
)
def test_a_wrong_call(call, message, reload):
    x = torch.ones(4)
    with pytest.raises(cg_mlir.Error, match=message):
        call(reload(lambda x, n: x * n, x, 2), x)


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Replacing(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = torch.zeros(4, 4)

    def forward(self, x):
        self.total = self.total + x
        return x * self.total


def under_autocast(x):
    with torch.autocast("cuda"):
        return x @ x


REFUSALS = {
    "break": (lambda x: x + 1 if x.sum() > 0 else x, r"test_export.py:\d+: .*Data-dependent"),
    "op": (lambda x: x.det(), r"test_export.py:\d+: cg cannot export aten._linalg_det"),
    "size": (lambda x: x[x > 0].sum(), r"test_export.py:\d+: .*a size depends on data"),
    "number": (lambda x: x.sum().item(), "only running it tells"),
    "object": (lambda x: [x + 1, x.dtype], r"result\[1\], which is a dtype"),
    "python_state": (Counting(), r"second call would differ .*calls"),
    "replaced_tensor": (Replacing(), "second call would differ"),
    "python_random": (lambda x: x * random.random(), "cannot export this function"),
    "lazy": (nn.LazyLinear(2), "call the model once first"),
    "inside_pytorch": (nn.LSTM(4, 4), r"test_export.py:\d+: .*one graph"),
    "autocast": (under_autocast, r"test_export.py:\d+: .*autocast"),
    "autocast_decorator": (None, "autocast"),
    "is_cuda": (lambda x: x + x.is_cuda, r"test_export.py:\d+: .*asks which device"),
    "device_type": (lambda x: x + (x.device.type == "cuda"), "asks which device"),
    "is_available": (lambda x: x + torch.cuda.is_available(), "asks which device"),
    "move": (lambda x: x.exp().cpu(), "moves a tensor to the CPU"),
}


@pytest.mark.filterwarnings("ignore:CUDA is not available")
@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_names_its_cause_and_keeps_the_old_file(name, path):
    function, message = REFUSALS[name]
    path.write_text("old")
    with pytest.raises(cg_mlir.UnsupportedError, match=message):
        cg_mlir.export(
            function or torch.autocast("cuda")(lambda x: x @ x), (torch.ones(4, 4),), path
        )
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]


@pytest.mark.filterwarnings("ignore:CUDA is not available")
@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_autocast_around_the_export_is_refused_too(kind, path):
    with torch.autocast(kind), pytest.raises(cg_mlir.UnsupportedError, match="autocast"):
        cg_mlir.export(nn.Linear(4, 4), (torch.ones(4, 4),), path)


def test_autocast_holds_on_the_device_that_it_was_traced_for(device, path):
    model, x = nn.Linear(8, 8, device=device), torch.randn(4, 8, device=device)
    with torch.autocast(device):
        cg_mlir.export(model, (x,), path, chip="host" if device == "cpu" else None)
        want = model(x)
    assert_close(cg_mlir.load(path)(x), want, atol=0.01, rtol=0.01)


def test_a_pipe_is_written_to_and_not_replaced(path, tmp_path):
    os.mkfifo(path)
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as reader:
        cg_mlir.export(torch.sin, (torch.ones(2),), path)
        (tmp_path / "copy.cg").write_bytes(reader.communicate(timeout=60)[0])
    assert path.is_fifo()
    assert cg_mlir.load(tmp_path / "copy.cg")(torch.zeros(2)).tolist() == [0, 0]


@pytest.mark.parametrize("rows", [8, 8192], ids=["in_memory", "on_disk"])
def test_a_loaded_plan_outlives_changes_to_its_file(rows, path, tmp_path):
    weights, index = torch.randn(2, rows, 1024), torch.tensor([rows - 1])
    for weight, target in zip(weights, (path, tmp_path / "other.cg"), strict=True):
        cg_mlir.export(lambda index, weight=weight: weight[index], (index,), target)
    loaded = cg_mlir.load(path)
    for contents in ((tmp_path / "other.cg").read_bytes(), b""):
        path.write_bytes(contents)
        assert_close(loaded(index), weights[0, index])


def test_a_full_disk_is_an_error_that_keeps_the_old_file(path):
    weight = torch.randn(512, 512)
    path.write_text("old")
    with limited_file_size(1 << 19), pytest.raises(cg_mlir.Error, match="File too large"):
        cg_mlir.export(lambda x: x @ weight, (weight[:1].clone(),), path)
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]


def test_bad_settings(path):
    x = torch.ones(1, 4)
    with pytest.raises(cg_mlir.Error, match="its folder does not exist"):
        cg_mlir.export(torch.sin, (x,), path / "plan.cg")
    with pytest.raises(cg_mlir.CompileError, match="unknown chip 'sm_9'"):
        cg_mlir.export(lambda x: x.sin(), (x,), path, chip="sm_9")
    with pytest.raises(cg_mlir.UnsupportedError, match=r"result\[.*DynamicCache"):
        cg_mlir.export(make_gpt2(), (x.long(),), path)
    assert not list(path.parent.iterdir())


def test_loading_needs_neither_dynamo_nor_the_compiler(device, reload, path):
    reload(lambda x: x.cumsum(0), torch.ones(3))
    script = (
        "import sys, numpy, cg_mlir\n"
        "plan = cg_mlir.load(sys.argv[1])\n"
        "print(plan(numpy.ones(3, 'f')), 'torch' in sys.modules)\n"
        "import torch\n"
        f"print(plan(torch.ones(3, device='{device}')).tolist(), 'torch._dynamo' in sys.modules)\n"
        "print('libcg_compiler' in open('/proc/self/maps').read())\n"
    )
    output = execute(sys.executable, "-c", script, path)
    assert output == "[1. 2. 3.] False\n[1.0, 2.0, 3.0] False\nFalse\n"


def test_cg_run_takes_inputs_and_gives_results_in_order(reload, path, tmp_path):
    def function(a, _unused, b):
        late, early = b * 2, a + 1
        return early, late

    reload(function, *torch.ones(3, 1))
    inputs = []
    for value in (1, 5, 7):
        np.save(tmp_path / f"{value}.npy", np.full(1, value, "f"))
        inputs += ["--input", tmp_path / f"{value}.npy"]
    assert execute(*CG_RUN, path, *inputs) == "[2.]\n[14.]\n"


def test_weights_past_two_gibibytes_are_mapped(path):
    rows, width = 2**19 + 8, 1024
    table, bias = torch.empty(rows, width), torch.arange(float(width))
    table[0], table[-1] = 1, 2
    cg_mlir.export(lambda i: table[i] + bias, (torch.zeros(2).long(),), path)
    assert path.stat().st_size > 2**31
    script = (
        "import re, sys, numpy, cg_mlir\n"
        f"print(cg_mlir.load(sys.argv[1])(numpy.array([0, {rows - 1}]))[:, -1])\n"
        "print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])\n"
    )
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    values, kibibytes = execute(sys.executable, "-c", script, path, env=hidden).splitlines()
    path.unlink()
    assert values == "[1024. 1025.]"
    assert int(kibibytes) < 2**20

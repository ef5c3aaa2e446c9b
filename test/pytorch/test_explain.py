"""`cg_mlir.explain`."""

import copy
import html.parser
import random
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.testing import CompileCounter
from torch.testing import assert_close

import cg_mlir
from eager import counting


def line_of(function, offset):
    return f"{__file__}:{function.__code__.co_firstlineno + offset}"


def make_model(device):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.Conv2d(8, 8, 3)
    return nn.Sequential(*layers).to(device), torch.randn(2, 3, 8, 8, device=device)


def test_one_graph_is_what_a_compiled_call_launches(device):
    model, x = make_model(device)
    with counting() as count:
        report = cg_mlir.explain(model.eval(), x)
    assert count == cg_mlir.Stats()
    assert (report.is_one_graph, report.graphs, report.splits) == (True, 1, [])
    assert 0 < report.live_peak <= report.pool_size
    assert str(report).startswith(f"Sequential is one graph, of {report.nodes} nodes.")


def test_the_pool_and_its_live_peak():
    def function(x):
        for _ in range(5):
            x = x @ x
        return x

    report = cg_mlir.explain(function, torch.ones(64, 64))
    size = 64 * 64 * 4
    assert sorted(each[1:] for each in report.plans[0].buffers) == [
        (size, n, n + 1) for n in range(4)
    ]
    assert (report.nodes, report.live_peak, report.pool_size) == (5, 2 * size, 2 * size)


def with_troubles(x):
    y = (x + torch.tensor([1.0, 2, 3], device=x.device)).softmax(0)
    y = y * y.svd().S
    if y.sum() > 0:
        y = y.exp()
    return y.cos()


def test_each_split_and_fallback_has_a_line_and_a_way_out(device):
    x = torch.eye(3, device=device)
    report = cg_mlir.explain(with_troubles, x)
    (split,), (fallback,) = report.splits, report.fallbacks
    assert (split.source, fallback.source) == (line_of(with_troubles, 3), line_of(with_troubles, 2))
    assert "Data-dependent branching" in split.what
    assert "torch." in split.way_out
    assert "_linalg_svd" in fallback.what
    assert {each.source for each in report.plans[0].constants} == {line_of(with_troubles, 1)}
    with counting() as count, pytest.warns(cg_mlir.FallbackWarning):
        torch.compile(with_troubles, backend="cg")(x)
    assert (report.is_one_graph, report.graphs) == (False, count.launches)
    assert str(cg_mlir.explain(with_troubles, x)) == str(report)


def test_a_break_in_a_loop_gives_up_the_function():
    def step(x):
        return (x + 1) * int(x.sum() > 0 or False)

    def function(x):
        for _ in range(3):
            x = step(x)
        return x

    for _ in range(2):
        report = cg_mlir.explain(function, torch.ones(2))
        assert report.splits[0].source == line_of(step, 1)
        assert "the function around it runs in PyTorch" in report.splits[0].what
        assert report.graphs >= 3


def test_a_size_that_depends_on_data(device, captures_data):
    def function(x):
        y = x.sin()
        return y[y > 0].exp()

    report = cg_mlir.explain(function, torch.randn(9, device=device))
    assert {each.source for each in report.splits} == {line_of(function, 2)}
    assert report.graphs == 2


def test_host_values_and_read_backs(cuda):
    def function(x, scale, shift):
        y = x * scale + shift.cuda()
        return y * y.sum().cpu().exp()

    report = cg_mlir.explain(function, torch.ones(4, device=cuda), torch.tensor(2.0), torch.ones(4))
    assert [each.source for each in report.splits] == [line_of(function, 2)]
    assert "a launch parameter" in str(report.plans[0].constants)
    assert "a staged copy" in str(report.plans[0].constants)


def test_fusions_and_refusals_name_their_lines():
    def function(x):
        y = x.exp()
        z = y.sum(0)
        return (y * z).sum(1)

    report = cg_mlir.explain(function, torch.ones(64, 64))
    (plan,) = report.plans
    assert {line_of(function, 1), line_of(function, 2)} <= set(plan.nodes[0].lines)
    assert line_of(function, 2) in [each.source for each in plan.refusals]


def test_training_has_a_backward_graph(device):
    model, x = make_model(device)
    with torch.enable_grad():
        report = cg_mlir.explain(model, x)
    assert report.is_one_graph
    assert report.verdict.endswith("Its backward pass is 1 graph.")


TOTAL = torch.zeros(())
CALLS = 0


class Recording(nn.Module):
    def forward(self, x):
        global CALLS
        CALLS += 1
        TOTAL.add_(1)
        self.last = x
        return F.dropout(x) * random.random()


def test_nothing_of_the_users_changes(device):
    model, x = make_model(device)
    model.append(Recording())
    optimizer, losses = torch.optim.Adam(model.parameters()), []

    def step(x, view):
        loss = model(x.mul_(2)).sum()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        assert view.eq(x[0]).all()

    def observe():
        tensors = model.state_dict(), x, TOTAL, torch.get_rng_state()
        memory = [(each.data_ptr(), each._version, each.grad) for each in (x, *model.parameters())]
        return copy.deepcopy(
            (tensors, memory, CALLS, losses, len(optimizer.state), random.getstate())
        )

    before = observe()
    with torch.enable_grad():
        assert not cg_mlir.explain(step, x, view=x[0]).is_one_graph
    assert_close(observe(), before, rtol=0, atol=0)
    assert not hasattr(model[-1], "last")


def test_an_error_of_the_users_passes_and_changes_nothing():
    def function(x):
        x.add_(1)
        raise KeyError(x.tolist())

    with torch.inference_mode():
        x = torch.zeros(1)
        with pytest.raises(KeyError, match=r"1\.0"):
            cg_mlir.explain(function, x)
    assert x == 0


def test_dynamo_goes_on_as_before():
    counter, x = CompileCounter(), torch.ones(2)
    other, function = torch.compile(lambda x: x.cos(), backend=counter), lambda x: x.sin()
    other(x)
    for _ in range(10):
        assert cg_mlir.explain(torch.compile(function, backend="cg"), x).is_one_graph
    other(x)
    torch.compile(function, backend=counter)(x)
    assert counter.frame_count == 2


def test_it_says_where_a_gpu_would_differ():
    def function(x):
        return x.exp().cpu()

    report = cg_mlir.explain(function, torch.ones(2))
    assert [each.source for each in report.caveats] == [line_of(function, 1)]
    assert "moves a tensor to the CPU" in str(report)


def test_the_page_stands_alone_and_keeps_names_as_text(tmp_path):
    name, scope = '<script>"&é', {}
    source = "def f(x):\n  y = (x @ x).sin() @ x\n  return y * y.det()"
    exec(compile(source, str(tmp_path / f"{name}.py"), "exec"), scope)
    scope["f"].__name__ = name
    report = cg_mlir.explain(scope["f"], torch.ones(64, 64))
    report.save(tmp_path / "page.html")
    page, tags, texts = (tmp_path / "page.html").read_text(encoding="utf-8"), [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(page)
    assert not {"script", "link", "img"} & set(tags)
    assert not re.search(r"https?:|url\(", page)
    assert f"{tmp_path}/{name}.py:3" in texts
    assert page.count('class="row"') == report.nodes
    assert report._repr_html_() in page

"""Compiled optimizers, and whole steps inside the user's own CUDA graph."""

import copy
import gc

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cg_mlir
from eager import counting, strict
from support import CG_OPT, execute

OPTIMIZERS = {
    "sgd": lambda weights, rate, **more: torch.optim.SGD(
        weights, rate, momentum=0.9, weight_decay=0.1, nesterov=True, **more
    ),
    "adam": lambda weights, rate, **more: torch.optim.Adam(
        weights, rate, weight_decay=0.1, amsgrad=True, **more
    ),
    "adamw": lambda weights, rate, **more: torch.optim.AdamW(weights, rate, **more),
}


@pytest.mark.parametrize("foreach", [None, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_is_a_few_kernels_with_a_live_rate(name, foreach, device, tmp_path):
    if foreach and name != "sgd" and device == "cpu":
        pytest.skip("PyTorch takes no tensor rate there")
    weights = [
        nn.Parameter(torch.randn(shape, device=device))
        for shape in [(7, 33), (5,), (64, 40), (3, 2, 2)] * 4
    ]
    reference = copy.deepcopy(weights)
    rate = torch.tensor(0.1)
    ours, eager = OPTIMIZERS[name](weights, rate, foreach=False), OPTIMIZERS[name](reference, 0.1)
    ours.param_groups[0]["foreach"] = foreach
    step = torch.compile(ours.step, backend="cg", options={"strict": True, "dump": tmp_path})
    for number in range(5):
        eager.param_groups[0]["lr"] = ours.param_groups[0]["lr"].fill_(0.1 / (number + 1)).item()
        for own, other in zip(weights, reference, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        with counting() as count:
            step()
        eager.step()
        assert_close(weights, reference)
    assert count == cg_mlir.Stats(launches=1)
    newest = max(tmp_path.glob("*.mlir"), key=lambda path: path.stat().st_mtime_ns)
    compiled = execute(*CG_OPT, newest, "--cg-pipeline=host=false")
    assert compiled.count("cg.launch") + compiled.count("cg.copy") <= 3


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_plain_leaf_tensors_are_updated(name, device):
    def train(compile_step):
        weight = torch.linspace(1, 2, 5, device=device).requires_grad_()
        optimizer = OPTIMIZERS[name]([weight], 0.1)
        step = compile_step(lambda: optimizer.step())
        for _ in range(4):
            weight.grad = weight.detach().square()
            step()
        return weight

    with counting() as gained:
        got = train(lambda step: torch.compile(step, backend="cg"))
    assert gained.launches >= 4
    assert_close(got, train(lambda step: step))


def test_a_whole_step_in_the_users_graph(cuda):
    def make():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(16, 64), nn.Dropout(), nn.Linear(64, 16)).cuda()
        optimizer = torch.optim.AdamW(model.parameters(), 0.01, capturable=True)
        forward, update = (
            strict(model),
            torch.compile(optimizer.step, backend="cg", options={"strict": True}),
        )

        @torch.enable_grad()
        def step():
            optimizer.zero_grad()
            result = forward(x)
            result.square().mean().backward()
            update()
            return result.detach()

        return step

    x, stream, graph = torch.randn(8, 16, device=cuda), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    step = make()
    want = [step().clone() for _ in range(5)]
    step = make()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        result = step()
    # The graph alone now keeps cg's kernels.
    torch.compiler.reset()
    gc.collect()
    for expected in want[1:]:
        graph.replay()
        assert_close(result, expected)


def test_compiling_inside_a_capture(cuda):
    compiled = strict(lambda x: (x @ x).cumsum(0)[torch.tensor([2, 0]).cuda()])
    x, graph = torch.zeros(64, 64, device=cuda), torch.cuda.CUDAGraph()
    compiled(x[:32, :32])
    with torch.cuda.graph(graph):
        result = compiled(x)
    x.fill_(1)
    graph.replay()
    assert result[:, 0].tolist() == [192, 64]


def test_a_transfer_cannot_join_a_capture(cuda):
    compiled, host = strict(lambda h: h.cuda() + 1), torch.ones(9)
    compiled(host)
    with (
        pytest.raises(cg_mlir.Error, match="cannot join a stream's capture"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        compiled(host)

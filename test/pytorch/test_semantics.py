"""Results are ordinary tensors: lifetimes, strides, aliasing, mutation and layouts."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import cg_mlir
from eager import check, counting, strict, strict_for_threads
from support import CG_OPT, execute


def test_results_outlive_later_calls(device):
    square = strict(lambda x: x @ x)
    inputs = [torch.randn(10, 10, device=device) for _ in range(5)]
    assert_close([square(x) for x in inputs], [x @ x for x in inputs])


def test_a_result_can_be_the_next_input(device):
    increment, x = strict(lambda x: x + 1), torch.zeros(8, device=device)
    with counting() as count:
        for _ in range(5):
            x = increment(x)
    assert x.tolist() == [5] * 8
    assert count == cg_mlir.Stats(launches=5, fallbacks=0, compilations=1)


def views_of_a_result(x):
    y = x * 2
    return y, y.t(), y[1:, ::2], y.view(-1), y[0].expand(3, 6), y


ALIASING = {
    "views_of_a_result": views_of_a_result,
    "views_of_an_argument": lambda x: (x, x[2], x.t(), x.detach(), x.unfold(1, 3, 1), x + 1),
    "copies": lambda x: (x.clone(), x.clone(), x.t().contiguous(), x.t().clone(), x.t() + 1),
    "equal_results": lambda x: (x + 1, x + 1, torch.ones_like(x), torch.ones_like(x)),
    "bits": lambda x: (x.view(torch.int32), (x + 1).view(torch.int32), x.view(torch.int32) & 255),
    "gaps": lambda x: torch.empty_strided((4, 6), (20, 2), device=x.device).copy_(x),
    "empty": lambda x: (x[:0] + 1, x[:, :0].sum(0), x[:, :0].sum(1)),
}


@pytest.mark.parametrize("name", ALIASING)
def test_strides_and_aliasing(name, device):
    check(ALIASING[name], torch.randn(5, 6, device=device)[1:])


def test_the_same_tensor_is_the_same_object(device):
    x = torch.randn(4, 6, device=device)
    results = strict(views_of_a_result)(x)
    assert results[0] is results[-1]
    assert strict(lambda x: x.add_(1))(x) is x


def test_channels_last_stays(device):
    x = torch.randn(2, 8, 5, 5, device=device).contiguous(memory_format=torch.channels_last)
    check(lambda x: (F.max_pool2d(x, 2).relu(), torch.cat([x, x], 1), x.mean(1)), x)


def swap(a, b):
    saved = a.clone()
    a.copy_(b)
    b.copy_(saved)


def swap_rows(a, b):
    saved = a[0] * 2
    a[0] = a[1]
    a[1] = saved


def old_and_new(a, b):
    old = a.clone()
    a[1] = b[0]
    return old + a


def through_a_temporary(a, b):
    y = (a + 1).contiguous()
    row = y[2]
    y[:, 1::2] = b[:, :3]
    y.t()[0].mul_(3)
    y.diagonal().zero_()
    return row, y.view(-1)[3:20].neg_()


MUTATIONS = {
    "whole": lambda a, b: a.add_(b).sum(),
    "reads_others": lambda a, b: a.copy_(a.t() + b),
    "normalizes": lambda a, b: a.sub_(a.mean(0)),
    "matmul": lambda a, b: a.copy_(a @ b),
    "slice": lambda a, b: a[1:4, ::2].mul_(b[0, :3]),
    "shift": lambda a, b: a[1:].copy_(a[:-1] + 1),
    "fill": lambda a, b: (a.fill_(2), b[3].zero_()),
    "unchanged": lambda a, b: a.copy_(a),
    "narrower": lambda a, b: a.mul_(b.double()),
    "snapshot": lambda a, b: (a[0].add_(1).clone(), a.clone(), a[1].add_(1).clone(), a.clone()),
    "mask": lambda a, b: a.masked_fill_(b > 0, -1).clamp_(max=0.5).pow_(2),
    "swap": swap,
    "swap_rows": swap_rows,
    "old_and_new": old_and_new,
    "temporary": through_a_temporary,
    "out": lambda a, b: torch.add(a, b, out=b),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_mutation(name, device):
    a, b = torch.randn(2, 6, 6, device=device)
    check(MUTATIONS[name], a, b)
    check(MUTATIONS[name], torch.randn(13, 13, device=device)[1::2, 1::2].t(), b)


def test_buffers_advance_once_a_call(device):
    norm = nn.BatchNorm1d(4).to(device)
    reference = nn.BatchNorm1d(4).to(device)
    compiled = strict(norm)
    for _ in range(3):
        x = torch.randn(8, 4, device=device)
        assert_close(compiled(x), reference(x))
    assert_close(norm.state_dict(), reference.state_dict())


def test_mutation_is_visible_to_autograd(device):
    x = torch.ones(3, device=device)
    with torch.enable_grad():
        loss = (torch.ones(3, device=device, requires_grad=True) * x).sum()
    strict(lambda x: x.add_(1))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def write_cache(cache, layer, position, key):
    cache[layer][:, :, position] = key
    return cache[layer].sum(2)


def test_a_cache_write_touches_only_its_slot(device, tmp_path):
    cache, key = torch.randn(3, 1, 2, 9, 8, device=device), torch.randn(1, 2, 1, 8, device=device)
    compiled = strict(write_cache, dump=tmp_path)
    for position in (0, 5, -1):
        check(
            write_cache, cache, 1, torch.tensor([position], device=device), key, compiled=compiled
        )
    (source,) = tmp_path.glob("*.mlir")
    commands = execute(
        *CG_OPT,
        source,
        *(f"--cg-phase-{phase}" for phase in ("tensors", "placed", "fused", "commands")),
    )
    assert commands.count("cg.launch") == 2
    assert "cg.scatter" in commands
    assert "cg.copy" not in commands
    assert "cg.pool" not in commands


def test_overlap_changes_between_calls(device):
    def update(target, source):
        target.copy_(source * 2)
        return source + 1

    compiled, x = strict(update), torch.randn(3000, device=device)
    for target, source in [(0, 1500), (1, 0), (0, 1), (0, 0), (1500, 0), (7, 3)]:
        check(update, x[target : target + 1000], x[source : source + 1000], compiled=compiled)


def test_interleaved_arguments(device):
    x = torch.randn(7, 2, device=device)
    check(lambda a, b: (a.add_(b), b.sub_(a)), x[:, 0], x[:, 1])


def test_overlap_is_checked_when_gradients_are_needed(device):
    def update(a, b, weight):
        a.mul_(2)
        return b * weight

    compiled, weight = (
        torch.compile(update, backend="cg"),
        torch.ones(4, device=device, requires_grad=True),
    )
    x = torch.ones(9, device=device)
    with torch.enable_grad():
        assert compiled(x[:4], x[5:], weight).tolist() == [1, 1, 1, 1]
        with pytest.warns(cg_mlir.FallbackWarning, match="mutates arguments that overlap"):
            assert compiled(x[5:], x[4:8], weight).tolist() == [1, 2, 2, 2]


def test_layout_and_alignment_change_between_calls(device):
    base = torch.randn(200, device=device)
    square = base[:64].view(8, 8)
    compiled = strict(lambda x: x.sin() @ x)
    for x in (
        square,
        base[1:65].view(8, 8),
        base[:1].expand(8, 8),
        square.t(),
        base[3:131:2].view(8, 8),
        base.unfold(0, 8, 3)[:8],
        square,
    ):
        check(lambda x: x.sin() @ x, x, compiled=compiled)


def test_elements_that_are_not_aligned():
    memory = bytearray(33)
    x = torch.frombuffer(memory, dtype=torch.float32, offset=1).view(2, 4)
    assert strict(lambda x: x[1].add_(2) + x[0])(x).tolist() == [2] * 4
    assert x.tolist() == [[0] * 4, [2] * 4]


def test_as_strided_sees_the_whole_storage(device):
    def around(x):
        return x.as_strided((3, 2), (4, 1), 1) + x.as_strided((2,), (5,))

    compiled, base = strict(around), torch.randn(30, device=device)
    for start in (4, 8):
        check(around, base[start : start + 4], compiled=compiled)


def test_weights_change_between_calls(device):
    def make():
        return nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 4)).to(device)

    model, x = make(), torch.randn(8, 16, device=device)
    compiled = strict(model)
    with counting() as count:
        for call in range(4):
            model.load_state_dict(make().state_dict(), assign=call % 2 == 1)
            assert_close(compiled(x), model(x))
    assert count.compilations == 1
    model[0].weight.data = torch.randn(16, 32, device=device).t()
    assert_close(compiled(x), model(x))


def test_frozen_buffers_are_read_and_written_in_place(device):
    class Cache(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))
            self.scale = nn.Parameter(torch.ones(3))

        def forward(self, x):
            return self.total.add_(x) * self.scale

    model, x = Cache().to(device), torch.ones(3, device=device)
    with torch._inductor.config.patch(freezing=True):
        compiled = strict(model)
        assert [compiled(x)[0].item() for _ in range(2)] == [1, 2]
        model.scale.fill_(10)
        assert (compiled(x)[0].item(), model.total[0].item()) == (30, 3)


def test_variants_are_kept_in_a_bounded_cache(device):
    def block(x):
        return x.view(-1, 2).softmax(0) / x.shape[0]

    compiled = torch.compile(
        block, backend="cg", dynamic=True, options={"strict": True, "max_variants": 2}
    )
    memory = torch.randn(16, device=device)
    # Each alignment has a variant of its own.
    for start, compilations in [(4, 1), (2, 1), (4, 0), (3, 1), (4, 0), (2, 1)]:
        with counting() as count:
            check(block, memory[start : start + 8], compiled=compiled)
        assert count.compilations == compilations


def test_threads_share_a_function(device):
    compiled = strict_for_threads(lambda x: (x * 2).cos().sum(0))
    compiled(torch.randn(64, 64, device=device))

    @torch.no_grad()
    def work(_):
        for _ in range(10):
            x = torch.randn(64, 64, device=device)
            assert_close(compiled(x), (x * 2).cos().sum(0), rtol=1e-4, atol=1e-4)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_an_index_out_of_range_is_reported_and_harmless(device):
    def write(x, index):
        x[index] = 1

    compiled, x = strict(write, recover=True), torch.zeros(8, device=device)
    with pytest.raises(cg_mlir.CheckFailedError, match=r"semantics.py:\d+: index out of range"):
        (compiled(x[:4], torch.tensor([4], device=device)), cg_mlir.synchronize())
    compiled(x[:4], torch.tensor([2], device=device))
    assert x.tolist() == [0, 0, 1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("shape", [(7, 5), (3, 4099), (2, 70_001)])
@pytest.mark.parametrize("dim", [0, 1])
def test_rows_that_are_normalized_in_place(device, shape, dim):
    def own_rows(x):
        x.copy_(x.softmax(dim))

    def other_rows(x):
        x.sub_(x.flip(1 - dim).amax(dim, keepdim=True))

    def both_ways(x):
        x.sub_(x.amax(0, keepdim=True) + x.amax(1, keepdim=True))

    def with_its_first_column(x):
        kept = x.narrow(dim, 0, 1) + x.amin(dim, keepdim=True)
        x.sub_(x.amax(dim, keepdim=True))
        return kept

    for function in (own_rows, other_rows, both_ways, with_its_first_column):
        check(function, torch.randn(shape, device=device))

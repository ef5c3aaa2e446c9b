"""Stored tensors are joined by writing each in its place, where their producers can."""

import pytest
import torch
import torch.nn.functional as F


def halves(*shapes):
    return [torch.randn(shape).half() for shape in shapes]


@pytest.mark.parametrize("rows", [24, 3000])
@pytest.mark.parametrize("dimension", [0, 1])
def test_matmuls_write_into_their_concatenation(run, rows, dimension):
    def function(x, y, w):
        return torch.cat([F.linear(x, w), F.linear(y, w)], dimension)

    run.pipeline_options = "products=false"
    run.check(function, *halves((rows, 32), (rows, 32), (48, 32)))
    assert run.info.node_count == 2


def test_branches_of_convolutions_write_their_channels(run):
    def function(x, narrow, wide, last):
        branches = [F.conv2d(x, narrow).relu(), F.conv2d(x, wide, padding=1).relu()]
        return F.conv2d(torch.cat(branches, 1), last)

    shapes = (1, 16, 9, 9), (16, 16, 1, 1), (32, 16, 3, 3), (8, 48, 1, 1)
    run.check(function, *(x.to(memory_format=torch.channels_last) for x in halves(*shapes)))
    assert run.info.node_count <= 4


def test_stack_that_is_permuted_and_also_summed(run):
    def function(x, first, second, last):
        heads = [(x @ each).view(5, 40, 4, 16).transpose(1, 2) for each in (first, second)]
        joined = torch.stack(heads).permute(1, 3, 0, 2, 4).reshape(200, 128)
        return joined @ last, heads[0].amax(2)

    run.pipeline_options = "products=false"
    run.check(function, *(x.sign() for x in halves((200, 32), (32, 64), (32, 64), (128, 24))))
    assert run.info.node_count == 4


def test_nested_concatenations(run):
    def function(x, y, w):
        inner = torch.cat([x @ w, y @ w], 1)
        return torch.cat([inner, inner @ inner.T[:, :16]], 1)

    run.pipeline_options = "products=false"
    run.check(function, *(x.sign() for x in halves((24, 16), (24, 16), (16, 32))))


@pytest.mark.parametrize("case", ["twice", "argument", "read_by_a_matmul", "scattered_into"])
def test_pieces_that_cannot_move_are_copied(run, case):
    def function(x, w, places):
        a, b = x @ w, x.flip(0) @ w
        joined = torch.cat([a, {"twice": a, "argument": x}.get(case, b)], 1)
        if case == "scattered_into":
            joined = joined.index_put((places,), x[:3, :1])
            return joined, a * joined[:, :32]
        return joined, (a @ w if case == "read_by_a_matmul" else b)

    run.pipeline_options = "products=false"
    run.check(function, *(x.sign() for x in halves((24, 32), (32, 32))), torch.tensor([1, 5, 6]))

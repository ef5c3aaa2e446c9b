"""Finds the calls of `bincount` whose size the rest of Dynamo's graph fixes."""

import operator
from typing import Any

import torch
from torch import fx

from cg_mlir._torch.decompositions import counting
from cg_mlir._torch.trace.inspection import get_example


def _bind(input: Any, weights: Any = None, minlength: Any = 0) -> tuple[Any, Any, Any]:
    return input, weights, minlength


def _get_cut(user: fx.Node) -> int | None:
    """The end of the slice that `user` takes, if that is fixed."""
    part = user.args[1] if user.target is operator.getitem else None
    if not isinstance(part, slice):
        return None
    bounds = part.start or 0, part.stop
    return part.stop if all(type(each) is int and each >= 0 for each in bounds) else None


def _reads_size(user: fx.Node) -> bool:
    return user.target in ("size", torch.ops.aten.sym_size.int)


def fix_bincount_size(node: fx.Node) -> bool:
    """Tells whether it has changed `node`."""
    if node.op not in ("call_function", "call_method") or node.target not in (
        torch.bincount,
        "bincount",
    ):
        return False
    x, weights, minlength = _bind(*node.args, **node.kwargs)
    example: Any = get_example(node)
    given: Any = [each and get_example(each) for each in (x, weights)]
    if type(minlength) is not int or not counting.is_countable(*given):
        return False
    # Dynamo replaces a size that an assertion or a later op has fixed.
    size = example.shape[0]
    size = size if isinstance(size, int) else size.node.maybe_as_int()
    cuts = [_get_cut(user) for user in node.users if not _reads_size(user)]
    is_cut = size is None and all(each is not None and each <= minlength for each in cuts)
    # Only Dynamo's own checks of the size may read it, since it is about to be another.
    is_cut &= all(_only_feeds_assertions(user) for user in node.users if _reads_size(user))
    if size is None and not is_cut:
        return False
    node.op, node.target, node.kwargs = "call_function", counting.bincount_of_size, {}
    node.args = x, weights, minlength, minlength if is_cut else size, is_cut
    return True


def _only_feeds_assertions(node: fx.Node) -> bool:
    def is_size_check(user: fx.Node) -> bool:
        return user.target in (operator.ge, operator.le) and all(
            each.target is torch.ops.aten._assert_scalar.default for each in user.users
        )

    return all(map(is_size_check, node.users))

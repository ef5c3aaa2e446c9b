"""The tables in the compiler that the back end and PyTorch must agree with."""

import pytest
import torch

from cg_mlir._compiler import CudnnOperation, aten_signatures
from cg_mlir._torch import ops
from cg_mlir._torch.trace.libraries import is_within_cudnn_limits


def find_schema(callee):
    """None for the calls that only cg's importers make."""
    space, _, rest = callee.partition(".")
    if space == "cg":
        return getattr(ops, rest)._schema if hasattr(ops, rest) else None
    if space == "strided":
        return None
    name, _, overload = (rest if space == "prims" else callee).partition(".")
    packet = getattr(torch.ops.prims if space == "prims" else torch.ops.aten, name)
    return getattr(packet, overload or "default")._schema


def test_lowerings_name_arguments_where_pytorch_has_them():
    faults, compared = [], 0
    for callee, parameters in aten_signatures().items():
        if not (schema := find_schema(callee)):
            continue
        compared += 1
        theirs = [argument.name for argument in schema.arguments]
        ours = [each.name for each in parameters if each.kind != "..."]
        allows_more = parameters[-1].kind == "..."
        misplaced = [name for name in {*ours} & {*theirs} if ours.index(name) != theirs.index(name)]
        if misplaced or len(ours) > len(theirs) or (len(ours) < len(theirs) and not allows_more):
            faults.append(f"{callee}: cg takes {ours}, and PyTorch gives {theirs}")
    assert faults == []
    assert compared > 250


@pytest.mark.parametrize(
    ("change", "fits"),
    [
        ({}, True),
        ({"batch": 65535}, True),
        ({"batch": 65536}, False),
        ({"key_size": 60}, False),
        ({"value_size": 136}, False),
        ({"queries": 1}, False),
        ({"float_bits": 32}, False),
    ],
)
def test_back_end_reads_the_limits_of_cudnn(change, fits):
    usual = {"float_bits": 16, "batch": 2, "queries": 9, "key_size": 64, "value_size": 128}
    assert is_within_cudnn_limits(CudnnOperation.TRAINING_ATTENTION, **usual | change) == fits

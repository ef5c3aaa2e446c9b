"""PyTorch's own operator tests: a seeded share, or all with `--slow`."""

import random
from pathlib import Path

import pytest
import torch

from opinfo import MODES, check_entry, get_name
from support import get_share_seed

pytest.importorskip("expecttest")
from torch.testing._internal.common_methods_invocations import op_db

SHARE, SYMBOLIC_SHARE = 0.03, 0.01
OPERATORS = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
BETWEEN_GRAPHS = OPERATORS.partition("## Between graphs")[2]
# On a few elements whose terms cancel, these gradients are over twice as far off as eager's.
LESS_EXACT = {
    "bf16_backward": "_batch_norm_with_update addcdiv cross linalg.cross nn.functional.batch_norm "
    "nn.functional.group_norm special.i0e",
    "f32_backward": "linalg.householder_product",
}


def list_cases():
    rng = random.Random(get_share_seed())
    for entry in op_db:
        for mode in MODES:
            marks = (
                []
                if rng.random() < (SYMBOLIC_SHARE if MODES[mode].symbolic else SHARE)
                else [pytest.mark.slow]
            )
            if get_name(entry) in LESS_EXACT.get(mode, "").split():
                marks.append(pytest.mark.xfail(reason="rounding", raises=AssertionError))
            yield pytest.param(entry, mode, id=f"{get_name(entry)}-{mode}", marks=marks)


@pytest.mark.parametrize(("entry", "mode"), [*list_cases()])
def test_entry(entry, mode, device, record_property):
    dtype, backward, _ = MODES[mode]
    supported = entry.supported_backward_dtypes if backward else entry.supported_dtypes
    outcome = dtype in supported(torch.device(device).type) and check_entry(
        entry, device, MODES[mode]
    )
    if not outcome:
        pytest.skip("PyTorch does not run it so")
    record_property("outcome", " ".join(outcome).strip())
    assert outcome.kind != "fallback" or f"`{get_name(entry)}`" in BETWEEN_GRAPHS, outcome.reason

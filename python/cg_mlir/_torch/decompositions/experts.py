"""The grouped matmul of a mixture of experts."""

from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true


def grouped_mm(
    x: Tensor, weights: Tensor, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    """With few rows, each is a matrix-vector product with an indexed weight. More rows would read
    the same experts several times, so PyTorch's kernel is recorded for those."""
    if (x.dim(), weights.dim()) != (2, 3) or bias is not None or out_dtype not in (None, x.dtype):
        return NotImplemented
    rows, groups = x.shape[0], weights.shape[0]
    if not statically_known_true(rows <= torch.sym_max(groups // 2, 2)) or weights.numel() == 0:
        return NotImplemented
    experts = (torch.arange(rows, device=x.device)[:, None] >= offs).sum(1)
    # Rows past the last group have no defined result.
    return (x[:, None] @ weights.index_select(0, experts.clamp(0, groups - 1)))[:, 0]

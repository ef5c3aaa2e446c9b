"""`cumprod`, with a gradient that takes linear time. The one that PyTorch traces is quadratic."""

from typing import Any

import torch
from torch import Tensor


def _sum_from_each(x: Tensor, dim: int) -> Tensor:
    return x.flip(dim).cumsum(dim).flip(dim)


class _CumulativeProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, dim: int) -> Tensor:
        result = x.cumprod(dim)
        context.save_for_backward(x, result)
        context.dim = dim
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (x, result), dim = context.saved_tensors, context.dim
        if torch.is_grad_enabled():
            # The masks below would lose terms of the second derivative.
            return torch.ops.aten.cumprod_backward(gradient, x, dim, result), None
        zeros = (x == 0).cumsum(dim)
        is_first_zero = (x == 0) & (zeros == 1)
        before = _sum_from_each((result * gradient).where(zeros == 0, 0), dim) / x
        terms = x.where(~is_first_zero, 1).cumprod(dim) * gradient
        at_zero = terms.where(zeros == 1, 0).sum(dim, keepdim=True)
        return before.where(zeros == 0, at_zero.where(is_first_zero, 0)), None


def cumprod(input: Tensor, *args: Any, dtype: torch.dtype | None = None, **kwargs: Any) -> Any:
    dim = args[0] if args else kwargs.get("dim")
    if (
        not (input.requires_grad and torch.is_grad_enabled())
        or not (dtype or input.dtype).is_floating_point
        or not isinstance(dim, int)
        or input.dim() == 0
        or torch._C._are_functorch_transforms_active()
    ):
        return torch.cumprod(input, *args, dtype=dtype, **kwargs)
    return _CumulativeProduct.apply(input.to(dtype or input.dtype), dim)  # type: ignore[no-untyped-call]

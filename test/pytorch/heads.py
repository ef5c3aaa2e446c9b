"""Makes the inputs of attention, and checks both of its passes against float64."""

import torch

from support import relative_error


def make_heads(device, dtype, heads, length, width):
    """As a projection leaves them, with the heads inside the positions."""
    return torch.randn(2, length, heads, width, device=device).to(dtype).transpose(1, 2)


def observe(function, tensors, extra):
    tensors = [each.detach().requires_grad_() for each in tensors]
    with torch.enable_grad():
        result = function(*tensors, *extra)
    seed = torch.arange(result.numel(), device=result.device).cos().bfloat16()
    return result.detach(), *torch.autograd.grad(
        result, tensors, seed.view(result.shape).to(result)
    )


def check_both_passes(function, compiled, tensors, *extra):
    exact = observe(function, [each.double() for each in tensors], extra)
    pairs = zip(observe(compiled, tensors, extra), observe(function, tensors, extra), strict=True)
    for (got, eager), want in zip(pairs, exact, strict=True):
        errors = [relative_error(each.double().cpu(), want.cpu()) for each in (got, eager)]
        assert errors[0] <= 2 * errors[1]

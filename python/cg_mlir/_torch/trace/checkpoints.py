"""A checkpoint in a whole step: the backward pass computes its region again."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from cg_mlir._torch.decompositions.randomness import counting_draws, peek_number
from cg_mlir._torch.trace import modes


def _put_after(gradient: Tensor, values: Sequence[Any]) -> list[Any]:
    """Equal values, in which the activations depend on `gradient`. The compiler would otherwise
    merge the two runs of the region, or start the second at once."""
    element = gradient[(0,) * gradient.dim()] if gradient.numel() else gradient.sum()
    always = (element == element) | element.isnan()

    def follow(value: Tensor, is_activation: bool) -> Tensor:
        copy = value.detach()
        if is_activation and value.device == always.device:
            copy = copy.where(always, copy.new_zeros(()))
        return copy.requires_grad_(value.requires_grad)

    tensors = [each for each in values if isinstance(each, Tensor)]
    # The first region of a model may have only data and weights to start from.
    has_activations = any(each.grad_fn for each in tensors)
    return [
        follow(
            x, x.grad_fn is not None if has_activations else x is tensors[0] or not x.requires_grad
        )
        if isinstance(x, Tensor)
        else x
        for x in values
    ]


class _Checkpoint(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, run: Callable[..., Any], *arguments: Any) -> Any:
        context.run, context.arguments = run, arguments
        context.first_draw, context.autocast = peek_number(), modes.get_autocast()
        context.set_materialize_grads(False)
        # Without gradients some ops take other kernels, and draw other numbers.
        with torch.enable_grad():
            results = run(*map(_detach, arguments))
        outputs = tuple(x.detach() if isinstance(x, Tensor) else x for x in results)
        pairs = zip(outputs, results, strict=True)
        context.mark_non_differentiable(
            *(x for x, y in pairs if isinstance(x, Tensor) and not y.requires_grad)
        )
        return outputs

    @staticmethod
    def backward(context: Any, *seeds: Tensor | None) -> Any:
        given = [each for each in seeds if each is not None]
        if not given:
            return (None,) * len(context.needs_input_grad)
        arguments = _put_after(given[0], context.arguments)
        with (
            counting_draws(context.first_draw),
            modes.autocast(context.autocast),
            torch.enable_grad(),
        ):
            results = context.run(*arguments)
        used = [x for x, seed in zip(results, seeds, strict=True) if seed is not None]
        needs = context.needs_input_grad[1:]
        inputs = [x for x, is_needed in zip(arguments, needs, strict=True) if is_needed]
        gradients = iter(torch.autograd.grad(used, inputs, given, allow_unused=True))
        return None, *(next(gradients) if is_needed else None for is_needed in needs)


def _detach(value: Any) -> Any:
    return (
        value.detach().requires_grad_(value.requires_grad) if isinstance(value, Tensor) else value
    )


def run_checkpointed(run: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """`run` gives a sequence."""
    if not torch.is_grad_enabled():
        return run(*arguments)
    return _Checkpoint.apply(run, *arguments)  # type: ignore[no-untyped-call]

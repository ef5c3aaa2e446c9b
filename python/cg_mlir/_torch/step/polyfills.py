"""What Dynamo traces in place of the methods at which it would break the graph.

Each leaves the objects as the method does, so that PyTorch can go on from any point.
"""

from typing import Any

import torch
from torch import Tensor
from torch.amp.grad_scaler import OptState
from torch.optim import Optimizer

from cg_mlir._torch.step.gradients import differentiate
from cg_mlir._torch.step.updates import update


def list_weights(owner: Optimizer | torch.nn.Module) -> list[Tensor]:
    if isinstance(owner, torch.nn.Module):
        return list(owner.parameters())
    return [weight for group in owner.param_groups for weight in group["params"]]


def zero_grad(owner: Optimizer | torch.nn.Module, set_to_none: bool = True) -> None:
    """Without reading the old gradients, so that the first step needs no graph of its own."""
    for weight in list_weights(owner):
        if set_to_none:
            weight.grad = None
        elif weight.grad is not None:
            weight.grad.zero_()


def backward(
    loss: Tensor, leaves: list[Tensor], seed: Tensor | None, releases: tuple[int, ...]
) -> None:
    for leaf, gradient in zip(leaves, differentiate(loss, leaves, seed, releases), strict=True):
        if gradient is None:
            continue
        if leaf.grad is None:
            leaf.grad = gradient
        else:
            leaf.grad.add_(gradient)


def step(
    optimizer: Optimizer, number: int, assigned: tuple[tuple[str, ...], ...], skips: Tensor | None
) -> None:
    """`assigned` has, for each group that the step has changed, the names of its numbers."""
    for position, group in enumerate(optimizer.param_groups):
        chosen = tuple(n for n, each in enumerate(group["params"]) if each.grad is not None)
        if chosen:
            weights = [group["params"][each] for each in chosen]
            settings = {name: group[name] for name in assigned[position]}
            update((number, position, chosen), weights, [x.grad for x in weights], skips, settings)


def scale(scaler: Any, loss: Tensor) -> Tensor:
    return loss * scaler._scale.to(loss.device)  # type: ignore[no-any-return]


def get_stage(scaler: Any, number: int) -> str:
    states = scaler._per_optimizer_states
    return states[number]["stage"].name if number in states else "READY"


def unscale(scaler: Any, optimizer: Optimizer, number: int) -> None:
    gradients = [each.grad for each in list_weights(optimizer) if each.grad is not None]
    inverse = scaler._scale.double().reciprocal().float()
    overflows = torch.stack([(~each.isfinite()).any() for each in gradients]).any()
    for gradient in gradients:
        gradient.mul_(inverse)
    scaler._per_optimizer_states[number] = {
        "stage": OptState.UNSCALED,
        "found_inf_per_device": {overflows.device: overflows.float()},
    }


def scaled_step(
    scaler: Any, optimizer: Optimizer, number: int, assigned: tuple[tuple[str, ...], ...]
) -> None:
    states = scaler._per_optimizer_states
    if get_stage(scaler, number) == "READY":
        unscale(scaler, optimizer, number)
    overflows: Any = sum(states[number]["found_inf_per_device"].values())
    step(optimizer, number, assigned, overflows != 0)
    states[number]["stage"] = OptState.STEPPED


def update_scale(scaler: Any) -> None:
    states = scaler._per_optimizer_states
    overflows = (
        sum(x for each in states.values() for x in each["found_inf_per_device"].values()) != 0
    )
    streak = scaler._growth_tracker + 1
    is_due = streak == scaler._growth_interval
    grown = scaler._scale * scaler._growth_factor
    kept = grown.where(is_due & grown.isfinite(), scaler._scale)
    scaler._scale.copy_((scaler._scale * scaler._backoff_factor).where(overflows, kept))
    scaler._growth_tracker.copy_(streak.masked_fill(overflows | is_due, 0))
    states.clear()


def update_average(average: Any, model: torch.nn.Module) -> None:
    """The first update copies. Here the device tells whether it is the first."""
    pairs = list(zip(average.module.parameters(), model.parameters(), strict=False))
    buffers = list(zip(average.module.buffers(), model.buffers(), strict=True))
    with torch.no_grad():
        for mean, value in pairs + buffers * average.use_buffers:
            count, value, mixed = (
                average.n_averaged.to(mean.device),
                value.to(mean.device),
                mean.clone(),
            )
            if average.multi_avg_fn:
                average.multi_avg_fn([mixed], [value], count)
            elif average.avg_fn:
                mixed = average.avg_fn(mixed, value, count)
            else:
                mixed = mean + (value - mean) / (count + 1)
            mean.copy_(value.where(count == 0, mixed))
        for mean, value in buffers * (not average.use_buffers):
            mean.copy_(value)
        average.n_averaged.add_(1)

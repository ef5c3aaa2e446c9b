"""The update rules of `torch.optim`, for one parameter at a time.

PyTorch's own code branches on its numbers, and reads step counts back. Here each number is a
tensor, so that a schedule compiles nothing. A rule takes the parameter, its gradient, its state and
its group's settings. It puts new values in the state, and gives the new parameter.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, optim

State = dict[str, Tensor]
Group = dict[str, Any]


class Rule(NamedTuple):
    update: Callable[[Tensor, Tensor, State, Any], Tensor]
    numbers: str
    """The names of the settings that may change without compiling."""
    describe_state: Callable[[Tensor, Group], dict[str, Callable[[], Tensor]]]
    """For each of a parameter's tensors, what makes it as the first step finds it."""


GRADIENT = "gradient"
"""A rule puts this in the state where PyTorch's own code overwrites the gradient."""
SWITCHES = ("weight_decay", "momentum")
"""A rule gets None for these while they are zero."""
FLAGS = (
    "maximize", "amsgrad", "decoupled_weight_decay", "nesterov", "centered", "ns_steps",
    "ns_coefficients", "adjust_lr_fn", "foreach", "fused",
)  # fmt: skip
"""The settings that are compiled in."""


def _shrink(weight: Tensor, settings: Any) -> Tensor:
    """Decoupled weight decay."""
    if settings.weight_decay is None:
        return weight
    return weight * (1 - settings.lr * settings.weight_decay)  # type: ignore[no-any-return]


def _decay(weight: Tensor, gradient: Tensor, settings: Any) -> tuple[Tensor, Tensor]:
    if settings.weight_decay is None or settings.decoupled_weight_decay:
        return _shrink(weight, settings), gradient
    return weight, gradient + weight * settings.weight_decay


def _average(state: State, name: str, value: Tensor, keeps: Tensor) -> Tensor:
    state[name] = state[name] * keeps + value * (1 - keeps)
    return state[name]


def _average_moments(gradient: Tensor, state: State, settings: Any) -> tuple[Tensor, Tensor]:
    return (
        _average(state, "exp_avg", gradient, settings.betas[0]),
        _average(state, "exp_avg_sq", gradient * gradient, settings.betas[1]),
    )


def _sgd(weight: Tensor, gradient: Tensor, state: State, settings: Any) -> Tensor:
    weight, gradient = _decay(weight, gradient, settings)
    if settings.momentum is not None:
        velocity = state["momentum_buffer"] * settings.momentum
        velocity = state["momentum_buffer"] = velocity + gradient * (1 - settings.dampening)
        gradient = gradient + velocity * settings.momentum if settings.nesterov else velocity
        is_foreach = settings.foreach or (
            settings.foreach is None and settings.fused is None and weight.is_cuda
        )
        is_copied = settings.maximize or settings.weight_decay is not None
        if settings.nesterov and is_foreach and not is_copied:
            state[GRADIENT] = gradient
    return weight - gradient * settings.lr  # type: ignore[no-any-return]


def _adam(weight: Tensor, gradient: Tensor, state: State, settings: Any) -> Tensor:
    weight, gradient = _decay(weight, gradient, settings)
    mean, square = _average_moments(gradient, state, settings)
    if settings.amsgrad:
        square = state["max_exp_avg_sq"] = torch.maximum(state["max_exp_avg_sq"], square)
    first, second = (1 - beta ** state["step"] for beta in settings.betas)
    spread = square.sqrt() * second.rsqrt() + settings.eps
    return weight - mean / spread * (settings.lr / first)  # type: ignore[no-any-return]


def _adamax(weight: Tensor, gradient: Tensor, state: State, settings: Any) -> Tensor:
    weight, gradient = _decay(weight, gradient, settings)
    mean = _average(state, "exp_avg", gradient, settings.betas[0])
    faded = state["exp_inf"] * settings.betas[1]
    state["exp_inf"] = torch.maximum(faded, gradient.abs() + settings.eps)
    rate = settings.lr / (1 - settings.betas[0] ** state["step"])
    return weight - mean / state["exp_inf"] * rate  # type: ignore[no-any-return]


def _nadam(weight: Tensor, gradient: Tensor, state: State, settings: Any) -> Tensor:
    weight, gradient = _decay(weight, gradient, settings)
    mean, square = _average_moments(gradient, state, settings)
    now, then = (
        settings.betas[0] * (1 - 0.5 * 0.96 ** (step * settings.momentum_decay))
        for step in (state["step"], state["step"] + 1)
    )
    product = state["mu_product"] = state["mu_product"] * now
    direction = gradient * ((1 - now) / (1 - product)) + mean * (then / (1 - product * then))
    spread = (square / (1 - settings.betas[1] ** state["step"])).sqrt() + settings.eps
    return weight - direction / spread * settings.lr  # type: ignore[no-any-return]


def _radam(weight: Tensor, gradient: Tensor, state: State, settings: Any) -> Tensor:
    weight, gradient = _decay(weight, gradient, settings)
    mean, square = _average_moments(gradient, state, settings)
    first, second = (1 - beta ** state["step"] for beta in settings.betas)
    longest = 2 / (1 - settings.betas[1]) - 1
    length = longest - 2 * state["step"] * (1 - second) / second
    rectifier = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
    adaptive = (rectifier * second).sqrt() / (square.sqrt() + settings.eps)
    factor = adaptive.where(length.to(adaptive.device) > 5, 1)
    return weight - mean * factor * (settings.lr / first)  # type: ignore[no-any-return]


def _adagrad(weight: Tensor, gradient: Tensor, state: State, settings: Any) -> Tensor:
    weight, gradient = _decay(weight, gradient, settings)
    state["sum"] = state["sum"] + gradient * gradient
    rate = settings.lr / (1 + (state["step"] - 1) * settings.lr_decay)
    return weight - gradient / (state["sum"].sqrt() + settings.eps) * rate  # type: ignore[no-any-return]


def _adadelta(weight: Tensor, gradient: Tensor, state: State, settings: Any) -> Tensor:
    weight, gradient = _decay(weight, gradient, settings)
    square = _average(state, "square_avg", gradient * gradient, settings.rho)
    change = (state["acc_delta"] + settings.eps).sqrt() / (square + settings.eps).sqrt() * gradient
    _average(state, "acc_delta", change * change, settings.rho)
    return weight - change * settings.lr  # type: ignore[no-any-return]


def _rmsprop(weight: Tensor, gradient: Tensor, state: State, settings: Any) -> Tensor:
    weight, gradient = _decay(weight, gradient, settings)
    square = _average(state, "square_avg", gradient * gradient, settings.alpha)
    if settings.centered:
        square = square - _average(state, "grad_avg", gradient, settings.alpha).square()
    change = gradient / (square.sqrt() + settings.eps)
    if settings.momentum is not None:
        change = state["momentum_buffer"] = state["momentum_buffer"] * settings.momentum + change
    return weight - change * settings.lr  # type: ignore[no-any-return]


def _rprop(weight: Tensor, gradient: Tensor, state: State, settings: Any) -> Tensor:
    agreement, size = gradient * state["prev"], state["step_size"]
    size = (size * settings.etas[0]).where(agreement < 0, size)
    size = (size * settings.etas[1]).where(agreement > 0, size)
    state["step_size"] = size.clamp(*settings.step_sizes)
    state["prev"] = gradient.masked_fill(agreement < 0, 0)
    return weight - state["prev"].sign() * state["step_size"]


def _asgd(weight: Tensor, gradient: Tensor, state: State, settings: Any) -> Tensor:
    weight, gradient = _decay(weight, gradient, settings)
    updated: Tensor = weight * (1 - settings.lambd * state["eta"]) - gradient * state["eta"]
    state["ax"] = state["ax"] + (updated - state["ax"]) * state["mu"]
    slowing = (1 + settings.lambd * settings.lr * state["step"]) ** settings.alpha
    state["eta"] = settings.lr / slowing
    state["mu"] = 1 / (state["step"] - settings.t0).clamp(min=1)
    return updated


def _adafactor(weight: Tensor, gradient: Tensor, state: State, settings: Any) -> Tensor:
    floor, least_size = settings.eps
    floor = torch.finfo(settings.dtype).eps if floor is None else floor
    rate = torch.minimum(settings.lr, state["step"].rsqrt().to(weight.device))
    rate = rate * weight.square().mean().sqrt().clamp(min=least_size)
    weight = _shrink(weight, settings)
    keeps, squares = 1 - state["step"] ** settings.beta2_decay, gradient * gradient
    if gradient.dim() > 1:
        rows = _average(state, "row_var", squares.mean(-1, keepdim=True), keeps)
        columns = _average(state, "col_var", squares.mean(-2, keepdim=True), keeps)
        variance = rows * columns / rows.mean(-2, keepdim=True).clamp(min=floor)
    else:
        variance = _average(state, "variance", squares, keeps)
    change = gradient * variance.clamp(min=floor * floor).rsqrt()
    return weight - change * (rate / (change.square().mean().sqrt() / settings.d).clamp(min=1))  # type: ignore[no-any-return]


def _muon(weight: Tensor, gradient: Tensor, state: State, settings: Any) -> Tensor:
    momentum = 0.0 if settings.momentum is None else settings.momentum
    change = _average(state, "momentum_buffer", gradient, momentum)  # type: ignore[arg-type]
    if settings.nesterov:
        change = change * momentum + gradient * (1 - momentum)
    rows, columns = weight.shape
    wide = (change.T if rows > columns else change).bfloat16()
    wide = wide / wide.norm().clamp(min=settings.eps)
    linear, cubic, quintic = settings.ns_coefficients
    for _ in range(settings.ns_steps):
        gram = wide @ wide.T
        wide = wide.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), wide, beta=linear)
    ratio = math.sqrt(max(1, rows / columns))
    if settings.adjust_lr_fn == "match_rms_adamw":
        ratio = 0.2 * math.sqrt(max(rows, columns))
    weight = _shrink(weight, settings)
    change = (wide.T if rows > columns else wide).to(weight.dtype)
    return weight - change * (settings.lr * ratio)  # type: ignore[no-any-return]


def _scalar(weight: Tensor, group: Group, value: Any = 0, beside: bool = False) -> Any:
    """It is on the host unless `beside` the weight, or the optimizer is fused or capturable."""
    is_wide = torch.get_default_dtype() == torch.float64 and not group.get("fused")
    device = weight.device if beside or group.get("fused") or group.get("capturable") else "cpu"
    dtype = torch.float64 if is_wide else torch.float32
    return lambda: torch.full((), float(value), dtype=dtype, device=device)


def _zeros(weight: Tensor, *names: str, **optional: Any) -> dict[str, Any]:
    chosen = [*names, *(name for name, is_wanted in optional.items() if is_wanted)]
    return dict.fromkeys(chosen, lambda: torch.zeros_like(weight))


def _counted(weight: Tensor, group: Group, *names: str, **optional: Any) -> dict[str, Any]:
    return {"step": _scalar(weight, group), **_zeros(weight, *names, **optional)}


def _describe_adafactor(weight: Tensor, group: Group) -> dict[str, Any]:
    if weight.dim() < 2:
        return _counted(weight, group, "variance")
    *batch, rows, columns = weight.shape
    return _counted(weight, group) | {
        "row_var": lambda: weight.new_zeros(*batch, rows, 1),
        "col_var": lambda: weight.new_zeros(*batch, 1, columns),
    }


def _describe_asgd(weight: Tensor, group: Group) -> dict[str, Any]:
    scalars = {"step": 0, "eta": group["lr"], "mu": 1}
    made = {name: _scalar(weight, group, value, beside=True) for name, value in scalars.items()}
    return made | _zeros(weight, "ax")


_MOMENTS, _USUAL = ("exp_avg", "exp_avg_sq"), "lr weight_decay eps"
_ADAM = Rule(
    _adam, f"{_USUAL} betas", lambda w, g: _counted(w, g, *_MOMENTS, max_exp_avg_sq=g["amsgrad"])
)
RULES: dict[type, Rule] = {
    optim.SGD: Rule(
        _sgd,
        "lr weight_decay momentum dampening",
        lambda w, g: _zeros(w, momentum_buffer=g["momentum"] != 0),
    ),
    optim.Adam: _ADAM,
    optim.AdamW: _ADAM,
    optim.Adamax: Rule(
        _adamax, f"{_USUAL} betas", lambda w, g: _counted(w, g, "exp_avg", "exp_inf")
    ),
    optim.NAdam: Rule(
        _nadam,
        f"{_USUAL} betas momentum_decay",
        lambda w, g: _counted(w, g, *_MOMENTS) | {"mu_product": _scalar(w, g, 1)},
    ),
    optim.RAdam: Rule(_radam, f"{_USUAL} betas", lambda w, g: _counted(w, g, *_MOMENTS)),
    optim.Adagrad: Rule(_adagrad, f"{_USUAL} lr_decay", lambda w, g: _counted(w, g, "sum")),
    optim.Adadelta: Rule(
        _adadelta, f"{_USUAL} rho", lambda w, g: _counted(w, g, "square_avg", "acc_delta")
    ),
    optim.RMSprop: Rule(
        _rmsprop,
        f"{_USUAL} alpha momentum",
        lambda w, g: _counted(
            w, g, "square_avg", momentum_buffer=g["momentum"] > 0, grad_avg=g["centered"]
        ),
    ),
    optim.Rprop: Rule(
        _rprop,
        "etas step_sizes",
        lambda w, g: (
            _counted(w, g, "prev") | {"step_size": lambda: torch.full_like(w, float(g["lr"]))}
        ),
    ),
    optim.ASGD: Rule(_asgd, "lr weight_decay lambd alpha t0", _describe_asgd),
    optim.Adafactor: Rule(_adafactor, f"{_USUAL} beta2_decay d", _describe_adafactor),
    optim.Muon: Rule(_muon, f"{_USUAL} momentum", lambda w, _: _zeros(w, "momentum_buffer")),
}

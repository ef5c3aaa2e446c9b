"""An optimizer's step as one node of Dynamo's graph for each parameter group.

Dynamo sees only the parameters and their gradients. Tracing and guarding the state too would take
longer than all the rest. Each call looks the state and the settings up, and passes them to cg.
"""

import itertools
import operator
import weakref
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.optim import Optimizer
from torch.optim import optimizer as torch_optimizer
from torch.utils._python_dispatch import _disable_current_modes

from cg_mlir._torch.step.rules import FLAGS, GRADIENT, RULES, SWITCHES, Group, Rule

_FLOAT, _TENSOR = "float", "tensor"
_optimizers: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()


def register(optimizer: Optimizer) -> int:
    """Gives the number by which a graph names the optimizer."""
    _optimizers[id(optimizer)] = optimizer
    return id(optimizer)


def has_own_step(optimizer: Optimizer) -> bool:
    """Whether `step` is its class's. A scheduler wraps that, only to note that it was called."""
    patched = vars(optimizer).get("step")
    return patched is None or (
        hasattr(patched, "_wrapped_by_lr_sched")
        and patched.__code__.co_filename == torch.optim.lr_scheduler.__file__
    )


def has_hooks(optimizer: Optimizer) -> bool:
    return bool(
        optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or torch_optimizer._global_optimizer_pre_hooks
        or torch_optimizer._global_optimizer_post_hooks
    )


def find_obstacle(optimizer: Optimizer) -> str:
    """Why PyTorch must run the step of an optimizer that has a rule."""
    for group in optimizer.param_groups:
        if group.get("differentiable"):
            return "it is differentiable"
        # SGD does not dampen the first gradient.
        if (
            group.get("dampening")
            and group["momentum"]
            and any(x.requires_grad and x not in optimizer.state for x in group["params"])
        ):
            return "it has dampening, and some parameter has had no step yet"
    return ""


def _describe_number(value: Any) -> Any:
    """None, the kind of a number, or a tuple of those."""
    if isinstance(value, tuple | list):
        return tuple(map(_describe_number, value))
    return None if value is None else _TENSOR if isinstance(value, Tensor) else _FLOAT


def _describe_numbers(rule: Rule, group: Group) -> dict[str, Any]:
    kinds = {name: _describe_number(group[name]) for name in rule.numbers.split()}
    is_off = {name for name in SWITCHES if kinds.get(name) == _FLOAT and group[name] == 0}
    return kinds | dict.fromkeys(is_off)


def _are_same(groups: list[tuple[Any, ...]], earlier: Any) -> bool:
    """Whether the settings are the same objects, and none is a list, which can change."""
    return (
        earlier is not None
        and len(groups) == len(earlier)
        and all(
            all(map(operator.is_, now, before)) and list not in map(type, now)
            for now, before in zip(groups, earlier, strict=True)
        )
    )


class Guard:
    """Holds while an optimizer has the same hooks, flags and kinds of numbers."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer, self._rule = weakref.ref(optimizer), RULES.get(type(optimizer))
        self._names = (*self._rule.numbers.split(), *FLAGS) if self._rule else ()
        self._expected, self._kinds = self._describe(optimizer), self._describe_groups(optimizer)
        self._accepted: object = None

    def _describe(self, optimizer: Optimizer) -> object:
        obstacle = self._rule and find_obstacle(optimizer)
        return has_own_step(optimizer), has_hooks(optimizer), obstacle

    def _describe_groups(self, optimizer: Optimizer) -> object:
        return self._rule and [
            (_describe_numbers(self._rule, group), *map(group.get, FLAGS))
            for group in optimizer.param_groups
        ]

    def __call__(self) -> bool:
        optimizer = self._optimizer()
        if optimizer is None or self._describe(optimizer) != self._expected:
            return False
        values = [tuple(map(group.get, self._names)) for group in optimizer.param_groups]
        if _are_same(values, self._accepted):
            return True
        if self._describe_groups(optimizer) != self._kinds:
            return False
        self._accepted = values
        return True


def _fill_state(optimizer: Optimizer, group: Group, weight: Tensor) -> list[str]:
    """Gives the names of the weight's state."""
    makers = RULES[type(optimizer)].describe_state(weight.detach(), group)
    for name, make in makers.items():
        if optimizer.state[weight].get(name) is None:
            optimizer.state[weight][name] = make()
    return list(makers)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def update(
    place: tuple[int, int, tuple[int, ...]],
    _weights: list[Tensor],
    _gradients: list[Tensor],
    _skips: Tensor | None,
    _assigned: Group | None,
) -> None:
    """Stands for `apply` while Dynamo traces. The state is made now, for code that goes on to read
    it. `place` has the optimizer, the group's position in it, and those of the weights in that.
    `_assigned` has the group's settings, if the step has changed any."""
    optimizer = _optimizers[place[0]]
    group = optimizer.param_groups[place[1]]
    with unset_fake_temporarily(), _disable_current_modes():
        for position in place[2]:
            _fill_state(optimizer, group, group["params"][position])


class Recipe(NamedTuple):
    """What is compiled in."""

    optimizer: str
    kinds: dict[str, Any]
    flags: dict[str, Any]
    names: list[list[str]]
    """Those of each weight's state."""


def _read_settings(
    recipe: Recipe, numbers: Tensor, tensors: Sequence[Tensor], assigned: Group | None
) -> SimpleNamespace:
    device = numbers.device
    sources = {_FLOAT: iter(numbers.unbind()), _TENSOR: iter(tensors)}

    def convert(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return tuple(map(convert, value))
        if isinstance(value, Tensor):
            return value.detach().reshape(()).to(device, torch.float64)
        return value if value is None else torch.full((), value, dtype=torch.float64, device=device)

    def read(kind: Any) -> Any:
        if isinstance(kind, tuple):
            return tuple(map(read, kind))
        return kind and convert(next(sources[kind]))

    settings = {name: read(kind) for name, kind in recipe.kinds.items()}
    settings |= {name: convert(x) for name, x in (assigned or {}).items() if name in settings}
    return SimpleNamespace(**dict.fromkeys(SWITCHES) | recipe.flags | settings)


def _widen(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.itemsize < 4 else tensor


@torch.no_grad()
def apply(
    recipe: dict[str, Any],
    weights: list[Tensor],
    gradients: list[Tensor],
    skips: Tensor | None,
    assigned: Group | None,
    numbers: Tensor,
    *held: Tensor,
) -> None:
    """Changes nothing if `skips` is true. `held` has the state, and then the tensors that are
    settings."""
    known, rest = Recipe(**recipe), iter(held)
    states = [{name: next(rest) for name in names} for names in known.names]
    settings = _read_settings(known, numbers.to(weights[0].device), list(rest), assigned)
    rule = RULES[getattr(torch.optim, known.optimizer)]
    skips_on = skips is not None and {x: skips.to(x) for x in {y.device for y in (*weights, *held)}}
    with torch._C._DisableAutocast():
        for weight, gradient, state in zip(weights, gradients, states, strict=True):
            new = {name: _widen(each) for name, each in state.items()}
            if "step" in state:
                # Eager computes its corrections from Python's floats.
                new["step"] = state["step"].double() + 1
            settings.dtype, slope = weight.dtype, _widen(gradient)
            slope = -slope if settings.maximize else slope
            new["weight"] = rule.update(_widen(weight), slope, new, settings)
            targets = state | {"weight": weight, GRADIENT: gradient}
            for name, wide in new.items():
                old, value = targets[name], wide.to(targets[name])
                old.copy_(old.where(skips_on[old.device], value) if skips_on else value)


def _list_leaves(kind: Any, value: Any, wanted: str) -> list[Any]:
    if isinstance(kind, tuple):
        return [x for pair in zip(kind, value, strict=True) for x in _list_leaves(*pair, wanted)]
    return [value] if kind == wanted else []


def _get_tensors(names: list[str]) -> Callable[[Any], Sequence[Tensor]]:
    return operator.itemgetter(*names) if len(names) > 1 else lambda state: (state[names[0]],)


class Supplier:
    """Gives one `update` node the further arguments of `apply`."""

    def __init__(self, node: fx.Node) -> None:
        given: Any = node.args[0]
        number, self._group, self._positions = given
        optimizer = _optimizers[number]
        group, self._optimizer = optimizer.param_groups[self._group], weakref.ref(optimizer)
        self.recipe = Recipe(
            type(optimizer).__name__,
            _describe_numbers(RULES[type(optimizer)], group),
            {name: group.get(name) for name in FLAGS},
            [_fill_state(optimizer, group, group["params"][each]) for each in self._positions],
        )
        self._getters = list(map(_get_tensors, self.recipe.names))
        self._values: object = None

    def __call__(self) -> tuple[Tensor, ...]:
        optimizer: Any = self._optimizer()
        group = optimizer.param_groups[self._group]
        # A scheduler warns unless it finds this.
        optimizer._opt_called = True
        weights = list(map(group["params"].__getitem__, self._positions))
        try:
            held = self._get_states(optimizer, weights)
        except KeyError:
            for weight in weights:
                _fill_state(optimizer, group, weight)
            held = self._get_states(optimizer, weights)
        values = [tuple(map(group.get, self.recipe.kinds))]
        if not _are_same(values, self._values):
            pairs = list(zip(self.recipe.kinds.values(), values[0], strict=True))
            floats, self._tensors = (
                [x for kind, value in pairs for x in _list_leaves(kind, value, wanted)]
                for wanted in (_FLOAT, _TENSOR)
            )
            self._numbers = torch.tensor(floats, dtype=torch.float64, device="cpu")
            self._values = values
        return self._numbers, *held, *self._tensors

    def _get_states(self, optimizer: Optimizer, weights: list[Tensor]) -> list[Tensor]:
        if not self.recipe.names[0]:
            return []
        states = map(optimizer.state.__getitem__, weights)
        return list(itertools.chain.from_iterable(map(operator.call, self._getters, states)))

"""Random ops as pure functions of a key, their number in the call, and the element's position."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor, fx
from torch._decomp import decomposition_table
from torch.utils.checkpoint import CheckpointPolicy

from cg_mlir._torch import ops
from cg_mlir._torch.trace.record import Storage
from cg_mlir._torch.trace.storages import Storages

aten = torch.ops.aten


_numbers: ContextVar[Iterator[int]] = ContextVar("numbers")


@contextlib.contextmanager
def counting_draws(first: int = 0) -> Iterator[None]:
    """For one trace. Unused draws count too, since only some ways to trace drop them."""
    token = _numbers.set(itertools.count(first))
    try:
        yield
    finally:
        _numbers.reset(token)


def find_free_number(module: fx.GraphModule) -> int:
    """The first that no draw in the graph has, from an earlier trace by AOTAutograd."""
    find = partial(module.graph.find_nodes, op="call_function")
    taken: list[Any] = [node.args[0] for node in find(target=ops.draw)]
    taken += [node.args[1] for node in find(target=ops.philox)]
    return int(max(taken, default=-1)) + 1


def peek_number() -> int:
    """That of the next draw."""
    number = next(_numbers.get())
    _numbers.set(itertools.count(number))
    return number


def draw(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return ops.draw(next(_numbers.get()), shape, dtype, device)  # type: ignore[no-any-return]


class Keys:
    """The keys of one trace."""

    def __init__(self, storages: Storages) -> None:
        self._storages = storages
        self._fakes: dict[torch.device, Tensor] = {}
        self._iterations: list[Tensor] = []
        self.made: list[Storage] = []

    def get(self, device: torch.device) -> Tensor:
        if device not in self._fakes:
            self._fakes[device] = ops.random_key(device)
            self.made.append(self._storages.add(self._fakes[device]).storage)
        return self._fakes[device]

    @contextlib.contextmanager
    def varying_with(self, iteration: Tensor) -> Iterator[None]:
        """In the body of a loop, which must draw other numbers on each iteration."""
        self._iterations.append(iteration)
        try:
            yield
        finally:
            self._iterations.pop()

    def vary(self, key: Tensor) -> Tensor:
        for iteration in self._iterations:
            # Any odd factor keeps keys distinct, and a large one keeps nested loops apart.
            key = key * 0x2545F4914F6CDD1D + iteration
        return key


def add_keys(joint: fx.GraphModule) -> None:
    """Makes a graph's draws pure, so that a backward pass may repeat them."""
    keys: dict[torch.device, fx.Node] = {}
    for node in joint.graph.find_nodes(op="call_function", target=ops.draw):
        number, shape, dtype, device = node.args
        if device not in keys:
            with joint.graph.inserting_before(node):
                keys[device] = joint.graph.call_function(ops.random_key, (device,))
            with node.meta["val"].fake_mode:
                keys[device].meta.update(
                    val=ops.random_key(device), recompute=CheckpointPolicy.MUST_SAVE
                )
            keys[device].meta["partitioner_tag"] = node.meta.get("partitioner_tag")
        node.target, node.args = ops.philox, (keys[device], number, shape, dtype)
    joint.recompile()


def _uniform(like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """At least f32 unless `dtype` says otherwise, so that small probabilities hold."""
    wide = torch.float64 if like.dtype == torch.float64 else torch.float32
    return draw(like.shape, dtype or wide, like.device)


def _normal(like: Tensor, mean: Any = 0.0, std: Any = 1.0) -> Tensor:
    radius = (-2 * torch.log1p(-_uniform(like))).sqrt()
    return radius * torch.cos(2 * math.pi * _uniform(like)) * std + mean  # type: ignore[no-any-return]


def _between(like: Tensor, low: Any = 0.0, high: Any = 1.0) -> Tensor:
    values = (_uniform(like) * (high - low) + low).to(like.dtype)
    # Rounding may reach the upper end, which is excluded.
    return torch.where(values == high, low, values)


def _integers(like: Tensor, *bounds: int) -> Any:
    low, high = (0, *bounds)[-2:]
    return (
        _uniform(like, torch.int64) % (high - low) + low if high - low < 2**48 else NotImplemented
    )


def _filling(sample: Callable[..., Any]) -> Callable[..., Any]:
    """For an op that gives a tensor like its first argument."""

    @wraps(sample)
    def fill(like: Tensor, *settings: Any, generator: Any = None, **options: Any) -> Any:
        like = torch.empty_like(like, **options)
        is_ours = (
            generator is None and not like.is_complex() and like.device.type in ("cpu", "cuda")
        )
        values = sample(like, *settings) if is_ours else NotImplemented
        return values if values is NotImplemented else aten.copy(like, values)

    return fill


def _making(sample: Callable[..., Any], default: torch.dtype | None = None) -> Callable[..., Any]:
    """For an op whose last positional argument is a shape."""

    def make(*arguments: Any, generator: Any = None, dtype: Any = None, **options: Any) -> Any:
        like = torch.empty(arguments[-1], dtype=dtype or default, **options)
        return _filling(sample)(like, *arguments[:-1], generator=generator)

    return make


def _normal_around(mean: Any, std: Any = 1.0, generator: Any = None) -> Any:
    if isinstance(std, Tensor) and generator is None:
        std = ops.checked(std, std >= 0, "normal expects all elements of std >= 0")
    return _filling(_normal)(mean + std, mean, std, generator=generator)


def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    keep = _filling(_bernoulli)(x, 1 - p, dtype=torch.bool)
    return keep if keep is NotImplemented else (x * keep * (1 / (1 - p) if p < 1 else 0), keep)


def _bernoulli(like: Tensor, p: Any = 0.5) -> Tensor:
    if isinstance(p, Tensor):
        p = ops.checked(p, (p >= 0) & (p <= 1), "bernoulli expects all elements of p in [0, 1]")
    # The mask does not depend on the dtype, which autocast and PyTorch's paths vary.
    return _uniform(like, torch.float32) < p  # type: ignore[no-any-return]


def _unit(like: Tensor) -> Tensor:
    return _uniform(like, like.dtype)


def _rrelu(
    x: Tensor, noise: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False,
    generator: Any = None,
) -> Any:  # fmt: skip
    if not training or generator is not None:
        return NotImplemented
    slopes = _between(x, lower, upper).where(x <= 0, 1)
    return x * slopes, aten.copy(noise, slopes)


def _rrelu_writing_noise(x: Tensor, noise: Tensor, *settings: Any, **options: Any) -> Any:
    """`F.rrelu` without gradients must draw what it draws with them."""
    results = _rrelu(x, noise, *settings, **options)
    if results is NotImplemented:
        return results
    noise.copy_(results[1])
    return results[0]


def _rrelu_in_place(x: Tensor, *settings: Any, **options: Any) -> Any:
    result = _rrelu_writing_noise(x, *settings, **options)
    return result if result is NotImplemented else x.copy_(result)


def _multinomial(
    weights: Tensor, count: int, replacement: bool = False, generator: Any = None
) -> Any:
    if (
        generator is not None
        or weights.numel() == 0
        or not (replacement or count <= weights.shape[-1])
    ):
        return NotImplemented
    weights = weights.to(torch.promote_types(weights.dtype, torch.float32))
    message = "probability tensor contains either `inf`, `nan` or element < 0"
    weights = ops.checked(weights, (weights >= 0) & (weights < math.inf), message)
    largest = weights.amax(-1, keepdim=True)
    message = "invalid multinomial distribution (sum of probabilities <= 0)"
    if replacement and count > 1:
        ends = (weights / ops.checked(largest, largest > 0, message)).double().cumsum(-1)
        points = draw((*weights.shape[:-1], count), torch.float64, weights.device) * ends[..., -1:]
        return torch.searchsorted(ends, points, right=True).clamp(max=weights.shape[-1] - 1)
    # A race: each category waits for an exponential time, at a rate that is its weight.
    speeds = weights / -torch.log(_uniform(weights).clamp(min=2**-25))
    winners = speeds.argmax(-1, keepdim=True) if count == 1 else speeds.topk(count).indices
    return ops.checked(winners, (largest > 0).expand(winners.shape), message)


def _permutation(count: int, dtype: Any = torch.int64, **options: Any) -> Any:
    like = torch.empty(count, dtype=dtype or torch.int64, **options)
    return _filling(lambda like: _uniform(like, torch.int64).argsort())(like)


def _from_default_generator(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    def sample(*args: Any, generator: Any = None, **kwargs: Any) -> Any:
        return decomposition(*args, **kwargs) if generator is None else NotImplemented

    return sample


def _each(
    overloads: Sequence[Any], decomposition: Callable[..., Any]
) -> dict[Any, Callable[..., Any]]:
    return dict.fromkeys(overloads, decomposition)


RANDOM_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    **{
        each: _from_default_generator(decomposition_table[each])
        for each in (aten.cauchy.default, aten.geometric.default, aten.log_normal.default)
    },
    aten.rrelu_with_noise_functional.default: _rrelu,
    aten.rrelu_with_noise.default: _rrelu_writing_noise,
    aten.rrelu_with_noise_.default: _rrelu_in_place,
    aten.rand.default: _making(_unit),
    aten.randn.default: _making(_normal),
    **_each([aten.randint.default, aten.randint.low], _making(_integers, torch.int64)),
    aten.normal.float_float: _making(_normal),
    aten.rand_like.default: _filling(_unit),
    **_each([aten.randn_like.default, aten.normal_functional.default], _filling(_normal)),
    **_each([aten.randint_like.default, aten.randint_like.low_dtype], _filling(_integers)),
    **_each(
        [aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor],
        _normal_around,
    ),
    aten.uniform.default: _filling(_between),
    aten.exponential.default: _filling(
        lambda like, rate=1.0: -torch.log(_uniform(like).clamp(min=2**-25)) / rate
    ),
    **_each([aten.bernoulli.p, aten.bernoulli.Tensor], _filling(_bernoulli)),
    aten.bernoulli.default: lambda p, generator=None: _filling(_bernoulli)(
        p, p, generator=generator
    ),
    aten.native_dropout.default: _dropout,
    aten.multinomial.default: _multinomial,
    aten.randperm.default: _permutation,
}
"""Each gives `NotImplemented` for what it leaves to PyTorch's generator."""

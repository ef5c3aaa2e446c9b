"""Seeded programs of views, broadcasts, reductions, writes and branches, against eager.

Values are small integers, NaNs and infinities, so every dtype and order of evaluation is exact.
"""

import itertools
import random

import pytest
import torch

from cg_mlir._runtime import Device
from cg_mlir._torch.run import devices, recurring
from eager import check, duplicate, strict
from support import list_seeds

INTEGERS = ["bool", "uint8", "int8", "int32", "int64"]
FLOATS = ["float16", "bfloat16", "float32", "float32", "float64"]
SIZES = [0, 1, 1, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33, 64]
LARGEST_VALUE, MOST_ELEMENTS = 120, 20_000


def draw_tensor(rng, device):
    shape = [rng.choice(SIZES) for _ in range(rng.randrange(5))]
    if torch.Size(shape).numel() > MOST_ELEMENTS:
        return draw_tensor(rng, device)
    x = torch.randint(-3, 4, shape).to(getattr(torch, rng.choice(INTEGERS + FLOATS)))
    if x.dtype == torch.uint8:
        x %= 4
    if x.is_floating_point():
        for special in rng.sample([torch.nan, torch.inf, -torch.inf], rng.randrange(3)):
            x[torch.rand(shape) < 0.03] = special
    return x.to(device)


def draw_view(rng, x):
    if x.dim() == 0:
        return rng.choice(["[None]", "[...]", f".expand({rng.choice(SIZES)})"])
    axis = rng.randrange(x.dim())
    size = x.shape[axis]
    start, end = sorted(rng.choices(range(size + 1), k=2))
    return rng.choice(
        [
            f"[{':, ' * axis}{start}:{rng.choice([end, size])}:{rng.choice([1, 1, 2, 3])}]",
            f".transpose({axis}, {rng.randrange(x.dim())})",
            f".select({axis}, {start})",
            f".unsqueeze({axis})",
            f".unfold({axis}, {rng.randint(1, 3)}, {rng.randint(1, 3)})",
            f".unflatten({axis}, ({rng.choice([2, 4])}, -1))",
            f".expand({rng.choice(SIZES)}, *{list(x.shape)})",
            ".flatten()",
            ".diagonal()",
        ]
    )


def draw_expression(rng, values):
    """Eager may refuse it, and then another is drawn."""
    x, y = rng.choice(list(values)[-4:]), rng.choice(list(values))
    tensor = values[x]
    axis = rng.randrange(max(tensor.dim(), 1))
    axes = rng.sample(range(tensor.dim()), rng.randint(0, tensor.dim())) or axis
    size = tensor.shape[axis] if tensor.dim() else 1
    keep = f"keepdim={rng.random() < 0.6}"
    chosen = rng.sample(range(size), rng.randint(0, min(size, 5)))
    places = f"torch.tensor({chosen}).to({x}.device).long()"
    dtype = f"torch.{rng.choice(INTEGERS + FLOATS)}"
    # A copy, since eager leaves open what a write reads of memory that it overlaps.
    operand = rng.choice(
        [f"{y}.clone()", f"{y}.clone()", f"{x}.amax({axis}, True)", f"{x}.flip({axis})", "2"]
    )
    binary = rng.choice(["add", "sub", "mul", "lt", "eq", "ge", "clamp_min", "clamp_max"])
    return rng.choice(
        [
            *[x + draw_view(rng, tensor)] * 5,
            *[f"{x}.{binary}({operand})"] * 4,
            *[f"{x}.{binary}_({operand})"] * 3,
            f"{x}.where({y} > 0, {x}.flip({axis}))",
            f"{x}.nan_to_num(1, 2, 3).abs().to({dtype})",
            f"{x}.to(torch.{rng.choice(FLOATS)})",
            f"{x}.{rng.choice(['sum', 'amax', 'amin', 'any', 'all'])}({axes}, {keep})",
            f"{x}.{rng.choice(['argmax', 'argmin'])}({axis}, {keep})",
            f"{x}.cumsum({axis})",
            f"{x}.sort(dim={axis}, stable=True)[{rng.randrange(2)}].contiguous()",
            f"torch.cat([{x}, {rng.choice([x, y])}], {axis}).contiguous()",
            f"torch.constant_pad_nd({x}, {rng.choices([-1, 0, 1, 3], k=2)}, 1).contiguous()",
            f"{x}.index_select({axis}, {places})",
            f"{x}.index_fill_({axis}, {places}, 1)",
            f"{x}.masked_fill_({y} < 0, 0)",
            f"{x}.copy_({y}.nan_to_num(1, 2, 3).abs())",
            f"{x}.zero_()",
            f"torch.cond({y}.sum() > 0, lambda a: a * 2, lambda a: a + 1, ({x}.flatten() * 1,))",
        ]
    )


def is_exact(tensor):
    sizes = tensor.double().nan_to_num(0, 0, 0).abs()
    return tensor.numel() <= MOST_ELEMENTS and bool((sizes <= LARGEST_VALUE).all())


def overlaps_itself(tensor):
    addresses = torch.arange(tensor.untyped_storage().nbytes())
    return addresses.as_strided(tensor.shape, tensor.stride()).unique().numel() < tensor.numel()


def add_value(values, draw, name):
    """Gives the first expression that eager runs with exact results."""
    while True:
        expression, trial = draw(), duplicate(values)
        try:
            trial[name] = eval(expression, {"torch": EagerControl()}, trial.copy())
        except (RuntimeError, IndexError, NotImplementedError):
            continue
        is_write = any(trial[name] is each for other, each in trial.items() if other != name)
        if all(map(is_exact, trial.values())) and not (is_write and overlaps_itself(trial[name])):
            values.update(trial)
            return expression


class EagerControl:
    """`torch`, but with a `cond` that does not compile."""

    def __getattr__(self, name):
        return getattr(torch, name)

    def cond(self, condition, if_true, if_false, operands):
        return (if_true if condition else if_false)(*operands)


def draw_program(seed, device):
    """Its first line makes the third argument, and its last one gives the results."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    values = {"a": draw_tensor(rng, device), "b": draw_tensor(rng, device)}
    view = add_value(values, lambda: "a" + draw_view(rng, values["a"]), "c")
    arguments = duplicate(list(values.values()))
    lines = [
        f"v{number} = {add_value(values, lambda: draw_expression(rng, values), f'v{number}')}"
        for number in range(rng.randint(4, 20))
    ]
    results = [*rng.sample(list(values), 3), list(values)[-1]]
    return [f"c = {view}", *lines, f"return {', '.join(results)}"], arguments


def define(lines, library):
    source = "\n    ".join(["def program(a, b, c):", *lines[1:]])
    exec(source, scope := {"torch": library})
    return scope["program"]


def check_program(lines, arguments, compiled):
    print(*lines, [(x.dtype, x.shape, x.stride()) for x in arguments], sep="\n")
    check(define(lines, EagerControl()), *arguments, compiled=compiled, rtol=0, atol=0)


@pytest.fixture(autouse=True)
def checking_device(seed, device, monkeypatch):
    if device == "cpu":
        checking = Device.host(checking_seed=seed)
        monkeypatch.setattr(devices, "open_device", lambda _: checking)


@pytest.mark.parametrize("seed", list_seeds(60))
def test_random_program(seed, device):
    lines, arguments = draw_program(seed, device)
    check_program(lines, arguments, strict(define(lines, torch)))


def resize(rng, lines, arguments):
    """Arguments in which some sizes are others. None unless eager runs them with exact results."""
    sizes = {size: rng.choice([size, size, size + 1, size + 8, size * 2]) for size in SIZES[3:]}
    values = {}
    for name, x in zip("ab", arguments, strict=False):
        for axis, size in enumerate(x.shape):
            if size in sizes:
                x = x.index_select(axis, torch.randint(size, (sizes[size],), device=x.device))
        values[name] = x.clone()
    try:
        exec(lines[0], {}, values)
        resized = duplicate(list(values.values()))
        for line in lines[1:-1]:
            name, earlier = line.partition(" ")[0], list(values.values())
            exec(line, {"torch": EagerControl()}, values)
            is_write = any(values[name] is each for each in earlier)
            if not all(map(is_exact, values.values())) or (
                is_write and overlaps_itself(values[name])
            ):
                return None
    except (RuntimeError, IndexError):
        return None
    return resized


@pytest.mark.parametrize("seed", list_seeds(12, weight=4))
def test_random_program_with_symbolic_sizes(seed, device, monkeypatch):
    """The second call of each shape has a static plan, so both pipelines must match eager."""
    monkeypatch.setattr(recurring, "CALLS_TO_RECUR", 1)
    lines, arguments = draw_program(seed, device)
    rng = random.Random(seed)
    others = filter(None, (resize(rng, lines, arguments) for _ in range(20)))
    options = {"backend": "cg", "options": {"strict": True}, "fullgraph": True, "dynamic": True}
    compiled = torch.compile(define(lines, torch), **options)
    for each in [arguments, *itertools.islice(others, 2)]:
        for _ in range(2):
            check_program(lines, duplicate(each), compiled)
            recurring.wait()

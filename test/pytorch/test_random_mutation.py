"""Seeded programs of views and writes, on arguments that may overlap. Integers keep them exact."""

import random

import pytest
import torch

import cg_mlir
from eager import check
from support import list_seeds


def define_ops(name):
    def mix(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return (x + y.max()).contiguous()

    def bump(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return x.add_(y.min()).sum().reshape(1)

    mix = torch.library.custom_op(f"cg_test::{name}_mix", mix, mutates_args=())
    bump = torch.library.custom_op(f"cg_test::{name}_bump", bump, mutates_args={"x"})
    mix.register_fake(lambda x, y: x.new_empty(x.shape))
    bump.register_fake(lambda x, y: x.new_empty(1))
    return {f"{name}_mix": mix, f"{name}_bump": bump}


FOREIGN = define_ops("direct") | {
    name: cg_mlir.mark_capturable(op) for name, op in define_ops("recorded").items()
}


def random_view(rng, x):
    dimension = rng.randrange(x.dim())
    size = x.shape[dimension]
    start = rng.randrange(size)
    choices = [
        f"[{':, ' * dimension}{start}:{rng.randint(start + 1, size)}:{rng.choice([1, 1, 2, 3])}]",
        f".transpose({dimension}, {rng.randrange(x.dim())})",
        f".unsqueeze({dimension})",
        ".flatten()",
        *[f".select({dimension}, {start})", ".diagonal()"] * (x.dim() > 1),
        *[f".unflatten({dimension}, (2, -1))"] * (size % 2 == 0),
    ]
    return rng.choice(choices)


def random_statement(rng, values, calls):
    """`target` is a value, and `source` another one, brought to its shape."""
    name, other = rng.choice(list(values)), rng.choice(list(values))
    x = values[name]
    if rng.random() < 0.4:
        return name + random_view(rng, x)
    if calls and rng.random() < 0.4:
        return f"{rng.choice(list(FOREIGN))}({name}, {other})"
    repeats = -(-x.numel() // values[other].numel())
    source = f"({other}.flatten().repeat({repeats})[:{x.numel()}].view({tuple(x.shape)}) + 1)"
    dimension = rng.randrange(x.dim())
    rows = rng.sample(range(x.shape[dimension]), rng.randint(1, x.shape[dimension]))
    index = f"torch.tensor({rows}, device={name}.device)"
    some = f"{source}.narrow({dimension}, 0, {len(rows)})"
    return rng.choice(
        [
            f"{name} + {source}",
            f"{name}.clone()",
            f"{name}.flip({dimension})",
            f"{name}.sum({dimension}, keepdim=True)",
            f"{name}.index_select({dimension}, {index})",
            f"{name}.index_copy({dimension}, {index}, {some})",
            f"{name}.add_({source})",
            f"{name}.copy_({source})",
            f"{name}.neg_()",
            f"{name}.fill_({rng.randrange(9)})",
            f"{name}.sub_({name}.amax({dimension}, keepdim=True))",
            f"{name}.index_copy_({dimension}, {index}, {some})",
            f"{name}.index_add_({dimension}, {index} // 2, {some})",
        ]
    )


@pytest.mark.parametrize("seed", list_seeds(40))
@pytest.mark.parametrize("calls", [False, True])
@pytest.mark.filterwarnings("ignore:.*direct_(mix|bump)")
def test_random_mutation(seed, calls, device):
    rng = random.Random(seed)
    bases = [torch.randint(99, (4, 6, 8), device=device) for _ in range(2)]
    values = {}
    for name in "abc":
        values[name] = rng.choice(bases) if rng.random() < 0.5 else bases[0].clone()
        for _ in range(rng.randrange(3)):
            values[name] = eval("x" + random_view(rng, values[name]), {"x": values[name]})
        values[name] = values[name].view_as(values[name])
    arguments = list(values.values())
    lines = []
    for number in range(rng.randint(4, 14)):
        lines.append(f"v{number} = {random_statement(rng, values, calls)}")
        exec(lines[-1], {"torch": torch, **FOREIGN}, values)
    source = "\n    ".join(
        ["def program(a, b, c):", *lines, f"return {', '.join(rng.sample(list(values), 3))}"]
    )
    print(source)
    scope = {"torch": torch, **FOREIGN}
    exec(source, scope)
    compiled = torch.compile(scope["program"], backend="cg", fullgraph=True) if calls else None
    # On a GPU, the fourth call replays what was recorded.
    for _ in range(4 if calls else 1):
        check(scope["program"], *arguments, compiled=compiled)

"""Seeded programs of views and writes, on arguments that may overlap. Integers keep them exact."""

import random

import pytest
import torch

from eager import check
from support import list_seeds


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


def random_statement(rng, values):
    """`target` is a value, and `source` another one, brought to its shape."""
    name, other = rng.choice(list(values)), rng.choice(list(values))
    x = values[name]
    if rng.random() < 0.4:
        return name + random_view(rng, x)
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
def test_random_mutation(seed, device):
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
        lines.append(f"v{number} = {random_statement(rng, values)}")
        exec(lines[-1], {"torch": torch}, values)
    source = "\n    ".join(
        ["def program(a, b, c):", *lines, f"return {', '.join(rng.sample(list(values), 3))}"]
    )
    print(source)
    scope = {"torch": torch}
    exec(source, scope)
    check(scope["program"], *arguments)

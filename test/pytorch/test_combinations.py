"""Seeded training programs that combine what the other tests take singly, against eager.

A program mixes gradients, graph breaks, item assignment, regions and changing numbers. Its tensors
arrive in each way that Dynamo tells apart, and its calls vary in shape, hooks and PyTorch's flags.
All is in f64, so that a wrong value cannot pass for rounding.
"""

import contextlib
import random
from typing import NamedTuple

import pytest
import torch
import torch._inductor.config
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from eager import counting, deterministic
from support import list_seeds

WIDTH = 4
ARRIVALS = ["argument", "parameter_or_buffer", "attribute", "global", "closure", "static"]
SHAPES = {"weight": (WIDTH, WIDTH), "gain": (WIDTH,), "state": (WIDTH,), "memory": (3, WIDTH)}
TRAINED = ("weight", "gain")

# Each changes `h`, of shape (rows, WIDTH).
PURE = [
    "h = h @ {weight}",
    "h = h.tanh() * {gain}",
    "h = F.layer_norm(h + x, [WIDTH], {gain})",
    "h = h * {state}.abs().add(1).sqrt()",
    "h = h + {memory}.sum(0)",
    "h = h.softmax(0) + h.detach()",
    "h = h * 1; h[0] = {gain}",
    "h = h * 1; h[:, 1] = -0.5",
    "h = h * 1; h[1:].mul_(2)",
    "h = (h * 1).mul_({gain})",
    "h = h * (1 - 0.9**n) + (n // -3) // -2",
    "h = h * rate + (n * 6364136223846793005 + 1) % 7",
    "h = h + {weight}[index].sum(0)",
    "h = h * F.one_hot(index[:1] % WIDTH, WIDTH).add(1)",
    "h = F.scaled_dot_product_attention(*[h[None, None]] * 3)[0, 0]",
    "h = F.conv1d(h.T[None], {weight}[..., None])[0].T",
    "h = checkpoint(block, h, {weight}, use_reentrant=False)",
    "h = region(h, {gain}) + region(x, {gain})",
    "h = Halved.apply(h)",
    "with torch.no_grad(): g = h.sum(0)\nh = h + g",
    "h = h.T.contiguous().T.flip(0)",
    *["torch._dynamo.graph_break()"] * 4,
]
UPDATES = [
    "{state}.mul_(0.5).add_(h.detach().mean(0))",
    "{state}[n % WIDTH] = rate",
    "with torch.no_grad(): {memory}[1] = h[0]",
    "scratch[1] = h[-1]",
    "scratch[0] = {gain}",
    "scratch.add_(h.sum(0))",
]


def block(h, weight):
    return (h @ weight).sin() + h


def scale(h, gain):
    return (h * gain).cos()


class Halved(torch.autograd.Function):
    """Its gradient is not that of its forward pass."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        y = x * 2
        y += 1
        return y

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].cos() / 2


def repacking():
    """Hooks that keep the values, and change the dtype of what is held and its strides."""

    def unpack(held):
        dtype, x = held
        return torch.cat([x, x], -1).to(dtype)[..., x.shape[-1] :] if x.dim() else x.to(dtype)

    return saved_tensors_hooks(lambda x: (x.dtype, x.double().contiguous()), unpack)


SETTINGS = {
    "none": contextlib.nullcontext,
    "offloading": save_on_cpu,
    "repacking": repacking,
    "no_grad": torch.no_grad,
    "deterministic": deterministic,
    "no_cudnn": lambda: torch.backends.cudnn.flags(enabled=False),
    "math_attention": lambda: sdpa_kernel(SDPBackend.MATH),
}


class Call(NamedTuple):
    rows: int
    n: int
    rate: float
    setting: str
    ends_step: bool


class Program(NamedTuple):
    lines: list[str]
    arrivals: dict[str, str]
    calls: list[Call]
    is_checkpointed: bool
    freezes: bool

    @property
    def source(self):
        prefixes = {"parameter_or_buffer": "self.", "attribute": "self.", "static": "self."}
        names = {name: prefixes.get(way, "") + name for name, way in self.arrivals.items()}
        taken, closed = (self.select(way) for way in ("argument", "closure"))
        body = "\n".join(["h = x * 1", *self.lines, "return h"]).format(**names)
        return "\n".join(
            [
                f"def make({', '.join(closed)}):",
                f"  def forward({', '.join(['self, x, scratch, index, n, rate', *taken])}):",
                *(f"    {line}" for line in body.splitlines()),
                "  return forward",
            ]
        )

    def select(self, way):
        return [name for name in SHAPES if self.arrivals[name] == way]


def draw_program(rng):
    is_checkpointed = rng.random() < 0.25
    # A checkpoint would repeat an update, but only as far as its last saved tensor.
    pool = PURE + ([] if is_checkpointed else UPDATES * 2)
    settings = ["none", *rng.sample(list(SETTINGS), 2)]
    if is_checkpointed:
        # A checkpoint repeats a call under the flags of the backward pass.
        settings = ["none"]
    sizes = rng.sample(range(2, 7), rng.choice([1, 2]))
    calls = [
        Call(
            rng.choice(sizes),
            rng.choice([3, 10, 70]),
            rng.choice([0.25, -1.5]),
            rng.choice(settings),
            ends_step=number == 3 or rng.random() < 0.6,
        )
        for number in range(4)
    ]
    return Program(
        rng.choices(pool, k=rng.randint(2, 7)),
        {name: rng.choice(ARRIVALS) for name in SHAPES},
        calls,
        is_checkpointed,
        freezes=rng.random() < 0.2,
    )


def instantiate(program, device):
    """The module, its tensors, and those of them that each call must pass."""
    tensors = {
        name: torch.randn(shape, dtype=torch.float64, device=device) / 2
        for name, shape in SHAPES.items()
    }
    for name in TRAINED:
        is_parameter = program.arrivals[name] == "parameter_or_buffer"
        tensors[name] = (torch.nn.Parameter if is_parameter else torch.Tensor.requires_grad_)(
            tensors[name]
        )
    scope = {
        **globals(),
        "F": torch.nn.functional,
        "region": torch.compiler.nested_compile_region(scale),
        **{name: tensors[name] for name in program.select("global")},
    }
    exec(program.source, scope)
    forward = scope["make"](*(tensors[name] for name in program.select("closure")))
    module = type("Model", (torch.nn.Module,), {"forward": forward})()
    for name in program.select("parameter_or_buffer"):
        (module.register_parameter if name in TRAINED else module.register_buffer)(
            name, tensors[name]
        )
    for name in program.select("attribute") + program.select("static"):
        setattr(module, name, tensors[name])
    for name in program.select("static"):
        torch._dynamo.mark_static_address(tensors[name], guard=True)
    return module, tensors, [tensors[name] for name in program.select("argument")]


def observe(program, device, wrap):
    """All that a caller can see, after each call and after each step."""
    torch.manual_seed(0)
    module, tensors, passed = instantiate(program, device)
    function, seen, losses, inputs = wrap(module), [], [], []
    for call in program.calls:
        x = torch.randn(call.rows, WIDTH, dtype=torch.float64, device=device, requires_grad=True)
        scratch, index = x.new_zeros(2, WIDTH), torch.tensor([1, -1, 1], device=device)
        arguments = x, scratch, index, call.n, call.rate, *passed
        with SETTINGS[call.setting]():
            if program.is_checkpointed:
                h = checkpoint(function, *arguments, use_reentrant=False)
            else:
                h = function(*arguments)
        inputs.append(x)
        losses.append(h.sin().sum() + scratch.cos().sum() + x.sum())
        seen.append([h.requires_grad, scratch.requires_grad])
        seen.append([each.detach().clone() for each in (h, scratch, *tensors.values())])
        if call.ends_step:
            leaves = [tensors[name] for name in TRAINED]
            gradients = torch.autograd.grad(sum(losses), leaves + inputs, materialize_grads=True)
            seen.append(gradients)
            with torch.no_grad():
                for leaf, gradient in zip(leaves, gradients, strict=False):
                    leaf -= gradient.tanh() / 10
            losses, inputs = [], []
    return seen


@pytest.mark.parametrize("seed", list_seeds(8, weight=4))
@pytest.mark.filterwarnings("ignore:.*(cudnn.enabled|of a Tensor that is not a leaf)")
@torch.enable_grad()
def test_random_combination(seed, device):
    rng = random.Random(seed)
    while True:
        program = draw_program(rng)
        # Some of eager's gradients go wrong on other strides than they saved, so it gets no hooks.
        calls = [x._replace(setting=x.setting.replace("repacking", "none")) for x in program.calls]
        # Eager refuses a program that overwrites what it has saved, and then another is drawn.
        with contextlib.suppress(RuntimeError):
            want = observe(program._replace(calls=calls), device, lambda module: module)
            break
    print(program.source, program._replace(lines=[]), sep="\n")
    with (
        torch._inductor.config.patch(freezing=program.freezes),
        torch._dynamo.config.patch(recompile_limit=16),
        counting() as gained,
    ):
        got = observe(program, device, lambda module: torch.compile(module, backend="cg"))
    assert gained.launches > 0
    torch.testing.assert_close(got, want, rtol=1e-8, atol=1e-8)

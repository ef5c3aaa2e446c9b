"""Programs that mix host and device. On a GPU, running this file writes their IR to imported/."""

import shutil
import tempfile
from pathlib import Path

import torch

IMPORTED = Path(__file__).with_name("imported")


def mask_value(scores, keep):
    lowest = torch.full([], torch.finfo(scores.dtype).min, dtype=scores.dtype).to(scores.device)
    return torch.where(keep, scores, lowest).softmax(-1)


def scalar(x, scale):
    return x * scale.exp() + 1


def scalar_returned(x, scale):
    following = scale + 1
    return x / following, following


def vector(x, bias):
    return x + bias[2:].to(x.device)


def counter(x, step):
    y = x * step
    step.add_(1)
    return y + step


def python_float(x, temperature):
    return (x / temperature).softmax(-1)


def index_list(logits):
    logits = logits.clone()
    logits[:, [1, 5, 17]] = float("-inf")
    return logits + logits[[1, 0]]


def host_indices(table, rows):
    return table[rows]


def read_back(x, scale, bias):
    y = x * scale + bias.to(x.device)
    return y.sin() / y.abs().max().item()


def to_host(x):
    return (x * 2).t().cpu() + 1


def _random(*shape, device):
    return torch.randn(shape, device=device)


CASES = {
    function.__name__: (function, make_arguments, graphs)
    for function, make_arguments, graphs in [
        (
            mask_value,
            lambda n, d: (_random(3, 7, 7, device=d).half(), _random(7, 7, device=d) > 0),
            1,
        ),
        (scalar, lambda n, d: (_random(33, device=d), torch.tensor(n + 0.5)), 1),
        (scalar_returned, lambda n, d: (_random(33, device=d), torch.tensor(n + 0.5)), 1),
        (vector, lambda n, d: (_random(4, 9, device=d), torch.randn(11)), 1),
        (counter, lambda n, d: (_random(5, device=d), torch.tensor(n)), 1),
        (python_float, lambda n, d: (_random(2, 50, device=d), n + 0.5), 1),
        (index_list, lambda n, d: (_random(2, 20, device=d),), 1),
        (host_indices, lambda n, d: (_random(9, 8, device=d), torch.randint(9, (3,))), 1),
        (
            read_back,
            lambda n, d: (_random(40, device=d), torch.tensor(n + 0.5), torch.randn(40)),
            2,
        ),
        (to_host, lambda n, d: (_random(3, 5, device=d),), 1),
    ]
}
"""Each function, its arguments for a call's number and a device, and its graphs on a GPU."""


def import_on_gpu(name):
    """The IR, with this file's name alone in its locations."""
    function, make_arguments, _ = CASES[name]
    torch.compiler.reset()
    with (
        tempfile.TemporaryDirectory() as folder,
        torch._dynamo.config.patch(capture_scalar_outputs=True),
    ):
        compiled = torch.compile(function, backend="cg", options={"strict": True, "dump": folder})
        # Dynamo passes a Python float as an input once it has changed.
        for call in range(2):
            compiled(*make_arguments(call, "cuda"))
        newest = max(Path(folder).glob("*.mlir"), key=lambda path: path.stat().st_mtime_ns)
        return newest.read_text().replace(__file__, "placement.py")


if __name__ == "__main__":
    shutil.rmtree(IMPORTED, ignore_errors=True)
    IMPORTED.mkdir()
    for name in CASES:
        (IMPORTED / f"{name}.mlir").write_text(import_on_gpu(name))

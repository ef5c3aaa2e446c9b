"""The window functions of signal processing, which models call beside `stft`."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _window(shape: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`shape` maps positions from 0 to 1."""

    def make(length: int, periodic: bool = True, *settings: float, **options: Any) -> Tensor:
        wide = torch.promote_types(options.get("dtype") or torch.get_default_dtype(), torch.float32)
        steps = torch.arange(length, dtype=wide, device=options.get("device"))
        if length <= 1:
            return torch.ones_like(steps)
        return shape(steps / (length - int(not periodic)), *settings)

    return make


def _hamming(x: Tensor, alpha: float = 0.54, beta: float = 0.46) -> Tensor:
    return alpha - beta * torch.cos(2 * math.pi * x)


_SHAPES: dict[Any, Callable[..., Tensor]] = {
    aten.hann_window: lambda x: _hamming(x, 0.5, 0.5),
    aten.hamming_window: _hamming,
    aten.blackman_window: lambda x: _hamming(x, 0.42, 0.5) + 0.08 * torch.cos(4 * math.pi * x),
    aten.bartlett_window: lambda x: 1 - (2 * x - 1).abs(),
}
WINDOWS = {
    getattr(packet, name): _window(shape)
    for packet, shape in _SHAPES.items()
    for name in packet.overloads()
    if not name.endswith("out")
}

"""The gradients of convolution and pooling. Arguments follow each op's schema."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cg_mlir._compiler import CudnnOperation
from cg_mlir._torch import ops
from cg_mlir._torch.trace import libraries

aten = torch.ops.aten
Sizes = Sequence[int]

_MOST_WINDOWS = 9
"""Beyond this, atomics beat asking each window."""


def _per_dimension(values: Sizes, count: int) -> list[int]:
    return list(values) * (count // len(values))


def _filter_gradient_by_matmul(
    gradient: Tensor,
    x: Tensor,
    shape: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    windows = F.pad(x, [amount for amount in reversed(padding) for _ in range(2)])
    for axis, (taps, step, gap) in enumerate(zip(shape[2:], stride, dilation, strict=True), 2):
        windows = windows.unfold(axis, gap * (taps - 1) + 1, step)[..., ::gap].narrow(
            axis, 0, gradient.shape[axis]
        )
    pixels = math.prod(gradient.shape[2:])
    windows = windows.reshape(x.shape[0], groups, shape[1], pixels, -1)
    return torch.einsum(
        "ngkp,ngcpt->gkct", gradient.reshape(x.shape[0], groups, -1, pixels), windows
    ).reshape(shape)


def _convolution_gradient(
    gradient: Tensor,
    other: Tensor,
    shape: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    of_filter: bool,
) -> Any:
    if gradient.dim() == 3:
        settings = [1, *stride], [0, *padding], [1, *dilation], groups, of_filter
        return _convolution_gradient(
            gradient.unsqueeze(2), other.unsqueeze(2), [*shape[:2], 1, shape[2]], *settings
        ).squeeze(2)
    is_allowed = libraries.get_cudnn_use().convolution or not gradient.is_cuda
    # The compiler refuses sizes past cuDNN's limits, and PyTorch's kernel then runs.
    if is_allowed and libraries.is_within_cudnn_limits(
        CudnnOperation.CONVOLUTION_GRADIENT, float_bits=libraries.get_float_bits(gradient)
    ):
        return ops.convolution_gradient(
            gradient, other, shape, stride, padding, dilation, groups, of_filter
        )
    if of_filter:
        return _filter_gradient_by_matmul(gradient, other, shape, stride, padding, dilation, groups)
    sides = zip(shape[2:], other.shape[2:], stride, padding, dilation, strict=True)
    unused = [
        (size + 2 * pad - gap * (taps - 1) - 1) % step for size, taps, step, pad, gap in sides
    ]
    return aten.convolution(gradient, other, None, stride, padding, dilation, True, unused, groups)


def _convolution_backward(
    gradient: Tensor, x: Tensor, weight: Tensor, _bias_sizes: Any, stride: Sizes, padding: Sizes,
    dilation: Sizes, transposed: bool, output_padding: Sizes, groups: int, wanted: Sequence[bool],
) -> Any:  # fmt: skip
    spatial = x.dim() - 2
    stride, padding, dilation = (
        _per_dimension(each, spatial) for each in (stride, padding, dilation)
    )
    settings = stride, padding, dilation
    # With more output padding than that, the two are not each other's gradients.
    has_excess = transposed and any(
        pad >= step
        for pad, step in zip(_per_dimension(output_padding, spatial), stride, strict=True)
    )
    if has_excess or 0 in (x.numel(), weight.numel()):
        return NotImplemented
    of_input = of_filter = None
    if wanted[0] and transposed:
        of_input = aten.convolution(gradient, weight, None, *settings, False, [0], groups)
    elif wanted[0]:
        of_input = _convolution_gradient(gradient, weight, x.shape, *settings, groups, False)
    if wanted[1]:
        result, image = (x, gradient) if transposed else (gradient, x)
        of_filter = _convolution_gradient(result, image, weight.shape, *settings, groups, True)
    return of_input, of_filter, gradient.sum([0, *range(2, x.dim())]) if wanted[2] else None


def _max_pool_backward(
    spatial: int, gradient: Tensor, x: Tensor, kernel: Sizes, stride: Sizes, padding: Sizes,
    dilation: Sizes, _ceil_mode: bool, indices: Tensor,
) -> Tensor:  # fmt: skip
    taps, steps, pads, gaps = (
        _per_dimension(each, spatial) for each in (kernel, stride or kernel, padding, dilation)
    )
    # How many windows can cover an element, along each axis.
    counts = [
        gap * (size - 1) // step + 1 for size, step, gap in zip(taps, steps, gaps, strict=True)
    ]
    if math.prod(counts) > _MOST_WINDOWS:
        zeros = x.new_zeros(x.shape).flatten(-spatial)
        return zeros.scatter_add(-1, indices.flatten(-spatial), gradient.flatten(-spatial)).view(
            x.shape
        )

    def of_window(pooled: Tensor, ranks: Sizes, outside: int) -> Tensor:
        """For each element of the input, what one of its windows holds."""
        for axis, (rank, step, pad) in enumerate(zip(ranks, steps, pads, strict=True), -spatial):
            spare = (x.shape[axis] + pad - 1) // step + 1 - rank - pooled.shape[axis]
            # For a size that varies, a bound spares a guard on its remainder.
            spare = max(spare, 0) if isinstance(spare, int) else counts[axis] + 1
            padded = F.pad(pooled, [0, 0] * (-1 - axis) + [rank, spare], value=outside)
            pooled = padded.repeat_interleave(step, axis).narrow(axis, pad, x.shape[axis])
        return pooled

    positions = torch.arange(math.prod(x.shape[-spatial:]), device=x.device).view(
        x.shape[-spatial:]
    )
    wide = gradient.to(torch.promote_types(x.dtype, torch.float32))
    shares = (
        of_window(wide, ranks, 0).where(of_window(indices, ranks, -1) == positions, 0)
        for ranks in itertools.product(*map(range, counts))
    )
    return functools.reduce(torch.add, shares)


def _spread(
    gradient: Tensor, axis: int, size: int, starts: Tensor, ends: Tensor, taps: int
) -> Tensor:
    """Adds each element to the places from its start to its end, along a negative axis."""
    places = starts[:, None] + torch.arange(taps, device=gradient.device)
    # Places outside the input go to a spare one.
    places = places.where((places >= 0) & (places < ends.clamp(max=size)[:, None]), size)
    shape = list(gradient.shape)
    shape[axis] = size + 1
    return (
        gradient.new_zeros(shape)
        .index_add(axis, places.flatten(), gradient.repeat_interleave(taps, axis))
        .narrow(axis, 0, size)
    )


def _avg_pool_backward(
    pool: Any, spatial: int, gradient: Tensor, x: Tensor, kernel: Sizes, stride: Sizes,
    padding: Sizes, ceil_mode: bool, count_include_pad: bool, divisor: int | None,
) -> Tensor:  # fmt: skip
    wide = torch.promote_types(x.dtype, torch.float32)
    ones = x.new_ones(1, *x.shape[-spatial:], dtype=wide)
    average = functools.partial(pool, ones, kernel, stride, padding, ceil_mode, count_include_pad)
    gradient = gradient * (average(divisor) / average(1))
    windows = (_per_dimension(each, spatial) for each in (kernel, stride or kernel, padding))
    for axis, (taps, step, pad) in enumerate(zip(*windows, strict=True), -spatial):
        starts = torch.arange(gradient.shape[axis], device=x.device) * step - pad
        gradient = _spread(gradient, axis, x.shape[axis], starts, starts + taps, taps)
    return gradient


def _adaptive_avg_pool_backward(gradient: Tensor, x: Tensor) -> Tensor:
    gradient = gradient.to(torch.promote_types(x.dtype, torch.float32))
    for axis in (-2, -1):
        size, count = x.shape[axis], gradient.shape[axis]
        cells = torch.arange(count, device=x.device)
        starts, ends = cells * size // count, ((cells + 1) * size + count - 1) // count
        shares = gradient / (ends - starts).view(-1, *[1] * (-1 - axis))
        gradient = _spread(shares, axis, size, starts, ends, size // count + 2)
    return gradient


GRADIENTS: dict[Any, Callable[..., Any]] = {
    aten.convolution_backward.default: _convolution_backward,
    aten.max_pool2d_with_indices_backward.default: functools.partial(_max_pool_backward, 2),
    aten.max_pool3d_with_indices_backward.default: functools.partial(_max_pool_backward, 3),
    aten.avg_pool2d_backward.default: functools.partial(_avg_pool_backward, aten.avg_pool2d, 2),
    aten.avg_pool3d_backward.default: functools.partial(_avg_pool_backward, aten.avg_pool3d, 3),
    aten._adaptive_avg_pool2d_backward.default: _adaptive_avg_pool_backward,
}


def _without_input(function: Any, gradient: Tensor, x: Tensor, *rest: Any) -> Any:
    if all(stride == 0 or size <= 1 for size, stride in zip(x.shape, x.stride(), strict=True)):
        return NotImplemented
    return function(gradient, gradient.new_zeros(()).expand(x.shape), *rest)


POOLING_WITHOUT_INPUTS: dict[Any, Callable[..., Any]] = {
    each: functools.partial(_without_input, each) for each in GRADIENTS if "pool" in str(each)
}
"""These need only the shape of their input, which then need not be saved."""

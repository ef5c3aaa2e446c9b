"""Inputs and expected results for the hand-written programs in test/programs."""

import numpy as np


def _random(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def streams(rng):
    x, w, total = _random(rng, 256), _random(rng, 1, 64, 64), _random(rng, 4)
    sums = ((x.reshape(4, 64).astype(np.float64) + 1) @ w[0]).sum(1)
    return [x, w, total], [total + sums, sums, x]


def live_values(rng):
    x, scale, bias = _random(rng, 8), _random(rng), _random(rng, 8)
    y = x.astype(np.float64) * scale + bias
    return [x, scale, bias], [y.sum(), y * y]


def host_step(rng):
    x = np.abs(_random(rng, 100))
    return [x], [x / np.sqrt(x.sum(dtype=np.float64))]


def mask_value(rng):
    scores, keep = _random(rng, 3, 8, 8).astype(np.float16), np.tri(8, k=-1, dtype=bool)
    masked = np.where(keep, scores.astype(np.float64), -65504)
    weights = np.exp(masked - masked.max(2, keepdims=True))
    return [scores, keep], [weights / weights.sum(2, keepdims=True)]


def checks(rng):
    table = rng.integers(0, 1000, 10, np.int32)
    rows, divisors = rng.integers(0, 10, 40), rng.integers(1, 13, 40, np.int32)
    return [table, rows, divisors], [table[rows] // divisors]


def symbolic(rng, rows, depth, columns):
    x, w = _random(rng, 1, rows, depth), _random(rng, 1, depth, columns) / 16
    bias, scale = _random(rng, columns), _random(rng)
    y = np.tanh(x.astype(np.float64) @ w + bias * scale)
    return [x, w, bias, scale], [y, y.sum((0, 1))]


EXAMPLES = {make.__name__: make for make in (streams, live_values, host_step, mask_value, checks)}


def assert_results(got, want):
    for array, expected in zip(got, want, strict=True):
        tolerance = 1e-3 if array.dtype == np.float16 else 1e-4 if array.dtype.kind == "f" else 0
        np.testing.assert_allclose(array, expected, rtol=tolerance, atol=tolerance)

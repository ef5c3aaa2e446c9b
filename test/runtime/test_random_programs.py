"""Seeded random chains of views, elementwise ops, insertions and reductions, against NumPy.

Integers keep the comparison exact in any order of evaluation.
"""

import math

import numpy as np
import pytest

from support import list_seeds

SIZES = [1, 2, 3, 4, 5, 7, 8, 12, 16, 24, 33, 64, 100]
MAX_ELEMENTS = 40_000


def _list(values):
    return f"[{', '.join(map(str, values))}]"


class RandomProgram:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.dtype = np.dtype(self.pick([np.int8, np.int16, np.int32, np.int64]))
        self.element = f"i{8 * self.dtype.itemsize}"
        self.lines, self.arguments, self.inputs = [], [], []
        self.values = [self.argument(self.shape())]
        steps = [
            self.reshape,
            self.transpose,
            self.slice,
            self.broadcast,
            self.combine,
            self.combine,
            self.reduce,
            self.normalize,
            self.concatenate,
            self.insert,
            self.pad,
            self.flip,
        ]
        for _ in range(self.rng.integers(3, 14)):
            value = self.pick(steps)(self.pick(self.values[-3:]))
            if value and value[1].size <= MAX_ELEMENTS:
                self.values.append(value)
        self.results = [
            self.values[-1],
            *(self.pick(self.values) for _ in range(self.rng.integers(3))),
        ]

    @property
    def text(self):
        types = ", ".join(self.type(array.shape) for _, array in self.results)
        names = ", ".join(name for name, _ in self.results)
        body = "\n".join(self.lines)
        signature = f"({', '.join(self.arguments)}) -> ({types})"
        return f"func.func @main{signature} {{\n{body}\nreturn {names} : {types}\n}}"

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def shape(self):
        shape = [self.pick(SIZES) for _ in range(self.rng.integers(1, 5))]
        return shape if math.prod(shape) <= MAX_ELEMENTS else self.shape()

    def type(self, shape):
        return f"tensor<{''.join(f'{size}x' for size in shape)}{self.element}>"

    def emit(self, array, op):
        self.lines.append(f"%{len(self.lines)} = {op}")
        return f"%{len(self.lines) - 1}", np.asarray(array, self.dtype)

    def argument(self, shape):
        strides, stride = [0] * len(shape), self.pick([1, 1, 1, 2])
        for axis in self.rng.permutation(len(shape)):
            strides[axis], stride = stride, stride * shape[axis] + self.pick([0, 0, 3])
        layout = (
            f" {{cg.strides = array<i64: {_list(strides)[1:-1]}>}}"
            if shape and self.pick([0, 1])
            else ""
        )
        name = f"%arg{len(self.inputs)}"
        self.arguments.append(f"{name}: {self.type(shape)}{layout}")
        self.inputs.append(self.rng.integers(-100, 100, shape).astype(self.dtype))
        return name, self.inputs[-1]

    def like(self, shape):
        known = [value for value in self.values if value[1].shape == tuple(shape)]
        return self.pick(known) if known and self.pick([0, 1, 1]) else self.argument(shape)

    def view(self, value, result, index):
        dimensions = ", ".join(f"d{axis}" for axis in range(result.ndim))
        types = f"{self.type(value[1].shape)} -> {self.type(result.shape)}"
        return self.emit(
            result,
            f"cg.view {value[0]} by affine_map<({dimensions}) -> ({', '.join(index)})> : {types}",
        )

    def reshape(self, value):
        array, shape = value[1], []
        while math.prod(shape) < array.size:
            rest = array.size // math.prod(shape)
            shape.append(
                rest
                if len(shape) == 3
                else self.pick([n for n in range(1, rest + 1) if rest % n == 0])
            )
        flat = " + ".join(
            ["0", *(f"d{axis} * {math.prod(shape[axis + 1 :])}" for axis in range(len(shape)))]
        )
        index = [
            f"(({flat}) floordiv {math.prod(array.shape[axis + 1 :])}) mod {size}"
            for axis, size in enumerate(array.shape)
        ]
        return self.view(value, array.reshape(shape), index)

    def transpose(self, value):
        order = self.rng.permutation(value[1].ndim)
        return self.view(
            value, value[1].transpose(order), [f"d{axis}" for axis in np.argsort(order)]
        )

    def flip(self, value):
        return self.view(
            value,
            np.flip(value[1]),
            [f"{size - 1} - d{axis}" for axis, size in enumerate(value[1].shape)],
        )

    def window(self, shape):
        starts = [self.pick([0, 0, size // 2, size // 3]) for size in shape]
        return tuple(
            slice(start, self.pick([size, max(start + 1, size // 2)]), self.pick([1, 1, 1, 2, 3]))
            for start, size in zip(starts, shape, strict=True)
        )

    def slice(self, value):
        window = self.window(value[1].shape)
        return self.view(
            value,
            value[1][window],
            [f"d{axis} * {s.step} + {s.start}" for axis, s in enumerate(window)],
        )

    def broadcast(self, value, axes=None, shape=None):
        if axes is None:
            axes, shape = [self.rng.integers(value[1].ndim + 1)], list(value[1].shape)
            shape.insert(axes[0], self.pick(SIZES))
        result = np.broadcast_to(np.expand_dims(value[1], tuple(axes)), shape)
        return self.view(
            value, result, [f"d{axis}" for axis in range(len(shape)) if axis not in axes]
        )

    def combine(self, value, other=None):
        other, kind = other or self.like(value[1].shape), self.type(value[1].shape)
        name, function = self.pick(
            [("add", np.add), ("sub", np.subtract), ("mul", np.multiply), ("max", np.maximum)]
        )
        return self.emit(
            function(value[1], other[1]),
            f"linalg.{name} ins({value[0]}, {other[0]} : {kind}, {kind}) "
            f"outs({value[0]} : {kind}) -> {kind}",
        )

    def axes(self, value):
        return [axis for axis in range(value[1].ndim) if self.pick([0, 0, 1])] or list(
            range(value[1].ndim)
        )[-1:]

    def reduce(self, value, axes=None):
        axes = axes or self.axes(value)
        kind, function = self.pick(
            [("addi", np.add), ("maxs", np.maximum), ("xori", np.bitwise_xor)]
        )
        result = function.reduce(value[1], tuple(axes), self.dtype)
        return self.emit(
            result,
            f"cg.reduce {kind} {value[0]} over {_list(axes)} "
            f": {self.type(value[1].shape)} -> {self.type(result.shape)}",
        )

    def normalize(self, value):
        axes = self.axes(value)
        return self.combine(value, self.broadcast(self.reduce(value, axes), axes, value[1].shape))

    def concatenate(self, value):
        if value[1].ndim == 0:
            return None
        axis, shape = self.rng.integers(value[1].ndim), list(value[1].shape)
        shape[axis] = self.pick([shape[axis], 1, 8])
        parts = [value, self.like(shape), value][: self.pick([2, 3])]
        result = np.concatenate([array for _, array in parts], axis)
        types = ", ".join(self.type(array.shape) for _, array in parts)
        return self.emit(
            result,
            f"tensor.concat dim({axis}) {', '.join(name for name, _ in parts)} "
            f": ({types}) -> {self.type(result.shape)}",
        )

    def insert(self, value):
        result, window = value[1].copy(), self.window(value[1].shape)
        name, patch = self.like(result[window].shape)
        result[window] = patch
        place = _list(s.start for s in window) + _list(patch.shape) + _list(s.step for s in window)
        return self.emit(
            result,
            f"tensor.insert_slice {name} into {value[0]}{place} "
            f": {self.type(patch.shape)} into {self.type(result.shape)}",
        )

    def pad(self, value):
        if value[1].ndim == 0:
            return None
        low, high = ([self.pick([0, 0, 1, 4]) for _ in value[1].shape] for _ in range(2))
        result = np.pad(value[1], list(zip(low, high, strict=True)), constant_values=7)
        indices = ", ".join(f"%i{axis}: index" for axis in range(result.ndim))
        body = f"^bb0({indices}): %seven = arith.constant 7 : {self.element} "
        body += f"tensor.yield %seven : {self.element}"
        return self.emit(
            result,
            f"tensor.pad {value[0]} low{_list(low)} high{_list(high)} {{ {body} }} "
            f": {self.type(value[1].shape)} to {self.type(result.shape)}",
        )


@pytest.mark.parametrize("seed", list_seeds(150))
def test_random_program(run, seed):
    program = RandomProgram(seed)
    for got, (_, want) in zip(
        run.load(program.text)(*program.inputs), program.results, strict=True
    ):
        np.testing.assert_array_equal(got, want, program.text, strict=True)

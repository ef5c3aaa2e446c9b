"""Seeded random chains of views, elementwise ops, insertions and reductions, against NumPy.

Integers keep the comparison exact in any order of evaluation.
"""

import math
import operator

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


class RandomSymbolicProgram:
    """Every size is a `?`, which the compiler must infer. A value has an array for each trial."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.element = self.pick(["i8", "i32", "i64"])
        self.dtype = np.dtype(f"int{self.element[1:]}")
        self.lines, self.arguments, self.inputs = [], [], []
        # Each dimension has a size in each trial, and some are the same in all.
        sizes = [
            [self.pick(choices) for choices in ([0, 1, 2], [1], [3, 5, 7], [4, 8, 12], SIZES[:11])]
            if self.pick([0, 1, 1])
            else [self.pick(SIZES[:8])] * 5
            for _ in range(self.rng.integers(1, 4))
        ]
        self.values = [self.argument(list(zip(*sizes, strict=True)))]
        steps = [self.reshape, self.transpose, self.slice, self.broadcast, self.combine]
        steps += [self.reduce, self.normalize, self.concatenate, self.insert, self.pad, self.flip]
        for _ in range(self.rng.integers(3, 10)):
            value = self.pick(steps)(self.pick(self.values[-3:]))
            if 0 < value[1][0].ndim < 5 and max(each.size for each in value[1]) <= MAX_ELEMENTS:
                self.values.append(value)
        self.results = [self.values[-1], self.pick(self.values)]

    pick = RandomProgram.pick

    @property
    def text(self):
        types = ", ".join(self.type(value) for value in self.results)
        names = ", ".join(name for name, _ in self.results)
        signature = f"({', '.join(self.arguments)}) -> ({types})"
        body = "\n".join(self.lines)
        return f"func.func @main{signature} {{\n{body}\nreturn {names} : {types}\n}}"

    def type(self, value):
        return self.type_of_rank(value[1][0].ndim)

    def type_of_rank(self, rank):
        return f"tensor<{'?x' * rank}{self.element}>"

    def emit(self, op):
        self.lines.append(f"%{len(self.lines)} = {op}")
        return f"%{len(self.lines) - 1}"

    def index(self, op, *operands):
        names = [x if isinstance(x, str) else self.index(f"constant {x}") for x in operands]
        return self.emit(f"arith.{op} {', '.join(names)} : index")

    def sizes(self, value):
        axes = [self.index(f"constant {axis}") for axis in range(value[1][0].ndim)]
        return [self.emit(f"tensor.dim {value[0]}, {axis} : {self.type(value)}") for axis in axes]

    def outs(self, sizes):
        kind = self.type_of_rank(len(sizes))
        zero = self.emit(f"arith.constant 0 : {self.element}")
        listed = _list(sizes) if sizes else ""
        return f"outs({self.emit(f'tensor.splat {zero}{listed} : {kind}')} : {kind})"

    def ins(self, *values):
        types = ", ".join(map(self.type, values))
        return f"ins({', '.join(name for name, _ in values)} : {types})"

    def argument(self, shapes):
        """A size that is the same in all trials is a constant."""
        sizes = [sizes[0] if len(set(sizes)) == 1 else "?" for sizes in zip(*shapes, strict=True)]
        name = f"%arg{len(self.inputs)}"
        kind = f"tensor<{''.join(f'{size}x' for size in sizes)}{self.element}>"
        self.arguments.append(f"{name}: {kind}")
        arrays = [self.rng.integers(-100, 100, shape).astype(self.dtype) for shape in shapes]
        self.inputs.append(arrays)
        return self.emit(f"tensor.cast {name} : {kind} to {self.type_of_rank(len(sizes))}"), arrays

    def reshape(self, value):
        """Takes the sizes in another order, and may merge the first two."""
        order, sizes = self.rng.permutation(value[1][0].ndim), self.sizes(value)
        sizes, shapes = [sizes[i] for i in order], [[x.shape[i] for i in order] for x in value[1]]
        if len(sizes) > 1 and self.pick([0, 1]):
            sizes = [self.index("muli", *sizes[:2]), *sizes[2:]]
            shapes = [[shape[0] * shape[1], *shape[2:]] for shape in shapes]
        kind = f"tensor<{len(sizes)}xindex>"
        listed = self.emit(f"tensor.from_elements {', '.join(sizes)} : {kind}")
        types = f"({self.type(value)}, {kind}) -> {self.type_of_rank(len(sizes))}"
        name = self.emit(f"tensor.reshape {value[0]}({listed}) : {types}")
        return name, list(map(np.reshape, value[1], shapes))

    def transpose(self, value):
        order, sizes = self.rng.permutation(value[1][0].ndim), self.sizes(value)
        operands = f"{self.ins(value)} {self.outs([sizes[axis] for axis in order])}"
        name = self.emit(f"linalg.transpose {operands} permutation = {_list(order)}")
        return name, [x.transpose(order) for x in value[1]]

    def flip(self, value):
        sizes = self.sizes(value)
        starts = [self.index("subi", size, 1) for size in sizes]
        place = _list(starts) + _list(sizes) + _list([-1] * len(sizes))
        kind = self.type(value)
        name = self.emit(f"tensor.extract_slice {value[0]}{place} : {kind} to {kind}")
        return name, list(map(np.flip, value[1]))

    def window(self, value):
        """Its place as text, and its slices in each trial."""
        starts, sizes, steps, slices = [], [], [], []
        for axis, size in enumerate(self.sizes(value)):
            op, number, function = self.pick(
                [("minsi", 0, min), ("minsi", 2, min), ("floordivsi", 3, operator.floordiv)]
            )
            starts.append(self.index(op, size, number))
            steps.append(self.pick([1, 1, 2, 3]))
            sizes.append(self.index("ceildivsi", self.index("subi", size, starts[-1]), steps[-1]))
            slices.append([np.s_[function(x.shape[axis], number) :: steps[-1]] for x in value[1]])
        return _list(starts) + _list(sizes) + _list(steps), list(zip(*slices, strict=True))

    def slice(self, value):
        (place, slices), kind = self.window(value), self.type(value)
        name = self.emit(f"tensor.extract_slice {value[0]}{place} : {kind} to {kind}")
        return name, list(map(operator.getitem, value[1], slices))

    def insert(self, value):
        (place, slices), kind = self.window(value), self.type(value)
        name, patches = self.argument([x[at].shape for x, at in zip(value[1], slices, strict=True)])
        results = [x.copy() for x in value[1]]
        for result, window, patch in zip(results, slices, patches, strict=True):
            result[window] = patch
        op = f"tensor.insert_slice {name} into {value[0]}{place} : {kind} into {kind}"
        return self.emit(op), results

    def broadcast(self, value, axis=None, like=None):
        """The new dimension has the size of that of `like`, or of the last one of some value."""
        taken = -1 if like is None else axis
        axis = self.rng.integers(value[1][0].ndim + 1) if like is None else axis
        like, sizes = like or self.pick(self.values), self.sizes(value)
        sizes.insert(axis, self.sizes(like)[taken])
        operands = f"{self.ins(value)} {self.outs(sizes)}"
        return self.emit(f"linalg.broadcast {operands} dimensions = [{axis}]"), [
            np.expand_dims(x, axis).repeat(y.shape[taken], axis)
            for x, y in zip(value[1], like[1], strict=True)
        ]

    def combine(self, value, other=None):
        other = other or self.argument([x.shape for x in value[1]])
        name, function = self.pick([("add", np.add), ("mul", np.multiply), ("max", np.maximum)])
        operands = f"{self.ins(value, other)} {self.outs(self.sizes(value))}"
        op = f"linalg.{name} {operands} -> {self.type(value)}"
        return self.emit(op), list(map(function, value[1], other[1]))

    def reduce(self, value, axis=None):
        axis = self.rng.integers(value[1][0].ndim) if axis is None else axis
        kind, function = self.pick([("addi", np.add), ("maxsi", np.maximum)])
        sizes = self.sizes(value)
        operands = f"{self.ins(value)} {self.outs(sizes[:axis] + sizes[axis + 1 :])}"
        name = self.emit(f"linalg.reduce {{ arith.{kind} }} {operands} dimensions = [{axis}]")
        return name, [np.asarray(function.reduce(x, axis, self.dtype, initial=0)) for x in value[1]]

    def normalize(self, value):
        axis = self.rng.integers(value[1][0].ndim)
        return self.combine(value, self.broadcast(self.reduce(value, axis), axis, value))

    def concatenate(self, value):
        axis, kind = self.rng.integers(value[1][0].ndim), self.type(value)
        shapes = [(*x.shape[:axis], self.pick([0, 1, 8]), *x.shape[axis + 1 :]) for x in value[1]]
        name, others = self.pick([value, self.argument(shapes)])
        op = f"tensor.concat dim({axis}) {value[0]}, {name} : ({kind}, {kind}) -> {kind}"
        return self.emit(op), [
            np.concatenate(xs, axis) for xs in zip(value[1], others, strict=True)
        ]

    def pad(self, value):
        rank, kind = value[1][0].ndim, self.type(value)
        low, high = ([self.pick([0, 0, 1, 4]) for _ in range(rank)] for _ in range(2))
        seven = self.emit(f"arith.constant 7 : {self.element}")
        indices = ", ".join(f"%i{axis}: index" for axis in range(rank))
        body = f"{{ ^bb0({indices}): tensor.yield {seven} : {self.element} }}"
        op = f"tensor.pad {value[0]} low{_list(low)} high{_list(high)} {body} : {kind} to {kind}"
        amounts = list(zip(low, high, strict=True))
        return self.emit(op), [np.pad(x, amounts, constant_values=7) for x in value[1]]


@pytest.mark.parametrize("seed", list_seeds(40))
def test_random_symbolic_program(run, seed):
    program = RandomSymbolicProgram(seed)
    trials = list(zip(*program.inputs, strict=True))

    def check(trial):
        for got, (_, want) in zip(run(*trials[trial]), program.results, strict=True):
            np.testing.assert_array_equal(got, want[trial], program.text, strict=True)

    run.load(program.text)
    for trial in range(len(trials)):
        check(trial)
    fixed = seed % len(trials)
    shapes = ",".join("x".join(map(str, each.shape)) for each in trials[fixed])
    run.load(program.text, f"shapes={shapes}")
    check(fixed)

"""Programs for the tests of the planner and the back end, written by applying ops to arrays, or drawn at random."""

import math

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.build import build_loops as build
from tinygrad_nn.compiler.ir.program import Program, Term
from tinygrad_nn.compiler.plan import Machine, make_plan

AVX2 = Machine(32, 16)


class Traced(ops.Operand):
    """A term, with the array that NumPy computes for it."""

    def __init__(self, array, op=None, args=(), params=None, value=None):
        self.array = np.asarray(array)
        self.shape, self.dtype, self.ndim = self.array.shape, self.array.dtype, self.array.ndim
        self.term = Term(self.shape, self.dtype, op, tuple(arg.term for arg in args), params or {}, value)

    @staticmethod
    def _apply(op, operands, params):
        dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Traced))
        args = [x if isinstance(x, Traced) else constant(x, getattr(x, "dtype", dtype)) for x in operands]
        with np.errstate(all="ignore"):
            return Traced(op.kernel(*(arg.array for arg in args), **params), op, args, params)

    def __add__(self, other):
        return ops.add(self, other)

    def __sub__(self, other):
        return ops.subtract(self, other)

    def __mul__(self, other):
        return ops.multiply(self, other)

    def __matmul__(self, other):
        return ops.matmul(self, other)

    def __getitem__(self, slices):
        slices = np.index_exp[slices] + (slice(None),) * self.ndim
        return ops.slice(self, ranges=tuple(range(size)[part] for size, part in zip(self.shape, slices, strict=False)))

    @property
    def T(self):
        return ops.transpose(self, axes=tuple(range(self.ndim))[::-1])

    def sum(self, *axes):
        return ops.sum(self, axis=axes or tuple(range(self.ndim)), keepdims=False)


def constant(value, dtype):
    return Traced(np.asarray(value, dtype), value=np.asarray(value, dtype))


class Sketch:
    """A program, its input arrays and the outputs that NumPy gives."""

    def __init__(self, inputs, outputs, overwrites=None, checks=()):
        self.inputs, self.outputs, self.overwrites = inputs, outputs, overwrites or {}
        terms = [[x.term for x in group] for group in (inputs, outputs, checks)]
        self.program = Program(terms[0], terms[1], self.overwrites, terms[2])

    @classmethod
    def of(cls, function, *arrays, overwrites=None):
        inputs = [Traced(array) for array in arrays]
        outputs = function(*inputs)
        return cls(inputs, list(outputs) if isinstance(outputs, tuple | list) else [outputs], overwrites)

    def plan(self, machine=AVX2):
        return make_plan(self.program, machine)

    def buffers(self, place=lambda array: np.array(array, order="C")):
        fresh = [np.full_like(x.array, 77) for at, x in enumerate(self.outputs) if at not in self.overwrites]
        return [place(array) for array in [x.array for x in self.inputs] + fresh]

    def results(self, buffers):
        fresh = iter(buffers[len(self.inputs) :])
        return [
            buffers[self.overwrites[at]] if at in self.overwrites else next(fresh) for at in range(len(self.outputs))
        ]

    def run(self, executable=None):
        (executable or build(self.program)).run(buffers := self.buffers())
        return self.results(buffers)

    def check(self, executable=None, buffers=None, tolerance=0):
        """Run it, compare with NumPy, and see that no other input changed."""
        executable, buffers = executable or build(self.program), buffers or self.buffers()
        executable.run(buffers)
        kept = [(buffers[at], x) for at, x in enumerate(self.inputs) if at not in self.overwrites.values()]
        for found, wanted in [*zip(self.results(buffers), self.outputs, strict=True), *kept]:
            np.testing.assert_allclose(found, wanted.array, tolerance, tolerance, err_msg=executable.describe())
        return executable


def whole_numbers(rng, shape, dtype=np.float32):
    """Numbers whose sums and products are exact in any order."""
    return rng.integers(-3, 4, shape).astype(dtype)


class RandomSketch:
    """Draws a program of exact ops over small whole numbers, so that results must equal NumPy's exactly."""

    SIZES = [1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 16, 17, 25, 33, 70]

    def __init__(self, seed, largest=6000, constants=0.1):
        self.rng, self.largest = np.random.default_rng(seed), largest
        self.dtype = self.pick([np.float32, np.float32, np.float64])
        self.inputs, self.made, self.constants = [], [], constants

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def size(self):
        return 0 if self.rng.random() < 0.01 else self.pick(self.SIZES + [self.largest // 100])

    def shape(self, rank):
        while math.prod(shape := tuple(self.size() for _ in range(rank))) > self.largest:
            pass
        return shape

    def new(self, shape, array=None):
        if array is None:
            dtype = self.dtype if self.rng.random() < 0.9 else self.pick([np.int8, np.uint8, np.int32, np.int64, bool])
            array = np.asarray(whole_numbers(self.rng, shape, dtype))
            if array.size and array.dtype.kind == "f" and self.rng.random() < 0.1:
                array.flat[self.rng.integers(array.size)] = self.pick([np.nan, np.inf, -np.inf])
        if self.rng.random() < self.constants:
            return constant(array, array.dtype)
        self.inputs.append(Traced(array))
        return self.inputs[-1]

    def shaped(self, shape):
        """An earlier array of this shape if there is one, or else a new one, perhaps transposed."""
        if (known := [x for x in self.made + self.inputs if x.shape == shape]) and self.rng.random() < 0.7:
            return self.pick(known)
        return self.new(shape) if self.rng.random() < 0.7 else self.new(shape[::-1]).T

    def partner(self, x):
        if self.rng.random() < 0.6:
            return self.shaped(x.shape)
        return self.shaped(tuple(self.pick([size, 1]) for size in x.shape[self.rng.integers(x.ndim + 1) :]))

    def ranges(self, shape):
        cuts = [slice(None)] * 4 + [slice(1, None), slice(-1), slice(1, 3), slice(None, None, 2), slice(None, None, -1)]
        return tuple(range(size)[self.pick(cuts)] for size in shape)

    def indices(self, shape):
        common = self.shape(self.rng.integers(3))
        sizes = shape[: self.rng.integers(1, len(shape) + 1)]
        dtype = self.pick([np.int64, np.int32])
        return [self.new(common, np.asarray(self.rng.integers(-n, n, common), dtype)) for n in sizes]

    def draw_unary(self, x):
        return self.pick([ops.negative, ops.absolute, ops.relu, ops.sign, ops.isnan])(x)

    def draw_binary(self, x):
        return self.pick([ops.add, ops.add, ops.subtract, ops.multiply, ops.maximum, ops.minimum])(x, self.partner(x))

    draw_binary_again = draw_binary_once_more = draw_binary

    def draw_where(self, x):
        return ops.where(self.pick([ops.less, ops.equal])(x, self.partner(x)), x, self.partner(x))

    def draw_reduction(self, x):
        axes = tuple(axis for axis in range(x.ndim) if self.rng.random() < 0.5)
        return self.pick([ops.sum, ops.sum, ops.max, ops.min, ops.any, ops.all])(
            x, axis=axes, keepdims=self.pick([True, False])
        )

    def draw_argmax(self, x):
        return self.pick([ops.argmax, ops.argmin])(x, axis=int(self.rng.integers(x.ndim)), keepdims=False)

    def draw_transpose(self, x):
        return ops.transpose(x, axes=tuple(self.rng.permutation(x.ndim).tolist()))

    def draw_reshape(self, x):
        first = self.pick([n for n in range(1, 40) if x.array.size % n == 0])
        shapes = [(-1,), (first, -1), (*x.shape[:1], -1), (-1, 1, *x.shape[-1:]), x.shape[::-1]]
        return ops.reshape(x, shape=x.array.reshape(self.pick(shapes)).shape)

    def draw_broadcast(self, x):
        return ops.broadcast_to(x, shape=(self.size(), *(self.size() if n == 1 else n for n in x.shape)))

    def draw_slice(self, x):
        return ops.slice(x, ranges=self.ranges(x.shape))

    def draw_embeds(self, x):
        parts = [self.ranges(x.shape) for _ in range(self.rng.integers(1, 4))]
        embeds = [ops.embed(ops.slice(x, ranges=ranges), ranges=ranges, shape=x.shape) for ranges in parts]
        return sum(embeds[1:], embeds[0])

    def draw_put_slice(self, x):
        ranges = self.ranges(x.shape)
        return ops.put_slice(x, ops.astype(self.shaped(tuple(map(len, ranges))), dtype=x.dtype), ranges=ranges)

    def draw_concatenate(self, x):
        axis = int(self.rng.integers(x.ndim))
        return ops.concatenate(x, self.shaped((*x.shape[:axis], self.size(), *x.shape[axis + 1 :])), x, axis=axis)

    def draw_windows(self, x):
        size = tuple(int(self.rng.integers(1, min(n, 3) + 1)) for n in x.shape[-self.pick([1, 2]) :])
        params = {"size": size, "stride": tuple(self.pick([1, 2, width]) for width in size)}
        windows = ops.windows(x, **params)
        return windows if self.rng.random() < 0.6 else ops.overlap_add(windows * windows, shape=x.shape, **params)

    def draw_gather(self, x):
        indices = self.indices(x.shape)
        picked = ops.gather(x, *indices)
        return self.pick([picked, ops.scatter_add(picked, *indices, shape=x.shape)])

    def draw_put(self, x):
        indices = self.indices(x.shape)
        return ops.put(x, ops.astype(self.shaped(indices[0].shape + x.shape[len(indices) :]), dtype=x.dtype), *indices)

    def draw_matmul(self, x):
        batch = tuple(self.pick([size, 1]) for size in x.shape[self.rng.integers(x.ndim - 1) : -2])
        return x @ self.shaped((*batch, x.shape[-1], self.size()))

    def draw_contract(self, x):
        roles = [self.pick(["row", "row", "summed", "summed", "batch"]) for _ in x.shape]
        sizes = x.shape + self.shape(self.rng.integers(3))
        roles += ["column"] * (len(sizes) - x.ndim)
        theirs, result = (
            tuple(label for label in self.rng.permutation(len(sizes)).tolist() if roles[label] != absent)
            for absent in ("row", "summed")
        )
        if max(math.prod(sizes[label] for label in labels) for labels in (theirs, result)) > 20 * self.largest:
            return x
        other = self.shaped(tuple(sizes[label] for label in theirs))
        return ops.contract(x, other, labels=(tuple(range(x.ndim)), theirs, result))

    def draw_in_numpy(self, x):
        return ops.astype(ops.astype(ops.sign(x), dtype=np.dtype(np.float16)).T, dtype=np.dtype(self.dtype))

    def grow(self, count):
        draws = [getattr(self, name) for name in dir(self) if name.startswith("draw_")]
        while count:
            try:
                y = self.pick(draws)(self.pick(self.made[-3:] if self.rng.random() < 0.8 else self.made))
            except (ValueError, TypeError, IndexError):  # NumPy refuses this draw
                continue
            if y.array.size > 4 * self.largest or y.ndim > 6:
                continue
            if np.abs(y.array[np.isfinite(y.array)].astype(float)).max(initial=0) < 300:
                self.made.append(y)
                count -= 1

    def sketch(self):
        self.made.append(self.new(self.shape(self.rng.integers(5))))
        self.grow(self.rng.integers(2, 14))
        outputs = [self.made[-1]] + [self.pick(self.made + self.inputs) for _ in range(self.rng.integers(4))]
        overwrites = {}
        for at, x in enumerate(self.inputs):
            fits = [y for y in self.made + self.inputs if (y.shape, y.dtype) == (x.shape, x.dtype)]
            if self.rng.random() < 0.4:
                overwrites[len(outputs)] = at
                outputs.append(self.pick(fits))
        return Sketch(self.inputs, outputs, overwrites)

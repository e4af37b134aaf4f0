"""Transposition in registers, for copies between layouts and for packing the factors of a product."""

from __future__ import annotations

from functools import cache

from tinygrad_nn.compiler.native.ir import BITS, Function, Operand, Pointer, Register
from tinygrad_nn.compiler.native.kernel import Kernel
from tinygrad_nn.compiler.native.target import Target
from tinygrad_nn.compiler.plan.steps import Transpose

STRIP = 32  # rows at a time, so that the lines which they read stay in the cache


def transpose(
    kernel: Kernel, source: Pointer, source_stride: int, target: Pointer, target_stride: int, shape: tuple[Operand, ...]
) -> None:
    """`target[column * target_stride + row] = source[row * source_stride + column]`, over (rows, columns)."""
    helper = _transposer(source.element, kernel.target.machine.vector_bytes * 8 // BITS[source.element])
    numbers = [kernel.word(number) for number in (source_stride, target_stride, *shape)]
    kernel.call(kernel.include(f"transpose.{source.element}", helper), [source.address, target.address, *numbers])


@cache
def _transposer(element: str, lanes: int) -> Function:
    function = Function(["ptr", "ptr", "i64", "i64", "i64", "i64"])
    source, target = (Pointer(address, element) for address in function.parameters[:2])
    source_stride, target_stride, rows, columns = function.parameters[2:]
    group = 128 // BITS[element]
    fits = (rows >= lanes) & (columns >= group)
    with function.when(fits):
        for row in function.range(0, rows, lanes):
            row = function.smaller(row, rows - lanes)  # the last block overlaps the one before it
            starts = [source + (row + at) * source_stride for at in range(lanes)]
            for column in function.range(0, columns, group):
                column = function.smaller(column, columns - group)
                for at, vector in enumerate(_columns([(start + column).load(group) for start in starts])):
                    (target + ((column + at) * target_stride + row)).store(vector)
    with function.when(~fits):
        for row in function.range(0, rows):
            for column in function.range(0, columns):
                (target + (column * target_stride + row)).store((source + (row * source_stride + column)).load())
    return function


def _columns(rows: list[Register]) -> list[Register]:
    """The columns of rows of 128 bits. Shuffles are cheap within 128 bits, so rows are first laid side by side."""
    group = rows[0].lanes
    vectors = []
    for first in range(group):
        parts = rows[first::group]
        while len(parts) > 1:
            parts = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        vectors.append(parts[0])
    lanes, half = len(rows), group // 2
    low = [lane // group * group + lane % group // 2 + lane % 2 * lanes for lane in range(lanes)]
    for _ in range(group.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [a.shuffle([pick + shift for pick in low], b) for a, b in pairs for shift in (0, half)]
    return vectors


def sum_each(vectors: list[Register]) -> Register:
    """128 bits that hold the sum of each vector's lanes. Transposing as it adds takes few shuffles, and cheap ones."""
    lanes, group = vectors[0].lanes, 128 // BITS[vectors[0].element]
    pairs = [2 * (lane % group) for lane in range(lanes)]
    evens = [lane // group * group + pair % group + pair // group * lanes for lane, pair in enumerate(pairs)]
    for _ in range(group.bit_length() - 1):
        neighbours = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [a.shuffle(evens, b) + a.shuffle([pick + 1 for pick in evens], b) for a, b in neighbours]
    (total,) = vectors
    while total.lanes > group:
        low, high = total.halves()
        total = low + high
    return total


class TransposeKernel(Kernel):
    def __init__(self, step: Transpose, target: Target) -> None:
        super().__init__(step.reads + step.writes, target)
        self.step = step
        self._nest(0, *self.pointers)

    def _bounds(self, axis: int) -> tuple[Operand, Operand]:
        return (self.start, self.stop) if axis == self.step.split else (0, self.step.shape[axis])

    def _nest(self, axis: int, source: Pointer, target: Pointer) -> None:
        reading, writing = self.step.reads[0].strides, self.step.writes[0].strides
        start, stop = self._bounds(axis)
        if axis < len(self.step.shape) - 2:
            for index in self.range(start, stop):
                self._nest(axis + 1, source + index * reading[axis], target + index * writing[axis])
            return
        first, last = self._bounds(axis + 1)
        for column in self.range(first, last, 2 * STRIP):
            for row in self.range(start, stop, STRIP):
                shape = (self.smaller(stop - row, STRIP), self.smaller(last - column, 2 * STRIP))
                corner = source + (row * reading[-2] + column), target + (column * writing[-1] + row)
                transpose(self, corner[0], reading[-2], corner[1], writing[-1], shape)

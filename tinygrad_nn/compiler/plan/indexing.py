"""Affine index maps, the one form that every view takes.

An index has a row for each axis of the array that is viewed. The row `(offset, c0, c1, ...)` says that the view's
element `(i0, i1, ...)` lies at `offset + c0*i0 + c1*i1 + ...` along that axis.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

Shape = tuple[int, ...]
Index = tuple[tuple[int, ...], ...]


def row(rank: int, coefficients: dict[int, int], offset: int = 0) -> tuple[int, ...]:
    """One row of an index into a view of `rank` axes."""
    return (offset, *(coefficients.get(axis, 0) for axis in range(rank)))


def following(axes: Iterable[int | None], rank: int) -> Index:
    """The index under which each axis of the array follows the given axis of the view, or stays at 0 for None."""
    return tuple(row(rank, {} if axis is None else {axis: 1}) for axis in axes)


@cache
def identity(rank: int) -> Index:
    """The index of an array's view of itself."""
    return following(range(rank), rank)


def sliced(ranges: Sequence[range]) -> Index:
    """The index of a slice."""
    return tuple(row(len(ranges), {axis: span.step}, span.start) for axis, span in enumerate(ranges))


def windowed(rank: int, stride: Sequence[int]) -> Index:
    """The index of sliding windows over the last axes of an array of `rank` axes."""
    count = len(stride)
    leading = following(range(rank - count), rank + count)
    return leading + tuple(row(rank + count, {a: step, a + count: 1}) for a, step in enumerate(stride, rank - count))


@lru_cache(maxsize=4096)
def compose(outer: Index, inner: Index, rank: int) -> Index:
    """The index of a view (`inner`, of `rank` axes) of a view (`outer`)."""
    rows = []
    for offset, *coefficients in outer:
        total = [offset] + [0] * rank
        for coefficient, line in zip(coefficients, inner, strict=True):
            if coefficient:
                total = [mine + coefficient * theirs for mine, theirs in zip(total, line, strict=True)]
        rows.append(tuple(total))
    return tuple(rows)


def moves(index: Index, axis: int) -> bool:
    """Whether a step along the view's `axis` reaches another element."""
    return any(line[axis + 1] for line in index)


def locate(index: Index, strides: Sequence[int], rank: int) -> tuple[int, Shape]:
    """The offset and strides of a view of an array that has `strides`."""
    offset, *steps = compose(((0, *strides),), index, rank)[0]
    return offset, tuple(steps)


def dense_strides(shape: Shape, order: Sequence[int]) -> Shape:
    """The strides of a gapless array whose axes lie in `order`, outermost first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)

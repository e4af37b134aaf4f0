"""The kernel of `contract`: any product of two arrays as a product of stacked matrices, with few and quick copies.

Axes that are merged into the rows or columns of a matrix keep the order that they have in the larger operand's memory.
"""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from tinygrad_nn.ops.memory import SMALLEST_INNER_BATCH, laid_out, memory_order
from tinygrad_nn.ops.op import Array, Shape

Labels = tuple[Shape, Shape, Shape]
BYTES_AT_ONCE = 3 << 20  # of windows, so that their copy is still in the cache when BLAS reads it


def contracted(a: Array, b: Array, labels: Labels) -> Array:
    if b.size > a.size:
        a, b, labels = b, a, (labels[1], labels[0], labels[2])
    order, are_windows = memory_order(a), a.ndim > 3 and not a.flags.forc and _overlaps(a)
    label, *plan = _plan(a.shape, b.shape, labels, order)
    if not are_windows or a.nbytes < 2 * BYTES_AT_ONCE or label is None:
        return _product(a, b, are_windows, *plan)
    in_a, in_b, in_result = [(slice(None),) * own.index(label) if label in own else None for own in labels]
    length, result = a.shape[labels[0].index(label)], None
    step = max(1, length * BYTES_AT_ONCE // a.nbytes)
    for start in range(0, length, step):
        block = (slice(start, start + step),)
        x, y = a[in_a + block], b if in_b is None else b[in_b + block]  # type: ignore[operator]
        part = _product(x, y, True, *_plan(x.shape, y.shape, labels, order)[1:])
        if in_result is None:
            result = part if result is None else result + part
            continue
        if result is None:
            axis = len(in_result)
            result = np.empty_like(part, shape=(*part.shape[:axis], length, *part.shape[axis + 1 :]))
        result[in_result + block] = part
    return result


@lru_cache(maxsize=1024)
def _plan(a: Shape, b: Shape, labels: Labels, order_of_a: Shape) -> tuple[Any, ...]:
    """The label along which to split a large `a`, and then the arguments of `_product`."""
    in_a, in_b, in_result = labels
    sizes, by_memory = dict(zip(in_a + in_b, a + b, strict=True)), [in_a[axis] for axis in order_of_a]

    def size(group: list[int]) -> int:
        return math.prod([sizes[label] for label in group])

    shared = [label for label in by_memory if label in in_b and label in in_result]
    summed = [label for label in by_memory if label not in in_result]
    of_a, of_b = [label for label in by_memory if label not in in_b], [label for label in in_b if label not in in_a]
    sides = [label in in_a for label in in_result if label not in shared]
    are_windows = sum(one != other for one, other in pairwise(sides)) >= 3  # the gradient of an image's, say
    if are_windows and (batch := in_result[0]) in of_a and sizes[batch] >= SMALLEST_INNER_BATCH:
        of_a = [label for label in in_result[1:] if label in of_a] + [batch]
    is_a_inner = are_windows or not sides or sides[-1]  # whether the axes of `a` lie innermost in the result

    def as_matrices(own: Shape, rows: list[int], columns: list[int], is_swapped: bool) -> tuple[Shape, Shape, bool]:
        groups = [shared, columns, rows] if is_swapped else [shared, rows, columns]
        return tuple(own.index(label) for group in groups for label in group), tuple(map(size, groups)), is_swapped

    # Of the two groups that end in an innermost axis, as the places and the offsets of windows do, take the longer.
    long = [label for label in by_memory if sizes[label] > 1]
    tied = len(in_a) > 3 and of_a and summed and {of_a[-1], summed[-1]} == set(long[-2:])
    is_sum_inner = sizes[summed[-1]] > sizes[of_a[-1]] if tied else bool(long) and long[-1] in summed
    how_a = as_matrices(in_a, summed, of_a, is_sum_inner)
    how_b = as_matrices(in_b, of_b, summed, bool(in_b) and in_b[-1] in of_b and size(of_b) > size(summed))
    order = shared + (of_b + of_a if is_a_inner else of_a + of_b)
    back = tuple(sizes[label] for label in order), tuple(order.index(label) for label in in_result)
    outer = [label for label in shared + max(of_a, summed, key=size) if sizes[label] > 1]
    return outer[0] if outer else None, how_a, how_b, is_a_inner, *back


def _overlaps(x: Array) -> bool:
    """Whether it has more elements than memory, as windows do."""
    reach = sum([abs(stride) * (n - 1) for stride, n in zip(x.strides, x.shape, strict=True)])
    strides = [stride for stride, n in zip(x.strides, x.shape, strict=True) if n > 1]
    return reach + x.itemsize < x.nbytes or len(set(strides)) < len(strides)


def _stack(x: Array, must_copy: bool, axes: Shape, shape: Shape, is_swapped: bool) -> Array:
    matrices = (laid_out(x, axes) if must_copy else x).transpose(axes).reshape(shape)
    return matrices.mT if is_swapped else matrices


def _product(
    a: Array, b: Array, are_windows: bool, how_a: Any, how_b: Any, is_a_inner: bool, shape: Shape, axes: Shape
) -> Array:
    a, b = _stack(a, are_windows, *how_a), _stack(b, False, *how_b)
    left, right = (b, a) if is_a_inner else (a.mT, b.mT)
    product = left * right if left.shape[-1] == 1 else left @ right  # BLAS is slow at summing one term
    return product.reshape(shape).transpose(axes)

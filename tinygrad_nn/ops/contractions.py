"""Sums of products: the matrix product, and its general form for any two arrays."""

from __future__ import annotations

import math
import operator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from tinygrad_nn.ops.families import align_batches, contraction
from tinygrad_nn.ops.memory import copy_rows
from tinygrad_nn.ops.op import Array, Shape
from tinygrad_nn.ops.reductions import any as any_of
from tinygrad_nn.ops.reductions import unbroadcast

Labels = tuple[Shape, Shape, Shape]


def _matmul_shape(a: Shape, b: Shape) -> Shape:
    return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])


def _matmul_batch(*operands: Array) -> Array:
    return matmul(*align_batches(operands))


def _matmul_used(kept: Array, a: Shape, b: Shape) -> list[Array]:
    return [unbroadcast(kept, shape, any_of) for shape in ((*a[:-1], 1), (*b[:-2], 1, b[-1]))]


@contraction(operator.matmul, shape=_matmul_shape, batch=_matmul_batch, used=_matmul_used, symbol="@")
def matmul(g: Array, y: Array, a: Array, b: Array) -> Any:
    """Both operands have two axes or more."""
    if b.flags.f_contiguous if isinstance(b, np.ndarray) else b._is_transpose():
        return lambda: matmul(g, b.mT), lambda: matmul(g.mT, a).mT  # in x @ W.T, this lays the gradient out as W is
    return lambda: matmul(g, b.mT), lambda: matmul(a.mT, g)


@lru_cache(maxsize=1024)
def _as_matmul(a: Shape, b: Shape, labels: Labels) -> tuple[Any, ...]:
    """How to transpose and reshape each operand into a stack of matrices, and then their product back."""
    in_a, in_b, in_result = labels
    sizes = dict(zip(in_a + in_b, a + b, strict=True))
    shared = [label for label in in_a if label in in_b and label in in_result]
    summed = [label for label in in_a if label not in in_result]
    rows, columns = [label for label in in_a if label not in in_b], [label for label in in_b if label not in in_a]

    def as_matrices(own: Shape, first: list[int], second: list[int]) -> tuple[Shape, Shape, bool]:
        # Merging the axes of windows copies them, which is quicker if the innermost one is long.
        are_merged = len(first) > 1 and len(second) > 1 and second[-1] == own[-1]
        is_swapped = are_merged and sizes[first[-1]] > sizes[second[-1]]
        groups = [shared, second, first] if is_swapped else [shared, first, second]
        axes = tuple(own.index(label) for group in groups for label in group)
        return axes, tuple(math.prod([sizes[label] for label in group]) for group in groups), is_swapped

    order = shared + rows + columns
    back = tuple(sizes[label] for label in order), tuple(order.index(label) for label in in_result)
    return as_matrices(in_a, rows, summed), as_matrices(in_b, summed, columns), *back


def _overlaps(x: Array) -> bool:
    strides = [stride for stride, n in zip(x.strides, x.shape, strict=True) if n > 1]
    return len(set(strides)) < len(strides)


def _stack(x: Array, axes: Shape, shape: Shape, is_swapped: bool) -> Array:
    moved = x.transpose(axes)
    if x.ndim > 4 and not x.flags.forc and _overlaps(x):  # windows, which no reshape can leave where they are
        copy_rows(copy := np.empty(moved.shape, x.dtype), moved)
        moved = copy
    matrices = moved.reshape(shape)
    return matrices.mT if is_swapped else matrices


@lru_cache(maxsize=1024)
def _is_better_swapped(a: Shape, b: Shape, labels: Labels) -> bool:
    """Whether the axes of `a` should lie innermost in the result's memory. NumPy is slow on short or mixed runs."""
    in_a, in_b, in_result = labels
    sides = [label in in_a for label in in_result if (label in in_a) != (label in in_b)]
    if sum(one != other for one, other in pairwise(sides)) < 3:  # the result can lie in order, or nearly
        return bool(in_result) and in_result[-1] not in in_b
    return math.prod(a) > math.prod(b)  # as for the gradient of an image's windows


def _contract(a: Array, b: Array, labels: Labels) -> Array:
    in_a, in_b, in_result = labels
    if _is_better_swapped(a.shape, b.shape, labels):
        a, b, labels = b, a, (in_b, in_a, in_result)
    how_a, how_b, shape, axes = _as_matmul(a.shape, b.shape, labels)
    a, b = _stack(a, *how_a), _stack(b, *how_b)
    product = np.einsum("sik,skj->sij", a, b) if a.shape[-1] == 1 else a @ b  # BLAS is slow at summing one term
    return product.reshape(shape).transpose(axes)


def _contract_shape(a: Shape, b: Shape, labels: Labels) -> Shape:
    sizes = dict(zip(labels[0] + labels[1], a + b, strict=True))
    return tuple(sizes[label] for label in labels[2])


def _contract_batch(a: Array, b: Array, labels: Labels) -> Array:
    in_a, in_b, in_result = labels
    batch = (max(in_a + in_b, default=0) + 1,)
    if len(a) == len(b):
        return contract(a, b, labels=(batch + in_a, batch + in_b, batch + in_result))
    if len(a) == 1:
        return contract(a[0], b, labels=(in_a, batch + in_b, batch + in_result))
    return contract(a, b[0], labels=(batch + in_a, in_b, batch + in_result))


def _contract_used(kept: Array, a: Shape, b: Shape, labels: Labels) -> list[Array]:
    def along(own: Shape, shape: Shape) -> Array:
        folded = kept.any(tuple(i for i, label in enumerate(labels[2]) if label not in own))
        left = [label for label in labels[2] if label in own]
        folded = folded.transpose([left.index(label) for label in own if label in left])
        return folded.reshape([n if label in left else 1 for label, n in zip(own, shape, strict=True)])

    return [along(labels[0], a), along(labels[1], b)]


@contraction(_contract, shape=_contract_shape, batch=_contract_batch, used=_contract_used, symbol="Σ×")
def contract(g: Array, y: Array, a: Array, b: Array, labels: Labels) -> Any:
    """`einsum` of two operands. `labels` numbers the axes of `a`, `b` and the result.

    No label repeats within one array, each is in at least two of the three, and equal labels have equal sizes.
    """
    in_a, in_b, in_result = labels
    return (
        lambda: contract(g, b, labels=(in_result, in_b, in_a)),
        lambda: contract(a, g, labels=(in_a, in_result, in_b)),
    )

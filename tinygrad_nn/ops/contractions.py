"""Sums of products: the matrix product, and its general form for any two arrays."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tinygrad_nn.ops.families import align_batches, contraction
from tinygrad_nn.ops.matrices import Labels, contracted
from tinygrad_nn.ops.op import Array, Shape
from tinygrad_nn.ops.reductions import any as any_of
from tinygrad_nn.ops.reductions import unbroadcast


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


@contraction(contracted, shape=_contract_shape, batch=_contract_batch, used=_contract_used, symbol="Σ×")
def contract(g: Array, y: Array, a: Array, b: Array, labels: Labels) -> Any:
    """`einsum` of two operands. `labels` numbers the axes of `a`, `b` and the result.

    No label repeats within one array, each is in at least two of the three, and equal labels have equal sizes.
    """
    in_a, in_b, in_result = labels
    return (
        lambda: contract(g, b, labels=(in_result, in_b, in_a)),
        lambda: contract(a, g, labels=(in_a, in_result, in_b)),
    )

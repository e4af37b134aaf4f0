"""Running sums and products, and the whole product. No rule divides, so zeros among the factors do no harm."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.ops.families import reduction, reshaping, zero_unused
from tinygrad_nn.ops.op import Array, Op, Params, Pulled, Shape, as_tuple


def _cumsum_batch(x: Array, axis: int) -> Array:
    return cumsum(x, axis=axis + 1)


@reshaping(lambda x, axis: np.add.accumulate(x, axis), batch=_cumsum_batch)
def cumsum(g: Array, y: Array, x: Array, axis: int) -> Any:
    return np.flip(cumsum(np.flip(g, axis), axis=axis), axis)


def _delayed(x: Array, first: float) -> Array:
    """`x` moved one place along its last axis, with `first` in the gap."""
    return np.concatenate([np.full((*x.shape[:-1], 1), first, x.dtype), x], -1)[..., :-1]


def _recurrence(factor: Array, term: Array) -> Array:
    """The solution of `s[i] = factor[i] * s[i - 1] + term[i]` along the last axis, by solving for every other `i`."""
    length = term.shape[-1]
    if length <= 1:
        return term
    if length % 2:
        factor, term = [np.concatenate([x, np.zeros_like(x[..., :1])], -1) for x in (factor, term)]
    odd = _recurrence(factor[..., 1::2] * factor[..., ::2], factor[..., 1::2] * term[..., ::2] + term[..., 1::2])
    even = factor[..., ::2] * _delayed(odd, 0) + term[..., ::2]
    return np.stack([even, odd], -1).reshape(term.shape)[..., :length]


class _RunningProduct(Op):
    def batch(self, operands: Sequence[Array], params: Params) -> Array:
        return self(*operands)

    def pull_kept(self, g: Array, y: Array, operands: Sequence[Array], params: Params, kept: Array) -> Pulled:
        used = np.cumsum(kept[..., ::-1], -1)[..., ::-1] > 0  # up to the last product that is kept
        _, gradient = self.pull(g, y, [np.where(used, operands[0], 1)], params)
        return None, zero_unused(as_tuple(gradient)[0], used), [used]


@_RunningProduct.declare(lambda x: np.multiply.accumulate(x, -1, x.dtype), shape=lambda x: x, holomorphic=True)
def cumprod(g: Array, y: Array, x: Array) -> Any:
    """Along the last axis."""
    from_later = _recurrence(_delayed(x[..., ::-1], 0), g[..., ::-1])[..., ::-1]
    return _delayed(y, 1) * from_later


def product_of_others(x: Array) -> Array:
    """For each element, the product of all the others along the last axis."""
    return cumprod(_delayed(x, 1)) * cumprod(_delayed(x[..., ::-1], 1))[..., ::-1]


@reduction(np.multiply.reduce, symbol="Π")
def prod(y: Array, x: Array, axis: Shape) -> Any:
    kept = x.ndim - len(axis)
    moved = np.moveaxis(x, axis, range(kept, x.ndim))
    rows = moved.reshape((*moved.shape[:kept], math.prod(moved.shape[kept:])))
    return np.moveaxis(product_of_others(rows).reshape(moved.shape), range(kept, x.ndim), axis)

"""Ops that fold axes away. `axis` is a sorted tuple (one int for argmax and argmin), and `keepdims` is always given."""

from __future__ import annotations

import math

import numpy as np

from tinygrad_nn.ops.families import Reduction, composite, reduction
from tinygrad_nn.ops.op import Array, Shape


@reduction(np.add.reduce, symbol="Σ")
def sum(y: Array, x: Array, axis: Shape) -> Array:
    return 1


def _split_among(winners: Array, axis: Shape, like: Array) -> Array:
    shares = winners.astype(like.dtype)
    return shares / sum(shares, axis=axis, keepdims=True)


@reduction(np.maximum.reduce, selects=True)
def max(y: Array, x: Array, axis: Shape) -> Array:
    return _split_among(x == y, axis, y)


@reduction(np.minimum.reduce, selects=True)
def min(y: Array, x: Array, axis: Shape) -> Array:
    return _split_among(x == y, axis, y)


@composite
def mean(x: Array, axis: Shape, keepdims: bool) -> Array:
    count = float(math.prod([x.shape[i] for i in axis]))
    if x.dtype.kind != "f":  # whole numbers could wrap around when summed, and float16 could overflow
        x = x.astype(np.float64)
    elif x.dtype == np.float16:
        return (sum(x.astype(np.float32), axis=axis, keepdims=keepdims) / count).astype(np.float16)
    return sum(x, axis=axis, keepdims=keepdims) / count


any = Reduction("any", np.any)
all = Reduction("all", np.all)
argmax = Reduction("argmax", np.argmax)
argmin = Reduction("argmin", np.argmin)


def unbroadcast(g: Array, shape: Shape, fold: Reduction = sum) -> Array:
    """Undo broadcasting: fold `g` over the axes along which an operand of this shape was repeated."""
    added = g.ndim - len(shape)
    if added:
        g = fold(g, axis=tuple(range(added)), keepdims=False)
    if g.shape != shape:
        g = fold(g, axis=tuple([i for i, n in enumerate(shape) if n != g.shape[i]]), keepdims=True)
    return g

"""Ops that fold axes away. `axis` is a sorted tuple (one int for argmax and argmin), and `keepdims` is always given."""

from __future__ import annotations

import builtins
import functools
import math
from typing import Any

import numpy as np

from tinygrad_nn.ops.cones import ReducingCone, direction
from tinygrad_nn.ops.families import Reduction, composite, kept_shape, reduction
from tinygrad_nn.ops.memory import memory_order
from tinygrad_nn.ops.op import Array, Shape, conj
from tinygrad_nn.ops.ties import ReducingExtreme

NARROW, MANY_ROWS, ROWS_AT_ONCE = 32, 64, 32
FEW_TERMS, MANY_ELEMENTS = 16, 4096
BLOCK = 128  # terms that BLAS may add up, as NumPy's pairwise sum does, before accuracy suffers


def _is_tall(x: Array, axis: Shape) -> bool:
    """Whether one axis of a tall, narrow matrix is folded. NumPy then starts a loop for each row, which is slow."""
    return x.ndim == 2 and len(axis) == 1 and 1 < x.shape[1] <= NARROW and len(x) >= MANY_ROWS


def _has_short_runs(x: Array, axis: Shape) -> bool:
    """Whether a few neighbours in memory are folded, as in pooling. NumPy then starts a loop for every few elements."""
    return (
        x.ndim > 2
        and x.size > MANY_ELEMENTS
        and 1 < math.prod([x.shape[i] for i in axis]) <= FEW_TERMS
        and builtins.any(x.strides[i] == x.itemsize and x.shape[i] > 1 for i in axis)
    )


def _as_rows(x: Array, axis: Shape) -> Array | None:
    """A large array as a matrix with a row for each result, if the folded axes are those innermost in its memory."""
    if x.size <= 4 * MANY_ELEMENTS or x.dtype.char not in "fd":
        return None
    moved = x.transpose([i for i in range(x.ndim) if i not in axis] + [i for i in memory_order(x) if i in axis])
    return moved.reshape(-1, math.prod([x.shape[i] for i in axis])) if moved.flags.c_contiguous else None


def _as_result(results: Array, x: Array, axis: Shape, keepdims: Any) -> Array:
    results = results.reshape(kept_shape(x.shape, axis))
    return results if keepdims else results.squeeze(axis)[()]


def _sum(x: Array, axis: Shape, keepdims: Any) -> Array:
    if _has_short_runs(x, axis) and x.dtype.char in "fd":
        for i in axis:
            x = functools.reduce(np.add, np.split(x, x.shape[i], i))
        return x if keepdims else x.squeeze(axis)
    if (rows := _as_rows(x, axis)) is not None:
        width = rows.shape[1] if rows.shape[1] <= BLOCK else math.gcd(rows.shape[1], BLOCK)
        if width > NARROW:
            blocks = rows.reshape(-1, width) @ np.ones(width, x.dtype)
            return _as_result(np.add.reduce(blocks.reshape(len(rows), -1), 1), x, axis, keepdims)
    if not (_is_tall(x, axis) and x.dtype.char in "fd" and x.flags.c_contiguous and (axis[0] or len(x) > 500)):
        return np.add.reduce(x, axis, keepdims=keepdims)
    if axis[0]:
        return x @ np.ones((x.shape[1], 1) if keepdims else x.shape[1], x.dtype)
    whole = len(x) - len(x) % ROWS_AT_ONCE  # many rows side by side are one long row, and also round less
    partial = np.add.reduce(x[:whole].reshape(-1, ROWS_AT_ONCE * x.shape[1])).reshape(ROWS_AT_ONCE, -1)
    partial[: len(x) - whole] += x[whole:]
    return np.add.reduce(partial, keepdims=keepdims)


def _max(x: Array, axis: Shape, keepdims: Any) -> Array:
    if _is_tall(x, axis) and axis[0]:
        return np.maximum.reduce(x.T.copy(), 0, keepdims=keepdims).T
    if (rows := _as_rows(x, axis)) is not None and rows.shape[1] <= BLOCK:
        return _as_result(np.maximum.reduceat(rows.reshape(-1), np.arange(0, x.size, rows.shape[1])), x, axis, keepdims)
    return np.maximum.reduce(x, axis, keepdims=keepdims)


@reduction(_sum, symbol="Σ")
def sum(y: Array, x: Array, axis: Shape) -> Array:
    return 1


def _shares(extreme: Reduction, x: Array, axis: Shape) -> Array:
    """An equal share for each winner. They are found afresh: `x` may have been recomputed, and rounded otherwise."""
    shares = (x == extreme(x, axis=axis, keepdims=True)).astype(x.dtype)
    return shares / sum(shares, axis=axis, keepdims=True)


@ReducingExtreme.declare(_max, selects=True)
def max(y: Array, x: Array, axis: Shape) -> Array:
    return _shares(max, x, axis)


@ReducingExtreme.declare(np.minimum.reduce, selects=True)
def min(y: Array, x: Array, axis: Shape) -> Array:
    return _shares(min, x, axis)


def _euclidean_norm(x: Array, axis: Shape, keepdims: Any) -> Array:
    if x.dtype == np.float16:  # its squares could overflow
        return _euclidean_norm(x.astype(np.float32), axis, keepdims).astype(np.float16)
    return np.sqrt(_sum(x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x, axis, keepdims))


@ReducingCone.declare(_euclidean_norm, symbol="norm")
def euclidean_norm(y: Array, x: Array, axis: Shape) -> Array:
    return direction(conj(x), y + 0 * y)  # a length that has overflowed gives NaN, and not slopes of 0


@composite
def mean(x: Array, axis: Shape, keepdims: bool) -> Array:
    count = float(math.prod([x.shape[i] for i in axis]))
    if x.dtype.kind not in "fc":  # whole numbers could wrap around when summed, and float16 could overflow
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

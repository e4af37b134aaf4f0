"""Reductions, with NumPy's arguments."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tinygrad_nn.ops import reductions
from tinygrad_nn.ops.numpy_api.arguments import as_axes
from tinygrad_nn.ops.op import Array, Function, Op, implements


def _accumulating(op: Op) -> Function:
    def reduce(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
        return op(a if dtype is None else a.astype(dtype), axis=as_axes(axis, a.ndim), keepdims=bool(keepdims))

    return reduce


def _choosing(op: Op) -> Function:
    def reduce(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
        return op(a, axis=as_axes(axis, a.ndim), keepdims=bool(keepdims))

    return reduce


def _locating(op: Op) -> Function:
    def locate(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
        if axis is not None and a.ndim:
            return op(a, axis=normalize_axis_index(axis, a.ndim), keepdims=bool(keepdims))
        position = op(a.reshape(-1), axis=0, keepdims=False)
        return position.reshape((1,) * a.ndim) if keepdims else position

    return locate


implements(np.sum)(_accumulating(reductions.sum))
implements(np.mean)(_accumulating(reductions.mean))
implements(np.max, np.amax)(_choosing(reductions.max))
implements(np.min, np.amin)(_choosing(reductions.min))
implements(np.any)(_choosing(reductions.any))
implements(np.all)(_choosing(reductions.all))
implements(np.argmax)(_locating(reductions.argmax))
implements(np.argmin)(_locating(reductions.argmin))

"""`np.add.reduce`, `np.maximum.accumulate`, `np.subtract.outer` and their kin, for any supported ufunc."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from tinygrad_nn.ops.families import composite
from tinygrad_nn.ops.numpy_api.arguments import along, as_axes, as_float, as_operands, part
from tinygrad_nn.ops.op import Array, Function, Shape, implements, name_of


@composite
def log_of_summed_exps(x: Array, axis: Shape, keepdims: bool) -> Array:
    if not x.size:
        return np.sum(x, axis, keepdims=keepdims) - np.inf
    peak = np.max(x, axis, keepdims=True)
    is_finite = np.isfinite(peak)
    shift = np.where(is_finite, np.rint(peak), 0)  # rounded, as it needs no gradient
    total = np.sum(np.exp(np.where(is_finite, x - shift, 0)), axis, keepdims=True)
    result = np.where(is_finite, np.log(total) + shift, np.rint(peak))
    return result if keepdims else result.squeeze(axis)


_REDUCTIONS: dict[np.ufunc, Function] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_and: np.all,
    np.logical_or: np.any,
    np.logaddexp: lambda x, axis, keepdims: log_of_summed_exps(as_float(x), axis=axis, keepdims=keepdims),
}
_ASSOCIATIVE = (np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.logaddexp2, np.hypot)


@implements(np.ufunc.reduce)
def reduce(ufunc: np.ufunc, array: Array, axis: Any = 0, dtype: Any = None, *, keepdims: bool = False) -> Array:
    x, axes = array if dtype is None else array.astype(dtype), as_axes(axis, array.ndim)
    if ufunc in _REDUCTIONS:
        return _REDUCTIONS[ufunc](x, axes, keepdims=bool(keepdims))
    if len(axes) > 1 and ufunc not in _ASSOCIATIVE:
        raise ValueError(f"{name_of(ufunc)}.reduce of a Value takes one axis. Reduce them one after another.")
    for i in reversed(axes):
        x = functools.reduce(ufunc, np.moveaxis(x, i, 0), *[] if ufunc.identity is None else [ufunc.identity])
    return np.copy(np.expand_dims(x, axes) if keepdims else x)


@implements(np.ufunc.accumulate)
def accumulate(ufunc: np.ufunc, array: Array, axis: int = 0, dtype: Any = None) -> Array:
    x, axis = along(array if dtype is None else array.astype(dtype), axis)
    if ufunc in (np.add, np.multiply):
        return np.cumsum(x, axis) if ufunc is np.add else np.cumprod(x, axis)
    if ufunc not in _ASSOCIATIVE:
        return np.stack(list(itertools.accumulate(np.moveaxis(x, axis, 0), ufunc)), axis)
    reach = 1
    while reach < x.shape[axis]:  # each round doubles the stretch that an element has taken in
        x = np.concatenate([part(x, axis, 0, reach), ufunc(part(x, axis, 0, -reach), part(x, axis, reach))], axis)
        reach *= 2
    return x.copy()


@implements(np.ufunc.outer)
def outer(ufunc: np.ufunc, A: Any, B: Any) -> Array:
    a, b = as_operands(A, B)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)

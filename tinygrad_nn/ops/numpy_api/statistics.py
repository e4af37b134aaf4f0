"""Reductions and statistics, with NumPy's arguments."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinygrad_nn.ops import checking, cumulative, reductions
from tinygrad_nn.ops.families import composite, kept_shape
from tinygrad_nn.ops.numpy_api.arguments import along, as_axes, as_float, as_operand
from tinygrad_nn.ops.op import Array, Function, Op, Shape, implements


def _accumulating(op: Op) -> Function:
    def reduce(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
        if dtype is not None:
            return reduce(a.astype(dtype), axis, keepdims=keepdims).astype(dtype, copy=False)
        return a._apply(op, (a,), {"axis": as_axes(axis, len(a.shape)), "keepdims": bool(keepdims)})

    return reduce


def _choosing(op: Op) -> Function:
    def reduce(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
        return a._apply(op, (a,), {"axis": as_axes(axis, len(a.shape)), "keepdims": bool(keepdims)})

    return reduce


def _locating(op: Op) -> Function:
    def locate(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
        if axis is not None and a.ndim:
            return op(a, axis=normalize_axis_index(axis, a.ndim), keepdims=bool(keepdims))
        position = op(a.reshape(-1), axis=0, keepdims=False)
        return position.reshape((1,) * a.ndim) if keepdims else position

    return locate


implements(np.sum)(_accumulating(reductions.sum))
implements(np.prod)(_accumulating(cumulative.prod))
implements(np.mean)(_accumulating(reductions.mean))
implements(np.max, np.amax)(_choosing(reductions.max))
implements(np.min, np.amin)(_choosing(reductions.min))
implements(np.any)(_choosing(reductions.any))
implements(np.all)(_choosing(reductions.all))
implements(np.argmax)(_locating(reductions.argmax))
implements(np.argmin)(_locating(reductions.argmin))


@implements(np.ptp)
def ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


@implements(np.cumsum)
def cumsum(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    x, axis = along(a if dtype is None else a.astype(dtype), axis)
    sums = cumulative.cumsum(x, axis=axis)
    return sums if dtype is None else sums.astype(dtype, copy=False)


@implements(np.cumprod)
def cumprod(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    x, axis = along(a.astype(np.cumprod(np.empty(0, a.dtype), dtype=dtype).dtype, copy=False), axis)
    return cumulative.cumprod(x) if axis == x.ndim - 1 else cumulative.cumprod(x.swapaxes(axis, -1)).swapaxes(axis, -1)


def root(x: Array, degree: float = 2) -> Array:
    """The root of a sum of powers. Where that is 0 it has a kink, and the slope is taken as 0, as it is for abs."""
    is_zero = x == 0
    positive = np.where(is_zero, 1, x)
    return np.where(is_zero, 0, np.sqrt(positive) if degree == 2 else positive ** (1 / degree))


@composite
def var(x: Array, axis: Shape, ddof: float, keepdims: bool) -> Array:
    deviations = x - x.mean(axis, keepdims=True)
    deviations = deviations - deviations.mean(axis, keepdims=True)  # the first mean's rounding error
    count = math.prod([x.shape[i] for i in axis])
    squares = (deviations**2).mean(axis, keepdims=keepdims)
    return squares * (count / (count - ddof) if count > ddof else math.inf) if ddof else squares


@composite
def std(x: Array, axis: Shape, ddof: float, keepdims: bool) -> Array:
    return root(var.kernel(x, axis, ddof, keepdims))


def _spread(op: Op) -> Function:
    def spread(
        a: Array, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False, correction: float = 0
    ) -> Array:
        x = as_float(a if dtype is None else a.astype(dtype))
        return op(x, axis=as_axes(axis, a.ndim), ddof=float(ddof or correction), keepdims=bool(keepdims))

    return spread


implements(np.var)(_spread(var))
implements(np.std)(_spread(std))


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    a = as_float(a)
    if weights is None:
        result = a.mean(axis, keepdims=keepdims)
        return (result, np.full_like(result, a.size / result.size)) if returned else result
    weights = as_operand(weights)
    if weights.shape != a.shape:
        axes = () if axis is None else normalize_axis_tuple(axis, a.ndim)
        if weights.shape != tuple(a.shape[i] for i in axes):
            raise ValueError(
                f"Weights of shape {weights.shape} don't fit an array of shape {a.shape} with axis={axis}. "
                "Give one weight for each element, or for each position along the axis."
            )
        weights = weights.transpose(np.argsort(axes)).reshape([n if i in axes else 1 for i, n in enumerate(a.shape)])
    total = weights.sum(axis, np.result_type(a.dtype, weights.dtype), keepdims=keepdims)
    result = (a * weights).sum(axis, keepdims=keepdims) / total
    return (result, np.broadcast_to(total, result.shape).copy()) if returned else result


@implements(np.quantile)
def quantile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Array:
    a, q = as_float(a), as_float(q)
    if method != "linear":
        raise ValueError(f"Quantiles of a Value are interpolated linearly, not by method={method!r}. Try np.sort.")
    q = checking.require(q, (q >= 0) & (q <= 1), message="A quantile lies from 0 to 1 (0 to 100%), but this is {}.")
    axes = as_axes(axis, a.ndim)
    moved = np.moveaxis(a, axes, range(len(axes)))
    count, rest = math.prod(moved.shape[: len(axes)]), moved.shape[len(axes) :]
    ordered = np.sort(moved.reshape((count, *rest)), 0) if count else np.full_like(a, np.nan, shape=(1, *rest))
    place = q * (len(ordered) - 1)
    below = np.floor(place).astype(np.intp)
    fraction = (place - below).astype(a.dtype).reshape(q.shape + (1,) * len(rest))
    low, high = np.take(ordered, below, 0), np.take(ordered, np.ceil(place).astype(np.intp), 0)
    is_infinite = np.isinf(low) & (high != -low)  # the result is then `low`, but the formula would give NaN
    result = low + fraction * (np.where(is_infinite, 0, high) - np.where(is_infinite, 0, low))
    result = np.where(np.isnan(ordered[-1]), ordered[-1], result)
    return result.reshape(q.shape + kept_shape(a.shape, axes)) if keepdims else result


@implements(np.percentile)
def percentile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Array:
    return quantile(a, as_operand(q) / 100, axis, method=method, keepdims=keepdims)


@implements(np.median)
def median(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return quantile(a, 0.5, axis, keepdims=keepdims)


@implements(np.cov)
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Array:
    tables = [as_float(x) for x in (m, y) if x is not None]
    rows = np.vstack([x if rowvar else x.T for x in tables])
    deviations = rows - rows.mean(1, keepdims=True)
    return (deviations @ deviations.T / max(rows.shape[1] - (not bias if ddof is None else ddof), 0)).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Array:
    covariance = cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    spreads = np.sqrt(np.diagonal(covariance))
    return covariance / spreads[:, None] / spreads

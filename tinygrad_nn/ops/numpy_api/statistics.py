"""Reductions and statistics, with NumPy's arguments."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinygrad_nn.ops import checking, complex_parts, cumulative, elementwise, reductions
from tinygrad_nn.ops.families import composite, kept_shape
from tinygrad_nn.ops.numpy_api.arguments import along, as_axes, as_float, as_operand
from tinygrad_nn.ops.op import Array, Function, Op, Shape, conj, implements, needs_gradient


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
    spread = a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)
    if not needs_gradient(spread):
        return spread
    # Where all are equal, this is the tip of a cone. Going through one keeps second derivatives from a silent 0.
    return np.where(spread == 0, abs(a - a.max(axis, keepdims=True)).max(axis, keepdims=keepdims), spread)


@implements(np.cumsum)
def cumsum(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    x, axis = along(a if dtype is None else a.astype(dtype), axis)
    sums = cumulative.cumsum(x, axis=axis)
    return sums if dtype is None else sums.astype(dtype, copy=False)


@implements(np.cumprod)
def cumprod(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    x, axis = along(a.astype(np.cumprod(np.empty(0, a.dtype), dtype=dtype).dtype, copy=False), axis)
    return cumulative.cumprod(x) if axis == x.ndim - 1 else cumulative.cumprod(x.swapaxes(axis, -1)).swapaxes(axis, -1)


def squared_size(x: Array) -> Array:
    """`abs(x) ** 2`, with no kink on the way."""
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x**2


def _deviations(x: Array, axis: Shape) -> Array:
    deviations = x - x.mean(axis, keepdims=True)
    return deviations - deviations.mean(axis, keepdims=True)  # the first mean's rounding error


@composite
def var(x: Array, axis: Shape, ddof: float, keepdims: bool) -> Array:
    count = math.prod([x.shape[i] for i in axis])
    squares = squared_size(_deviations(x, axis)).mean(axis, keepdims=keepdims)
    return squares * (count / (count - ddof) if count > ddof else math.inf) if ddof else squares


@composite
def std(x: Array, axis: Shape, ddof: float, keepdims: bool) -> Array:
    freedom = math.prod([x.shape[i] for i in axis]) - ddof
    scaled = _deviations(x, axis) * (freedom**-0.5 if freedom > 0 else 1)
    length = reductions.euclidean_norm(scaled, axis=axis, keepdims=keepdims)
    return length if freedom > 0 else length * math.inf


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


@composite
def interpolated(low: Array, high: Array, fraction: Array) -> Array:
    """The point at `fraction` of the way. It is exact at both ends, and holds where `high - low` would overflow."""
    is_huge = np.maximum(abs(low), abs(high)) > np.finfo(low.dtype).max / 2
    rise = np.where(is_huge, 0, high) - np.where(is_huge, 0, low)
    near = np.where(fraction < 0.5, low + fraction * rise, high - (1 - fraction) * rise)
    far = [
        weight * np.where((weight == 0) & np.isinf(x), 0, x) for weight, x in ((1 - fraction, low), (fraction, high))
    ]
    return np.where(is_huge, far[0] + far[1], near)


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
    below, above = np.floor(place).astype(np.intp), np.ceil(place).astype(np.intp)
    if needs_gradient(q) and len(ordered) > 1:  # on an element, the slope in q is that towards a neighbour
        below = np.minimum(below, len(ordered) - 2)
        above = below + 1
    fraction = (place - below).astype(a.dtype).reshape(q.shape + (1,) * len(rest))
    result = interpolated(np.take(ordered, below, 0), np.take(ordered, above, 0), fraction)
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
    return (deviations @ conj(deviations).T / max(rows.shape[1] - (not bias if ddof is None else ddof), 0)).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Array:
    covariance = cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    spreads = np.sqrt(np.diagonal(covariance).real)
    exact = covariance / spreads[:, None] / spreads
    clipped = np.clip(exact.real, -1, 1)
    if exact.dtype.kind == "c":
        clipped = complex_parts.as_complex(clipped, np.clip(exact.imag, -1, 1))
    return elementwise.assign(clipped, exact)  # clipping only undoes rounding, so the derivatives are those of `exact`

"""Reductions that pass over NaN. Each drops it with `where`, so it reaches no gradient either."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.ops.numpy_api import dispatch
from tinygrad_nn.ops.numpy_api.arguments import as_float
from tinygrad_nn.ops.numpy_api.statistics import squared_size
from tinygrad_nn.ops.op import Array, Function, implements


def _skipping_nan(function: Function, neutral: float) -> Function:
    return lambda a, *args, **kwargs: dispatch.call(function, (np.where(np.isnan(a), neutral, a), *args), kwargs)


implements(np.nansum)(_skipping_nan(np.sum, 0))
implements(np.nanprod)(_skipping_nan(np.prod, 1))
implements(np.nancumsum)(_skipping_nan(np.cumsum, 0))
implements(np.nancumprod)(_skipping_nan(np.cumprod, 1))


@implements(np.nanmean)
def nanmean(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    total = np.nansum(as_float(a), axis, keepdims=keepdims)
    return total / np.sum(~np.isnan(a), axis, keepdims=keepdims).astype(total.dtype)


def _deviations(a: Array, axis: Any, ddof: float, keepdims: bool) -> tuple[Array, Array]:
    """The deviations from the mean, and the degrees of freedom."""
    is_nan = np.isnan(a)
    deviations = np.where(is_nan, 0, a - nanmean(a, axis, keepdims=True))
    deviations = np.where(is_nan, 0, deviations - nanmean(np.where(is_nan, np.nan, deviations), axis, keepdims=True))
    freedom = np.sum(~is_nan, axis, keepdims=keepdims).astype(np.finfo(deviations.dtype).dtype) - ddof
    return deviations, np.where(freedom > 0, freedom, np.nan)


@implements(np.nanvar)
def nanvar(a: Array, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    deviations, freedom = _deviations(a, axis, ddof, keepdims)
    return squared_size(deviations).sum(axis, keepdims=keepdims) / freedom


@implements(np.nanstd)
def nanstd(a: Array, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    deviations, freedom = _deviations(a, axis, ddof, keepdims)
    return np.linalg.vector_norm(deviations, axis=axis, keepdims=keepdims) / np.sqrt(freedom)


@implements(np.nanmax)
def nanmax(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    if a.dtype.kind not in "fc":
        return a.max(axis, keepdims=keepdims)
    is_nan = np.isnan(a)
    return np.where(
        is_nan.all(axis, keepdims=keepdims), np.nan, np.where(is_nan, -np.inf, a).max(axis, keepdims=keepdims)
    )


@implements(np.nanmin)
def nanmin(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return -nanmax(-a, axis, keepdims=keepdims) if a.dtype.kind in "fc" else a.min(axis, keepdims=keepdims)

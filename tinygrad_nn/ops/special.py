"""Special functions. `erf` needs only NumPy. The others import SciPy when they first run."""

from __future__ import annotations

import math
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from tinygrad_nn.ops.families import elementwise
from tinygrad_nn.ops.op import Array, Function

_ERF_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)
_ERF_LIMIT = 6  # beyond it, erf rounds to 1 in float64
_ERF_STEPS = 2048  # table entries per unit
# A minimax fit of arctanh(erf(x)) / x as a polynomial in x * x, up to where erf rounds to 1 in float32.
_ERF_FIT = (1.41871794e-7, -5.66875479e-6, 8.76387128e-5, -6.19787593e-4, -1.91828183e-4, 0.102769055, 1.12837927)
_ERF_FIT_LIMIT = 4.2


def _single_erf(x: Array) -> Array:
    x = x.clip(-_ERF_FIT_LIMIT, _ERF_FIT_LIMIT)
    square = x * x
    total = square * _ERF_FIT[0]
    for coefficient in _ERF_FIT[1:-1]:
        total += coefficient
        total *= square
    total += _ERF_FIT[-1]
    total *= x
    return np.tanh(total)


@cache
def _erf_table(dtype: np.dtype[Any]) -> Array:
    last = _ERF_LIMIT * _ERF_STEPS
    return np.array([math.erf(step / _ERF_STEPS) for step in range(-last, last + 1)], dtype)


@np.errstate(invalid="ignore", under="ignore")  # NaN has no place in the table, and comes through the integral instead
def _erf(x: Array) -> Array:
    """The nearest entry of a table, plus the integral of the slope from there, by a corrected midpoint rule."""
    if x.dtype.kind == "c":
        return _from_scipy("erf")(x)
    dtype = np.result_type(x, 1.0)
    if dtype.itemsize <= 4:
        return _single_erf(np.asarray(x, np.float32)).astype(dtype, copy=False)
    x = np.clip(x, -_ERF_LIMIT, _ERF_LIMIT, dtype=dtype)
    steps = np.rint(x * _ERF_STEPS)
    width = x - steps * (1 / _ERF_STEPS)
    middle_squared = np.square(x - 0.5 * width)
    integral = np.exp(-middle_squared) * (_ERF_SLOPE_AT_ZERO * width)
    integral *= 1 + width * width * (middle_squared - 0.5) * (1 / 6)
    integral += _erf_table(x.dtype).take((steps + _ERF_LIMIT * _ERF_STEPS).astype(np.intp), mode="clip")
    return integral


def _from_scipy(name: str) -> Function:
    return lambda *operands: getattr(import_module("scipy.special"), name)(*operands)


@elementwise(_erf, numpy="scipy.special.erf")
def erf(y: Array, x: Array) -> Any:
    return _ERF_SLOPE_AT_ZERO * np.exp(-x * x)


@elementwise(_from_scipy("erfc"), numpy="scipy.special.erfc")
def erfc(y: Array, x: Array) -> Any:
    return -_ERF_SLOPE_AT_ZERO * np.exp(-x * x)


@elementwise(_from_scipy("erfinv"), numpy="scipy.special.erfinv")
def erfinv(y: Array, x: Array) -> Any:
    return np.exp(y * y) / _ERF_SLOPE_AT_ZERO


@elementwise(_from_scipy("logit"), numpy="scipy.special.logit")
def logit(y: Array, x: Array) -> Any:
    return 1 / (x * (1 - x))


@elementwise(_from_scipy("gamma"), numpy="scipy.special.gamma", symbol="Γ")
def gamma(y: Array, x: Array) -> Any:
    return y * polygamma(x, order=0)


@elementwise(_from_scipy("gammaln"), numpy="scipy.special.gammaln")
def gammaln(y: Array, x: Array) -> Any:
    return polygamma(x, order=0)


def _polygamma(x: Array, order: int) -> Array:
    if order == 0:
        return _from_scipy("digamma")(x)
    return _from_scipy("polygamma")(order, x).astype(np.result_type(x, 1.0))


@elementwise(_polygamma, symbol="ψ")
def polygamma(y: Array, x: Array, order: int) -> Any:
    return polygamma(x, order=order + 1)


def _ratio(a: Array, b: Array) -> Array:
    """a / b, with 0 / 0 taken as 0."""
    return a / np.where((a == 0) & (b == 0), 1, b)


@elementwise(_from_scipy("xlogy"), numpy="scipy.special.xlogy")
def xlogy(y: Array, a: Array, b: Array) -> Any:
    return lambda: np.log(b), lambda: _ratio(a, b)


@elementwise(_from_scipy("xlog1py"), numpy="scipy.special.xlog1py")
def xlog1py(y: Array, a: Array, b: Array) -> Any:
    return lambda: np.log1p(b), lambda: _ratio(a, 1 + b)

"""The rest of NumPy's elementwise functions that need a rule of their own. They read like those in `elementwise`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinygrad_nn.ops.chain import Ratio, dividing
from tinygrad_nn.ops.cones import ElementwiseCone, direction
from tinygrad_nn.ops.elementwise import sigmoid
from tinygrad_nn.ops.families import elementwise
from tinygrad_nn.ops.op import Array

LN2, LN10 = math.log(2), math.log(10)


@elementwise(np.tan)
def tan(y: Array, x: Array) -> Any:
    return 1 + y * y


@elementwise(np.arcsin)
def arcsin(y: Array, x: Array) -> Any:
    return 1 / np.sqrt((1 - x) * (1 + x))  # 1 - x * x would lose digits near 1


@elementwise(np.arccos)
def arccos(y: Array, x: Array) -> Any:
    return -1 / np.sqrt((1 - x) * (1 + x))


@dividing(np.arctan)
def arctan(y: Array, x: Array) -> Any:
    top = 1 / np.where(is_large := abs(x) > 1, x, 1)  # 1 / (1 + x * x), with no square that could overflow
    return Ratio(top, top + x * np.where(is_large, 1, x))


@elementwise(np.sinh)
def sinh(y: Array, x: Array) -> Any:
    return np.cosh(x)


@elementwise(np.cosh)
def cosh(y: Array, x: Array) -> Any:
    return np.sinh(x)


@elementwise(np.arcsinh)
def arcsinh(y: Array, x: Array) -> Any:
    return 1 / (np.cosh(y) if x.dtype.kind == "c" else np.hypot(x, 1))


@elementwise(np.arccosh)
def arccosh(y: Array, x: Array) -> Any:
    return 1 / (np.sqrt(x - 1) * np.sqrt(x + 1))


@elementwise(np.arctanh)
def arctanh(y: Array, x: Array) -> Any:
    return 1 / ((1 - x) * (1 + x))


@elementwise(np.cbrt, symbol="∛")
def cbrt(y: Array, x: Array) -> Any:
    return 1 / (3 * y * y)


@elementwise(np.exp2)
def exp2(y: Array, x: Array) -> Any:
    return y * LN2


@dividing(np.log2)
def log2(y: Array, x: Array) -> Any:
    return Ratio(1 / LN2, x)


@dividing(np.log10)
def log10(y: Array, x: Array) -> Any:
    return Ratio(1 / LN10, x)


@ElementwiseCone.declare(np.hypot)
def hypot(y: Array, a: Array, b: Array) -> Any:
    return lambda: direction(a, y), lambda: direction(b, y)


@dividing(np.arctan2)
def arctan2(y: Array, a: Array, b: Array) -> Any:
    length = np.hypot(a, b)
    return Ratio(lambda: b / length, length), Ratio(lambda: -a / length, length)


def _share_of_sum(own: Array, other: Array, total: Array, log_of_base: float) -> Array:
    """The part of a sum that one term makes up, from their logarithms. It is 0 if both terms are."""
    return sigmoid((own - np.where(total == -np.inf, 0, other)) * log_of_base)


@elementwise(np.logaddexp)
def logaddexp(y: Array, a: Array, b: Array) -> Any:
    return lambda: _share_of_sum(a, b, y, 1), lambda: _share_of_sum(b, a, y, 1)


@elementwise(np.logaddexp2)
def logaddexp2(y: Array, a: Array, b: Array) -> Any:
    return lambda: _share_of_sum(a, b, y, LN2), lambda: _share_of_sum(b, a, y, LN2)


@elementwise(np.remainder, symbol="%")
def remainder(y: Array, a: Array, b: Array) -> Any:
    return 1, lambda: -(a // b)


@elementwise(np.fmod)
def fmod(y: Array, a: Array, b: Array) -> Any:
    return 1, lambda: np.rint((y - a) / b)


@dividing(np.ldexp)
def ldexp(y: Array, x: Array, exponent: Array) -> Any:
    one, half = y.dtype.type(1), exponent // 2  # the whole power of two may be out of range
    return Ratio(np.ldexp(one, half), np.ldexp(one, half - exponent.astype(np.int64))), 0


@elementwise(np.nextafter)
def nextafter(y: Array, x: Array, towards: Array) -> Any:
    return 1, None


_SINC_SERIES_RADIUS, _SINC_SERIES_TERMS = 2.0, 14


def _sinc_derivative(x: Array, order: int) -> Array:
    if order == 0:
        return np.sinc(x)
    t = np.pi * np.asarray(x, np.promote_types(x.dtype, np.float64))
    is_near = np.abs(t) < _SINC_SERIES_RADIUS
    near, far = np.where(is_near, t, 0), np.where(is_near, 1, t)
    # Near 0 the quotient rule cancels to noise, so the Taylor series of sin(t) / t is differentiated there.
    powers = range(order % 2, 2 * _SINC_SERIES_TERMS, 2)
    series = sum((-1) ** ((p + order) // 2) / (math.factorial(p) * (p + order + 1)) * near**p for p in powers)
    quotient = np.sin(far) / far
    for k in range(1, order + 1):
        quotient = ((-1) ** (k // 2) * (np.cos if k % 2 else np.sin)(far) - k * quotient) / far
    return (np.pi**order * np.where(is_near, series, quotient)).astype(x.dtype)


@elementwise(_sinc_derivative)
def sinc(y: Array, x: Array, order: int) -> Any:
    """The derivative of this order of sin(πx) / πx."""
    return sinc(x, order=order + 1)

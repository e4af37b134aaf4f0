"""Elementwise functions that need more than one op, or a choice between ops."""

from __future__ import annotations

import math
import operator
import warnings
from typing import Any

import numpy as np

from tinygrad_nn.ops import complex_parts, discrete, elementwise, special, transcendental
from tinygrad_nn.ops.cones import direction
from tinygrad_nn.ops.families import composite
from tinygrad_nn.ops.numpy_api.arguments import as_float, as_operand, as_operands, as_plain
from tinygrad_nn.ops.op import Array, implements

LARGEST_UNROLLED_EXPONENT = 8


def _is_complex(x: Array) -> bool:
    return x.dtype.kind == "c"


@implements(np.power)
def power(x1: Array, x2: Array) -> Array:
    is_small_number = type(x2) in (int, float) and abs(x2) <= LARGEST_UNROLLED_EXPONENT
    if is_small_number and x2 == int(x2) and x1.dtype.kind in "fc":
        return elementwise.integer_power(x1, exponent=int(x2))
    return elementwise.power(x1, x2)


@implements(np.square)
def square(x: Array) -> Array:
    return x**2


implements(np.positive)(elementwise.copy)
implements(np.copy)(lambda a, order="K", subok=False: elementwise.copy(a))  # a Value has no memory order
implements(np.conjugate)(lambda x: complex_parts.conjugate(x) if _is_complex(x) else elementwise.copy(x))
implements(np.real)(lambda val: complex_parts.real(val) if _is_complex(val) else val)
implements(np.imag)(lambda val: complex_parts.imag(val) if _is_complex(val) else np.zeros_like(val))
implements(np.iscomplex)(lambda x: x.imag != 0)
implements(np.isreal)(lambda x: x.imag == 0)
implements(np.ldexp)(lambda x1, x2: transcendental.ldexp(x1, as_operand(x2)))  # an exponent must not become a float
implements(np.fabs)(lambda x: abs(as_float(x)))
implements(np.reciprocal)(lambda x: (1 / x).astype(x.dtype, copy=False))
implements(np.deg2rad, np.radians)(lambda x: x * (math.pi / 180))
implements(np.rad2deg, np.degrees)(lambda x: x * (180 / math.pi))
implements(np.divmod)(lambda x1, x2: (np.floor_divide(x1, x2), np.remainder(x1, x2)))
implements(np.sinc)(lambda x: transcendental.sinc(x, order=0))
implements(np.round, np.around)(lambda a, decimals=0: discrete.round(a, decimals=operator.index(decimals)))
implements(np.fix)(lambda x: np.trunc(x))
implements(np.isposinf)(lambda x: x == np.inf)
implements(np.isneginf)(lambda x: x == -np.inf)

implements("scipy.special.expit")(elementwise.sigmoid)
implements("scipy.special.log_expit")(lambda x: -np.logaddexp(0, -x))
implements("scipy.special.psi")(lambda x: special.polygamma(x, order=0))
implements("scipy.special.ndtr")(lambda x: special.erfc(x * -math.sqrt(0.5)) / 2)
implements("scipy.special.expm1")(elementwise.expm1)
implements("scipy.special.log1p")(elementwise.log1p)


@implements(np.float_power)
def float_power(x1: Any, x2: Any) -> Array:
    return np.power(*[x.astype(np.promote_types(x.dtype, np.float64)) for x in map(as_operand, (x1, x2))])


@implements(np.sign)
def sign(x: Array) -> Array:
    return direction(x, abs(x)) if _is_complex(x) else discrete.sign(x)


@implements(np.angle)
def angle(z: Array, deg: bool = False) -> Array:
    radians = complex_parts.angle(z) if _is_complex(z) else np.arctan2(0, z)
    return np.rad2deg(radians) if deg else radians


@implements(np.real_if_close)
def real_if_close(a: Array, tol: float = 100) -> Array:
    return a.real if np.isrealobj(np.real_if_close(as_plain(a), tol)) else a


@implements(np.astype)
def astype(x: Array, dtype: Any, *, copy: bool = True) -> Array:
    dtype = np.dtype(np.dtype(dtype).type)
    if dtype.kind not in "fciub":
        raise TypeError(f"A Value holds numbers, so it can't become {dtype}. Convert its .data instead.")
    if _is_complex(x) and dtype.kind in "fiu":
        warnings.warn("Casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning, 4)
        x = x.real
    return x if dtype == x.dtype and not copy else elementwise.astype(x, dtype=dtype)


@implements(np.where)
def where(condition: Array, *choices: Array) -> Array:
    condition = as_operand(condition)
    if not choices:
        return np.nonzero(as_plain(condition))
    x, y = [as_operand(choice) if isinstance(choice, list | tuple) else choice for choice in choices]
    return elementwise.where(condition if condition.dtype == bool else condition != 0, x, y)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    result, *choices = as_operands(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = np.where(as_operand(condition), choice, result)
    return result


@composite
def clip(x: Array, low: Array, high: Array) -> Array:
    return np.minimum(np.maximum(x, low), high)


@implements(np.clip)
def _clip(a: Array, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Array:
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise ValueError("np.clip was given a bound twice. Pass a_min and a_max, or min and max.")
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if low is None:
        return elementwise.copy(a) if high is None else elementwise.minimum(a, high)
    return elementwise.maximum(a, low) if high is None else clip(a, low, high)


@implements(np.fmax)
@composite
def fmax(a: Array, b: Array) -> Array:
    return np.maximum(np.where(np.isnan(a), b, a), np.where(np.isnan(b), a, b))


@implements(np.fmin)
@composite
def fmin(a: Array, b: Array) -> Array:
    return np.minimum(np.where(np.isnan(a), b, a), np.where(np.isnan(b), a, b))


@implements(np.copysign)
@composite
def copysign(a: Array, b: Array) -> Array:
    size = abs(a.astype(np.result_type(a.dtype, b.dtype, 1.0), copy=False))
    return np.where(np.signbit(b), -size, size)


@implements(np.heaviside)
@composite
def heaviside(x: Array, at_zero: Array) -> Array:
    return np.where(x == 0, at_zero, np.maximum(np.sign(as_float(x)), 0))


@implements(np.modf)
def modf(x: Array) -> tuple[Array, Array]:
    whole = np.trunc(x := as_float(x))
    return np.where(np.isinf(x), 0, x) - np.where(np.isinf(x), 0, whole), whole


@implements(np.frexp)
def frexp(x: Array) -> tuple[Array, Array]:
    exponent = discrete.binary_exponent(x)
    return np.ldexp(x, -exponent), exponent


@implements(np.nan_to_num)
def nan_to_num(x: Array, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    if not copy:
        x[...] = nan_to_num(x, True, nan, posinf, neginf)
        return x
    if _is_complex(x):
        return complex_parts.as_complex(*[nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag)])
    if x.dtype.kind != "f":
        return x.copy()
    largest = np.finfo(x.dtype).max
    fills = [nan, largest if posinf is None else posinf, -largest if neginf is None else neginf]
    return select([np.isnan(x), x == np.inf, x == -np.inf], fills, x).astype(x.dtype, copy=False)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    a, b = map(as_float, as_operands(a, b))
    finite_b = np.where(np.isfinite(b), b, 0)
    is_close = (abs(a - finite_b) <= atol + rtol * abs(finite_b)) & np.isfinite(b) | (a == b)
    return is_close | (np.isnan(a) & np.isnan(b)) if equal_nan else is_close

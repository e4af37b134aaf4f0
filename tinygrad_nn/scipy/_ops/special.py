"""Special functions. A rule takes the result `y` and the operands, and gives dy/d(operand)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from tinygrad_nn import ops
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.families import Elementwise
from tinygrad_nn.scipy._calls import Function, no_derivative


def kernel(function: Function) -> Function:
    """`function` in the dtype of its operands. As a bare ufunc it would change what SciPy's own does with a Value."""

    def in_dtype(*operands: Array, **settings: Any) -> Array:
        dtype = np.result_type(*operands, 1.0)
        if dtype.kind == "c":  # an order is real, but has been promoted with the argument
            operands = *[x if x.imag.any() else x.real for x in operands[:-1]], operands[-1]
        return np.asarray(function(*operands, **settings), dtype)[()]

    return in_dtype


def rule_of(function: Function) -> Any:
    return Elementwise.declare(kernel(function))


def _digamma(x: Array) -> Array:
    return ops.polygamma(x, order=0)


@rule_of(special.erfcinv)
def erfcinv(y: Array, x: Array) -> Any:
    return -math.sqrt(math.pi) / 2 * np.exp(y * y)


@rule_of(lambda x: math.sqrt(2 / math.pi) / special.erfcx(x * -math.sqrt(0.5)))
def inverse_mills_ratio(y: Array, x: Array) -> Any:
    """The normal density over its distribution function, in a form in which neither underflows."""
    return -y * (x + y)


@rule_of(special.log_ndtr)
def log_ndtr(y: Array, x: Array) -> Any:
    return inverse_mills_ratio(x)


@rule_of(special.betaln)
def betaln(y: Array, a: Array, b: Array) -> Any:
    return lambda: _digamma(a) - _digamma(a + b), lambda: _digamma(b) - _digamma(a + b)


@rule_of(special.beta)
def beta(y: Array, a: Array, b: Array) -> Any:
    return lambda: y * (_digamma(a) - _digamma(a + b)), lambda: y * (_digamma(b) - _digamma(a + b))


def log_beta_density(x: Array, a: Array, b: Array) -> Array:
    return ops.xlogy(a - 1, x) + ops.xlog1py(b - 1, -x) - betaln(a, b)


def log_gamma_density(x: Array, a: Array) -> Array:
    return ops.xlogy(a - 1, x) - x - ops.gammaln(a)


def log_t_density(x: Array, df: Array) -> Array:
    is_normal = np.isinf(df)
    df = np.where(is_normal, 1, df)
    student = -betaln(df / 2, np.full((), 0.5, df.dtype)) - np.log(df) / 2 - (df + 1) / 2 * np.log1p(x * x / df)
    return np.where(is_normal, log_normal_density(x), student)


def log_normal_density(x: Array) -> Array:
    return -0.5 * x * x - 0.5 * math.log(2 * math.pi)


_BETA_SHAPES = [no_derivative(f"the shape {name} of betainc or of the beta distribution's cdf") for name in "ab"]
_GAMMA_SHAPE = no_derivative("the shape a of gammainc and gammaincc, or of the cdf of gamma and chi2")


@rule_of(special.betainc)
def betainc(y: Array, a: Array, b: Array, x: Array) -> Any:
    return *_BETA_SHAPES, lambda: np.exp(log_beta_density(x, a, b))


@rule_of(special.betaincc)
def betaincc(y: Array, a: Array, b: Array, x: Array) -> Any:
    return *_BETA_SHAPES, lambda: -np.exp(log_beta_density(x, a, b))


@rule_of(special.gammainc)
def gammainc(y: Array, a: Array, x: Array) -> Any:
    return _GAMMA_SHAPE, lambda: np.exp(log_gamma_density(x, a))


@rule_of(special.gammaincc)
def gammaincc(y: Array, a: Array, x: Array) -> Any:
    return _GAMMA_SHAPE, lambda: -np.exp(log_gamma_density(x, a))


@rule_of(special.stdtr)
def stdtr(y: Array, df: Array, x: Array) -> Any:
    return no_derivative("df in the cdf of Student's t"), lambda: np.exp(log_t_density(x, df))


@rule_of(special.polygamma)
def polygamma(y: Array, n: Array, x: Array) -> Any:
    return no_derivative("the order n of polygamma"), lambda: polygamma(n + 1, x)


@rule_of(special.rgamma)
def rgamma(y: Array, x: Array) -> Any:
    # At the poles of gamma the usual formula is 0 times infinity. The reflection formula has no poles on the left.
    is_left = x < 0.5
    mirrored, turn = np.where(is_left, 1 - x, 1), math.pi * x
    left = ops.gamma(mirrored) * (np.cos(turn) - _digamma(mirrored) * np.sin(turn) / math.pi)
    return np.where(is_left, left, -y * _digamma(np.where(is_left, 1, x)))


gammasgn = Elementwise("gammasgn", kernel(special.gammasgn))

# The slope of a Bessel function is a mean of its two neighbours in order, up to sign.
_ORDER = no_derivative("the order of a Bessel function")


@rule_of(special.jv)
def jv(y: Array, v: Array, x: Array) -> Any:
    return _ORDER, lambda: (jv(v - 1, x) - jv(v + 1, x)) / 2


@rule_of(special.yv)
def yv(y: Array, v: Array, x: Array) -> Any:
    return _ORDER, lambda: (yv(v - 1, x) - yv(v + 1, x)) / 2


@rule_of(special.iv)
def iv(y: Array, v: Array, x: Array) -> Any:
    return _ORDER, lambda: (iv(v - 1, x) + iv(v + 1, x)) / 2


@rule_of(special.kv)
def kv(y: Array, v: Array, x: Array) -> Any:
    return _ORDER, lambda: -(kv(v - 1, x) + kv(v + 1, x)) / 2


@rule_of(special.ive)
def ive(y: Array, v: Array, x: Array) -> Any:
    """For a real `x`. The scale, exp(-|x.real|), has no complex derivative."""
    return _ORDER, lambda: (ive(v - 1, x) + ive(v + 1, x)) / 2 - np.sign(x) * y


@rule_of(special.kve)
def kve(y: Array, v: Array, x: Array) -> Any:
    return _ORDER, lambda: y - (kve(v - 1, x) + kve(v + 1, x)) / 2


def _order(v: int, like: Array) -> Array:
    return np.full((), v, like.dtype)


# SciPy's functions for the orders 0 and 1 are several times quicker than the general ones.
@rule_of(special.j0)
def j0(y: Array, x: Array) -> Any:
    return -j1(x)


@rule_of(special.j1)
def j1(y: Array, x: Array) -> Any:
    return (j0(x) - jv(_order(2, y), x)) / 2


@rule_of(special.y0)
def y0(y: Array, x: Array) -> Any:
    return -y1(x)


@rule_of(special.y1)
def y1(y: Array, x: Array) -> Any:
    return y0(x) - y / x


@rule_of(special.i0)
def i0(y: Array, x: Array) -> Any:
    return i1(x)


@rule_of(special.i1)
def i1(y: Array, x: Array) -> Any:
    return (i0(x) + iv(_order(2, y), x)) / 2


@rule_of(special.i0e)
def i0e(y: Array, x: Array) -> Any:
    return i1e(x) - np.sign(x) * y


@rule_of(special.i1e)
def i1e(y: Array, x: Array) -> Any:
    return (i0e(x) + ive(_order(2, y), x)) / 2 - np.sign(x) * y


@rule_of(special.k0)
def k0(y: Array, x: Array) -> Any:
    return -k1(x)


@rule_of(special.k1)
def k1(y: Array, x: Array) -> Any:
    return -k0(x) - y / x


@rule_of(special.k0e)
def k0e(y: Array, x: Array) -> Any:
    return y - k1e(x)


@rule_of(special.k1e)
def k1e(y: Array, x: Array) -> Any:
    return y - k0e(x) - y / x


_SPHERICAL_SIGNS = {"jn": (1, -1), "yn": (1, -1), "in": (1, 1), "kn": (-1, -1)}


@rule_of(lambda n, x, kind: getattr(special, f"spherical_{kind}")(np.asarray(n).astype(int), x))
def spherical_bessel(y: Array, n: Array, x: Array, kind: str) -> Any:
    return _ORDER, lambda: spherical_slope(n, x, kind)


def spherical_slope(n: Array, x: Array, kind: str) -> Array:
    below, above = spherical_bessel(abs(n - 1), x, kind=kind), spherical_bessel(n + 1, x, kind=kind)
    first, second = _SPHERICAL_SIGNS[kind]
    return (first * n * below + second * (n + 1) * above) / (2 * n + 1)

"""`scipy.special`. The ufuncs that are not named here, such as `erf` and `gammaln`, take Values as they are."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.special

from tinygrad_nn import nn, ops
from tinygrad_nn.numpy._forwarding import forward
from tinygrad_nn.numpy._lists import taking_lists
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.numpy_api.arguments import as_axes, as_float, holds_operand
from tinygrad_nn.ops.op import name_of
from tinygrad_nn.scipy._calls import Function, extends, floats
from tinygrad_nn.scipy._ops import special as rules
from tinygrad_nn.transforms.boundary import as_value

__getattr__, __dir__ = forward(__name__, lambda found: taking_lists(found) if name_of(found) in ops.BUILT_IN else found)


class _Ufunc:
    """A ufunc of SciPy's, with all of its attributes, that hands Values to `function`."""

    def __init__(self, name: str, function: Function) -> None:
        self.__name__, self._function = name, function
        self.__wrapped__ = getattr(scipy.special, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not holds_operand(args):
            return self.__wrapped__(*args, **kwargs)
        if len(args) != self.nin or any(given is not None for given in kwargs.values()):
            raise TypeError(
                f"With a Value, {self.__name__} takes {self.nin} arguments by position, and no out= or other keyword."
            )
        return self._function(*floats(*args))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def _whole(n: Array) -> Array:
    """The order as `yn` and `kn` read it."""
    return n - (n - np.trunc(n)).detach() if holds_operand(n) else np.trunc(n)


def _scaled_iv(v: Array, x: Array) -> Array:
    return rules.iv(v, x) * np.exp(-abs(x.real)) if x.dtype.kind == "c" else rules.ive(v, x)


_NAMES = """
    log_ndtr erfcinv beta betaln betainc betaincc gammainc gammaincc rgamma gammasgn stdtr
    j0 j1 jv y0 y1 yv i0 i1 iv i0e i1e k0 k1 kv k0e k1e kve
"""
globals().update({name: _Ufunc(name, getattr(rules, name)) for name in _NAMES.split()})
ive = _Ufunc("ive", _scaled_iv)
jn = _Ufunc("jn", rules.jv)
yn = _Ufunc("yn", lambda n, x: rules.yv(_whole(n), x))
kn = _Ufunc("kn", lambda n, x: rules.kv(_whole(n), x))


def _spherical(kind: str) -> Function:
    def function(n: Any, z: Any, derivative: bool = False) -> Array:
        n, z = floats(n, z)
        if derivative:
            return rules.spherical_slope(n, z, kind)
        return rules.spherical_bessel(n, z, kind=kind)

    function.__name__ = function.__qualname__ = f"spherical_{kind}"
    return extends(getattr(scipy.special, function.__name__))(function)


spherical_jn, spherical_yn, spherical_in, spherical_kn = map(_spherical, ("jn", "yn", "in", "kn"))


@extends(scipy.special.polygamma)
def polygamma(n: Any, x: Any) -> Array:
    """The `n`-th derivative of the digamma function."""
    return rules.polygamma(*floats(n, x))


@extends(scipy.special.multigammaln)
def multigammaln(a: Any, d: int) -> Array:
    """The logarithm of the gamma function of dimension `d`."""
    if np.ndim(d) or holds_operand(d) or d != int(d):
        raise ValueError(f"The dimension d of multigammaln must be a plain whole number, but it is {d!r}.")
    a = as_float(a)
    a = ops.require(a, ~(a <= (d - 1) / 2), message=f"multigammaln needs a > (d - 1) / 2 = {(d - 1) / 2}, not {{}}.")
    shifts = (np.arange(int(d)) / 2).astype(a.dtype)
    return ops.gammaln(a[..., None] - shifts).sum(-1) + d * (d - 1) / 4 * math.log(math.pi)


@extends(scipy.special.softmax)
def softmax(x: Any, axis: Any = None) -> Array:
    """exp(x), scaled to sum to 1 over `axis`, which by default is all of them."""
    x = as_float(x)
    return nn.softmax(x, as_axes(axis, x.ndim))


@extends(scipy.special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Array:
    """The logarithm of `softmax`, exact where that would round to 0."""
    x = as_float(x)
    return nn.log_softmax(x, as_axes(axis, x.ndim))


@extends(scipy.special.logsumexp)
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    """log(sum(b * exp(a))), without overflow.

    >>> tn.grad(logsumexp)(np.array([1000.0, 1000.0]))
    array([0.5, 0.5])
    """
    a, weights = np.broadcast_arrays(*floats(a, 1 if b is None else b))
    a, axes = as_value(np.atleast_1d(a)), as_axes(axis, max(a.ndim, 1))
    if not a.size:
        result, sign = a.sum(axes, keepdims=keepdims) - np.inf, -1
    elif b is None and a.dtype.kind == "f":
        result = nn.logsumexp(a, axes, keepdims)
        sign = (result != -np.inf).astype(a.dtype)
    else:
        result, sign = _weighted(a, weights, axes, return_sign)
        result, sign = (result, sign) if keepdims else (result.squeeze(axes), sign.squeeze(axes))
    return (result, sign + np.zeros_like(result)) if return_sign else result


def _weighted(a: Array, b: Array, axes: Any, return_sign: bool) -> tuple[Array, Array]:
    peak = np.where(b == 0, -np.inf, a.detach().real).max(axes, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    overflows = (b == 0) & ~((a - peak).real < math.log(np.finfo(a.dtype).max))  # a weight of 0 drops even infinity
    total = (b * np.exp(np.where(overflows, -np.inf, a - peak))).sum(axes, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        return peak + np.log(abs(total) if return_sign else total), np.sign(total)

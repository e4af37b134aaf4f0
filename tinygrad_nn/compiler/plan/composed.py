"""Elementwise ops that are formulas of others, with NumPy's and SciPy's results at zeros, infinities and NaN."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from tinygrad_nn.compiler.plan.formulas import Real

# The asymptotic series of log(x) - 1 / (2 x) - digamma(x) in 1 / x**2, from the Bernoulli numbers, and where it holds.
_DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)
_DIGAMMA_FROM = 10
_DIGAMMA_ROOT, _ROOT_ROUNDING = 1.4616321449683622, 9.549995429965697e-17


def _is_past_floor(rest: Real, b: Real) -> Real:
    """Whether C's division, which rounds towards 0 and leaves `rest`, has rounded up."""
    return ~rest.equals(0) & rest.map("less", 0).map("bitwise_xor", b.map("less", 0))


def remainder(a: Real, b: Real) -> Real:
    rest = a.map("fmod", b)
    rest = _is_past_floor(rest, b).choose(rest + b, rest)
    return rest.map("copysign", b) if a.node.dtype.kind == "f" else rest


def floor_divide(a: Real, b: Real) -> Real:
    rest = a.map("fmod", b)
    is_float = a.node.dtype.kind == "f"
    whole = (a - rest) / b if is_float else a.map("quotient", b)
    whole = _is_past_floor(rest, b).choose(whole - 1, whole)
    if not is_float:
        return whole
    floor = whole.map("floor")
    return b.equals(0).choose(a / b, (whole - floor > 0.5).choose(floor + 1, floor).map("copysign", a / b))


def _times_logarithm(name: str) -> Callable[[Real, Real], Real]:
    return lambda a, b: (a.equals(0) & ~b.map("isnan")).choose(0, a * b.map(name))


def logit(x: Real) -> Real:
    """Near 0.5 the odds are close to 1, and their logarithm would lose its digits."""
    twice = (x - 0.5) * 2
    return (abs(twice) > 0.4).choose((x / (-x + 1)).map("log"), (twice * 2 / (-twice + 1)).map("log1p"))


def _digamma_series(z: Real) -> Real:
    return reduce(lambda total, term: (total + term) * z, reversed(_DIGAMMA_SERIES), z.like(0))


def digamma(x: Real) -> Real:
    """A negative number is reflected, and then any is moved up to where the series holds.

    Each term is taken relative to its value at digamma's root. They then have one sign, and do not cancel.
    """
    x = Real(x.graph, x.graph.cast(x.node, np.float64))
    one, is_negative = x.like(1), x.map("less", 0)
    start = is_negative.choose(one - x, x)
    offset = start - _DIGAMMA_ROOT - _ROOT_ROUNDING
    steps = [offset / (start + k if k else start) * (1 / (_DIGAMMA_ROOT + k)) for k in range(_DIGAMMA_FROM, -1, -1)]
    far, far_root = start + _DIGAMMA_FROM, _DIGAMMA_ROOT + _DIGAMMA_FROM
    series = _digamma_series(one / (far * far)) - _digamma_series(x.like(far_root**-2))
    result = reduce(operator.add, steps[1:], steps[0] * 0.5 - series) + (offset / far_root).map("log1p")
    result = x.equals(math.inf).choose(x, result)
    fraction = x - x.map("rint")
    reflection = fraction.equals(0).choose(math.nan, x.like(math.pi) / (fraction * math.pi).map("tan"))
    return is_negative.choose(result - reflection, result)


# name -> (the kinds of dtype that it takes, its formula). A formula gives None for settings that it does not cover.
FORMULAS: dict[str, tuple[str, Callable[..., Real | None]]] = {
    "remainder": ("iuf", remainder),
    "floor_divide": ("iuf", floor_divide),
    "round": ("f", lambda x, decimals: None if decimals else x.map("rint")),
    "xlogy": ("f", _times_logarithm("log")),
    "xlog1py": ("f", _times_logarithm("log1p")),
    "logit": ("f", logit),
    "polygamma": ("f", lambda x, order: None if order else digamma(x)),
}

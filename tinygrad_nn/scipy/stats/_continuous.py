"""Continuous distributions of one variable, each with a location and a scale."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special, stats

from tinygrad_nn.ops import Array
from tinygrad_nn.scipy._ops import special as rules
from tinygrad_nn.scipy.stats._univariate import Univariate, method

_INSIDE = 0.5  # a point of every support, which stands in for those beyond it


class Continuous(Univariate):
    pdf, logpdf = method("pdf"), method("logpdf")
    a: float  # the ends of the standard form's support
    b: float
    standard_logpdf: Any

    def standard_sf(self, x: Array, *shapes: Array) -> Array:
        """As it is for a symmetric distribution."""
        return self.standard_cdf(-x, *shapes)

    def on_values(self, name: str, x: Array, loc: Array, scale: Array, *shapes: Array) -> Array:
        x = (x - loc) / scale
        if name in ("pdf", "logpdf"):
            is_outside = self.is_outside(x)
            result = self.standard_logpdf(np.where(is_outside, _INSIDE, x), *shapes) - np.log(scale)
            is_zero = is_outside | (result == -np.inf)  # a density of 0 at an end of the support counts as outside
            result = np.where(is_zero, 0, np.exp(result)) if name == "pdf" else np.where(is_zero, -np.inf, result)
        else:
            is_below, is_above = x <= self.a, x >= self.b
            result = getattr(self, f"standard_{name}")(np.where(is_below | is_above, _INSIDE, x), *shapes)
            result = self.beyond_support(name, result, is_below, is_above)
        for positive in (scale, *shapes):
            if not (isinstance(positive, np.ndarray) and (positive > 0).all()):
                result = np.where(positive > 0, result, np.nan)
        return result

    def is_outside(self, x: Array) -> Array:
        return (x < self.a) | (x > self.b) | np.isinf(x)


class Normal(Continuous, type(stats.norm)):  # type: ignore[misc]
    standard_logpdf = staticmethod(rules.log_normal_density)
    standard_cdf = staticmethod(special.ndtr)
    standard_logcdf = staticmethod(rules.log_ndtr)
    standard_logsf = staticmethod(lambda x: rules.log_ndtr(-x))


class LogNormal(Continuous, type(stats.lognorm)):  # type: ignore[misc]
    standard_logpdf = staticmethod(lambda x, s: rules.log_normal_density(np.log(x) / s) - np.log(s * x))
    standard_cdf = staticmethod(lambda x, s: special.ndtr(np.log(x) / s))
    standard_sf = staticmethod(lambda x, s: special.ndtr(-np.log(x) / s))
    standard_logcdf = staticmethod(lambda x, s: rules.log_ndtr(np.log(x) / s))
    standard_logsf = staticmethod(lambda x, s: rules.log_ndtr(-np.log(x) / s))

    def is_outside(self, x: Array) -> Array:
        return (x <= 0) | np.isinf(x)


class StudentT(Continuous, type(stats.t)):  # type: ignore[misc]
    standard_logpdf = staticmethod(rules.log_t_density)
    standard_cdf = staticmethod(lambda x, df: rules.stdtr(df, x))


class Cauchy(Continuous, type(stats.cauchy)):  # type: ignore[misc]
    standard_logpdf = staticmethod(lambda x: -2 * np.log(np.hypot(1, x)) - math.log(math.pi))
    standard_cdf = staticmethod(lambda x: np.arctan2(1, -x) / math.pi)


def _laplace_tail(x: Array) -> Array:
    return np.exp(np.where(x > 0, -x, x)) / 2  # `abs` would lose the slope at 0


class Laplace(Continuous, type(stats.laplace)):  # type: ignore[misc]
    standard_logpdf = staticmethod(lambda x: -abs(x) - math.log(2))
    standard_cdf = staticmethod(lambda x: np.where(x > 0, 1 - _laplace_tail(x), _laplace_tail(x)))
    standard_logcdf = staticmethod(lambda x: np.where(x > 0, np.log1p(-_laplace_tail(x)), x - math.log(2)))
    standard_logsf = staticmethod(lambda x: Laplace.standard_logcdf(-x))


class Uniform(Continuous, type(stats.uniform)):  # type: ignore[misc]
    standard_logpdf = staticmethod(lambda x: 0 * x)
    standard_cdf = staticmethod(lambda x: x)
    standard_sf = staticmethod(lambda x: 1 - x)


class Exponential(Continuous, type(stats.expon)):  # type: ignore[misc]
    standard_logpdf = standard_logsf = staticmethod(lambda x: -x)
    standard_cdf = staticmethod(lambda x: -np.expm1(-x))
    standard_sf = staticmethod(lambda x: np.exp(-x))


class Gamma(Continuous, type(stats.gamma)):  # type: ignore[misc]
    standard_logpdf = staticmethod(rules.log_gamma_density)
    standard_cdf = staticmethod(lambda x, a: rules.gammainc(a, x))
    standard_sf = staticmethod(lambda x, a: rules.gammaincc(a, x))


class ChiSquared(Continuous, type(stats.chi2)):  # type: ignore[misc]
    standard_logpdf = staticmethod(lambda x, df: rules.log_gamma_density(x / 2, df / 2) - math.log(2))
    standard_cdf = staticmethod(lambda x, df: rules.gammainc(df / 2, x / 2))
    standard_sf = staticmethod(lambda x, df: rules.gammaincc(df / 2, x / 2))


class Beta(Continuous, type(stats.beta)):  # type: ignore[misc]
    standard_logpdf = staticmethod(rules.log_beta_density)
    standard_cdf = staticmethod(lambda x, a, b: rules.betainc(a, b, x))
    standard_sf = staticmethod(lambda x, a, b: rules.betaincc(a, b, x))


norm, t, cauchy, laplace = Normal(name="norm"), StudentT(name="t"), Cauchy(name="cauchy"), Laplace(name="laplace")
lognorm, expon = LogNormal(a=0.0, name="lognorm"), Exponential(a=0.0, name="expon")
gamma, chi2 = Gamma(a=0.0, name="gamma"), ChiSquared(a=0.0, name="chi2")
uniform, beta = Uniform(a=0.0, b=1.0, name="uniform"), Beta(a=0.0, b=1.0, name="beta")

"""Distributions over whole numbers. The count has no derivative, and neither has its shift `loc`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import stats

from tinygrad_nn import ops
from tinygrad_nn.ops import Array
from tinygrad_nn.scipy._ops import stats as rules
from tinygrad_nn.scipy.stats._univariate import Univariate, method


class Discrete(Univariate):
    """`chance(k, *shapes, kind=)` is an op that SciPy computes. The log of the mass is a formula, which compiles."""

    pmf, logpmf = method("pmf"), method("logpmf")
    chance: Any
    is_valid: Any
    standard_logpmf: Any

    def standard_cdf(self, k: Array, *shapes: Array) -> Array:
        return self.chance(k, *shapes, kind="cdf")

    def standard_sf(self, k: Array, *shapes: Array) -> Array:
        return self.chance(k, *shapes, kind="sf")

    def on_values(self, name: str, k: Array, loc: Array, scale: Array, *shapes: Array) -> Array:
        k = k - loc
        if name in ("pmf", "cdf", "sf"):
            return self.chance(k, *shapes, kind=name)
        k, (lowest, highest) = rules.fixed(k, parameter=rules.COUNT), self._get_support(*shapes)  # type: ignore[attr-defined]
        if name == "logpmf":
            is_outside = (k < lowest) | (k > highest) | (k > np.floor(k)) | np.isinf(k)
            result = np.where(is_outside, -np.inf, self.standard_logpmf(np.where(is_outside, 0, k), *shapes))
        else:
            result = getattr(self, f"standard_{name}")(k, *shapes)
            result = self.beyond_support(name, result, k < lowest, k >= highest)
        return np.where(self.is_valid(*shapes), result, np.nan)


class Poisson(Discrete, type(stats.poisson)):  # type: ignore[misc]
    chance = staticmethod(rules.poisson)
    is_valid = staticmethod(lambda mu: mu >= 0)
    standard_logpmf = staticmethod(lambda k, mu: ops.xlogy(k, mu) - mu - ops.gammaln(k + 1))


class Bernoulli(Discrete, type(stats.bernoulli)):  # type: ignore[misc]
    chance = staticmethod(lambda k, p, kind: rules.binom(k, np.ones((), p.dtype), p, kind=kind))
    is_valid = staticmethod(lambda p: (p >= 0) & (p <= 1))
    standard_logpmf = staticmethod(lambda k, p: ops.xlogy(k, p) + ops.xlog1py(1 - k, -p))


class Binomial(Discrete, type(stats.binom)):  # type: ignore[misc]
    chance = staticmethod(rules.binom)
    is_valid = staticmethod(lambda n, p: (n >= 0) & (n == np.floor(n)) & (p >= 0) & (p <= 1))

    @staticmethod
    def standard_logpmf(k: Array, n: Array, p: Array) -> Array:
        n = rules.fixed(n, parameter=rules.TRIALS)
        ways = ops.gammaln(n + 1) - ops.gammaln(k + 1) - ops.gammaln(n - k + 1)
        return ways + ops.xlogy(k, p) + ops.xlog1py(n - k, -p)


poisson, bernoulli, binom = Poisson(name="poisson"), Bernoulli(b=1, name="bernoulli"), Binomial(name="binom")

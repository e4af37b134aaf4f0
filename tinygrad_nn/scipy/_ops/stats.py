"""Probabilities whose slopes are other probabilities. That form holds at the ends of a parameter's range too."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special, stats

from tinygrad_nn.ops import Array, Op, Shape
from tinygrad_nn.ops.families import align_batches
from tinygrad_nn.scipy._calls import no_derivative
from tinygrad_nn.scipy._ops.special import log_normal_density, rule_of

COUNT, TRIALS = "the count k of a discrete distribution", "the number of trials n of binom"


@Op.elementwise(lambda x, parameter: x)
def fixed(y: Array, x: Array, parameter: str) -> Any:
    """`x`, for a formula that is only true at whole numbers."""
    return no_derivative(parameter)


@rule_of(lambda k, mu, kind: getattr(stats.poisson, kind)(k, mu))
def poisson(y: Array, k: Array, mu: Array, kind: str) -> Any:
    """`kind` is "pmf", "cdf" or "sf"."""

    def slope() -> Array:
        if kind == "pmf":
            return poisson(k - 1, mu, kind="pmf") - y
        return poisson(np.floor(k), mu, kind="pmf") * (1 if kind == "sf" else -1)

    return no_derivative(COUNT), slope


@rule_of(lambda k, n, p, kind: getattr(stats.binom, kind)(k, n, p))
def binom(y: Array, k: Array, n: Array, p: Array, kind: str) -> Any:
    def with_one_trial_less(k: Array) -> Array:
        return n * binom(k, abs(n - 1), p, kind="pmf")

    def slope() -> Array:
        if kind == "pmf":
            return with_one_trial_less(k - 1) - with_one_trial_less(k)
        return with_one_trial_less(np.floor(k)) * (1 if kind == "sf" else -1)

    return no_derivative(COUNT), no_derivative(TRIALS), slope


def _normal_cdf_shape(x: Shape, cov: Shape, **settings: Any) -> Shape:
    return np.broadcast_shapes(x[:-1], cov[:-2])


def _normal_cdf(x: Array, cov: Array, accuracy: tuple[Any, ...]) -> Array:
    result = np.ones(_normal_cdf_shape(x.shape, cov.shape), np.result_type(x, cov))
    x, cov = np.broadcast_to(x, result.shape + x.shape[-1:]), np.broadcast_to(cov, result.shape + cov.shape[-2:])
    if x.shape[-1] == 1:
        return special.ndtr(x[..., 0] / np.sqrt(cov[..., 0, 0]))
    for index in np.ndindex(result.shape) if x.shape[-1] else ():
        # SciPy's estimate is random, and an op must give the same result each time.
        normal = type(stats.multivariate_normal)(seed=0)
        result[index] = normal.cdf(x[index], None, cov[index], True, *accuracy)
    return result


def _normal_cdf_batch(x: Array, cov: Array, **settings: Any) -> Array:
    x, cov = align_batches([x[..., None], cov])
    return normal_cdf(x[..., 0], cov, **settings)


def _given_each(x: Array, cov: Array) -> tuple[Array, Array, Array]:
    """For each coordinate, along a new axis: its density at `x`, and the others' `x` and `cov` once it is known."""
    each = np.arange(x.shape[-1])[:, None]
    others = np.arange(len(each) - 1) + (np.arange(len(each) - 1) >= each)
    variances, between = cov[..., each, each], cov[..., each, others]
    spread = np.sqrt(variances[..., 0])
    rest = cov[..., others[:, :, None], others[:, None, :]] - between[..., None] * (between / variances)[..., None, :]
    return np.exp(log_normal_density(x / spread)) / spread, x[..., others] - between / variances * x[..., None], rest


def _slopes(x: Array, cov: Array, accuracy: tuple[Any, ...]) -> Array:
    density, x, cov = _given_each(x, cov)
    return density * normal_cdf(x, cov, accuracy=accuracy)


@Op.declare(_normal_cdf, shape=_normal_cdf_shape, batch=_normal_cdf_batch)
def normal_cdf(g: Array, y: Array, x: Array, cov: Array, accuracy: tuple[Any, ...]) -> Any:
    """The chance that a centred normal vector is below `x`. Its slope by `cov` is half of its Hessian by `x`."""
    size = x.shape[-1]
    if not size:
        return None, None
    slopes = _slopes(x, cov, accuracy)

    def for_cov() -> Array:
        is_diagonal, mixed = np.eye(size, dtype=bool), np.zeros((), y.dtype)
        if size > 1:
            density, others, rest = _given_each(x, cov)
            row, column = np.indices((size, size))
            beside = (density[..., None] * _slopes(others, rest, accuracy))[
                ..., row, np.maximum(column - (column >= row), 0)
            ]
            mixed = np.where(is_diagonal, 0, beside)
        own = -(x * slopes + (cov * mixed).sum(-1)) / np.diagonal(cov, axis1=-2, axis2=-1)
        return g[..., None, None] * np.where(is_diagonal, own[..., None], mixed) / 2

    return g[..., None] * slopes, for_cov

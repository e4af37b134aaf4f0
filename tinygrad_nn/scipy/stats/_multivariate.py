"""The multivariate normal and Dirichlet distributions."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from scipy import stats

from tinygrad_nn import ops
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.numpy_api.arguments import holds_operand
from tinygrad_nn.scipy import linalg
from tinygrad_nn.scipy._calls import Function, floats
from tinygrad_nn.scipy._ops.stats import normal_cdf

_FAR = 40  # standard deviations, beyond which the normal density is 0 in float64


def _on_values(function: Function) -> Any:
    """A method that is used if an argument is a Value. Otherwise SciPy's is."""

    @functools.wraps(function)
    def either(self: Any, *args: Any, **kwargs: Any) -> Any:
        if holds_operand((*args, *kwargs.values())):
            return function(self, *args, **kwargs)
        return getattr(super(type(self), self), function.__name__)(*args, **kwargs)

    return either


class Frozen:
    """A distribution with its parameters. SciPy's frozen form serves every call in which no Value takes part."""

    def __init__(self, family: Any, parameters: dict[str, Any], **options: Any) -> None:
        self._family, self._parameters, self._options = family, parameters, options
        self._has_values = holds_operand(list(parameters.values()))
        if self._has_values:
            vars(self).update({key: given for key, given in parameters.items() if holds_operand(given)})
        else:
            self._plain  # noqa: B018  (SciPy checks the parameters now)

    @functools.cached_property
    def _plain(self) -> Any:
        return super(type(self._family), self._family).__call__(**self._parameters, **self._options)  # type: ignore[misc]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in vars(type(self._family)):
            return getattr(self._plain, name)

        def method(*args: Any, **kwargs: Any) -> Any:
            if not (self._has_values or holds_operand((*args, *kwargs.values()))):
                return getattr(self._plain, name)(*args, **kwargs)
            given = {key: x for key, x in self._parameters.items() if name != "entropy" or key != "allow_singular"}
            accuracy = {key: x for key, x in self._options.items() if "cdf" in name and key != "seed"}
            return getattr(self._family, name)(*args, **given, **accuracy, **kwargs)

        return method


def _centred(x: Any, mean: Any, cov: Any) -> tuple[Array, Array]:
    """The points less the mean, with coordinates along the last axis, and the covariance as a full matrix."""
    cov = cov.covariance if isinstance(cov, stats.Covariance) else 1 if cov is None else cov
    x, centre, cov = floats(x, 0 if mean is None else mean, cov)
    size = centre.size if mean is not None else len(cov) if cov.ndim == 2 else 1
    if (size > 1 and centre.ndim > 1) or cov.shape not in ((), (size,), (size, size)):
        raise ValueError(f"A covariance of shape {cov.shape} does not go with a mean of shape {centre.shape}.")
    is_lower = np.tri(size, dtype=bool)  # the triangle that SciPy reads
    cov = np.where(is_lower, cov, cov.T) if cov.ndim == 2 else np.where(is_lower & is_lower.T, cov, 0)
    x = x[..., None] if not x.ndim or (x.ndim == 1 and size == 1) else x
    if x.shape[-1] not in (1, size):
        raise ValueError(f"The last axis of x holds {size} coordinates, but x has shape {x.shape}.")
    return np.broadcast_to(x - centre.reshape(-1), (*x.shape[:-1], size)), cov


def _log_density(x: Array, cov: Array) -> Array:
    factor = np.linalg.cholesky(cov)
    whitened = linalg.solve_triangular(factor, x.reshape(-1, len(cov)).T, lower=True, check_finite=False)
    distances = (whitened**2).sum(0).reshape(x.shape[:-1])
    return -(distances + len(cov) * math.log(2 * math.pi)) / 2 - np.log(np.diagonal(factor)).sum()


def _singular_log_density(x: Array, cov: Array) -> Array:
    """The density within the space that `cov` spans, by SciPy's thresholds."""
    rtol = float(np.finfo(cov.dtype).eps) * (1e3 if cov.dtype == np.float32 else 1e6)
    variances, inverse = np.linalg.eigvalsh(cov), np.linalg.pinv(cov, rtol)
    least = rtol * abs(variances).max()
    message = "The covariance must be positive semidefinite, but it has the eigenvalue {}."
    variances = ops.require(variances, variances >= -least, message=message)
    log_determinant = np.log(np.where(variances > least, 2 * math.pi * variances, 1)).sum()
    is_outside = (variances <= least).any() & (np.linalg.norm(x - x @ inverse @ cov, axis=-1) >= 1e3 * least)
    return np.where(is_outside, -np.inf, -((x @ inverse * x).sum(-1) + log_determinant) / 2)


class MultivariateNormal(type(stats.multivariate_normal)):  # type: ignore[misc]
    def __call__(
        self, mean: Any = None, cov: Any = 1, allow_singular: bool = False, seed: Any = None, **options: Any
    ) -> Frozen:
        return Frozen(self, {"mean": mean, "cov": cov, "allow_singular": allow_singular}, seed=seed, **options)

    @_on_values
    def logpdf(self, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Array:
        return (_singular_log_density if allow_singular else _log_density)(*_centred(x, mean, cov)).squeeze()

    @_on_values
    def pdf(self, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Array:
        return np.exp(self.logpdf(x, mean, cov, allow_singular))

    @_on_values
    def cdf(
        self,
        x: Any,
        mean: Any = None,
        cov: Any = 1,
        allow_singular: bool = False,
        maxpts: int | None = None,
        abseps: float = 1e-5,
        releps: float = 1e-5,
        *,
        lower_limit: Any = None,
    ) -> Array:
        upper, full = _centred(x, mean, cov)
        far = _FAR * np.sqrt(ops.detach(np.diagonal(full)))
        below = lambda x: normal_cdf(np.clip(x, -far, far), full, accuracy=(maxpts, abseps, releps))
        if lower_limit is None:
            return below(upper).squeeze()
        is_lower = np.array(list(np.ndindex((2,) * len(full))), bool)  # a row for each corner of the box
        corners = np.where(is_lower, _centred(lower_limit, mean, cov)[0][..., None, :], upper[..., None, :])
        return (below(corners) @ (-1.0) ** is_lower.sum(1).astype(full.dtype)).squeeze()

    @_on_values
    def logcdf(self, *args: Any, **kwargs: Any) -> Array:
        return np.log(self.cdf(*args, **kwargs))

    @_on_values
    def entropy(self, mean: Any = None, cov: Any = 1) -> Array:
        origin, cov = _centred(0 if mean is None else mean, mean, cov)
        return len(cov) / 2 - _log_density(origin, cov).squeeze()


class Dirichlet(type(stats.dirichlet)):  # type: ignore[misc]
    def __call__(self, alpha: Any, seed: Any = None) -> Frozen:
        return Frozen(self, {"alpha": alpha}, seed=seed)

    @_on_values
    def logpdf(self, x: Any, alpha: Any) -> Array:
        """The first axis of `x` holds the shares. The last share may be left out."""
        coarsest = max(np.finfo(y.dtype).eps for y in (*floats(x), *floats(alpha)))
        x, alpha = floats(x, alpha)
        if alpha.ndim != 1 or x.ndim not in (1, 2) or len(alpha) - len(x) not in (0, 1):
            raise ValueError(f"x needs a row for each entry of alpha, but their shapes are {x.shape}, {alpha.shape}.")
        if len(x) < len(alpha):
            x = np.concatenate([x, 1 - x.sum(0, keepdims=True)])
        alpha = ops.require(alpha, alpha > 0, message="All of alpha must be greater than 0, but one is {}.")
        x = ops.require(x, (x >= 0) & (x <= 1), message="Each entry of x must be from 0 to 1, but one is {}.")
        is_whole = abs(x.sum(0) - 1) <= max(1e-9, len(x) * float(coarsest))
        x = ops.require(x, is_whole, message="x must lie on the simplex, but the point with {} does not sum to 1.")
        return (ops.xlogy(alpha - 1, x.T).sum(-1) + ops.gammaln(alpha.sum()) - ops.gammaln(alpha).sum()).squeeze()

    @_on_values
    def pdf(self, x: Any, alpha: Any) -> Array:
        return np.exp(self.logpdf(x, alpha))


multivariate_normal, dirichlet = MultivariateNormal(), Dirichlet()

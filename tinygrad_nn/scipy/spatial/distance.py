"""`scipy.spatial.distance`. Where two points coincide, the gradient of their distance is 0, as it is for `abs`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.spatial import distance

from tinygrad_nn import ops
from tinygrad_nn.numpy._forwarding import forward
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.numpy_api import dispatch
from tinygrad_nn.ops.numpy_api.arguments import as_operand
from tinygrad_nn.scipy._calls import extends, floats
from tinygrad_nn.scipy._ops.distance import distances, squared_distances
from tinygrad_nn.transforms.boundary import as_value

__getattr__, __dir__ = forward(__name__)


def _differences(a: Array, b: Array) -> Array:
    return a[:, None] - b


def _sqeuclidean(a: Array, b: Array, w: Array = None) -> Array:
    return squared_distances(a, b) if w is None else _differences(a, b) ** 2 @ w


def _euclidean(a: Array, b: Array, w: Array = None) -> Array:
    return distances(a, b) if w is None else distances(a * np.sqrt(w), b * np.sqrt(w))


def _cityblock(a: Array, b: Array, w: Array = None) -> Array:
    return abs(_differences(a, b)).sum(-1) if w is None else abs(_differences(a, b)) @ w


def _chebyshev(a: Array, b: Array, w: Array = None) -> Array:
    differences = _differences(a, b) if w is None else np.where(w > 0, _differences(a, b), 0)
    return np.linalg.vector_norm(differences, axis=-1, ord=np.inf)


def _minkowski(a: Array, b: Array, p: float = 2, w: Array = None) -> Array:
    if not p > 0:
        raise ValueError(f"The Minkowski distance needs p > 0, but p is {p}.")
    if p == np.inf:
        return _chebyshev(a, b, w)
    if p == 2:
        return _euclidean(a, b, w)
    return np.linalg.vector_norm(_differences(a, b) * (1 if w is None else w ** (1 / p)), axis=-1, ord=p)


def _cosine(a: Array, b: Array, w: Array = None) -> Array:
    a, b = [x / np.sqrt((x * x if w is None else x * x * w).sum(-1, keepdims=True)) for x in (a, b)]
    return _sqeuclidean(a, b, w) / 2


def _correlation(a: Array, b: Array, w: Array = None) -> Array:
    a, b = [x - (x.mean(-1) if w is None else x @ w / w.sum())[:, None] for x in (a, b)]
    return _cosine(a, b, w)


def _mahalanobis(a: Array, b: Array, VI: Array) -> Array:
    differences = _differences(a, b)
    length = np.linalg.norm(differences, axis=-1)  # it has the kink at 0, and the rest is smooth
    directions = np.where(length[..., None] == 0, 1, differences / np.where(length == 0, 1, length)[..., None])
    return length * np.sqrt((directions @ VI * directions).sum(-1))


def _canberra(a: Array, b: Array, w: Array = 1) -> Array:
    sizes = abs(a)[:, None] + abs(b)
    return (w * abs(_differences(a, b)) / np.where(sizes == 0, 1, sizes)).sum(-1)


_METRICS: dict[str, Any] = {
    "euclidean": _euclidean,
    "sqeuclidean": _sqeuclidean,
    "seuclidean": lambda a, b, V: _euclidean(a, b, 1 / V),
    "cityblock": _cityblock,
    "chebyshev": _chebyshev,
    "minkowski": _minkowski,
    "cosine": _cosine,
    "correlation": _correlation,
    "mahalanobis": _mahalanobis,
    "canberra": _canberra,
    "braycurtis": lambda a, b, w=None: _cityblock(a, b, w) / _cityblock(a, -b, w),
}
_NO_DERIVATIVE = f"{{name}} has a gradient only without out=, and for a function or these: {', '.join(_METRICS)}."


def _points(*sets: Any) -> list[Array]:
    points = floats(*sets)
    if any(x.ndim != 2 or x.shape[1] != points[0].shape[1] for x in points):
        shapes = " and ".join(str(x.shape) for x in points)
        raise ValueError(f"Points are the rows of a matrix, all of one length, but the shapes given are {shapes}.")
    return points


def _all_pairs(points: list[Array], metric: str, options: dict[str, Any]) -> Array:
    options = {key: given for key, given in options.items() if given is not None}
    options |= {key: floats(points[0], given)[1] for key, given in options.items() if key != "p"}
    if metric == "seuclidean" and "V" not in options:
        options["V"] = np.concatenate(points).var(0, ddof=1)
    if metric == "mahalanobis" and "VI" not in options:
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(np.concatenate(points).T)))
    return _METRICS[metric](points[0], points[-1], **options)


@extends(distance.cdist)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **kwargs: Any) -> Array:
    """The distance from each row of `XA` to each row of `XB`.

    >>> tn.grad(lambda a: cdist(a, [[0.0, 0.0]]).sum())(np.array([[3.0, 4.0], [0.0, 0.0]]))
    array([[0.6, 0.8],
           [0. , 0. ]])
    """
    a, b = _points(XA, XB)
    if out is None and callable(metric):
        return as_operand([[metric(u, v, **kwargs) for v in b] for u in a]).reshape(len(a), len(b))
    if out is None and metric.lower() in _METRICS:
        return _all_pairs([a, b], metric.lower(), kwargs)
    return dispatch.call_on_data(distance.cdist, (a, b, metric), {"out": out, **kwargs}, _NO_DERIVATIVE)


@extends(distance.pdist)
def pdist(X: Any, metric: Any = "euclidean", *, out: Any = None, **kwargs: Any) -> Array:
    """The distance between each two rows of `X`, as a vector."""
    (x,) = _points(X)
    pairs = np.triu_indices(len(x), 1)
    if out is None and callable(metric):
        return as_operand([metric(x[i], x[j], **kwargs) for i, j in zip(*pairs, strict=True)])
    if out is None and metric.lower() in _METRICS:
        return _all_pairs([x], metric.lower(), kwargs)[pairs]
    return dispatch.call_on_data(distance.pdist, (x, metric), {"out": out, **kwargs}, _NO_DERIVATIVE)


@extends(distance.squareform)
def squareform(X: Any, force: str = "no", checks: bool = True) -> Array:
    """A vector of distances as a symmetric matrix, or the other way round."""
    x = as_value(as_operand(X))
    side = len(x) if x.ndim == 2 else (1 + math.isqrt(1 + 8 * x.size)) // 2
    shapes: dict[str, Any] = {"tomatrix": [(side * (side - 1) // 2,)], "tovector": [(side, side)]}
    if x.shape not in shapes.get(force.lower(), [*shapes["tomatrix"], *shapes["tovector"]]):
        raise ValueError(
            f"squareform takes a square matrix, or a vector of n * (n - 1) / 2 distances, whichever force={force!r} "
            f"allows. It was given shape {x.shape}."
        )
    if x.ndim == 1:
        return np.pad(x, (1, 0))[distance.squareform(np.arange(1, x.size + 1))]
    if checks:
        message = "A distance matrix must be symmetric with a zero diagonal, unlike its element {}. Pass checks=False."
        x = ops.require(x, np.where(np.eye(side, dtype=bool), x == 0, x == x.T), message=message)
    return x[np.triu_indices(side, 1)]

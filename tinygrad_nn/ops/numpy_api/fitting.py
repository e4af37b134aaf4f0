"""Fitting polynomials, and counting into bins."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from tinygrad_nn.ops import indexing
from tinygrad_nn.ops.numpy_api.arguments import as_float, as_operand, as_plain, holds_operand
from tinygrad_nn.ops.op import Array, implements, needs_gradient


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False) -> Any:
    x, y, count = as_float(x), as_float(y), int(deg) + 1
    weights = np.ones(x.shape, x.dtype) if w is None else as_float(w)
    if count < 1 or x.ndim != 1 or not x.size or y.ndim > 2 or {y.shape[:1], weights.shape} != {x.shape}:
        raise TypeError(
            f"np.polyfit needs a degree of 0 or more, a vector x, and a row of y and a weight for each of its points. "
            f"It has degree {deg}, x of shape {x.shape}, y of shape {y.shape} and weights of shape {weights.shape}."
        )
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    design = np.vander(x, count) * weights[:, None]
    scale = np.linalg.norm(design, axis=0)  # columns of one size make the problem well conditioned
    design = design / scale
    scaled, residuals, rank, singular_values = np.linalg.lstsq(design, (y.T * weights).T, rcond)
    coefficients = (scaled.T / scale).T
    if full:
        return coefficients, residuals, rank, singular_values, rcond
    if rank != count:
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=4)
    if not cov:
        return coefficients
    if cov != "unscaled" and len(x) <= count:
        raise ValueError(f"A covariance needs more than {count} points, not {len(x)}. Try cov='unscaled'.")
    covariance = np.linalg.inv(design.T @ design) / np.outer(scale, scale)
    variance = 1 if cov == "unscaled" else residuals / (len(x) - count)
    return coefficients, (covariance if y.ndim == 1 else covariance[:, :, None]) * variance


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None) -> Any:
    """The counts have a gradient for the weights. Edges that are placed by the data have one for the data."""
    a = as_operand(a)
    weights = None if weights is None else as_operand(weights)
    if weights is not None and weights.shape != a.shape:
        raise ValueError(
            f"np.histogram needs one weight for each number, but has shapes {a.shape} and {weights.shape}."
        )
    if weights is not None and isinstance(bins, str):
        raise TypeError(f"bins={bins!r} can't take weights into account. Pass a number of bins, or their edges.")
    numbers = np.ravel(as_plain(a))
    counts, edges = np.histogram(numbers, as_plain(bins), as_plain(range))
    if weights is not None:
        inside = np.flatnonzero((numbers >= edges[0]) & (numbers <= edges[-1]))
        places = np.searchsorted(edges[1:-1], numbers[inside], "right")  # the last bin includes its right edge
        counts = indexing.scatter_add(np.take(weights, inside), places, shape=counts.shape)
    edges = _with_gradient(edges, a, bins, range)
    return counts / np.diff(edges) / counts.sum() if density else counts, edges


def _with_gradient(edges: Array, a: Array, bins: Any, range: Any) -> Array:
    """A histogram's edges, as they depend on whichever argument placed them."""
    if isinstance(bins, list | tuple) or np.ndim(bins):
        return as_operand(bins).copy()
    if holds_operand(range):
        low, high = as_operand(range)
    elif range is None and a.size and needs_gradient(a):
        low, high = a.min(), a.max()
    else:
        return edges
    moving = np.linspace(low, high, len(edges))
    return edges + (moving - moving.detach())  # type: ignore[attr-defined]

"""Matrix factorisations, for float matrices in the last two axes.

Eigenvalues and their vectors are separate ops. Where two values coincide the vectors have no derivative, and this way
their NaN stays out of a gradient that uses only the values. A rule for vectors is also told which elements a
selection `kept`, so that the NaN stays out of a gradient that uses only other vectors.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.ops.families import Stacked, stacked
from tinygrad_nn.ops.linalg import solve
from tinygrad_nn.ops.op import Array, Params, Pulled, Shape

ROUNDING = 64  # the error of a decomposition, in units of the dtype's epsilon


class _Vectors(Stacked):
    def pull_kept(self, g: Array, y: Array, operands: Sequence[Array], params: Params, kept: Array) -> Pulled:
        return super().pull_kept(g, y, operands, {**params, "kept": kept}, kept)


def _lower_half(a: Array) -> Array:
    """What lies below the diagonal, and half of the diagonal."""
    size = a.shape[-1]
    return a * (np.tri(size) - np.eye(size) / 2).astype(a.dtype)


def _onto_triangle(gradient: Array, triangle: str) -> Array:
    """NumPy reads one triangle of a symmetric matrix, so that triangle gets the gradient of both."""
    lower = _lower_half(gradient + gradient.mT)
    return lower if triangle == "L" else lower.mT


def _gaps(values: Array) -> Array:
    return values[..., None, :] - values[..., :, None]


def _over(a: Array, divisor: Array, is_idle: Array) -> Array:
    return np.where(is_idle, 0, a / np.where(is_idle, 1, divisor))


def _idle_pairs(values: Array, kept: Array | None) -> Array:
    """The pairs of vectors whose turning towards each other can't matter: one with itself, or two that were dropped.

    A gradient of 0 would not show that. At the identity, log(values) gives every vector of a matrix logarithm one.
    """
    is_diagonal = np.eye(values.shape[-1], dtype=bool)
    if kept is None:
        return is_diagonal
    is_dropped = ~kept.any(-2, keepdims=True)
    return is_diagonal | (is_dropped & is_dropped.mT)


def _are_rounding(twist: Array, values: Array, sizes: Array) -> Array:
    """The pairs for which both the twist and the gap are rounding errors, whose quotient would be a large error.

    The twist cancels like this if the result depends only on the space that the two span. `sizes` are of the gradients.
    """
    tolerance, gaps = ROUNDING * float(np.finfo(values.dtype).eps), abs(_gaps(values))
    is_close = (gaps > 0) & (gaps < tolerance * abs(values).sum(-1)[..., None, None])
    return is_close & (abs(twist) < tolerance * (sizes[..., None, :] + sizes[..., :, None]))


@stacked(np.linalg.cholesky, shape=lambda a: a)
def cholesky(g: Array, y: Array, a: Array) -> Any:
    return _onto_triangle(solve(y.mT, solve(y.mT, _lower_half(y.mT @ g)).mT), "L")


@stacked(lambda a, triangle: np.linalg.eigvalsh(a, triangle), shape=lambda a, triangle: a[:-1])
def eigh_values(g: Array, y: Array, a: Array, triangle: str) -> Any:
    vectors = eigh_vectors(a, triangle=triangle)
    return _onto_triangle((vectors * g[..., None, :]) @ vectors.mT, triangle)


@_Vectors.declare(lambda a, triangle: np.linalg.eigh(a, triangle).eigenvectors, shape=lambda a, triangle: a)
def eigh_vectors(g: Array, y: Array, a: Array, triangle: str, kept: Array = None) -> Any:
    values, within = eigh_values(a, triangle=triangle), y.mT @ g
    twist = (within - within.mT) / 2
    is_idle = _idle_pairs(values, kept) | _are_rounding(twist, values, abs(g).sum(-2))
    return _onto_triangle(y @ _over(twist, _gaps(values), is_idle) @ y.mT, triangle)


def _real_eig(a: Array) -> tuple[Array, Array]:
    values, vectors = np.linalg.eig(a)
    if np.any(values.imag):
        raise ValueError(
            "This matrix has complex eigenvalues, but a Value holds real numbers. "
            "Use np.linalg.eigh if it should be symmetric, or pass its .data if no gradient should flow."
        )
    return values.real, vectors.real


@stacked(lambda a: _real_eig(a)[0], shape=lambda a: a[:-1])
def eig_values(g: Array, y: Array, a: Array) -> Any:
    vectors = eig_vectors(a)
    return solve(vectors.mT, g[..., None] * vectors.mT)


@_Vectors.declare(lambda a: _real_eig(a)[1], shape=lambda a: a)
def eig_vectors(g: Array, y: Array, a: Array, kept: Array = None) -> Any:
    values = eig_values(a)
    across = g - y * (y * g).sum(-2, keepdims=True)  # each vector keeps the length 1
    return solve(y.mT, _over(y.mT @ across, _gaps(values), _idle_pairs(values, kept)) @ y.mT)


@stacked(lambda a: np.linalg.svd(a, compute_uv=False), shape=lambda a: (*a[:-2], min(a[-2:])))
def singular_values(g: Array, y: Array, a: Array) -> Any:
    u, v = unpack_vectors(singular_vectors(a, full=False), a.shape, full=False)
    return (u * g[..., None, :]) @ v.mT


def _singular_vectors(a: Array, full: bool) -> Array:
    u, _, vt = np.linalg.svd(a, full_matrices=full)
    return np.concatenate([x.reshape(*a.shape[:-2], x.shape[-2] * x.shape[-1]) for x in (u, vt.mT)], -1)


def _packed_shape(a: Shape, full: bool) -> Shape:
    return (*a[:-2], sum(size * (size if full else min(a[-2:])) for size in a[-2:]))


def unpack_vectors(packed: Array, shape: Shape, full: bool) -> tuple[Array, Array]:
    """U and V from the `singular_vectors` of a matrix of this shape."""
    *stack, rows, columns = shape
    in_u, in_v = (rows, columns) if full else (min(rows, columns),) * 2
    u, v = packed[..., : rows * in_u], packed[..., rows * in_u :]
    return u.reshape((*stack, rows, in_u)), v.reshape((*stack, columns, in_v))


def _without_completion(basis: Array, g: Array, count: int) -> tuple[Array, Array]:
    """The first `count` vectors and their gradient. The others turn just enough to stay at right angles to them."""
    first = basis[..., :count]
    return first, g[..., :count] - basis[..., count:] @ (g[..., count:].mT @ first)


def _kept_pairs(kept: Array, shape: Shape, full: bool) -> Array:
    """A row that says of each singular value whether either of its vectors is kept, or any vector that they steer."""
    count, either = min(shape[-2:]), np.False_
    for columns in (part.any(-2, keepdims=True) for part in unpack_vectors(kept, shape, full)):
        either = either | columns[..., :count] | columns[..., count:].any(-1, keepdims=True)
    return either


@_Vectors.declare(_singular_vectors, shape=_packed_shape)
def singular_vectors(g: Array, y: Array, a: Array, full: bool, kept: Array = None) -> Any:
    """U and V, flattened and joined, so that one decomposition settles the signs of both."""
    s, kept = singular_values(a), None if kept is None else _kept_pairs(kept, a.shape, full)
    (u, v), (g_u, g_v) = unpack_vectors(y, a.shape, full), unpack_vectors(g, a.shape, full)
    (u, g_u), (v, g_v) = _without_completion(u, g_u, s.shape[-1]), _without_completion(v, g_v, s.shape[-1])
    in_u, in_v, row, is_idle = u.mT @ g_u, v.mT @ g_v, s[..., None, :], _idle_pairs(s, kept)
    together, apart = [(twist - twist.mT) / 2 for twist in (in_u + in_v, in_u - in_v)]  # the two ways U and V can turn
    is_rounding = _are_rounding(together, s, abs(g_u).sum(-2) + abs(g_v).sum(-2))
    gradient = u @ (_over(together, _gaps(s), is_idle | is_rounding) + _over(apart, row + row.mT, is_idle)) @ v.mT
    row = row if kept is None else np.where(kept, row, 1)
    if a.shape[-2] > a.shape[-1]:
        return gradient + ((g_u - u @ in_u) / row) @ v.mT
    if a.shape[-2] < a.shape[-1]:
        return gradient + u @ ((g_v - v @ in_v) / row).mT
    return gradient

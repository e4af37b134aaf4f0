"""Matrix factorisations, for float matrices in the last two axes.

Eigenvalues and their vectors are separate ops. Where two values coincide the vectors have no derivative, and this way
their NaN stays out of a gradient that uses only the values.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.ops.families import stacked
from tinygrad_nn.ops.linalg import solve
from tinygrad_nn.ops.op import Array, Shape


def _lower_half(a: Array) -> Array:
    """What lies below the diagonal, and half of the diagonal."""
    size = a.shape[-1]
    return a * (np.tri(size) - np.eye(size) / 2).astype(a.dtype)


def _onto_triangle(gradient: Array, triangle: str) -> Array:
    """NumPy reads one triangle of a symmetric matrix, so that triangle gets the gradient of both."""
    lower = _lower_half(gradient + gradient.mT)
    return lower if triangle == "L" else lower.mT


def _over_gaps(a: Array, values: Array) -> Array:
    """`a[i, j] / (values[j] - values[i])`, and 0 on the diagonal."""
    is_diagonal = np.eye(values.shape[-1], dtype=bool)
    return a / np.where(is_diagonal, 1, values[..., None, :] - values[..., :, None]) * ~is_diagonal


@stacked(np.linalg.cholesky, shape=lambda a: a)
def cholesky(g: Array, y: Array, a: Array) -> Any:
    return _onto_triangle(solve(y.mT, solve(y.mT, _lower_half(y.mT @ g)).mT), "L")


@stacked(lambda a, triangle: np.linalg.eigvalsh(a, triangle), shape=lambda a, triangle: a[:-1])
def eigh_values(g: Array, y: Array, a: Array, triangle: str) -> Any:
    vectors = eigh_vectors(a, triangle=triangle)
    return _onto_triangle((vectors * g[..., None, :]) @ vectors.mT, triangle)


@stacked(lambda a, triangle: np.linalg.eigh(a, triangle).eigenvectors, shape=lambda a, triangle: a)
def eigh_vectors(g: Array, y: Array, a: Array, triangle: str) -> Any:
    return _onto_triangle(y @ _over_gaps(y.mT @ g, eigh_values(a, triangle=triangle)) @ y.mT, triangle)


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


@stacked(lambda a: _real_eig(a)[1], shape=lambda a: a)
def eig_vectors(g: Array, y: Array, a: Array) -> Any:
    across = g - y * (y * g).sum(-2, keepdims=True)  # each vector keeps the length 1
    return solve(y.mT, _over_gaps(y.mT @ across, eig_values(a)) @ y.mT)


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


@stacked(_singular_vectors, shape=_packed_shape)
def singular_vectors(g: Array, y: Array, a: Array, full: bool) -> Any:
    """U and V, flattened and joined, so that one decomposition settles the signs of both."""
    s = singular_values(a)
    (u, v), (g_u, g_v) = unpack_vectors(y, a.shape, full), unpack_vectors(g, a.shape, full)
    (u, g_u), (v, g_v) = _without_completion(u, g_u, s.shape[-1]), _without_completion(v, g_v, s.shape[-1])
    in_u, in_v, row = u.mT @ g_u, v.mT @ g_v, s[..., None, :]
    gradient = u @ _over_gaps((in_u - in_u.mT) * row + row.mT * (in_v - in_v.mT), s * s) @ v.mT
    if a.shape[-2] > a.shape[-1]:
        return gradient + ((g_u - u @ in_u) / row) @ v.mT
    if a.shape[-2] < a.shape[-1]:
        return gradient + u @ ((g_v - v @ in_v) / row).mT
    return gradient

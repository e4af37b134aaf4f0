"""Solving, inverting and determinants, for float matrices in the last two axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.ops.cumulative import product_of_others
from tinygrad_nn.ops.elementwise import assign, detach
from tinygrad_nn.ops.families import Stacked, composite, stacked
from tinygrad_nn.ops.op import Array, conj

SMALLEST_BLOCK = 32  # below it, one call of LAPACK is quicker than splitting a matrix


def _is_lower(a: Array) -> bool:
    return not a[..., 0, -1].any() and not np.triu(a, 1).any()


def _substitute(a: Array, b: Array) -> Array:
    """Solve a lower triangular system by blocks."""
    half = a.shape[-1] // 2
    if half < SMALLEST_BLOCK:
        return np.linalg.solve(a, b)
    first = _substitute(a[..., :half, :half], b[..., :half, :])
    rest = _substitute(a[..., half:, half:], b[..., half:, :] - a[..., half:, :half] @ first)
    return np.concatenate([first, rest], -2)


def _solve(a: Array, b: Array) -> Array:
    """NumPy would factorise even a matrix that is a triangular factor already, as one from `cholesky` or `qr` is."""
    if a.shape[-1] >= 4 * SMALLEST_BLOCK:
        if _is_lower(a):
            return _substitute(a, b)
        if _is_lower(a.mT):
            return _substitute(a[..., ::-1, ::-1].copy(), b[..., ::-1, :])[..., ::-1, :].copy()
    return np.linalg.solve(a, b)


@stacked(_solve, shape=lambda a, b: (*np.broadcast_shapes(a[:-2], b[:-2]), *b[-2:]), holomorphic=True)
def solve(g: Array, y: Array, a: Array, b: Array) -> Any:
    for_b = solve(a.mT, g)
    return lambda: -for_b @ y.mT, for_b


@stacked(np.linalg.inv, shape=lambda a: a, holomorphic=True)
def inv(g: Array, y: Array, a: Array) -> Any:
    return -y.mT @ g @ y.mT


def adjoint(a: Array) -> Array:
    """The conjugate transpose."""
    return conj(a).mT


def _stein(m: Array, n: Array, c: Array) -> Array:
    (mu, u), (nu, v) = np.linalg.eigh(m), np.linalg.eigh(n)
    return u @ (adjoint(u) @ c @ v / (1 - mu[..., :, None] * nu[..., None, :])) @ adjoint(v)


@stacked(_stein, shape=np.broadcast_shapes)
def stein(g: Array, y: Array, m: Array, n: Array, c: Array) -> Any:
    """The solution of Stein's equation `y - m @ y @ n = c`, for Hermitian `m` and `n`."""
    for_c = stein(m, n, g)
    return lambda: for_c @ adjoint(y @ n), lambda: adjoint(m @ y) @ for_c, for_c


def _cut_off_space(a: Array, rtol: float) -> Array:
    _, s, vh = np.linalg.svd(a, full_matrices=False)
    return adjoint(vh) @ (vh * (s <= rtol * s[..., :1])[..., None])


# The projector onto the right singular vectors that `pinv` drops from a tall matrix.
cut_off_space = Stacked("cut_off_space", _cut_off_space, shape=lambda a, rtol: (*a[:-2], a[-1], a[-1]))


@stacked(lambda a, rtol: np.linalg.pinv(a, rtol), shape=lambda a, rtol: (*a[:-2], a[-1], a[-2]))
def pinv(g: Array, y: Array, a: Array, rtol: float) -> Any:
    """Holds for changes that keep the number of singular values above the cutoff."""
    if a.shape[-2] < a.shape[-1]:  # the products below stay small only for a tall matrix
        return pinv.rule(g.mT, y.mT, a.mT, rtol).mT  # type: ignore[misc]
    y_h, g_h = adjoint(y), adjoint(g)
    m = y @ y_h
    left = g_h @ m
    gradient = -y_h @ (g @ y_h) + left - a @ (y @ left)
    cut = np.eye(a.shape[-1], dtype=a.dtype) - y @ a
    if rtol <= max(1e-15, max(a.shape[-2:]) * np.finfo(np.float64).eps):  # only rounding errors were cut off
        return gradient + y_h @ (y @ g_h) @ cut
    # The vectors that are kept also turn towards those that were cut off, the faster the closer their values are.
    cut = assign(cut_off_space(a, rtol=rtol), cut)  # the same projector, without the rounding errors of `y @ a`
    rest = a @ cut
    turn = stein(m, adjoint(rest) @ rest, m @ (g @ rest) + y @ g_h @ cut)
    return gradient + rest @ (adjoint(turn) @ m) + y_h @ (turn @ cut)


def _invert_lower(a: Array) -> Array:
    half = a.shape[-1] // 2
    if half < SMALLEST_BLOCK:
        return np.tril(np.linalg.inv(a))
    result = np.zeros_like(a)
    result[..., :half, :half] = first = _invert_lower(a[..., :half, :half])
    result[..., half:, half:] = second = _invert_lower(a[..., half:, half:])
    result[..., half:, :half] = -second @ (a[..., half:, :half] @ first)
    return result


@stacked(_invert_lower, shape=lambda a: a, holomorphic=True, symbol="inv")
def invert_lower(g: Array, y: Array, a: Array) -> Any:
    """The inverse of a lower triangular factor, by blocks. NumPy's `inv` would factorise it once more."""
    return np.tril(-y.mT @ g @ y.mT)


@stacked(np.linalg.det, shape=lambda a: a[:-2], holomorphic=True)
def det(g: Array, y: Array, a: Array) -> Any:
    return g[..., None, None] * cofactors(a, detach(y)[..., None, None])


def _singular_cofactors(a: Array) -> Array:
    sizes = np.abs(a).max(-1)
    sizes[sizes == 0] = 1
    u, s, vt = np.linalg.svd(a / sizes[..., None])  # rows of one size, lest the small ones drown in rounding
    scale = np.sign(np.linalg.det(u @ vt))[..., None] * product_of_others(sizes)
    return scale[..., None] * conj((u * product_of_others(s)[..., None, :]) @ vt)


def _cofactors(a: Array, *known: Array) -> Array:
    determinant = np.broadcast_to(known[0][..., 0, 0] if known else np.linalg.det(a), a.shape[:-2])
    if (is_regular := determinant != 0).all():
        return determinant[..., None, None] * np.linalg.inv(a).mT
    result = np.empty_like(a)
    result[is_regular] = determinant[is_regular][:, None, None] * np.linalg.inv(a[is_regular]).mT
    result[~is_regular] = _singular_cofactors(a[~is_regular])
    return result


@stacked(_cofactors, shape=lambda a, *known: a, holomorphic=True)
def cofactors(g: Array, y: Array, a: Array, *known: Array) -> Any:
    """The gradient of `det`. As `det` is linear in each row, its slope along `g` is a sum of determinants too.

    `known` may hold the determinant, as a constant 1 x 1 matrix, which spares a factorisation.
    """
    is_swapped = np.eye(a.shape[-1], dtype=bool)[:, :, None]
    with_one_row_of_g = np.where(is_swapped, g[..., None, :, :], a[..., None, :, :])
    return np.where(is_swapped, 0, cofactors(with_one_row_of_g)).sum(-3), *[None] * len(known)


def __getattr__(name: str) -> Any:
    """The op that the first release's pickles name here, in terms of today's."""

    def logabsdet(a: Array) -> Array:
        return np.linalg.slogdet(a).logabsdet

    if name != "logabsdet":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, composite(logabsdet))

"""Solving, inverting and determinants, for float matrices in the last two axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.ops.cumulative import product_of_others
from tinygrad_nn.ops.families import Stacked, stacked
from tinygrad_nn.ops.op import Array


@stacked(np.linalg.solve, shape=lambda a, b: (*np.broadcast_shapes(a[:-2], b[:-2]), *b[-2:]))
def solve(g: Array, y: Array, a: Array, b: Array) -> Any:
    for_b = solve(a.mT, g)
    return lambda: -for_b @ y.mT, for_b


@stacked(np.linalg.inv, shape=lambda a: a)
def inv(g: Array, y: Array, a: Array) -> Any:
    return -y.mT @ g @ y.mT


@stacked(lambda a, rtol: np.linalg.pinv(a, rtol), shape=lambda a, rtol: (*a[:-2], a[-1], a[-2]))
def pinv(g: Array, y: Array, a: Array, rtol: float) -> Any:
    """Holds for changes that keep the rank."""
    if a.shape[-2] < a.shape[-1]:  # the products below stay small only for a tall matrix
        return pinv.rule(g.mT, y.mT, a.mT, rtol).mT  # type: ignore[misc]
    left, right = g.mT @ (y @ y.mT), y.mT @ (y @ g.mT)
    return -y.mT @ (g @ y.mT) + left - a @ (y @ left) + right - right @ (y @ a)


@stacked(np.linalg.det, shape=lambda a: a[:-2])
def det(g: Array, y: Array, a: Array) -> Any:
    return g[..., None, None] * cofactors(a)


def _singular_cofactors(a: Array) -> Array:
    sizes = np.abs(a).max(-1)
    sizes[sizes == 0] = 1
    u, s, vt = np.linalg.svd(a / sizes[..., None])  # rows of one size, lest the small ones drown in rounding
    scale = np.sign(np.linalg.det(u @ vt))[..., None] * product_of_others(sizes)
    return scale[..., None] * (u * product_of_others(s)[..., None, :]) @ vt


def _cofactors(a: Array) -> Array:
    determinant, result = np.asarray(np.linalg.det(a)), np.empty_like(a)
    is_regular = determinant != 0
    result[is_regular] = determinant[is_regular][:, None, None] * np.linalg.inv(a[is_regular]).mT
    if not is_regular.all():
        result[~is_regular] = _singular_cofactors(a[~is_regular])
    return result


@stacked(_cofactors, shape=lambda a: a)
def cofactors(g: Array, y: Array, a: Array) -> Any:
    """The gradient of `det`. As `det` is linear in each row, its slope along `g` is a sum of determinants too."""
    is_swapped = np.eye(a.shape[-1], dtype=bool)[:, :, None]
    with_one_row_of_g = np.where(is_swapped, g[..., None, :, :], a[..., None, :, :])
    return np.where(is_swapped, 0, cofactors(with_one_row_of_g)).sum(-3)


@stacked(lambda a: np.linalg.slogdet(a).logabsdet, shape=lambda a: a[:-2])
def logabsdet(g: Array, y: Array, a: Array) -> Any:
    return g[..., None, None] * inv(a).mT


det_sign = Stacked("det_sign", lambda a: np.linalg.slogdet(a).sign, shape=lambda a: a[:-2])

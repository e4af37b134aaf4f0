"""Solvers, factorisations and functions of the matrices in the last two axes."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from tinygrad_nn.ops import Array, Shape
from tinygrad_nn.ops.families import Stacked
from tinygrad_nn.scipy._calls import Function


def _stack_of(*shapes: Shape) -> Shape:
    return np.broadcast_shapes(*[shape[:-2] for shape in shapes])


def _like_last(*shapes: Shape, **settings: Any) -> Shape:
    return (*_stack_of(*shapes), *shapes[-1][-2:])


def each_matrix(function: Function, shape: Function = _like_last, dtype: Any = None) -> Function:
    """A kernel that calls a function of single matrices on each of a stack."""

    def kernel(*operands: Array, **settings: Any) -> Array:
        shapes = [x.shape for x in operands]
        result, stack = np.empty(shape(*shapes, **settings), dtype or np.result_type(*operands)), _stack_of(*shapes)
        operands = tuple(np.broadcast_to(x, stack + x.shape[-2:]) for x in operands) if stack else operands
        for index in np.ndindex(stack) if result.size else ():
            result[index] = function(*[x[index] for x in operands], **settings)
        return result

    return kernel


def rule_of(function: Function) -> Any:
    """Declare an op whose result has the shape of its last operand."""
    return Stacked.declare(each_matrix(function), shape=_like_last, holomorphic=True)


@rule_of(lambda a, b, lower, unit: linalg.solve_triangular(a, b, 0, lower, unit, check_finite=False))
def solve_triangular(g: Array, y: Array, a: Array, b: Array, lower: bool, unit: bool) -> Any:
    for_b = solve_triangular(a.mT, g, lower=not lower, unit=unit)
    return lambda: np.tril(-for_b @ y.mT, -unit) if lower else np.triu(-for_b @ y.mT, unit), for_b


def _shifted(x: Array, by: int) -> Array:
    """`x[..., i + by]` at each `i`, and 0 beyond the ends."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(max(-by, 0), max(by, 0))])
    return padded[..., max(by, 0) :][..., : x.shape[-1]]


@rule_of(lambda ab, b, below, above: linalg.solve_banded((below, above), ab, b, check_finite=False))
def solve_banded(g: Array, y: Array, ab: Array, b: Array, below: int, above: int) -> Any:
    """Row `above + i - j` of `ab` holds the element `i, j` of the matrix, in column `j`."""
    offsets = range(-above, below + 1)
    transposed = np.stack([_shifted(ab[..., above + offset, :], -offset) for offset in reversed(offsets)], -2)
    for_b = solve_banded(transposed, g, below=above, above=below)
    return lambda: -np.stack([(_shifted(for_b.mT, offset) * y.mT).sum(-2) for offset in offsets], -2), for_b


@rule_of(linalg.solve_sylvester)
def solve_sylvester(g: Array, y: Array, a: Array, b: Array, q: Array) -> Any:
    for_q = solve_sylvester(a.mT, b.mT, g)
    return lambda: -for_q @ y.mT, lambda: -y.mT @ for_q, for_q


def _sqrtm(a: Array) -> Array:
    root = linalg.sqrtm(a)
    if np.iscomplexobj(root) and not np.iscomplexobj(a) and root.imag.any():
        raise ValueError("This real matrix has a complex square root. Pass it as a.astype(complex).")
    return root if np.iscomplexobj(a) else root.real


@rule_of(_sqrtm)
def sqrtm(g: Array, y: Array, a: Array) -> Any:
    """From y @ y = a. No eigenvectors are used, so eigenvalues may repeat."""
    return solve_sylvester(y.mT, y.mT, g)


@Stacked.declare(lambda a: linalg.expm(a), shape=_like_last, holomorphic=True)
def expm(g: Array, y: Array, a: Array) -> Any:
    return expm_frechet(a.mT, g)


def _triangular_blocks(diagonal: Array, corner: Array) -> Array:
    diagonal, corner = np.broadcast_arrays(diagonal, corner)
    return np.block([[diagonal, corner], [np.zeros(corner.shape, corner.dtype), diagonal]])


def _expm_frechet(a: Array, e: Array) -> Array:
    if not (np.isfinite(a).all() and np.isfinite(e).all()):
        return np.nan
    return linalg.expm_frechet(a, e, compute_expm=False)


@rule_of(_expm_frechet)
def expm_frechet(g: Array, y: Array, a: Array, e: Array) -> Any:
    """The slope of `expm` at `a` along `e`. It is the upper right block of expm([[a, e], [0, a]])."""

    def for_a() -> Array:
        blocks = _triangular_blocks(a.mT, e.mT), _triangular_blocks(g, np.zeros((), g.dtype))
        return expm_frechet(*blocks)[..., : a.shape[-1], a.shape[-1] :]

    return for_a, lambda: expm_frechet(a.mT, g)


def _pivots_shape(a: Shape) -> Shape:
    return (*a[:-2], 1, min(a[-2:]))


def _row_order_shape(pivots: Shape, rows: int) -> Shape:
    return (*pivots[:-2], rows, 1)


def _row_order(pivots: Array, rows: int) -> Array:
    order = list(range(rows))
    for row, other in enumerate(pivots[0].tolist()):
        order[row], order[other] = order[other], order[row]
    return np.array(order)[:, None]


# LAPACK's row swaps, as a row, and the order in which they leave the rows, as a column.
lu_pivots = Stacked(
    "lu_pivots",
    each_matrix(lambda a: linalg.lu_factor(a, check_finite=False)[1], _pivots_shape, np.int32),
    shape=_pivots_shape,
    dtype=np.int32,
)
row_order = Stacked(
    "row_order", each_matrix(_row_order, _row_order_shape, np.intp), shape=_row_order_shape, dtype=np.intp
)


def reorder(x: Array, pivots: Array, undo: bool = False) -> Array:
    """`x` after the row swaps, or before them."""
    order = row_order(pivots, rows=x.shape[-2])
    order = np.argsort(order, -2) if undo else order
    rank = max(x.ndim, order.ndim)
    return np.take_along_axis(x[(None,) * (rank - x.ndim)], order[(None,) * (rank - order.ndim)], -2)


def _without_lost_pivots(lu: Array) -> Array:
    """A pivot that is only the rounding error of its subtraction becomes 0, so the matrix counts as singular."""
    size = lu.shape[-1]
    subtracted = abs(np.tril(lu, -1) * lu.mT).sum(-1, keepdims=True)
    is_lost = abs(lu) < size * np.finfo(lu.dtype).eps * subtracted
    return np.where(is_lost & np.eye(size, dtype=bool), 0, lu)


@Stacked.declare(each_matrix(lambda a: linalg.lu_factor(a, check_finite=False)[0]), shape=_like_last, holomorphic=True)
def lu(g: Array, y: Array, a: Array) -> Any:
    """L below the diagonal and U from there on. In a matrix that is not square, one of them has a part beyond."""
    size = min(a.shape[-2:])
    square, g_square = _without_lost_pivots(y[..., :size, :size]), g[..., :size, :size]

    def over_l(x: Array) -> Array:
        return solve_triangular(square.mT, x, lower=False, unit=True)

    def over_u(x: Array) -> Array:
        return solve_triangular(square, x.mT, lower=False, unit=False).mT

    below, right = over_u(g[..., size:, :size]), over_l(g[..., :size, size:])
    g_l = np.tril(g_square - right @ y[..., :size, size:].mT, -1)
    g_u = np.triu(g_square - y[..., size:, :size].mT @ below)
    inner = np.tril(g_l + np.tril(square, -1).mT @ g_l, -1) + np.triu(g_u @ np.triu(square).mT)
    beyond, axis = (below, -2) if a.shape[-2] > size else (right, -1)
    return reorder(np.concatenate([over_l(over_u(inner)), beyond], axis), lu_pivots(a), undo=True)

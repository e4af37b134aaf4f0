"""`scipy.linalg`. A function that reads one triangle of a matrix gives that triangle all of the gradient.

Each takes stacks of matrices too. `overwrite_a` and its kin only ever permit a write, and none is made to a Value.
"""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np
import scipy.linalg

from tinygrad_nn.numpy._forwarding import forward
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.numpy_api.arguments import as_float, as_operand
from tinygrad_nn.scipy._calls import Function, extends, finite, numbers_of
from tinygrad_nn.scipy._ops import linalg as rules
from tinygrad_nn.transforms.boundary import as_value

__getattr__, __dir__ = forward(__name__)


def _square(data: Any, check_finite: bool = False) -> Array:
    a = np.atleast_2d(finite(data, check_finite))
    if a.shape[-1] != a.shape[-2]:
        raise ValueError(f"This needs a square matrix, or a stack of them, but it was given shape {a.shape}.")
    return a


def _by_columns(solver: Function, a: Array, b: Any, check_finite: bool) -> Array:
    """`solver(a, b)`, where `b` may be a vector."""
    b = np.atleast_1d(finite(b, check_finite))
    if b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ValueError(f"Can't solve for {a.shape[-1]} unknowns with a right side of shape {b.shape}.")
    return solver(a, b) if b.ndim > 1 else solver(a, b[:, None])[..., 0]


def _transposed(a: Array, trans: Any) -> Array:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0 or 'N', 1 or 'T', or 2 or 'C', but it is {trans!r}.")
    return a if trans in (0, "N") else a.mT if trans in (1, "T") else a.mT.conj()


def _triangular(a: Array, b: Array, lower: bool, trans: Any = 0, unit: bool = False) -> Array:
    return rules.solve_triangular(_transposed(a, trans), b, lower=bool(lower) == (trans in (0, "N")), unit=bool(unit))


@extends(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve `a @ x = b`, reading one triangle of `a`."""
    solver = lambda a, b: _triangular(a, b, lower, trans, unit_diagonal)
    return _by_columns(solver, _square(a, check_finite), b, check_finite)


@extends(scipy.linalg.cholesky)
def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The triangular factor of a positive definite matrix, by default the upper one."""
    return np.linalg.cholesky(_square(a, check_finite), upper=not lower)


@extends(scipy.linalg.cho_factor)
def cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, bool]:
    """The factor for `cho_solve`. Its unused triangle is zero."""
    return cholesky(a, lower, check_finite=check_finite), lower


@extends(scipy.linalg.cho_solve)
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Array:
    """Solve `a @ x = b`, given `cho_factor(a)`.

    >>> tn.grad(lambda a: cho_solve(cho_factor(a * np.eye(2)), np.ones(2)).sum())(4.0)
    -0.125
    """
    factor, lower = c_and_lower
    first, second = ("N", "C") if lower else ("C", "N")
    solver = lambda c, b: _triangular(c, _triangular(c, b, lower, first), lower, second)
    return _by_columns(solver, _square(factor, check_finite), b, check_finite)


@extends(scipy.linalg.lu_factor)
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Array]:
    """L and U in one matrix, and the row swaps."""
    a = np.atleast_2d(finite(a, check_finite))
    return rules.lu(a), rules.lu_pivots(a)[..., 0, :]


@extends(scipy.linalg.lu_solve)
def lu_solve(lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True) -> Array:
    """Solve `a @ x = b`, given `lu_factor(a)`."""
    pivots = as_operand(lu_and_piv[1])[..., None, :]

    def solver(lu: Array, b: Array) -> Array:
        b = as_value(b)  # only a Value can be indexed by one
        if not trans:
            return _triangular(lu, _triangular(lu, rules.reorder(b, pivots), True, unit=True), False)
        return rules.reorder(_triangular(lu, _triangular(lu, b, False, trans), True, trans, True), pivots, undo=True)

    return _by_columns(solver, _square(lu_and_piv[0]), b, check_finite)


def _as_read(a: Array, structure: str | None, lower: bool) -> Array:
    """The matrix that SciPy takes `a` for, if it is told that `a` has this structure."""
    if structure in (None, "gen", "general", "banded"):
        return a
    if structure in ("sym", "symmetric", "her", "hermitian"):
        is_read = np.tri(a.shape[-1], dtype=bool)
        return np.where(is_read if lower else is_read.T, a, a.mT if structure.startswith("sym") else a.mT.conj())
    if structure in ("diagonal", "tridiagonal"):
        width = int(structure == "tridiagonal")
        return np.tril(np.triu(a, -width), width)
    if structure in ("upper triangular", "lower triangular"):
        return np.tril(a) if structure.startswith("lower") else np.triu(a)
    raise ValueError(f"assume_a={structure!r} is not a recognized matrix structure. Try 'gen', 'sym' or 'pos'.")


@extends(scipy.linalg.solve)
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    """Solve `a @ x = b`."""
    a = _square(a, check_finite)
    if assume_a in ("pos", "positive definite"):
        factor = cholesky(a, lower, check_finite=False)
        return cho_solve((factor.conj() if transposed else factor, lower), finite(b, check_finite), check_finite=False)
    a = _as_read(a, assume_a, lower)
    return _by_columns(np.linalg.solve, a.mT if transposed else a, b, check_finite)


@extends(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: Any, ab: Any, b: Any, overwrite_ab: bool = False, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """Solve `a @ x = b`, given the diagonals of `a` as the rows of `ab`. The gradient stays banded too."""
    (below, above), ab = map(int, l_and_u), finite(ab, check_finite)
    if ab.ndim < 2 or ab.shape[-2] != below + above + 1:
        raise ValueError(f"ab needs a row for each of the {below + above + 1} diagonals, but its shape is {ab.shape}.")
    return _by_columns(lambda ab, b: rules.solve_banded(ab, b, below=below, above=above), ab, b, check_finite)


@extends(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Array:
    """Solve `a @ x + x @ b = q`."""
    a, b, q = _square(a), _square(b), as_float(q)
    if q.shape[-2:] != (a.shape[-1], b.shape[-1]):
        raise ValueError(f"For a of shape {a.shape} and b of shape {b.shape}, q can't have shape {q.shape}.")
    dtype = np.result_type(a.dtype, b.dtype, q.dtype)
    return rules.solve_sylvester(*[x.astype(dtype, copy=False) for x in (a, b, q)])


@extends(scipy.linalg.expm)
def expm(A: Any) -> Array:
    """The matrix exponential. Its derivatives are exact where eigenvalues repeat.

    >>> tn.grad(lambda a: expm(a)[0, 1])(np.zeros((2, 2)))
    array([[0., 1.],
           [0., 0.]])
    """
    return rules.expm(_square(A))


@extends(scipy.linalg.sqrtm)
def sqrtm(A: Any) -> Array:
    """The principal square root of a matrix. Its derivatives are exact where eigenvalues repeat."""
    a = _square(A)
    numbers = numbers_of([a]) if a.dtype.kind == "f" and a.size else None
    if numbers and np.iscomplexobj(root := scipy.linalg.sqrtm(numbers[0])) and root.imag.any():
        a = a.astype(np.result_type(a.dtype, 1j))
    return rules.sqrtm(a)


@extends(scipy.linalg.block_diag)
def block_diag(*arrs: Any) -> Array:
    """The matrix that has these blocks along its diagonal."""
    blocks = [np.atleast_2d(as_operand(block)) for block in arrs]
    stack = np.broadcast_shapes(*[block.shape[:-2] for block in blocks])
    edges = list(accumulate([block.shape[-1] for block in blocks], initial=0))
    rows = [
        np.pad(
            np.broadcast_to(block, stack + block.shape[-2:]), [(0, 0)] * (len(stack) + 1) + [(start, edges[-1] - end)]
        )
        for block, start, end in zip(blocks, edges, edges[1:], strict=False)
    ]
    return np.concatenate(rows, -2)

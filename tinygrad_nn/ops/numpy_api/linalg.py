"""`np.linalg`: norms, solvers and decompositions."""

from __future__ import annotations

import operator
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_nn.ops import decompositions, linalg
from tinygrad_nn.ops.families import composite, kept_shape
from tinygrad_nn.ops.numpy_api.arguments import as_axes, as_float, as_plain
from tinygrad_nn.ops.numpy_api.statistics import root
from tinygrad_nn.ops.op import Array, Function, Shape, implements


def _matrices(data: Any) -> Array:
    a = as_float(data)
    if a.ndim < 2:
        raise np.linalg.LinAlgError(f"This needs a matrix or a stack of them, not shape {a.shape}. Try np.atleast_2d.")
    return a


def _square(data: Any) -> Array:
    a = _matrices(data)
    if a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(
            f"This needs square matrices, not shape {a.shape}. np.linalg.lstsq, pinv and svd take any matrix."
        )
    return a


@cache
def _result_type(function: Function) -> Any:
    """The named tuple that a function returns, which NumPy does not export."""
    return type(function(np.eye(1)))


@composite
def norm(x: Array, order: float, axis: Shape, keepdims: bool) -> Array:
    if order == 2:
        return root((x * x).sum(axis, keepdims=keepdims))
    if order in (np.inf, -np.inf):
        return (np.max if order > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    if order in (0, 1):
        return (abs(x) if order else (x != 0).astype(x.dtype)).sum(axis, keepdims=keepdims)
    return root((abs(x) ** order).sum(axis, keepdims=keepdims), order)


@implements(np.linalg.vector_norm)
def vector_norm(x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"ord={ord!r} is no norm of a vector. Pass a number, or two axes for a norm of matrices.")
    return norm(as_float(x), order=float(ord), axis=as_axes(axis, x.ndim), keepdims=bool(keepdims))


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    x = _matrices(x)
    if ord in ("fro", "f"):
        result = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        result = svdvals(x).sum(-1)
    elif ord in (1, -1, 2, -2, np.inf, -np.inf):
        sizes = svdvals(x) if abs(ord) == 2 else abs(x).sum(-2 if abs(ord) == 1 else -1)
        result = sizes.max(-1) if ord > 0 else sizes.min(-1)
    else:
        raise ValueError(f"ord={ord!r} is no norm of a matrix. Use 'fro', 'nuc', 1, 2 or inf.")
    return result[..., None, None] if keepdims else result


@implements(np.linalg.norm)
def _norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if ord is None or len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"A norm with ord={ord!r} is over one axis or two, not {len(axes)}. Pass axis=.")
    result = matrix_norm(np.moveaxis(x, axes, (-2, -1)), ord=ord)
    return result.reshape(kept_shape(x.shape, axes)) if keepdims else result


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Array:
    a, b = _square(a), as_float(b)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ValueError(f"Can't solve shape {a.shape} for a right side of shape {b.shape}: it needs as many rows.")
    return linalg.solve(a, b) if b.ndim > 1 else linalg.solve(a, b[:, None])[..., 0]


implements(np.linalg.inv)(lambda a: linalg.inv(_square(a)))
implements(np.linalg.det)(lambda a: linalg.det(_square(a)))


@implements(np.linalg.slogdet)
def slogdet(a: Array) -> Any:
    a = _square(a)
    return _result_type(np.linalg.slogdet)(linalg.det_sign(a), linalg.logabsdet(a))


@implements(np.linalg.pinv)
def pinv(a: Array, rcond: float | None = None, hermitian: bool = False, *, rtol: float | None = 1e-15) -> Array:
    a = _symmetric(a) if hermitian else _matrices(a)
    cutoff = rtol if rcond is None else rcond
    return linalg.pinv(a, rtol=float(max(a.shape[-2:]) * np.finfo(a.dtype).eps if cutoff is None else cutoff))


def _symmetric(a: Array) -> Array:
    """The matrix that NumPy reads from the lower triangle."""
    a = _square(a)
    return np.where(np.tri(a.shape[-1], dtype=bool), a, a.mT)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Array, Array, Any, Array]:
    a, b = _matrices(a), as_float(b)
    rows, columns = a.shape
    epsilon = float(np.finfo(a.dtype).eps)
    cutoff = max(rows, columns) * epsilon if rcond is None else rcond if rcond >= 0 else epsilon
    x, s = pinv(a, cutoff) @ b, svdvals(a)
    rank = np.int32(as_plain(s > cutoff * s[:1]).sum())
    residuals = ((b - a @ x) ** 2).sum(0).reshape(-1)
    return x, residuals if rank == columns < rows else residuals[:0], rank, s


@implements(np.linalg.matrix_power)
def matrix_power(a: Array, n: int) -> Array:
    _square(a)
    if operator.index(n) < 0:
        return matrix_power(np.linalg.inv(a), -n)
    if n <= 1:
        return a if n else np.full_like(a, np.eye(a.shape[-1]))
    half = matrix_power(a @ a, n // 2)
    return half @ a if n % 2 else half


@implements(np.linalg.cholesky)
def cholesky(a: Array, *, upper: bool = False) -> Array:
    return decompositions.cholesky(_square(a).mT).mT if upper else decompositions.cholesky(_square(a))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    return decompositions.eigh_values(_square(a), triangle=UPLO.upper())


@implements(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> Any:
    vectors = decompositions.eigh_vectors(_square(a), triangle=UPLO.upper())
    return _result_type(np.linalg.eigh)(eigvalsh(a, UPLO), vectors)


@implements(np.linalg.eigvals)
def eigvals(a: Array) -> Array:
    return decompositions.eig_values(_square(a))


@implements(np.linalg.eig)
def eig(a: Array) -> Any:
    return _result_type(np.linalg.eig)(eigvals(a), decompositions.eig_vectors(_square(a)))


@implements(np.linalg.svdvals)
def svdvals(x: Array) -> Array:
    return decompositions.singular_values(_matrices(x))


@implements(np.linalg.svd)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    a, full = _symmetric(a) if hermitian else _matrices(a), bool(full_matrices)
    if not compute_uv:
        return svdvals(a)
    u, v = decompositions.unpack_vectors(decompositions.singular_vectors(a, full=full), a.shape, full)
    return _result_type(np.linalg.svd)(u, svdvals(a), v.mT)

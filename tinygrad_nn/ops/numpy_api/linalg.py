"""`np.linalg`: norms, solvers and decompositions."""

from __future__ import annotations

import operator
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_nn.ops import decompositions, linalg, reductions
from tinygrad_nn.ops.elementwise import detach
from tinygrad_nn.ops.families import composite, kept_shape
from tinygrad_nn.ops.numpy_api.arguments import as_axes, as_float, as_plain
from tinygrad_nn.ops.numpy_api.statistics import squared_size
from tinygrad_nn.ops.op import Array, Function, Shape, implements, needs_gradient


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
        return reductions.euclidean_norm(x, axis=axis, keepdims=keepdims)
    if order in (np.inf, -np.inf):
        return (np.max if order > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    if order in (0, 1):
        return (abs(x) if order else (x != 0).astype(np.finfo(x.dtype).dtype)).sum(axis, keepdims=keepdims)
    sizes = abs(x)
    total = (sizes**order).sum(axis, keepdims=keepdims)
    is_tip = total == 0  # the root's slope is infinite there, so take that of abs
    at_tip = sizes.max(axis, keepdims=keepdims) if order > 0 and x.size else 0
    return np.where(is_tip, at_tip, np.where(is_tip, 1, total) ** (1 / order))


@implements(np.linalg.vector_norm)
def vector_norm(x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"ord={ord!r} is no norm of a vector. Pass a number, or two axes for a norm of matrices.")
    x, settings = as_float(x), {"axis": as_axes(axis, x.ndim), "keepdims": bool(keepdims)}
    return reductions.euclidean_norm(x, **settings) if ord == 2 else norm(x, order=float(ord), **settings)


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
    sign, logarithm = decompositions.slogdet(_square(a))
    is_step = sign.dtype.kind != "c"
    return _result_type(np.linalg.slogdet)(detach(sign) if is_step else sign, logarithm)


@implements(np.linalg.pinv)
def pinv(a: Array, rcond: float | None = None, hermitian: bool = False, *, rtol: float | None = 1e-15) -> Array:
    a = _symmetric(a) if hermitian else _matrices(a)
    cutoff = rtol if rcond is None else rcond
    return linalg.pinv(a, rtol=float(max(a.shape[-2:]) * np.finfo(a.dtype).eps if cutoff is None else cutoff))


def _symmetric(a: Array) -> Array:
    """The matrix that NumPy reads from the lower triangle."""
    a = _square(a)
    lower = np.where(np.eye(a.shape[-1], dtype=bool), a.real, a)
    return np.where(np.tri(a.shape[-1], dtype=bool), lower, linalg.adjoint(a))


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Array, Array, Any, Array]:
    a, b = _matrices(a), as_float(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(f"lstsq needs one matrix and as many rows of targets, not {a.shape} and {b.shape}.")
    (rows, columns), dtype = a.shape, np.result_type(a.dtype, b.dtype)
    a, b = [x.astype(np.promote_types(x.dtype, np.float64), copy=False) for x in (a, b)]  # as NumPy does
    epsilon, real = float(np.finfo(np.float64).eps), np.finfo(dtype).dtype
    cutoff = max(rows, columns) * epsilon if rcond is None else rcond if 0 < rcond < 1 else epsilon / 2
    x, s = pinv(a, cutoff) @ b, decompositions.singular_values(a)
    rank = np.int32(as_plain(s > cutoff * s[:1]).sum())
    residuals = squared_size(b - a @ x).sum(0).reshape(-1)
    residuals = residuals if rank == columns < rows else residuals[:0]
    return x.astype(dtype, copy=False), residuals.astype(real, copy=False), rank, s.astype(real, copy=False)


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


def _triangle(UPLO: str) -> str:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {UPLO!r}.")
    return UPLO.upper()


@implements(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> Any:
    return _result_type(np.linalg.eigh)(*decompositions.eigh(_square(a), triangle=_triangle(UPLO)))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    """A gradient needs the vectors too, so they are then found at once. Likewise for `eigvals` and `svdvals`."""
    return eigh(a, UPLO)[0] if needs_gradient(a) else decompositions.eigh_values(_square(a), triangle=_triangle(UPLO))


def _are_real(a: Array, values: Array) -> bool:
    """Whether NumPy would give these eigenvalues of `a` as real numbers."""
    if a.dtype.kind == "c" or np.linalg.eigvals(np.eye(1)).dtype.kind == "c":  # the latter from NumPy 2.5
        return False
    try:
        return not np.any(values.imag != 0)
    except (TypeError, RuntimeError):  # vmap and trace_once have no numbers to show, so the dtype must serve any
        return False


@implements(np.linalg.eig)
def eig(a: Array) -> Any:
    factors = decompositions.eig(_square(a))
    return _result_type(np.linalg.eig)(*[x.real for x in factors] if _are_real(a, factors[0]) else factors)


@implements(np.linalg.eigvals)
def eigvals(a: Array) -> Array:
    values = decompositions.eig(_square(a))[0] if needs_gradient(a) else decompositions.complex_eig_values(_square(a))
    return values.real if _are_real(a, values) else values


@implements(np.linalg.svd)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    a = _symmetric(a) if hermitian else _matrices(a)
    return _result_type(np.linalg.svd)(*decompositions.svd(a, full=bool(full_matrices))) if compute_uv else svdvals(a)


@implements(np.linalg.svdvals)
def svdvals(x: Array) -> Array:
    return svd(x, full_matrices=False)[1] if needs_gradient(x) else decompositions.singular_values(_matrices(x))


@implements(np.linalg.qr)
def qr(a: Array, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"np.linalg.qr of a Value has the modes 'reduced', 'complete' and 'r', but not {mode!r}.")
    q, r = decompositions.qr(_matrices(a), full=mode == "complete")
    return r if mode == "r" else _result_type(np.linalg.qr)(q, r)


@implements(np.linalg.cond)
def cond(x: Array, p: Any = None) -> Array:
    if p in (None, 2, -2):
        s = svdvals(x)
        return s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    return matrix_norm(x, ord=p) * matrix_norm(np.linalg.inv(x), ord=p)

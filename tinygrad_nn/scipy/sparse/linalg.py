"""`scipy.sparse.linalg`: solvers for a constant sparse matrix, which never becomes dense."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from tinygrad_nn.engine import no_grad
from tinygrad_nn.numpy._forwarding import forward
from tinygrad_nn.ops import Array, Op, Params, Shape
from tinygrad_nn.ops.numpy_api.arguments import as_float, as_operand, holds_operand
from tinygrad_nn.ops.sparse import SparseMap, matrix_of, parts_of
from tinygrad_nn.scipy._calls import Function, extends
from tinygrad_nn.scipy._implicit.calls import refuse_without_numbers
from tinygrad_nn.scipy._implicit.closures import Closure
from tinygrad_nn.scipy._implicit.problems import deferred
from tinygrad_nn.scipy._implicit.roots import Linear
from tinygrad_nn.transforms.boundary import as_value

__getattr__, __dir__ = forward(__name__)


def _spsolve(b: Array, *parts: Array, ordering: str | None, **layout: Any) -> Array:
    dtype = np.result_type(b, parts[0])
    matrix = matrix_of(parts, **layout).astype(dtype)  # a copy, as SciPy sorts the indices in place
    return linalg.spsolve(matrix, b.astype(dtype), ordering).reshape(b.shape) if b.size else b.astype(dtype)


@SparseMap.declare(_spsolve, symbol="spsolve", holomorphic=True)
def sparse_solve(g: Array, y: Array, b: Array, *parts: Array, is_transposed: bool, **settings: Any) -> Any:
    return sparse_solve(g, *parts, is_transposed=not is_transposed, **settings), None, None, None


@extends(linalg.spsolve)
def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Array:
    """Solve `A @ x = b` by a sparse factorisation.

    >>> tn.grad(lambda b: spsolve(sparse.diags([2.0, 4.0]).tocsr(), b).sum())(np.ones(2))
    array([0.5 , 0.25])
    """
    if holds_operand(A):
        raise TypeError("spsolve takes a constant sparse matrix. For a matrix that is a Value, use linalg.solve.")
    A, b = A if sparse.issparse(A) else sparse.csr_array(A), as_float(b)
    if b.ndim not in (1, 2) or A.shape != (len(b), len(b)):
        raise ValueError(
            f"spsolve needs a square matrix and a right side of as many rows, not {A.shape} and {b.shape}."
        )
    columns = b[:, None] if b.ndim == 1 else b
    x = sparse_solve(columns, *parts_of(A), shape=A.shape, is_transposed=False, ordering=permc_spec)
    return x[:, 0] if x.shape[1] == 1 else x


class _OperatorProduct(Op):
    def infer(self, operands: Any, params: Params) -> tuple[Shape, np.dtype[Any]]:
        return operands[0].shape, operands[0].dtype

    def may_raise(self, params: Params) -> bool:
        return True


@_OperatorProduct.declare(lambda x, operator: operator.matvec(x).astype(x.dtype), symbol="@")
def hermitian_product(g: Array, y: Array, x: Array, operator: Any) -> Any:
    return hermitian_product(g, operator=operator)


def _product_with(A: Any) -> tuple[Function, bool]:
    """`x -> A @ x`, and whether a Value takes part in it."""
    if not isinstance(A, linalg.LinearOperator):
        matrix = A if sparse.issparse(A) else as_operand(A)
        return lambda x: matrix @ x, holds_operand(A)
    with no_grad():  # `matvec` would turn a Value into an array, and `_matvec` is what a subclass defines
        if holds_operand(A._matvec(np.ones(A.shape[1], A.dtype))):
            return lambda x: as_operand(A._matvec(x)).reshape(-1), True
    return lambda x: hermitian_product(x, operator=A), False


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Function | None = None,
) -> tuple[Array, Any]:
    """Solve `A @ x = b` by conjugate gradients. `A` may be a Value, or a `LinearOperator` that closes over some."""
    options = {"rtol": rtol, "atol": atol, "maxiter": maxiter, "M": M, "callback": callback}
    product, has_values = _product_with(A)
    if not (has_values or holds_operand([b, x0])):
        return linalg.cg(A, b, x0, **options)
    b, shape = as_value(as_float(b)), np.shape(A)
    if shape != (b.size, b.size) or b.shape not in ((b.size,), (b.size, 1)):
        raise ValueError(f"cg needs a square matrix and a vector of that length, not {shape} and {b.shape}.")
    b = b.reshape(-1).astype(np.result_type(b.dtype, getattr(A, "dtype", float)))
    closure, starts = Closure(product, b), [] if x0 is None or isinstance(x0, str) else [as_value(as_float(x0))]

    def run(f: Function, b: Array, start: Any = x0) -> Array:
        return np.append(*linalg.cg(linalg.LinearOperator(shape, f, dtype=b.dtype), b, start, **options)).astype(
            b.dtype
        )

    if (found := closure.solve(run, b, *starts)) is None:
        refuse_without_numbers(options, "callback")
        found, _ = deferred(lambda *given: (run(*given), True), closure, [b, *starts], ((len(b) + 1,), b.dtype))
    function, rest = closure.pure()
    preconditioner = None if M is None else linalg.aslinearoperator(M)
    settings = ("rtol", max(rtol, 10 * float(np.finfo(b.dtype).eps))), ("atol", atol), ("M", preconditioner)
    x = Linear(function, linalg.cg, settings).given(found[:-1], found[-1] == 0, b, *rest)
    return x, found[-1].real.astype(int) if holds_operand(found) else int(found[-1].real)

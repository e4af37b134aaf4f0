"""A constant sparse matrix times an array. The matrix stays sparse: an op takes the three arrays of its CSR form."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from types import FrameType
from typing import Any

import numpy as np

from tinygrad_nn.ops.op import Array, Op, Params, Shape


def is_sparse(data: Any) -> bool:
    return hasattr(data, "tocsr")


def is_matrix(data: Any) -> bool:
    """Whether `data` is one of SciPy's older sparse matrices, for which * is the matrix product."""
    return is_sparse(data) and type(data).__name__.endswith("matrix")


def is_asked_by_product(caller: FrameType) -> bool:
    """Whether `caller` is SciPy's `matrix @ operand`, which lets the operand take over only if it is no array."""
    name, module = caller.f_code.co_name, caller.f_globals.get("__name__", "")
    return name in ("_matmul_dispatch", "_mul_dispatch") and module.startswith("scipy.sparse")


def parts_of(matrix: Any) -> tuple[Array, Array, Array]:
    matrix = matrix.tocsr()
    return matrix.data, matrix.indices, matrix.indptr


def matrix_of(parts: Sequence[Array], shape: Shape, is_transposed: bool) -> Any:
    matrix = import_module("scipy.sparse").csr_array(tuple(parts), shape)
    return matrix.T if is_transposed else matrix


class SparseMap(Op):
    """A linear map of the columns of `x`, given as `op(x, *parts, shape=, is_transposed=)`."""

    def infer(self, operands: Sequence[Any], params: Params) -> tuple[Shape, np.dtype[Any]]:
        x, data = operands[:2]
        return (params["shape"][params["is_transposed"]], x.shape[1]), np.result_type(x.dtype, data.dtype)

    def batch(self, operands: Sequence[Array], params: Params) -> Array:
        x, *parts = operands
        count, rows, columns = x.shape
        result = self(np.moveaxis(x, 0, 1).reshape(rows, count * columns), *[part[0] for part in parts], **params)
        return np.moveaxis(result.reshape(len(result), count, columns), 1, 0)


@SparseMap.declare(lambda x, *parts, **layout: matrix_of(parts, **layout) @ x, symbol="@", holomorphic=True)
def sparse_matmul(g: Array, y: Array, x: Array, *parts: Array, shape: Shape, is_transposed: bool) -> Any:
    return sparse_matmul(g, *parts, shape=shape, is_transposed=not is_transposed), None, None, None


def product(a: Any, b: Any) -> Array:
    """`a @ b`, where one is a sparse matrix and the other a Value."""
    is_on_right = is_sparse(b)
    matrix, x = (b, a) if is_on_right else (a, b)
    if matrix.ndim != 2 or x.ndim not in (1, 2) or a.shape[-1] != b.shape[0]:
        raise ValueError(
            f"Can't multiply shape {a.shape} by shape {b.shape}. A sparse matrix takes a vector or a matrix of "
            "the matching length. For a stack of them, use tn.vmap."
        )
    columns = x[:, None] if x.ndim == 1 else x.T if is_on_right else x
    result = sparse_matmul(columns, *parts_of(matrix), shape=matrix.shape, is_transposed=is_on_right)
    return result[:, 0] if x.ndim == 1 else result.T if is_on_right else result

"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_nn.ops import contractions, sparse
from tinygrad_nn.ops.families import composite
from tinygrad_nn.ops.numpy_api.arguments import as_operand, as_operands
from tinygrad_nn.ops.op import Array, Operand, conj, implements


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Array, x2: Array) -> Array:
    if sparse.is_sparse(x1) or sparse.is_sparse(x2):
        return sparse.product(x1, x2)
    a: Array = x1 if isinstance(x1, Operand) or type(x1) is np.ndarray else as_operand(x1)
    b: Array = x2 if isinstance(x2, Operand) or type(x2) is np.ndarray else as_operand(x2)
    left, right = a.shape, b.shape
    if len(left) == len(right) == 2 and left[1] == right[0]:  # by far the commonest case
        return contractions.matmul(a, b)
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise ValueError(
            f"Can't take the matrix product of shapes {left} and {right}: the first needs as many columns as the "
            "second has rows. Transpose one of them, or use * to multiply element by element."
        )
    if len(left) > 1 and len(right) > 1:
        return contractions.matmul(a, b)
    return contractions.contract(a, b, labels=_vector_labels(len(left), len(right)))


@cache
def _vector_labels(rank_a: int, rank_b: int) -> contractions.Labels:
    """`@` as a contraction, where one operand or both are vectors."""
    in_a = tuple(range(rank_a))
    in_b = in_a[-1:] if rank_b == 1 else (*range(1, rank_b - 1), 0, rank_b)
    return in_a, in_b, tuple(i for i in in_a + in_b if i != in_a[-1])


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = as_operands(a, b)
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    if [a.shape[i] for i in of_a] != [b.shape[i] for i in of_b]:
        raise ValueError(f"Can't sum axes {of_a} of shape {a.shape} with axes {of_b} of {b.shape}: lengths must match.")
    in_a = tuple(range(a.ndim))
    in_b = tuple(of_a[of_b.index(i)] if i in of_b else a.ndim + i for i in range(b.ndim))
    return contractions.contract(a, b, labels=(in_a, in_b, tuple(i for i in in_a + in_b if i not in of_a)))


@implements(np.dot)
def dot(a: Any, b: Any) -> Array:
    a, b = as_operands(a, b)
    if not a.ndim or not b.ndim:
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.inner)
def inner(a: Any, b: Any) -> Array:
    a, b = as_operands(a, b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@implements(np.outer, np.linalg.outer)
def outer(a: Any, b: Any) -> Array:
    a, b = as_operands(a, b)
    return a.reshape(-1, 1) * b.reshape(-1)


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Array:
    a, b = as_operands(a, b)
    return matmul(conj(a).reshape(-1), b.reshape(-1))


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Array:
    a, b = [np.moveaxis(x, axis, -1) for x in as_operands(x1, x2)]
    return matmul(conj(a)[..., None, :], b[..., None])[..., 0, 0].copy()


implements(np.linalg.tensordot)(lambda x1, x2, *, axes=2: tensordot(x1, x2, axes))
if hasattr(np, "matvec"):  # from NumPy 2.2
    implements(np.matvec)(lambda x1, x2: matmul(x1, as_operand(x2)[..., None])[..., 0])
    implements(np.vecmat)(lambda x1, x2: matmul(conj(as_operand(x1))[..., None, :], x2)[..., 0, :])


@implements(np.kron)
@composite
def kron(a: Array, b: Array) -> Array:
    rank = max(a.ndim, b.ndim)
    left, right = (1,) * (rank - a.ndim) + a.shape, (1,) * (rank - b.ndim) + b.shape
    product = a.reshape([n for size in left for n in (size, 1)]) * b.reshape([n for size in right for n in (1, size)])
    return product.reshape([m * n for m, n in zip(left, right, strict=True)])


@implements(np.cross)
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = list(np.moveaxis(as_operand(a), axisa, 0)), list(np.moveaxis(as_operand(b), axisb, 0))
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError(f"A cross product needs vectors of length 3, not {len(u)} and {len(v)}. Check the axis.")
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    u, v = [*u, 0], [*v, 0]  # a vector in the plane has a third component of 0
    return np.stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


implements(np.linalg.cross)(lambda x1, x2, *, axis=-1: cross(x1, x2, axis=axis))


@implements(np.trace)
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


implements(np.linalg.trace)(lambda x, *, offset=0, dtype=None: trace(x, offset, -2, -1, dtype))


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Array:
    factors = as_operands(*arrays)
    labels = [[i, i + 1] for i in range(len(factors))]
    ends = [0] * (factors[0].ndim - 1) + [len(factors)] * (factors[-1].ndim - 1)
    labels[0], labels[-1] = labels[0][-factors[0].ndim :], labels[-1][: factors[-1].ndim]
    return np.einsum(*[item for pair in zip(factors, labels, strict=True) for item in pair], ends)

"""Functions that ask about, change or join shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinygrad_nn.ops import elementwise, reshaping
from tinygrad_nn.ops.numpy_api.arguments import as_operand, as_shape
from tinygrad_nn.ops.op import Array, implements

implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[axis])


@implements(np.reshape)
def reshape(a: Array, shape: Any, order: str = "C") -> Array:
    shape = as_shape(shape)
    if order == "F":
        return reshape(a.T, shape[::-1]).T
    if order != "C":
        raise ValueError(f"A Value has no memory order, so order={order!r} is ambiguous. Pass 'C' or 'F'.")
    if min(shape, default=0) < 0 or math.prod(shape) != a.size:
        shape = np.empty(a.shape, []).reshape(shape).shape  # an array of no bytes: NumPy fills in the -1, or objects
    return reshaping.reshape(a, shape=shape)


@implements(np.ravel)
def ravel(a: Array, order: str = "C") -> Array:
    return reshape(a, -1, order)


@implements(np.transpose)
def transpose(a: Array, axes: Sequence[int] | None = None) -> Array:
    order = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return reshaping.transpose(a, axes=order)


@implements(np.swapaxes)
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    order = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    order[first], order[second] = second, first
    return reshaping.transpose(a, axes=tuple(order))


@implements(np.moveaxis)
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    # Let NumPy move the axes of an empty array whose lengths are their numbers.
    return transpose(a, np.moveaxis(np.empty(range(a.ndim)), source, destination).shape if a.ndim else ())


@implements(np.expand_dims)
def expand_dims(a: Array, axis: Any) -> Array:
    return reshape(a, np.expand_dims(np.empty(a.shape, []), axis).shape)


@implements(np.squeeze)
def squeeze(a: Array, axis: Any = None) -> Array:
    return reshape(a, np.empty(a.shape, []).squeeze(axis).shape)


@implements(np.broadcast_to)
def broadcast_to(array: Array, shape: Any) -> Array:
    return reshaping.broadcast_to(array, shape=as_shape(shape))


def _joinable(arrays: Any) -> list[Array]:
    """Operands to join, with Python numbers in the dtype of the others."""
    parts = [part if type(part) in (int, float) else as_operand(part) for part in arrays]
    dtype = np.result_type(*{part if type(part) in (int, float) else part.dtype for part in parts})
    return [np.asarray(part, dtype) if type(part) in (int, float) else part for part in parts]


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Array:
    parts = _joinable(arrays)
    if axis is None:
        parts, axis = [part.reshape(-1) for part in parts], 0
    joined = reshaping.concatenate(*parts, axis=normalize_axis_index(axis, parts[0].ndim))
    return joined if dtype is None else elementwise.astype(joined, dtype=np.dtype(dtype))


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Array:
    parts = _joinable(arrays)
    shape = parts[0].shape
    for part in parts:
        if part.shape != shape:
            raise ValueError(f"Can't stack shapes {shape} and {part.shape}: they must be equal. Try np.concatenate.")
    axis = normalize_axis_index(axis, len(shape) + 1)
    with_new_axis = (*shape[:axis], 1, *shape[axis:])
    return concatenate([reshaping.reshape(part, shape=with_new_axis) for part in parts], axis, dtype=dtype)

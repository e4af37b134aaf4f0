"""Functions that ask about or change shapes. As in NumPy, their results are views."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinygrad_nn.ops import reshaping
from tinygrad_nn.ops.numpy_api.arguments import as_operand, as_operands, as_shape, shape_only
from tinygrad_nn.ops.op import Array, Function, implements

implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a, axis=None: np.size(shape_only(a.shape), axis))


@implements(np.reshape)
def reshape(a: Array, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    a, shape = a.copy() if copy else a, as_shape(shape)
    if order == "F":
        return reshape(a.T.copy() if copy else a.T, shape[::-1], copy=None if copy else copy).T
    if order != "C":
        raise ValueError(f"A Value has no memory order, so order={order!r} is ambiguous. Pass 'C' or 'F'.")
    if min(shape, default=0) < 0 or math.prod(shape) != a.size:
        shape = shape_only(a.shape).reshape(shape).shape  # NumPy fills in the -1, or objects
    result = reshaping.reshape(a, shape=shape)
    if copy is False and not result._shares_memory():
        raise ValueError(f"Reshaping this Value to {shape} needs a copy, as it would in NumPy. Leave out copy=False.")
    return result


@implements(np.ravel)
def ravel(a: Array, order: str = "C") -> Array:
    flat = reshape(a.T, -1) if order == "F" else reshape(a, -1, order)
    return flat._as_ravel() if hasattr(flat, "_as_ravel") else flat


@implements(np.transpose)
def transpose(a: Array, axes: Sequence[int] | None = None) -> Array:
    order = tuple(range(len(a.shape) - 1, -1, -1)) if axes is None else normalize_axis_tuple(axes, a.ndim)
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
    return reshape(a, np.expand_dims(shape_only(a.shape), axis).shape)


@implements(np.squeeze)
def squeeze(a: Array, axis: Any = None) -> Array:
    return reshape(a, shape_only(a.shape).squeeze(axis).shape)


@implements(np.broadcast_to)
def broadcast_to(array: Array, shape: Any, subok: bool = False) -> Array:
    return reshaping.broadcast_to(array, shape=as_shape(shape))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    arrays = as_operands(*args)
    shape = np.broadcast_shapes(*[x.shape for x in arrays])
    return tuple(x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Array) -> Array:
    return swapaxes(x, -1, -2)


@implements(np.rollaxis)
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    return transpose(a, np.rollaxis(np.empty(range(a.ndim)), axis, start).shape)


def _at_least(function: Function) -> Function:
    def with_enough_axes(x: Array) -> Array:
        shape = function(shape_only(x.shape)).shape
        return x if shape == x.shape else x.reshape(shape)

    def at_least(*arys: Any) -> Any:
        results = tuple(with_enough_axes(as_operand(x)) for x in arys)
        return results if len(results) > 1 else results[0]

    return at_least


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    implements(_function)(_at_least(_function))


@implements(np.flip)
def flip(m: Array, axis: Any = None) -> Array:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def rot90(m: Array, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    first, second = normalize_axis_tuple(axes, m.ndim)
    flipped = flip(m, [(), second, (first, second), first][k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


@implements(np.diagonal)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    if a.ndim < 2 or (axis1, axis2) != (a.ndim - 2, a.ndim - 1):
        a = moveaxis(a, (axis1, axis2), (-2, -1))
    return reshaping.diagonal(a, offset=operator.index(offset))


implements(np.linalg.diagonal)(lambda x, *, offset=0: diagonal(x, offset, -2, -1))

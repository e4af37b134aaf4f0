"""Functions that write into their first argument, as item assignment does."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tinygrad_nn.ops import indexing
from tinygrad_nn.ops.numpy_api import dispatch
from tinygrad_nn.ops.numpy_api.arguments import along, as_operand, as_operands, as_plain
from tinygrad_nn.ops.numpy_api.picking import bounded, index_along_axis
from tinygrad_nn.ops.numpy_api.subscripts import get_item
from tinygrad_nn.ops.op import Array, Function, Operand, implements, name_of


def _writes(function: Function) -> Function:
    """Like `implements`, but a plain array as the target is left to NumPy, if that loses no gradient."""

    def register(write: Function) -> Function:
        @functools.wraps(write)
        def update(target: Any, *args: Any, **kwargs: Any) -> None:
            if isinstance(target, Operand):
                return write(target, *args, **kwargs)
            return dispatch.call_on_data(function, (target, *args), kwargs, dispatch.WRITES_TO_ARRAY)

        return implements(function)(update)

    return register


@_writes(np.copyto)
def copyto(dst: Array, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    np.copyto(np.empty(0, dst.dtype), src if np.isscalar(src) else np.empty(0, as_operand(src).dtype), casting)
    dst[...] = src if where is True else np.where(where, src, dst)


@_writes(np.put)
def put(a: Array, ind: Any, v: Any, mode: str = "raise") -> None:
    flat, places = a.flatten(), bounded(ind, a.size, mode).reshape(-1)
    if (values := as_operand(v)).size:
        flat[places] = np.resize(values, places.shape)
        a[...] = flat.reshape(a.shape)


@_writes(np.putmask)
def putmask(a: Array, mask: Any, values: Any) -> None:
    a[...] = np.where(as_operand(mask).reshape(a.shape), np.resize(as_operand(values), a.shape), a)


@_writes(np.place)
def place(arr: Array, mask: Any, vals: Any) -> None:
    put(arr, np.flatnonzero(np.reshape(as_plain(mask), arr.shape)), vals)


@_writes(np.put_along_axis)
def put_along_axis(arr: Array, indices: Any, values: Any, axis: int | None) -> None:
    if axis is None:
        return put(arr, indices, np.broadcast_to(as_operand(values), np.shape(indices)))
    arr[index_along_axis(arr, as_operand(indices), along(arr, axis)[1])] = values


@_writes(np.fill_diagonal)
def fill_diagonal(a: Array, val: Any, wrap: bool = False) -> None:
    is_diagonal = np.zeros(a.shape, bool)
    np.fill_diagonal(is_diagonal, True, wrap)
    place(a, is_diagonal, val)


@implements(np.ufunc.at)
def at(ufunc: np.ufunc, a: Any, indices: Any, *operands: Any) -> None:
    if not isinstance(a, Operand):
        return dispatch.call_on_data(np.ufunc.at, (ufunc, a, indices, *operands), {}, dispatch.WRITES_TO_ARRAY)
    if ufunc not in (np.add, np.subtract):
        raise TypeError(f"{name_of(ufunc)}.at can't write to a Value. Use np.add.at, or assign to value[indices].")
    _add_at(ufunc, a, indices, *operands)


def _add_at(ufunc: np.ufunc, a: Array, indices: Any, b: Any) -> None:
    places = get_item(np.arange(a.size).reshape(a.shape), indices)
    terms = np.broadcast_to(as_operands(a, b)[1], places.shape)
    a[...] = ufunc(a, indexing.scatter_add(terms, places, shape=(a.size,)).reshape(a.shape))

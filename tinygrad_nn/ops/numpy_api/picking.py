"""Functions that pick elements by position, by a mask or by their order."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tinygrad_nn.ops import indexing, sorting
from tinygrad_nn.ops.numpy_api.arguments import along, as_float, as_operand, as_operands, as_plain
from tinygrad_nn.ops.numpy_api.subscripts import get_item
from tinygrad_nn.ops.op import Array, Op, implements


def bounded(indices: Any, length: int, mode: str) -> Array:
    """Whole-number indices, after NumPy's `mode` for those that are out of range."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}.")
    indices = as_operand(indices)
    if indices.dtype == bool:
        indices = indices.astype(np.intp)
    return indices if mode == "raise" else indices % length if mode == "wrap" else np.clip(indices, 0, length - 1)


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Array:
    a, axis = along(a, axis)
    return get_item(a, (slice(None),) * axis + (bounded(indices, a.shape[axis], mode),))


def index_along_axis(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """The index that takes `indices` along one axis of `x`, and every position along the others."""
    if indices.ndim != x.ndim:
        raise ValueError(f"Indices of shape {indices.shape} need as many axes as the array, of shape {x.shape}.")
    return tuple(indices if i == axis else every for i, every in enumerate(np.indices(x.shape, sparse=True)))


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Array:
    arr, axis = along(arr, axis)
    return get_item(arr, index_along_axis(arr, as_operand(indices), axis))


@implements(np.choose)
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Array:
    options = as_operands(*choices)
    chosen = bounded(a, len(options), mode)
    chosen, *options = np.broadcast_arrays(np.where(chosen < 0, len(options), chosen), *options)  # -1 is no choice
    return take_along_axis(np.stack(options), chosen[None], 0)[0]


@implements(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Array:
    return take(a, np.flatnonzero(as_plain(condition)), axis)


implements(np.extract)(lambda condition, arr: compress(condition, arr))


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Array:
    arr, axis = along(arr, axis)
    return take(arr, np.delete(np.arange(arr.shape[axis]), as_plain(obj)), axis)


def _along_last(op: Op, a: Array, axis: int, **params: Any) -> Array:
    return op(a, **params) if axis == a.ndim - 1 else op(a.swapaxes(axis, -1), **params).swapaxes(axis, -1)


@implements(np.argsort)
def argsort(a: Array, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Array:
    """Always stable, which is right for every `kind`."""
    a, axis = along(a, axis)
    return _along_last(sorting.argsort, a, axis)


@implements(np.sort)
def sort(a: Array, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Array:
    return take_along_axis(a, argsort(a, axis), axis)


@implements(np.sort_complex)
def sort_complex(a: Array) -> Array:
    return sort(a).astype(np.sort_complex(np.zeros(0, a.dtype)).dtype)


@implements(np.argpartition)
def argpartition(a: Array, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Array:
    a, axis = along(a, axis)
    places = tuple(map(operator.index, np.ravel(as_plain(kth))))
    for place in places:
        if not -a.shape[axis] <= place < a.shape[axis]:
            raise ValueError(f"kth={place} is out of bounds for an axis of length {a.shape[axis]}.")
    return _along_last(sorting.argpartition, a, axis, kth=places)


@implements(np.partition)
def partition(a: Array, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Array:
    return take_along_axis(a, argpartition(a, kth, axis), axis)


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Array:
    return sorting.searchsorted(as_operand(a) if sorter is None else take(a, sorter), as_operand(v), side=side)


@implements(np.unique)
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    **options: Any,
) -> Any:
    """Of equal elements, the first gets the gradient."""
    _, first, *rest = np.unique(as_plain(ar), True, return_inverse, return_counts, axis, **options)  # type: ignore[call-overload]
    results = (take(ar, first, axis), *[first] * return_index, *rest)
    return results if len(results) > 1 else results[0]


def _unique_with_fields(function: Any) -> Any:
    return lambda x: function(as_plain(x))._replace(values=unique(x, equal_nan=False))


implements(np.unique_values)(lambda x: unique(x, equal_nan=False))
for _function in (np.unique_counts, np.unique_inverse, np.unique_all):
    implements(_function)(_unique_with_fields(_function))


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Array:
    counts = np.bincount(as_plain(x), minlength=minlength)
    if weights is None:
        return counts
    x, weights = as_operand(x), as_operand(weights)
    if weights.shape != x.shape:
        raise ValueError(f"np.bincount needs one weight for each number, but has shapes {x.shape} and {weights.shape}.")
    return indexing.scatter_add(as_float(weights), x.astype(np.intp), shape=counts.shape)

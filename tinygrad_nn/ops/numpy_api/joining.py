"""Functions that join arrays or split them."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tinygrad_nn.ops import reshaping
from tinygrad_nn.ops.numpy_api.arguments import along, as_operand, as_operands, as_plain, part, shape_only
from tinygrad_nn.ops.op import Array, implements


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    parts = as_operands(*arrays)
    if dtype is not None or casting != "same_kind":
        np.concatenate([np.empty(0, x.dtype) for x in parts], dtype=dtype, casting=casting)  # NumPy's own objections
    if axis is None:
        parts, axis = [x.reshape(-1) for x in parts], 0
    joined = reshaping.concatenate(*parts, axis=normalize_axis_index(axis, parts[0].ndim))
    return joined if dtype is None else joined.astype(dtype, copy=False)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    parts = as_operands(*arrays)
    shape = parts[0].shape
    for x in parts:
        if x.shape != shape:
            raise ValueError(f"Can't stack shapes {shape} and {x.shape}: they must be equal. Try np.concatenate.")
    axis = normalize_axis_index(axis, len(shape) + 1)
    with_new_axis = (*shape[:axis], 1, *shape[axis:])
    return concatenate([reshaping.reshape(x, shape=with_new_axis) for x in parts], axis, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    parts = [np.atleast_1d(x) for x in as_operands(*tup)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    return concatenate([np.atleast_2d(x) for x in as_operands(*tup)], 0, dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Array:
    return concatenate([np.atleast_3d(x) for x in as_operands(*tup)], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Array:
    return concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in as_operands(*tup)], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


@implements(np.block)
def block(arrays: Any) -> Array:
    def leaves(item: Any, depth: int) -> list[tuple[Any, int]]:
        return [leaf for inner in item for leaf in leaves(inner, depth + 1)] if type(item) is list else [(item, depth)]

    blocks, depths = zip(*leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("The lists given to np.block differ in depth. Nest every block equally deep.")
    operands = as_operands(*blocks)
    rank, remaining = max(depths[0], *[x.ndim for x in operands]), iter(operands)

    def joined(item: Any, axis: int) -> Array:
        if type(item) is list:
            return concatenate([joined(inner, axis + 1) for inner in item], axis)
        x = next(remaining)
        return x.reshape((1,) * (rank - x.ndim) + x.shape)

    return joined(arrays, -depths[0]) if depths[0] else arrays.copy()


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Array:
    # Number the old and the new elements, and let NumPy arrange the numbers.
    arr, values = as_operand(arr), as_operand(values)
    old, new = np.arange(arr.size).reshape(arr.shape), np.arange(values.size).reshape(values.shape) + arr.size
    return concatenate([arr, values.astype(arr.dtype)], None)[np.insert(old, as_plain(obj), new, axis)]


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    (ary, axis), cuts = along(ary, axis), as_plain(indices_or_sections)
    if np.ndim(cuts) == 0:
        cuts = np.cumsum([len(piece) for piece in np.array_split(shape_only(ary.shape[axis]), cuts)])[:-1]
    return [part(ary, axis, start, stop) for start, stop in pairwise([0, *cuts, None])]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    length = np.shape(ary)[axis]
    if np.ndim(indices_or_sections) == 0 and length % indices_or_sections:
        raise ValueError(
            f"Can't split a length of {length} into {indices_or_sections} equal parts. Try np.array_split."
        )
    return array_split(ary, indices_or_sections, axis)


implements(np.vsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 0))
implements(np.hsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, min(np.ndim(ary) - 1, 1)))
implements(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))

if hasattr(np, "unstack"):  # from NumPy 2.1
    implements(np.unstack)(lambda x, *, axis=0: tuple(np.moveaxis(x, axis, 0)))


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Array, *args: Any, **kwargs: Any) -> Array:
    axis, rows = normalize_axis_index(axis, arr.ndim), np.moveaxis(arr, axis, -1)
    others = rows.shape[:-1]
    results = stack([func1d(rows[index], *args, **kwargs) for index in np.ndindex(others)])
    added = results.ndim - 1
    return np.moveaxis(results.reshape(others + results.shape[1:]), range(-added, 0), range(axis, axis + added))

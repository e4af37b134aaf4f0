"""NumPy's loose arguments in the strict form that ops take."""

from __future__ import annotations

import numbers
import operator
import reprlib
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinygrad_nn.ops import elementwise
from tinygrad_nn.ops.op import Array, Operand, Shape

_NUMBERS = (int, float, complex)


def holds_operand(data: Any) -> bool:
    """Whether `data` is a Value, or nested lists with a Value somewhere in them."""
    if not isinstance(data, list | tuple):
        return isinstance(data, Operand)
    kinds = set(map(type, data))
    return any(issubclass(kind, Operand | list | tuple) for kind in kinds) and any(map(holds_operand, data))


def numeric_array(data: Any, copy: bool | None = None) -> Array:
    """Users' data as an ndarray of numbers. `copy` is NumPy's."""
    if type(data) is not np.ndarray and hasattr(data, "filled") and np.ma.is_masked(data):
        raise ValueError("A Value can't hold masked elements. Give them numbers with .filled(...), or leave them out.")
    if type(data) is not np.ndarray and hasattr(data, "toarray"):
        raise TypeError(
            "A Value holds a dense array, but this one is sparse. For a matrix product write matrix @ value, "
            "and otherwise pass its .toarray()."
        )
    try:
        array = np.array(data, copy=copy, order="C" if copy else "K")
    except ValueError as error:
        raise ValueError(f"The rows of {reprlib.repr(data)} differ in length. Pad them to one shape.") from error
    if array.dtype.kind not in "fciub":
        elements = dict(zip(map(type, array.flat), array.flat, strict=True)).values()  # one of each type
        for element in elements:
            if not isinstance(element, numbers.Number | np.bool_):
                raise TypeError(
                    f"A Value holds numbers, but it was given {reprlib.repr(element)} "
                    f"({type(element).__name__}). Convert the data to numbers first, for example with .astype(float)."
                )
        array = array.astype(np.complex128 if any(map(np.iscomplexobj, elements)) else np.float64)
    elif not array.dtype.isnative:
        array = array.astype(array.dtype.type)
    return array


def as_operand(data: Any) -> Array:
    """A Value or an array. Lists that hold Values are stacked, which keeps their graph."""
    if isinstance(data, Operand):
        return data
    if not holds_operand(data):
        return numeric_array(data)
    return np.stack([item if isinstance(item, int | float | complex) else as_operand(item) for item in data])


def shape_only(shape: Any) -> Array:
    """An array of no bytes, on which a NumPy function works out a shape, or objects to one, at no cost."""
    return np.empty(shape, [])


def as_shape(shape: Any) -> Shape:
    return tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)


def as_axes(axis: Any, ndim: int) -> Shape:
    """The sorted, non-negative axes that a reduction's `axis` means."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    return () if ndim == 0 and axis in (0, -1) else tuple(sorted(normalize_axis_tuple(axis, ndim)))


def as_operands(*arguments: Any) -> list[Array]:
    """Each as a Value or an array, with Python numbers in the float dtype of the others, which they never widen."""
    items = [x if type(x) in _NUMBERS else as_operand(x) for x in arguments]
    if not any(type(x) in _NUMBERS for x in items):
        return items
    dtype = np.result_type(*[x if type(x) in _NUMBERS else x.dtype for x in items])
    return [np.asarray(x, dtype if dtype.kind in "fc" else None) if type(x) in _NUMBERS else x for x in items]


def as_float(data: Any) -> Array:
    """A Value or an array of floats, real or complex."""
    x = as_operand(data)
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def as_plain(data: Any) -> Any:
    """`data` with an array for each Value in it, for arguments that no gradient flows through."""
    if isinstance(data, Operand):
        return np.asarray(data.detach())  # type: ignore[attr-defined]
    return type(data)(map(as_plain, data)) if type(data) in (list, tuple) else data


def beside(value: Any, data: Any) -> Array:
    """`data` as a Value of its own, which can be written to. `value` is any other Value."""
    return value._apply(elementwise.copy, (data,), {})


def along(x: Array, axis: int | None) -> tuple[Array, int]:
    """An array and a non-negative axis of it, where `axis=None` means the flattened array."""
    x = as_operand(x)
    if axis is None or not x.ndim:
        x, axis = x.reshape(-1), axis or 0
    return x, normalize_axis_index(axis, x.ndim)


def part(x: Array, axis: int, start: int | None = None, stop: int | None = None, step: int | None = None) -> Array:
    """`x[start:stop:step]` along an axis."""
    return x[(slice(None),) * normalize_axis_index(axis, x.ndim) + (slice(start, stop, step),)]

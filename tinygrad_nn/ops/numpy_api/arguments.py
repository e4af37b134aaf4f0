"""NumPy's loose arguments in the strict form that ops take."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_nn.ops.op import Array, Operand, Shape


def holds_operand(data: Any) -> bool:
    """Whether `data` is a Value, or nested lists with a Value somewhere in them."""
    if not isinstance(data, list | tuple):
        return isinstance(data, Operand)
    kinds = set(map(type, data))
    return any(issubclass(kind, Operand | list | tuple) for kind in kinds) and any(map(holds_operand, data))


def as_operand(data: Any) -> Array:
    """A Value or an array. Lists that hold Values are stacked, which keeps their graph."""
    if isinstance(data, Operand):
        return data
    if not holds_operand(data):
        return np.asarray(data)
    return np.stack([item if isinstance(item, int | float) else as_operand(item) for item in data])


def as_shape(shape: Any) -> Shape:
    return tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)


def as_axes(axis: Any, ndim: int) -> Shape:
    """The sorted, non-negative axes that a reduction's `axis` means."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    return () if ndim == 0 and axis in (0, -1) else tuple(sorted(normalize_axis_tuple(axis, ndim)))

"""Users' data as arrays that the graph can own."""

from __future__ import annotations

import numbers
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.ops import Array


def own_array(data: Any) -> Array:
    """A copy of `data` as real numbers, so that a later change to `data` cannot reach the graph."""
    if type(data) is not np.ndarray and hasattr(data, "filled") and np.ma.is_masked(data):
        raise ValueError("A Value can't hold masked elements. Give them numbers with .filled(...), or leave them out.")
    if type(data) is not np.ndarray and hasattr(data, "toarray"):
        raise TypeError("A Value holds a dense array, but this one is sparse. Pass its .toarray().")
    try:
        array = np.array(data, order="C")
    except ValueError as error:
        raise ValueError(f"The rows of {reprlib.repr(data)} differ in length. Pad them to one shape.") from error
    if array.dtype.kind not in "fiub":
        for element in array.flat:
            if np.iscomplexobj(element) or not isinstance(element, numbers.Number | np.bool_):
                raise TypeError(
                    f"A Value holds real numbers, but it was given {reprlib.repr(element)} "
                    f"({type(element).__name__}). Convert the data to numbers first, for example with .astype(float)."
                )
        array = array.astype(np.float64)
    elif not array.dtype.isnative:
        array = array.astype(array.dtype.type)
    return array if array.ndim else array[()]


def as_scalar(number: float, beside: Sequence[np.dtype[Any]]) -> Array:
    """A Python number in the dtype of the operands beside it, which it never widens."""
    if len(beside) == 1 and beside[0].kind == "f":
        return beside[0].type(number)
    floats = [dtype for dtype in beside if dtype.kind == "f"]
    try:
        return np.result_type(*(floats or beside), number).type(number)
    except OverflowError:  # such as 300 beside uint8
        return own_array(number)

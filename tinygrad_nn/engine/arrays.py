"""Users' data as arrays that the graph can own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.ops import Array
from tinygrad_nn.ops.numpy_api.arguments import real_array


def own_array(data: Any) -> Array:
    """A copy of `data` as real numbers, so that a later change to `data` cannot reach the graph."""
    array = real_array(data, copy=True)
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

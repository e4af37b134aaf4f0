"""Elementwise functions and products that need more than one op, or a choice between ops."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.ops import contractions, elementwise
from tinygrad_nn.ops.numpy_api.arguments import as_operand
from tinygrad_nn.ops.op import Array, implements

LARGEST_UNROLLED_EXPONENT = 8


@implements(np.power)
def power(x1: Array, x2: Array) -> Array:
    is_small_number = type(x2) in (int, float) and abs(x2) <= LARGEST_UNROLLED_EXPONENT
    if is_small_number and x2 == int(x2) and x1.dtype.kind == "f":
        return elementwise.integer_power(x1, exponent=int(x2))
    return elementwise.power(x1, x2)


@implements(np.square)
def square(x: Array) -> Array:
    return x**2


@implements(np.positive, np.copy)
def copy(a: Array) -> Array:
    return elementwise.copy(a)


@implements(np.astype)
def astype(x: Array, dtype: Any, *, copy: bool = True) -> Array:
    dtype = np.dtype(dtype).newbyteorder("=")
    if dtype.kind not in "fiub":
        raise TypeError(f"A Value holds real numbers, so it can't become {dtype}. Convert its .data instead.")
    return x if dtype == x.dtype and not copy else elementwise.astype(x, dtype=dtype)


@implements(np.where)
def where(condition: Array, *choices: Array) -> Array:
    condition = as_operand(condition)
    if not choices:
        return np.nonzero(np.asarray(condition != 0))
    x, y = [as_operand(choice) if isinstance(choice, list | tuple) else choice for choice in choices]
    return elementwise.where(condition if condition.dtype == bool else condition != 0, x, y)


@implements(np.matmul)
def matmul(x1: Array, x2: Array) -> Array:
    a, b = as_operand(x1), as_operand(x2)
    left, right = a.shape, b.shape
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise ValueError(
            f"Can't take the matrix product of shapes {left} and {right}: the first needs as many columns as the "
            "second has rows. Transpose one of them, or use * to multiply element by element."
        )
    if len(left) > 1 and len(right) > 1:
        return contractions.matmul(a, b)
    in_a = tuple(range(len(left)))
    in_b = in_a[-1:] if len(right) == 1 else (*range(1, len(right) - 1), 0, len(right))
    return contractions.contract(a, b, labels=(in_a, in_b, tuple(i for i in in_a + in_b if i != in_a[-1])))

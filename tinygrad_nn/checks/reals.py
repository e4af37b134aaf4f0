"""What a node holds, as plain numbers: complex ones as pairs of real ones, and several results as one array."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.ops import Array, Shape
from tinygrad_nn.ops.several import Results

PARTS = (".real", ".imag")


def as_one_array(held: Array) -> Array:
    """An array itself, or the results of an op with several, or their gradients, end to end."""
    if type(held) is not Results:
        return held
    return np.concatenate([np.empty(0), *[np.ravel(part) for part in held if part is not None]])


def wide_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """complex128 for complex numbers, and float64 for all others."""
    return np.dtype(np.complex128 if dtype.kind == "c" else np.float64)


def real_shape(array: Array) -> Shape:
    """The shape of `as_reals(array)`."""
    return (*array.shape, 2) if array.dtype.kind == "c" else array.shape


def real_size(array: Array) -> int:
    return array.size * (2 if array.dtype.kind == "c" else 1)


def as_reals(array: Array) -> Array:
    """A complex array gets a last axis, for its real and imaginary parts."""
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def from_reals(flat: Array, like: Array) -> Array:
    """The array of the shape and kind of `like`, or a stack of them, whose `as_reals` lie along the last axis."""
    if like.dtype.kind == "c":
        flat = flat[..., ::2] + 1j * flat[..., 1::2]
    return flat.reshape(flat.shape[:-1] + like.shape)

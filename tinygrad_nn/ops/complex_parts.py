"""Taking complex numbers apart, and putting them together.

The gradient of a real loss at `z = x + iy` is `dL/dx + i dL/dy`. A slope `s` says that the result moves by `s * dz`,
or by the real part of that if the result is real. The backward pass multiplies by the slope's conjugate.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.ops.chain import Ratio, dividing
from tinygrad_nn.ops.families import elementwise, linear
from tinygrad_nn.ops.op import Array, Elementwise

UNIT = np.complex64(1j)  # the narrowest complex dtype, so it widens nothing


class _Part(Elementwise):
    is_view = True


@linear(lambda z: np.conjugate(z), symbol="conj")
def conjugate(g: Array, y: Array, z: Array) -> Any:
    return conjugate(g)


@_Part.declare(lambda z: z.real, symbol="Re")
def real(y: Array, z: Array) -> Any:
    return 1


@_Part.declare(lambda z: z.imag, symbol="Im")
def imag(y: Array, z: Array) -> Any:
    return -UNIT


@dividing(lambda z: np.angle(z), symbol="arg")
def angle(y: Array, z: Array) -> Any:
    return Ratio(-UNIT, z)


def _as_complex(re: Array, im: Array) -> Array:
    z = np.empty(np.broadcast_shapes(re.shape, im.shape), np.result_type(re, im, UNIT))
    z.real, z.imag = re, im  # re + 1j * im would turn an infinite `im` into a NaN real part
    return z[()]


@elementwise(_as_complex, symbol="complex")
def as_complex(y: Array, re: Array, im: Array) -> Any:
    return 1, UNIT

"""Arrays that start on a cache line. With NumPy's, up to every second vector that a kernel loads straddles two."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinygrad_nn.ops import Array, Shape

LINE = 64


class Room(np.ndarray[Any, Any]):
    """The memory of one aligned array. Since it is of another type, views hold that array, as they would an owner."""


def aligned_empty(shape: Shape, dtype: np.dtype[Any]) -> Array:
    room = Room(math.prod(shape) * dtype.itemsize + LINE, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % LINE)

"""An op that refuses bad numbers. Because it is an op, compiled code checks them as it goes, with no pause."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.ops.families import elementwise
from tinygrad_nn.ops.op import Array


def _require(x: Array, is_good: Array, message: str) -> Array:
    if x.shape != is_good.shape:
        x, is_good = np.broadcast_arrays(x, is_good)
    if not is_good.all():
        raise ValueError(message.format(x[~is_good].flat[0]))
    return x


@elementwise(_require, symbol="check")
def require(y: Array, x: Array, is_good: Array, message: str) -> Any:
    """`x`, or a ValueError that has the first bad number in the `{}` of `message`."""
    return 1, None

"""The chain rule for a small operand that was broadcast over a large array, as a bias or a scale is.

Its gradient is a sum of products. Summing as they are made spares an array of the large size.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.ops.chain import chained
from tinygrad_nn.ops.op import Array, Elementwise, Params, Pulled, Shape
from tinygrad_nn.ops.reductions import unbroadcast

FEWEST_ELEMENTS = 1 << 15
SHORTEST_ROW = 32  # below it, einsum is slower than a product and a sum
MOST_TERMS = 1 << 16  # of one sum. Beyond that, NumPy's pairwise sum is much more accurate


class Folding(Elementwise):
    """An op of two operands whose slopes are numbers or arrays."""

    def pull(self, g: Array, y: Array, operands: Sequence[Array], params: Params) -> tuple[Array | None, Any]:
        slopes = self.rule(y, *operands)  # type: ignore[misc]
        if type(g) is not np.ndarray or g.size < FEWEST_ELEMENTS or type(y) is not np.ndarray or y.dtype.kind != "f":
            return g, slopes
        pairs = zip(slopes, operands, strict=True)
        return None, tuple([lambda slope=slope, x=x: _folded(g, slope, x.shape) for slope, x in pairs])

    def pull_kept(self, g: Array, y: Array, operands: Sequence[Array], params: Params, kept: Array) -> Pulled:
        return *super().pull(g, y, operands, params), None


def _folded(g: Array, slope: Any, shape: Shape) -> Array:
    if type(slope) is int:
        return chained(unbroadcast(g, shape), slope)
    axes, lengths = list(range(g.ndim)), (1,) * (g.ndim - len(shape)) + shape
    left = [axis for axis in axes if lengths[axis] != 1]
    if shape == g.shape or slope.shape != g.shape or g.dtype.char not in "fd" or g.size > MOST_TERMS * np.prod(shape):
        return g * slope
    if slope.shape[-1] < SHORTEST_ROW and slope.ndim == 2:
        return g * slope
    return np.einsum(g, axes, slope, axes, left).reshape(shape)

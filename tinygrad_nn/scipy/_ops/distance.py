"""Distances between two sets of points, without an array of all of their differences."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.spatial import distance

from tinygrad_nn import ops
from tinygrad_nn.ops import Array, Shape, cones
from tinygrad_nn.ops.families import Stacked, zero_unused
from tinygrad_nn.ops.op import Params, Pulled, needs_gradient
from tinygrad_nn.scipy._ops.linalg import each_matrix


def _shape(a: Shape, b: Shape) -> Shape:
    return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-2])


class _BetweenRows(Stacked):
    """A point is dropped if all of its distances are, so that a NaN in it reaches no other point's gradient."""

    def may_raise(self, params: Params) -> bool:
        return False

    def pull_kept(self, g: Array, y: Array, operands: Any, params: Params, kept: Array) -> Pulled:
        used = [kept.any(-1)[..., None], kept.any(-2)[..., None]]
        return *self.pull(g, y, list(map(zero_unused, operands, used)), {"kept": kept}), used


def _weighted_differences(weights: Array, a: Array, b: Array) -> Any:
    """For each point, the weighted sum of its differences from the points of the other set."""
    # Measured from one of the points, the products don't cancel when all points are far from the origin.
    origin = ops.detach(b[..., :1, :].sum(-2, keepdims=True))
    origin = np.where(np.isfinite(origin), origin, 0)
    a, b = a - origin, b - origin
    return lambda: weights.sum(-1)[..., None] * a - weights @ b, lambda: weights.sum(-2)[..., None] * b - weights.mT @ a


@_BetweenRows.declare(each_matrix(lambda a, b: distance.cdist(a, b, "sqeuclidean"), _shape), shape=_shape)
def squared_distances(g: Array, y: Array, a: Array, b: Array, kept: Array = np.True_) -> Any:
    return _weighted_differences(2 * g, a, b)


@_BetweenRows.declare(each_matrix(distance.cdist, _shape), shape=_shape)
def distances(g: Array, y: Array, a: Array, b: Array, kept: Array = np.True_) -> Any:
    weights, is_tip = zero_unused(cones.direction(g, y), kept), ((y == 0) & kept)[..., None]
    for_a, for_b = _weighted_differences(weights, a, b)
    if not (needs_gradient(g) and needs_gradient(y)):
        return for_a, for_b
    # The pass is being recorded, and where two points coincide its own derivative needs care: see `ops.cones`.
    if (factor := cones.factor_in(g, y)) is not None:
        return _weighted_differences(np.where(is_tip[..., 0], factor, weights), a, b)
    bends = cones.off_the_tip(np.where(is_tip, a[..., None, :] - b[..., None, :, :], 0), is_tip)
    return lambda: for_a() + bends.sum(-2), lambda: for_b() - bends.sum(-3)

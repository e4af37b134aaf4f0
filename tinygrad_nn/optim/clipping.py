"""Gradient clipping."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tinygrad_nn.engine import Value, effects
from tinygrad_nn.nn.arguments import within
from tinygrad_nn.ops import Array
from tinygrad_nn.optim.groups import distinct_leaves


@dataclass(frozen=True)
class _ClipNorm:
    order: float

    def __call__(self, gradients: list[Array], max_norm: Array) -> tuple[list[Array], Array]:
        # An exploding float32 gradient's square overflows.
        wide = [(abs(g) if g.dtype.kind == "c" else g).astype(np.float64) for g in gradients if g.size]
        if not wide:
            return gradients, np.minimum(max_norm, 0)
        if self.order == math.inf:
            norm = reduce(np.maximum, [abs(g).max() for g in wide])
        elif self.order == 2:
            norm = np.sqrt(reduce(np.add, [(g * g).sum() for g in wide]))
        else:
            norm = reduce(np.add, [(abs(g) ** self.order).sum() for g in wide]) ** (1 / self.order)
        scale = np.where(norm <= max_norm, 1, max_norm / np.where(norm == 0, 1, norm))
        return [_scaled(g, scale) for g in gradients], norm


def _scaled(gradient: Array, scale: Array) -> Array:
    if gradient.dtype == np.float16:  # in which a small scale has few digits
        return (gradient * scale).astype(np.float16)
    return gradient * scale.astype(np.finfo(gradient.dtype).dtype)


def clip_grad_norm(parameters: Value | Iterable[Value], max_norm: float | Value, norm_type: float = 2.0) -> Value:
    """Scale the gradients down together, so that their norm is at most `max_norm`. Returns the norm they had.

    >>> w = nn.Parameter([0.0, 0.0])
    >>> w.grad = [6.0, 8.0]
    >>> optim.clip_grad_norm([w], 5.0).data, w.grad
    (10.0, array([3., 4.]))
    """
    limit = max_norm if isinstance(max_norm, Value) else np.float64(within("max_norm", max_norm))
    clip = _ClipNorm(within("norm_type", float(norm_type), lowest=1))
    return effects.edit_gradients(clip, distinct_leaves(parameters), [limit])

"""Ops that rearrange whole arrays. A rule takes the result's gradient `g` and puts each element back."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np

from tinygrad_nn.ops.families import align_batches, broadcast, fill_batches, reshaping, viewing
from tinygrad_nn.ops.indexing import embed
from tinygrad_nn.ops.op import Array, Shape
from tinygrad_nn.ops.reductions import unbroadcast


@viewing(lambda x, shape: x.reshape(shape), batch=lambda x, shape: x.reshape((x.shape[0], *shape)))
def reshape(g: Array, y: Array, x: Array, shape: Shape) -> Any:
    return g.reshape(x.shape)


@viewing(lambda x, axes: x.transpose(axes), batch=lambda x, axes: x.transpose((0, *[i + 1 for i in axes])), symbol="ᵀ")
def transpose(g: Array, y: Array, x: Array, axes: Shape) -> Any:
    return g.transpose(sorted(range(len(axes)), key=axes.__getitem__))


def _broadcast_batch(x: Array, shape: Shape) -> Array:
    aligned, _ = align_batches([x, np.empty((0, *shape))])
    return np.broadcast_to(aligned, (x.shape[0], *shape))


@viewing(broadcast, batch=_broadcast_batch, symbol="broadcast")
def broadcast_to(g: Array, y: Array, x: Array, shape: Shape) -> Any:
    return unbroadcast(g, x.shape)


@reshaping(
    lambda *parts, axis: np.concatenate(parts, axis),
    batch=lambda *parts, axis: np.concatenate(fill_batches(parts), axis + 1),
)
def concatenate(g: Array, y: Array, *parts: Array, axis: int) -> Any:
    ends = accumulate(part.shape[axis] for part in parts)
    before = (slice(None),) * axis
    return tuple(g[(*before, slice(end - part.shape[axis], end))] for part, end in zip(parts, ends, strict=True))


@viewing(lambda x, offset: x.diagonal(offset, -2, -1), batch=lambda x, offset: x.diagonal(offset, -2, -1), selects=True)
def diagonal(g: Array, y: Array, x: Array, offset: int) -> Any:
    """Of the last two axes."""
    *stack, rows, columns = x.shape
    start, step = offset if offset >= 0 else -offset * columns, columns + 1
    places = (*map(range, stack), range(start, start + g.shape[-1] * step, step))
    return embed(g, ranges=places, shape=(*stack, rows * columns)).reshape(x.shape)

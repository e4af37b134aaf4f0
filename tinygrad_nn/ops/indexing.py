"""Ops that pick or place elements, in pairs that are each other's gradient.

`ranges` holds a `range` for each axis, or an int for an axis that is dropped. `indices` are integer arrays that
broadcast together and index the leading axes.
"""

from __future__ import annotations

import builtins
import math
from functools import lru_cache
from typing import Any

import numpy as np

from tinygrad_nn.ops.families import align_batches, fill_batches, reshaping, viewing
from tinygrad_nn.ops.op import Array, Shape

Ranges = tuple[range | int, ...]
MANY_ELEMENTS, LONG_ROW = 1 << 15, 2048


@lru_cache(maxsize=4096)
def as_index(ranges: Ranges) -> tuple[builtins.slice | int, ...]:
    """The NumPy index that picks these ranges."""

    def as_slice(r: range) -> builtins.slice:
        return builtins.slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else builtins.slice(0)

    return tuple(r if isinstance(r, int) else as_slice(r) for r in ranges)


def _embed(x: Array, ranges: Ranges, shape: Shape) -> Array:
    keeps_order = x.ndim == len(shape) > 2 and all(x.strides)  # as of images with their batch innermost
    result = np.zeros_like(x, shape=shape) if keeps_order else np.zeros(shape, x.dtype)
    result[as_index(ranges)] = x
    return result


def _put(x: Array, new: Array, *index: Any) -> Array:
    result = np.array(x)
    result[index] = new
    return result


def _slice_batch(x: Array, ranges: Ranges) -> Array:
    return slice(x, ranges=(range(len(x)), *ranges))


@viewing(
    lambda x, ranges: x[as_index(ranges)],
    batch=_slice_batch,
    selects=True,
    symbol="index",
)
def slice(g: Array, y: Array, x: Array, ranges: Ranges) -> Any:
    return embed(g, ranges=ranges, shape=x.shape)


def _embed_batch(x: Array, ranges: Ranges, shape: Shape) -> Array:
    return embed(x, ranges=(range(len(x)), *ranges), shape=(len(x), *shape))


@reshaping(_embed, batch=_embed_batch)
def embed(g: Array, y: Array, x: Array, ranges: Ranges, shape: Shape) -> Any:
    return slice(g, ranges=ranges)


def _put_slice_batch(x: Array, new: Array, ranges: Ranges) -> Array:
    x, new = fill_batches([x, new])
    return put_slice(x, new, ranges=(range(len(x)), *ranges))


@reshaping(lambda x, new, ranges: _put(x, new, *as_index(ranges)), batch=_put_slice_batch, selects=True, symbol="set")
def put_slice(g: Array, y: Array, x: Array, new: Array, ranges: Ranges) -> Any:
    """`new` has the shape of the slice."""
    return lambda: put_slice(g, np.zeros(new.shape, g.dtype), ranges=ranges), lambda: slice(g, ranges=ranges)


def _scatter_add(x: Array, *indices: Array, shape: Shape) -> Array:
    result = np.zeros(shape, x.dtype)
    indexed, rest = shape[: len(indices)], shape[len(indices) :]
    if not rest and x.size > MANY_ELEMENTS and np.count_nonzero(is_used := x != 0) < x.size // 8:  # as after a top-k
        picks = np.broadcast_shapes(x.shape, *[index.shape for index in indices])
        used = np.unravel_index(np.flatnonzero(np.broadcast_to(is_used, picks)), picks)
        np.add.at(result, tuple([np.broadcast_to(at, picks)[used] for at in indices]), np.broadcast_to(x, picks)[used])
        return result
    if len(shape) > 1:  # np.add.at is several times quicker along a single axis
        rows = np.arange(math.prod(indexed)).reshape(indexed)[indices]
        places = np.add.outer(rows * math.prod(rest), np.arange(math.prod(rest)).reshape(rest)) if rest else rows
        indices, x = (places.reshape(-1),), np.broadcast_to(x, places.shape).reshape(-1)
    np.add.at(result.reshape(-1), indices, x)
    return result


def _check_indices(x: Any, *indices: Any) -> None:
    for axis, index in enumerate(indices):
        if (type(index) is np.ndarray or isinstance(index, np.generic)) and index.size:
            length, at = x.shape[axis], index.item
            for extreme in (at(index.argmin()), at(index.argmax())):  # type: ignore[call-overload]
                if not -length <= extreme < length:
                    raise IndexError(f"index {extreme} is out of bounds for axis {axis} with size {length}")


def _with_batch_index(length: int, indices: tuple[Array, ...]) -> list[Array]:
    return align_batches([np.arange(length), *indices])


def _scatter_add_batch(x: Array, *indices: Array, shape: Shape) -> Array:
    x, *_ = fill_batches([x, *indices])
    return scatter_add(x, *_with_batch_index(len(x), indices), shape=(len(x), *shape))


def _put_batch(x: Array, new: Array, *indices: Array) -> Array:
    x, new, *_ = fill_batches([x, new, *indices])
    return put(x, new, *_with_batch_index(len(x), indices))


def _gather_batch(x: Array, *indices: Array) -> Array:
    return gather(x, *_with_batch_index(len(x), indices))


def _gather(x: Array, *indices: Array) -> Array:
    """NumPy is quick with one index, and slow with several. So long rows, as of a sort, are taken one at a time."""
    last = indices[-1]
    if last.size > MANY_ELEMENTS and last.shape[-1] >= LONG_ROW and len(indices) == x.ndim > 1:
        *rows, last = np.broadcast_arrays(*indices)
        if all(index.strides[-1] == 0 for index in rows) and last.size:
            result = np.empty(last.shape, x.dtype)
            for at in np.ndindex(last.shape[:-1]):
                result[at] = x[tuple([index[at][0] for index in rows])][last[at]]
            return result
    return x[indices]


@reshaping(_gather, batch=_gather_batch, check=_check_indices, selects=True, symbol="index")
def gather(g: Array, y: Array, x: Array, *indices: Array) -> Any:
    return scatter_add(g, *indices, shape=x.shape), *[None] * len(indices)


@reshaping(_scatter_add, batch=_scatter_add_batch)
def scatter_add(g: Array, y: Array, x: Array, *indices: Array, shape: Shape) -> Any:
    return gather(g, *indices), *[None] * len(indices)


@reshaping(_put, batch=_put_batch, check=lambda x, new, *at: _check_indices(x, *at), selects=True, symbol="set")
def put(g: Array, y: Array, x: Array, new: Array, *indices: Array) -> Any:
    """`new` has the shape of what the indices pick. Of several writes to one place, the last one wins."""

    def for_new() -> Array:
        picks = np.broadcast_shapes(*[index.shape for index in indices])
        turn = np.arange(math.prod(picks)).reshape(picks)
        last_turn = put(np.zeros(x.shape[: len(indices)], turn.dtype), turn, *indices)
        wins = gather(last_turn, *indices) == turn
        return np.where(wins.reshape(picks + (1,) * (x.ndim - len(indices))), gather(g, *indices), 0)

    return lambda: put(g, np.zeros(new.shape, g.dtype), *indices), for_new, *[None] * len(indices)

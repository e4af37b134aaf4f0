"""Functions that build a new array by filling, repeating, shifting, padding or masking."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinygrad_nn.ops import indexing, sliding
from tinygrad_nn.ops.numpy_api.arguments import (
    along,
    as_float,
    as_operand,
    as_operands,
    as_plain,
    as_shape,
    beside,
    part,
)
from tinygrad_nn.ops.op import Array, Function, implements


@implements(np.full_like)
def full_like(
    a: Array, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Array:
    fill = beside(a, as_operand(fill_value).astype(a.dtype if dtype is None else dtype))
    return np.broadcast_to(fill, a.shape if shape is None else shape).copy()


def _filled_with(fill: int) -> Function:
    return lambda a, dtype=None, order="K", subok=True, shape=None: full_like(a, fill, dtype, shape=shape)


implements(np.zeros_like, np.empty_like)(_filled_with(0))
implements(np.ones_like)(_filled_with(1))


@implements(np.linspace)
def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    start, stop = map(as_float, as_operands(start, stop))
    fractions, step = np.linspace(0, 1, num, endpoint, retstep=True)
    span = stop - start
    fractions = fractions.astype(span.dtype).reshape((num,) + (1,) * span.ndim)
    points = np.moveaxis(np.where(fractions == 1, stop, start + fractions * span), 0, axis)
    if dtype is not None:
        points = (points if np.dtype(dtype).kind in "fc" else np.floor(points)).astype(dtype)
    return (points, span * float(step)) if retstep else points


@implements(np.logspace)
def logspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, *, axis: int = 0) -> Array:
    start, stop, base = np.broadcast_arrays(*as_operands(start, stop, base))
    return np.moveaxis(base ** linspace(start, stop, num, endpoint), 0, axis)


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Array, window_shape: Any, axis: Any = None, *, subok: bool = False) -> Array:
    np.lib.stride_tricks.sliding_window_view(np.broadcast_to(0, x.shape), window_shape, axis)  # NumPy's own objections
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    for size, i in zip(as_shape(window_shape), axes, strict=True):
        x = np.moveaxis(sliding.sliding_view(np.moveaxis(x, i, -1), size=(size,), stride=(1,)), -2, i)
    return x


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    vectors = [as_operand(x) for x in xi]
    shapes = np.meshgrid(*[np.empty(x.size, bool) for x in vectors], sparse=True, indexing=indexing)  # type: ignore[call-overload]
    grids = [x.reshape(like.shape) for x, like in zip(vectors, shapes, strict=True)]
    return tuple(x.copy() if copy else x for x in (grids if sparse else np.broadcast_arrays(*grids)))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Array:
    x, reps = as_operand(A), as_shape(reps)
    shape, reps = (1,) * (len(reps) - x.ndim) + x.shape, (1,) * (x.ndim - len(reps)) + reps
    pairs = list(zip(reps, shape, strict=True))
    spaced = x.reshape([n for length in shape for n in (1, length)])
    return np.broadcast_to(spaced, [n for pair in pairs for n in pair]).reshape([r * n for r, n in pairs]).copy()


@implements(np.repeat)
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    (a, axis), repeats = along(a, axis), as_plain(repeats)
    if np.ndim(repeats):
        return np.take(a, np.repeat(np.arange(a.shape[axis]), repeats), axis)
    before, length, after, times = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :], operator.index(repeats)
    repeated = np.broadcast_to(a.reshape((*before, length, 1, *after)), (*before, length, times, *after))
    return repeated.reshape((*before, length * times, *after)).copy()


@implements(np.resize)
def resize(a: Array, new_shape: Any) -> Array:
    if not a.size:
        return np.zeros_like(a, shape=new_shape)
    return a.reshape(-1)[np.resize(np.arange(a.size), new_shape)].copy()


@implements(np.roll)
def roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape)
    rolled = a
    for steps, one_axis in np.broadcast(as_plain(shift), axis):
        cut = -int(steps) % max(a.shape[normalize_axis_index(one_axis, a.ndim)], 1)
        rolled = np.concatenate([part(rolled, one_axis, cut), part(rolled, one_axis, 0, cut)], one_axis)
    return a.copy() if rolled is a else rolled


_COPYING_PADS = ("edge", "reflect", "symmetric", "wrap")
_STATISTIC_PADS: dict[str, Function] = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


@implements(np.pad)
def pad(array: Array, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    if mode not in (modes := ("constant", *_COPYING_PADS, *_STATISTIC_PADS)):
        raise ValueError(f"np.pad of a Value has no mode {mode!r}. Use one of {', '.join(modes)}.")
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(axis, array.ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(array.ndim)]
    widths = [as_shape(pair) for pair in np.broadcast_to(pad_width, (array.ndim, 2))]
    if any(min(pair) < 0 for pair in widths):
        raise ValueError(f"np.pad can't add a negative width, as in {pad_width}. Slice the array to shorten it.")
    if mode == "constant" and type(constant_values) in (int, float) and constant_values == 0:
        ranges = tuple(range(before, before + n) for (before, _), n in zip(widths, array.shape, strict=True))
        shape = tuple(inside.stop + after for inside, (_, after) in zip(ranges, widths, strict=True))
        return indexing.embed(array, ranges=ranges, shape=shape)
    constants = np.broadcast_to(as_operand(constant_values), (array.ndim, 2))
    for axis, pair in enumerate(widths):
        if mode in _COPYING_PADS:
            array = np.take(array, np.pad(np.arange(array.shape[axis]), pair, mode), axis)  # type: ignore[call-overload]
        else:
            fills = constants[axis] if mode == "constant" else [_statistic(array, axis, mode)] * 2
            before, after = [_border(array, axis, width, fill) for width, fill in zip(pair, fills, strict=True)]
            array = np.concatenate([before, array, after], axis)
    return array if widths else array.copy()


def _statistic(x: Array, axis: int, mode: str) -> Array:
    statistic = _STATISTIC_PADS[mode](x, axis, keepdims=True)
    return statistic if statistic.dtype == x.dtype else np.rint(statistic)


def _border(x: Array, axis: int, width: int, fill: Array) -> Array:
    return np.broadcast_to(fill.astype(x.dtype), (*x.shape[:axis], width, *x.shape[axis + 1 :]))


@implements(np.tril)
def tril(m: Array, k: int = 0) -> Array:
    return np.where(np.tri(*m.shape[-2:], k=k, dtype=bool), m, m.dtype.type(0))  # type: ignore[call-overload]


@implements(np.triu)
def triu(m: Array, k: int = 0) -> Array:
    return np.where(np.tri(*m.shape[-2:], k=k - 1, dtype=bool), m.dtype.type(0), m)  # type: ignore[call-overload]


@implements(np.diagflat)
def diagflat(v: Array, k: int = 0) -> Array:
    size = v.size + abs(k)
    start = k if k >= 0 else -k * size
    places = range(start, start + v.size * (size + 1), size + 1)
    return indexing.embed(v.reshape(-1), ranges=(places,), shape=(size * size,)).reshape((size, size))


@implements(np.diag)
def diag(v: Array, k: int = 0) -> Array:
    if v.ndim not in (1, 2):
        raise ValueError(f"np.diag takes a vector or a matrix, not shape {v.shape}. For a stack, use np.diagonal.")
    return diagflat(v, k) if v.ndim == 1 else np.diagonal(v, k)


@implements(np.vander)
def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    (length,) = x.shape
    powers = np.arange(length if N is None else N, dtype=x.dtype if x.dtype.kind in "fc" else int)
    return x[:, None] ** (powers if increasing else powers[::-1])

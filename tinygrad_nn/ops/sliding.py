"""Sliding windows and their gradient, from which convolution and pooling are composed."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tinygrad_nn.ops.families import contraction, reshaping
from tinygrad_nn.ops.op import Array, Shape


def _windows(x: Array, size: Shape, stride: Shape) -> Array:
    every_window: Array = sliding_window_view(x, size, axis=tuple(range(-len(size), 0)))
    picked = every_window[(..., *[slice(None, None, step) for step in stride], *[slice(None)] * len(size))]
    if picked.size > x.size:
        return picked
    # Pooling. With each place in the window as one block of memory, NumPy's loops are long, and many times quicker.
    within, first = range(-len(size), 0), range(len(size))
    return np.moveaxis(np.moveaxis(picked, within, first).copy(), first, within)


def _overlap_add(x: Array, size: Shape, stride: Shape, shape: Shape) -> Array:
    result: Array = np.zeros(shape, x.dtype)
    counts = x.shape[-2 * len(size) : -len(size)]
    for offset in np.ndindex(size):
        places = [slice(at, at + count * step, step) for at, count, step in zip(offset, counts, stride, strict=True)]
        result[(..., *places)] += x[(..., *offset)]
    return result


def _windows_batch(x: Array, **params: Any) -> Array:
    return windows(x, **params)


@reshaping(_windows, batch=_windows_batch, selects=True)
def windows(g: Array, y: Array, x: Array, size: Shape, stride: Shape) -> Any:
    """Windows over the last `len(size)` axes: (..., H, W) becomes (..., rows, columns, *size)."""
    return overlap_add(g, size=size, stride=stride, shape=x.shape)


def _overlap_add_batch(x: Array, shape: Shape, **params: Any) -> Array:
    return overlap_add(x, shape=(len(x), *shape), **params)


@reshaping(_overlap_add, batch=_overlap_add_batch)
def overlap_add(g: Array, y: Array, x: Array, size: Shape, stride: Shape, shape: Shape) -> Any:
    return windows(g, size=size, stride=stride)


def _correlate_batch(signal: Array, taps: Array) -> Array:
    return (windows(signal, size=taps.shape[1:], stride=(1,)) @ taps[..., None])[..., 0]


def _correlate_used(kept: Array, signal: Shape, taps: Shape) -> list[Array]:
    counts = np.cumsum(np.pad(kept, (taps[0], taps[0] - 1)))  # of the kept windows that have begun
    return [counts[taps[0] :] > counts[: signal[0]], kept.any()]


@contraction(
    lambda a, b: np.correlate(a, b), shape=lambda a, b: (a[0] - b[0] + 1,), batch=_correlate_batch, used=_correlate_used
)
def correlate(g: Array, y: Array, signal: Array, taps: Array) -> Any:
    """Each window of a vector times `taps`, summed, without the memory that all the windows would take."""
    return lambda: np.convolve(g, taps), lambda: correlate(signal, g)

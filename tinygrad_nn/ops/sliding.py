"""Sliding windows and their gradient, from which convolution and pooling are composed."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tinygrad_nn.ops.families import Viewing, contraction, reshaping
from tinygrad_nn.ops.memory import SMALLEST_INNER_BATCH, copy_rows, laid_out, memory_order
from tinygrad_nn.ops.op import Array, Shape, conj


def _sliding_view(x: Array, size: Shape, stride: Shape, writeable: bool = False) -> Array:
    every_window: Array = sliding_window_view(x, size, axis=tuple(range(-len(size), 0)), writeable=writeable)
    return every_window[(..., *[slice(None, None, step) for step in stride], *[slice(None)] * len(size))]


def _windows(x: Array, size: Shape, stride: Shape) -> Array:
    is_batch = x.ndim > len(size) + 1 and len(x) >= SMALLEST_INNER_BATCH and all(x.strides)
    if is_batch and x.strides[0] != x.itemsize:
        x = laid_out(x, (*range(1, x.ndim), 0))
    picked = _sliding_view(x, size, stride)
    if picked.size > x.size or max(size + stride, default=1) == 1:
        return picked
    # Pooling. With each place in the window as one block of memory, NumPy's loops are long, and many times quicker.
    return laid_out(picked, (*range(x.ndim, picked.ndim), *memory_order(x)))


@np.errstate()  # which restores the size of the buffer
def _overlap_add(x: Array, size: Shape, stride: Shape, shape: Shape) -> Array:
    np.setbufsize(512)  # NumPy copies any run of memory that is shorter than its buffer, before it adds
    result: Array = np.zeros_like(x[(..., *[0] * len(size))], shape=shape)  # with its axes in the memory order of `x`
    counts = x.shape[-2 * len(size) : -len(size)]
    if set(stride) == {1} and len(size) > 1 and result.size and result.strides[-1] == x.itemsize:
        # Each offset's part is framed like the result, so that adding it is one loop over all of memory.
        framed = np.zeros_like(result)
        inside, total, part = framed[(..., *map(slice, counts))], result.ravel("K"), framed.ravel("K")
        for offset in np.ndindex(size):
            copy_rows(inside, x[(..., *offset)])
            shift = np.dot(offset, result.strides[-len(size) :]) // x.itemsize
            total[shift:] += part[: len(part) - shift]
        return result
    if not x.size:
        return result
    order = (*range(result.ndim, x.ndim), *memory_order(result))
    targets = _sliding_view(result, size, stride, writeable=True).transpose(order)
    parts, are_apart = x.transpose(order), all(map(operator.le, size, stride))
    for offset in itertools.product(*map(range, size)):
        target, part = targets[(*offset, ...)], parts[(*offset, ...)]
        if are_apart:
            copy_rows(target, part)
        else:
            target += part
    return result


def _windows_batch(x: Array, **params: Any) -> Array:
    return windows(x, **params)


@reshaping(_windows, batch=_windows_batch, selects=True)
def windows(g: Array, y: Array, x: Array, size: Shape, stride: Shape) -> Any:
    """Windows over the last `len(size)` axes: (..., H, W) becomes (..., rows, columns, *size)."""
    return overlap_add(g, size=size, stride=stride, shape=x.shape)


# The same windows as a view, which follows later writes to its base as NumPy's does.
sliding_view: Viewing = Viewing(
    "sliding_view", _sliding_view, windows.rule, batch=lambda x, **params: sliding_view(x, **params), symbol="windows"
)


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
    lambda a, b: np.correlate(a, conj(b)),
    shape=lambda a, b: (a[0] - b[0] + 1,),
    batch=_correlate_batch,
    used=_correlate_used,
)
def correlate(g: Array, y: Array, signal: Array, taps: Array) -> Any:
    """Each window of a vector times `taps`, summed. Unlike NumPy's, it does not conjugate the taps."""
    return lambda: np.convolve(g, taps), lambda: correlate(signal, g)

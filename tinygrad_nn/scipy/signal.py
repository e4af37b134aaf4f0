"""`scipy.signal`: convolution and correlation in any number of dimensions."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.signal
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_nn.numpy._forwarding import forward
from tinygrad_nn.ops import Array, Shape
from tinygrad_nn.ops.numpy_api.arguments import as_operand
from tinygrad_nn.scipy._calls import extends, floats
from tinygrad_nn.scipy._ops import signal as rules

__getattr__, __dir__ = forward(__name__)

_PADDING = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_PADDING |= {"symm": "symmetric", "symmetric": "symmetric"}


def _middle(full: Array, shape: Shape) -> Array:
    return full[
        tuple(slice((n - side) // 2, (n - side) // 2 + side) for n, side in zip(full.shape, shape, strict=True))
    ]


def _convolved(in1: Any, in2: Any, mode: str, method: str, axes: Any = None) -> Array:
    a, b = as_operand(in1), as_operand(in2)
    if mode not in ("full", "same", "valid") or method not in ("auto", "direct", "fft"):
        raise ValueError(
            f"mode is 'full', 'same' or 'valid', and method 'auto', 'direct' or 'fft', not {mode!r} and {method!r}."
        )
    if a.ndim != b.ndim or not (a.size and b.size):
        raise ValueError(f"The inputs need as many axes, and none empty, but their shapes are {a.shape} and {b.shape}.")
    if not a.ndim:
        return a * b
    axes = normalize_axis_tuple(range(a.ndim) if axes is None else axes, a.ndim)
    shape, last = a.shape, range(-len(axes), 0)
    if mode == "valid":
        a, b = _larger_first(a, b, axes)
    a, b = np.moveaxis(a, axes, last), np.moveaxis(b, axes, last)
    result = rules.convolve(a, b, rank=len(axes), mode="valid" if mode == "valid" else "full", method=method)
    result = np.moveaxis(result, last, axes)
    return (_middle(result, shape) if mode == "same" else result).copy()


def _larger_first(a: Array, b: Array, axes: Shape) -> tuple[Array, Array]:
    for first, second in ((a, b), (b, a)):
        if all(first.shape[axis] >= second.shape[axis] for axis in axes):
            return first, second
    raise ValueError(f"For mode='valid', one input must be at least as large in every axis: {a.shape}, {b.shape}.")


@extends(scipy.signal.convolve)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    """The convolution of two arrays over all of their axes.

    >>> tn.grad(lambda taps: convolve([1.0, 2.0, 3.0], taps, "valid").sum())(np.ones(2))
    array([5., 3.])
    """
    return _convolved(in1, in2, mode, method)


@extends(scipy.signal.correlate)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    """The cross-correlation of two arrays over all of their axes."""
    return _convolved(in1, np.flip(as_operand(in2)).conj(), mode, method)


@extends(scipy.signal.fftconvolve)
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Array:
    """The convolution over `axes`, by the FFT. The other axes broadcast."""
    a, b = floats(in1, in2)
    if a.ndim == b.ndim > 0:  # SciPy lets an axis of length 1 broadcast too, which matters to mode="valid"
        axes = normalize_axis_tuple(range(a.ndim) if axes is None else axes, a.ndim)
        if not (axes := [axis for axis in axes if 1 not in (a.shape[axis], b.shape[axis])]):
            return _middle(a * b, a.shape) if mode == "same" else a * b
    return _convolved(a, b, mode, "fft", axes)


@extends(scipy.signal.convolve2d)
def convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Array:
    """The convolution of two matrices. `boundary` says how the first goes on beyond its edges."""
    a, b = as_operand(in1), as_operand(in2)
    if not a.ndim == b.ndim == 2:
        raise ValueError(f"convolve2d takes two matrices, but their shapes are {a.shape} and {b.shape}.")
    if boundary not in _PADDING:
        raise ValueError(f"boundary must be 'fill', 'wrap' or 'symm', but it is {boundary!r}.")
    if mode not in ("full", "same") or (boundary == "fill" and type(fillvalue) in (int, float) and not fillvalue):
        return _convolved(a, b, mode, "direct")
    widths = [(side - 1, side - 1) if mode == "full" else (side // 2, (side - 1) // 2) for side in b.shape]
    if _PADDING[boundary] == "constant":
        a, b, fill = floats(a, b, fillvalue)
        padded = np.where(np.pad(np.ones(a.shape, bool), widths), np.pad(a, widths), fill.reshape(()))
    else:
        padded = np.pad(a, widths, _PADDING[boundary])  # type: ignore[call-overload]
    return _convolved(padded, b, "valid", "direct")

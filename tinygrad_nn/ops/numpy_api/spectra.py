"""`np.fft`. As in NumPy, a transform over several axes is one transform after another."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tinygrad_nn.ops import fourier
from tinygrad_nn.ops.numpy_api.arguments import part
from tinygrad_nn.ops.op import Array, Function, Op, conj, implements


def _as_norm(norm: str | None) -> str:
    if norm is not None and norm not in fourier.OTHER_NORM:
        raise ValueError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}.")
    return norm or "backward"


def _with_length(a: Array, length: int, axis: int) -> Array:
    """`a`, cut short or padded with zeros."""
    if a.shape[axis] >= length:
        return a if a.shape[axis] == length else part(a, axis, 0, length)
    return np.pad(a, [(0, length - n if i == axis else 0) for i, n in enumerate(a.shape)])


def _along_one_axis(op: Op) -> Function:
    def transform(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
        axis, is_half = normalize_axis_index(axis, a.ndim), op is fourier.irfft
        n = operator.index(n) if n is not None else 2 * (a.shape[axis] - 1) if is_half else a.shape[axis]
        if n < 1:
            raise ValueError(f"A Fourier transform needs at least one point, but has {n}. Check n= and axis=.")
        if op is fourier.rfft and a.dtype.kind == "c":
            raise TypeError("This transform is of real numbers, but its input is complex. Use np.fft.fft, or .real.")
        return op(_with_length(a, n // 2 + 1 if is_half else n, axis), n=n, axis=axis, norm=_as_norm(norm))

    return transform


fft = implements(np.fft.fft)(_along_one_axis(fourier.fft))
ifft = implements(np.fft.ifft)(_along_one_axis(fourier.ifft))
rfft = implements(np.fft.rfft)(_along_one_axis(fourier.rfft))
irfft = implements(np.fft.irfft)(_along_one_axis(fourier.irfft))


@implements(np.fft.hfft)
def hfft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    return irfft(conj(a), n, axis, fourier.OTHER_NORM[_as_norm(norm)])


@implements(np.fft.ihfft)
def ihfft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    return conj(rfft(a, n, axis, fourier.OTHER_NORM[_as_norm(norm)]))


def _along_axes(last: Function, others: Function, default_axes: Any) -> Function:
    def transform(a: Array, s: Any = None, axes: Any = default_axes, norm: str | None = None) -> Array:
        axes = list(range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes)
        if s is not None and len(s) != len(axes):
            raise ValueError(f"s={s} needs one length for each of the axes {axes}.")
        lengths = (
            [None] * len(axes) if s is None else [a.shape[i] if n == -1 else n for n, i in zip(s, axes, strict=True)]
        )
        steps = list(zip([others] * (len(axes) - 1) + [last], lengths, axes, strict=False))
        for step, n, axis in steps if last is irfft else reversed(steps):  # all but the real step need the spectrum
            a = step(a, n, axis, norm)
        return a

    return transform


for _name, _last, _others in (("fft", fft, fft), ("ifft", ifft, ifft), ("rfft", rfft, fft), ("irfft", irfft, ifft)):
    implements(getattr(np.fft, f"{_name}n"))(_along_axes(_last, _others, None))
    implements(getattr(np.fft, f"{_name}2"))(_along_axes(_last, _others, (-2, -1)))


def _shifting(sign: int) -> Function:
    def shift(x: Array, axes: Any = None) -> Array:
        axes = range(x.ndim) if axes is None else np.atleast_1d(axes).tolist()
        return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], tuple(axes))

    return shift


implements(np.fft.fftshift)(_shifting(1))
implements(np.fft.ifftshift)(_shifting(-1))

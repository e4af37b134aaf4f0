"""Discrete Fourier transforms along one axis. Each is linear, and its gradient is its inverse with the other `norm`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tinygrad_nn.ops.op import Array, Function, Op, Params, Pulled

OTHER_NORM = {"backward": "forward", "forward": "backward", "ortho": "ortho"}
CLASHING_STRIDE = 2048  # bytes


def _with_padded_rows(transform: Function, x: Array, axis: int, **settings: Any) -> Array:
    """Elements a power of two apart share a few lines of the cache, which halves the speed down an image's columns."""
    if x.dtype.kind != "c" or axis == x.ndim - 1 or x.strides[axis] % CLASHING_STRIDE or x.shape[-1] < 64:
        return transform(x, axis=axis, **settings)
    padded = np.empty((*x.shape[:-1], x.shape[-1] + 4), x.dtype)[..., :-4]
    padded[...] = x
    return transform(padded, axis=axis, out=padded, **settings)


class _Transform(Op):
    """`n` is the length of the signal. The operand has just the length that this calls for."""

    family = "linear"

    def infer(self, operands: Sequence[Any], params: Params) -> Any:
        (x,), n, axis = operands, params["n"], params["axis"]
        dtype = self.kernel(np.zeros(2, x.dtype), **{**params, "n": 2, "axis": 0}).dtype
        return (*x.shape[:axis], n // 2 + 1 if self is rfft else n, *x.shape[axis + 1 :]), dtype

    def batch(self, operands: Sequence[Array], params: Params) -> Array:
        return self(*operands, **{**params, "axis": params["axis"] + 1})

    def pull_kept(self, g: Array, y: Array, operands: Sequence[Array], params: Params, kept: Array) -> Pulled:
        return *self.pull(g, y, operands, params), [kept.any(params["axis"], keepdims=True)]


@_Transform.declare(partial(_with_padded_rows, np.fft.fft))
def fft(g: Array, y: Array, x: Array, n: int, axis: int, norm: str) -> Any:
    return ifft(g, n=n, axis=axis, norm=OTHER_NORM[norm])


@_Transform.declare(partial(_with_padded_rows, np.fft.ifft))
def ifft(g: Array, y: Array, x: Array, n: int, axis: int, norm: str) -> Any:
    return fft(g, n=n, axis=axis, norm=OTHER_NORM[norm])


def counts(n: int, axis: int, like: Array) -> Array:
    """How often each frequency of half a spectrum occurs in the whole: once for 0 and n / 2, and otherwise twice."""
    times = np.where(2 * np.arange(n // 2 + 1) % n, 2, 1).astype(np.finfo(like.dtype).dtype)
    return times.reshape((-1,) + (1,) * (like.ndim - 1 - axis))


@_Transform.declare(lambda x, **settings: np.fft.rfft(x, **settings))
def rfft(g: Array, y: Array, x: Array, n: int, axis: int, norm: str) -> Any:
    return irfft(g * (1 / counts(n, axis, g)), n=n, axis=axis, norm=OTHER_NORM[norm])


@_Transform.declare(lambda x, **settings: np.fft.irfft(x, **settings))
def irfft(g: Array, y: Array, x: Array, n: int, axis: int, norm: str) -> Any:
    return rfft(g, n=n, axis=axis, norm=OTHER_NORM[norm]) * counts(n, axis, g)

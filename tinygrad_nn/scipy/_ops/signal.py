"""Convolution over the last `rank` axes of two arrays. The axes before them broadcast."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from tinygrad_nn.ops import Array, Shape
from tinygrad_nn.ops.families import Contraction, align_batches
from tinygrad_nn.ops.reductions import unbroadcast


def _shape(a: Shape, b: Shape, rank: int, mode: str, method: str) -> Shape:
    sides = [m + n - 1 if mode == "full" else m - n + 1 for m, n in zip(a[-rank:], b[-rank:], strict=True)]
    return (*np.broadcast_shapes(a[:-rank], b[:-rank]), *sides)


def _convolve(a: Array, b: Array, rank: int, mode: str, method: str) -> Array:
    result = np.empty(_shape(a.shape, b.shape, rank, mode, method), np.result_type(a, b))
    stack = result.shape[:-rank]
    a, b = [np.broadcast_to(x, stack + x.shape[-rank:]) for x in (a, b)]
    if not result.size:
        return result
    if method == "fft":
        result[...] = signal.fftconvolve(a, b, mode, axes=range(-rank, 0))
        return result
    if method == "auto" and not (np.isfinite(a).all() and np.isfinite(b).all()):
        method = "direct"  # a transform would spread a NaN everywhere
    for index in np.ndindex(stack):
        if method == "direct" and rank == 2:  # several times quicker than the general loop
            result[index] = signal.convolve2d(a[index], b[index], mode)
        else:
            result[index] = signal.convolve(a[index], b[index], mode, method)
    return result


def _gradients(g: Array, a: Array, b: Array, rank: int, mode: str, method: str) -> Any:
    axes = tuple(range(-rank, 0))

    def of(first: Array, second: Array, mode: str) -> Array:
        return convolve(first, second, rank=rank, mode=mode, method=method)

    if mode == "full":
        return lambda: of(g, np.flip(b, axes), "valid"), lambda: of(g, np.flip(a, axes), "valid")
    return lambda: of(g, np.flip(b, axes), "full"), lambda: of(np.flip(a, axes), g, "valid")


def _used(kept: Array, a: Shape, b: Shape, **settings: Any) -> list[Array]:
    counts = _gradients(kept.astype(np.float64), np.ones(a), np.ones(b), **settings)
    return [unbroadcast(count(), shape) > 0.5 for count, shape in zip(counts, (a, b), strict=True)]


def _batch(*operands: Array, **settings: Any) -> Array:
    return convolve(*align_batches(operands), **settings)


@Contraction.declare(_convolve, shape=_shape, batch=_batch, used=_used, symbol="∗")
def convolve(g: Array, y: Array, a: Array, b: Array, rank: int, mode: str, method: str) -> Any:
    """`mode` is "full" or "valid", and for "valid" `a` is the larger."""
    return _gradients(g, a, b, rank, mode, method)

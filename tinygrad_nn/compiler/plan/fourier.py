"""A Fourier transform of moderate length as two small matrix products, so that a scan around it stays native.

This is one step of Cooley and Tukey's method: a signal of length `a * b` is a matrix, which is transformed down its
columns, multiplied by twiddle factors, and transformed along its rows.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.ir.program import Program, Term
from tinygrad_nn.compiler.ir.tracing import Tracer, symbol, term_of
from tinygrad_nn.engine.mode import interpreting, recording
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.fourier import counts

LONGEST_FACTOR, LONGEST_WHOLE = 64, 16
LONGEST, LARGEST = 2048, 1 << 14  # along the axis and in all. Past these, NumPy's FFT is quicker


def as_products(term: Term) -> Program | None:
    """A program that computes `term` from its argument, if it is such a transform."""
    if term.op not in (ops.fft, ops.ifft, ops.rfft, ops.irfft) or 0 in term.shape:
        return None
    n, axis, norm = term.params["n"], term.params["axis"], term.params["norm"]
    short = 1 if n <= LONGEST_WHOLE else max(factor for factor in range(1, math.isqrt(n) + 1) if n % factor == 0)
    if n // short > LONGEST_FACTOR or n > LONGEST or math.prod(term.shape) > LARGEST:
        return None
    is_inverse, dtype = term.op in (ops.ifft, ops.irfft), np.result_type(term.dtype, np.complex64)
    scale = n ** -{"ortho": 0.5, "backward": is_inverse, "forward": not is_inverse}[norm]
    with interpreting(Tracer()), recording(False):
        x: Any = (given := symbol(term.args[0].shape, term.args[0].dtype))
        x = np.moveaxis(x, axis, 0)
        if term.op is ops.irfft:
            x = np.pad(x * counts(n, 0, x), [(0, n - len(x))] + [(0, 0)] * (x.ndim - 1))
        y = np.moveaxis(_transform(x, short, 1 if is_inverse else -1, scale, dtype)[: term.shape[axis]], 0, axis)
        return Program([term_of(given)], [term_of((y.real if term.op is ops.irfft else y).astype(term.dtype))])


def _transform(x: Array, short: int, sign: int, scale: float, dtype: np.dtype[Any]) -> Array:
    """Along the first axis."""
    long, n = len(x) // short, len(x)

    def roots(rows: int, columns: int, order: int) -> Array:
        turns = np.outer(range(rows), range(columns)) % order / order
        exact = np.array([1, 1j, -1, -1j])[(sign * 4 * turns).astype(int)]  # so that what is 0 in theory stays 0
        return np.where(4 * turns % 1, np.exp(sign * 2j * np.pi * (turns - turns.round())), exact).astype(dtype)

    y = np.tensordot(scale * roots(long, long, long), x.reshape(long, short, *x.shape[1:]), 1)
    if short > 1:
        y = y * roots(long, short, n).reshape(long, short, *[1] * (x.ndim - 1))
        y = np.tensordot(roots(short, short, short), y, (1, 1))
    return y.reshape(x.shape)

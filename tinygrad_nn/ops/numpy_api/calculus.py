"""Differences, integrals, interpolation, convolution and polynomials."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinygrad_nn.ops import sliding
from tinygrad_nn.ops.families import composite
from tinygrad_nn.ops.numpy_api.arguments import as_float, as_operand, as_operands, part
from tinygrad_nn.ops.op import Array, conj, implements


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    if n < 0:
        raise ValueError(f"np.diff takes an order of 0 or more, not {n}. np.cumsum undoes a difference.")
    x = as_operand(a)
    axis = normalize_axis_index(axis, x.ndim)
    if n and (prepend is not None or append is not None):
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        pieces = as_operands(*[piece for piece in (prepend, x, append) if piece is not None])
        x = np.concatenate([piece if piece.ndim else np.broadcast_to(piece, edge) for piece in pieces], axis)
    for _ in range(n):
        x = (np.not_equal if x.dtype == bool else np.subtract)(part(x, axis, 1), part(x, axis, 0, -1))
    return x


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Array:
    steps = diff(as_operand(ary).reshape(-1))
    pieces = [as_operand(piece).astype(steps.dtype) for piece in (to_begin, steps, to_end) if piece is not None]
    return np.concatenate(pieces, axis=None)


@implements(np.unwrap)
def unwrap(p: Array, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Array:
    steps = diff(p, axis=axis)
    turns = np.sign(steps) * np.ceil(abs(steps) / period - 0.5)  # a step of half a period stays as it is
    turns = np.cumsum(np.where(abs(steps) < (period / 2 if discont is None else discont), 0, turns), axis)
    unwrapped = np.concatenate([part(p, axis, 0, 1), part(p, axis, 1) - period * turns], axis)
    return unwrapped.astype(p.dtype) if p.dtype.kind in "iu" and isinstance(period, int) else unwrapped


def _slopes(f: Array, spacing: Array, edge_order: int) -> Array:
    """Along the last axis: at each point, the slope of the parabola through it and its neighbours."""
    length = f.shape[-1]
    if edge_order not in (1, 2) or length <= edge_order or spacing.shape not in ((), (length,)):
        raise ValueError(
            f"np.gradient needs an edge_order of 1 or 2, more points than that, and one spacing or one coordinate for "
            f"each point. It has edge_order={edge_order}, {length} points and a spacing of shape {spacing.shape}."
        )
    steps = (np.diff(spacing) if spacing.ndim else np.broadcast_to(spacing, length - 1)).astype(f.dtype)
    chords = np.diff(f) / steps
    bends = np.diff(chords) / (steps[:-1] + steps[1:])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
    return np.concatenate([first, chords[..., :-1] + bends * steps[:-1], last], -1)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f, spacings = as_float(f), [as_float(spacing) for spacing in varargs or [1.0]]
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"np.gradient has {len(spacings)} spacings for {len(axes)} axes. Give one, or one for each.")
    results = [_slopes(f.swapaxes(i, -1), h, edge_order).swapaxes(i, -1) for i, h in zip(axes, spacings, strict=True)]
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y = as_operand(y)
    if x is not None:
        x = as_operand(x)
        trailing = (1,) * (y.ndim - 1 - normalize_axis_index(axis, y.ndim))
        dx = diff(x, axis=axis) if x.ndim > 1 else diff(x).reshape((-1, *trailing))
    return (dx * (part(y, axis, 1) + part(y, axis, 0, -1)) / 2.0).sum(axis)


@composite
def interp(x: Array, xp: Array, fp: Array, left: Array, right: Array) -> Array:
    inside = fp[0]
    if len(xp) > 1:
        low = np.clip(np.searchsorted(xp, x, "right") - 1, 0, len(xp) - 2)
        start, width, rise = xp[low], np.diff(xp)[low], np.diff(fp)[low]
        offset = np.where((x < xp[0]) | (x > xp[-1]), 0, x - start)  # an infinite x must not meet a slope of 0
        line = fp[low] + rise * (offset / np.where(width == 0, 1, width))
        beside_infinity = np.where(offset == 0, fp[low], np.where(x == xp[low + 1], fp[low + 1], fp[low] + fp[low + 1]))
        inside = np.where(width == 0, fp[low + 1], np.where(np.isfinite(rise), line, beside_infinity))
    return np.where(x < xp[0], left, np.where(x > xp[-1], right, inside))


@implements(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Array:
    fp = as_float(fp)
    x, xp, _ = map(as_float, as_operands(x, xp, np.empty(0, np.finfo(fp.dtype).dtype)))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(
            f"np.interp needs xp and fp as vectors of one length, not of shapes {xp.shape} and {fp.shape}."
        )
    if period is not None:
        period, left, right = abs(period), None, None
        order = np.argsort(xp % period)
        x, xp, fp = x % period, np.take(xp % period, order), np.take(fp, order)
        xp, fp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period]), np.concatenate([fp[-1:], fp, fp[:1]])
    return interp(x, xp, fp, fp[0] if left is None else left, fp[-1] if right is None else right)


def _vectors(a: Any, v: Any) -> list[Array]:
    vectors = [np.atleast_1d(x) for x in as_operands(a, v)]
    if any(x.ndim > 1 or not x.size for x in vectors):
        raise ValueError(
            f"A convolution takes two vectors that are not empty, not shapes {vectors[0].shape} and "
            f"{vectors[1].shape}. For images, use nn.Conv2d."
        )
    return vectors


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    a, v = _vectors(a, v)
    return _slide(conj(v), a, mode)[::-1] if len(a) < len(v) else _slide(a, conj(v), mode)


def _slide(a: Array, v: Array, mode: str) -> Array:
    overhangs = {"valid": None, "same": (len(v) // 2, (len(v) - 1) // 2), "full": len(v) - 1}
    if mode not in overhangs:
        raise ValueError(f"mode must be 'valid', 'same' or 'full', not {mode!r}.")
    return sliding.correlate(a if mode == "valid" else np.pad(a, overhangs[mode]), v)  # type: ignore[arg-type]


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    longer, shorter = sorted(_vectors(a, v), key=len, reverse=True)
    return _slide(longer, shorter[::-1], mode)


@composite
def polyval(p: Array, x: Array) -> Array:
    result = np.zeros_like(x)
    for coefficient in p:
        result = result * x + coefficient
    return result


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Array:
    if isinstance(p, list | tuple) and p:  # Python numbers among them must not widen x
        x, *coefficients = as_operands(x, *p)
        p = np.stack(coefficients)
    return polyval(*as_operands(p, x))

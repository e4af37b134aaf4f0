"""Layers that give a signal or an image another size. They treat one axis after another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler import pure
from tinygrad_nn.engine import Value
from tinygrad_nn.nn.arguments import as_inexact, count, within
from tinygrad_nn.nn.module import Module, called
from tinygrad_nn.nn.sliding import Sizes, per_axis
from tinygrad_nn.nn.summary import unusual
from tinygrad_nn.ops import Array, Shape, composite

Taps = tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]  # for each new element, the old ones and their weights

_RANKS = {
    "nearest": None,
    "nearest-exact": None,
    "area": None,
    "linear": 1,
    "bilinear": 2,
    "bicubic": 2,
    "trilinear": 3,
}
_CUBIC = -0.75  # the slope of Keys's kernel at 1, as in PyTorch and OpenCV


def _area_taps(old: int, new: int) -> Taps:
    starts, stops = np.arange(new)[:, None] * old // new, -(-np.arange(1, new + 1)[:, None] * old // new)
    indices = starts + np.arange((stops - starts).max())
    return np.minimum(indices, stops - 1), (indices < stops) / (stops - starts)


def _taps(old: int, new: int, step: float, mode: str, align_corners: bool) -> Taps:
    """`step` is the distance between new elements, in old ones. An index may lie beyond an edge."""
    if mode == "area":
        return _area_taps(old, new)
    places = np.arange(new)[:, None]
    if mode.startswith("nearest"):  # PyTorch finds these in float32, which decides the ties
        centres = (places + 0.5 * (mode == "nearest-exact")).astype(np.float32) * np.float32(step)
        return centres.astype(np.int64), np.ones((new, 1))
    centres = places * (old - 1) / max(new - 1, 1) if align_corners else (places + 0.5) * step - 0.5
    indices = np.floor(centres).astype(np.int64) + (np.arange(-1, 3) if mode == "bicubic" else np.arange(2))
    gap = abs(centres - indices)
    if mode != "bicubic":
        return indices, 1 - gap
    near, far = ((_CUBIC + 2) * gap - _CUBIC - 3) * gap**2 + 1, _CUBIC * (gap - 1) * (gap - 2) ** 2
    return indices, np.where(gap <= 1, near, far)


def _resampled(x: Array, axis: int, indices: Any, weights: Any) -> Array:
    """Each new element along `axis`: the weighted sum of some old ones. An index past an edge reads that edge."""
    old, new, trailing = x.shape[axis], len(indices), (1,) * (x.ndim - axis - 1)
    factor, weights = new // old, weights.astype(x.dtype)
    shifts = indices - np.arange(new)[:, None] // max(factor, 1)
    if new % old or not all(np.array_equal(each[factor:], each[:-factor]) for each in (shifts, weights)):
        parts = [np.take(x, np.clip(picks, 0, old - 1), axis) for picks in indices.T]
        return _blend(parts, [share.reshape(-1, *trailing) for share in weights.T])
    # Every old element makes its new ones in the same way, so slices can take the place of the slower indexing.
    shifts, weights, before = shifts[:factor], weights[:factor], (slice(None),) * axis
    low, high = int(shifts.min()), int(shifts.max())
    edges = [x[(*before, slice(1))]] * -low, [x[(*before, slice(-1, None))]] * high
    framed = np.concatenate([*edges[0], x, *edges[1]], axis)
    shifted = [framed[(*before, slice(at, at + old), None)] for at in range(high - low + 1)]
    phases = [_blend([shifted[n - low] for n in row], share) for row, share in zip(shifts, weights, strict=True)]
    return np.concatenate(phases, axis + 1).reshape(*x.shape[:axis], new, *x.shape[axis + 1 :])


def _blend(parts: Sequence[Array], shares: Any) -> Array:
    return parts[0] if len(parts) == 1 else sum(map(ops.multiply, parts[1:], shares[1:]), parts[0] * shares[0])


@composite
def resize(x: Array, size: Shape, steps: tuple[float, ...], mode: str, align_corners: bool) -> Array:
    """`x` with `size` for its last axes."""
    first, olds = x.ndim - len(size), x.shape[-len(size) :]
    kept, pairs, inner = x.shape[:first], list(zip(olds, size, strict=True)), range(first + 1, first + 2 * len(size), 2)
    if mode == "area" and not any(old % new for old, new in pairs):
        blocks = x.reshape(*kept, *[n for old, new in pairs for n in (new, old // new)])
        return ops.mean(blocks, axis=tuple(inner), keepdims=False)
    if mode.startswith("nearest") and all(new % old == 0 for old, new in pairs) and steps == _steps(olds, size):
        copies = (*kept, *[n for old, new in pairs for n in (old, new // old)])
        return np.broadcast_to(np.expand_dims(x, tuple(inner)), copies).reshape(*kept, *size)
    for axis, (old, new), step in reversed(list(zip(range(first, x.ndim), pairs, steps, strict=True))):
        x = x if new == old else _resampled(x, axis, *_taps(old, new, step, mode, align_corners))
    return x


def _steps(old: Shape, new: Shape) -> tuple[float, ...]:
    return tuple(n / m for n, m in zip(old, new, strict=True))


class Upsample(Module):
    """Resize the axes after the channels of (N, C, ...), to `size` or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear" (one axis), "bilinear", "bicubic" (two) or "trilinear".

    >>> nn.Upsample(scale_factor=2, mode="linear")([[[0.0, 4.0]]]).data
    array([[[0., 1., 3., 4.]]])
    """

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        if (size is None) == (scale_factor is None):
            raise ValueError("Upsample takes either size or scale_factor, as in Upsample(scale_factor=2).")
        if mode not in _RANKS:
            raise ValueError(f"Upsample's mode is one of {list(_RANKS)}, not {mode!r}.")
        if align_corners is not None and _RANKS[mode] is None:
            raise ValueError(f"align_corners is for the modes that interpolate. Leave it out for {mode!r}.")
        self.size = _each(size, lambda n: count("size", n))
        self.scale_factor = _each(scale_factor, lambda factor: within("scale_factor", factor))
        self.mode, self.align_corners, self.recompute_scale_factor = mode, align_corners, recompute_scale_factor

    @pure
    def forward(self, x: Any) -> Value:
        x = as_inexact(x)
        old, given = x.shape[2:], self.scale_factor if self.size is None else self.size
        rank = _RANKS[self.mode] or (len(given) if isinstance(given, tuple) else max(len(old), 1))
        given = given if isinstance(given, tuple) else (given,) * rank
        if not rank == len(old) == len(given) or 0 in old:
            raise ValueError(
                f"{called(self)} with {self.extra_repr()} takes (batch, channels) and {rank} more "
                f"{'axis' if rank == 1 else 'axes'}, but its input has shape {x.shape}. Change the mode or the input."
            )
        size = given if self.size else tuple(math.floor(n * factor) for n, factor in zip(old, given, strict=True))
        if 0 in size:
            raise ValueError(f"{called(self)} leaves nothing of its input of shape {x.shape}. Raise its scale_factor.")
        steps = _steps(old, size) if self.size or self.recompute_scale_factor else tuple(1 / n for n in given)
        if self.mode == "nearest":  # as in PyTorch, twice the size is an exact doubling, whatever factor led to it
            steps = tuple(0.5 if m == 2 * n else step for n, m, step in zip(old, size, steps, strict=True))
        return resize(x, size=size, steps=steps, mode=self.mode, align_corners=bool(self.align_corners))

    def extra_repr(self) -> str:
        return unusual(self, size=None, scale_factor=None, mode="nearest", align_corners=None).removeprefix(", ")


def _each(given: Any, convert: Any) -> Any:
    return None if given is None else tuple(map(convert, given)) if np.iterable(given) else convert(given)


class AdaptiveAvgPool2d(Module):
    """Average an image of any size down to `output_size`. None keeps an axis as it is.

    >>> nn.AdaptiveAvgPool2d(1)([[[1.0, 2.0], [4.0, 3.0]]]).data
    array([[[2.5]]])
    """

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        given: Any = output_size
        given = tuple(given) if np.iterable(given) else (given, given)
        sizes = per_axis("output_size", [1 if n is None else n for n in given], 2)
        self.output_size = tuple(None if n is None else size for n, size in zip(given, sizes, strict=True))

    @pure
    def forward(self, x: Any) -> Value:
        x = as_inexact(x)
        if x.ndim < 2 or 0 in x.shape[-2:]:
            raise ValueError(f"{called(self)} takes images, (..., height, width), but its input has shape {x.shape}.")
        size = tuple(new or old for new, old in zip(self.output_size, x.shape[-2:], strict=True))
        return resize(x, size=size, steps=_steps(x.shape[-2:], size), mode="area", align_corners=False)

    def extra_repr(self) -> str:
        return f"{self.output_size}"

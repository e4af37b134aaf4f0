"""Convolution and pooling as ops, for any number of axes. Each is sliding windows, then a product or a reduction."""

from __future__ import annotations

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.nn.arguments import cast
from tinygrad_nn.ops import Array, Shape, composite

Margins = tuple[tuple[int, int], ...]  # for each axis, how much is added before and after

_SAMPLE, _GROUP, _CHANNEL, _KERNEL, _FIRST_FREE = range(5)  # labels of axes, for `contract`


def padded(x: Array, margins: Margins) -> Array:
    """`x` with zeros around its last axes. A negative margin cuts elements off."""
    sides = list(zip(x.shape, ((0, 0),) * (x.ndim - len(margins)) + margins, strict=True))
    if any(n > 0 for pair in margins for n in pair):
        ranges = tuple(range(max(before, 0), max(before, 0) + n) for n, (before, _) in sides)
        shape = tuple(span.stop + max(after, 0) for span, (_, (_, after)) in zip(ranges, sides, strict=True))
        x = ops.embed(x, ranges=ranges, shape=shape)
    if any(n < 0 for pair in margins for n in pair):
        x = x[tuple(slice(max(-before, 0), after if after < 0 else None) for _, (before, after) in sides)]
    return x


def reach(size: Shape, dilation: Shape) -> Shape:
    """How many elements a kernel spans along each axis."""
    return tuple((n - 1) * gap + 1 for n, gap in zip(size, dilation, strict=True))


def _split(x: Array, axis: int, sizes: dict[int, int]) -> tuple[Array, Shape]:
    """`x` with one axis split into several, given by label, and the labels of those that it then has."""
    return x.reshape(*x.shape[:axis], *sizes.values(), *x.shape[axis + 1 :]), tuple(sizes)


def _labels(x: Array, rank: int) -> tuple[Shape, Shape, Shape]:
    """For the batch if `x` has one, the places of the windows, and the offsets within a window."""
    free = tuple(range(_FIRST_FREE, _FIRST_FREE + 2 * rank))
    return (_SAMPLE,) * (x.ndim - rank - 1), free[:rank], free[rank:]


def _with_bias(y: Array, bias: tuple[Array, ...], rank: int) -> Array:
    return y + cast(bias[0], y.dtype).reshape(-1, *[1] * rank) if bias else y


@composite
def convolution(x: Array, weight: Array, *bias: Array, stride: Shape, margins: Margins, dilation: Shape) -> Array:
    """`weight` is (out_channels, in_channels / groups, *kernel)."""
    rank = len(stride)
    batch, places, offsets = _labels(x, rank)
    groups = x.shape[len(batch)] // weight.shape[1]
    grouped = {_GROUP: groups} if groups > 1 else {}
    x, channels = _split(cast(x, weight.dtype), len(batch), {**grouped, _CHANNEL: weight.shape[1]})
    patches = ops.windows(padded(x, margins), size=reach(weight.shape[2:], dilation), stride=stride)
    if max(dilation) > 1:
        patches = patches[(..., *[slice(None, None, gap) for gap in dilation])]
    kernels, outputs = _split(weight, 0, {**grouped, _KERNEL: len(weight) // groups})
    labels = (*batch, *channels, *places, *offsets), (*outputs, _CHANNEL, *offsets), (*batch, *outputs, *places)
    y = ops.contract(patches, kernels, labels=labels)
    return _with_bias(y.reshape(*x.shape[: len(batch)], len(weight), *y.shape[-rank:]), bias, rank)


@composite
def transposed_convolution(
    x: Array, weight: Array, *bias: Array, stride: Shape, margins: Margins, dilation: Shape, groups: int
) -> Array:
    """`weight` is (in_channels, out_channels / groups, *kernel). `margins` are added to the result.

    Each element of `x` makes one window of the result, and the windows are added up. So no zero is ever multiplied.
    """
    rank = len(stride)
    batch, places, offsets = _labels(x, rank)
    grouped = {_GROUP: groups} if groups > 1 else {}
    inputs = {**grouped, _CHANNEL: len(weight) // groups}
    (x, channels), (kernels, _) = _split(cast(x, weight.dtype), len(batch), inputs), _split(weight, 0, inputs)
    labels = (
        (*batch, *channels, *places),
        (*channels, _KERNEL, *offsets),
        (*batch, *grouped, _KERNEL, *places, *offsets),
    )
    patches, size = ops.contract(x, kernels, labels=labels), reach(weight.shape[2:], dilation)
    if max(dilation) > 1:
        ranges = *map(range, patches.shape[:-rank]), *[range(0, n, gap) for n, gap in zip(size, dilation, strict=True)]
        patches = ops.embed(patches, ranges=ranges, shape=(*patches.shape[:-rank], *size))
    lengths = [(n - 1) * step + width for n, step, width in zip(x.shape[-rank:], stride, size, strict=True)]
    y = ops.overlap_add(patches, size=size, stride=stride, shape=(*patches.shape[: -2 * rank], *lengths))
    y = y.reshape(*x.shape[: len(batch)], groups * weight.shape[1], *lengths)
    return _with_bias(padded(y, margins), bias, rank)


@composite
def max_pool2d(x: Array, size: Shape, stride: Shape, margins: Margins) -> Array:
    framed = padded(x, margins)
    if framed is not x:
        framed = ops.where(padded(np.ones(x.shape[-2:], bool), margins), framed, -np.inf)
    return ops.max(ops.windows(framed, size=size, stride=stride), axis=(x.ndim, x.ndim + 1), keepdims=False)


@composite
def avg_pool2d(x: Array, size: Shape, stride: Shape, margins: Margins) -> Array:
    patches = ops.windows(padded(x, margins), size=size, stride=stride)
    return ops.mean(patches, axis=(x.ndim, x.ndim + 1), keepdims=False)

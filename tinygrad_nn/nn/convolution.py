"""Layers that slide a window over images of shape (batch, channels, height, width), or over one such image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler import pure
from tinygrad_nn.engine import Value
from tinygrad_nn.engine.value import apply
from tinygrad_nn.nn import init
from tinygrad_nn.nn.arguments import as_floats, as_input, cast, count
from tinygrad_nn.nn.module import Module, called
from tinygrad_nn.nn.summary import unusual
from tinygrad_nn.ops import Array, Shape, composite

Pair = int | Sequence[int]  # one number for both directions, or (down, across)
Margins = tuple[tuple[int, int], ...]  # (above, below), (left, right)


def _padded(x: Array, margins: Margins) -> Array:
    if margins == ((0, 0), (0, 0)):
        return x
    sides = list(zip(x.shape, ((0, 0),) * (x.ndim - 2) + margins, strict=True))
    ranges = tuple(range(before, before + n) for n, (before, _) in sides)
    return ops.embed(x, ranges=ranges, shape=tuple(before + n + after for n, (before, after) in sides))


def _reach(size: Shape, dilation: Shape) -> Shape:
    """How many pixels a kernel spans."""
    return tuple((n - 1) * gap + 1 for n, gap in zip(size, dilation, strict=True))


@composite
def conv2d(x: Array, weight: Array, *bias: Array, stride: Shape, margins: Margins, dilation: Shape) -> Array:
    padded = _padded(cast(x, weight.dtype), margins)
    patches = ops.windows(padded, size=_reach(weight.shape[2:], dilation), stride=stride)
    if dilation != (1, 1):
        patches = patches[..., :: dilation[0], :: dilation[1]]
    sample, group, channel, row, column, down, across, kernel = range(8)
    groups = x.shape[-3] // weight.shape[1]
    batch, grouped = (sample,) if x.ndim == 4 else (), (group,) if groups > 1 else ()
    if grouped:
        patches = patches.reshape(*x.shape[:-3], groups, weight.shape[1], *patches.shape[-4:])
    labels = (
        (*batch, *grouped, channel, row, column, down, across),
        (*grouped, kernel, channel, down, across),
        (*batch, *grouped, kernel, row, column),
    )
    y = ops.contract(patches, weight.reshape(groups, -1, *weight.shape[1:]) if grouped else weight, labels=labels)
    if grouped:
        y = y.reshape(*x.shape[:-3], len(weight), *y.shape[-2:])
    return y + bias[0].reshape(-1, 1, 1) if bias else y


@composite
def max_pool2d(x: Array, size: Shape, stride: Shape, margins: Margins) -> Array:
    padded = _padded(x, margins)
    if padded is not x:
        padded = ops.where(_padded(np.ones(x.shape[-2:], bool), margins), padded, -np.inf)
    return ops.max(ops.windows(padded, size=size, stride=stride), axis=(x.ndim, x.ndim + 1), keepdims=False)


@composite
def avg_pool2d(x: Array, size: Shape, stride: Shape, margins: Margins) -> Array:
    patches = ops.windows(_padded(x, margins), size=size, stride=stride)
    return ops.mean(patches, axis=(x.ndim, x.ndim + 1), keepdims=False)


def _pair(name: str, given: Any, least: int = 1) -> Shape:
    both = list(given) if np.iterable(given) else [given, given]
    if len(both) != 2:
        raise ValueError(f"{name} is one number, or one for the height and one for the width, not {given!r}.")
    return tuple(count(name, n, least) for n in both)


def _check_fits(module: Module, shape: Shape, reach: Shape, margins: Margins) -> None:
    if shape[-2] + sum(margins[0]) < reach[0] or shape[-1] + sum(margins[1]) < reach[1]:
        raise ValueError(
            f"{called(module)} has a window of {reach}, which does not fit into its input of shape {shape}. "
            "Use a smaller kernel_size, more padding or larger images."
        )


class Conv2d(Module):
    """Slide `out_channels` learned kernels over an image. `padding` is in pixels, or "valid" or "same".

    >>> nn.Conv2d(1, 8, 3, stride=2, padding=1)(np.ones((5, 1, 28, 28))).shape
    (5, 8, 14, 14)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair | str = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        dtype: Any = np.float32,
    ) -> None:
        self.in_channels, self.out_channels = count("in_channels", in_channels), count("out_channels", out_channels)
        self.kernel_size, self.stride = _pair("kernel_size", kernel_size), _pair("stride", stride)
        self.dilation, self.groups = _pair("dilation", dilation), count("groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide the {in_channels} input and {out_channels} output channels.")
        self._reach = _reach(self.kernel_size, self.dilation)
        self.padding = padding if isinstance(padding, str) else _pair("padding", padding, least=0)
        self._margins = self._margins_for(self.padding)
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        # A convolution is nearly always followed by a rectifier.
        self.weight = init.weights(shape, math.prod(shape[1:]), out_channels, "relu", dtype)
        self.bias = init.biases((out_channels,), dtype) if bias else None

    def _margins_for(self, padding: Shape | str) -> Margins:
        if not isinstance(padding, str):
            return tuple((n, n) for n in padding)
        if padding == "valid":
            return (0, 0), (0, 0)
        if padding == "same" and self.stride == (1, 1):
            return tuple(((n - 1) // 2, n // 2) for n in self._reach)
        raise ValueError(f"padding is a number of pixels, 'valid', or with stride 1 'same', but it is {padding!r}.")

    @pure
    def forward(self, x: Any) -> Value:
        x = as_input(x)
        shape = x.shape
        if len(shape) not in (3, 4) or shape[-3] != self.in_channels:
            raise ValueError(
                f"{called(self)} takes images of shape (batch, {self.in_channels}, height, width), but its input has "
                f"shape {shape}. Add a missing channel axis with x[:, None], or move a last one: np.moveaxis(x, -1, 1)."
            )
        _check_fits(self, shape, self._reach, self._margins)
        params = {"stride": self.stride, "margins": self._margins, "dilation": self.dilation}
        return apply(conv2d, (x, self.weight) if self.bias is None else (x, self.weight, self.bias), params)

    def extra_repr(self) -> str:
        options = unusual(self, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1)
        return f"{self.in_channels}, {self.out_channels}, {self.kernel_size}{options}"


class _Pool2d(Module):
    _op: ops.Op

    def __init__(self, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0) -> None:
        self.kernel_size, self.padding = _pair("kernel_size", kernel_size), _pair("padding", padding, least=0)
        self.stride = self.kernel_size if stride is None else _pair("stride", stride)
        if any(2 * margin > size for margin, size in zip(self.padding, self.kernel_size, strict=True)):
            raise ValueError(f"padding={padding} must be at most half of kernel_size={kernel_size}.")
        self._margins = tuple((n, n) for n in self.padding)

    @pure
    def forward(self, x: Any) -> Value:
        x = as_floats(x)
        shape = x.shape
        if len(shape) < 2:
            raise ValueError(f"{called(self)} takes images, (..., height, width), but its input has shape {shape}.")
        _check_fits(self, shape, self.kernel_size, self._margins)
        return apply(self._op, (x,), {"size": self.kernel_size, "stride": self.stride, "margins": self._margins})

    def extra_repr(self) -> str:
        return f"{self.kernel_size}{unusual(self, stride=self.kernel_size, padding=(0, 0))}"


class MaxPool2d(_Pool2d):
    """The largest value in each window. The stride defaults to the window's size, and a tie shares the gradient.

    >>> nn.MaxPool2d(2)([[[1.0, 2.0], [4.0, 3.0]]]).data
    array([[[4.]]])
    """

    _op = max_pool2d


class AvgPool2d(_Pool2d):
    """The mean of each window, in which padding counts as zeros. The stride defaults to the window's size.

    >>> nn.AvgPool2d(2)([[[1.0, 2.0], [4.0, 3.0]]]).data
    array([[[2.5]]])
    """

    _op = avg_pool2d

"""Layers that slide a window over (batch, channels, ...) signals or images, or over one that has no batch axis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler import pure
from tinygrad_nn.engine import Value
from tinygrad_nn.engine.value import apply
from tinygrad_nn.nn import init, sliding
from tinygrad_nn.nn.arguments import as_floats, as_input, count
from tinygrad_nn.nn.formulas.sliding import avg_pool2d, convolution, max_pool2d, reach
from tinygrad_nn.nn.module import Module, called
from tinygrad_nn.nn.sliding import Sizes, per_axis
from tinygrad_nn.nn.summary import unusual

conv2d = convolution  # graphs that were pickled with the first release look for it, and for the two pools, here


class _Convolution(Module):
    """The settings that all convolutions have."""

    _rank: int
    padding: ops.Shape | str

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes, dilation: Sizes, groups: int
    ) -> None:
        self.in_channels, self.out_channels = count("in_channels", in_channels), count("out_channels", out_channels)
        self.kernel_size = per_axis("kernel_size", kernel_size, self._rank)
        self.stride, self.dilation = per_axis("stride", stride, self._rank), per_axis("dilation", dilation, self._rank)
        self.groups = count("groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide the {in_channels} input and {out_channels} output channels.")

    def _start(self, channels: ops.Shape, fan_in: int, bias: bool, dtype: Any) -> None:
        # A convolution is nearly always followed by a rectifier.
        self.weight = init.weights((*channels, *self.kernel_size), fan_in, self.out_channels, "relu", dtype)
        self.bias = init.biases((self.out_channels,), dtype) if bias else None

    def extra_repr(self) -> str:
        ones = (1,) * self._rank
        options = unusual(self, stride=ones, padding=(0,) * self._rank, dilation=ones, groups=1)
        return f"{self.in_channels}, {self.out_channels}, {self.kernel_size}{options}"


class _Conv(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups)
        if padding_mode != "zeros":
            raise ValueError(f"A convolution pads with zeros. For padding_mode={padding_mode!r}, np.pad its input.")
        self.padding = padding if isinstance(padding, str) else per_axis("padding", padding, self._rank, least=0)
        self._margins = sliding.margins_for(self.padding, reach(self.kernel_size, self.dilation), self.stride)
        inputs = self.in_channels // self.groups
        self._start((self.out_channels, inputs), inputs * math.prod(self.kernel_size), bias, dtype)

    @pure
    def forward(self, x: Any) -> Value:
        settings = self.stride, self._margins, self.dilation, self.groups
        return sliding.convolve(lambda: called(self), x, self.weight, self.bias, *settings)


class Conv1d(_Conv):
    """Slide `out_channels` learned kernels along a signal. `padding` is a number of steps, or "valid" or "same".

    >>> nn.Conv1d(2, 8, 5, padding="same")(np.ones((3, 2, 100))).shape
    (3, 8, 100)
    """

    _rank = 1


class Conv2d(_Conv):
    """Slide `out_channels` learned kernels over an image. `padding` is in pixels, or "valid" or "same".

    >>> nn.Conv2d(1, 8, 3, stride=2, padding=1)(np.ones((5, 1, 28, 28))).shape
    (5, 8, 14, 14)
    """

    _rank = 2


class ConvTranspose2d(_Convolution):
    """The transpose of a `Conv2d`: each pixel adds a learned patch to a larger image, `stride` from its neighbour's.

    `padding` is cut from each side of the result, and `output_padding` is added at the bottom and on the right.

    >>> nn.ConvTranspose2d(8, 1, 4, stride=2, padding=1)(np.ones((5, 8, 14, 14))).shape
    (5, 1, 28, 28)
    """

    _rank = 2
    padding: ops.Shape

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        *,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = per_axis("padding", padding, self._rank, least=0)
        self.output_padding = per_axis("output_padding", output_padding, self._rank, least=0)
        self._margins = sliding.transposed_margins(self.padding, self.output_padding, self.stride, self.dilation)
        overlap = math.ceil(math.prod(self.kernel_size) / math.prod(self.stride))  # patches that meet in one pixel
        fan_in = self.in_channels // self.groups * overlap
        self._start((self.in_channels, self.out_channels // self.groups), fan_in, bias, dtype)

    @pure
    def forward(self, x: Any, output_size: Sizes | None = None) -> Value:
        """`output_size` chooses among the sizes that a strided convolution would turn into that of `x`."""
        x = as_input(x)
        settings = self.stride, self._margins if output_size is None else self._margins_for(x.shape, output_size)
        return sliding.convolve_transposed(
            lambda: called(self), x, self.weight, self.bias, *settings, self.dilation, self.groups
        )

    def _margins_for(self, shape: ops.Shape, output_size: Any) -> sliding.Margins:
        sliding.check_channels(lambda: called(self), shape, self.in_channels, self._rank)
        wanted = per_axis(
            "output_size", list(output_size)[-2:] if np.iterable(output_size) else output_size, self._rank
        )
        least = (np.array(shape[-2:]) - 1) * self.stride + reach(self.kernel_size, self.dilation)
        least -= 2 * np.array(self.padding)
        if ((wanted < least) | (wanted >= least + self.stride)).any():
            raise ValueError(
                f"For an input of shape {shape}, the output_size of {called(self)} is from {least.tolist()} to "
                f"{(least + self.stride - 1).tolist()}, not {list(wanted)}."
            )
        return sliding.transposed_margins(self.padding, (wanted - least).tolist(), self.stride, self.dilation)

    def extra_repr(self) -> str:
        return super().extra_repr() + unusual(self, output_padding=(0, 0))


class _Pool2d(Module):
    _op: ops.Op

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        self.kernel_size = per_axis("kernel_size", kernel_size, 2)
        self.padding = per_axis("padding", padding, 2, least=0)
        self.stride = self.kernel_size if stride is None else per_axis("stride", stride, 2)
        if any(2 * margin > size for margin, size in zip(self.padding, self.kernel_size, strict=True)):
            raise ValueError(f"padding={padding} must be at most half of kernel_size={kernel_size}.")
        self._margins = tuple((n, n) for n in self.padding)

    @pure
    def forward(self, x: Any) -> Value:
        x = as_floats(x)
        shape = x.shape
        if len(shape) < 2:
            raise ValueError(f"{called(self)} takes images, (..., height, width), but its input has shape {shape}.")
        sliding.check_fits(lambda: called(self), shape, self.kernel_size, self._margins)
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

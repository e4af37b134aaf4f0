"""Convolutions as functions of their weights, and the checks that they share with the layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_nn.compiler import pure
from tinygrad_nn.engine import Value
from tinygrad_nn.engine.value import apply
from tinygrad_nn.nn.arguments import as_inexact, as_input, count
from tinygrad_nn.nn.formulas import sliding as formulas
from tinygrad_nn.nn.formulas.sliding import Margins, reach
from tinygrad_nn.ops import Array, Shape

Sizes = int | Sequence[int]  # one number for every axis, or one for each
Name = Callable[[], str]  # who is complaining. It is only worked out for a message


def per_axis(name: str, given: Any, rank: int, least: int = 1) -> Shape:
    sizes = list(given) if np.iterable(given) else [given] * rank
    if len(sizes) != rank:
        each = ", or one for the height and one for the width" if rank == 2 else f", or a tuple of {rank}"
        raise ValueError(f"{name} is one number{each}, not {given!r}.")
    return tuple(count(name, n, least) for n in sizes)


def margins_for(padding: Sizes | str, span: Shape, stride: Shape) -> Margins:
    if not isinstance(padding, str):
        return tuple((n, n) for n in per_axis("padding", padding, len(span), least=0))
    if padding == "valid":
        return ((0, 0),) * len(span)
    if padding == "same" and max(stride) == 1:
        return tuple(((n - 1) // 2, n // 2) for n in span)
    raise ValueError(f"padding is a number of pixels, 'valid', or with stride 1 'same', but it is {padding!r}.")


def transposed_margins(padding: Sizes, output_padding: Sizes, stride: Shape, dilation: Shape) -> Margins:
    cut = per_axis("padding", padding, len(stride), least=0)
    added = per_axis("output_padding", output_padding, len(stride), least=0)
    if any(n >= max(step, gap) for n, step, gap in zip(added, stride, dilation, strict=True)):
        raise ValueError(f"output_padding={added} must be less than the stride, {stride}, or the dilation.")
    return tuple((-n, extra - n) for n, extra in zip(cut, added, strict=True))


def check_channels(name: Name, shape: Shape, channels: int, rank: int) -> None:
    if len(shape) - rank not in (1, 2) or shape[-rank - 1] != channels:
        kind, axes = ("images", "height, width") if rank == 2 else ("signals", "length")
        raise ValueError(
            f"{name()} takes {kind} of shape (batch, {channels}, {axes}), but its input has shape {shape}. "
            "Add a missing channel axis with x[:, None], or move a last one: np.moveaxis(x, -1, 1)."
        )


def check_fits(name: Name, shape: Shape, span: Shape, margins: Margins) -> None:
    if any(n + sum(pair) < width for n, pair, width in zip(shape[-len(span) :], margins, span, strict=True)):
        raise ValueError(
            f"{name()} has a window of {span}, which does not fit into its input of shape {shape}. "
            "Use a smaller kernel_size, more padding or larger images."
        )


def convolve(
    name: Name, x: Any, weight: Array, bias: Any, stride: Shape, margins: Margins, dilation: Shape, groups: int
) -> Value:
    x = as_input(x)
    check_channels(name, x.shape, weight.shape[1] * groups, len(stride))
    check_fits(name, x.shape, reach(weight.shape[2:], dilation), margins)
    params = {"stride": stride, "margins": margins, "dilation": dilation}
    return apply(formulas.convolution, (x, weight) if bias is None else (x, weight, bias), params)


def convolve_transposed(
    name: Name, x: Any, weight: Array, bias: Any, stride: Shape, margins: Margins, dilation: Shape, groups: int
) -> Value:
    x, rank = as_input(x), len(stride)
    check_channels(name, x.shape, len(weight), rank)
    axes = zip(x.shape[-rank:], stride, reach(weight.shape[2:], dilation), margins, strict=True)
    if any(n < 1 or (n - 1) * step + width + sum(pair) < 1 for n, step, width, pair in axes):
        raise ValueError(f"{name()} has nothing left of its input of shape {x.shape}. Use less padding.")
    params = {"stride": stride, "margins": margins, "dilation": dilation, "groups": groups}
    return apply(formulas.transposed_convolution, (x, weight) if bias is None else (x, weight, bias), params)


def _kernels(name: str, weight: Any, bias: Any, groups: int, rank: int, is_transposed: bool) -> tuple[Value, Any]:
    weight, bias = as_inexact(weight), None if bias is None else as_input(bias)
    if weight.ndim != rank + 2 or not weight.size or len(weight) % count("groups", groups):
        channels = "in_channels, out_channels" if is_transposed else "out_channels, in_channels"
        raise ValueError(
            f"{name} takes a weight of shape ({channels} / groups, {'height, width' if rank == 2 else 'length'}) "
            f"whose first axis groups={groups} divides, but it has shape {weight.shape}."
        )
    outputs = weight.shape[1] * groups if is_transposed else len(weight)
    if bias is not None and bias.shape != (outputs,):
        raise ValueError(f"{name} takes one bias for each of its {outputs} output channels, not shape {bias.shape}.")
    return weight, bias


def _conv(rank: int, x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> Value:
    weight, bias = _kernels(f"conv{rank}d", weight, bias, groups, rank, is_transposed=False)
    stride, dilation = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    margins = margins_for(padding, reach(weight.shape[2:], dilation), stride)
    return convolve(lambda: f"conv{rank}d", x, weight, bias, stride, margins, dilation, groups)


@pure
def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Value:
    """What `Conv1d` computes. `weight` is (out_channels, in_channels / groups, length).

    >>> nn.conv1d([[1.0, 4.0, 9.0]], [[[-1.0, 1.0]]]).data
    array([[3., 5.]])
    """
    return _conv(1, input, weight, bias, stride, padding, dilation, groups)


@pure
def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Value:
    """What `Conv2d` computes. `weight` is (out_channels, in_channels / groups, height, width).

    >>> nn.conv2d(np.ones((5, 1, 8, 8)), np.ones((4, 1, 3, 3))).shape
    (5, 4, 6, 6)
    """
    return _conv(2, input, weight, bias, stride, padding, dilation, groups)


@pure
def conv_transpose2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Value:
    """What `ConvTranspose2d` computes. `weight` is (in_channels, out_channels / groups, height, width).

    >>> nn.conv_transpose2d([[[1.0, 2.0]]], np.ones((1, 1, 1, 2)), stride=2).data
    array([[[1., 1., 2., 2.]]])
    """
    weight, bias = _kernels("conv_transpose2d", weight, bias, groups, 2, is_transposed=True)
    stride, dilation = per_axis("stride", stride, 2), per_axis("dilation", dilation, 2)
    margins = transposed_margins(padding, output_padding, stride, dilation)
    return convolve_transposed(lambda: "conv_transpose2d", input, weight, bias, stride, margins, dilation, int(groups))

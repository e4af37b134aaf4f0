"""The ONNX form of `nn`'s own ops. A runtime is much quicker at a whole convolution than at the ops that make one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.program import Term
from tinygrad_nn.export.nodes import Tensor
from tinygrad_nn.nn.formulas import activations, sliding
from tinygrad_nn.nn.formulas.sliding import Margins
from tinygrad_nn.ops import Op, Shape


def has_layer_rule(op: Op, operands: Sequence[Any]) -> bool:
    """Whether to keep a composite whole. The nodes take a batch of float32, with its channels on axis 1."""
    if op.family != "composite" or op not in RULES:
        return False
    x, *weights = operands
    return (weights or [x])[0].dtype == np.float32 and len(x.shape) == (len(weights[0].shape) if weights else 4)


def _padded(x: Tensor, margins: Margins, fill: float = 0) -> Tensor:
    if not np.any(margins):
        return x
    return x.then("Pad", np.transpose([(0, 0), (0, 0), *margins]).ravel(), x.like(fill))


def _convolution(term: Term, *operands: Tensor, stride: Shape, margins: Margins, dilation: Shape) -> Tensor:
    x, *weights = (each.astype(np.float32) for each in operands)
    groups, pads = term.args[0].shape[1] // term.args[1].shape[1], np.transpose(margins).ravel().tolist()
    return x.then("Conv", *weights, strides=stride, pads=pads, dilations=dilation, group=groups)


def _transposed_convolution(
    term: Term, *operands: Tensor, stride: Shape, margins: Margins, dilation: Shape, groups: int
) -> Tensor:
    x, weight, *bias = (each.astype(np.float32) for each in operands)
    y = _padded(x.then("ConvTranspose", weight, strides=stride, dilations=dilation, group=groups), margins)
    return y + bias[0].reshape((-1, *[1] * len(stride))) if bias else y


def _max_pool(term: Term, x: Tensor, size: Shape, stride: Shape, margins: Margins) -> Tensor:
    return x.then("MaxPool", kernel_shape=size, strides=stride, pads=np.transpose(margins).ravel().tolist())


def _average_pool(term: Term, x: Tensor, size: Shape, stride: Shape, margins: Margins) -> Tensor:
    pads = np.transpose(margins).ravel().tolist()
    return x.then("AveragePool", kernel_shape=size, strides=stride, pads=pads, count_include_pad=1)


RULES: dict[Op, Callable[..., Tensor]] = {
    sliding.convolution: _convolution,
    sliding.transposed_convolution: _transposed_convolution,
    sliding.max_pool2d: _max_pool,
    sliding.avg_pool2d: _average_pool,
    activations.heaviside_step: lambda term, x: x.then("Sign").then("Max", x.like(0)),
}

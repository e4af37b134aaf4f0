"""Activations as ops. Each is arranged so that no step overflows, even in a branch that is then dropped."""

from __future__ import annotations

import math
import warnings

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.ops import Array, Op, Shape, composite
from tinygrad_nn.ops.op import Function


@composite
def leaky_relu(x: Array, negative_slope: float = 0.01) -> Array:
    return ops.where(x > 0, x, x * negative_slope) if negative_slope else ops.relu(x)


@composite
def elu(x: Array, alpha: float = 1.0) -> Array:
    is_positive = x > 0
    return ops.where(is_positive, x, alpha * ops.expm1(ops.where(is_positive, 0, x)))


def _gated(x: Array, gate: Function, limit: int) -> Array:
    """x * gate(x), for a gate that is 0 below -limit and 1 above limit. Infinity must meet neither 0 nor its slope."""
    x = ops.where(x < -limit, 0, x)
    return x * gate(ops.where(x > limit, limit, x))


@composite
def gelu(x: Array) -> Array:
    return _gated(x, lambda x: 0.5 + 0.5 * ops.erf(x * math.sqrt(0.5)), 40)


@composite
def tanh_gelu(x: Array) -> Array:
    slope = math.sqrt(8 / math.pi)
    return _gated(x, lambda x: ops.sigmoid(x * (slope + slope * 0.044715 * x**2)), 30)


@composite
def silu(x: Array) -> Array:
    return _gated(x, ops.sigmoid, 800)


def softplus_tail(x: Array) -> Array:
    """softplus(x) - relu(x), which is log(1 + exp(-|x|)). `abs` would lose the slope at 0."""
    return ops.log1p(ops.exp(ops.where(x > 0, -x, x)))


@composite
def softplus(x: Array) -> Array:
    return ops.relu(x) + softplus_tail(x)


def below_peak(x: Array, axis: Shape) -> Array:
    """`x` less its maximum. The shift cancels out of a softmax, so no gradient need flow through it."""
    return x - ops.max(ops.detach(x), axis=axis, keepdims=True)


@composite
def softmax(x: Array, axis: Shape) -> Array:
    powers = ops.exp(below_peak(x, axis))
    return powers / ops.sum(powers, axis=axis, keepdims=True)


@composite
def log_softmax(x: Array, axis: Shape) -> Array:
    shifted = below_peak(x, axis)
    return shifted - ops.log(ops.sum(ops.exp(shifted), axis=axis, keepdims=True))


@composite
def logsumexp(x: Array, axis: Shape, keepdims: bool) -> Array:
    peak = ops.max(ops.detach(x), axis=axis, keepdims=True)
    is_infinite = ops.isinf(peak)  # the peak is then the answer, and inf - inf must not be tried
    shifted = ops.where(is_infinite, 0, x - ops.where(is_infinite, 0, peak))
    result = peak + ops.log(ops.sum(ops.exp(shifted), axis=axis, keepdims=True))
    return result if keepdims else ops.reshape(result, shape=tuple(n for i, n in enumerate(x.shape) if i not in axis))


@Op.elementwise(lambda x: np.heaviside(x, 0), symbol="heaviside")
def heaviside_step(y: Array, x: Array) -> int:
    warnings.warn(
        "heaviside is flat on both sides of its step, so the gradient through it is zero and nothing before it can "
        "learn. Train with sigmoid in its place, or use the perceptron's rule: weight += lr * (target - output) * x.",
        stacklevel=1,
    )
    return 0

"""Layers that give their input mean 0 and variance 1, and then a learned scale and shift."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler import pure
from tinygrad_nn.engine import Value, no_grad
from tinygrad_nn.engine.value import apply
from tinygrad_nn.nn import init
from tinygrad_nn.nn.arguments import as_input, as_value, cast, count, within
from tinygrad_nn.nn.module import Module, Parameter, called, watched
from tinygrad_nn.ops import Array, Shape, composite


def _centred(x: Array, axis: Shape) -> tuple[Array, Array]:
    """`x` less its mean, and its variance. Squaring first would lose a small spread around a large mean."""
    deviations = x - ops.mean(x, axis=axis, keepdims=True)
    return deviations, ops.mean(deviations**2, axis=axis, keepdims=True)


def _rescaled(deviations: Array, variance: Array, eps: float, affine: Sequence[Array]) -> Array:
    """`affine` holds nothing, the weight, or the weight and the bias."""
    y = deviations * (1 / ops.sqrt(variance + eps))
    for op, parameter in zip((ops.multiply, ops.add), affine, strict=False):
        y = op(y, parameter)
    return y


@composite
def layer_norm(x: Array, *affine: Array, axis: Shape, eps: float, dtype: np.dtype[Any]) -> Array:
    return _rescaled(*_centred(cast(x, affine[0].dtype if affine else dtype), axis), eps, affine)


class LayerNorm(Module):
    """Normalise each sample over its last axes, which have the shape `normalized_shape`.

    >>> nn.LayerNorm(2)([[1.0, 3.0], [10.0, 0.0]]).data.round(2)
    array([[-1.,  1.],
           [ 1., -1.]], dtype=float32)
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = np.float32,
    ) -> None:
        shape = self.normalized_shape = tuple(count("normalized_shape", n) for n in np.ravel(normalized_shape))
        self.eps, self.dtype = within("eps", eps), init.float_dtype(dtype)
        self.weight = Parameter(np.ones(shape, self.dtype)) if elementwise_affine else None
        self.bias = init.biases(shape, dtype) if elementwise_affine and bias else None

    @pure
    def forward(self, x: Any) -> Value:
        x = as_input(x)
        first = x.ndim - len(self.normalized_shape)
        if x.shape[first:] != self.normalized_shape:
            raise ValueError(
                f"{called(self)} takes inputs whose shape ends in {self.normalized_shape}, but its input has shape "
                f"{x.shape}. Move the features to the end, or build it with their shape."
            )
        affine = [parameter for parameter in (self.weight, self.bias) if parameter is not None]
        params = {"axis": tuple(range(first, x.ndim)), "eps": self.eps, "dtype": self.dtype}
        return apply(layer_norm, (x, *affine), params)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape[0] if len(self.normalized_shape) == 1 else self.normalized_shape}"


def _across_samples(x: Array) -> Shape:
    return (0, *range(2, x.ndim))


def _by_channel(x: Array, vectors: Sequence[Array]) -> list[Array]:
    return [vector.reshape(-1, *[1] * (x.ndim - 2)) for vector in vectors]


@composite
def batch_norm(x: Array, *affine: Array, eps: float, dtype: np.dtype[Any]) -> Array:
    x = cast(x, affine[0].dtype if affine else dtype)
    return _rescaled(*_centred(x, _across_samples(x)), eps, _by_channel(x, affine))


@composite
def running_norm(x: Array, *vectors: Array, eps: float) -> Array:
    mean, variance, *affine = _by_channel(x, vectors)
    return _rescaled(cast(x, mean.dtype) - mean, variance, eps, affine)


@composite
def next_mean(running: Array, x: Array, momentum: Array) -> Array:
    mean = ops.mean(cast(x, running.dtype), axis=_across_samples(x), keepdims=True)
    return _blended(running, mean, momentum)


@composite
def next_variance(running: Array, x: Array, momentum: Array) -> Array:
    samples = x.size // len(running)
    _, variance = _centred(cast(x, running.dtype), _across_samples(x))
    return _blended(running, variance * (samples / (samples - 1)), momentum)


def _blended(running: Array, latest: Array, momentum: Array) -> Array:
    momentum = cast(momentum, running.dtype)
    return (1 - momentum) * running + momentum * latest.reshape(-1)


class BatchNorm(Module):
    """Normalise each feature over the batch, for inputs (N, C), (N, C, L) or (N, C, H, W).

    Training keeps running statistics, which `eval()` then uses. `momentum=None` makes them a plain average.

    >>> nn.BatchNorm(1)([[1.0], [3.0]]).data.round(2)
    array([[-1.],
           [ 1.]], dtype=float32)
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: Any = np.float32,
    ) -> None:
        self.num_features, self.eps = count("num_features", num_features), within("eps", eps)
        self.momentum = None if momentum is None else within("momentum", momentum, 0, 1)
        self.track_running_stats, self.dtype = track_running_stats, init.float_dtype(dtype)
        self.weight = Parameter(np.ones(num_features, self.dtype)) if affine else None
        self.bias = init.biases((num_features,), dtype) if affine else None
        if track_running_stats:
            self.running_mean = Value(np.zeros(num_features, self.dtype), requires_grad=False)
            self.running_var = Value(np.ones(num_features, self.dtype), requires_grad=False)
            self.num_batches_tracked = Value(np.int64(0), requires_grad=False)

    @pure
    def forward(self, x: Any) -> Value:
        x = as_value(x)
        if x.shape[1:2] != (self.num_features,):
            raise ValueError(
                f"{called(self)} takes inputs of shape (batch, {self.num_features}, ...), but its input has shape "
                f"{x.shape}. Put the samples on axis 0 and the features or channels on axis 1."
            )
        affine = () if self.weight is None else (self.weight, self.bias)
        if self.track_running_stats and not self.training:
            return running_norm(x, self.running_mean, self.running_var, *affine, eps=self.eps)
        if math.prod(x.shape) < 2 * self.num_features:
            raise ValueError(
                f"{called(self)} needs more than one row in training, to measure each feature's spread, but its input "
                f"has shape {x.shape}. Use a larger batch, or call model.eval() to predict."
            )
        if self.track_running_stats:
            self._track(x)
        return batch_norm(x, *affine, eps=self.eps, dtype=self.dtype)

    @no_grad
    def _track(self, x: Value) -> None:
        self.num_batches_tracked.data = batches = self.num_batches_tracked + 1
        momentum = watched(self, "momentum")
        share = 1 / batches if momentum is None else np.float64(momentum)
        self.running_mean.data = next_mean(self.running_mean, x, share)
        self.running_var.data = next_variance(self.running_var, x, share)

    def extra_repr(self) -> str:
        return f"{self.num_features}"

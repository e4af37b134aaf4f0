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
from tinygrad_nn.nn.arguments import as_input, as_value, cast, count, widened, within
from tinygrad_nn.nn.module import Module, Parameter, called, watched
from tinygrad_nn.ops import Array, Shape, composite
from tinygrad_nn.ops.numpy_api.statistics import squared_size


def _moments(x: Array, axis: Shape) -> tuple[Array, Array, Array]:
    """The mean of `x`, `x` less that mean, and its variance.

    Sums are of the distances from the first element. A sum of `x` itself would round away a small spread around a large
    mean, and leave equal numbers a little off their own mean.
    """
    first = ops.detach(x)[tuple(slice(1 if i in axis else None) for i in range(x.ndim))]
    offsets = x - first
    middle = ops.mean(offsets, axis=axis, keepdims=True)
    deviations = offsets - middle
    return first + middle, deviations, ops.mean(squared_size(deviations), axis=axis, keepdims=True)


def _rescaled(deviations: Array, variance: Array, eps: float, affine: Sequence[Array], dtype: Any) -> Array:
    """`affine` holds nothing, the weight, or the weight and the bias."""
    # The second term is 0, or NaN for a variance that has overflowed, which would otherwise turn every result into 0.
    scale = 1 / ops.sqrt(variance + eps) + 0 * ops.detach(variance)
    if affine and math.prod(np.broadcast_shapes(scale.shape, affine[0].shape)) < deviations.size:
        y = deviations * (scale * affine[0])
    else:
        y = deviations * scale * affine[0] if affine else deviations * scale
    return cast(y + affine[1] if len(affine) > 1 else y, dtype)


@composite
def layer_norm(x: Array, *affine: Array, axis: Shape, eps: float, dtype: np.dtype[Any]) -> Array:
    dtype = affine[0].dtype if affine else dtype
    return _rescaled(*_moments(widened(x, dtype), axis)[1:], eps, affine, dtype)


@composite
def rms_norm(x: Array, *weight: Array, axis: Shape, eps: float, dtype: np.dtype[Any]) -> Array:
    dtype = weight[0].dtype if weight else dtype
    x = widened(x, dtype)
    return _rescaled(x, ops.mean(squared_size(x), axis=axis, keepdims=True), eps, weight, dtype)


@composite
def group_norm(x: Array, *affine: Array, groups: int, eps: float, dtype: np.dtype[Any]) -> Array:
    dtype = affine[0].dtype if affine else dtype
    grouped = widened(x, dtype).reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])
    vectors = [vector.reshape(groups, -1, *[1] * (x.ndim - 2)) for vector in affine]
    return _rescaled(*_moments(grouped, tuple(range(2, grouped.ndim)))[1:], eps, vectors, dtype).reshape(x.shape)


def _last_axes(module: LayerNorm | RMSNorm, shape: Shape) -> Shape:
    first = len(shape) - len(module.normalized_shape)
    if shape[first:] != module.normalized_shape:
        raise ValueError(
            f"{called(module)} takes inputs whose shape ends in {module.normalized_shape}, but its input has shape "
            f"{shape}. Move the features to the end, or build it with their shape."
        )
    return tuple(range(first, len(shape)))


def _check_channels(module: Module, shape: Shape, channels: int) -> None:
    if shape[1:2] != (channels,):
        raise ValueError(
            f"{called(module)} takes inputs of shape (batch, {channels}, ...), but its input has shape "
            f"{shape}. Put the samples on axis 0 and the features or channels on axis 1."
        )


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
        affine = [parameter for parameter in (self.weight, self.bias) if parameter is not None]
        params = {"axis": _last_axes(self, x.shape), "eps": self.eps, "dtype": self.dtype}
        return apply(layer_norm, (x, *affine), params)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape[0] if len(self.normalized_shape) == 1 else self.normalized_shape}"


class RMSNorm(Module):
    """Divide each sample by the root of its mean square, over its last axes. `eps` defaults to that of the dtype.

    >>> nn.RMSNorm(2)([[3.0, -3.0]]).data.round(2)
    array([[ 1., -1.]], dtype=float32)
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: Any = np.float32,
    ) -> None:
        shape = self.normalized_shape = tuple(count("normalized_shape", n) for n in np.ravel(normalized_shape))
        self.dtype = init.float_dtype(dtype)
        self.eps = within("eps", np.finfo(np.promote_types(self.dtype, np.float32)).eps if eps is None else eps)
        self.weight = Parameter(np.ones(shape, self.dtype)) if elementwise_affine else None

    @pure
    def forward(self, x: Any) -> Value:
        x = as_input(x)
        params = {"axis": _last_axes(self, x.shape), "eps": self.eps, "dtype": self.dtype}
        return apply(rms_norm, (x,) if self.weight is None else (x, self.weight), params)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape[0] if len(self.normalized_shape) == 1 else self.normalized_shape}"


class GroupNorm(Module):
    """Normalise each sample's channels in `num_groups` groups, for inputs (N, C, ...). It needs no batch.

    >>> nn.GroupNorm(2, 4)([[1.0, 3.0, 10.0, 0.0]]).data.round(2)
    array([[-1.,  1.,  1., -1.]], dtype=float32)
    """

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True, *, dtype: Any = np.float32
    ) -> None:
        self.num_groups, self.num_channels = count("num_groups", num_groups), count("num_channels", num_channels)
        if num_channels % num_groups:
            raise ValueError(f"num_groups={num_groups} must divide num_channels={num_channels}.")
        self.eps, self.dtype = within("eps", eps), init.float_dtype(dtype)
        self.weight = Parameter(np.ones(num_channels, self.dtype)) if affine else None
        self.bias = init.biases((num_channels,), dtype) if affine else None

    @pure
    def forward(self, x: Any) -> Value:
        x = as_input(x)
        _check_channels(self, x.shape, self.num_channels)
        affine = () if self.weight is None else (self.weight, self.bias)
        return apply(group_norm, (x, *affine), {"groups": self.num_groups, "eps": self.eps, "dtype": self.dtype})

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}"


def _across_samples(x: Array) -> Shape:
    return (0, *range(2, x.ndim))


def _by_channel(x: Array, vectors: Sequence[Array]) -> list[Array]:
    return [vector.reshape(-1, *[1] * (x.ndim - 2)) for vector in vectors]


@composite
def batch_norm(x: Array, *affine: Array, eps: float, dtype: np.dtype[Any]) -> Array:
    dtype = affine[0].dtype if affine else dtype
    return _rescaled(*_moments(widened(x, dtype), _across_samples(x))[1:], eps, _by_channel(x, affine), dtype)


@composite
def running_norm(x: Array, *vectors: Array, eps: float) -> Array:
    mean, variance, *affine = _by_channel(x, vectors)
    return _rescaled(widened(x, mean.dtype) - mean, widened(variance, mean.dtype), eps, affine, mean.dtype)


@composite
def next_statistics(x: Array, mean: Array, variance: Array, momentum: Array) -> Array:
    """The running mean and variance after this batch, as two rows."""
    samples = x.size // len(mean)
    latest_mean, _, spread = _moments(widened(x, mean.dtype), _across_samples(x))
    latest = np.stack([latest_mean.reshape(-1), spread.reshape(-1) * (samples / (samples - 1))])
    momentum = cast(momentum, latest.dtype)
    return (1 - momentum) * np.stack([mean, variance]) + momentum * latest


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
        _check_channels(self, x.shape, self.num_features)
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
        statistics = next_statistics(x, self.running_mean, self.running_var, share)
        self.running_mean.data, self.running_var.data = statistics[0], statistics[1]

    def extra_repr(self) -> str:
        return f"{self.num_features}"

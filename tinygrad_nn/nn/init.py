"""Starting values for parameters, on a scale that keeps a signal's size from layer to layer."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinygrad_nn.nn.activations import Activation, activation_name
from tinygrad_nn.nn.module import Bias, Parameter
from tinygrad_nn.nn.random import streams
from tinygrad_nn.ops import Shape

_RECTIFIERS = {"relu", "leaky_relu", "elu", "gelu", "silu", "softplus"}


def float_dtype(dtype: Any) -> np.dtype[Any]:
    """The dtype that a module's `dtype=` means."""
    return np.dtype(np.float32 if dtype is None else dtype)


def uniform(shape: Shape, bound: float, dtype: Any) -> Parameter:
    """A parameter drawn evenly from -bound to bound."""
    return Parameter(streams.weights.uniform(-bound, bound, shape), dtype=float_dtype(dtype))


def weights(shape: Shape, fan_in: int, fan_out: int, activation: Activation, dtype: Any) -> Parameter:
    """He's scale before a rectifier, which passes half of the signal on, and Glorot's before anything else."""
    variance = 2 / fan_in if activation_name(activation) in _RECTIFIERS else 2 / (fan_in + fan_out)
    return uniform(shape, math.sqrt(3 * variance), dtype)


def biases(shape: Shape, dtype: Any) -> Bias:
    """Zeros."""
    return Bias(np.zeros(shape), dtype=float_dtype(dtype))

"""Starting values for parameters, on a scale that keeps a signal's size from layer to layer.

The functions whose names end in `_` are PyTorch's. Each fills a parameter, a slice of one or an array, and returns it.
"""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from tinygrad_nn.engine import Value, no_grad
from tinygrad_nn.nn.activations import Activation, activation_name
from tinygrad_nn.nn.arguments import within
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


def _shape_of(tensor: Any) -> Shape:
    if not isinstance(tensor, Value | np.ndarray):
        raise TypeError(f"nn.init fills a parameter or an array, such as layer.weight, not {type(tensor).__name__}.")
    return tensor.shape


def constant_(tensor: Any, val: Any) -> Any:
    """Fill with `val`.

    >>> nn.init.constant_(nn.Layer(1, 2).bias, 0.5).data
    array([0.5, 0.5], dtype=float32)
    """
    _shape_of(tensor)
    with no_grad():
        tensor[...] = val
    return tensor


def zeros_(tensor: Any) -> Any:
    """Fill with 0."""
    return constant_(tensor, 0)


def ones_(tensor: Any) -> Any:
    """Fill with 1."""
    return constant_(tensor, 1)


def eye_(tensor: Any) -> Any:
    """Fill a matrix with the identity."""
    if len(shape := _shape_of(tensor)) != 2:
        raise ValueError(f"eye_ fills a matrix, but this has shape {shape}.")
    return constant_(tensor, np.eye(shape[0], shape[1]))


def uniform_(tensor: Any, a: float = 0.0, b: float = 1.0) -> Any:
    """Fill with numbers spread evenly from `a` to `b`."""
    return constant_(tensor, streams.weights.uniform(a, within("b", b, lowest=a), _shape_of(tensor)))


def normal_(tensor: Any, mean: float = 0.0, std: float = 1.0) -> Any:
    """Fill with normal numbers.

    >>> round(nn.init.normal_(nn.Layer(300, 300).weight, std=0.02).std().item(), 3)
    0.02
    """
    return constant_(tensor, streams.weights.normal(mean, within("std", std), _shape_of(tensor)))


def trunc_normal_(tensor: Any, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> Any:
    """Fill with normal numbers that lie between `a` and `b`. Those are values, and not multiples of `std`."""
    bell, shape = NormalDist(mean, within("std", std)), _shape_of(tensor)
    low, high = bell.cdf(a), bell.cdf(b)
    if not high - low > 1e-9:
        raise ValueError(f"A normal number of mean {mean} and std {std} is hardly ever between a={a} and b={b}.")
    drawn = streams.weights.normal(mean, std, shape)
    outside = (drawn < a) | (drawn > b)  # only these need the slow inverse
    drawn[outside] = [bell.inv_cdf(chance) for chance in streams.weights.uniform(low, high, outside.sum())]
    return constant_(tensor, drawn)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """By how much to scale the weights before this activation. `param` is the slope of a "leaky_relu"."""
    slope = 0.01 if param is None else param
    gains = {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2)), "selu": 3 / 4}
    gains |= dict.fromkeys(["linear", "identity", "sigmoid", "conv1d", "conv2d", "conv_transpose2d"], 1.0)
    if nonlinearity not in gains:
        raise ValueError(f"There is a gain for each of {list(gains)}, but none for {nonlinearity!r}.")
    return gains[nonlinearity]


def _fans(tensor: Any) -> dict[str, int]:
    if len(shape := _shape_of(tensor)) < 2 or 0 in shape:
        raise ValueError(
            f"This scheme is for a weight with two axes or more, not shape {shape}. For a bias, use zeros_."
        )
    return {"fan_in": math.prod(shape[1:]), "fan_out": shape[0] * math.prod(shape[2:])}


def _glorot_std(tensor: Any, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def _he_std(tensor: Any, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in (fans := _fans(tensor)):
        raise ValueError(f"mode is 'fan_in' or 'fan_out', not {mode!r}.")
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def _uniform_of_std(tensor: Any, std: float) -> Any:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(tensor: Any, gain: float = 1.0) -> Any:
    """Fill with uniform numbers of Glorot's variance, gain² x 2 / (fan-in + fan-out)."""
    return _uniform_of_std(tensor, _glorot_std(tensor, gain))


def xavier_normal_(tensor: Any, gain: float = 1.0) -> Any:
    """Fill with normal numbers of Glorot's variance."""
    return normal_(tensor, std=_glorot_std(tensor, gain))


def kaiming_uniform_(tensor: Any, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Any:
    """Fill with uniform numbers of He's variance, gain² / fan. `a` is the slope of a "leaky_relu"."""
    return _uniform_of_std(tensor, _he_std(tensor, a, mode, nonlinearity))


def kaiming_normal_(tensor: Any, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Any:
    """Fill with normal numbers of He's variance."""
    return normal_(tensor, std=_he_std(tensor, a, mode, nonlinearity))


def orthogonal_(tensor: Any, gain: float = 1.0) -> Any:
    """Fill with a random matrix whose rows or columns, whichever are fewer, are orthogonal and of length `gain`."""
    columns, rows = _fans(tensor)["fan_in"], len(tensor)
    q, r = np.linalg.qr(streams.weights.standard_normal((max(rows, columns), min(rows, columns))))
    q *= gain * np.sign(np.diagonal(r))  # without these signs, not every such matrix is equally likely
    return constant_(tensor, (q.T if rows < columns else q).reshape(tensor.shape))

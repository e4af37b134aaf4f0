"""Activation functions. Each takes a Value, an array or a list, and gives a Value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinygrad_nn import ops
from tinygrad_nn.compiler import pure
from tinygrad_nn.engine import Value
from tinygrad_nn.nn.arguments import as_floats, as_inexact
from tinygrad_nn.nn.formulas import activations as formulas
from tinygrad_nn.nn.probabilities import remembering
from tinygrad_nn.ops.numpy_api.arguments import as_axes

Activation = str | Callable[[Any], Any] | None


@pure
def identity(x: Any) -> Value:
    """`x` itself.

    >>> nn.identity(-2.0).data
    -2.0
    """
    return as_inexact(x)


@pure
def relu(x: Any) -> Value:
    """max(x, 0), with slope 0 at 0.

    >>> nn.relu([-1.0, 2.0]).data
    array([0., 2.])
    """
    return ops.relu(as_floats(x))


@pure
def tanh(x: Any) -> Value:
    """The hyperbolic tangent, from -1 to 1.

    >>> nn.tanh(1000.0).data
    1.0
    """
    return ops.tanh(as_inexact(x))


@pure
def sigmoid(x: Any) -> Value:
    """1 / (1 + exp(-x)). The result remembers `x`, which keeps `binary_cross_entropy` exact.

    >>> nn.sigmoid(0.0).data
    0.5
    """
    x = as_floats(x)
    return remembering(ops.sigmoid(x), x, None)


@pure
def leaky_relu(x: Any, negative_slope: float = 0.01) -> Value:
    """`x` above 0, and `negative_slope * x` elsewhere.

    >>> nn.leaky_relu([-1.0, 2.0]).data
    array([-0.01,  2.  ])
    """
    return formulas.leaky_relu(as_floats(x), negative_slope=float(negative_slope))


@pure
def elu(x: Any, alpha: float = 1.0) -> Value:
    """`x` above 0, and `alpha * (exp(x) - 1)` elsewhere.

    >>> nn.elu([-1000.0, 2.0]).data
    array([-1.,  2.])
    """
    return formulas.elu(as_floats(x), alpha=float(alpha))


@pure
def gelu(x: Any, approximate: str = "none") -> Value:
    """`x` times the chance that a standard normal number is below it. `approximate="tanh"` is GPT-2's form.

    >>> round(nn.gelu(1.0).data, 4)
    0.8413
    """
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu's approximate is 'none' or 'tanh', not {approximate!r}.")
    return (formulas.gelu if approximate == "none" else formulas.tanh_gelu)(as_floats(x))


@pure
def silu(x: Any) -> Value:
    """x * sigmoid(x), also called swish.

    >>> round(nn.silu(1.0).data, 4)
    0.7311
    """
    return formulas.silu(as_floats(x))


@pure
def softplus(x: Any) -> Value:
    """log(1 + exp(x)), a smooth `relu`.

    >>> nn.softplus([-1000.0, 1000.0]).data
    array([   0., 1000.])
    """
    return formulas.softplus(as_floats(x))


@pure
def heaviside(x: Any) -> Value:
    """The perceptron's step: 1 above 0, and 0 elsewhere. A backward pass through it warns that nothing can learn.

    >>> nn.heaviside([-1.0, 0.0, 2.0]).data
    array([0., 0., 1.])
    """
    return formulas.heaviside_step(as_floats(x))


@pure
def softmax(x: Any, axis: Any = -1) -> Value:
    """Probabilities in proportion to exp(x). The result remembers `x`, which keeps `categorical_cross_entropy` exact.

    >>> nn.softmax([1000.0, 1000.0]).data
    array([0.5, 0.5])
    """
    x = as_floats(x)
    axes = as_axes(axis, x.ndim)
    return remembering(formulas.softmax(x, axis=axes), x, axes)


@pure
def log_softmax(x: Any, axis: Any = -1) -> Value:
    """The logarithm of `softmax`, exact where that would round to 0.

    >>> nn.log_softmax([0.0, -1000.0]).data
    array([    0., -1000.])
    """
    x = as_floats(x)
    return formulas.log_softmax(x, axis=as_axes(axis, x.ndim))


@pure
def logsumexp(x: Any, axis: Any = -1, keepdims: bool = False) -> Value:
    """log(sum(exp(x))), a smooth maximum, without overflow.

    >>> nn.logsumexp([1000.0, 0.0]).data
    1000.0
    """
    x = as_floats(x)
    return formulas.logsumexp(x, axis=as_axes(axis, x.ndim), keepdims=bool(keepdims))


_FUNCTIONS: list[Callable[..., Value]] = [identity, relu, tanh, sigmoid, leaky_relu, elu, gelu, silu, softplus]
BY_NAME = {function.__name__: function for function in [*_FUNCTIONS, heaviside, softmax, log_softmax]}


def activation_function(activation: Activation) -> Callable[[Any], Any]:
    """The function that a name, a function or None stands for."""
    if callable(activation):
        return activation
    if activation is not None and activation not in BY_NAME:
        raise ValueError(f"There is no activation named {activation!r}. Pass a function, or one of {list(BY_NAME)}.")
    return BY_NAME[activation or "identity"]


def activation_name(activation: Activation) -> str:
    """What to call an activation in print and in drawings."""
    function = activation_function(activation)
    return getattr(function, "__name__", type(function).__name__)

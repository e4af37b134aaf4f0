"""Fully connected networks: one neuron, a layer of them, and a stack of layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler import FlatComposite, pure
from tinygrad_nn.engine import Value
from tinygrad_nn.engine.value import apply
from tinygrad_nn.nn import init
from tinygrad_nn.nn.activations import BY_NAME, Activation, activation_function, activation_name
from tinygrad_nn.nn.arguments import as_input, cast, count
from tinygrad_nn.nn.formulas import activations as formulas
from tinygrad_nn.nn.module import Module, called
from tinygrad_nn.ops import Array, Params

# The activations that `dense` applies itself, so that a whole layer is one op. Sigmoid and softmax are not among
# them, for their results have to remember the logits.
_BUILT_IN: dict[str, Callable[[Array], Array]] = {
    "identity": lambda x: x,
    "relu": ops.relu,
    "tanh": ops.tanh,
    **{name: getattr(formulas, name) for name in ["leaky_relu", "elu", "gelu", "silu", "softplus"]},
}


@FlatComposite
def dense(x: Array, weight: Array, *bias: Array, activation: str) -> Array:
    """activation(x @ weight.T + bias), over the last axis of `x`. There may be no bias."""
    x, shape = cast(x, weight.dtype), x.shape
    if len(weight.shape) == 1:
        y = x @ weight
    elif len(shape) == 2:
        y = ops.matmul(x, ops.transpose(weight, axes=(1, 0)))
    else:  # as one matrix of rows, so that the weight's gradient is one product too
        y = (x.reshape(math.prod(shape[:-1]), shape[-1]) @ weight.T).reshape(*shape[:-1], len(weight))
    return _BUILT_IN[activation](y + bias[0] if bias else y)


class _Dense(Module):
    """What a Neuron and a Layer share. They differ only in the shapes of their parameters."""

    _params: Params
    _afterwards: Callable[[Any], Any] | None

    def __init__(self, n_in: int, outputs: ops.Shape, activation: Activation, bias: bool, dtype: Any) -> None:
        self.n_in, self.n_out = count("n_in", n_in), math.prod(outputs)
        self.activation = activation
        self.weight = init.weights((*outputs, self.n_in), self.n_in, self.n_out, activation, dtype)
        self.bias = init.biases(outputs, dtype) if bias else None

    @property
    def activation(self) -> Activation:
        """The name or function that it was given, or None."""
        return self._activation

    @activation.setter
    def activation(self, activation: Activation) -> None:
        function, name = activation_function(activation), activation_name(activation)
        is_built_in = name in _BUILT_IN and function is BY_NAME[name]
        self._activation = activation
        self._params = {"activation": name if is_built_in else "identity"}
        self._afterwards = None if is_built_in else function

    def _members(self) -> dict[str, Any]:
        # An activation may be a module with parameters of its own, which belong under its public name.
        return vars(self) | {"_activation": None, "_afterwards": None, "_params": None, "activation": self._activation}

    @pure
    def forward(self, x: Any) -> Value:
        if type(x) is Value:
            shape = (x._node or x._peek()).value.shape
        else:
            x = x if type(x) is np.ndarray and x.dtype.kind == "f" else as_input(x)
            shape = x.shape
        if not shape or shape[-1] != self.n_in:
            raise ValueError(
                f"{called(self)} takes {self.n_in} features (its weight has shape {self.weight.shape}), "
                f"but its input has shape {shape}. {_remedy(shape, self.n_in)}"
            )
        y = apply(dense, (x, self.weight) if self.bias is None else (x, self.weight, self.bias), self._params)
        return y if self._afterwards is None else self._afterwards(y)

    def _options(self) -> str:
        activation = "" if self.activation is None else f", activation={activation_name(self.activation)!r}"
        return activation + (", bias=False" if self.bias is None else "")


def _remedy(shape: ops.Shape, n_in: int) -> str:
    if len(shape) > 2 and math.prod(shape[1:]) == n_in:
        return f"Flatten the input first: x.reshape({shape[0]}, -1)."
    if n_in == 1 and len(shape) < 2:
        return "Make each sample a row: np.reshape(x, (-1, 1))."
    if len(shape) == 2 and shape[0] == n_in:
        return "If the samples are in columns, pass x.T."
    return f"The last axis holds the features, so build it with n_in={shape[-1] if shape else 1} or change the input."


class Neuron(_Dense):
    """activation(x @ weight + bias): one number for each row of `x`.

    >>> nn.Neuron(3, activation="tanh")(np.ones((5, 3))).shape
    (5,)
    """

    def __init__(self, n_in: int, activation: Activation = None, *, bias: bool = True, dtype: Any = np.float32) -> None:
        super().__init__(n_in, (), activation, bias, dtype)

    def extra_repr(self) -> str:
        return f"{self.n_in}{self._options()}"


class Layer(_Dense):
    """`n_out` neurons on the same inputs: activation(x @ weight.T + bias), with `weight` of shape (n_out, n_in).

    >>> nn.Layer(3, 2, activation="relu")(np.ones((5, 3))).shape
    (5, 2)
    """

    def __init__(
        self, n_in: int, n_out: int, activation: Activation = None, *, bias: bool = True, dtype: Any = np.float32
    ) -> None:
        super().__init__(n_in, (count("n_out", n_out),), activation, bias, dtype)

    def extra_repr(self) -> str:
        return f"{self.n_in}, {self.n_out}{self._options()}"


class MLP(Module):
    """Layers of the given `sizes`, with `activation` between them and `output` after the last.

    >>> nn.MLP(2, [3, 1], activation="tanh")
    MLP(2, [3, 1])
      layers.0: Layer(2, 3, activation='tanh')  weight (3, 2), bias (3,)  9
      layers.1: Layer(3, 1)                     weight (1, 3), bias (1,)  4
    13 parameters
    """

    def __init__(
        self,
        n_in: int,
        sizes: Sequence[int],
        activation: Activation = "relu",
        output: Activation = None,
        *,
        bias: bool = True,
        dtype: Any = np.float32,
    ) -> None:
        widths = [n_in, *sizes] if np.iterable(sizes) else []
        if len(widths) < 2:
            raise ValueError(
                f"sizes lists each layer's width and ends with the output's, as in [16, 1], not {sizes!r}."
            )
        activation_function(activation)  # a misspelt name is refused even if there is no hidden layer
        activations = [activation] * (len(widths) - 2) + [output]
        self.layers = [Layer(widths[i], widths[i + 1], f, bias=bias, dtype=dtype) for i, f in enumerate(activations)]

    @pure
    def forward(self, x: Any) -> Value:
        for layer in self.layers:
            x = layer.__call__(x)  # quicker than layer(x), which leaves the interpreter and comes back
        return x

    def extra_repr(self) -> str:
        layers = [layer for layer in self.layers if isinstance(layer, Layer)]
        return f"{layers[0].n_in}, {[layer.n_out for layer in layers]}" if layers else ""

"""Modules that only arrange things: one after another, or into rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from numpy.lib.array_utils import normalize_axis_index

from tinygrad_nn import ops
from tinygrad_nn.compiler import pure
from tinygrad_nn.engine import Value
from tinygrad_nn.nn.activations import activation_function, activation_name
from tinygrad_nn.nn.arguments import as_value
from tinygrad_nn.nn.module import Module, unwrapped


class Sequential(Module):
    """Modules, functions and activations' names, called one after another. Parameters are named by position.

    >>> model = nn.Sequential(nn.Layer(4, 3), nn.relu, nn.Layer(3, 1))
    >>> list(model.state_dict())
    ['0.weight', '0.bias', '2.weight', '2.bias']
    """

    def __init__(self, *layers: Callable[[Any], Any] | str) -> None:
        self.layers: list[Any] = []
        for layer in layers:
            self.append(layer)

    def append(self, layer: Callable[[Any], Any] | str) -> Self:
        """Add a step at the end."""
        if isinstance(layer, type) or not (callable(layer) or isinstance(layer, str)):
            raise TypeError(
                f"Sequential takes modules and functions, each as an argument of its own, but it was given a "
                f"{type(layer).__name__}. Write Sequential(*layers) for a list, and Flatten() for the class Flatten."
            )
        self.layers.append(activation_function(layer))
        return self

    @pure
    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer.__call__(x)  # quicker than layer(x), which leaves the interpreter and comes back
        return x

    def _members(self) -> Mapping[str, Any]:
        return {**{str(i): layer for i, layer in enumerate(self.layers)}, **vars(self), "layers": None}

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def extra_repr(self) -> str:
        functions = [(i, layer) for i, layer in enumerate(self.layers) if not isinstance(unwrapped(layer), Module)]
        return ", ".join(f"{i}: {activation_name(function)}" for i, function in functions)


class Flatten(Module):
    """Join the axes from `start_dim` to `end_dim` into one. By default each sample becomes a row.

    >>> nn.Flatten()(np.ones((5, 3, 4))).shape
    (5, 12)
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    @pure
    def forward(self, x: Any) -> Value:
        x = as_value(x)
        shape = x.shape
        start, end = normalize_axis_index(self.start_dim, len(shape)), normalize_axis_index(self.end_dim, len(shape))
        if start > end:
            raise ValueError(f"Flatten's start_dim, axis {start} of shape {shape}, must not follow end_dim, {end}.")
        joined = (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])
        return ops.reshape(x, shape=joined)

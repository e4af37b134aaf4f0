"""The network and the objective as scikit-learn defines them. Its weights are `(n_in, n_out)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from tinygrad_nn import nn, ops
from tinygrad_nn.engine import Value
from tinygrad_nn.ops import Array, Op

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda x: x,
    "logistic": ops.sigmoid,
    "tanh": ops.tanh,
    "relu": ops.relu,
    "softmax": nn.softmax,
    "exp": ops.exp,
}


def _squared_error(z: Value, y: Array, sample_weight: Array) -> Value:
    return nn.mse(z, y, sample_weight=sample_weight) * (z.shape[1] / 2)


def _log_loss_of_each_label(z: Value, y: Array, sample_weight: Array) -> Value:
    return nn.binary_cross_entropy_with_logits(z, y, sample_weight=sample_weight) * z.shape[1]


def _poisson_deviance(z: Value, y: Array, sample_weight: Array) -> Value:
    halves = y * (np.log(np.where(y > 0, y, 1)) - z - 1) + np.exp(z)
    return (halves.sum(axis=1) * sample_weight).sum() / sample_weight.sum()


LOSSES: dict[str, Callable[..., Value]] = {  # by the output's activation, each from what goes into that
    "identity": _squared_error,
    "logistic": _log_loss_of_each_label,
    "softmax": nn.cross_entropy,
    "exp": _poisson_deviance,
}


@Op.general(lambda weight, matrix: matrix @ weight)
def sparse_product(g: Array, y: Array, weight: Array, matrix: Any) -> Array:
    return matrix.T @ g


@dataclass(frozen=True)
class Network:
    """`parameters` are the weights of all layers and then their biases: `coefs_ + intercepts_`."""

    activation: str
    output: str
    alpha: Value  # not a float, which would be compiled in, anew for each one that a search tries

    def logits(self, parameters: Sequence[Array], x: Any) -> Array:
        depth = len(parameters) // 2
        for i, (weight, bias) in enumerate(zip(parameters[:depth], parameters[depth:], strict=True)):
            x = ACTIVATIONS[self.activation](x) if i else x
            x = (sparse_product(weight, matrix=x) if issparse(x) else x @ weight) + bias
        return x

    def predict(self, parameters: Sequence[Array], x: Any) -> Array:
        return self.outputs(self.logits(parameters, x))

    def outputs(self, logits: Array) -> Array:
        return np.asarray(ACTIVATIONS[self.output](logits))

    def losses(self, parameters: Sequence[Value], x: Any, y: Array, sample_weight: Array) -> tuple[Value, Value]:
        """The objective, and what scikit-learn reports of it, in which a squared error is averaged over the outputs.

        The objective is the mean loss, summed over the outputs, plus the L2 penalty shared among the samples.
        """
        logits = self.logits(parameters, x)
        loss = LOSSES[self.output](logits, y, sample_weight=sample_weight)
        penalty = nn.l2_penalty(parameters[: len(parameters) // 2], self.alpha / 2 / sample_weight.sum())
        objective = loss + penalty
        return objective, loss / logits.shape[1] + penalty if self.output == "identity" else objective


def initial_parameters(
    widths: Sequence[int], activation: str, dtype: Any, random: np.random.RandomState
) -> list[Array]:
    """Glorot's uniform start, drawn in scikit-learn's order so that a `random_state` means the same in both."""
    weights, biases = [], []
    for n_in, n_out in zip(widths, widths[1:], strict=False):
        limit = np.sqrt((2 if activation == "logistic" else 6) / (n_in + n_out))
        drawn = random.uniform(-limit, limit, (n_in + 1, n_out)).astype(dtype)
        weights.append(drawn[:-1])
        biases.append(drawn[-1])
    return weights + biases

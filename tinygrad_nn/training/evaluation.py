"""Running a model over many rows, a chunk at a time, without training it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tinygrad_nn import nn
from tinygrad_nn.compiler import jit
from tinygrad_nn.engine import Value, no_grad
from tinygrad_nn.ops import Array
from tinygrad_nn.training.data import Examples, as_rows, chunks, constant

Function = Callable[..., Any]

# Dense layers are nearly as quick without compiling. These are ten times slower, which for a large input costs more.
_SLOW_IN_NUMPY = (nn.Conv2d, nn.RNN, nn.GRU, nn.LSTM)
_SIZE_WORTH_COMPILING = 500_000


def predict(model: Function, X: Any) -> Array:
    """The model's output for each row of `X`, as an array. Dropout is off meanwhile, and no graph is kept.

    >>> tn.training.predict(nn.MLP(2, [8, 3]), np.zeros((5000, 2))).shape
    (5000, 3)
    """
    X, modules = as_rows("X", X), model.modules() if isinstance(model, nn.Module) else []
    if X.size >= _SIZE_WORTH_COMPILING and any(isinstance(module, _SLOW_IN_NUMPY) for module in modules):
        model = jit(model)
    with _evaluating(modules), no_grad():
        return np.concatenate([_one_array(model(constant(X[rows]))) for rows in chunks(len(X))])


def _one_array(output: Any) -> Array:
    if isinstance(output, tuple | Mapping):
        raise TypeError(
            f"The model gave a {type(output).__name__}, but predictions and metrics need one array with a row for each "
            "example. Wrap it in a module whose forward picks that one, as in self.lstm(x)[0]."
        )
    return np.asarray(output)


@contextlib.contextmanager
def _evaluating(modules: list[nn.Module]) -> Iterator[None]:
    training = [module for module in modules if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


def named_metrics(metrics: Any) -> dict[str, Function]:
    """Metrics by name, from one, a list or a dict. Each is a function, or the name of one in `nn`."""
    if not isinstance(metrics, Mapping):
        listed = [metrics] if isinstance(metrics, str) or callable(metrics) else list(metrics or ())
        metrics = {_name(metric): metric for metric in listed}
        if len(metrics) < len(listed):
            raise ValueError("Two metrics have the same name. Pass a dict that gives each its own.")
    if taken := [name for name in metrics if name in ("loss", "lr") or name.startswith("val_")]:
        raise ValueError(f"The history keeps the name {taken[0]!r} for itself. Pass a dict that renames the metric.")
    return {name: scoring_function(metric) for name, metric in metrics.items()}


def _name(metric: Any) -> str:
    metric = getattr(metric, "func", metric)  # a functools.partial
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)


def scoring_function(score: Function | str) -> Function:
    function = getattr(nn, score, None) if isinstance(score, str) else score
    if not callable(function) or isinstance(function, type):
        raise ValueError(f"{score!r} is no loss or metric. Pass a function of (prediction, target), such as nn.mse.")
    return function


def scored(function: Function, prediction: Any, target: Any, *weights: Any) -> Any:
    """A loss or metric. It is only asked to take `sample_weight` if there are weights."""
    return function(prediction, target, sample_weight=weights[0]) if weights else function(prediction, target)


class Scorer:
    """Scores a model on one set of examples, time after time."""

    def __init__(
        self, model: nn.Module, examples: Examples, loss: Function | None, metrics: Mapping[str, Function]
    ) -> None:
        self.forward, self.examples, self.loss, self.metrics = jit(model), examples, loss, metrics
        self.chunks = examples.in_chunks()

    @no_grad
    def scores(self) -> dict[str, float]:
        """The loss is averaged over the chunks, and each metric sees all predictions at once, as R² must."""
        total, outputs = 0.0, []
        for chunk in self.chunks:
            x, *answers = chunk.take(None)
            output = self.forward(x)
            if self.loss and chunk.weight:
                total += chunk.weight * _number("loss", scored(self.loss, output, *answers))
            if self.metrics:
                outputs.append(_one_array(output))
        scores = {"loss": total / self.examples.weight} if self.loss else {}
        for name, metric in self.metrics.items():  # each gets copies, which it may write to
            arrays = [np.concatenate(outputs), *map(np.array, self.examples.arrays[1:])]
            scores[name] = _number(name, scored(metric, *arrays))
        return scores


def _number(name: str, score: Value | float) -> float:
    if np.size(score) != 1:
        raise ValueError(f"{name} must give one number, but it gave shape {np.shape(score)}. Take its mean.")
    return float(np.asarray(score).item())

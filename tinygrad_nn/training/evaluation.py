"""Running a model over many rows, a chunk at a time, without training it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tinygrad_nn import nn
from tinygrad_nn.engine import Value, no_grad
from tinygrad_nn.ops import Array
from tinygrad_nn.training.data import Examples, as_rows, chunks

Function = Callable[..., Any]


def predict(model: Function, X: Any) -> Array:
    """The model's output for each row of `X`, as an array. Dropout is off meanwhile, and no graph is kept.

    >>> tn.training.predict(nn.MLP(2, [8, 3]), np.zeros((5000, 2))).shape
    (5000, 3)
    """
    with _evaluating(model), no_grad():
        return np.concatenate([np.asarray(model(x)) for x in chunks(as_rows("X", X))])


@contextlib.contextmanager
def _evaluating(model: Function) -> Iterator[None]:
    training = [module for module in model.modules() if module.training] if isinstance(model, nn.Module) else []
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
        listed = [metrics] if isinstance(metrics, str) or callable(metrics) else list(metrics)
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
    if not callable(function):
        raise ValueError(f"{score!r} is no loss or metric. Pass a function of (prediction, target), such as nn.mse.")
    return function


def scored(function: Function, prediction: Any, target: Any, *weights: Any) -> Any:
    """A loss or metric. It is only asked to take `sample_weight` if there are weights."""
    return function(prediction, target, sample_weight=weights[0]) if weights else function(prediction, target)


@no_grad
def evaluate(
    model: nn.Module, examples: Examples, losses: Mapping[str, Function], metrics: Mapping[str, Function]
) -> dict[str, float]:
    """Each loss is averaged over the chunks, and each metric sees all predictions at once, as R² must."""
    totals, outputs = dict.fromkeys(losses, 0.0), []
    for x, *rest in examples.chunks():
        output = model(x)
        if share := Examples([x, *rest]).weight():
            for name, loss in losses.items():
                totals[name] += share * _number(name, scored(loss, output, *rest))
        if metrics:
            outputs.append(np.asarray(output))
    scores = {name: total / examples.weight() for name, total in totals.items()}
    if metrics:
        arrays = [np.concatenate(outputs), *map(np.asarray, examples.columns[1:])]
        scores |= {name: _number(name, scored(metric, *arrays)) for name, metric in metrics.items()}
    return scores


def _number(name: str, score: Value | float) -> float:
    if np.size(score) != 1:
        raise ValueError(f"{name} must give one number, but it gave shape {np.shape(score)}. Take its mean.")
    return float(np.asarray(score).item())

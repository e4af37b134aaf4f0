"""The loss and the metrics that `fit` is given, and what it knows about those that come from `nn`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from tinygrad_nn import nn
from tinygrad_nn.nn.losses import IGNORED

Function = Callable[..., Any]


def is_public(part: Any, package: ModuleType) -> bool:
    return vars(package).get(getattr(part, "__name__", "")) is part


def bare(function: Function) -> Function:
    """The function without the options that `functools.partial` gave it."""
    return function.func if isinstance(function, partial) else function


def options(function: Function) -> dict[str, Any]:
    return function.keywords if isinstance(function, partial) else {}


def scoring_function(score: Function | str) -> Function:
    function = getattr(nn, score, None) if isinstance(score, str) else score
    if not callable(function) or isinstance(function, type):
        raise ValueError(f"{score!r} is no loss or metric. Pass a function of (prediction, target), such as nn.mse.")
    return function


def scored(function: Function, prediction: Any, target: Any, weight: Any = None) -> Any:
    """A loss or metric. It is only asked to take `sample_weight` if there are weights."""
    return function(prediction, target) if weight is None else function(prediction, target, sample_weight=weight)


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
    return metric if isinstance(metric, str) else getattr(bare(metric), "__name__", type(metric).__name__)


def accuracy_options(loss: Function, prediction: Any, target: Any) -> dict[str, Any]:
    """What the loss tells about how `accuracy` should read the prediction and the target."""
    return {
        "threshold": _threshold(loss, prediction, target),
        "ignore_index": options(loss).get("ignore_index", IGNORED),
    }


def is_accuracy_by_row(accuracy: Function, loss: Function, prediction: Any, target: Any) -> bool:
    """Whether a row is right or wrong by itself. If not, the range of all scores or targets says how to read it."""
    has_labels = prediction.size > np.size(target)
    return has_labels or bare(loss) in _THRESHOLDS or options(accuracy).get("threshold") is not None


def _threshold(loss: Function, prediction: Any, target: Any) -> float | None:
    """Where this loss puts the border between two classes, if the model gives one score for each example."""
    if prediction.shape[1:] not in ((), (1,)) and bare(loss) not in _THRESHOLDS:
        return None
    if bare(loss) in (nn.mse, nn.rmse, nn.mae, nn.huber):  # halfway between the labels that it pulls the scores to
        return 0.0 if np.any(np.asarray(target) < 0) else 0.5
    return _THRESHOLDS.get(bare(loss))


_THRESHOLDS = {nn.binary_cross_entropy_with_logits: 0.0, nn.hinge: 0.0, nn.binary_cross_entropy: 0.5}

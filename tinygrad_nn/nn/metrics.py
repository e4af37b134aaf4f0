"""Scores for which higher is better. They are Values, so that a jitted step can return them beside its loss."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine import Value
from tinygrad_nn.engine.value import apply
from tinygrad_nn.nn import targets
from tinygrad_nn.nn.arguments import as_input, as_value, cast
from tinygrad_nn.nn.formulas.losses import loss, reduced, spread_over
from tinygrad_nn.nn.losses import evaluate, reduction_params
from tinygrad_nn.ops import Array, composite


@loss
def same_label(labels: Array, target: Array) -> Array:
    return cast(labels == target, np.float64)


def _says_yes(scores: Array) -> Array:
    are_probabilities = ~np.any((scores < 0) | (scores > 1))
    return (scores > 0.5) | ((scores > 0) & ~are_probabilities)


@loss
def same_side(scores: Array, target: Array) -> Array:
    return cast(_says_yes(scores) == (target > 0), np.float64)


@loss
def same_class(scores: Array, target: Array) -> Array:
    best = np.argmax(scores, axis=-1)
    if target.shape != scores.shape:
        return cast(best == target, np.float64)
    target = cast(target, np.float64)
    has_one_class_each = np.all(abs(target.sum(axis=-1) - 1) < 0.01)
    all_labels_match = np.all(_says_yes(scores) == (target > 0.5), axis=-1)
    return cast(ops.where(has_one_class_each, best == np.argmax(target, axis=-1), all_labels_match), np.float64)


def accuracy(prediction: Any, target: Any, reduction: str = "mean", *, sample_weight: Any = None) -> Value:
    """The share of samples that are classified rightly.

    With a score for each class the highest one counts, and with several labels for a sample all must be right.
    A single score says "yes" above 0.5 if all the scores lie in [0, 1], and otherwise, as a logit, above 0.
    Integer predictions are labels.

    >>> nn.accuracy([[2.0, 1.0], [0.0, 3.0]], [0, 0]).data
    0.5
    """
    prediction, target = as_value(prediction), as_input(target)
    shape = prediction.shape
    if shape and shape[-1] > 1 and (len(shape) > 1 or not target.shape):
        target = targets.class_target("accuracy", shape, target)
        return evaluate(same_class, prediction.detach(), target, shape[:-1], reduction, sample_weight)
    scores, target = targets.paired("accuracy", prediction.detach(), target)
    if prediction.dtype.kind in "iu":
        return evaluate(same_label, scores, target, shape, reduction, sample_weight)
    target = targets.two_classes("accuracy, given one score for each sample,", target)
    return evaluate(same_side, scores, target, shape, reduction, sample_weight)


@composite
def explained_share(prediction: Array, target: Array, *weights: Array) -> Array:
    target = cast(target, prediction.dtype)
    weight = spread_over(prediction, weights[0] if weights else np.ones(len(target)))
    offsets = target - target[0]  # exactly 0 for a constant target, whose mean might round
    deviations = offsets - (weight * offsets).sum(axis=0) / weight.sum(axis=0)
    missed, total = (weight * (prediction - target) ** 2).sum(axis=0), (weight * deviations**2).sum(axis=0)
    is_constant = total == 0
    return ops.where(is_constant, cast(missed == 0, missed.dtype), 1 - missed / ops.where(is_constant, 1, total))


def r2(prediction: Any, target: Any, reduction: str = "mean", *, sample_weight: Any = None) -> Value:
    """The share of the target's variance that the prediction explains. `reduction` is over the outputs.

    >>> nn.r2([1.0, 2.0, 4.0], [1.0, 2.0, 3.0]).data
    0.5
    """
    prediction, target = targets.paired("r2", prediction, target)
    if not prediction.shape or len(prediction) < 2:
        raise ValueError(f"r2 needs two samples or more, but the prediction has shape {prediction.shape}. Use mse.")
    weights = () if sample_weight is None else (targets.sample_weights("r2", prediction.shape, sample_weight),)
    scores = apply(explained_share, (prediction, target, *weights), {})
    return reduced(scores, (), **reduction_params(reduction))

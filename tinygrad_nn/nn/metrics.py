"""Scores for which higher is better. They are Values, so that a jitted step can return them beside its loss."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine import Value
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.engine.value import apply
from tinygrad_nn.nn import targets
from tinygrad_nn.nn.arguments import as_input, as_value, cast, widened, within
from tinygrad_nn.nn.formulas.losses import loss, reduced, relative, spread_over
from tinygrad_nn.nn.losses import IGNORED, evaluate, reduction_params
from tinygrad_nn.nn.probabilities import sigmoid_logits, softmax_logits
from tinygrad_nn.ops import Array, composite

_DOUBT = (
    "The score {} says yes if it is a logit, and no if it is a probability. Say which, with threshold=0 for logits "
    "or threshold=0.5 for probabilities. In fit, pass functools.partial(nn.accuracy, threshold=0) as the metric."
)


def _marks(is_right: Array, is_unknown: Array) -> Array:
    return ops.where(is_unknown, np.nan, cast(is_right, np.float64))


def _is_nan(x: Array) -> Array:
    return x != x


def says_yes(scores: Array, threshold: float, is_stated: bool, matters: Any = True) -> Array:
    """Whether each score is above the threshold.

    One that is not stated is presumed: 0 for logits, and 0.5 for probabilities. If the scores' range does not bear
    that out, a score on which the two disagree is refused. The numbers never choose between them.
    """
    if not is_stated:
        is_in_range = ~np.any((scores < 0) | (scores > 1))
        is_in_doubt = (~is_in_range if threshold else is_in_range) & matters
        scores = ops.require(scores, ~(is_in_doubt & (scores > 0) & (scores <= 0.5)), message=_DOUBT)
    return scores > threshold


def threshold_settings(prediction: Any, threshold: float | None) -> dict[str, Any]:
    """The arguments of `says_yes`. A model gives logits, unless it ends in a sigmoid. Plain data are probabilities."""
    if threshold is not None:
        return {"threshold": within("threshold", threshold, -np.inf), "is_stated": True}
    if sigmoid_logits(prediction) is not None or softmax_logits(prediction) is not None:
        return {"threshold": 0.5, "is_stated": True}
    interpreter = thread.mode.interpreter
    is_plain = not isinstance(prediction, Value) or (interpreter and interpreter.stands_for_array(prediction))
    return {"threshold": 0.5 if is_plain else 0.0, "is_stated": False}


@loss
def same_label(labels: Array, target: Array) -> Array:
    return _marks(labels == target, _is_nan(target))


@loss
def same_side(scores: Array, target: Array, threshold: float, is_stated: bool) -> Array:
    return _marks(says_yes(scores, threshold, is_stated) == (target > 0), _is_nan(scores))


@loss
def same_class(scores: Array, target: Array, threshold: float = 0.5, is_stated: bool = False) -> Array:
    best, has_nan = np.argmax(scores, axis=-1), np.any(_is_nan(scores), axis=-1)
    if target.shape != scores.shape:
        return _marks(best == target, has_nan)
    target = cast(target, np.float64)
    has_one_class_each = ~np.any(abs(target.sum(axis=-1) - 1) >= 0.01)
    all_labels_match = np.all(says_yes(scores, threshold, is_stated, ~has_one_class_each) == (target > 0.5), axis=-1)
    is_right = ops.where(has_one_class_each, best == np.argmax(target, axis=-1), all_labels_match)
    return _marks(is_right, has_nan | np.any(_is_nan(target), axis=-1))


def accuracy(
    prediction: Any,
    target: Any,
    reduction: str = "mean",
    *,
    sample_weight: Any = None,
    threshold: float | None = None,
    ignore_index: int = IGNORED,
) -> Value:
    """The share of samples that are classified rightly, or NaN if a score is NaN.

    With a score for each class the highest one counts, and with several labels for a sample all must be right.
    Integer predictions are labels. A single score says "yes" above `threshold`. By default that is 0.5 for a sigmoid's
    result and for plain data, and 0 for any other Value. Scores that leave this in doubt raise.
    As in `cross_entropy`, a row of scores whose label is `ignore_index` is left out.

    >>> nn.accuracy([[2.0, 1.0], [0.0, 3.0]], [0, 0]).data
    0.5
    >>> nn.accuracy([0.3, -0.2], [1, 0], threshold=0).data
    1.0
    """
    settings = threshold_settings(prediction, threshold)
    prediction, target = as_value(prediction), as_input(target)
    shape = prediction.shape
    if shape and shape[-1] > 1 and (len(shape) > 1 or not target.shape):
        target, weight = targets.counted_classes("accuracy", shape, target, sample_weight, ignore_index)
        return evaluate(same_class, prediction.detach(), target, shape[:-1], reduction, weight, **settings)
    scores, target = targets.paired("accuracy", prediction.detach(), target)
    if prediction.dtype.kind in "iu":
        return evaluate(same_label, scores, target, shape, reduction, sample_weight)
    target = targets.two_classes("accuracy, given one score for each sample,", target)
    return evaluate(same_side, scores, target, shape, reduction, sample_weight, **settings)


@composite
def explained_share(prediction: Array, target: Array, *weights: Array) -> Array:
    target = cast(target, prediction.dtype)
    weight = spread_over(prediction, relative(weights[0], prediction.dtype) if weights else np.ones(len(target)))
    highest = ops.where(weight == 0, -np.inf, target).max(axis=0)
    prediction, target = ops.where(weight == 0, highest, prediction), ops.where(weight == 0, highest, target)
    offsets = target - highest  # exactly 0 for a constant target, whose mean might round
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
    if prediction.dtype.kind == "c":
        raise TypeError("r2 takes real numbers, but the prediction is complex. Pass .real or abs(), or use mse.")
    weights = () if sample_weight is None else (targets.sample_weights("r2", prediction.shape, sample_weight),)
    scores = apply(explained_share, (widened(prediction, prediction.dtype), target, *weights), {})
    return cast(reduced(scores, (), **reduction_params(reduction)), prediction.dtype)

"""Losses as ops. `@loss` turns the formula for each element into one op that also weights and reduces."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler import FlatComposite
from tinygrad_nn.nn.arguments import cast
from tinygrad_nn.nn.formulas.activations import below_peak, log_softmax, softplus_tail
from tinygrad_nn.ops import Array, Composite, composite
from tinygrad_nn.ops.numpy_api.statistics import squared_size
from tinygrad_nn.ops.op import Function

ABOVE_MINUS_ONE = "msle takes log(1 + y), so y must be above -1, but"
LOG_FLOOR = -100  # what the logarithm of a bare probability never goes below, as in PyTorch


def _total(x: Array) -> Array:
    return ops.sum(x, axis=tuple(range(len(x.shape))), keepdims=False)


def spread_over(losses: Array, weight: Array) -> Array:
    """Weights of the leading axes, repeated along the others."""
    column = cast(weight, losses.dtype).reshape(weight.shape + (1,) * (losses.ndim - weight.ndim))
    return ops.broadcast_to(column, shape=losses.shape)


def relative(weight: Array, dtype: Any) -> Array:
    """The weights of a mean, which only count by their ratios, on a scale that the narrower `dtype` can hold."""
    if weight.dtype.kind != "f" or weight.dtype.itemsize <= np.finfo(dtype).dtype.itemsize:
        return weight
    largest = ops.max(ops.detach(weight), axis=tuple(range(weight.ndim)), keepdims=False)
    return weight / ops.where(largest == 0, 1, largest)


def reduced(losses: Array, weights: Sequence[Array], reduction: str) -> Array:
    """`weights` holds the samples' weights, or nothing."""
    if not weights:
        if reduction == "none":
            return losses
        if reduction == "sum":
            return _total(losses)
        return ops.mean(losses, axis=tuple(range(len(losses.shape))), keepdims=False)
    weight = spread_over(losses, relative(weights[0], losses.dtype) if reduction == "mean" else weights[0])
    weighted = weight * _finite_if_unweighted(losses, weight)
    if reduction != "mean":
        return weighted if reduction == "none" else _total(weighted)
    return _share(_total(weighted), _total(weight))


def _share(total: Array, total_weight: Array) -> Array:
    return total / ops.where(total_weight == 0, 1, total_weight)  # a batch may be masked out altogether


def _finite_if_unweighted(x: Array, weight: Array) -> Array:
    """What has no weight counts for nothing, even if it is infinite."""
    return ops.where((weight == 0) & ~ops.isfinite(x), 0, x)


def loss(formula: Function) -> Composite:
    @functools.wraps(formula)
    def whole(prediction: Array, target: Array, *weights: Array, reduction: str, **settings: Any) -> Array:
        return reduced(formula(prediction, target, **settings), weights, reduction)

    return FlatComposite(whole)


def _error(prediction: Array, target: Array) -> Array:
    return prediction - cast(target, prediction.dtype)


@loss
def mse(prediction: Array, target: Array) -> Array:
    return squared_size(_error(prediction, target))


@loss
def mae(prediction: Array, target: Array) -> Array:
    return ops.absolute(_error(prediction, target))


@loss
def msle(prediction: Array, target: Array) -> Array:
    remedy = "Keep the model's output positive, as output='softplus' does."
    message = f"{ABOVE_MINUS_ONE} a prediction is {{}}. {remedy}"
    prediction = ops.require(prediction, ~(prediction <= -1), message=message)
    return (ops.log1p(prediction) - ops.log1p(cast(target, prediction.dtype))) ** 2


@loss
def mspe(prediction: Array, target: Array) -> Array:
    return (_error(prediction, target) / cast(target, prediction.dtype)) ** 2


@loss
def huber(prediction: Array, target: Array, delta: float) -> Array:
    error = _error(prediction, target)
    capped = ops.where(error > delta, delta, ops.where(error < -delta, -delta, error))
    return capped * (error - 0.5 * capped)


@loss
def hinge(prediction: Array, target: Array) -> Array:
    return ops.relu(1 - ops.where(target > 0, prediction, -prediction))


@composite
def root(x: Array) -> Array:
    """The square root, with gradient 0 at 0, where the error that it measures is at its least."""
    return ops.where(x == 0, 0, ops.sqrt(ops.where(x == 0, 1, x)))


def _at_label(x: Array, labels: Array) -> Array:
    """Each row's entry for its label. Unlike indexing, a comparison fuses with the loops around it."""
    is_label = ops.reshape(labels, shape=(*labels.shape, 1)) == np.arange(x.shape[-1])
    return ops.sum(ops.where(is_label, x, 0), axis=(len(labels.shape),), keepdims=False)


def _expected(x: Array, target: Array) -> Array:
    """Each row's entry for its label, or its mean under the target's probabilities."""
    if target.shape != x.shape:
        return _at_label(x, target)
    target = cast(target, x.dtype)
    return ops.sum(target * _finite_if_unweighted(x, target), axis=(x.ndim - 1,), keepdims=False)


@loss
def cross_entropy(logits: Array, target: Array, label_smoothing: float = 0) -> Array:
    classes = (len(logits.shape) - 1,)
    if not label_smoothing:  # the usual cases need only one logarithm in each row
        shifted = below_peak(logits, classes)
        spread = ops.log(ops.sum(ops.exp(shifted), axis=classes, keepdims=False))
        if target.shape == logits.shape:
            mass = ops.sum(cast(target, logits.dtype), axis=classes, keepdims=False)
            spread = mass * _finite_if_unweighted(spread, mass)
        return spread - _expected(shifted, target)
    surprises = -log_softmax(logits, axis=classes)
    uniform = ops.mean(surprises, axis=classes, keepdims=False)
    return (1 - label_smoothing) * _expected(surprises, target) + label_smoothing * uniform


@loss
def nll_loss(log_p: Array, target: Array) -> Array:
    return -_expected(log_p, target)


@composite
def class_weighted(
    log_p: Array, target: Array, class_weight: Array, *weights: Array, reduction: str, label_smoothing: float = 0
) -> Array:
    """`nll_loss` with a weight for each class. For labels, the mean divides by the weights of their classes."""
    is_weighted_mean = reduction == "mean" and target.shape != log_p.shape
    if is_weighted_mean:
        class_weight, *rows = (relative(weight, log_p.dtype) for weight in (class_weight, *weights))
        weights = tuple(rows)
    class_weight = cast(class_weight, log_p.dtype)
    surprises = -class_weight * _finite_if_unweighted(log_p, class_weight)
    losses = _expected(surprises, target)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses + label_smoothing * surprises.mean(axis=-1)
    if not is_weighted_mean:
        return reduced(losses, weights, reduction)
    return _share(reduced(losses, weights, "sum"), reduced(ops.gather(class_weight, target), weights, "sum"))


@composite
def label_weights(labels: Array, *weights: Array, has_class_weight: bool) -> Array:
    """What each label's loss is multiplied by. `weights` holds those of the classes, of the rows, or both."""
    ones = np.ones(labels.shape)
    product = ones * ops.gather(weights[0], labels) if has_class_weight else ones
    return ops.detach(product * spread_over(ones, weights[-1]) if len(weights) > has_class_weight else product)


@loss
def kl_div(log_q: Array, target: Array, log_target: bool = False) -> Array:
    target = cast(target, log_q.dtype)
    p = ops.exp(target) if log_target else target
    is_impossible = p == 0  # it then adds nothing, whatever `log_q` says
    log_p = ops.where(is_impossible, 0, target) if log_target else ops.log(ops.where(is_impossible, 1, p))
    return p * (log_p - _finite_if_unweighted(log_q, p))


def _floored(log: Function, x: Array, is_log_of_zero: Array) -> Array:
    return ops.where(is_log_of_zero, LOG_FLOOR, ops.maximum(log(ops.where(is_log_of_zero, 1, x)), LOG_FLOOR))


@loss
def categorical_cross_entropy(p: Array, target: Array) -> Array:
    return _expected(-_floored(ops.log, p, p == 0), target)


@loss
def binary_cross_entropy(p: Array, target: Array) -> Array:
    target = cast(target, p.dtype)
    return (target - 1) * _floored(ops.log1p, -p, p == 1) - target * _floored(ops.log, p, p == 0)


@loss
def binary_cross_entropy_with_logits(logits: Array, target: Array) -> Array:
    wrongness = cast(logits > 0, logits.dtype) - cast(target, logits.dtype)
    return wrongness * _finite_if_unweighted(logits, wrongness) + softplus_tail(logits)


@composite
def positive_weighted(logits: Array, target: Array, pos_weight: Array, *weights: Array, reduction: str) -> Array:
    """`binary_cross_entropy_with_logits`, with the term for a target of 1 scaled by `pos_weight`."""
    target = cast(target, logits.dtype)
    yes, no = cast(pos_weight, logits.dtype) * target, 1 - target
    wrongness = ops.where(logits > 0, no, -yes)
    losses = wrongness * _finite_if_unweighted(logits, wrongness) + (yes + no) * softplus_tail(logits)
    return reduced(losses, weights, reduction)


@composite
def counted(labels: Array, *weights: Array, ignore_index: int) -> Array:
    """The weight of each row: none if its label is ignored."""
    is_counted = labels != ignore_index
    if not weights:
        return is_counted
    return ops.where(is_counted, weights[0].reshape(weights[0].shape + (1,) * (labels.ndim - weights[0].ndim)), 0)


@composite
def l2_penalty(*weights: Array) -> Array:
    return functools.reduce(ops.add, [_total(squared_size(weight)) for weight in weights])

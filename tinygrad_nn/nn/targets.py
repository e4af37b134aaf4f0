"""Lining a prediction up with its target and its weights, and refusing numbers that a loss is not defined for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler import passes
from tinygrad_nn.engine import Value
from tinygrad_nn.nn.arguments import as_inexact, as_input, as_value
from tinygrad_nn.nn.formulas.losses import counted
from tinygrad_nn.ops import Array, Shape

Test = Callable[[Array], Any]


def between(lowest: float, highest: float) -> Test:
    """A quick test that every element of an array is in this range."""
    return lambda x: x.size > 0 and lowest <= x.item(x.argmin()) and x.item(x.argmax()) <= highest


def above(lowest: float) -> Test:
    return lambda x: x.size > 0 and x.item(x.argmin()) > lowest


def required(x: Array, is_good: Callable[[Array], Array], message: str, quick: Test | None = None) -> Array:
    """`x`, unless an element is not good. A plain array that passes the `quick` test is good throughout."""
    if passes(x, lambda x: (quick and quick(x)) or bool(is_good(x).all())):
        return x
    return ops.require(x, is_good(x), message=message)


def labels(x: Array, classes: int) -> Array:
    return x if passes(x, between(0, classes - 1)) else ops.check_labels(x, classes=classes)


def probabilities(x: Array, message: str) -> Array:
    """NaN passes: it is a sign of divergence, which the loss should show, and not of the wrong loss."""
    return x if x.dtype == bool else required(x, lambda x: ~((x < 0) | (x > 1)), message, between(0, 1))


def two_classes(name: str, target: Array) -> Array:
    message = f"{name} takes targets of -1 and 1, or 0 and 1, but one is {{}}. Pass target == positive_class."
    return required(target, lambda x: (x == 1) | (x == 0) | (x == -1), message)


def paired(name: str, prediction: Any, target: Any) -> tuple[Value, Array]:
    """The prediction, and a target for each of its elements. A column pairs with a vector; nothing else broadcasts."""
    prediction, target = as_inexact(prediction), as_input(target)
    wanted, given = prediction.shape, target.shape
    if given == wanted:
        return prediction, target
    if not given:
        return prediction, np.broadcast_to(target, wanted)
    if wanted == (*given, 1) or given == (*wanted, 1):
        return prediction, target.reshape(wanted)
    remedy = "Give each prediction one target."
    if given == wanted[:-1]:
        remedy = "If the targets are class labels, use cross_entropy, or make them one-hot: np.eye(classes)[labels]."
    raise ValueError(f"{name} got a prediction of shape {wanted} and a target of shape {given}. {remedy}")


def class_target(name: str, shape: Shape, target: Any) -> Array:
    """For scores of this shape: a label for each row, or a probability for each class."""
    target = _unchecked_classes(name, shape, target)
    return target if target.shape == shape else labels(target, shape[-1])


def counted_classes(name: str, shape: Shape, target: Any, sample_weight: Any, ignore_index: int) -> tuple[Array, Any]:
    """`class_target`, and the weights of the rows or None. A label of `ignore_index` becomes a 0 with no weight."""
    if not isinstance(ignore_index, Integral):
        raise TypeError(f"ignore_index is one label, a whole number, not {ignore_index!r}.")
    target, ignore_index = _unchecked_classes(name, shape, target), int(ignore_index)
    weights = () if sample_weight is None else (sample_weights(name, shape[:-1], sample_weight),)
    if target.shape == shape and ignore_index >= 0:
        raise ValueError(f"{name} can ignore a label, but its target is probabilities. Give rows a sample_weight of 0.")
    if target.shape == shape or (not 0 <= ignore_index < shape[-1] and passes(target, between(0, shape[-1] - 1))):
        return target, weights[0] if weights else None
    if type(target) is np.ndarray:  # a bad label raises here, and not once a compiled call has run
        in_range = between(0, shape[-1] - 1)
        if not passes(target, lambda x: in_range(np.where(x == ignore_index, 0, x))):
            ops.check_labels(np.where(target == ignore_index, 0, target), classes=shape[-1])
    target = as_value(target)
    known = ops.check_labels(ops.where(target == ignore_index, 0, target), classes=shape[-1])
    return known, counted(target, *weights, ignore_index=ignore_index)


def class_weights(name: str, classes: int, weight: Any) -> Array:
    if isinstance(weight, Mapping) or (hasattr(weight, "iloc") and weight.ndim == 1):
        by_label = dict(weight.items())  # `value_counts` lists the classes by their counts
        if by_label.keys() == set(range(classes)):
            weight = [by_label[label] for label in range(classes)]
        elif isinstance(weight, Mapping):
            raise ValueError(f"{name} takes a weight for each label from 0 to {classes - 1}, not for {list(weight)}.")
    weight = as_input(weight)
    if weight.shape != (classes,):
        raise ValueError(
            f"{name} takes a weight for each of its {classes} classes, but weight has shape {weight.shape}. "
            "To weight the rows, use sample_weight."
        )
    return not_negative(name, "weight", weight)


def not_negative(name: str, argument: str, x: Array) -> Array:
    return required(x, lambda x: x >= 0, f"{name} takes a {argument} of 0 or more, but one is {{}}.", above(0))


def _unchecked_classes(name: str, shape: Shape, target: Any) -> Array:
    try:
        target = as_input(target)
    except TypeError as error:
        raise TypeError(f"{name} takes numbered labels. Number them: np.unique(y, return_inverse=True)[1].") from error
    given = target.shape
    if given != shape[:-1] or not shape:
        if shape and given == (*shape[:-1], 1):
            target = target.reshape(shape[:-1])
        elif shape and given == shape:
            advice = "Pass one label for each row, or use binary_cross_entropy for one output for each sample."
            return probabilities(
                target, f"{name} takes a target of the scores' shape as probabilities, but one is {{}}. {advice}"
            )
        elif not given and shape[:-1] == (1,):
            target = target.reshape(1)
        elif len(given) > len(shape):
            raise ValueError(
                f"{name} got scores of shape {shape} and a target of shape {given}. The prediction comes first: "
                f"{name}(model(x), labels)."
            )
        else:
            raise ValueError(
                f"{name} got scores of shape {shape} and a target of shape {given}. The classes lie along the last "
                f"axis, so pass labels of shape {shape[:-1]} or probabilities of shape {shape}."
            )
    return target if target.dtype.kind in "iu" else whole_numbers(f"{name} takes class labels", target)


def whole_numbers(claim: str, x: Array) -> Array:
    """Labels or indices that came as floats or booleans, as integers."""
    if x.dtype.kind == "f":
        is_whole = (x == ops.floor(x)) & (abs(x) < np.float32(2**62))
        x = ops.require(x, is_whole, message=f"{claim} as whole numbers, but one is {{}}.")
    return x.astype(np.int64)


def sample_weights(name: str, shape: Shape, sample_weight: Any) -> Array:
    """Weights for losses of this shape: one for each sample, or for each loss."""
    weight = as_input(sample_weight)
    if weight.ndim > 1 and weight.shape != shape and weight.shape[-1] == 1:
        weight = weight.reshape(weight.shape[:-1])
    if weight.shape != shape[: weight.ndim]:
        raise ValueError(
            f"{name} got sample_weight of shape {weight.shape} for losses of shape {shape}. Give one for each sample."
        )
    return not_negative(name, "sample_weight", weight)

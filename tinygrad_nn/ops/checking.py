"""Ops that refuse bad numbers. Because they are ops, compiled code checks them as it goes, with no pause."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.ops.families import Elementwise, elementwise
from tinygrad_nn.ops.op import Array


def _require(x: Array, is_good: Array, message: str) -> Array:
    if x.shape != is_good.shape:
        x, is_good = np.broadcast_arrays(x, is_good)
    if not is_good.all():
        raise ValueError(message.format(x[~is_good].flat[0]))
    return x


@elementwise(_require, symbol="check")
def require(y: Array, x: Array, is_good: Array, message: str) -> Any:
    """`x`, or a ValueError that has the first bad number in the `{}` of `message`."""
    return 1, None


def _check_labels(labels: Any, classes: int) -> Any:
    if isinstance(labels, (np.ndarray, np.generic)) and labels.size:
        lowest, highest = labels.item(labels.argmin()), labels.item(labels.argmax())  # type: ignore[call-overload]
        if lowest < 0 or highest >= classes:
            raise IndexError(
                f"The class label {lowest if lowest < 0 else highest} is out of range: there are {classes} classes, "
                f"so labels run from 0 to {classes - 1}. Renumber the labels from 0, or give the model more outputs."
            )
    return labels


class _LabelCheck(Elementwise):
    """An elementwise op learns its dtype by trying the number 1, which may not be a label."""

    def infer(self, operands: Any, params: Any) -> Any:
        return operands[0].shape, operands[0].dtype


check_labels = _LabelCheck("check_labels", _check_labels, check=_check_labels)


class MarksNeeded(Exception):
    """A pass that spared itself some marks gave NaN, which may have come from something that a selection dropped."""


def _refuse_nan(gradient: Array) -> Array:
    if np.isnan(gradient).any():
        raise MarksNeeded
    return gradient


refuse_nan = Elementwise("refuse_nan", _refuse_nan, check=lambda gradient: None)  # a check runs even if it is unused

"""Checking the data that a user passes to `launch`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.engine import Value
from tinygrad_nn.ops import Array
from tinygrad_nn.playground.data import Dataset

MOST_ROWS = 200_000
MOST_CLASSES = 10
LARGEST = 1e150  # its square is still finite


def own_dataset(X: Any, y: Any, task: str | None = None) -> Dataset:
    """A copy of the data. Without a `task`, labels, two values, or up to ten whole numbers are classes."""
    if X is None or y is None:
        raise ValueError("Pass both X and y, or neither.")
    if task not in (None, "classification", "regression"):
        raise ValueError(f"The task is 'classification' or 'regression', not {task!r}.")
    points, answers = _array(X), _array(y)
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(
            f"X needs a row for each point and two columns, but its shape is {points.shape}. "
            "Choose two features, as in X[:, :2] or frame[['a', 'b']]."
        )
    if not 2 <= len(points) <= MOST_ROWS:
        raise ValueError(f"X has {len(points):,} rows, and the playground takes from 2 to {MOST_ROWS:,}.")
    if answers.shape not in [(len(points),), (len(points), 1)]:
        raise ValueError(
            f"y needs one class or number for each of the {len(points)} rows of X, but its shape is {answers.shape}. "
            "For one-hot rows, pass y.argmax(axis=1)."
        )
    points, answers = _numbers("X", points), answers.ravel()
    axes = [name if isinstance(name, str) else f"column {name}" for name in getattr(X, "columns", Dataset.axes)]
    is_text = any(isinstance(answer, str | bytes) for answer in answers)
    answers = _labels(answers) if is_text and task != "regression" else _numbers("y", answers)
    kinds, indices = np.unique(answers, return_inverse=True)
    is_few_whole_numbers = not is_text and len(kinds) <= MOST_CLASSES and not (kinds % 1).any()
    if task == "regression" or not (task or is_text or is_few_whole_numbers or len(kinds) == 2):
        return Dataset(points, answers, [], axes, _target_name(y))
    if not 2 <= len(kinds) <= MOST_CLASSES:
        raise ValueError(
            f"The playground takes from 2 to {MOST_CLASSES} classes, but y has {len(kinds)}. "
            "If y is a number to predict, pass it as numbers, with task='regression'."
        )
    return Dataset(points, indices, [str(kind) if is_text else f"{kind:.15g}" for kind in kinds], axes)


def _target_name(y: Any) -> str:
    (name,) = getattr(y, "columns", [getattr(y, "name", None)])
    return name if isinstance(name, str) else Dataset.target


def _array(data: Any) -> Array:
    if isinstance(data, Value):
        return data.data
    if np.ma.is_masked(data):
        return np.where(data.mask, None, data.data)
    if isinstance(data, list | tuple):
        return np.array(data, object)  # or NumPy would turn a NaN among strings into the label "nan"
    return np.asarray(data.toarray() if hasattr(data, "toarray") else data)


def _numbers(name: str, array: Array) -> Array:
    try:
        numbers = array.astype(float, order="C", casting="unsafe" if array.dtype.kind in "OSU" else "same_kind")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers, with none missing: {error}.") from error
    if len(bad := np.argwhere(~(abs(numbers) < LARGEST))):
        raise ValueError(f"Row {bad[0, 0]} of {name} holds {numbers[tuple(bad[0])]}. Drop such rows, or fill them in.")
    return numbers


def _labels(answers: Array) -> Array:
    for row, answer in enumerate(answers):
        if not isinstance(answer, str | bytes):
            raise ValueError(f"Row {row} of y holds {answer}, among text labels. Drop such rows, or label them.")
    return np.array([answer.decode(errors="replace") if isinstance(answer, bytes) else answer for answer in answers])

"""Users' data as checked columns of examples, each wrapped once so that a compiled step can pick its own batch."""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine import Value
from tinygrad_nn.ops import Array

CHUNK_ROWS = 1024  # evaluated at once: enough for fast matrix products, and few enough to bound the memory


@dataclass
class Examples:
    """`X`, `y` and perhaps the weights, with a row for each example."""

    columns: list[Value]

    @classmethod
    def checked(cls, X: Any, y: Any, sample_weight: Any = None, prefix: str = "") -> Examples:
        given = {"X": X, "y": y} if sample_weight is None else {"X": X, "y": y, "sample_weight": sample_weight}
        columns = {name: as_rows(prefix + name, data) for name, data in given.items()}
        for name, column in columns.items():
            if len(column) != len(columns["X"]):
                raise ValueError(
                    f"The lengths differ: {prefix}X has {len(columns['X'])} rows, but {prefix}{name} has "
                    f"{len(column)}. Give each example one row in both."
                )
            _check_finite(prefix + name, column._array())
        if sample_weight is not None and (
            (weights := columns["sample_weight"]._array()).min() < 0 or not weights.any()
        ):
            raise ValueError(f"{prefix}sample_weight must be 0 or more in every row, and above 0 in some.")
        return cls(list(columns.values()))

    def __len__(self) -> int:
        return len(self.columns[0])

    def take(self, rows: Array | None) -> list[Value]:
        """These rows of each column. None stands for all."""
        return self.columns if rows is None else [ops.gather(column, rows) for column in self.columns]

    def chunks(self) -> Iterator[list[Value]]:
        return zip(*map(chunks, self.columns), strict=True)  # type: ignore[return-value]

    def weight(self, rows: Array | None = None) -> float:
        """How much these rows count in a mean."""
        if len(self.columns) < 3:
            return len(self if rows is None else rows)
        return float(self.columns[2]._array()[... if rows is None else rows].sum(dtype=float))


def chunks(column: Value) -> Iterator[Value]:
    return (column[start : start + CHUNK_ROWS] for start in range(0, len(column), CHUNK_ROWS))


def as_rows(name: str, data: Any) -> Value:
    """A constant with a row for each example, from an array, a Value, lists, a DataFrame or a Series."""
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is sparse. Pass {name}.toarray(), or use tn.estimators, which keep it sparse.")
    if hasattr(data, "iloc") and np.any(missing := data.isna()):  # pandas has markers that NumPy doesn't know
        data = data.astype(object).mask(missing, np.nan)
    try:
        rows = Value(data, requires_grad=False)
    except (TypeError, ValueError) as error:
        hint = " To number text labels: np.unique(y, return_inverse=True)[1]." if isinstance(error, TypeError) else ""
        raise type(error)(f"{name} can't be used. {error}{hint}") from error
    if not rows.shape or not len(rows):
        raise ValueError(f"{name} needs a row for each example, and at least one, but its shape is {rows.shape}.")
    return rows


def _check_finite(name: str, array: Array) -> None:
    if array.dtype.kind == "f" and not (is_finite := np.isfinite(array)).all():
        row, *rest = place = np.unravel_index(is_finite.argmin(), array.shape)
        column = f", column {rest[0]}" if len(rest) == 1 else ""
        raise ValueError(
            f"{name} has {'NaN' if np.isnan(array[place]) else 'infinity'} in row {row}{column} (counting from 0). "
            "Fill in the missing or infinite numbers, or drop their rows."
        )


def split(X: Any, y: Any, sample_weight: Any, validation: Any) -> tuple[Examples, Examples | None]:
    """The examples to train on, and those to validate on."""
    examples = Examples.checked(X, y, sample_weight)
    if validation is None:
        return examples, None
    if isinstance(validation, tuple | list) and len(validation) in (2, 3):
        return examples, _matching(X, y, *validation)
    if not isinstance(validation, numbers.Real):
        raise TypeError("validation is a pair (X, y), or the share of the rows to hold out, such as 0.2.")
    held_out = round(float(validation) * len(examples))
    if not 0 < held_out < len(examples):
        raise ValueError(
            f"validation={validation} would hold out {held_out} of {len(examples)} rows. Choose a share between "
            "0 and 1 that leaves some on each side."
        )
    # The same rows on every call, or a second `fit` would validate on what the first one trained on.
    order = np.random.RandomState(0).permutation(len(examples))
    return Examples(examples.take(np.sort(order[held_out:]))), Examples(examples.take(np.sort(order[:held_out])))


def _matching(X: Any, y: Any, X_val: Any, y_val: Any, weights: Any = None) -> Examples:
    return Examples.checked(_ordered_like(X, X_val), _ordered_like(y, y_val), weights, prefix="validation ")


def _ordered_like(training: Any, validation: Any) -> Any:
    """Named columns are matched by name."""
    names, given = [list(getattr(table, "columns", [])) for table in (training, validation)]
    if not names or not given or names == given:
        return validation
    if different := set(names) ^ set(given):
        raise ValueError(
            f"The columns {sorted(different, key=str)} are in only one of the training and validation tables. "
            "Give both the same columns."
        )
    return validation[names]

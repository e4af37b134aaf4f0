"""Users' data as checked columns of examples, which are read where they lie and never written to."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from tinygrad_nn.engine import Node, Value
from tinygrad_nn.ops import Array

CHUNK_ROWS = 1024  # evaluated at once: enough for fast matrix products, and few enough to bound the memory


class Examples:
    """`arrays` are `X`, `y` and perhaps the weights, with a row for each example."""

    def __init__(self, arrays: list[Array]) -> None:
        self.arrays = arrays
        self._whole = [constant(array).node for array in arrays]
        weights = arrays[2] if len(arrays) == 3 else np.ones(len(self))
        self.row_weights = weights.reshape(len(self), -1).sum(axis=1, dtype=float)
        self.weight = float(self.row_weights.sum())

    def __len__(self) -> int:
        return len(self.arrays[0])

    def take(self, rows: Array | None) -> list[Value]:
        """These rows of each column, or all. The handles are new, so a model that writes to one changes no other."""
        if rows is None:
            return list(map(Value.of, self._whole))
        return [Value.of(Node(array.take(rows, 0))) for array in self.arrays]

    def in_chunks(self) -> list[Examples]:
        return [Examples([array[rows] for array in self.arrays]) for rows in chunks(len(self))]


def constant(array: Array) -> Value:
    """A Value that reads `array` where it lies. A copy would double the memory that a large data set takes."""
    return Value.of(Node(array.view()))


def chunks(rows: int) -> list[slice]:
    return [slice(start, start + CHUNK_ROWS) for start in range(0, rows, CHUNK_ROWS)]


def as_rows(name: str, data: Any) -> Array:
    """Numbers with a row for each example, from an array, a Value, lists, a DataFrame or a Series."""
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is sparse. Pass {name}.toarray(), or use tn.estimators, which keep it sparse.")
    if hasattr(data, "iloc"):
        data = _from_pandas(data)
    try:
        is_ready = type(data) in (np.ndarray, np.memmap) and data.dtype.kind in "fiub" and data.dtype.isnative
        rows = data if is_ready else Value(data, requires_grad=False).node.computed()
    except (TypeError, ValueError) as error:
        hint = " To number text labels: np.unique(y, return_inverse=True)[1]." if isinstance(error, TypeError) else ""
        raise type(error)(f"{name} can't be used. {error}{hint}") from error
    if not rows.shape or not len(rows):
        raise ValueError(f"{name} needs a row for each example, and at least one, but its shape is {rows.shape}.")
    return np.require(rows, requirements=["C", "ALIGNED", "ENSUREARRAY"])


def _from_pandas(table: Any) -> Any:
    """With NaN for pandas's own markers of what is missing, and without a Python object for each number."""
    if table.ndim == 2 and all(dtype.kind in "fiub" for dtype in table.dtypes):
        has_common_dtype = table.iloc[:1].to_numpy().dtype != object  # not so for floats beside booleans
        if not has_common_dtype:
            return table.to_numpy(float, na_value=np.nan)
    missing = table.isna()
    return table.astype(object).mask(missing, np.nan) if np.any(missing) else table


def _checked(prefix: str, X: Any, y: Any, sample_weight: Any = None) -> list[Array]:
    given = {"X": X, "y": y} if sample_weight is None else {"X": X, "y": y, "sample_weight": sample_weight}
    arrays = {name: as_rows(prefix + name, data) for name, data in given.items()}
    for name, array in arrays.items():
        if len(array) != len(arrays["X"]):
            raise ValueError(
                f"The lengths differ: {prefix}X has {len(arrays['X'])} rows, but {prefix}{name} has "
                f"{len(array)}. Give each example one row in both."
            )
        _check_finite(prefix + name, array)
    if sample_weight is not None and ((weights := arrays["sample_weight"]).min() < 0 or not weights.any()):
        raise ValueError(f"{prefix}sample_weight must be 0 or more in every row, and above 0 in some.")
    return list(arrays.values())


def _check_finite(name: str, array: Array) -> None:
    if array.dtype.kind == "f" and not all(np.isfinite(array[rows]).all() for rows in chunks(len(array))):
        row, *rest = place = np.unravel_index(np.isfinite(array).argmin(), array.shape)
        column = f", column {rest[0]}" if len(rest) == 1 else ""
        raise ValueError(
            f"{name} has {'NaN' if np.isnan(array[place]) else 'infinity'} in row {row}{column} (counting from 0). "
            "Fill in the missing or infinite numbers, or drop their rows."
        )


def split(X: Any, y: Any, sample_weight: Any, validation: Any) -> tuple[Examples, Examples | None]:
    """The examples to train on, and those to validate on."""
    arrays = _checked("", X, y, sample_weight)
    if validation is None:
        return Examples(arrays), None
    if isinstance(validation, tuple | list) and len(validation) in (2, 3):
        X_val, y_val, *weights = validation
        held_out = _checked("validation ", _ordered_like(X, X_val), _ordered_like(y, y_val), *weights)
        return Examples(arrays), Examples(held_out)
    if not isinstance(validation, numbers.Real):
        raise TypeError("validation is a pair (X, y), or the share of the rows to hold out, such as 0.2.")
    return _hold_out(arrays, float(validation))


def _hold_out(arrays: list[Array], share: float) -> tuple[Examples, Examples]:
    total = len(arrays[0])
    size = round(share * total)
    if not 0 < size < total:
        raise ValueError(
            f"validation={share:g} would hold out {size} of {total} rows. Choose a share between "
            "0 and 1 that leaves some on each side."
        )
    # The same rows on every call, or a second `fit` would validate on what the first one trained on.
    order = np.random.RandomState(0).permutation(total)
    held_out, training = (Examples([array[np.sort(rows)] for array in arrays]) for rows in np.split(order, [size]))
    if not (training.weight and held_out.weight):
        raise ValueError(
            f"validation={share:g} leaves one side with only rows whose sample_weight is 0. Drop those rows, or "
            "choose the validation rows yourself: validation=(X, y, sample_weight)."
        )
    return training, held_out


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

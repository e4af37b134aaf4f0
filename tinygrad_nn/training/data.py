"""Users' data as checked arrays, which are read where they lie and never written to."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn import nn
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.nn.columns import fitted_order, in_order, other_key
from tinygrad_nn.ops import Array
from tinygrad_nn.transforms.tables import column_names

CHUNK_ROWS = 1024  # evaluated at once: enough for fast matrix products, and few enough to bound the memory

Arrays = Any  # an array, or a tuple or dict of them, with a row for each example


class Data(NamedTuple):
    x: Arrays
    y: Arrays
    weight: Array | None = None

    @property
    def rows(self) -> int:
        return len(members(self.x)[0])

    def arrays(self) -> list[Array]:
        return [array for part in self if part is not None for array in members(part)]


def members(arrays: Arrays) -> list[Any]:
    return list(arrays.values()) if type(arrays) is dict else list(arrays) if type(arrays) is tuple else [arrays]


def mapped(function: Callable[[Any], Any], arrays: Arrays) -> Arrays:
    if type(arrays) is dict:
        return {key: function(array) for key, array in arrays.items()}
    return tuple(map(function, arrays)) if type(arrays) is tuple else function(arrays)


def constant(array: Array) -> Value:
    """A Value that reads `array` where it lies. A copy would double the memory that a large data set takes."""
    return Value.of(Node(array.view() if array.flags.c_contiguous and array.flags.aligned else array.copy()))


def chunks(rows: int) -> list[slice]:
    return [slice(start, start + CHUNK_ROWS) for start in range(0, rows, CHUNK_ROWS)]


def as_rows(name: str, data: Any) -> Array:
    """Numbers with a row for each example, from an array, a Value, a tensor, lists, a DataFrame or a Series."""
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is sparse. Pass {name}.toarray(), or use tn.estimators, which keep it sparse.")
    if hasattr(data, "iloc"):
        data = _from_pandas(data)
    elif hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray | Value):
        data = np.asarray(data)
    try:
        is_ready = type(data) in (np.ndarray, np.memmap) and data.dtype.kind in "fciub" and data.dtype.isnative
        rows = data if is_ready else Value(data, requires_grad=False).node.computed()
    except (TypeError, ValueError) as error:
        hint = " To number text labels: np.unique(y, return_inverse=True)[1]." if isinstance(error, TypeError) else ""
        raise type(error)(f"{name} can't be used. {error}{hint}") from error
    if not rows.shape or not len(rows):
        raise ValueError(f"{name} needs a row for each example, and at least one, but its shape is {rows.shape}.")
    return np.asarray(rows)


def _from_pandas(table: Any) -> Any:
    """With NaN for pandas's own markers of what is missing, and without a Python object for each number."""
    if table.ndim == 2 and all(dtype.kind in "fiub" for dtype in table.dtypes):
        has_common_dtype = table.iloc[:1].to_numpy().dtype != object  # not so for floats beside booleans
        if not has_common_dtype:
            return table.to_numpy(float, na_value=np.nan)
    missing = table.isna()
    return table.astype(object).mask(missing, np.nan) if np.any(missing) else table


def is_several(data: Any, partner: Any = None) -> bool:
    """Whether a tuple or list holds several arrays, and not the rows of one. `partner` has the same examples."""
    if not data or not all(isinstance(part, list) or getattr(part, "shape", ()) for part in data):
        return False
    if partner is None or isinstance(partner, Mapping):
        return True
    rows = len(partner) if hasattr(partner, "__len__") else 0
    return len(data) != rows or all(len(part) == rows for part in data)


def lists_arrays(data: Any, partner: Any) -> bool:
    return isinstance(data, list) and all(hasattr(part, "shape") for part in data) and is_several(data, partner)


def named(name: str, data: Any, partner: Any = None) -> tuple[Arrays, Arrays]:
    """`data` as one array-like, a tuple or a dict, and in the same form what a message calls each member."""
    if isinstance(data, Mapping):
        if not data:
            raise ValueError(f"{name} is an empty dict. Give it an array for each input.")
        return dict(data), {key: f"{name}[{key!r}]" for key in data}
    if not isinstance(data, tuple):
        return data, name
    if is_several(data, partner):
        return tuple(data), tuple(f"{name}[{i}]" for i in range(len(data)))
    return list(data), name


class Reader:
    """Checks data for a model. The first table in each place names the columns, and later ones are matched to it."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model

    def read(self, prefix: str, X: Any, y: Any, sample_weight: Any = None) -> Data:
        if lists_arrays(X, y) and hasattr(y, "__len__") and len(X) != len(y) == len(X[0]):
            raise TypeError(f"{prefix}X is a list of {len(X)} arrays. Pass several inputs as a tuple or a dict.")
        (X, x_names), (y, y_names) = named(f"{prefix}X", X, y), named(f"{prefix}y", y, X)
        columns = dict(self.model._columns)
        keys = list(X) if type(X) is dict else range(len(members(X)))
        places: dict[str, Any] = dict(zip(members(x_names), keys, strict=True)) | {f"{prefix}y": None}
        given = dict(zip(members(x_names) + members(y_names), members(X) + members(y), strict=True))
        if sample_weight is not None:
            given[f"{prefix}sample_weight"] = sample_weight
        for name, place in places.items():
            if names := column_names(given.get(name)):
                if place is not None and (other := other_key(self.model.forward, place)) in columns:
                    place = other
                if place is not None and place not in columns:
                    names = fitted_order(names, self.model.modules())
                given[name] = in_order(columns.setdefault(place, names), given[name])
        arrays = as_examples(given)
        for name, array in arrays.items():
            _check_finite(name, array)
        if (weight := arrays.get(f"{prefix}sample_weight")) is not None and weight.min() < 0:
            raise ValueError(f"{prefix}sample_weight must be 0 or more in every row.")
        if columns != dict(self.model._columns):
            self.model._columns = tuple(columns.items())
        return Data(mapped(arrays.__getitem__, x_names), mapped(arrays.__getitem__, y_names), weight)


def as_examples(given: dict[str, Any]) -> dict[str, Array]:
    """Arrays by name, whose rows are known to belong together."""
    arrays = {name: as_rows(name, data) for name, data in given.items()}
    first = next(iter(arrays))
    for name, array in arrays.items():
        if len(array) != len(arrays[first]):
            raise ValueError(
                f"The lengths differ: {first} has {len(arrays[first])} rows, but {name} has {len(array)}. "
                "Give each example one row in both."
            )
    indexes = [(name, data.index) for name, data in given.items() if hasattr(data, "iloc")]
    for name, index in indexes[1:]:
        first, labels = indexes[0]
        if not index.equals(labels) and index.isin(labels).all() and labels.isin(index).all():
            raise ValueError(
                f"{first} and {name} have the same index labels in different orders, so it is unclear which rows "
                "belong together. Pair them by label, as y.loc[X.index] does, or by position, with y.to_numpy()."
            )
    return arrays


def _check_finite(name: str, array: Array) -> None:
    for rows in chunks(len(array)) if array.dtype.kind in "fc" else ():
        if not (is_finite := np.isfinite(array[rows])).all():
            row, *rest = place = np.unravel_index(is_finite.argmin(), is_finite.shape)
            column = f", column {rest[0]}" if len(rest) == 1 else ""
            raise ValueError(
                f"{name} has {'NaN' if np.isnan(array[rows][place]) else 'infinity'} in row {rows.start + row}{column} "
                "(counting from 0). Fill in the missing or infinite numbers, or drop their rows."
            )

"""NumPy does not look inside a list for a Value. These wrappers stack such a list first, and NumPy does the rest."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tinygrad_nn.ops.numpy_api.arguments import as_operand, holds_operand

# The arguments, by position and by keyword, that are sequences of arrays and not arrays.
_SEQUENCES: dict[str, set[int | str]] = {
    **dict.fromkeys(
        ["concatenate", "stack", "hstack", "vstack", "dstack", "column_stack", "row_stack"], {0, "arrays", "tup"}
    ),
    **dict.fromkeys(["multi_dot", "lexsort", "ravel_multi_index"], {0, "arrays", "keys", "multi_index"}),
    "select": {0, 1, "condlist", "choicelist"},
    "choose": {1, "choices"},
    "piecewise": {1, 2, "condlist", "funclist"},
    "at": {1},
}
_UNTOUCHED = {"block"}  # its nested lists are a layout, and NumPy searches them itself
_DISPATCHED = type(np.sum)


def _stacked(argument: Any, is_sequence: bool) -> Any:
    if not isinstance(argument, list | tuple) or not holds_operand(argument):
        return argument
    return type(argument)(_stacked(item, False) for item in argument) if is_sequence else as_operand(argument)


class Function:
    """A function of NumPy's that also takes lists of Values. It has the original's attributes, and is equal to it."""

    def __init__(self, original: Any) -> None:
        functools.update_wrapper(self, original, updated=())
        self.__wrapped__ = original
        self._sequences = _SEQUENCES.get(original.__name__, set()) | {"out"}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for argument in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(argument, list | tuple):
                args = tuple([_stacked(given, at in self._sequences) for at, given in enumerate(args)])
                kwargs = {key: _stacked(given, key in self._sequences) for key, given in kwargs.items()}
                break
        return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        return Function(found) if name in ("reduce", "accumulate", "reduceat", "outer", "at") else found

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that isinstance(np.sin, np.ufunc) still holds
        return type(self.__wrapped__)

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == getattr(other, "__wrapped__", other) or self.__wrapped__ == other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self.__wrapped__,)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def taking_lists(found: Any) -> Any:
    """Any attribute of NumPy as `tinygrad_nn.numpy` offers it. Only functions that a Value can take over differ."""
    is_dispatched = isinstance(found, np.ufunc | _DISPATCHED) and found.__name__ not in _UNTOUCHED
    return Function(found) if is_dispatched else found

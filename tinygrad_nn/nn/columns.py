"""Matching the columns of a table by name to those that a model was fitted on."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from tinygrad_nn.engine import Value
from tinygrad_nn.transforms.tables import Names, lost_names

Columns = tuple[tuple[int | str | None, Names], ...]  # by the input's position or keyword; None is the target


def in_order(names: Names, table: Any) -> Any:
    """`table` with its columns in the order of `names`. It may be one row of a DataFrame. Other data passes through."""
    is_row = hasattr(table, "iloc") and table.ndim == 1
    if not names or not (is_row or hasattr(table, "columns")):
        return table
    labels = list(table.index if is_row else table.columns)
    given = tuple(map(str, labels))
    if given == names:
        return table
    if sorted(given) == sorted(set(names)) and len(given) == len(names):
        by_name = dict(zip(given, labels, strict=True))
        return table[[by_name[name] for name in names]]
    if is_row or _are_positions(given) or _are_positions(names):
        return table
    different = sorted(set(names) ^ set(given))
    fault = f"The columns {different} are in only one of" if different else "A column's name is repeated in"
    raise ValueError(
        f"{fault} this table and the one that the model is fitted on. Give it the same columns, or pass "
        "table.to_numpy() to match them by position."
    )


def fitted_order(names: Names, modules: Iterable[Any]) -> Names:
    """These names in the order in which the first of the modules that was fitted on them takes them."""
    known = (fitted for module in modules for key, fitted in module._columns if key is not None)
    return next((fitted for fitted in known if sorted(fitted) == sorted(names)), names)


def _are_positions(names: Names) -> bool:
    """Whether they are only the numbers that pandas gives to columns that have no names."""
    return names == tuple(map(str, range(len(names))))


def arguments_in_order(
    columns: Columns, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A call's arguments, with the columns of each table in the order that `fit` saw."""
    known = dict(columns)

    def ordered(key: int | str, data: Any) -> Any:
        if type(data) is dict:
            return {name: ordered(name, part) for name, part in data.items()}
        if type(data) is tuple:
            return tuple(ordered(i, part) for i, part in enumerate(data))
        is_bare = not hasattr(data, "iloc") and not hasattr(data, "columns")
        if is_bare and not lost_names.get():
            return data
        names = known.get(key) or known.get(other_key(function, key), ())
        if isinstance(data, Value):
            _refuse_another_order(names)
        return in_order(names, data)

    return ordered(0, args), ordered(0, kwargs)


def _refuse_another_order(names: Names) -> None:
    if names not in lost_names.get() and any(sorted(lost) == sorted(names) for lost in lost_names.get()):
        raise ValueError(
            "The model gets a table's numbers without their names here, and its columns are not in the order that "
            f"the model was fitted on. Pass table[{list(names)}], or table.to_numpy() to match them by position."
        )


def positional_names(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def other_key(function: Callable[..., Any], key: int | str) -> int | str:
    """The keyword of the argument at a position, or the position of a keyword. If it has none, the key itself."""
    names = positional_names(function)
    if isinstance(key, int):
        return names[key] if key < len(names) else key
    return names.index(key) if key in names else key

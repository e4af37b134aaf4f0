"""A Value has no column names. Those that it lost are noted, so that a model which knows others can refuse it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

Names = tuple[str, ...]

lost_names: ContextVar[tuple[Names, ...]] = ContextVar("lost_names", default=())


def column_names(table: Any) -> Names:
    """The names of a DataFrame's columns, as text. Other data has none."""
    return tuple(map(str, getattr(table, "columns", ())))


def noting_names(function: Callable[..., Any], arguments: Iterable[Any]) -> Callable[..., Any]:
    """`function`, for a call that gets the bare numbers of these arguments."""
    names = [column_names(each) for each in arguments if hasattr(type(each), "columns")]
    if not names:
        return function

    def noted(*args: Any, **kwargs: Any) -> Any:
        token = lost_names.set((*lost_names.get(), *names))
        try:
            return function(*args, **kwargs)
        finally:
            lost_names.reset(token)

    return noted

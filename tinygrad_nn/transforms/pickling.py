"""Pickling transformed functions, so that joblib or Dask can send them to other processes."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar

Transform = TypeVar("Transform", bound=Callable[..., Any])


def picklable(transform: Transform) -> Transform:
    """Let the functions that `transform` makes be pickled, as the call that made them."""

    @functools.wraps(transform)
    def make(*args: Any, **kwargs: Any) -> Any:
        function = transform(*args, **kwargs)
        made = functools.update_wrapper(_Transformed(function), function)
        made.__wrapped__, made.recipe = function.__wrapped__, (functools.partial(make, **kwargs), args)  # type: ignore[attr-defined]
        return made

    return make  # type: ignore[return-value]


class _Transformed(functools.partial[Any]):
    recipe: Any

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return global_name(self) or self.recipe

    def __repr__(self) -> str:
        return f"{self.recipe[0].func.__name__}({self.__wrapped__!r})"  # type: ignore[attr-defined]


def global_name(wrapper: Any) -> str | None:
    """The name under which it can be imported, if it decorates a function where that is defined."""
    found: Any = sys.modules.get(wrapper.__module__)
    for part in (name := vars(wrapper).get("__qualname__", "")).split("."):
        found = getattr(found, part, None)
    return name if found is wrapper and wrapper.__module__ != "__main__" else None

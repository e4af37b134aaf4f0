"""The mark for a pure region."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tinygrad_nn.compiler.following.routine import passes, repeatable

__all__ = ["passes", "pure"]
Function = TypeVar("Function", bound=Callable[..., Any])


def pure(function: Function) -> Function:
    """Promise that a function, or a module's `forward`, depends on nothing but its arguments and their attributes."""
    return function if function.__name__ == "forward" else repeatable(function)

"""The variables that a user's function reads from the functions around it."""

from __future__ import annotations

import contextlib
from types import FunctionType
from typing import Any


def closure_variables(function: FunctionType) -> dict[str, Any]:
    """By name. One that has no value yet is left out, where `inspect.getclosurevars` would raise."""
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            variables[name] = cell.cell_contents
    return variables

"""A user's rule may return lists and Python numbers. These wrappers turn them into what the built-in rules return."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

Function = Callable[..., Any]


def tidy_slopes(rule: Function) -> Function:
    """For `rule(y, *operands)`."""
    return _tidied(rule, 1, lambda number, operand: np.complex128(number) if np.iscomplexobj(number) else float(number))


def tidy_gradients(rule: Function) -> Function:
    """For `rule(g, y, *operands)`, where a number stands for that gradient at every element."""
    return _tidied(rule, 2, lambda number, operand: np.full(operand.shape, number, operand.dtype))


def _tidied(rule: Function, first_operand: int, from_number: Function) -> Function:
    def tidy(entry: Any, operand: Any) -> Any:
        if callable(entry):
            return lambda: tidy(entry(), operand)
        if isinstance(entry, list):
            return np.stack([tidy(item, operand) if isinstance(item, list) else item for item in entry])
        return entry if entry is None or hasattr(entry, "dtype") else from_number(entry, operand)

    @functools.wraps(rule)
    def tidy_rule(*arguments: Any, **params: Any) -> Any:
        entries, operands = rule(*arguments, **params), arguments[first_operand:]
        if len(operands) == 1 and type(entries) is not tuple:
            return tidy(entries, operands[0])
        if type(entries) not in (tuple, list) or len(entries) != len(operands):
            return entries  # the backward pass says what is wrong with them
        return tuple(map(tidy, entries, operands))

    return tidy_rule

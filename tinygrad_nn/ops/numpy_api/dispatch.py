"""Where a NumPy call with a Value among its arguments arrives."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.ops.op import NUMPY_FUNCTIONS, Op, Operand


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Do `function(*args, **kwargs)` with ops."""
    implementation = NUMPY_FUNCTIONS.get(function)
    if implementation is None:
        return _call_on_data(function, args, kwargs)
    if kwargs and isinstance(implementation, Op):
        raise TypeError(f"np.{function.__name__} of a Value does not take {', '.join(kwargs)}=. Use its result.")
    return implementation(*args, **kwargs)


def _call_on_data(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A function with no ops behind it may still be used where no gradient is lost."""

    def data(argument: Any) -> Any:
        if type(argument) in (list, tuple):
            return type(argument)(map(data, argument))
        if not isinstance(argument, Operand):
            return argument
        if argument._would_lose_gradient():
            raise TypeError(
                f"np.{function.__name__} has no derivative here, so it would cut the graph. Compose it of supported "
                "functions, declare it with tn.Op, or pass value.data if no gradient should flow through it."
            )
        return np.asarray(argument)

    return function(*data(args), **{name: data(argument) for name, argument in kwargs.items()})

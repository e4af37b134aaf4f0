"""Where a call arrives: one with a Value among its arguments is ours, and any other is SciPy's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.numpy_api.arguments import as_float, as_operand, as_plain, holds_operand

Function = Callable[..., Any]


def extends(original: Function) -> Callable[[Function], Any]:
    """A decorator for a function that does the work of SciPy's `original` on Values."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def either(*args: Any, **kwargs: Any) -> Any:
            return (function if holds_operand((*args, *kwargs.values())) else original)(*args, **kwargs)

        return either

    return decorate


def floats(*arguments: Any) -> list[Array]:
    """Values or arrays of one float dtype. Neither Python's numbers nor arrays of whole numbers widen float32."""
    operands = [x if type(x) in (int, float) else as_operand(x) for x in arguments]
    dtypes = [x.dtype for x in operands if type(x) not in (int, float) and x.dtype.kind in "fc"]
    dtype = np.result_type(*dtypes or [np.float64])
    return [np.asarray(x, dtype) if type(x) in (int, float) else x.astype(dtype, copy=False) for x in operands]


def finite(data: Any, check_finite: bool = True) -> Array:
    """SciPy's `check_finite`."""
    x = as_float(data)
    message = "The array must not contain infs or NaNs, but it has {}. Remove them, or pass check_finite=False."
    return ops.require(x, np.isfinite(x), message=message) if check_finite else x


def numbers_of(operands: Sequence[Array]) -> list[Any] | None:
    """The bare numbers, or None where there are none to read: in `vmap`, in `scan`, and under `trace_once`."""
    try:
        return [as_plain(x) for x in operands]
    except (TypeError, RuntimeError):
        return None


def is_about_a_cut(error: Exception) -> bool:
    """Whether this is the refusal to turn a Value into plain numbers, which NumPy may have wrapped in its own error."""
    return "gradient" in f"{error} {error.__cause__}"


def no_derivative(parameter: str) -> Callable[[], NoReturn]:
    """A rule's entry that raises if its gradient is asked for. None in its place would give a silent zero."""

    def refuse() -> NoReturn:
        raise TypeError(
            f"There is no derivative here with respect to {parameter}. "
            "If it is a constant, pass it as a plain number or array, or as value.detach()."
        )

    return refuse

"""What users hand to modules, losses and optimizers, in the form that ops take, or else an error that says why not."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine import Value
from tinygrad_nn.engine.arrays import own_array
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.engine.node import NO_PARAMS
from tinygrad_nn.engine.value import apply, as_nodes
from tinygrad_nn.ops import Array, Shape
from tinygrad_nn.ops.numpy_api.arguments import as_operand, holds_operand


def as_input(data: Any) -> Array:
    """A Value or an array of numbers, from those, numbers, lists, lists of Values or DataFrames."""
    if isinstance(data, Value) or (type(data) is np.ndarray and data.dtype.kind in "fiub"):
        return data
    return as_operand(data) if holds_operand(data) else own_array(data)


def as_value(data: Any) -> Value:
    """A Value. Anything else becomes a constant."""
    interpreter = thread.mode.interpreter
    if not isinstance(data, Value):
        if interpreter is not None and type(data) is np.ndarray:  # read by an op, which `jit` can repeat quickly
            return apply(ops.detach, (data,), NO_PARAMS)
        return Value.of(as_nodes([data])[0])
    if data.requires_grad or interpreter is None:
        return data
    return data.detach() if interpreter.stands_for_array(data) else data


def as_inexact(data: Any) -> Value:
    """A Value of floats or complex numbers. Whole numbers become float64, so that `uint8` cannot wrap around."""
    if type(data) is Value and (node := data._node) and node.requires_grad:
        return data
    value = as_value(data)
    return value if value.dtype.kind in "fc" else value.astype(np.float64)


def as_floats(data: Any) -> Value:
    """`as_inexact`, for what needs to tell a larger number from a smaller one."""
    value = as_inexact(data)
    if value.dtype.kind == "c":
        raise TypeError("This layer, activation or loss takes real numbers, not complex ones. Pass x.real or abs(x).")
    return value


def cast(x: Array, dtype: Any) -> Array:
    """`x` in this dtype, with no op if it has that already."""
    if x.dtype == dtype:
        return x
    if x.dtype.kind == "c" != np.dtype(dtype).kind:
        raise TypeError(
            f"Complex numbers would lose their imaginary part as {np.dtype(dtype)}. Pass x.real or abs(x), "
            "or build the layers with dtype=np.complex64."
        )
    return ops.astype(x, dtype=np.dtype(dtype))


def widened(x: Array, dtype: Any) -> Array:
    """`x` in this dtype, or in float32 for float16, whose sums and squares overflow beyond 65,504."""
    return cast(x, np.promote_types(dtype, np.float32))


def broadcasts_to(shape: Shape, whole: Shape) -> bool:
    return len(shape) <= len(whole) and all(n in (1, m) for n, m in zip(shape[::-1], whole[::-1], strict=False))


def fitting(name: str, saved: Any, target: Array) -> Array:
    """A copy of the `saved` numbers that can take the place of `target`."""
    array = np.asarray(saved.data if isinstance(saved, Value) else saved)
    array = array.astype(np.float32) if array.dtype.name == "bfloat16" else own_array(array)
    if array.shape != target.shape:
        raise ValueError(
            f"The saved {name!r} has shape {array.shape}, but here it has shape {target.shape}. "
            "Build the model with the sizes that it had when saved."
        )
    if not np.can_cast(array.dtype, target.dtype, "same_kind"):
        raise TypeError(f"The saved {name!r} is {array.dtype}, which {target.dtype} can't hold. Convert it first.")
    return np.asarray(array, target.dtype)


def count(name: str, number: Any, least: int = 1) -> int:
    """A size as a Python int."""
    if not isinstance(number, numbers.Integral) or int(number) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, but it is {number!r}.")
    return int(number)


def within(name: str, number: Any, lowest: float = 0, highest: float = np.inf) -> float:
    """A setting as a Python float."""
    if not hasattr(number, "__float__") or not lowest <= number <= highest:
        allowed = f"{lowest} or more" if highest == np.inf else f"between {lowest} and {highest}"
        raise ValueError(f"{name} must be {allowed}, but it is {number!r}.")
    return float(number)

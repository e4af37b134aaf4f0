"""Ops that act on each element alone. A rule takes the result `y` and the operands, and gives dy/d(operand)."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tinygrad_nn.ops.chain import Ratio, dividing
from tinygrad_nn.ops.cones import ElementwiseCone, direction
from tinygrad_nn.ops.families import Elementwise, elementwise
from tinygrad_nn.ops.folding import Folding
from tinygrad_nn.ops.op import Array, conj
from tinygrad_nn.ops.ties import ElementwiseExtreme

MANY_ELEMENTS = 8192
_BITS: dict[Any, Any] = {np.dtype(np.float32): np.int32, np.dtype(np.float64): np.int64}


@elementwise(operator.add, numpy=np.add, symbol="+")
def add(y: Array, a: Array, b: Array) -> Any:
    return 1, 1


@Folding.declare(operator.sub, numpy=np.subtract, symbol="−")
def subtract(y: Array, a: Array, b: Array) -> Any:
    return 1, -1


@Folding.declare(operator.mul, numpy=np.multiply, symbol="×")
def multiply(y: Array, a: Array, b: Array) -> Any:
    return b, a


@dividing(operator.truediv, numpy=np.divide, symbol="÷")
def divide(y: Array, a: Array, b: Array) -> Any:
    return Ratio(1, b), Ratio(lambda: -y, b)


@elementwise(operator.neg, numpy=np.negative, symbol="−")
def negative(y: Array, x: Array) -> Any:
    return -1


@elementwise(np.exp)
def exp(y: Array, x: Array) -> Any:
    return y


@elementwise(np.log)
def log(y: Array, x: Array) -> Any:
    return 1 / x


@elementwise(np.sqrt, symbol="√")
def sqrt(y: Array, x: Array) -> Any:
    return 0.5 / y


@elementwise(np.tanh)
def tanh(y: Array, x: Array) -> Any:
    return 1 - y * y


@elementwise(np.sin)
def sin(y: Array, x: Array) -> Any:
    return np.cos(x)


@elementwise(np.cos)
def cos(y: Array, x: Array) -> Any:
    return -np.sin(x)


def _relu(x: Array) -> Array:
    is_large = x.size > MANY_ELEMENTS and x.dtype.char in "fd"  # `maximum` has no vector loop against a scalar
    return x.clip(0, np.inf) if is_large else np.maximum(x, 0)


@elementwise(_relu, selects=True)
def relu(y: Array, x: Array) -> Any:
    return y > 0


@np.errstate(over="ignore")  # exp overflows to infinity, and the quotient is then the right 0
def _sigmoid(x: Array) -> Array:
    y = x * -1.0
    if type(y) is not np.ndarray:
        return 1 / (1 + np.exp(y))
    np.exp(y, y)
    y += 1.0
    return np.divide(1.0, y, y)


@elementwise(_sigmoid, symbol="σ")
def sigmoid(y: Array, x: Array) -> Any:
    return y * (1 - y)


@elementwise(np.expm1)
def expm1(y: Array, x: Array) -> Any:
    return np.exp(x)


@elementwise(np.log1p)
def log1p(y: Array, x: Array) -> Any:
    return 1 / (1 + x)


@ElementwiseCone.declare(np.absolute, symbol="abs")
def absolute(y: Array, x: Array) -> Any:
    return direction(conj(x), y) if x.dtype.kind == "c" else np.sign(x)


@dividing(lambda x, exponent: x**exponent, symbol="^")
def integer_power(y: Array, x: Array, exponent: int) -> Any:
    if exponent in (0, 1):
        return exponent
    if exponent < 0:
        return Ratio(exponent * y, x)
    return exponent * (x if exponent == 2 else x ** (exponent - 1))


@dividing(lambda a, b: np.power(a, b), symbol="^")
def power(y: Array, a: Array, b: Array) -> Any:
    def by_base() -> Array:
        return b * a ** np.where(falls, b, np.where((a == 0) & (b == 0), 1, b - 1.0))

    # Where the base is 0, the formulas would multiply 0 by infinity for a slope that is plainly 0.
    a, falls = a.astype(y.dtype, copy=False), b.real < 0
    return Ratio(by_base, lambda: np.where(falls, a, 1)), lambda: y * np.log(np.where(a == 0, 1, a))


def _where(condition: Array, a: Array, b: Array) -> Array:
    """NumPy branches on each element, which is slow on a mask like dropout's. This picks by integer arithmetic."""
    is_large = type(condition) is np.ndarray and max(condition.size, np.size(a), np.size(b)) > MANY_ELEMENTS
    dtype = getattr(a, "dtype", None)
    if not (is_large and condition.dtype == bool and dtype in _BITS and getattr(b, "dtype", None) is dtype):
        return np.where(condition, a, b)
    a, b = a.view(_BITS[dtype]), b.view(_BITS[dtype])
    if not b.ndim and not b:
        return (a * condition).view(dtype)
    if not a.ndim and not a:
        return (b * ~condition).view(dtype)
    return ((a ^ b) * condition ^ b).view(dtype)


@elementwise(_where, numpy=np.where, selects=True)
def where(y: Array, condition: Array, a: Array, b: Array) -> Any:
    return None, condition, lambda: ~condition


def _share(loses: Array, ties: Array, like: Array) -> Array:
    """An operand's share of a maximum or minimum: none if it loses, half in a tie."""
    return (~loses).astype(like.dtype) - 0.5 * ties.astype(like.dtype)


@ElementwiseExtreme.declare(np.maximum, symbol="max", selects=True)
def maximum(y: Array, a: Array, b: Array) -> Any:
    return lambda: _share(a < b, a == b, y), lambda: _share(b < a, a == b, y)


@ElementwiseExtreme.declare(np.minimum, symbol="min", selects=True)
def minimum(y: Array, a: Array, b: Array) -> Any:
    return lambda: _share(a > b, a == b, y), lambda: _share(b > a, a == b, y)


@elementwise(lambda x, dtype: x.astype(dtype))
def astype(y: Array, x: Array, dtype: np.dtype[Any]) -> Any:
    return 1


@elementwise(lambda x: x)  # nothing ever writes to a node's array, so a copy can share it
def copy(y: Array, x: Array) -> Any:
    return 1


@elementwise(lambda new, old: new, symbol="edit")
def assign(y: Array, new: Array, old: Array) -> Any:
    """New numbers in the place of old ones, as `.data = ...` puts them. The gradient still goes to the old ones."""
    return None, 1


detach = Elementwise("detach", lambda x: x)

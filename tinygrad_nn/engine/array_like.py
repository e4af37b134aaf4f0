"""What makes a Value behave as an ndarray: its operators, methods and conversions, and NumPy's dispatch protocols."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine.node import NO_PARAMS
from tinygrad_nn.engine.tensor_habits import TensorHabits
from tinygrad_nn.ops import NUMPY_FUNCTIONS, Op, sparse
from tinygrad_nn.ops.numpy_api import conversion, dispatch
from tinygrad_nn.ops.numpy_api.flat import Flat


def _method(function: Any) -> Any:
    return lambda *args, **kwargs: dispatch.call(function, args, kwargs)


def _unary(op: Op) -> Any:
    return lambda self: self._apply(op, (self,), NO_PARAMS)


def _operator(ufunc: np.ufunc) -> Any:
    op = NUMPY_FUNCTIONS[ufunc]
    return (lambda self, other: self._apply(op, (self, other), NO_PARAMS)) if isinstance(op, Op) else op


def _operators(ufunc: np.ufunc) -> tuple[Any, Any, Any]:
    """`v + x`, `x + v` and `v += x`."""
    forward, function = _operator(ufunc), NUMPY_FUNCTIONS[ufunc]
    return (
        forward,
        lambda self, other: function(other, self),
        lambda self, other: self._in_place(forward(self, other)),
    )


def _part(function: Any) -> property:
    def assign(self: Any, new: Any) -> None:
        if function is np.imag and self.dtype.kind != "c":
            raise TypeError(f"A Value of dtype {self.dtype} has no imaginary part to set. Use .astype(complex) first.")
        function(self)[...] = new

    return property(NUMPY_FUNCTIONS[function], assign)


def _equality(ufunc: np.ufunc) -> Any:
    compare = _operator(ufunc)
    return lambda self, other: NotImplemented if other is None or isinstance(other, str) else compare(self, other)


class ArrayLike(TensorHabits):
    __slots__ = ()
    __array_priority__ = __pandas_priority__ = 5000  # so that `other * value` comes to us
    shape: Any
    __getitem__: Any
    _in_place: Any
    _array: Any
    _is_being_differentiated: Any
    dtype: Any
    item: Any

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __imul__ = _operators(np.multiply)[::2]
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __divmod__, __rdivmod__ = _operators(np.divmod)[:2]
    __lt__, __le__, __gt__, __ge__ = map(_operator, (np.less, np.less_equal, np.greater, np.greater_equal))
    __eq__, __ne__ = _equality(np.equal), _equality(np.not_equal)
    __neg__, __pos__, __abs__, __invert__ = map(_unary, (ops.negative, ops.copy, ops.absolute, ops.invert))
    __hash__ = object.__hash__

    sum, mean, prod, var, std = map(_method, (np.sum, np.mean, np.prod, np.var, np.std))
    max, min, argmax, argmin, any, all = map(_method, (np.max, np.min, np.argmax, np.argmin, np.any, np.all))
    cumsum, cumprod, argsort, nonzero = map(_method, (np.cumsum, np.cumprod, np.argsort, np.nonzero))
    ravel, squeeze, swapaxes, repeat, take = map(_method, (np.ravel, np.squeeze, np.swapaxes, np.repeat, np.take))
    astype, copy, clip, round, conj = map(_method, (np.astype, np.copy, np.clip, np.round, np.conj))
    dot, trace, diagonal, searchsorted = map(_method, (np.dot, np.trace, np.diagonal, np.searchsorted))
    exp, log, sqrt, tanh, relu, sigmoid = map(_unary, (ops.exp, ops.log, ops.sqrt, ops.tanh, ops.relu, ops.sigmoid))
    argpartition, choose, put, conjugate = map(_method, (np.argpartition, np.choose, np.put, np.conjugate))
    T, mT = (property(NUMPY_FUNCTIONS[f]) for f in (np.transpose, np.matrix_transpose))
    real, imag = map(_part, (np.real, np.imag))
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    flat = property(Flat, lambda self, new: self.flat.__setitem__(slice(None), new))

    def __rmul__(self, other: Any) -> Any:
        if type(other) is not float and sparse.is_matrix(other):
            return sparse.product(other, self)
        return self._apply(ops.multiply, (other, self), NO_PARAMS)

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Any:
        return NUMPY_FUNCTIONS[np.reshape](self, shape[0] if len(shape) == 1 else shape, order, copy=copy)

    def transpose(self, *axes: Any) -> Any:
        if len(axes) == 2 and self.ndim > 2:
            raise ValueError(f"transpose lists all {self.ndim} axes, as in NumPy. To swap two, use .swapaxes{axes}.")
        return NUMPY_FUNCTIONS[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def compress(self: Any, condition: Any, axis: int | None = None) -> Any:
        return np.compress(condition, self, axis)

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def sort(self: Any, *args: Any, **kwargs: Any) -> None:
        self[...] = np.sort(self, *args, **kwargs)

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers, or of scalar Values inside a differentiated function."""
        if self._is_being_differentiated():
            return [item.tolist() for item in self] if self.shape else self.copy()
        return self._array().tolist()

    def _array_outside_graph(self) -> Any:
        if self._would_lose_gradient():
            raise conversion.refusal(sys._getframe(2))
        return self._array()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if sparse.is_asked_by_product(sys._getframe(1)):
            return np.empty((), object)  # SciPy then leaves the product to __rmatmul__
        if copy is False:
            raise ValueError("A Value never shares its memory. Allow a copy, or use .data.")
        return np.array(self._array_outside_graph(), dtype)

    def __float__(self) -> float:
        return float(self._array_outside_graph().item())

    def __complex__(self) -> complex:
        return complex(self._array_outside_graph().item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(self._array() if self.dtype.kind in "iu" else self.dtype.type())

    def __bool__(self) -> bool:
        return bool(self._array())

    def __format__(self, spec: str) -> str:
        return format(self.item() if self.size == 1 else self._array(), spec) if spec else str(self)

    def __round__(self, digits: int | None = None) -> Any:
        return int(self.round()) if digits is None else self.round(digits)

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A scalar Value has no length and no elements. Use it as a number, or take its .item().")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__":
            return dispatch.call(ufunc, args, kwargs)
        return dispatch.call(getattr(np.ufunc, method), (ufunc, *args), kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in dispatch.CREATORS:
            return dispatch.create(self, function, args, kwargs)
        return dispatch.call(function, args, kwargs)

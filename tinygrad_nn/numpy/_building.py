"""The functions that make an array from something that is not one, for which NumPy never consults a Value."""

from __future__ import annotations

import functools
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine import Value
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.numpy._lists import Function
from tinygrad_nn.ops.numpy_api.arguments import as_operand, holds_operand


def _in_place_of(original: Any) -> Callable[[Callable[..., Any]], Any]:
    """Give a function the name and the manual of NumPy's, and a home in which pickle finds it."""

    def rename(function: Callable[..., Any]) -> Any:
        functools.update_wrapper(function, original, ("__name__", "__qualname__", "__doc__"), ())
        function.__module__ = "tinygrad_nn.numpy"
        function.__doc__ = f"`numpy.{original.__name__}`, for Values too."
        return function

    return rename


def _converter(original: Any, copies: bool = False, fewest_axes: int = 0) -> Any:
    def of_values(
        object: Any = None,
        dtype: Any = None,
        order: Any = None,
        *,
        a: Any = None,
        copy: bool | None = copies,
        ndmin: int = fewest_axes,
        subok: bool = False,
        device: Any = None,
        like: Any = None,
    ) -> Value:
        value = as_operand(a if object is None else object)
        value = value.astype(value.dtype if dtype is None else dtype, copy=bool(copy))
        return value[(None,) * (ndmin - value.ndim)] if value.ndim < ndmin else value

    @_in_place_of(original)
    def convert(*args: Any, **kwargs: Any) -> Any:
        data = args[0] if args else kwargs.get("object", kwargs.get("a"))
        return (of_values if holds_operand(data) else original)(*args, **kwargs)

    return convert


array = _converter(np.array, copies=True)
asarray, asanyarray = _converter(np.asarray), _converter(np.asanyarray)
ascontiguousarray = _converter(np.ascontiguousarray, fewest_axes=1)
asfortranarray = _converter(np.asfortranarray, fewest_axes=1)


@_in_place_of(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    if not holds_operand(a):
        return np.asarray_chkfinite(a, dtype, order)
    value = asarray(a, dtype)
    return ops.require(value, np.isfinite(value), message="The array must not contain infs or NaNs, but it has {}.")


def _fillable(made: Any) -> Any:
    """A new array, as a Value if a transform is running: Values may then be written to it. Indices stay plain."""
    if thread.mode.in_transform and type(made) is np.ndarray and made.dtype.kind in "fc":
        return Value(made, requires_grad=False).copy()  # the copy is an intermediate result, and not a leaf
    return made


def _maker(original: Any) -> Any:
    make = Function(original)
    return _in_place_of(original)(lambda *args, **kwargs: _fillable(make(*args, **kwargs)))


zeros, ones, empty = map(_maker, (np.zeros, np.ones, np.empty))
eye, identity = _maker(np.eye), _maker(np.identity)
zeros_like, ones_like, empty_like = map(_maker, (np.zeros_like, np.ones_like, np.empty_like))


@_in_place_of(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", **options: Any) -> Any:
    if holds_operand(fill_value):
        return np.broadcast_to(asarray(fill_value, dtype), shape).copy()
    return _fillable(np.full(shape, fill_value, dtype, order, **options))


@_in_place_of(np.full_like)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None, **options: Any
) -> Any:
    a = asanyarray(a)
    if holds_operand(fill_value):
        return full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)
    return _fillable(np.full_like(a, fill_value, dtype, order, subok, shape, **options))


@_in_place_of(np.isscalar)
def isscalar(element: Any) -> bool:
    return not element.shape if isinstance(element, Value) else np.isscalar(element)


class _Concatenator:
    """`r_` or `c_`. NumPy's own lays out a number for each element of the Values, and so shows where each goes."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __getitem__(self, key: Any) -> Any:
        if not holds_operand(key):
            return self.original[key]
        items = list(key) if isinstance(key, tuple) else [key]
        values = {at: as_operand(item) for at, item in enumerate(items) if holds_operand(item)}
        starts = dict(zip(values, accumulate([value.size for value in values.values()], initial=1), strict=False))

        def laid_out(stand_in: Callable[[int, Value], Any]) -> Any:
            key = [stand_in(at, values[at]) if at in values else item for at, item in enumerate(items)]
            return np.asarray(self.original[tuple(key)])

        plain = laid_out(lambda at, value: np.zeros(value.shape, value.dtype))
        numbered = laid_out(lambda at, value: np.arange(starts[at], starts[at] + value.size).reshape(value.shape))
        places = np.where(plain == 0, numbered.real, 0).astype(np.intp)
        elements = np.concatenate([np.zeros(1, plain.dtype), *[value.reshape(-1) for value in values.values()]])
        return np.where(places > 0, elements[places], plain)


r_, c_ = _Concatenator(np.r_), _Concatenator(np.c_)

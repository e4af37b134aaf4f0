"""Python's objects as native code sees them, and native code as a function that Python can call."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_nn.compiler.native import linker, threads
from tinygrad_nn.compiler.native.ir import Function
from tinygrad_nn.compiler.native.target import host

# Words into an object. These layouts are part of the binary interfaces of CPython and NumPy.
_HEADER = object.__basicsize__ // 8
TYPE, PAYLOAD = _HEADER - 1, _HEADER
ARRAY_RANK, ARRAY_SHAPE, _, ARRAY_BASE, ARRAY_DTYPE, ARRAY_FLAGS = range(_HEADER + 1, _HEADER + 7)
LENGTH, LIST_ITEMS, TUPLE_ITEMS = _HEADER, _HEADER + 1, tuple.__basicsize__ // 8
ONE_ARGUMENT, ANY_ARGUMENTS = 0x8, 0x80  # METH_O and METH_FASTCALL


def word(address: int, at: int) -> int:
    return ctypes.c_int64.from_address(address + 8 * at).value


def check_layouts() -> None:
    items = [array := np.zeros(3), scalar := np.int64(12345), members := (array,)]
    pairs = [
        (word(id(array), TYPE), id(np.ndarray)),
        (word(id(array), PAYLOAD), array.ctypes.data),
        (word(id(array), ARRAY_DTYPE), id(array.dtype)),
        (word(id(array), ARRAY_FLAGS) & 0xFFFF, array.flags.num & 0xFFFF),
        (word(id(scalar), PAYLOAD), 12345),
        (word(word(id(items), LIST_ITEMS), 1), id(scalar)),
        (word(id(members), TUPLE_ITEMS), id(array)),
    ]
    if any(found != expected for found, expected in pairs):
        raise RuntimeError("tn.jit needs a 64-bit CPython: this interpreter lays its objects out in another way.")


def has_gil() -> bool:
    return getattr(sys, "_is_gil_enabled", lambda: True)()


class _Method(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p)]


_bind = threads.python_api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)


class BuiltIn:
    """A native function as a built-in method, which is far quicker to call than ctypes."""

    def __init__(self, function: Function, arguments: int) -> None:
        (self._code,) = linker.link([function], host())
        self._method = _Method.from_address(threads.never_freed(ctypes.sizeof(_Method)))
        self._method.name, self._method.code, self._method.flags = b"run", self._code.address, arguments

    def bound_to(self, owner: Any) -> Callable[..., Any]:
        return _bind(ctypes.addressof(self._method), owner, None)

"""The numbers of a page. A plain float is written as JSON, and everything else goes into one block of bytes."""

from __future__ import annotations

import base64
import math
from typing import Any

import numpy as np

from tinygrad_nn.ops import Array
from tinygrad_nn.ops.several import Results
from tinygrad_nn.viz.faces import Summary

Json = dict[str, Any]
MOST_BYTES = 10_000_000
ALWAYS_WHOLE = 32  # bytes


class Arrays:
    """`add` gives what the page's script needs to find an array. That is complete once `packed` has been called."""

    def __init__(self) -> None:
        self._added: dict[int, tuple[Array, Json]] = {}

    def add(self, numbers: Array | Summary | None) -> Json | float | None:
        if numbers is None:
            return None
        if isinstance(numbers, Summary):
            return {"summary": str(numbers)}
        if isinstance(numbers, Results):
            return {"summary": "one for each result"}
        if not numbers.shape and numbers.dtype == np.float64 and math.isfinite(numbers):
            return float(numbers)
        return self._added.setdefault(id(numbers), (numbers, {}))[1]

    def packed(self) -> str:
        """If the arrays are too many bytes in all, the largest are thinned to every n-th element along each axis."""
        allowance = _allowance([array.size * _stored_type(array).itemsize for array, _ in self._added.values()])
        block = bytearray()
        for array, entry in self._added.values():
            dtype = _stored_type(array)
            entry |= {"shape": array.shape, "type": dtype.name, "at": len(block), **_remarks(array)}
            if array.size * dtype.itemsize > allowance:
                entry["steps"] = _steps(array.shape, allowance // dtype.itemsize)
                array = array[tuple(slice(None, None, step) for step in entry["steps"])]
            block += np.asarray(array, dtype.newbyteorder("<")).tobytes()
            block += bytes(-len(block) % 8)  # a typed array must start at a multiple of its item's size
        return base64.b64encode(block).decode()


def _stored_type(array: Array) -> np.dtype[Any]:
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind in "biu":
        return np.dtype({"b": bool, "i": np.int64, "u": np.uint64}[kind])
    if kind == "c":
        return np.dtype(np.complex64 if size == 8 else np.complex128)
    return np.dtype(np.float32 if size <= 4 else np.float64)


def _remarks(array: Array) -> Json:
    remarks: Json = {"range": str(Summary([array]))} if array.size > ALWAYS_WHOLE // 16 else {}
    if not np.isfinite(array).all():
        remarks |= {"hasNaN": bool(np.isnan(array).any()), "hasInfinity": bool(np.isinf(array).any())}
    return remarks


def _allowance(sizes: list[int]) -> int:
    """The most bytes that one array may take, so that all of them together take `MOST_BYTES`."""
    left = MOST_BYTES
    for done, size in enumerate(sorted(sizes)):
        if size > (share := left // (len(sizes) - done)):
            return max(share, ALWAYS_WHOLE)
        left -= size
    return MOST_BYTES


def _steps(shape: tuple[int, ...], most: int) -> list[int]:
    steps = [1] * len(shape)
    while math.prod(lengths := [-(-n // step) for n, step in zip(shape, steps, strict=True)]) > most:
        steps[lengths.index(max(lengths))] *= 2
    return steps

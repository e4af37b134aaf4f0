"""Memory: keeping that of NumPy's temporaries from one eager step to the next, and laying arrays out."""

import ctypes
import functools
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

# NumPy's loops are quick only along long runs of memory. Rows of pixels are short, and a stride breaks them up. So from
# this many images on, the kernels of convolutions put the batch axis innermost, and elementwise ops keep it there.
SMALLEST_INNER_BATCH = 8
MOST_BYTES_KEPT = 128 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@functools.cache
def keep_freed_memory() -> None:
    """glibc hands freed memory back to the system, and fetching it again page by page takes longer than a batch's
    arithmetic. So have it keep some for the next step, unless the user has set that limit.
    """
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt and "MALLOC_TRIM_THRESHOLD_" not in os.environ:
        mallopt(_M_TRIM_THRESHOLD, MOST_BYTES_KEPT)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows. A larger array is always handed back


def memory_order(x: Any) -> tuple[int, ...]:
    """The axes of an array, from the outermost in memory to the innermost."""
    return tuple(sorted(range(x.ndim), key=tuple(map(abs, x.strides)).__getitem__, reverse=True))


def laid_out(x: Any, order: Sequence[int]) -> Any:
    """A copy of `x` whose axes lie in memory in this order."""
    moved = x.transpose(order)
    copy_rows(copy := np.empty(moved.shape, x.dtype), moved)
    return copy.transpose(sorted(range(x.ndim), key=order.__getitem__))


def copy_rows(target: Any, source: Any) -> None:
    """`target[...] = source`, for equal shapes and dtypes. NumPy starts a loop for each row, unless it is one item."""
    if source.size > 4096 and target.strides[-1] == source.strides[-1] == source.itemsize:
        while source.ndim > 1 and target.strides[-2] == source.strides[-2] == source.shape[-1] * source.itemsize:
            target, source = target.reshape(*target.shape[:-2], -1), source.reshape(*source.shape[:-2], -1)
        row = np.dtype((np.void, source.shape[-1] * source.itemsize))
        target, source = target.view(row), source.view(row)
    target[...] = source

"""Memory: keeping that of NumPy's temporaries from one eager step to the next, and copying short rows quickly."""

import functools
from typing import Any

import numpy as np


@functools.cache
def keep_freed_memory() -> None:
    """glibc hands freed memory back to the system, and fetching it again page by page takes longer than a batch's
    arithmetic. It holds on to twice the largest block that it has freed, so free a large one. Its pages are never used.
    """
    np.empty(30 << 20, np.uint8)


def copy_rows(target: Any, source: Any) -> None:
    """`target[...] = source`, for equal shapes and dtypes. NumPy starts a loop for each row, unless it is one item."""
    if source.size > 4096 and target.strides[-1] == source.strides[-1] == source.itemsize:
        row = np.dtype((np.void, source.shape[-1] * source.itemsize))
        target, source = target.view(row), source.view(row)
    target[...] = source

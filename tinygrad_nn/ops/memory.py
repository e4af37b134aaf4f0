"""Keeping the memory of NumPy's temporaries from one eager step to the next."""

import functools

import numpy as np


@functools.cache
def keep_freed_memory() -> None:
    """glibc hands freed memory back to the system, and fetching it again page by page takes longer than a batch's
    arithmetic. It holds on to twice the largest block that it has freed, so free a large one. Its pages are never used.
    """
    np.empty(30 << 20, np.uint8)

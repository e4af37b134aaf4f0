"""Working memory. An arena belongs to no plan: a run borrows one, and replaces it if it is too small."""

from __future__ import annotations

import numpy as np

from tinygrad_nn.compiler.native.alignment import aligned_empty

LARGEST_IDLE_ARENA = 1 << 29


class Arena:
    def __init__(self, size: int) -> None:
        self.memory = aligned_empty((size,), np.dtype(np.uint8))
        self.address, self.size = self.memory.ctypes.data, size


_idle: list[Arena] = []
free_idle_arenas = _idle.clear  # for when a large plan is dropped. The next run makes one of the size that it needs


def borrow(size: int) -> Arena:
    """An arena of at least `size` bytes, which no other run is using."""
    try:
        if (arena := _idle.pop()).size >= size:
            return arena
    except IndexError:
        pass
    return Arena(size)


def give_back(arena: Arena) -> None:
    if arena.size <= LARGEST_IDLE_ARENA:
        _idle.append(arena)

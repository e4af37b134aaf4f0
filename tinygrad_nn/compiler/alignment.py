"""Arrays that start on a cache line. With NumPy's, up to every second vector that a kernel loads straddles two."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tinygrad_nn.compiler.native.alignment import LINE, aligned_empty
from tinygrad_nn.engine import Node
from tinygrad_nn.engine.node import Leaf
from tinygrad_nn.ops import Array

MOST_BYTES_TO_MOVE = 32 << 20


def aligned(array: Array) -> Array:
    """The array, or a copy of it that is worth making once for many runs."""
    if type(array) is not np.ndarray or not LINE <= array.nbytes <= MOST_BYTES_TO_MOVE:
        return array
    if array.flags.c_contiguous and array.ctypes.data % LINE == 0:
        return array
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def align(nodes: Iterable[Node], states: Iterable[list[Array]], cleared: Iterable[Leaf]) -> None:
    """Move all that a repeated call reads or overwrites, now that it looks set to stay."""
    for node in nodes:
        node.value = aligned(node.value)
    for state in states:
        state[:] = map(aligned, state)
    for leaf in cleared:
        if leaf.lent is None:
            leaf.adjoint = aligned(leaf.adjoint)

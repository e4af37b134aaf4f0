"""Which arrays native code may write to: only those that it has allocated, and that nothing else holds."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinygrad_nn.compiler.frontend.script import Script
from tinygrad_nn.compiler.native.alignment import LINE, Room, aligned_empty
from tinygrad_nn.engine import Node
from tinygrad_nn.engine.refcounts import UNSHARED, references
from tinygrad_nn.ops import Array, Shape

FEWEST_BYTES_TO_ALIGN = 16 << 10  # for an array that is used once; aligning takes a few microseconds
MOST_BYTES_TO_MOVE = 32 << 20


def empty(shape: Shape, dtype: np.dtype[Any]) -> Array:
    is_small = math.prod(shape) * dtype.itemsize < FEWEST_BYTES_TO_ALIGN
    return np.empty(shape, dtype) if is_small else aligned_empty(shape, dtype)


def is_worth_aligning_once(batch: Array) -> bool:
    """Unless each row fills whole cache lines, most rows would start off one anyway."""
    return batch.nbytes >= FEWEST_BYTES_TO_ALIGN and batch.nbytes // len(batch) % LINE == 0


def aligned_copy(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def aligned(array: Array) -> Array:
    """The array, or a copy of it that is worth making once for many runs."""
    is_worth_it = (
        type(array) is np.ndarray and type(array.base) is not Room and LINE <= array.nbytes <= MOST_BYTES_TO_MOVE
    )
    return aligned_copy(array) if is_worth_it else array


def align(script: Script, nodes: list[Any]) -> None:
    """Move the data sets, weights and optimizer states that a run reads to where native code reads them fastest."""
    for slot, given in script.inputs.items():
        if given.leaf is not None:
            nodes[slot].value = aligned(nodes[slot].value)
    for slot in script.states:
        nodes[slot].state[:] = map(aligned, nodes[slot].state)


def twin(node: Node) -> Node:
    """A node that takes the place of one that others hold, and whose value can therefore be replaced."""
    new = Node(node.value, node.requires_grad, leaf=node.leaf)
    new.name = node.name
    return new


def writable_twin(node: Node) -> Node:
    """A twin with an array of its own."""
    new, array = twin(node), node.value
    if type(array.base) is Room and array.nbytes < FEWEST_BYTES_TO_ALIGN:  # it may need copying on every step
        new.value = np.ndarray(array.shape, array.dtype, Room(array.nbytes, np.uint8))
        new.value[...] = array
    else:
        new.value = aligned_copy(array)
    return new


class Spares:
    """Arrays that one run fills, and that a later run fills again if their holders have let them go."""

    def __init__(self, specs: list[tuple[Shape, np.dtype[Any]]]) -> None:
        self.arrays: list[Array] = [None] * len(specs)  # None counts as held
        self._earlier, self._specs = self.arrays.copy(), specs

    def replace(self, at: int) -> Array:
        """Another array for one that is in use. A caller often holds one result while asking for the next."""
        other, self._earlier[at] = [self._earlier[at]], self.arrays[at]
        if self.arrays[at] is None:
            other[0] = aligned_empty(*self._specs[at])
        elif references(other[0]) != UNSHARED:
            other[0] = empty(*self._specs[at])
        self.arrays[at] = other[0]
        return other[0]

    def release(self) -> None:
        self.arrays[:] = self._earlier[:] = [None] * len(self.arrays)

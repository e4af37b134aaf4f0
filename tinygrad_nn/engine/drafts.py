"""What a Value points to while no one node says all about it, as when the user may be writing to its `.data`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.engine.mode import interpreting, recording
from tinygrad_nn.engine.node import Node
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.numpy_api.subscripts import plain_ranges, with_item

SMALLEST_ROWS = 256  # elements; below this, copying the whole array on each write costs nothing


class Draft:
    """What `value._node` holds in the place of a Node: a `Loan`, a `View`, `Rows`, or a step that has been put off.

    A draft is false and a node is true. So `value._node or value.node` means "the node if that is what it holds, and
    otherwise whatever its draft resolves to". It is what `value.node` gives, but the usual case costs no call.
    """

    __slots__ = ()
    node: Node

    def __bool__(self) -> bool:
        return False

    def peek(self, value: Any) -> Node:
        """A node with the shape, dtype and leaf of `value`, though perhaps not its numbers."""
        return self.node

    def resolve(self, value: Any) -> Node:
        """The node that `value` has now. A draft that is no longer needed points `value` at it."""
        raise NotImplementedError

    def track_copy(self, value: Any, array: Array) -> bool:
        """Another thread has been given `array` as the data of `value`. Says whether a write to it will land."""
        return False

    def end(self) -> None:
        """Its Value has been pointed at something else."""


class Rows(Draft):
    """Rows that were assigned one at a time, as in `y[i + 1] = f(y[i])`. A node of the whole array for each
    assignment would make such a loop quadratic in time and memory.
    """

    def __init__(self, before: Any, axis: int) -> None:
        self.before, self.axis, self.node = before, axis, before.node
        self.rows: dict[int, Any] = {}

    @classmethod
    def starting(cls, before: Any, index: Any) -> Rows | None:
        """A draft for writes like that to `index`, if it picks a row of a large Value."""
        ranges = plain_ranges(index, before.shape) if before.size >= SMALLEST_ROWS else None
        axes = [axis for axis, picked in enumerate(ranges or ()) if type(picked) is int]
        return cls(before, max(axes, key=before.shape.__getitem__)) if axes else None

    def locate(self, index: Any) -> tuple[int, tuple[Any, ...]] | None:
        """The row that `index` lies in and the index within it, if it lies in one."""
        ranges: Any = plain_ranges(index, self.before.shape)
        if ranges is None or type(ranges[self.axis]) is not int:
            return None
        items = index if type(index) is tuple else (index,)
        return ranges[self.axis], items[: self.axis] + items[self.axis + 1 :]

    def get(self, row: int, within: tuple[Any, ...]) -> Any:
        whole = self.rows[row] if row in self.rows else self.before[(slice(None),) * self.axis + (row,)]
        return whole[within] if within else whole

    def set(self, row: int, within: tuple[Any, ...], new: Array) -> None:
        shape = self.before.shape[: self.axis] + self.before.shape[self.axis + 1 :]
        self.rows[row] = with_item(self.get(row, ()) if within else np.empty(shape, new.dtype), within, new)
        self.node = Node(self.node.value, True)  # a new stand-in, by which views notice the write

    def resolve(self, value: Any) -> Node:
        index = (slice(None),) * self.axis + (np.array(list(self.rows)),)
        with interpreting(None), recording(True):
            node = with_item(self.before, index, np.stack(list(self.rows.values()), self.axis)).node
        node.name, value._node = self.node.name, node
        return node

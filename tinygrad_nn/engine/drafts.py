"""Changes to a Value that its node does not show yet. They are folded into a new node when the node is next needed.

While a Value has a draft its `_node` is None, so the quick paths pay nothing for any of this.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tinygrad_nn import engine
from tinygrad_nn.engine.mode import interpreting, recording
from tinygrad_nn.engine.node import Node
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.numpy_api.subscripts import plain_ranges, with_item

SMALLEST_ROWS = 256  # elements; below this, copying the whole array on each write costs nothing


class Loan:
    """The copy that `.data` has handed out, to which the user may write at any time."""

    def __init__(self, node: Node, array: Array) -> None:
        self.node, self.array = node, array

    def settle(self) -> bool:
        """Bring `node` up to date, and tell whether the draft is done with."""
        if self.array.tobytes() != self.node.value.tobytes():
            self.node = engine.writing.edited(self.node, self.array)
        return sys.getrefcount(self.array) <= 2  # ours and the argument


class Rows:
    """Rows that were assigned one at a time, as in `y[i + 1] = f(y[i])`. A node of the whole array for each
    assignment would make such a loop quadratic in time and memory.
    """

    def __init__(self, node: Node, axis: int) -> None:
        self.before, self.axis = engine.Value.of(node), axis
        self.rows: dict[int, Any] = {}
        self.node = node  # until `settle`, it stands in for the real one

    @classmethod
    def starting(cls, node: Node, index: Any) -> Rows | None:
        """A draft for writes like that to `index`, if it picks a row of a large array."""
        shape = node.value.shape
        ranges = plain_ranges(index, shape) if node.value.size >= SMALLEST_ROWS else None
        axes = [axis for axis, picked in enumerate(ranges or ()) if type(picked) is int]
        return cls(node, max(axes, key=shape.__getitem__)) if axes else None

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
        self.node = Node(self.node.value, True)

    def settle(self) -> bool:
        index = (slice(None),) * self.axis + (np.array(list(self.rows)),)
        with interpreting(None), recording(True):
            node = with_item(self.before, index, np.stack(list(self.rows.values()), self.axis)).node
        node.name, self.node = self.node.name, node
        return True

"""Slices, transposes and reshapes. NumPy's share memory with their base; ours share nothing, and act as if they did."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine.drafts import Rows
from tinygrad_nn.engine.mode import recording, thread
from tinygrad_nn.engine.node import Node, for_user
from tinygrad_nn.engine.value import Value
from tinygrad_nn.engine.writing import edited, write
from tinygrad_nn.ops import Op, Params
from tinygrad_nn.ops.indexing import as_index
from tinygrad_nn.ops.numpy_api.subscripts import with_item


class View(Value):
    """Reading it takes it from its `base` afresh if that has changed, and writing to it writes to the base."""

    __slots__ = ("_latest", "_seen", "_steps", "_was_recording", "base")

    def __init__(self, node: Node, source: Any, op: Op, params: Params) -> None:
        self._node = self._draft = None  # so that every read goes through `node`
        is_chained = type(source) is View
        self.base: Value = source.base if is_chained else source
        self._steps: Any = (source._steps if is_chained else None, op, params)
        self._latest, self._seen = node, self.base._peek()
        self._was_recording: bool = thread.mode.recording and (not is_chained or source._was_recording)

    def _taken_from(self, whole: Any) -> Any:
        steps, link = [], self._steps
        while link:
            link, op, params = link
            steps.append((op, params))
        for op, params in reversed(steps):
            whole = whole[as_index(params["ranges"])] if op is ops.slice else op(whole, **params)
        return whole

    def _is_shared(self) -> bool:
        """False if NumPy would have had to copy, as it does to reshape a transpose."""
        whole = np.empty(self.base.shape, bool)
        return self._steps is not None and np.may_share_memory(self._taken_from(whole), whole)

    @property
    def node(self) -> Node:
        base = self.base
        current = base._peek() if base._node is None and type(base._draft) is Rows else base.node
        if current is not self._seen:
            with recording(self._was_recording):
                self._latest = self._taken_from(base).node if self._is_shared() else self._latest
            self._seen = base._peek()
        return self._latest

    def write_through(self, index: Any, new: Value) -> bool:
        """Write to the base, unless this is no view of it."""
        if not self._is_shared():
            return False
        earlier, op, params = self._steps
        if earlier is None and op is ops.slice:
            write(self.base, as_index(params["ranges"]), with_item(self, index, new))
            return True
        positions = self._taken_from(np.arange(self.base.size).reshape(self.base.shape))
        if not positions.flags.writeable:
            raise ValueError("A broadcast Value is read-only, as in NumPy. Write to a .copy() of it.")
        picked = positions[index.data if isinstance(index, Value) else index]
        write(self.base, np.unravel_index(picked, self.base.shape) if self.base.ndim else None, new)
        return True

    def _peek(self) -> Node:
        return self._latest

    def _rebind(self, node: Node) -> None:
        self.base, self._steps = Value.of(node), None  # it is its own array from here on
        self._latest = self._seen = node

    @property
    def data(self) -> Any:
        if not self.shape:
            return self.item()
        base = self.base._peek()
        if base.leaf is None and base.value.shape and self._is_shared():
            return self._taken_from(self.base.data)
        data = for_user(self._array())  # lending the whole of a large data set for one batch would cost too much
        data.flags.writeable = base.leaf is None  # a write would not reach the base: index the base's .data instead
        return data

    @data.setter
    def data(self, data: Any) -> None:
        with recording(False):
            write(self, ..., Value.of(edited(self.node, data)))

"""Slices, transposes and reshapes. NumPy's share memory with their base; ours share nothing, and act as if they did."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine.drafts import Draft, Rows
from tinygrad_nn.engine.mode import recording, thread
from tinygrad_nn.engine.node import Node, Pending, for_user, history
from tinygrad_nn.engine.writing import Value, write
from tinygrad_nn.ops import Array, Op, Operand, Params
from tinygrad_nn.ops.indexing import as_index
from tinygrad_nn.ops.numpy_api.subscripts import with_item

_PARTS = (ops.real, ops.imag)  # views that move no element, so each stays a link of its own


class View(Draft):
    """Reading it takes it from its `base` afresh if that has changed, and writing to it writes to the base."""

    __slots__ = ("base", "node", "seen", "shares", "steps", "was_recording")

    def __init__(self, node: Node, base: Value, steps: Any, was_recording: bool) -> None:
        """`steps` lead from the base to `node`: `(the earlier steps or None, an op, its settings)`."""
        self.node, self.base, self.steps, self.was_recording = node, base, steps, was_recording
        self.seen: Node = base._node or base._peek()
        self.shares: bool | None = None  # whether NumPy would have made a view, once that has been asked

    def taken_from(self, whole: Any) -> Any:
        """The same part of another array, or Value, of the base's shape."""
        steps, link = [], self.steps
        while link:
            link, op, params = link
            steps.append((op, params))
        for op, params in reversed(steps):
            whole = whole[as_index(params["ranges"])] if op is ops.slice else op(whole, **params)
        return whole

    def is_shared(self) -> bool:
        """False if NumPy would have had to copy, as it does to reshape a transpose."""
        if self.shares is None:
            link = self.steps
            while link and link[1] not in (ops.reshape, np.ravel):
                link = link[0]
            self.shares = not link or np.may_share_memory(self.taken_from(whole := _layout(self.seen)), whole)
        return bool(self.shares)

    def resolve(self, value: Value) -> Node:
        base = self.base
        if (base._peek() if type(base._node) is Rows else base.node) is not self.seen:
            if self.is_shared():
                with recording(self.was_recording):
                    self.node = self.taken_from(base).node
            self.seen = base._peek()
        return self.node

    def write_through(self, value: Value, index: Any, new: Value) -> bool:
        """Write to the base, unless `value` is no view of it."""
        if not self.is_shared():
            return False
        earlier, op, params = self.steps
        if op in _PARTS:
            parts = [with_item(value, index, new) if part is op else part(self.base) for part in _PARTS]
            write(self.base, ..., ops.as_complex(*parts))
            return True
        if earlier is None and op is ops.slice:
            write(self.base, as_index(params["ranges"]), with_item(value, index, new))
            return True
        positions = self.taken_from(np.arange(self.base.size).reshape(self.base.shape))
        if not positions.flags.writeable:
            raise ValueError("A broadcast Value is read-only, as in NumPy. Write to a .copy() of it.")
        picked = positions[index.data if isinstance(index, Operand) else index]  # type: ignore[attr-defined]
        write(self.base, np.unravel_index(picked, self.base.shape) if self.base.ndim else None, new)
        return True

    def lend_data(self, value: Value) -> Any:
        if not value.shape:
            return value.item()
        base = self.base._peek()
        if base.leaf is None and base.value.shape and self.is_shared():
            data = self.taken_from(self.base.data)
            if np.may_share_memory(data, self.base.data):
                return data
        data = for_user(value._array())  # lending the whole of a large data set for one batch would cost too much
        data.flags.writeable = not self.is_shared()  # a write would not reach the base: index the base's .data instead
        return data


def view_of(source: Value, node: Node, op: Op, params: Params) -> View:
    """The draft for `node`, which `op` took from `source`."""
    earlier = source._node
    if type(earlier) is View and earlier.shares is not False and op not in _PARTS and earlier.steps[1] not in _PARTS:
        return View(node, earlier.base, (earlier.steps, op, params), thread.mode.recording and earlier.was_recording)
    return View(node, source, (None, op, params), thread.mode.recording)


def _layout(node: Node) -> Array:
    """A dummy array whose axes lie in memory in the order in which NumPy would have laid out those of `node`.

    A pending node has no array to ask, so its ops are run on dummies, starting from the nearest known layouts.
    """
    dummies: dict[Node, Array] = {}
    for each in history([node], _inherits_layout):
        op: Any = each.op
        sources = [dummies[source] if source in dummies else _dummy(source) for source in each.inputs]
        # All elementwise ops lay out their results alike, so these two stand for any. `~` makes a new array.
        dummies[each] = op.kernel(*sources, **each.params) if op.is_view else ~reduce(np.logical_or, sources)
    return dummies[node] if node in dummies else _dummy(node)


def _inherits_layout(node: Any) -> bool:
    """Whether the node is pending, and its layout follows from those of its inputs."""
    if not (isinstance(node.value, Pending) and node.inputs and len(node.value.shape) > 1):
        return False
    return node.op.is_view or (node.op.family == "elementwise" and node.op is not ops.copy)


def _dummy(node: Node) -> Array:
    """Laid out like the node's array. A copy, and a node that has no array, are in C order."""
    if type(node.value) is np.ndarray and node.op is not ops.copy:
        return np.empty_like(node.value, bool)
    return np.empty(node.value.shape, bool)

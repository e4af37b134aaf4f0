"""Writing to a Value. No array is ever changed: each write makes a new node and points the handle at it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine.arrays import own_array
from tinygrad_nn.engine.mode import flush, recording, thread
from tinygrad_nn.engine.node import Leaf, Node, Pending, for_user
from tinygrad_nn.engine.value import Value, as_nodes, check_dtype
from tinygrad_nn.ops import Op, Params
from tinygrad_nn.ops.numpy_api.subscripts import with_item


def edited(old: Node, data: Any) -> Node:
    """A node with new numbers that takes the place of `old`: a leaf stays that leaf, and a graph stays connected."""
    (new,) = as_nodes([data])
    shape, dtype = old.value.shape, old.value.dtype
    if new.value.shape != shape:
        raise ValueError(
            f"Can't put data of shape {new.value.shape} into a Value of shape {shape}. Reshape the data, "
            "or use value.data[...] = data to broadcast it."
        )
    _check_cast(new.value.dtype, dtype)
    is_ready = not isinstance(new.value, Pending) and not (isinstance(data, Value) and thread.mode.interpreter)
    if is_ready and (old.leaf or not old.requires_grad):
        node = Node(new.value.astype(dtype, copy=False), old.requires_grad, leaf=old.leaf)
    else:
        source = data if isinstance(data, Value) else Value.of(new)
        node = assigned(source.detach().astype(dtype, copy=False), Value.of(old))
    node.name = old.name
    return node


def assigned(new: Value, old: Value) -> Node:
    with recording(True):
        node = ops.assign(new, old).node
    node.leaf = old.node.leaf
    if node.leaf and not isinstance(node.value, Pending):
        node.op, node.inputs = None, ()
    return node


def _check_cast(source: np.dtype[Any], target: np.dtype[Any]) -> None:
    if source.kind == "f" and target.kind != "f":
        raise TypeError(f"Writing {source} numbers to a Value of dtype {target} would round them. Make it a float.")


def write(target: Value, index: Any, new: Any) -> None:
    """`target[index] = new`."""
    if isinstance(target, View) and (positions := target.positions()) is not None:
        base = target.base
        return write(base, np.unravel_index(positions[index], base.shape) if base.ndim else None, new)
    node, is_recording = target.node, thread.mode.recording
    if is_recording and (target.is_parameter or (node.leaf and node.requires_grad)):
        raise RuntimeError(
            "Writing to a parameter, or to a leaf that needs a gradient, would lose track of that gradient. "
            "To update it, write under `with tn.no_grad():` or to its .data. To compute with it, write to a .copy()."
        )
    new = new if isinstance(new, Value) else Value.of(as_nodes([target, new])[1])
    if new.requires_grad:
        _check_cast(new.dtype, target.dtype)
    result = with_item(target, index, new.astype(target.dtype, copy=False))
    target._rebind(result.node if result.requires_grad and is_recording else edited(node, result))


def in_place(target: Value, result: Value) -> Value:
    """`target += ...` and its kin, where `result` is what `target + ...` gave."""
    node = target._node or target.node
    if not node.value.shape and not target.is_parameter and (thread.mode.recording or not node.leaf):
        return result  # a scalar rebinds, as a float does
    _check_cast(result.dtype, target.dtype)
    write(target, ..., result)
    return target


def set_gradient(node: Node, gradient: Any) -> None:
    flush()
    if node.leaf and gradient is node.leaf.lent:  # `v.grad *= 2` has already written to the lent array
        node.leaf.adjoint = gradient
        return
    array = own_array(gradient.data if isinstance(gradient, Value) else gradient).astype(node.value.dtype)
    if array.ndim and array.shape != node.value.shape:
        raise ValueError(f"A gradient of shape {array.shape} does not fit a Value of shape {node.value.shape}.")
    array = np.full(node.value.shape, array)[()]
    if node.leaf:
        node.leaf.set_gradient(array)
    else:
        node.adjoint = array


def watch(value: Value) -> Value:
    """A copy that needs a gradient whether or not `value` does. Transforms differentiate with respect to these."""
    node = ops.copy(value).node
    node.requires_grad = True
    return Value.of(node)


def node_from_values(source: Value, requires_grad: bool, dtype: Any, must_be_leaf: bool) -> Node:
    """What `Value(source)` points to: the graph of `source` if it has one to keep, and otherwise a new leaf."""
    if dtype is not None or (requires_grad and source.dtype.kind != "f"):
        source = source.astype(np.dtype(dtype))
    check_dtype(source.dtype, requires_grad)
    interpreter = thread.mode.interpreter
    if not must_be_leaf and not requires_grad:
        return source.detach().node
    if not must_be_leaf and (source._would_lose_gradient() or (interpreter and interpreter.stands_for_array(source))):
        return watch(source).node
    return Node(source._array(), requires_grad, leaf=Leaf())


class View(Value):
    """A slice, transpose or reshape of another Value. As in NumPy, a write to either shows in both."""

    __slots__ = ("_latest", "_seen", "_steps", "_was_recording", "base")

    def __init__(self, node: Node, source: Value, op: Op, params: Params) -> None:
        self._node = self._loan = None  # so that every read goes through `node`
        is_chained = isinstance(source, View)
        self.base: Value = source.base if is_chained else source  # type: ignore[attr-defined]
        self._steps: Any = (source._steps if is_chained else None, op, params)  # type: ignore[attr-defined]
        self._latest, self._seen = node, self.base._peek()
        self._was_recording = thread.mode.recording and (not is_chained or source._was_recording)  # type: ignore[attr-defined]

    def _taken_from(self, whole: Any) -> Any:
        steps, link = [], self._steps
        while link:
            link, op, params = link
            steps.append((op, params))
        for op, params in reversed(steps):
            whole = op(whole, **params)
        return whole

    def positions(self) -> Any:
        """Where each element lies in the base, or None if NumPy would have had to copy."""
        everywhere = np.arange(self.base.size)
        positions = self._taken_from(everywhere.reshape(self.base.shape))
        if not positions.flags.writeable:
            raise ValueError("A broadcast Value is read-only, as in NumPy. Write to a .copy() of it.")
        return positions if np.may_share_memory(positions, everywhere) else None

    @property
    def node(self) -> Node:
        if (current := self.base.node) is not self._seen:
            is_copy = self._steps is None or not self._is_shared()
            with recording(self._was_recording):
                self._latest, self._seen = self._latest if is_copy else self._taken_from(self.base).node, current
        return self._latest

    def _is_shared(self) -> bool:
        whole = np.empty(self.base.shape, bool)
        return np.may_share_memory(self._taken_from(whole), whole)

    def _peek(self) -> Node:
        return self._latest

    def _rebind(self, node: Node) -> None:
        self.base, self._steps = Value.of(node), None  # it is its own array from here on
        self._latest = self._seen = node

    @property
    def data(self) -> Any:
        if self.base._peek().leaf is None:
            return self._taken_from(self.base.data)
        data = for_user(self._array())  # lending the whole of a large data set for one batch would cost too much
        data.flags.writeable = False
        return data

    @data.setter
    def data(self, data: Any) -> None:
        with recording(False):
            write(self, ..., Value.of(edited(self.node, data)))

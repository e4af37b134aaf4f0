"""Writing to a Value. No array is ever changed: each write makes a new node and points the handle at it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn import engine, ops
from tinygrad_nn.engine.arrays import own_array
from tinygrad_nn.engine.drafts import Rows
from tinygrad_nn.engine.mode import flush, recording, thread
from tinygrad_nn.engine.node import Leaf, Node, Pending
from tinygrad_nn.engine.value import Value, as_nodes, check_dtype, wrap
from tinygrad_nn.ops.numpy_api.subscripts import get_item, plain_ranges, with_item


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
    new = new if isinstance(new, Value) else Value.of(as_nodes([Value.of(target._peek()), new])[1])
    if new.requires_grad:
        _check_cast(new.dtype, target.dtype)
    new = new.astype(target.dtype, copy=False)
    if isinstance(target, engine.views.View) and target.write_through(index, new):
        return
    mode, node = thread.mode, target._peek()
    if mode.recording and (target.is_parameter or (node.leaf and node.requires_grad)):
        raise RuntimeError(
            "Writing to a parameter, or to a leaf that needs a gradient, would lose track of that gradient. "
            "To update it, write under `with tn.no_grad():` or to its .data. To compute with it, write to a .copy()."
        )
    keeps_graph = mode.recording and (node.requires_grad or new.requires_grad)
    if not (keeps_graph and type(target) is Value and mode.interpreter is None and _write_row(target, index, new)):
        result = with_item(target, index, new)
        target._rebind(result.node if keeps_graph else edited(target.node, result))


def _write_row(target: Value, index: Any, new: Value) -> bool:
    rows = None if target._node else target._draft
    if type(rows) is not Rows or rows.locate(index) is None:
        rows = Rows.starting(target.node, index)
    if rows is None or (place := rows.locate(index)) is None:
        return False
    rows.set(*place, new)
    target._draft, target._node = rows, None
    return True


def read_row(source: Value, rows: Rows, index: Any) -> Value:
    """`source[index]`, without settling its draft if that can be helped."""
    if (place := rows.locate(index)) is None:
        return get_item(source, index)
    params = {"ranges": plain_ranges(index, source.shape)}
    return wrap(rows.get(*place).copy().node, ops.slice, [source], params)


def in_place(target: Value, result: Value) -> Value:
    """`target += ...` and its kin, where `result` is what `target + ...` gave."""
    node = (target.base if isinstance(target, engine.views.View) and not target.shape else target)._peek()
    if not node.value.shape and not target.is_parameter and (thread.mode.recording or not node.leaf):
        return result  # a scalar rebinds, as a float does, unless it is a view into an array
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


@ops.Op.elementwise(lambda x: x, symbol="copy")
def watched(y: Any, x: Any) -> Any:
    return 1


def watch(value: Value) -> Value:
    """A copy that needs a gradient whether or not `value` does. Transforms differentiate with respect to these."""
    node = watched(value).node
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

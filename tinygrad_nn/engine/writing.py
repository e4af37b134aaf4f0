"""Writing to a Value. No array is ever changed: each write makes a new node and points the handle at it."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine.arrays import as_nodes, check_cast, own_array
from tinygrad_nn.engine.backlog import backlogs, foreseen, make_way
from tinygrad_nn.engine.drafts import Draft, Rows
from tinygrad_nn.engine.mode import HAS_GIL, flush, lends_from_leaf, recording, thread
from tinygrad_nn.engine.node import Leaf, Node, Pending, for_user
from tinygrad_nn.engine.refcounts import UNSHARED, references
from tinygrad_nn.ops import Array, Operand
from tinygrad_nn.ops.numpy_api.subscripts import with_item

Value = Any  # the class is built on these functions, which make further handles with its `_handle`


class Loan(Draft):
    """The copy that `.data` has handed out, to which the user may write at any time."""

    def __init__(self, node: Node) -> None:
        self.node, self.original = node, node.computed()
        self.array = for_user(self.original)

    def resolve(self, value: Value) -> Node:
        if self.array.tobytes() != self.original.tobytes():
            self.node, self.original = edited(value, self.node, self.array), self.array.copy()
        if HAS_GIL and references(self.array) <= UNSHARED and value._node is self:  # or it might undo a step
            value._node = self.node
        return self.node

    def end(self) -> None:
        """A write would no longer reach the Value, so it raises. One through an earlier view can only be noticed."""
        self.array.flags.writeable = False
        if self.node.leaf and references(self.array) > UNSHARED:
            self.node.leaf.ended_loan = [self.array, zlib.crc32(self.array)]


def check_ended_loan(leaf: Leaf) -> None:
    ended, leaf.ended_loan = leaf.ended_loan, None
    if ended and zlib.crc32(ended[0]) != ended[1]:
        raise ValueError(
            "A view of this Value's earlier .data was written to after the Value had been stepped or assigned to, so "
            "the write did not reach it. Ask for .data again before writing, or take a .copy() to keep for yourself."
        )
    if ended and references(ended[0]) > UNSHARED:
        leaf.ended_loan = ended


@lends_from_leaf
def lend_data(value: Value) -> Any:
    """What `value.data` gives."""
    if type(loan := value._node) is Loan:
        flush()
        return loan.array if value._node is loan else value.data
    flush(node := value.node)
    if node.leaf and node.leaf.ended_loan:
        check_ended_loan(node.leaf)
    loan = Loan(node)
    if node.value.shape:
        if value._node is node:
            value._node = loan
        elif (draft := value._node) or not draft.track_copy(value, loan.array):  # another thread is stepping it
            loan.array.flags.writeable = False
    return loan.array


@lends_from_leaf
def lend_gradient(node: Any) -> Array:
    """What `.grad` of an array leaf gives: a copy, which from then on is its gradient."""
    if (later := foreseen(node)) is not None:
        return later
    leaf = node.leaf
    while (lent := leaf.lent) is None:
        gradient = leaf.adjoint
        copy = np.zeros(node.value.shape, node.value.dtype) if gradient is None else for_user(gradient)
        if leaf.adjoint is gradient:  # unless another thread has changed it meanwhile
            leaf.adjoint, leaf.lent = None if gradient is None else copy, copy
    return lent


def set_gradient(node: Node, gradient: Any) -> None:
    flush()
    if backlogs:
        make_way([node])
    leaf = node.leaf
    if leaf and gradient is leaf.lent:  # `v.grad *= 2` has already written to the lent array
        return
    array = own_array(gradient.data if isinstance(gradient, Operand) else gradient)  # type: ignore[attr-defined]
    check_cast(array.dtype, np.result_type(node.value.dtype, np.float16))
    if array.ndim and array.shape != node.value.shape:
        raise ValueError(f"A gradient of shape {array.shape} does not fit a Value of shape {node.value.shape}.")
    array = np.full(node.value.shape, array, node.value.dtype)[()]
    if leaf is None:
        node.adjoint = array
    elif array.any() or leaf.gradient() is not None or (leaf.lent is None and array.ndim):
        leaf.set_gradient(array)  # but `v.grad = v.grad / 4` gives no gradient to a leaf that no pass has reached


def edited(value: Value, old: Node, data: Any) -> Node:
    """A node with new numbers that takes the place of `old`: a leaf stays that leaf, and a graph stays connected."""
    (new,) = as_nodes([data])
    shape, dtype, is_value = old.value.shape, old.value.dtype, isinstance(data, Operand)
    if new.value.shape != shape:
        raise ValueError(
            f"Can't put data of shape {new.value.shape} into a Value of shape {shape}. Reshape the data, "
            "or use value.data[...] = data to broadcast it."
        )
    check_cast(new.value.dtype, dtype)
    is_ready = not isinstance(new.value, Pending) and not (is_value and thread.mode.interpreter)
    if is_ready and (old.leaf or not old.requires_grad):
        node = Node(new.value.astype(dtype, copy=False), old.requires_grad, leaf=old.leaf)
    else:
        source = (data if is_value else value._handle(new)).detach().astype(dtype, copy=False)
        with recording(True):
            node = ops.assign(source, value._handle(old)).node
        node.leaf = old.leaf
        if node.leaf and not isinstance(node.value, Pending):
            node.op, node.inputs = None, ()
    node.name = old.name
    return node


def write(target: Value, index: Any, new: Any) -> None:
    """`target[index] = new`."""
    if not isinstance(new, Operand):
        new = target._handle(as_nodes([target._handle(target._peek()), new])[1])
    if new.requires_grad or new.dtype.kind == "c":
        check_cast(new.dtype, target.dtype)
    new = new.astype(target.dtype, copy=False)
    if (view := target._view) is not None and view.write_through(target, index, new):
        return
    mode, node = thread.mode, target._peek()
    if mode.recording and (target.is_parameter or (node.leaf and node.requires_grad)):
        raise RuntimeError(
            "Writing to a parameter, or to a leaf that needs a gradient, would lose track of that gradient. "
            "To update it, write under `with tn.no_grad():` or to its .data. To compute with it, write to a .copy()."
        )
    keeps_graph = mode.recording and (node.requires_grad or new.requires_grad)
    if not (keeps_graph and view is None and mode.interpreter is None and _write_row(target, index, new)):
        result = with_item(target, index, new)
        target._rebind(result.node if keeps_graph else edited(target, target.node, result))


def _write_row(target: Value, index: Any, new: Value) -> bool:
    rows = target._node
    if type(rows) is not Rows or rows.locate(index) is None:
        rows = Rows.starting(target._handle(target.node), index)
    if rows is None or (place := rows.locate(index)) is None:
        return False
    rows.set(*place, new)
    if target._node is not rows:
        target._rebind(rows)
    return True


def in_place(target: Value, result: Value) -> Value:
    """`target += ...` and its kin, where `result` is what `target + ...` gave."""
    node = (target._view.base if not target.shape and target._view is not None else target)._peek()
    if not node.value.shape and not target.is_parameter and (thread.mode.recording or not node.leaf):
        return result  # a scalar rebinds, as a float does, unless it is a view into an array
    check_cast(result.dtype, target.dtype)
    write(target, ..., result)
    return target


@ops.Op.elementwise(lambda x: x, symbol="copy")
def watched(y: Any, x: Any) -> Any:
    return 1


def watch(value: Value) -> Value:
    """A copy that needs a gradient whether or not `value` does. Transforms differentiate with respect to these."""
    node = watched(value).node
    node.requires_grad = True
    return value._handle(node)

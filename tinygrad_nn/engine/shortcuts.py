"""Quicker ways through `apply` and `pull_back` for the ops that make up nearly all of a large graph.

They give the same nodes and numbers, from the same kernels and rules. A first reading can skip this file.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from gc import is_tracked
from operator import attrgetter
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine.mode import Scope, thread
from tinygrad_nn.engine.node import NO_PARAMS, Node, next_order
from tinygrad_nn.engine.value import Value, apply
from tinygrad_nn.ops import Array, Op

_SIMPLEST = {ops.add, ops.subtract, ops.multiply}
_SMOOTH = {ops.tanh, ops.exp, ops.log, ops.sigmoid, ops.sin, ops.cos}
_READY = (np.float64, np.ndarray)  # the usual types of a node's value that is not Pending
_ONE = 1  # the slope of a sum, by which nothing needs multiplying
_PLAIN_FAMILIES = {"elementwise", "reduction", "reshaping", "contraction"}
_new, _DOUBLE = object.__new__, np.float64
_untrack = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyObject_GC_UnTrack", ctypes.pythonapi))


class Pair(Node):
    """A node with two inputs that needs a gradient. It holds them without a tuple, which is one object less."""

    __slots__ = ("left", "right")
    inputs: Any = property(attrgetter("left", "right"))

    def __init__(self, value: Array, op: Op, left: Node, right: Node, scope: Scope) -> None:
        self.value, self.op, self.scope = value, op, scope
        self.left, self.right = left, right
        self.requires_grad, self.params, self.order = True, NO_PARAMS, next_order()
        self.leaf = self.adjoint = self.name = None


def _hides(node: Node, depth: int = 6) -> bool:
    """Take `node` from the cycle collector if it can be on no cycle, as Python does with a tuple of numbers.

    Walking a large graph of scalars again and again would take as long as building and differentiating it.
    Only a module or a user's op can lead back to a node.
    """
    op = node.op
    if op is None or not is_tracked(node):
        return True
    if type(node) is not Node or node.scope or not (depth and op.is_built_in and op.family in _PLAIN_FAMILIES):
        return False
    if not (0 < len(node.inputs) <= 3 and all(_hides(source, depth - 1) for source in node.inputs)):
        return False
    _untrack(id(node.inputs))
    _untrack(id(node))
    return True


def _arithmetic(op: Op) -> Any:
    """The method for one of + - * /."""
    kernel = op.kernel

    def method(self: Value, other: Any) -> Value:
        a, mode = self._node, thread.mode
        if a and a.requires_grad and mode.recording and not mode.interpreter:
            b = other._node if isinstance(other, Value) else type(other) is float and Node(a.value.dtype.type(other))
            if b:
                try:
                    value = _new(Value)
                    node = value._node = Pair(result := kernel(a.value, b.value), op, a, b, mode.scope)
                except TypeError:  # an operand is still Pending
                    return apply(op, (self, other), NO_PARAMS)
                is_number = type(result) is _DOUBLE and mode.scope is None
                if (
                    is_number
                    and (a.op is None or not is_tracked(a) or _hides(a))
                    and (b.op is None or not is_tracked(b) or _hides(b))
                ):
                    _untrack(id(node))
                return value
        return apply(op, (self, other), NO_PARAMS)

    return method


def _function(op: Op) -> Any:
    """The method for a function of one operand."""
    kernel = op.kernel

    def method(self: Value) -> Value:
        a, mode = self._node, thread.mode
        if a and a.requires_grad and mode.recording and not mode.interpreter:
            value = _new(Value)
            value._node = Node(kernel(a.computed()), True, op, (a,), NO_PARAMS, mode.scope)
            return value
        return apply(op, (self,), NO_PARAMS)

    return method


def install() -> None:
    for name, op in {"add": ops.add, "sub": ops.subtract, "mul": ops.multiply, "truediv": ops.divide}.items():
        setattr(Value, f"__{name}__", _arithmetic(op))
    for op in (ops.exp, ops.log, ops.sqrt, ops.tanh, ops.relu):
        setattr(Value, op.name, _function(op))


def pull_simple(waiting: list[Any], gradients: dict[Node, Any], read: Callable[[Node], Array]) -> None:
    """Take nodes off the end of `waiting` while the chain rule is all they need: nothing to broadcast, cast or mark."""
    is_plain, double = read is Node.computed, np.float64
    while waiting:
        node = waiting.pop()
        if (g := gradients[node]) is None or (op := node.op) is None:
            continue
        if op in _SIMPLEST and (inputs := node.inputs):
            a, b = inputs
            x, z = a.value, b.value
            if not (is_plain and type(x) is type(z) and type(x) in _READY):
                x, z = read(a), read(b)
            if type(x) is double is type(z) or (x.shape == z.shape and x.dtype is z.dtype):
                by_a, by_b = op.rule(None, x, z)
                if a in gradients:
                    share = g if by_a is _ONE else g * by_a
                    gradients[a] = share if (so_far := gradients[a]) is None else so_far + share
                if b in gradients:
                    share = g if by_b is _ONE else g * by_b
                    gradients[b] = share if (so_far := gradients[b]) is None else so_far + share
                continue
        elif op in _SMOOTH and is_plain and node.inputs:
            (a,) = node.inputs
            if a in gradients and type(a.value) is type(node.value) in _READY:
                slope = op.rule(node.value, a.value)
                share = g * (slope[0] if type(slope) is tuple else slope)
                gradients[a] = share if (so_far := gradients[a]) is None else so_far + share
                continue
        elif is_plain and op.family == "composite" and hasattr(node.params, "pull"):  # it has saved what it needs
            for source, share in zip(node.inputs, node.params.pull(g), strict=True):
                if share is not None and source in gradients:
                    gradients[source] = share if (so_far := gradients[source]) is None else so_far + share
            continue
        waiting.append(node)
        return

"""The recorded graph. A node is one op's result and points to the nodes that it was made from.

What a node computed never changes, and nothing points forward, so a graph is freed as soon as it is dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import count
from operator import attrgetter
from typing import Any

import numpy as np

from tinygrad_nn.engine.mode import Scope, flush, interpreting, thread
from tinygrad_nn.ops import Array, Op, Params, Shape

NO_PARAMS: Params = {}
next_order = count().__next__


class Pending:
    """Stands where a node's array would be, until it has been computed."""

    __slots__ = ("dtype", "shape")
    __array_ufunc__ = None  # so arithmetic on it is a TypeError

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype


class Leaf:
    """What a user's own Value keeps when its data changes: its name and its gradient so far."""

    __slots__ = ("adjoint", "lent", "name")

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self.adjoint: Array | None = None  # None until a backward pass reaches the leaf
        self.lent: Array | None = None  # the array that `.grad` handed out, which the user may write to

    def gradient(self) -> Array | None:
        """The gradient that a pass or the user gave it, if any."""
        if self.adjoint is None and self.lent is not None and self.lent.any():
            self.adjoint = self.lent
        return self.adjoint

    def set_gradient(self, gradient: Array | None) -> None:
        self.adjoint, self.lent = gradient, None

    def add_gradient(self, gradient: Array | None) -> None:
        if gradient is not None:
            so_far = self.gradient()
            self.adjoint, self.lent = gradient if so_far is None else so_far + gradient, None


class Node:
    """One step of a computation: `op` (None at a leaf or a constant), `inputs`, `data`, `grad` and `label`."""

    __slots__ = ("adjoint", "inputs", "leaf", "name", "op", "order", "params", "requires_grad", "scope", "value")
    __slots__ += ("__weakref__",)  # type: ignore[assignment]

    def __init__(
        self,
        value: Any,
        requires_grad: bool = False,
        op: Op | None = None,
        inputs: tuple[Node, ...] = (),
        params: Params = NO_PARAMS,
        scope: Scope = None,
        leaf: Leaf | None = None,
    ) -> None:
        self.value = value  # an ndarray, a NumPy scalar if it has no axes, or Pending
        self.requires_grad = requires_grad
        self.op = op
        self.inputs = inputs
        self.params = params
        self.scope = scope
        self.leaf = leaf
        self.order = next_order()  # a node is always younger than its inputs
        self.adjoint: Array | None = None
        self.name: str | None = None

    @property
    def data(self) -> Any:
        """A copy of what was computed."""
        flush(self)
        return for_user(self.computed())

    @property
    def grad(self) -> Any:
        """A copy of the gradient: a leaf's so far, or that of the last pass. Zero before any pass."""
        flush()
        gradient = self.gradient()
        return for_user(np.zeros(self.value.shape, self.value.dtype) if gradient is None else gradient)

    @property
    def label(self) -> str | None:
        return (self.leaf or self).name

    def gradient(self) -> Array | None:
        """The gradient's own array, or None if no pass has reached the node."""
        if callable(self.adjoint):  # `jit` did not keep it, and left a way to recompute it
            self.adjoint()
        return self.leaf.gradient() if self.leaf else None if callable(self.adjoint) else self.adjoint

    def computed(self) -> Array:
        """The node's array. If it is still pending, or `jit` did not keep it, it is computed now."""
        if type(self.value) is not np.ndarray and isinstance(self.value, Pending):
            flush(self)
            with interpreting(None), np.errstate(all="ignore"):
                for node in history([self], lambda node: isinstance(node.value, Pending)):
                    op, arrays = node.op, [source.value for source in node.inputs]
                    if isinstance(node.value, Pending):  # the thread that recorded it may have caught up meanwhile
                        node.value = run(op, arrays, node.params)
        return self.value

    def __reduce__(self) -> tuple[Any, ...]:
        op = self.op if self.inputs else None
        recipe = (self.computed(), self.requires_grad, op, self.inputs, self.params, None, self.leaf)
        return Node, recipe, (None, {"adjoint": None if self.leaf else self.gradient(), "name": self.name})

    def __repr__(self) -> str:
        return f"Node(op={self.op}, shape={self.value.shape}, label={self.label!r})"


def now() -> int:
    """A number above the `order` of every node so far, and below that of every later one."""
    if (interpreter := thread.mode.interpreter) is not None:
        interpreter.link()
    return next_order()


def run(op: Any, arrays: list[Array], params: Params) -> Array:
    """An op's result in the form that nodes hold."""
    result = op.kernel(*arrays, **params) if params or len(arrays) != 1 else op.kernel(arrays[0])
    if (type(result) is np.ndarray and result.ndim) or isinstance(result, np.generic):
        return result
    return np.asarray(result)[()]


def for_user(array: Array) -> Any:
    """A Python number for a scalar, and otherwise an array that shares nothing with the graph."""
    return np.array(array, order="C") if array.ndim else array.item()


def history(roots: Iterable[Node], follow: Callable[[Node], Any] = bool) -> list[Node]:
    """The roots and all that they were made from, oldest first, going only through nodes that `follow` accepts."""
    found: dict[Node, None] = {}
    waiting = list(roots)
    while waiting:
        node = waiting.pop()
        if node not in found and follow(node):
            found[node] = None
            waiting += node.inputs
    return sorted(found, key=attrgetter("order"))

"""The recorded graph. A node is one op's result and points to the nodes that it was made from.

What a node computed never changes, and nothing points forward, so a graph is freed as soon as it is dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import count
from operator import attrgetter
from typing import Any

import numpy as np

from tinygrad_nn.engine.backlog import foreseen
from tinygrad_nn.engine.mode import Scope, changes_leaf, flush, interpreting
from tinygrad_nn.ops import Array, Op, Params, Shape
from tinygrad_nn.ops.several import Results

NO_PARAMS: Params = {}
DIFFERENTIABLE = "fcV"  # the kinds of dtype that carry a gradient: floats, complex numbers, and several results
now = count().__next__  # a number above the `order` of every node so far, and below that of every later one


class Pending:
    """Stands where a node's array would be, until it has been computed."""

    __slots__ = ("dtype", "shape")
    __array_ufunc__ = None  # so arithmetic on it is a TypeError

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype


class Leaf:
    """What a user's own Value keeps when its data changes: its name and its gradient so far."""

    __slots__ = ("adjoint", "ended_loan", "lent", "name", "readers", "version")

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self.adjoint: Array | None = None  # None until a backward pass reaches the leaf
        self.lent: Array | None = None  # the array that `.grad` handed out, which the user may write to
        self.ended_loan: Any = None  # the array that `.data` handed out before the last update, and its checksum
        self.version: float = -1  # the `order` of its latest node that a pass has reached
        self.readers: Any = None  # the graphs of the passes that reached that node: see `discarding`

    def gradient(self) -> Array | None:
        """The gradient that a pass or the user gave it, if any."""
        if self.adjoint is None and (lent := self.lent) is not None and lent.any() and self.lent is lent:
            self.adjoint = lent
        return self.adjoint

    @changes_leaf
    def set_gradient(self, gradient: Array | None) -> None:
        self.adjoint, self.lent = gradient, None

    @changes_leaf
    def add_gradient(self, gradient: Array | None) -> None:
        if gradient is not None:
            so_far = self.gradient()
            self.adjoint, self.lent = gradient if so_far is None else so_far + gradient, None

    def __getstate__(self) -> Any:
        return None, {"name": self.name, "adjoint": self.adjoint, "lent": self.lent}

    def __setstate__(self, state: Any) -> None:
        Leaf.__init__(self, state[1]["name"])
        self.adjoint, self.lent = state[1]["adjoint"], state[1]["lent"]


class Node:
    """One step of a computation: `op` (None at a leaf or a constant), `inputs`, `data`, `grad` and `label`."""

    __slots__ = (
        "value", "requires_grad", "op", "inputs", "params", "scope", "leaf", "order", "adjoint", "name", "operands",
        "maker", "__weakref__",
    )  # fmt: skip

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
        self.value = value  # an ndarray, a NumPy scalar, the Results of an op with several, or Pending
        self.requires_grad = requires_grad
        self.op = op
        self.inputs = inputs
        self.params = params
        self.scope = scope
        self.leaf = leaf
        self.order: float = now()  # a node is always younger than its inputs
        self.adjoint: Any = None  # the gradient from the last pass, or a function that sets it
        self.name: str | None = None
        self.operands: tuple[Node, ...] = ()  # if it is the result of a composite op, what that op was given
        self.maker: Any = None  # the interpreter that left it, or some of its history, to be computed later

    @property
    def data(self) -> Any:
        """A copy of what was computed."""
        flush(self)
        return for_user(self.computed())

    @property
    def grad(self) -> Any:
        """A copy of the gradient: a leaf's so far, or that of the last pass. Zero before any pass."""
        if (gradient := foreseen(self)) is None and (gradient := self.gradient()) is None:
            gradient = np.zeros(self.value.shape, self.value.dtype)
        return for_user(gradient)

    @property
    def label(self) -> str | None:
        return (self.leaf or self).name

    def gradient(self) -> Array | None:
        """The gradient's own array, or None if no pass has reached the node."""
        if callable(self.adjoint):
            self.adjoint()
        return self.leaf.gradient() if self.leaf else None if callable(self.adjoint) else self.adjoint

    def computed(self) -> Array:
        """The node's array. If it is still pending, it is computed now."""
        if type(self.value) is not np.ndarray and isinstance(self.value, Pending):
            flush(self)
            if self.maker and (array := self.maker.value_of(self)) is not None:
                return array
            with interpreting(None), np.errstate(all="ignore"):
                for node in history([self], lambda node: isinstance(node.value, Pending)):
                    node.value = run(node.op, [source.value for source in node.inputs], node.params)
        return self.value

    def __reduce__(self) -> tuple[Any, ...]:
        array, op = self.computed(), self.op if self.inputs and not self.leaf else None
        recipe = (array, self.requires_grad, op, self.inputs if op else (), self.params, None, self.leaf)
        return Node, recipe, (None, {"adjoint": None if self.leaf else self.gradient(), "name": self.name})

    def __repr__(self) -> str:
        return f"Node(op={self.op}, shape={self.value.shape}, label={self.label!r})"


def run(op: Any, arrays: list[Array], params: Params) -> Array:
    """An op's result in the form that nodes hold."""
    result = op.kernel(*arrays, **params) if params or len(arrays) != 1 else op.kernel(arrays[0])
    if (type(result) is np.ndarray and result.ndim) or isinstance(result, np.generic):
        return result
    return Results([np.asarray(part)[()] for part in result]) if op.has_several else np.asarray(result)[()]


def for_user(array: Array) -> Any:
    """A Python number for a scalar, and otherwise an array that shares nothing with the graph."""
    if type(array) is Results:
        return tuple([None if part is None else for_user(part) for part in array])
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

"""A Value's graph, ready to be looked at: computed, opened up, named, and with the calls that each node lies in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_nn.checks.origins import backward_origin, forward_origin
from tinygrad_nn.engine import Node, Value, history
from tinygrad_nn.engine.backward import array_gradients
from tinygrad_nn.engine.mode import Scope, Setting, flush, interpreting, recording
from tinygrad_nn.engine.node import next_order
from tinygrad_nn.engine.value import expand
from tinygrad_nn.nn import Module
from tinygrad_nn.ops import Array, Op
from tinygrad_nn.viz.markup import number
from tinygrad_nn.viz.names import Names


class Call:
    """One call of a module or a composite op."""

    def __init__(self, owner: Module | Op) -> None:
        self.owner = owner
        self.is_module = isinstance(owner, Module)
        self.title = owner.symbol if isinstance(owner, Op) else type(owner).__name__


class Graph:
    """`nodes` is everything that `root` was made from, oldest first."""

    def __init__(self, value: Value, variables: dict[str, Any]) -> None:
        if not isinstance(value, Value):
            hint = "To draw a model, use tn.draw_network(model)." if isinstance(value, Module) else ""
            raise TypeError(
                f"Only a Value has a graph to show, not a {type(value).__name__}. {hint or 'Pass the loss.'}"
            )
        flush()
        self.nodes = history([value.node])
        for node in self.nodes:
            if node.op is not None and node.op.family == "discarded":
                node.op.rule()  # type: ignore[misc]
        for node in self.nodes:
            node.computed()
        self._originals: dict[Node, Node] = {}
        if any(_is_composite(node) for node in self.nodes):
            self._open_composites()
        self.root = self.nodes[-1]
        self.users: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for source in inputs_of(node):
                self.users[source].append(node)
        self._paths: dict[int, tuple[Call, ...]] = {id(None): ()}
        self.calls = {node: self._path(node.scope if inputs_of(node) else None) for node in self.nodes}
        outermost = {id(path[0].owner): path[0].owner for path in self._paths.values() if path}
        self.names = Names(variables, [owner for owner in outermost.values() if isinstance(owner, Module)])

    def name(self, node: Node) -> str | None:
        return self.names.of(self._originals.get(node, node))

    def first_nan(self, gradient: Callable[[Node], Array | None]) -> tuple[Node | None, str]:
        """Where the NaN or infinity in the result, or else in a leaf's gradient, was made, and a few words on it."""
        origin = forward_origin(self.root)
        ends = (gradient(node) for node in self.nodes if node.leaf)
        if origin is None and self.root.requires_grad and any(g is not None and not np.isfinite(g).all() for g in ends):
            origin = backward_origin(self.root, np.ones_like(self.root.value)[()])
        if origin is None:
            return None, ""
        if origin.direction == "backward":
            return origin.node, "NaN or ∞ gradient starts here"
        return origin.node, f"{number(origin.node.value[origin.index])} starts here"

    def _path(self, scope: Scope) -> tuple[Call, ...]:
        if scope is not None and id(scope) not in self._paths:
            outer, owner = scope
            self._paths[id(scope)] = self._path(outer) + ((Call(owner),) if isinstance(owner, Module | Op) else ())
        return self._paths[id(scope)]

    def _open_composites(self) -> None:
        """`jit` keeps a composite as one node. Work on a copy of the graph that is as it would have been eagerly."""
        copies: dict[Node, Node] = {}
        for node in self.nodes:
            inputs = tuple(copies.get(source, source) for source in inputs_of(node))
            if inputs:
                copy = _opened(node, inputs) if _is_composite(node) else None
                copies[node] = copy or Node(node.value, node.requires_grad, node.op, inputs, node.params, node.scope)
                copies[node].adjoint = node.adjoint
        self._originals = {copy: node for node, copy in copies.items()}
        self.nodes = history([copies[self.nodes[-1]]])


def _is_composite(node: Node) -> bool:
    return bool(node.op and inputs_of(node) and node.op.family == "composite")


def _opened(node: Any, inputs: tuple[Node, ...]) -> Node:
    start = next_order()
    with interpreting(None), recording(True), Setting("scope", node.scope), np.errstate(all="ignore"):
        result = expand(node.op, inputs, node.params)
    if node.adjoint is not None:
        inside = history([result], lambda inner: inner.requires_grad and inner.order > start)
        for inner, gradient in array_gradients(inside, {result: node.adjoint}, inside).items():
            inner.adjoint = gradient
    return result


def inputs_of(node: Node) -> tuple[Node, ...]:
    """A leaf is where a gradient ends, whatever update gave it its numbers."""
    return () if node.leaf else node.inputs


def gradient_of(node: Node) -> Array | None:
    """What `.grad` holds, or None if no pass has reached the node."""
    if node.leaf is None:
        return node.adjoint
    return node.leaf.adjoint if node.leaf.lent is None else node.leaf.lent

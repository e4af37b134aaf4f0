"""A Value's graph, ready to be looked at: computed, opened up, named, and with the calls that each node lies in."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn.checks.opening import opened_graph
from tinygrad_nn.checks.origins import backward_origin, forward_origin
from tinygrad_nn.checks.reals import as_one_array
from tinygrad_nn.engine import Node, Value, history
from tinygrad_nn.engine.backward import array_gradients
from tinygrad_nn.engine.mode import Scope, flush
from tinygrad_nn.nn import Module
from tinygrad_nn.ops import Array, Op
from tinygrad_nn.ops.several import Results
from tinygrad_nn.viz.markup import number
from tinygrad_nn.viz.names import Names


class Call:
    """One call of a module or a composite op."""

    def __init__(self, owner: Module | Op) -> None:
        self.owner = owner
        self.is_module = isinstance(owner, Module)
        self.title = owner.symbol if isinstance(owner, Op) else type(owner).__name__


class Alarm(NamedTuple):
    """Where a NaN or an infinity was made, and a few words on it."""

    origin: Node | None = None
    text: str = ""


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
            if node.op is not None and node.op.family == "discarded":  # its rule raises, and says why the graph is gone
                node.op.rule()  # type: ignore[misc]
        self.root, recorded = opened_graph(value.node)
        self._originals: dict[Node, Node] = {}
        self.by_products = _by_products(self.nodes)
        if recorded:
            self.nodes = history([self.root])
            self.by_products |= _by_products(self.nodes)
            self._adopt(recorded)
        self._paths: dict[int, tuple[Call, ...]] = {id(None): ()}
        # A loss reworks its target with ops that keep no history, so only its list of operands leads back to it.
        self.losses = {node: node.operands for node in self.nodes if node.operands[1:] and self._is_loss(node)}
        self._targets = {operands[1] for operands in self.losses.values()}
        if self.losses:
            self.nodes = history([self.root, *[node for operands in self.losses.values() for node in operands]])
        self.users: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for source in (*inputs_of(node), *self.losses.get(node, ())):
                self.users[source].append(node)
        self.calls = {node: self._path(node.scope if inputs_of(node) else None) for node in self.nodes}
        self.module_depth = max(sum(call.is_module for call in path) for path in self._paths.values())
        outermost = {id(path[0].owner): path[0].owner for path in self._paths.values() if path}
        self.names = Names(variables, [owner for owner in outermost.values() if isinstance(owner, Module)])

    def name(self, node: Node) -> str | None:
        return self.names.of(self._originals.get(node, node))

    def name_of_call(self, call: Call | None) -> str:
        """A module's path in its model. Empty for anything else."""
        return self.names.of_module(call.owner) if call and call.is_module else ""

    def name_of_data(self, node: Node) -> str | None:
        """The name of a constant that is the caller's own data."""
        name = self.names.of_data(node) if node.value.shape else None
        return name or ("target" if node in self._targets else None)

    def _is_loss(self, node: Node) -> bool:
        op = next((call.owner for call in self._path(node.scope) if isinstance(call.owner, Op)), None)
        return op is not None and list(inspect.signature(op.kernel).parameters)[1:2] == ["target"]

    def first_nan(self, gradient: Callable[[Node], Array | None]) -> Alarm:
        """For the NaN or infinity in the result, or else in a leaf's gradient."""
        origin = forward_origin(self.root)
        ends = (gradient(node) for node in self.nodes if node.leaf)
        if origin is None and self.root.requires_grad and any(g is not None and not np.isfinite(g).all() for g in ends):
            origin = backward_origin(self.root, np.ones_like(self.root.value)[()])
        if origin is None:
            return Alarm()
        node = origin.loop or origin.node
        if has_several(node):  # it has no card, so the first of its results that shows the fault answers for it
            node = min(self.users[node], key=lambda result: bool(np.isfinite(result.value).all()))
        if origin.direction == "backward":
            return Alarm(node, "NaN or ∞ gradient starts here")
        made = as_one_array(origin.node.value)
        first = made[~np.isfinite(made)][0] if has_several(origin.node) else made[origin.index]
        return Alarm(node, f"{number(first)} starts here")

    def _path(self, scope: Scope) -> tuple[Call, ...]:
        if scope is not None and id(scope) not in self._paths:
            outer, owner = scope
            self._paths[id(scope)] = self._path(outer) + ((Call(owner),) if isinstance(owner, Module | Op) else ())
        return self._paths[id(scope)]

    def _adopt(self, recorded: dict[Node, Node]) -> None:
        """Give the opened graph's nodes the names, gradients and operands that an eager run would have given them."""
        insides = defaultdict(list)
        for node in self.nodes:
            if node in recorded and node.requires_grad:
                insides[recorded[node]].append(node)
        for original, inside in insides.items():
            self._originals[inside[-1]] = original
            for node, gradient in array_gradients(inside, {inside[-1]: original.gradient()}, inside).items():
                node.adjoint = gradient
        copies = {original: copy for copy, original in self._originals.items()}
        for original, copy in copies.items():
            copy.operands = copy.operands or tuple(copies.get(operand, operand) for operand in original.operands)


def _by_products(nodes: list[Node]) -> set[Node]:
    """The constants that a composite op made, though it was given no data to make one from."""
    found = set()
    for node in nodes:
        if node.operands and all(operand.requires_grad for operand in node.operands):
            start = max(operand.order for operand in node.operands)
            inside = history([node], lambda inner, start=start: inner.order > start)  # type: ignore[misc]
            found |= {inner for inner in inside if not inner.requires_grad}
    return found


def inputs_of(node: Node) -> tuple[Node, ...]:
    """A leaf is where a gradient ends, whatever update gave it its numbers."""
    return () if node.leaf else node.inputs


def has_several(node: Node) -> bool:
    """Whether it stands for all the results of an op such as `svd` or `scan`. Each result then has a node too."""
    return isinstance(node.value, Results)

"""The nodes that a routine hands out. They are linked to their inputs only if somebody looks."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

from tinygrad_nn.compiler.following.lesson import Frame, Move
from tinygrad_nn.compiler.recording.script import Line
from tinygrad_nn.engine import Node, Pending
from tinygrad_nn.engine.mode import Scope
from tinygrad_nn.engine.node import next_order
from tinygrad_nn.ops import Op


class Awaited(Pending):
    """What a slot of a routine will hold."""

    __slots__ = ("line", "routine", "slot")

    def __init__(self, line: Line, slot: int, routine: weakref.ref[Any]) -> None:
        self.shape, self.dtype = line.spec.shape, line.spec.dtype
        self.line, self.slot, self.routine = line, slot, routine


def _once_linked(name: str) -> Any:
    def read(node: Waiting) -> Any:
        node.value.routine().link()
        return getattr(node, name)

    return property(read)


class Waiting(Node):
    """It turns into a plain Node when it is linked, or gets its numbers."""

    __slots__ = ()
    inputs, order = _once_linked("inputs"), _once_linked("order")

    def __init__(self, awaited: Awaited) -> None:
        self.value = awaited
        _, self.requires_grad, self.op, _, self.params, _ = awaited.line
        self.scope = self.leaf = self.adjoint = self.name = None


def link(moves: Iterable[Move], held: list[Any], scope: Scope) -> None:
    """Make the graph that recording these moves inside `scope` would have made. `held` has what is in each slot."""
    scopes: dict[Frame | None, Scope] = {None: scope}
    for move in moves:
        for fill in move.operands.fills:
            if not isinstance(held[fill.slot], Node):
                held[fill.slot] = Node(held[fill.slot])
        if move.slot is not None:
            node = held[move.slot]
            node.__class__ = Node
            node.inputs = tuple([held[slot] for slot in move.slots]) if isinstance(move.op, Op) else ()
            node.order, node.scope = next_order(), _scope(move.frame, scopes)


def _scope(frame: Any, scopes: dict[Frame | None, Scope]) -> Scope:
    if frame not in scopes:
        scopes[frame] = _scope(frame.outer, scopes), frame.owner()
    return scopes[frame]

"""The nodes that a routine hands out. They are linked to their inputs only if somebody looks."""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterable
from typing import Any

from tinygrad_nn.compiler.following.lesson import Frame, Move
from tinygrad_nn.compiler.recording.script import Line
from tinygrad_nn.engine import Node, Pending
from tinygrad_nn.engine.mode import Scope, thread
from tinygrad_nn.engine.node import next_order
from tinygrad_nn.ops import Op

PAUSE, MOST_PAUSES = 0.001, 200


class Awaited(Pending):
    """What a slot of a routine will hold."""

    __slots__ = ("line", "routine", "slot")

    def __init__(self, line: Line, slot: int, routine: weakref.ref[Any]) -> None:
        self.shape, self.dtype = line.spec.shape, line.spec.dtype
        self.line, self.slot, self.routine = line, slot, routine


def _await(node: Node) -> None:
    """Have it linked. Another thread waits for the call to get that far, unless the call seems to be waiting for it."""
    routine = getattr(node.value, "routine", lambda: None)()
    if routine and routine.mode is thread.mode:
        return routine.link()
    seen, pauses = None, 0
    while routine and (type(node) is Waiting or not hasattr(node, "inputs") or not hasattr(node, "order")):
        time.sleep(PAUSE)
        is_stuck = routine.mode.interpreter is routine and seen == (seen := (routine.calls, routine.move))
        if (pauses := pauses + 1 if is_stuck else 0) > MOST_PAUSES:
            routine.link()
    return None


def _once_linked(name: str) -> Any:
    def read(node: Node) -> Any:
        _await(node)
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

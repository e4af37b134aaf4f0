"""The reflex of a replay, for calls that differ from this one only in their data."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_nn.compiler.reflexes import check_node_like, forgotten, new_reflex, node_of, note_array, note_node
from tinygrad_nn.compiler.replaying.outcome import Arrangement
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.arrays import own_array
from tinygrad_nn.engine.mode import Mode, thread
from tinygrad_nn.engine.node import Leaf, next_order

if TYPE_CHECKING:
    from tinygrad_nn.compiler.native.reflex import Place, Reflex
    from tinygrad_nn.compiler.replaying.replay import Replay


@dataclass(slots=True)
class Repetition:
    """A call is `finish(start(mode, arguments), arguments)`, unless `start` gives None."""

    reflex: Any = None
    start: Callable[..., Any] = forgotten  # gathers the buffers, and does the run too if that is brief
    finish: Callable[..., Any] = forgotten
    outcome: Any = None


def repetition(
    replay: Replay,
    arrangement: Arrangement,
    arguments: tuple[Any, ...],
    nodes: list[Node],
    buffers: list[Any],
    leaves: list[Leaf],
) -> Repetition | None:
    """None if a Value that is trained or written to can't be relied on to stay."""
    reflex, is_brief = new_reflex(2), arrangement.launch.is_brief(buffers)
    reflex.same(reflex.arguments[0].slot(Mode, "recording"), thread.mode.recording)
    places = _check_arguments(reflex, arguments)
    for position, at in replay.array_positions:
        buffers[position] = places[at]
    values, holders = replay.wiring.cells_among(arguments), Counter(slot for slot, _ in replay.wiring.cells)
    renewed, targets = [], {}
    for i, (slot, cell) in enumerate(replay.wiring.cells):
        line, value, node, position = replay.lines[slot], values[i], nodes[i], replay.cell_positions[i]
        is_written, is_steady = i in replay.written, type(cell) is not int and value._node is node
        is_data = not (is_written or line.requires_grad or line.leaf in replay.with_gradients or holders[slot] > 1)
        if is_data and (not is_steady or replay.changes[i] > 1):
            place = places[cell] if type(cell) is int else reflex.place(value)
            for written in replay.written:
                reflex.differs(place, values[written])
            check_node_like(reflex, place := node_of(reflex, place, value), node)
        elif is_steady and is_written and replay.shared[i] > 1 and not replay.graphs:
            place = targets[i] = reflex.hold(node_of(reflex, reflex.place(value), value))
            check_node_like(reflex, place, node)
            reflex.same(place.slot(Node, "leaf"), node.leaf)
            renewed.append(i)
            buffers[position] = None
            continue
        elif is_steady and not (is_written and replay.graphs):
            note_node(reflex, value, node)
            place = reflex.place(node)
        else:
            return None
        buffers[position] = place.slot(Node, "value")
        if is_written:
            reflex.note_references(node, 1)
            targets[i] = place if position in arrangement.outcome.in_place else reflex.hold(place)
        if position in arrangement.outcome.in_place:
            note_array(reflex, node, "value")
    for state in replay.states:
        reflex.note_contents(state)
    arrangement.launch.add_checks(reflex, buffers, leaves, [leaves[number] for number in replay.accumulated])
    gathered = reflex.new_list(buffers)
    replay.parts.add_checks(reflex)
    for i in renewed:
        targets[i] = _renewed(reflex, values[i], targets[i], gathered.item(replay.cell_positions[i]))
    if is_brief and not replay.graphs:
        for position, at in replay.copied:
            reflex.store(gathered.item(position), reflex.call(own_array, places[at]))
        results = arrangement.launch.add_run(reflex, gathered, len(buffers))
        for position, cell in arrangement.outcome.writes:
            reflex.store(targets[cell].slot(Node, "value"), results[position])
        return Repetition(reflex, reflex.finish(gathered), arrangement.outcome.make, arrangement.outcome)
    return Repetition(reflex, reflex.finish(gathered), arrangement.run, arrangement.outcome)


def _renewed(reflex: Reflex, cell: Value, node: Place, buffer: Place) -> Place:
    """Give a cell a copy of its node on every call, for when an eager graph always holds the old one."""
    new = reflex.clone(Node(None))
    for name in ("requires_grad", "leaf"):
        reflex.store(new.slot(Node, name), node.slot(Node, name))
    reflex.store(new.slot(Node, "order"), reflex.call(next_order))
    reflex.store(buffer, reflex.call(operator.methodcaller("copy"), node.slot(Node, "value")))
    reflex.store(new.slot(Node, "value"), buffer)
    reflex.store(reflex.place(cell).slot(Value, "_node"), new)
    return new


def _check_arguments(reflex: Reflex, arguments: tuple[Any, ...]) -> list[Place]:
    """They must be of the kind that `once` sorts calls by."""
    places, first = reflex.members(reflex.arguments[1], len(arguments)), dict[int, int]()
    for at, (argument, place) in enumerate(zip(arguments, places, strict=True)):
        if type(argument) in (np.ndarray, float) or isinstance(argument, np.floating):
            reflex.is_like(place, argument)
        elif isinstance(argument, Value) and not argument.is_parameter:
            reflex.differs(node := node_of(reflex, place, argument), None)
            reflex.is_like(node.slot(Node, "value"), argument.node.computed())
            reflex.same(place, places[first.setdefault(id(argument), at)])
        else:
            reflex.same(place, argument)
    return places

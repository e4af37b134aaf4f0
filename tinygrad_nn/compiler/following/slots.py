"""What fills a routine's slots during a call, and running on that.

An op's slot has a waiting node, which serves on every call unless it becomes a result. An input is one of three kinds:

    a fill    an array or a number, copied on each call
    a cell    a Value that keeps its node from call to call, as a parameter does: it is updated within that node
    loose     a Value that doesn't, and is looked at on each call

Between calls only the cells' handles are held, never their nodes, which others may then update in place.
"""

from __future__ import annotations

import weakref
from collections import Counter
from sys import getrefcount
from typing import TYPE_CHECKING, Any

from tinygrad_nn.compiler.alignment import align
from tinygrad_nn.compiler.following.lesson import DONE, Lesson, Move
from tinygrad_nn.compiler.following.waiting import Awaited, Waiting
from tinygrad_nn.compiler.holders import UNSHARED, unshare
from tinygrad_nn.compiler.patience import Patience
from tinygrad_nn.compiler.recording.launch import Launch
from tinygrad_nn.compiler.recording.record import deliver
from tinygrad_nn.compiler.recording.script import UPDATED, Line, leaves_in_effects
from tinygrad_nn.compiler.reflexes import forgotten, new_reflex, note_array, note_node
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.node import Leaf, next_order
from tinygrad_nn.engine.views import View
from tinygrad_nn.ops import Array

if TYPE_CHECKING:
    from tinygrad_nn.compiler.native.reflex import Place, Reflex

BLANK: Any = object()  # in the slot of an input that has not been read yet


class Slots:
    """`held` has what is in each slot. A call is `settled` if it began with every cell's node in place."""

    def __init__(self, lesson: Lesson, lines: list[Line], steps: list[Move], routine: weakref.ref[Any]) -> None:
        record, (runner,) = lesson.taught, lesson.runners
        self.runner, self.lines, self._steps, self._routine = runner, lines, steps, routine
        self._leaves, self._cleared = list(record.leaves) if record.has_effects else [], lesson.cleared
        self._states = [state for _, state in record.states.values()]
        in_effects = leaves_in_effects(record.steps)
        self._fixed_leaves = {number: leaf for leaf, number in record.leaves.items() if number in in_effects}
        self._uncleared = [leaf for leaf in self._leaves if leaf not in self._cleared]

        updated = {slot: line.args[0] for slot, line in enumerate(lines) if line.op is UPDATED}
        made = [Awaited(line, slot, routine) for slot, line in enumerate(lines) if line.op and slot not in updated]
        adjoints = dict(runner.adjoints)
        self._results = [(slot, at, adjoints.get(slot)) for slot, at in runner.values if slot not in updated]
        self._scalars = [(updated[s], at) for s, at in runner.values if s in updated and not lines[s].spec.shape]
        self._updated, self._written = updated, set(updated.values())
        has_graph = any(lines[slot].requires_grad for slot, _, _ in self._results)
        # A step discards the graph only once the function has returned. None if the moment makes no difference.
        self.discards_graph = not lesson.has_run_early if has_graph and self._states else None
        self.keeps_graph = has_graph and not self.discards_graph
        wanted = {slot for slot, _, _ in self._results}
        self._renewed = [awaited for awaited in made if self.keeps_graph or awaited.slot in wanted]
        reused = {each.slot: Waiting(each) for each in made if not (self.keeps_graph or each.slot in wanted)}
        self._reused, self.between_calls = list(reused), [reused.get(slot, BLANK) for slot in range(len(lines))]
        self.held = self.between_calls.copy()

        self.cells: dict[int, Value] = {}
        self.loose: set[int] = set()
        self._orders: dict[int, int] = {}
        self._changes: Counter[int] = Counter()
        self._patience = Patience(1)
        self._reflex: Any = None
        self.shortcuts: dict[Move, Any] = {}  # by the move at which each starts: they rely on the cells
        self.unsettle()

    def unsettle(self) -> None:
        self.is_settled = False
        self.attempts: dict[Move, dict[int, Patience]] = {}  # at a shortcut, by the id of what is called
        self.start_quickly = self.gather_quickly = forgotten
        while self.shortcuts:
            self.shortcuts.popitem()[0].shortcut = forgotten

    def start(self) -> None:
        """Begin a call that has to meet each cell anew."""
        self.unsettle()
        for awaited in self._renewed:
            self.held[awaited.slot] = Waiting(awaited)

    def fixed_leaf(self, slot: int) -> Leaf | None:
        """The leaf that an input must have, because effects reach it."""
        return self._fixed_leaves.get(self.lines[slot].leaf)  # type: ignore[arg-type]

    def has_lent_gradient(self) -> bool:
        """The user can write to such a one at any moment, so an effect that reads it can't wait."""
        return any(leaf.lent is not None for leaf in self._uncleared)

    def take(self, slot: int, value: Value, node: Node) -> bool:
        """Put an input in its slot, if it is of the kind that the script has there."""
        line = self.lines[slot]
        if node.requires_grad != line.requires_grad or not line.describes(node.value):
            return False
        if self.fixed_leaf(slot) not in (None, node.leaf):
            return False
        self.held[slot] = node
        if slot not in self.loose:
            self.unsettle()
            self._changes[slot] += self._orders.get(slot, node.order) != node.order
            self._orders[slot], self.cells[slot] = node.order, value
            if self._changes[slot] > 1 or type(value) is View or node.inputs:
                self._loosen(slot)
        return True

    def _loosen(self, slot: int) -> None:
        if slot not in self._written:
            self.unsettle()
            self.loose.add(slot)
            del self.cells[slot]

    def arrange(self) -> tuple[Launch, list[Array]] | None:
        """A launch for what is held, unless more nodes are wanted, or other gradients are there, than in the lesson."""
        held, runner = self.held, self.runner
        for slot in self._reused:
            if getrefcount(held[slot]) != UNSHARED + 1:
                return None
        with_gradient = [leaf for leaf in self._uncleared if leaf.gradient() is not None]
        if with_gradient != [self._leaves[number] for number in runner.input_leaves]:
            return None
        for slot in self._reused:
            held[slot].name = None
        for move in self._steps:
            for parameter, slot in zip(move.parameters, move.slots, strict=False):
                unshare(parameter, held, slot)
                self._orders[slot], self.cells[slot] = held[slot].order, parameter
        if is_due := self._patience.is_due(self._reflex and self._reflex.take_hits()):
            for slot in [slot for slot, value in self.cells.items() if value._node is not held[slot]]:
                self._loosen(slot)
            align([held[slot] for slot in self.cells], self._states, self._cleared)
        buffers = [getattr(held[slot], "value", held[slot]) for slot in runner.input_slots]
        launch = Launch(runner, buffers, self._states, self._leaves, self._cleared)
        if is_due:
            if not self.is_settled:
                self._remember_start()
            self._remember_end(launch, buffers.copy())
        return launch, buffers

    def _new_reflex(self) -> Reflex:
        self._reflex = reflex = new_reflex()
        for slot, value in self.cells.items():
            note_node(reflex, value, self.held[slot])
        return reflex

    def _remember_start(self) -> None:
        """A reflex that does what `start` and the cells' first reads would."""
        reflex = self._new_reflex()
        held = reflex.place(self.held)
        for leaf in self._uncleared:
            reflex.note_slot(leaf, "lent", None)
        for slot in self.cells:
            reflex.store(held.item(slot), self.held[slot])
        for awaited in self._renewed:
            reflex.store(held.item(awaited.slot), reflex.clone(Waiting(awaited)))
        self.start_quickly, self.is_settled = reflex.finish(), True

    def _remember_end(self, launch: Launch, buffers: list[Any]) -> None:
        """A reflex that gives the buffers, if `arrange` would have found nothing to do. It also does a brief run."""
        reflex, is_brief = self._new_reflex(), launch.is_brief(buffers)
        for slot in self._reused:
            reflex.borrow(self.held[slot])
            reflex.note_references(self.held[slot], 2)
            reflex.note_slot(self.held[slot], "name", None)
        for position, slot in enumerate(self.runner.input_slots):
            place = reflex.place(self.held).item(slot)
            buffers[position] = place.slot(Node, "value") if isinstance(self.held[slot], Node) else place
            if slot in self._written:
                reflex.note_references(self.held[slot], 2)
                if self.lines[slot].spec.shape:
                    note_array(reflex, self.held[slot], "value")
        for state in self._states:
            reflex.note_contents(state)
        launch.add_checks(reflex, buffers, self._leaves, self._uncleared)
        gathered = reflex.new_list(buffers)
        if is_brief and not self.keeps_graph:
            self._add_commit(reflex, launch.add_run(reflex, gathered, len(buffers)))
        self.launch, self.gather_quickly = launch, reflex.finish(gathered)

    def _add_commit(self, reflex: Reflex, results: list[Place]) -> None:
        """Let the reflex do what `commit` does, and mark the routine as done."""
        held, routine = reflex.place(self.held), self._routine()
        for slot, position in self._scalars:
            reflex.store(held.item(slot).slot(Node, "value"), results[position])
        for slot, position, adjoint in self._results:
            line, node = self.lines[slot], held.item(slot)
            delivered: Any = Node(line.spec, line.requires_grad, line.op, (), line.params, None, self.held[slot].leaf)
            deliver(delivered, results[position], True)
            delivered.order, delivered.adjoint = reflex.call(next_order), None if adjoint is None else results[adjoint]
            for name in ("value", "op", "inputs", "params", "order", "adjoint"):
                reflex.store(node.slot(Node, name), getattr(delivered, name))
            reflex.store(node.kind, Node)
        reflex.borrow(routine)
        reflex.store(reflex.place(routine).slot(type(routine), "move"), DONE)

    def graph(self) -> list[Any]:
        """The slots for a graph that is kept. It gets a copy of each parameter that the run will overwrite."""
        graph = self.held.copy()
        for slot, origin in self._updated.items():
            node = graph[slot] = self.held[origin]
            graph[origin] = Node(node.value, node.requires_grad, leaf=node.leaf)
        for origin, _ in self.runner.overwritten:
            graph[origin].value = graph[origin].value.copy()
        return graph

    def commit(self, results: list[Array]) -> None:
        """Give the results their numbers, if none keeps a graph."""
        held = self.held
        for slot, position in self._scalars:
            held[slot].value = results[position]
        for slot, position, adjoint in self._results:
            node = held[slot]
            node.__class__ = Node
            node.order = next_order()
            deliver(node, results[position], True)
            if adjoint is not None:
                node.adjoint = results[adjoint]

    def drop(self) -> None:
        """Let go of every node, so that none looks wanted."""
        self.unsettle()
        self.held[:] = self.between_calls[:] = [BLANK] * len(self.held)

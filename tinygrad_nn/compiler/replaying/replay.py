"""Replaying a traced call: read the live Values and the arguments, run, and write the results back.

A cell is a Value that the call reads. `arrange` checks all that the trace relied on, and gathers the buffers.
Once calls repeat, it leaves a reflex that does the same for as long as little changes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from tinygrad_nn.compiler.alignment import align
from tinygrad_nn.compiler.holders import unshare
from tinygrad_nn.compiler.patience import Patience
from tinygrad_nn.compiler.recording.budget import Budget
from tinygrad_nn.compiler.recording.launch import Launch
from tinygrad_nn.compiler.recording.record import Record
from tinygrad_nn.compiler.recording.runner import runner_for
from tinygrad_nn.compiler.recording.script import Clear, Line, entries_of, leaves_in_effects, lines_of
from tinygrad_nn.compiler.replaying.outcome import Arrangement, Outcome
from tinygrad_nn.compiler.replaying.parts import Parts
from tinygrad_nn.compiler.replaying.recalling import Repetition, repetition
from tinygrad_nn.compiler.replaying.redo import Redo
from tinygrad_nn.compiler.replaying.wiring import Wiring
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.engine.node import Leaf
from tinygrad_nn.ops import Array

STALE = object()


class Replay:
    def __init__(self, name: str, record: Record, wiring: Wiring, arguments: Sequence[Any], structure: Any) -> None:
        self.structure, self.parts = structure, Parts(wiring.modules.values(), wiring.observed.values())
        self.wiring, self.steps, self.lines = wiring, record.steps, lines_of(record.steps)
        self.states = [state for _, state in record.states.values()]
        self.leaf_count = len(record.leaves) if record.has_effects else 0
        self.cleared = _cleared_first(record)
        read: set[Any] = {self.lines[slot].leaf for slot, _ in wiring.cells} if record.has_effects else set()
        self.with_gradients = read & leaves_in_effects(record.steps)
        self.accumulated = sorted(self.with_gradients.difference(self.cleared))

        live = dict(wiring.arrays + wiring.cells)
        inputs = {slot: node.value for node, slot in record.slots.items() if slot in record.inputs}
        constants = {slot: array for slot, array in inputs.items() if slot not in live}
        self.numbers = {slot: array for slot, array in constants.items() if not array.ndim}  # built into the code
        positions = {slot: i for i, slot in enumerate(slot for slot in inputs if slot not in self.numbers)}
        self.template = [constants.get(slot) for slot in positions]
        self.cell_positions = [positions[slot] for slot, _ in wiring.cells]
        self.array_positions = [(positions[slot], at) for slot, at in wiring.arrays]
        self.written = {cell for _, cell in wiring.writes}

        slots = wiring.result_slots()
        self.wanted = tuple(sorted({*slots, *[slot for slot, _ in wiring.writes]}))
        given = [slot for slot, _ in wiring.cells] + [slot for slot, _ in wiring.arrays]
        with_graph = [] if self.states else [slot for slot in slots if self.lines[slot].requires_grad]
        self.graphs = {slot: Redo(name, self.lines, constants, given, slot) for slot in with_graph}
        self.copied = [  # a graph must own what it reads, and native code takes no Python float
            (position, at)
            for position, at in self.array_positions
            if self.graphs or type(arguments[at]) is float or not arguments[at].dtype.isnative
        ]
        self.changes: Counter[int] = Counter()  # how often each cell has had another node
        self.shared = dict.fromkeys(self.written, 0)  # in how many calls in a row something else held the cell's node
        self.repetition = Repetition()
        self._outcomes: dict[tuple[bool, ...], Outcome] = {}  # by which leaves have no gradient yet
        self._checked: tuple[list[int], list[Leaf]] = [], []  # the orders of nodes that were found to fit; their leaves
        self._patience = Patience(1)

    def run(self, arguments: tuple[Any, ...], budget: Budget) -> Any:
        """What the function would return, or STALE if the trace no longer holds for the Values that it reads."""
        quick = self.repetition
        if buffers := quick.start(thread.mode, arguments):
            budget.settle(quick.outcome.call)
            return quick.finish(buffers, arguments)
        buffers = self.template.copy()
        arrangement = self._arrange(arguments, buffers, budget)
        return STALE if arrangement is None else arrangement.run(buffers, arguments)

    def _arrange(self, arguments: tuple[Any, ...], buffers: list[Array], budget: Budget) -> Arrangement | None:
        """Fill `buffers`. None if the trace no longer holds."""
        if not self.parts.are_unchanged():
            return None
        cells = self.wiring.cells_among(arguments)
        nodes = [cell._node or cell.node for cell in cells]
        if (leaves := self._check(cells, nodes)) is None:
            return None
        pattern = tuple([leaves[number].gradient() is None for number in self.accumulated])
        outcome = self._outcomes.get(pattern) or self._find_outcome(pattern, leaves)
        runner, earlier, cleared = outcome.runner, self.repetition, {leaves[number] for number in self.cleared}
        if runner.executable is None:
            budget.prepare(runner, [])
        budget.settle(outcome.call)
        is_due = runner.executable and self._patience.is_due(earlier.reflex and earlier.reflex.take_hits())
        if is_due:
            steady = [
                i for i, (_, cell) in enumerate(self.wiring.cells) if type(cell) is not int and self.changes[i] < 2
            ]
            align([nodes[i] for i in {*steady, *self.written}], self.states, cleared)
        for node, position in zip(nodes, self.cell_positions, strict=True):
            buffers[position] = node.value
        for position, at in self.array_positions:
            buffers[position] = arguments[at]
        arrangement = Arrangement(Launch(runner, buffers, self.states, leaves, cleared), outcome)
        if is_due:
            self.repetition = repetition(self, arrangement, arguments, nodes, buffers.copy(), leaves) or earlier
        return arrangement

    def _check(self, cells: list[Value], nodes: list[Node]) -> list[Leaf] | None:
        """The script's leaves, or None if the cells don't fit it. Those that are written to get nodes of their own."""
        earlier, leaves = self._checked
        orders = [node.order for node in nodes]
        if orders != earlier or not nodes:
            if (found := self._leaves_if_alike(nodes)) is None:
                return None
            leaves = found
            self.changes.update([i for i, order in enumerate(earlier) if order != orders[i]])
        if len(set(map(id, cells))) < len(cells):
            handles = Counter(map(id, cells))
            if any(handles[id(cells[i])] > 1 for i in self.written):
                return None
        for i in self.written:
            self.shared[i] = self.shared[i] + 1 if unshare(cells[i], nodes, i) else 0
            orders[i] = nodes[i].order
        self._checked = orders, leaves
        return leaves

    def _leaves_if_alike(self, nodes: list[Node]) -> list[Leaf] | None:
        by_slot: dict[int, Node] = {}
        leaves: dict[Any, Any] = {}
        for (slot, _), node in zip(self.wiring.cells, nodes, strict=True):
            line = self.lines[slot]
            if (
                not line.describes(node.computed())
                or node.requires_grad != line.requires_grad
                or by_slot.setdefault(slot, node) is not node
                or (self.leaf_count and (node.leaf is None) != (line.leaf is None))
                or (self.leaf_count and leaves.setdefault(line.leaf, node.leaf) is not node.leaf)
            ):
                return None
        if len(set(leaves.values())) < len(leaves):
            return None
        return [leaves.get(number) or Leaf() for number in range(self.leaf_count)]

    def _find_outcome(self, pattern: tuple[bool, ...], leaves: list[Leaf]) -> Outcome:
        gradients = [leaf.adjoint if number in self.accumulated else None for number, leaf in enumerate(leaves)]
        runner = runner_for(self.steps, self.wanted, gradients, self.states, self.numbers)
        return self._outcomes.setdefault(pattern, Outcome(self, runner))


def _cleared_first(record: Record) -> list[int]:
    """The leaves whose gradients the script clears before it does anything else to them."""
    cleared: list[int] = []
    for entry in entries_of(record.steps):
        if type(entry) is Clear:
            cleared += entry.leaves
        elif type(entry) is not Line:
            break
    return cleared

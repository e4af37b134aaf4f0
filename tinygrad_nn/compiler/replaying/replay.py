"""Replaying a traced call: read the live Values and the arguments, run, and write the results back."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn.compiler.recording.budget import Budget
from tinygrad_nn.compiler.recording.record import DISCARDED, NO_HISTORY, Record
from tinygrad_nn.compiler.recording.runner import UNSHARED, Runner, is_writable, runner_for
from tinygrad_nn.compiler.recording.script import Clear, Edit, Line, Update, entries_of, lines_of
from tinygrad_nn.compiler.replaying.parts import Parts
from tinygrad_nn.compiler.replaying.wiring import Result, Wiring
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.arrays import own_array
from tinygrad_nn.engine.mode import recording, thread
from tinygrad_nn.engine.node import NO_PARAMS, Leaf
from tinygrad_nn.ops import Array, Composite, Op
from tinygrad_nn.transforms.trees import LEAF, unflatten

STALE = object()
_count = sys.getrefcount


def _count_unshared() -> int:
    """The reference counts of a node that only its handle holds, and of its array, as `Replay.run` reads them."""
    handle = Value(np.zeros(1))
    node: Any = handle._node
    return _count(node) + _count(node.value)


_ONLY_IN_ITS_CELL = _count_unshared()


class Replay:
    def __init__(self, name: str, record: Record, wiring: Wiring, arguments: Sequence[Any], structure: Any) -> None:
        self.structure, self.observed = structure, list(wiring.observed.values())
        self.wiring, self.steps, self.lines = wiring, record.steps, lines_of(record.steps)
        self.states = [state for _, state in record.states.values()]
        self.cells = [cell for _, cell in wiring.cells]
        self.has_argument_cells = any(type(cell) is int for cell in self.cells)
        self.leaf_count = len(record.leaves) if record.has_effects else 0
        self.cleared = _cleared_first(record)
        self.accumulated = (
            sorted(_with_gradients(record, wiring).difference(self.cleared)) if record.has_effects else []
        )

        live = dict(wiring.arrays + wiring.cells)
        inputs = {slot: node.value for node, slot in record.slots.items() if slot in record.inputs}
        self.constants = {slot: array for slot, array in inputs.items() if slot not in live}
        self.numbers = {slot: array for slot, array in self.constants.items() if not array.ndim}  # built into the code
        positions = {slot: i for i, slot in enumerate(slot for slot in inputs if slot not in self.numbers)}
        self.template = [self.constants.get(slot) for slot in positions]
        self.cell_positions = [positions[slot] for slot, _ in wiring.cells]
        self.array_positions = [(positions[slot], at) for slot, at in wiring.arrays]
        self.written = {cell for _, cell in wiring.writes}

        slots = wiring.result_slots()
        self.wanted = tuple(sorted({*slots, *[slot for slot, _ in wiring.writes]}))
        given = [slot for slot, _ in wiring.cells] + [slot for slot, _ in wiring.arrays]
        with_graph = [] if self.states else [slot for slot in slots if self.lines[slot].requires_grad]
        self.graphs = {slot: _Redo(name, self.lines, self.constants, given, slot) for slot in with_graph}
        self.copies_arguments = bool(self.graphs) or any(
            type(arguments[at]) is float or not arguments[at].dtype.isnative for _, at in wiring.arrays
        )
        self._parts = Parts(wiring.modules.values()) if wiring.modules else None
        self._checked: _Checked | None = None
        self._runners: dict[Any, tuple[Runner, _Places]] = {}

    def run(self, arguments: Sequence[Any], budget: Budget) -> Any:
        """What the function would return, or STALE if the trace no longer holds for the Values that it reads."""
        for owner, attribute, expected in self.observed:
            if (found := getattr(owner, attribute)) is not expected and found != expected:
                return STALE
        if self._parts is not None and not self._parts.are_unchanged():
            return STALE
        cells: list[Any] = self.cells
        if self.has_argument_cells:
            cells = [arguments[cell] if type(cell) is int else cell for cell in cells]
        nodes: list[Node] = []
        checked, buffers, is_shared = self._checked, self.template.copy(), False
        for at, order, position, is_written in checked.rows if checked else ():
            node = cells[at]._node
            if node is None or node.order != order:
                checked = None
                break
            if is_written and _count(node) + _count(node.value) != _ONLY_IN_ITS_CELL:
                is_shared = True
            buffers[position] = node.value
        if checked is None or is_shared:
            node, buffers = None, self.template.copy()
            nodes = [cell._node or cell.node for cell in cells]
            if (checked := self._check(cells, nodes, checked)) is None:
                return STALE
            for node, position in zip(nodes, self.cell_positions, strict=True):
                buffers[position] = node.value
        leaves = checked.leaves
        for leaf in checked.cleared:
            leaf.adjoint = leaf.lent = None
        pattern = tuple([leaves[number].gradient() is None for number in self.accumulated]) if self.accumulated else ()
        runner, places = self._runners.get(pattern) or self._find_runner(pattern, leaves)
        if runner.executable is None or budget.last_call is not places.call:
            if runner.executable is None:
                budget.prepare(runner, [])
            budget.settle(places.call)

        for position, at in self.array_positions:
            buffers[position] = own_array(arguments[at]) if self.copies_arguments else arguments[at]
        if not nodes and (places.writes or self.graphs):
            nodes = [cell._node for cell in cells]
        for number in runner.input_leaves:
            buffers.append(leaves[number].adjoint)
        results = runner.run(
            buffers, self.states, leaves, partial(self._commit, places, cells, nodes) if places.writes else _same
        )
        if self.structure is LEAF:
            return self._result(self.wiring.results[0], results, places, cells, nodes)
        outputs: list[Any] = []
        for result in self.wiring.results:
            is_new = result.kind != "again"
            outputs.append(self._result(result, results, places, cells, nodes) if is_new else outputs[result.source])
        return unflatten(self.structure, outputs)

    def _check(self, cells: list[Value], nodes: list[Node], earlier: _Checked | None) -> _Checked | None:
        """Give each cell that is written to a node and an array of its own. None if the cells don't fit the script."""
        if (leaves := earlier.leaves if earlier else self._leaves_if_alike(nodes)) is None:
            return None
        for i in self.written:
            if _count(nodes[i]) > UNSHARED + 1 or _count(nodes[i].value) > UNSHARED or not is_writable(nodes[i].value):
                nodes[i] = Node(nodes[i].value.copy(), nodes[i].requires_grad, None, (), NO_PARAMS, None, nodes[i].leaf)
            cells[i]._node, cells[i]._draft = nodes[i], None
        rows = [(i, node.order, self.cell_positions[i], i in self.written) for i, node in enumerate(nodes)]
        self._checked = _Checked(rows, leaves, [leaves[number] for number in self.cleared])
        return self._checked

    def _leaves_if_alike(self, nodes: list[Node]) -> list[Leaf] | None:
        by_slot: dict[int, Node] = {}
        leaves: dict[Any, Any] = {}
        for (slot, _), node in zip(self.wiring.cells, nodes, strict=True):
            line, array = self.lines[slot], node.computed()
            if (
                array.shape != line.spec.shape
                or array.dtype != line.spec.dtype
                or node.requires_grad != line.requires_grad
                or by_slot.setdefault(slot, node) is not node
                or (self.leaf_count and (node.leaf is None) != (line.leaf is None))
                or (self.leaf_count and leaves.setdefault(line.leaf, node.leaf) is not node.leaf)
            ):
                return None
        if len(set(leaves.values())) < len(leaves):
            return None
        return [leaves.get(number) or Leaf() for number in range(self.leaf_count)]

    def _find_runner(self, pattern: Any, leaves: list[Leaf]) -> tuple[Runner, _Places]:
        gradients = [leaf.adjoint if number in self.accumulated else None for number, leaf in enumerate(leaves)]
        runner = runner_for(self.steps, self.wanted, gradients, self.states, self.numbers)
        values, in_place = dict(runner.values), {position for _, position in runner.overwritten}
        writes = [(values[slot], cell) for slot, cell in self.wiring.writes if values[slot] not in in_place]
        self._runners[pattern] = runner, _Places(values, dict(runner.adjoints), writes, [runner])
        return self._runners[pattern]

    def _commit(self, places: _Places, cells: list[Value], nodes: list[Node], results: list[Array]) -> list[Array]:
        for position, cell in places.writes:
            node = nodes[cell]
            if self.graphs:  # a result's graph goes on reading the old node
                cells[cell]._rebind(Node(results[position], node.requires_grad, leaf=node.leaf))
            else:
                node.value = results[position]
        return results

    def _result(
        self, result: Result, results: list[Array], places: _Places, cells: list[Value], nodes: list[Node]
    ) -> Any:
        kind, source, label = result
        if kind == "constant":
            return source.copy() if isinstance(source, np.ndarray) else source
        if kind == "cell":
            return cells[source]
        array = results[places.values[source]]
        if kind is not Value:
            return array.item() if kind is float else array
        if source in self.graphs:
            arguments = [Node(results[position]) for position, _ in self.array_positions]
            node = Node(array, True, self.graphs[source], (*nodes, *arguments), NO_PARAMS, thread.mode.scope)
        elif self.lines[source].requires_grad:
            node = Node(array, True, DISCARDED, NO_HISTORY)
        else:
            node = Node(array)
        node.name = label
        if source in places.adjoints:
            node.adjoint = results[places.adjoints[source]]
        return Value.of(node)


@dataclass(eq=False)
class _Redo(Composite):
    """The op that redoes one result of a script from the `given` slots, for when its graph is asked for."""

    name: str
    lines: list[Line]
    constants: dict[int, Array]
    given: list[int]
    result: int

    def __post_init__(self) -> None:
        Op.__init__(self, self.name, self._redo, self._redo)

    def _redo(self, *operands: Array) -> Array:
        values = {slot: Value.of(Node(array)) for slot, array in self.constants.items()}
        values.update(zip(self.given, operands, strict=True))
        needed = {self.result}
        for slot in range(self.result, -1, -1):
            needed.update(self.lines[slot].args if slot in needed else ())
        for slot in sorted(needed - values.keys()):
            _, requires_grad, op, args, params, _ = self.lines[slot]
            with recording(requires_grad and thread.mode.recording):
                values[slot] = op(*[values[arg] for arg in args], **params)  # type: ignore[misc]
        return values[self.result].copy()

    def __reduce__(self) -> Any:
        return _Redo, (self.name, self.lines, self.constants, self.given, self.result)

    __repr__ = Op.__repr__


class _Checked(NamedTuple):
    """Cells that were found to fit the script."""

    rows: Sequence[tuple[int, int, int, bool]]  # (cell, its node's order, its buffer, whether it is written to)
    leaves: list[Leaf]
    cleared: list[Leaf]


class _Places(NamedTuple):
    """Positions among one runner's buffers."""

    values: dict[int, int]  # by slot
    adjoints: dict[int, int]
    writes: list[tuple[int, int]]  # (position, cell)
    call: list[Runner]  # for the budget


def _same(results: list[Array]) -> list[Array]:
    return results


def _with_gradients(record: Record, wiring: Wiring) -> set[Any]:
    """The leaves of cells whose gradients the script may read."""
    lines, entries = lines_of(record.steps), list(entries_of(record.steps))
    named = {lines[slot].leaf for entry in entries if isinstance(entry, Edit | Update) for slot in entry.parameters}
    named |= {leaf for entry in entries if isinstance(entry, Clear) for leaf in entry.leaves}
    cells = [lines[slot] for slot, _ in wiring.cells]
    return {line.leaf for line in cells if line.leaf is not None and (line.requires_grad or line.leaf in named)}


def _cleared_first(record: Record) -> list[int]:
    """The leaves whose gradients the script clears before it does anything else to them."""
    cleared: list[int] = []
    for entry in entries_of(record.steps):
        if type(entry) is Clear:
            cleared += entry.leaves
        elif type(entry) is not Line:
            break
    return cleared

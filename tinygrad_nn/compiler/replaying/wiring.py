"""Where a traced call's inputs came from and where its results went, so that a replay can do the same."""

from __future__ import annotations

import gc
import numbers
import sys
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn.compiler.holders import UNSHARED
from tinygrad_nn.compiler.recording.record import Record, held_outside
from tinygrad_nn.compiler.recording.script import MEASURED, lines_of
from tinygrad_nn.compiler.replaying.stand_ins import StandIns
from tinygrad_nn.engine import Value
from tinygrad_nn.engine.node import next_order
from tinygrad_nn.engine.views import View

Cell = Value | int  # a Value that the function captured, or the position of one among its arguments

# A first call may do these while it sets itself up, so they are held against a function only the second time.
KEEPS_A_VALUE = "it keeps a Value that it made somewhere other than in what it returns"
CHANGES_A_SETTING = "it changes a setting that it depends on"


class Obstacle(Exception):
    """Why no replay could do what the function does."""


class Result(NamedTuple):
    kind: Any  # Value, np.ndarray or float for a slot's numbers; or else "cell", "again" or "constant"
    source: Any  # a slot, an index into the cells or the results, or the constant
    label: str | None = None


class Wiring:
    """Notes what a call touches while it is traced, and then connects that to the slots of its script.

    An input that is neither among the `arrays` nor the `cells` is a constant.
    """

    def __init__(self) -> None:
        self.start = next_order()  # older nodes are from before the call
        self.observed: dict[tuple[int, str], tuple[Any, str, Any]] = {}  # (owner, attribute, what it must still be)
        self.modules: dict[int, Any] = {}  # that were called
        self.written: dict[int, tuple[weakref.ref[Value], int]] = {}  # by id: a handle, and the slot that it first held
        self._readers: dict[int, tuple[weakref.ref[Value], int]] = {}  # by id: a handle, and its old node's order

        self.arrays: list[tuple[int, int]] = []  # (slot, position among the arguments)
        self.cells: list[tuple[int, Cell]] = []  # (slot, who holds its node)
        self.writes: list[tuple[int, int]] = []  # (slot, index of the cell that is to hold it)
        self.results: list[Result] = []

    def note_read(self, value: Value) -> None:
        if (order := (value._node or value._peek()).order) < self.start:
            self._readers[id(value)] = weakref.ref(value), order

    def written_values(self) -> list[Value]:
        return [value for reference, _ in self.written.values() if (value := reference()) is not None]

    def check_results(self, outputs: list[Any], arguments: list[Any], stand_ins: StandIns) -> None:
        """Raise if a replay could not give results like these. Only the list `outputs` should be holding them."""
        counts = list(map(sys.getrefcount, outputs))
        own = Counter(map(id, [*outputs, *[output.base for output in outputs if type(output) is View]]))
        known = {*map(id, arguments), *self.written}
        for output, count in zip(outputs, counts, strict=True):
            if type(output) is View and stand_ins.type_of(output) is Value and output.base._peek().order < self.start:
                raise Obstacle("it returns a view of a Value that it did not make")
            if type(output) in (Value, View):
                if (
                    output._peek().order > self.start
                    and id(output) not in known
                    and count >= UNSHARED + own[id(output)]
                ):
                    raise Obstacle(KEEPS_A_VALUE)
            elif not isinstance(output, numbers.Number | str | np.ndarray | np.generic | Value) or (
                isinstance(output, Value) and not output.is_parameter
            ):
                raise Obstacle(f"it returns a {type(output).__name__}, which may hold results that only it can find")
        if any(getattr(owner, attribute) != seen for owner, attribute, seen in self.observed.values()):
            raise Obstacle(CHANGES_A_SETTING)

    def connect(
        self, record: Record, arguments: Sequence[tuple[int, Any, Value, int]], outputs: list[Any], stand_ins: StandIns
    ) -> None:
        """`arguments` has, for each that was stood in for: its position, itself, the stand-in and its first order."""
        slots = {node.order: slot for node, slot in record.slots.items()}
        for at, argument, stand_in, order in arguments:
            if type(argument) is not Value and stand_in.node.order != order:
                raise Obstacle("it writes to an array, or a view, that it was given")
            if order in slots and order > self.start:
                self.arrays.append((slots[order], at))
        cells = self._connect_cells({id(stand_in): at for at, _, stand_in, _ in arguments}, slots)
        self._connect_results(outputs, cells, slots, stand_ins)
        lines = lines_of(record.steps)
        keeps_graph = any(lines[result.source].requires_grad for result in self.results if result.kind is Value)
        if keeps_graph and not record.states and any(line.op is MEASURED for line in lines):
            raise Obstacle("it clips gradients and returns a graph")
        if self._has_escaped(record):
            gc.collect()  # a cycle may be all that holds it
            if self._has_escaped(record):
                raise Obstacle(KEEPS_A_VALUE)

    def _connect_cells(self, positions: dict[int, int], slots: dict[int, int]) -> dict[int, int]:
        """List the handles that hold the nodes from before the call. Gives each one's index, by its id."""
        cells: dict[int, int] = {}
        for key, (reference, order) in self._readers.items():
            if (value := reference()) is not None and order in slots:
                cells[key] = len(self.cells)
                self.cells.append((slots[order], positions.get(key, value)))
        holders = Counter(slot for slot, _ in self.cells)
        if any(order < self.start and slot not in holders for order, slot in slots.items()):
            raise Obstacle("it reads a Value that is gone when it returns")
        for value in self.written_values():
            self.writes.append((slots[value.node.order], cells[id(value)]))
            if holders[self.written[id(value)][1]] > 1:
                raise Obstacle("it writes to a Value that shares its node with another")
            if type(value) is View or (value.requires_grad and not value.node.leaf):
                raise Obstacle("it leaves a graph, or a view, in a Value that outlives it")
        return cells

    def _connect_results(
        self, outputs: list[Any], cells: dict[int, int], slots: dict[int, int], stand_ins: StandIns
    ) -> None:
        first: dict[int, int] = {}
        for at, output in enumerate(outputs):
            if first.setdefault(id(output), at) != at:
                self.results.append(Result("again", first[id(output)]))
            elif not isinstance(output, Value):
                self.results.append(Result("constant", output))
            elif id(output) in cells:
                self.results.append(Result("cell", cells[id(output)]))
            elif output.requires_grad and output.node.leaf:
                raise Obstacle("it returns a leaf that it has made")
            else:
                self.results.append(Result(stand_ins.type_of(output), slots[output.node.order], output.label))

    def cells_among(self, arguments: Sequence[Any]) -> list[Value]:
        """The handles of the cells, in a call with these arguments."""
        return [arguments[cell] if type(cell) is int else cell for _, cell in self.cells]  # type: ignore[misc]

    def result_slots(self) -> list[int]:
        return [result.source for result in self.results if not isinstance(result.kind, str)]

    def _has_escaped(self, record: Record) -> bool:
        """Whether something holds a Value that the call made, which a replay would neither renew nor read."""
        expected = {*self.result_slots(), *[pair[0] for pair in (*self.writes, *self.cells, *self.arrays)]}
        counts = [count - 1 for count in map(sys.getrefcount, list(record.slots))]
        is_held = held_outside(lines_of(record.steps), counts)
        return any(held and slot not in expected for slot, held in enumerate(is_held))

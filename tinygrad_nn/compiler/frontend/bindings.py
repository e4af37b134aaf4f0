"""Where a traced call's inputs came from and where its results went, so that a replay can do the same.

A *cell* is a Value from outside that the call reads: one that the function captured, or one of its arguments.
"""

from __future__ import annotations

import gc
import numbers
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.frontend.buffers import align
from tinygrad_nn.compiler.frontend.capture import Obstacle
from tinygrad_nn.compiler.frontend.lines import MEASURED
from tinygrad_nn.compiler.frontend.script import Script, by_slot
from tinygrad_nn.compiler.frontend.tape import Update
from tinygrad_nn.compiler.frontend.trace import CHANGED_BY_A_THREAD, Trace
from tinygrad_nn.engine import Value
from tinygrad_nn.engine.mode import interpreting, recording
from tinygrad_nn.engine.refcounts import UNSHARED, references

# A first call may do these while it sets itself up, so they are held against a function only the second time.
KEEPS_A_VALUE = "it keeps a Value that it made somewhere other than in what it returns"
CHANGES_A_SETTING = "it changes a setting that it depends on"


class Argument(NamedTuple):
    """One that the function got a stand-in for."""

    at: int
    original: Any
    stand_in: Value
    order: float  # of the stand-in's first node


class Cell(NamedTuple):
    handle: Value | int  # or its position among the arguments
    slot: int | None  # that it fills, if anything reads it
    sample: Any  # has the `shape`, `dtype`, `requires_grad` and `leaf` that its node must have


class Result(NamedTuple):
    kind: Any  # Value, np.ndarray or float for a slot's numbers; or else "cell", "again" or "constant"
    source: Any  # a slot, an index into the cells or the results, or the constant
    label: str | None = None


class Bindings:
    """Raises an Obstacle if there are none. An input that is neither among the `arrays` nor a cell's is a constant."""

    def __init__(self, trace: Trace, arguments: Sequence[Argument], outputs: list[Any]) -> None:
        """Only the list `outputs` should be holding the function's results."""
        self._trace, self._written = trace, trace.written()
        self._check_results(outputs, arguments)
        self._unview(outputs)
        given = {id(argument.stand_in): argument.at for argument in arguments}
        for argument in arguments:
            is_array = type(argument.original) is not Value or argument.original._view is not None
            if is_array and argument.stand_in.node.order != argument.order:
                raise Obstacle("it writes to an array, or a view, that it was given")
        for output in outputs:
            if isinstance(output, Value):
                trace.note_read(output)
        read = trace.read()
        ends = self._put_on_tape(outputs, {id(value) for value, _ in read})

        tape = trace.recorder.tape
        nodes = by_slot(tape)
        self.script = script = Script(tape, nodes)
        if any(nodes[slot].leaf in trace.recorder.changed_by_others for slot in script.leaves.values()):
            raise Obstacle(CHANGED_BY_A_THREAD)
        slots = {nodes[slot].order: slot for slot in range(len(nodes)) if slot not in script.effects}
        self.arrays = {
            slots[each.order]: each.at for each in arguments if each.order > trace.start and each.order in slots
        }
        self.cells: list[Cell] = []
        indices: dict[int, int] = {}
        for value, order in read:
            if order in slots or id(value) in self._written or any(value is output for output in outputs):
                indices[id(value)] = len(self.cells)
                self.cells.append(
                    Cell(
                        given.get(id(value), value),
                        slots.get(order),
                        _sample(trace.before.get(id(value)) or value._peek()),
                    )
                )
        filled = Counter(cell.slot for cell in self.cells)
        if any(order < trace.start and slot not in filled for order, slot in slots.items()):
            raise Obstacle("it reads a Value that is gone when it returns")
        self.constants = {
            slot: nodes[slot].value for slot in script.inputs if slot not in filled and slot not in self.arrays
        }
        self.states = [nodes[slot].state for slot in script.states]
        self.writes: dict[int, int | None] = {}  # by cell: the slot of its new node, or None for a step in place
        for key, value in self._written.items():
            if filled[(slot := self.cells[indices[key]].slot)] > 1 and slot is not None:
                raise Obstacle("it writes to a Value that shares its node with another")
            if value._view is not None or (value.requires_grad and not value._peek().leaf):
                raise Obstacle("it leaves a graph, or a view, in a Value that outlives it")
            self.writes[indices[key]] = None if type(value._node) is Update else slots[ends[key]]
        self.results = self._results(outputs, indices, {key: slots[order] for key, order in ends.items()})
        self.result_slots = [result.source for result in self.results if not isinstance(result.kind, str)]
        self.wanted = tuple(sorted({*self.result_slots, *[slot for slot in self.writes.values() if slot is not None]}))
        self.keeps_graph = not script.states and any(script.lines[slot].requires_grad for slot in self.result_slots)
        if self.keeps_graph and any(line.op is MEASURED for _, line in script.results()):
            raise Obstacle("it clips gradients and returns a graph")
        if self._has_escaped(nodes):
            gc.collect()  # a cycle may be all that holds it
            if self._has_escaped(nodes):
                raise Obstacle(KEEPS_A_VALUE)
        align(script, nodes)
        del self._trace, self._written

    def _check_results(self, outputs: list[Any], arguments: Sequence[Argument]) -> None:
        trace, counts = self._trace, list(map(references, outputs))
        views: list[Any] = [output for output in outputs if type(output) is Value and output._view is not None]
        own = Counter(map(id, [*outputs, *[view._view.base for view in views]]))  # by `outputs`, and by views
        if any(
            trace.stand_ins.type_of(view) is Value and view._view.base._peek().order < trace.start for view in views
        ):
            raise Obstacle("it returns a view of a Value that it did not make")
        known = {*[id(argument.stand_in) for argument in arguments], *self._written}
        for output, count in zip(outputs, counts, strict=True):
            if type(output) is Value:
                is_held_elsewhere = count >= UNSHARED + own[id(output)]  # UNSHARED already allows for one holder
                if is_held_elsewhere and output._peek().order > trace.start and id(output) not in known:
                    raise Obstacle(KEEPS_A_VALUE)
            elif not (
                isinstance(output, numbers.Number | str | np.ndarray | np.generic)
                or getattr(output, "is_parameter", False)
            ):
                raise Obstacle(f"it returns a {type(output).__name__}, which may hold results that only it can find")
        if trace.has_changed_a_setting():
            raise Obstacle(CHANGES_A_SETTING)
        if trace.generators.have_drawn():
            raise Obstacle("it draws random numbers from NumPy or `random`. Use nn.random, or pass the draws in")

    def _unview(self, outputs: list[Any]) -> None:
        """A view holds on to its base, so each result that is one becomes a Value of its own."""
        views: dict[int, Any] = {
            id(output): output for output in outputs if type(output) is Value and output._view is not None
        }
        bases = [id(view._view.base) for view in views.values() if self._trace.stand_ins.type_of(view) is Value]
        if any(id(output) in bases for output in outputs):
            raise Obstacle("it returns a Value and also a view of it")
        with interpreting(self._trace):
            plain = {key: Value.of(view.node) for key, view in views.items()}
        outputs[:] = [plain.get(id(output), output) for output in outputs]

    def _put_on_tape(self, outputs: list[Any], cells: set[int]) -> dict[int, float]:
        """By id, the order of a node on the tape for each result and each Value that was written to."""
        recorder, ends = self._trace.recorder, {}
        made = [value for value in outputs if isinstance(value, Value) and id(value) not in cells]
        for value in made + [value for value in self._written.values() if type(value._node) is not Update]:
            with interpreting(self._trace), recording(value.requires_grad):
                node = value.node
                if id(value) not in cells and node.requires_grad and node.leaf:
                    raise Obstacle("it returns a leaf that it has made")
                ends[id(value)] = (node if node.maker is recorder else recorder.apply(ops.copy, (node,), {}, ())).order
        return ends

    def _results(self, outputs: list[Any], cells: dict[int, int], slots: dict[int, int]) -> list[Result]:
        first: dict[int, int] = {}
        results = []
        for at, output in enumerate(outputs):
            if first.setdefault(id(output), at) != at:
                results.append(Result("again", first[id(output)]))
            elif not isinstance(output, Value):
                results.append(Result("constant", output))
            elif id(output) in cells:
                results.append(Result("cell", cells[id(output)]))
            else:
                results.append(Result(self._trace.stand_ins.type_of(output), slots[id(output)], output.label))
        return results

    def _has_escaped(self, nodes: list[Any]) -> bool:
        """Whether something holds a Value that the call made, which a replay would neither renew nor read."""
        script = self.script
        if not set(self.wanted).issuperset(script.held(nodes)):
            return True
        counts = list(map(references, nodes))
        return any(counts[slot] > UNSHARED + script.references_from_tape[slot] for slot in self.constants)


class _Sample(NamedTuple):
    shape: Any
    dtype: Any
    requires_grad: bool
    is_leaf: bool


def _sample(node: Any) -> _Sample:
    return _Sample(node.value.shape, node.value.dtype, node.requires_grad, node.leaf is not None)

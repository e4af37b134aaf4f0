"""One recorded call, noted in enough detail for a `Routine` to follow the next ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tinygrad_nn.compiler.recording.budget import Budget
from tinygrad_nn.compiler.recording.record import Record
from tinygrad_nn.compiler.recording.recorder import Recorder, is_built_in
from tinygrad_nn.compiler.recording.script import UPDATED, Backward, Clear, Edit, Line, Update, lines_of
from tinygrad_nn.engine import Node, Value, effects
from tinygrad_nn.engine.node import next_order
from tinygrad_nn.ops import Op, Params


@dataclass(eq=False, slots=True)
class Move:
    """An op or an effect that a routine expects."""

    op: Any = None  # or a function of `effects`
    params: Any = None  # for an effect: its rule, or the leaves that it clears
    slots: tuple[int, ...] = ()  # that it reads
    slot: int | None = None  # that it fills
    recording: bool = True
    count: int = 0  # of an effect's operands, how many are parameters
    state: Any = None
    # The routine keeps the rest up to date.
    inputs: tuple[Node, ...] = ()
    node: Any = None
    values: Sequence[int] = ()  # the places of the operands that are Values
    fills: Any = ()  # for each of the others: its place, and the type, shape and dtype that it must have
    check: Any = None
    is_view: bool = False
    parameters: Sequence[Value] = ()
    next: Any = None

    def link(self, nodes: list[Node]) -> None:
        inputs = []
        for slot in self.slots:
            inputs.append(nodes[slot])
        self.inputs = tuple(inputs)
        if self.slot is not None:
            self.node = nodes[self.slot]
            self.node.inputs = () if self.op is effects.edit_gradients else self.inputs

    def redo(self, recorder: Recorder) -> None:
        """Record this move, which a routine had matched."""
        parameters, settings = self.inputs[: self.count], self.inputs[self.count :]
        if self.op is effects.backward:
            recorder.backward(self.inputs[0], None)
        elif self.op is effects.step:
            recorder.step(self.params, self.parameters, self.state, list(map(Value.of, settings)))
        elif self.op is effects.edit_gradients:
            self.node.order = next_order()
            recorder.record_edit(self.params, parameters, settings, self.node)
        elif self.op is not effects.clear_gradients:
            recorder.record.adopt(self.node, self.recording)
        elif self.params is not None:
            recorder.record_clearing(self.params)


class Lesson(Recorder):
    """A recorder that also lists its `moves`."""

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self.moves: list[Move] = []
        self.taught: Record = self.record

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        node = super().apply(op, inputs, params, operands)
        if (slot := self.taught.slots.get(node)) is not None:
            self.moves.append(Move(op, dict(params), self.taught.slots_of(inputs), slot, self.mode.recording))
        return node

    def perform(self, effect: Callable[..., Any], *args: Any) -> Any:
        steps = self.taught.steps
        before = len(steps)
        result = super().perform(effect, *args)
        entries = [entry for step in steps[before:] for entry in step.entries if type(entry) is not Line]
        move = Move(effect)
        match entries:
            case [Backward(root, None)]:
                move.slots = (root,)
            case [Clear()]:
                move.params = [value._peek().leaf for value in args[0]]
            case [Edit(edit, parameters, settings)] if len(parameters) == len(args[1]):
                move.params, move.slots, move.count, move.slot = (
                    edit,
                    parameters + settings,
                    len(parameters),
                    steps[-1].size - 1,
                )
            case [Update(_, parameters, settings)]:
                move.params, move.slots, move.count, move.state = (
                    args[0],
                    parameters + settings,
                    len(parameters),
                    args[2],
                )
            case _ if effect is not effects.clear_gradients or self.record is not self.taught:
                move.op = None
        self.moves.append(move)
        return result

    def can_be_followed(self) -> bool:
        """Whether the call was one compiled run that keeps no graph, and reads no parameter that it has updated."""
        if len(self.runners) != 1 or self.taught.has_adopted or self.has_gone_eager or len(self.record.steps) > 1:
            return False
        (runner,), lines = self.runners, lines_of(self.taught.steps)
        results = [lines[slot] for slot, _ in runner.values if lines[slot].op is not UPDATED]
        if (
            runner.executable is None
            or runner.input_leaves
            or (not self.taught.states and any(r.requires_grad for r in results))
        ):
            return False
        stepped: set[int] = set()
        for move in self.moves:
            if move.op is None or any(slot in stepped or lines[slot].op is UPDATED for slot in move.slots):
                return False
            if move.op is effects.step:
                stepped.update(move.slots[: move.count])
                if any(lines[slot].op for slot in stepped):  # it was assigned to first
                    return False
            elif isinstance(move.op, Op) and move.params and not is_built_in(move.op):  # equal may not mean the same
                return False
        return True

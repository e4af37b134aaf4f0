"""One recorded call, noted in enough detail for a `Routine` to follow the next ones."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn.compiler.recording.budget import Budget
from tinygrad_nn.compiler.recording.record import Record
from tinygrad_nn.compiler.recording.recorder import Recorder
from tinygrad_nn.compiler.recording.script import UPDATED, Backward, Clear, Edit, Line, Update, lines_of
from tinygrad_nn.compiler.reflexes import forgotten
from tinygrad_nn.engine import Node, Value, effects
from tinygrad_nn.engine.mode import Scope
from tinygrad_nn.engine.node import Leaf
from tinygrad_nn.ops import Op, Params
from tinygrad_nn.ops.numpy_api.arguments import holds_operand


class Fill(NamedTuple):
    """An operand that is no Value, and the constant that it becomes."""

    at: int
    slot: int
    shape: Any  # if it was an ndarray with axes
    number: type | None  # its type, if it was a number that `dtype` can take as it is
    dtype: np.dtype[Any]


@dataclass(eq=False, slots=True)
class Operands:
    """What a move reads."""

    count: int = 0
    values: list[tuple[int, int]] = field(default_factory=list)  # (place, slot) of each Value
    firsts: set[int] = field(default_factory=set)  # the places of those that nothing has read before
    fills: list[Fill] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Frame:
    """A scope that does not keep its module alive."""

    outer: Frame | None
    owner: weakref.ref[Any]


@dataclass(eq=False, slots=True)
class Move:
    """An op or an effect that a routine expects."""

    op: Any = None  # or a function of `effects`
    params: Any = None  # for an effect: its rule, or the leaves that it clears
    operands: Operands = field(default_factory=Operands)
    slots: tuple[int, ...] = ()  # that it reads
    slot: Any = None  # that it fills, if any
    recording: bool = True
    frame: Frame | None = None
    is_special: bool = False  # whether the op has a check to run, or gives a view
    parameters: Sequence[Any] = ()  # those of an effect's operands that are parameters
    state: Any = None
    # The routine adds the rest.
    next: Any = None
    steps_before: int = 0  # of optimizers
    shortcut: Callable[..., Any] = forgotten  # past the call of the library that starts here

    def check(self, held: list[Any]) -> None:
        """Raise what the op would about the indices that it was given."""
        self.op.check(*[getattr(held[slot], "value", held[slot]) for slot in self.slots], **self.params)


DONE = Move()  # where a routine stands once it has run, or has been left


class Lesson(Recorder):
    """A recorder that also lists its `moves`."""

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self.moves: list[Move] = []
        self.taught: Record = self.record
        self.cleared: set[Leaf] = set()  # before any other effect, so that the script never sees their gradients
        self.has_run_early = False  # before the function returned
        self._is_regular = True
        self._read: set[int] = set()
        self._frames: dict[int, tuple[Scope, Frame | None]] = {id(self.mode.scope): (self.mode.scope, None)}

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        node = super().apply(op, inputs, params, operands)
        if (slot := self.taught.slots.get(node)) is not None:
            move = self._add(op, dict(params), operands, self.taught.slots_of(inputs), slot)
            move.recording, move.frame = self.mode.recording, self._frame(self.mode.scope)
            move.is_special = bool(op.check or op.gives_view(node.value.shape))
            self._is_regular &= not params or op.is_built_in  # a user's settings may be equal and yet differ
        return node

    def perform(self, effect: Callable[..., Any], *args: Any) -> Any:
        steps = self.taught.steps
        before = len(steps)
        result = super().perform(effect, *args)
        match [entry for step in steps[before:] for entry in step.entries if type(entry) is not Line]:
            case [Backward(root, None)]:
                self.moves.append(Move(effect, slots=(root,)))
            case [Edit(edit, parameters, settings)] if len(parameters) == len(args[1]):
                move = self._add(effect, edit, [*args[1], *args[2]], parameters + settings, steps[-1].size - 1)
                move.parameters = args[1]
            case [Update(rule, parameters, settings)]:
                move = self._add(effect, rule, [*args[1], *args[3]], parameters + settings)
                move.parameters, move.state = args[1], args[2]
            case [] | [Clear()] as entries if effect is effects.clear_gradients and self.record is self.taught:
                self.moves.append(Move(effect, leaves := [value._peek().leaf for value in args[0]]))
                self.cleared.update(() if entries else leaves)
                self._is_regular &= None not in leaves
            case _:
                self._is_regular = False
        return result

    def run(self, is_last: bool) -> None:
        super().run(is_last)
        self.has_run_early |= not is_last and bool(self.runners)

    def link(self) -> None:
        self._is_regular = False

    def _add(self, op: Any, params: Any, given: Sequence[Any], slots: tuple[int, ...], slot: int | None = None) -> Move:
        operands = Operands(len(given))
        for at, (operand, source) in enumerate(zip(given, slots, strict=True)):
            if isinstance(operand, Value):
                operands.values.append((at, source))
                if source in self.taught.inputs and source not in self._read:
                    operands.firsts.add(at)
                self._read.add(source)
            elif holds_operand(operand):
                self._is_regular = False
            else:
                operands.fills.append(Fill(at, source, None, type(operand), np.dtype(object)))
        self.moves.append(move := Move(op, params, operands, slots, slot))
        return move

    def _frame(self, scope: Scope) -> Frame | None:
        if id(scope) not in self._frames:
            self._frames[id(scope)] = scope, scope and Frame(self._frame(scope[0]), weakref.ref(scope[1]))
        return self._frames[id(scope)][1]

    def can_be_followed(self) -> bool:
        """Whether the call was one compiled run, which reads no parameter that it has updated."""
        if len(self.runners) != 1 or self.taught.has_adopted or self.has_gone_eager or len(self.record.steps) > 1:
            return False
        if not self._is_regular or self.runners[0].executable is None:
            return False
        lines, stepped = lines_of(self.taught.steps), set[int]()
        for move in self.moves:
            if any(slot in stepped or lines[slot].op is UPDATED for slot in move.slots):
                return False
            if move.op is effects.step:
                stepped.update(move.slots[: len(move.parameters)])
            if move.op is effects.backward and not lines[move.slots[0]].op:
                return False
        return not any(lines[slot].op for slot in stepped)  # or it was assigned to first

    def finished_moves(self, lines: list[Line]) -> list[Move]:
        """The moves, now that the script says what each constant is."""
        for move in self.moves:
            for i, (at, slot, _, kind, _) in enumerate(fills := move.operands.fills):
                shape, dtype = lines[slot].spec.shape, lines[slot].spec.dtype
                is_number = kind is dtype.type or (kind in (int, float) and dtype.kind == "f")
                fills[i] = Fill(at, slot, shape or None, kind if is_number else None, dtype)
        return self.moves

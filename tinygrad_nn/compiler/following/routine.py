"""The quick way to record a call that does just what an earlier one did.

Each op is only compared with the move that is expected, and is given a waiting node. At the first difference, what has
matched is handed to a `Recorder`, which goes on as if it had been there from the start. So a routine changes no result:
it only spares a small step most of its Python.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise, takewhile
from typing import Any, TypeVar

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.following.lesson import DONE, Frame, Lesson, Move
from tinygrad_nn.compiler.following.shortcuts import Notes, Shortcut, Unsuitable
from tinygrad_nn.compiler.following.slots import Slots
from tinygrad_nn.compiler.following.waiting import link
from tinygrad_nn.compiler.holders import end_loans
from tinygrad_nn.compiler.patience import Patience
from tinygrad_nn.compiler.recording.record import FAILURES, deliver_all
from tinygrad_nn.compiler.recording.recorder import Recorder, is_plain_data
from tinygrad_nn.compiler.recording.script import lines_of
from tinygrad_nn.engine import Interpreter, Node, Pending, Value, effects
from tinygrad_nn.engine.mode import Mode, interpreting, thread
from tinygrad_nn.engine.value import apply, as_nodes
from tinygrad_nn.engine.views import View
from tinygrad_nn.ops import Array, Op, Params
from tinygrad_nn.ops.numpy_api.arguments import holds_operand

Function = TypeVar("Function", bound=Callable[..., Any])
MOST_MOVES = 1000  # for single ops to be worth their own shortcuts
MOST_OWNERS = 8  # whose calls start at one move
_KEYWORDS = object()
_new, _ndarray = object.__new__, np.ndarray


class Routine(Interpreter):
    """Follows calls for as long as it has no `successor`. After that it is spent, and passes everything on."""

    __slots__ = ("move",)

    def __init__(self, lesson: Lesson) -> None:
        lines = lines_of(lesson.taught.steps)
        self.budget, self.runners, self.moves = lesson.budget, lesson.runners, lesson.finished_moves(lines)
        self.mode, self.scope, self.calls = lesson.mode, lesson.mode.scope, 0
        self.successor: Recorder | None = None
        self.notes: Notes | None = None
        self.first, self.end, self.move = self.moves[0], Move(), DONE
        for move, following in pairwise([*self.moves, self.end]):
            move.next, following.steps_before = following, move.steps_before + (move.op is effects.step)
        self.steps = [move for move in self.moves if move.op is effects.step]
        self.slots = Slots(lesson, lines, self.steps, weakref.ref(self))
        self.held = self.slots.held

    def begin(self, mode: Mode) -> None:
        self.scope, self.move = mode.scope, self.first
        if mode is self.mode and self.slots.start_quickly():
            mode.interpreter = self
            return
        self.slots.start()
        self.mode, mode.interpreter = mode, self
        if self.slots.has_lent_gradient():
            self.leave()

    def handle(self, op: Op, operands: Sequence[Any], params: Params) -> Value:
        move = self.move
        if op is move.op and params == move.params:
            if not self.notes and (value := move.shortcut(op, op, operands)) is not None:
                return value
            if self.mode.recording is move.recording and (value := self._follow(move, operands, params)) is not None:
                return value
        if op is ops.slice and is_plain_data(operands[0].node):
            with interpreting(None):
                return apply(op, operands, params)
        return self.leave().handle(op, operands, params)

    def _follow(self, move: Move, operands: Sequence[Any], params: Params) -> Value | None:
        slots = self.slots
        if slots.is_settled and move not in slots.shortcuts and not self.notes and len(self.moves) <= MOST_MOVES:
            slots.shortcuts[move] = None
            shortcut = Shortcut(slots, move.op, move.op, [])
            return self._learn(shortcut, functools.partial(self._follow, move, operands, params), tuple(operands))
        if not (self._is_inside(move.frame) and self._reads(move, operands)):
            return None
        if move.is_special and move.op.check:
            move.check(self.held)
        self.move = move.next
        if move.is_special and move.op.is_view:
            return View(self.held[move.slot], operands[0], move.op, params)
        value = _new(Value)
        value._node = self.held[move.slot]
        return value

    def _is_inside(self, frame: Frame | None) -> bool:
        """Whether the call is as deep in modules as `frame`, which from now on stands for these ones."""
        scope = self.mode.scope
        while frame and scope:
            scope, owner = scope
            if frame.owner() is not owner:
                frame.owner = weakref.ref(owner)
            frame = frame.outer
        return frame is None and scope is self.scope

    def _reads(self, move: Move, operands: Sequence[Any]) -> bool:
        """Whether these operands will do. Those that are new go into their slots."""
        held, expected = self.held, move.operands
        if len(operands) != expected.count:
            return False
        for at, slot in expected.values:
            if not isinstance(operand := operands[at], Value):
                return False
            if operand._node is not held[slot] and (node := operand._node or operand.node) is not held[slot]:
                is_new = at in expected.firsts and self.move is move  # asking for a node can end the routine
                if not (is_new and self.slots.take(slot, operand, node)):
                    return False
        for at, slot, shape, number, dtype in expected.fills:
            if type(operand := operands[at]) is _ndarray and operand.shape == shape and operand.dtype == dtype:
                held[slot] = operand.copy()
            elif type(operand) is number:
                held[slot] = dtype.type(operand)
            elif not holds_operand(operand) and self.slots.lines[slot].describes(array := as_nodes(operands)[at].value):
                held[slot] = array
            else:
                return False
        if self.notes:
            self.notes.moves.append((move, operands))
        return self.move is move

    def call(self, function: Callable[..., Any], owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`function(owner, *args, **kwargs)`, which is the library's own and is not run if there is a shortcut."""
        flat = (*args, _KEYWORDS, *kwargs, *kwargs.values()) if kwargs else args
        if not self.notes and (result := self.move.shortcut(function, owner, flat)) is not None:
            return result
        if self.notes is None and self.slots.is_settled and self._is_shortcut_due(owner):
            containers = [] if function is operator.call else owner._containers()
            if containers is not None:
                shortcut = Shortcut(self.slots, function, owner, containers)
                return self._learn(shortcut, functools.partial(function, owner, *args, **kwargs), flat)
        return function(owner, *args, **kwargs)

    def _is_shortcut_due(self, owner: Any) -> bool:
        owners = self.slots.attempts.setdefault(self.move, {})
        if id(owner) not in owners and len(owners) >= MOST_OWNERS:  # such as a module that is made anew on each call
            return False
        shortcut = self.slots.shortcuts.get(self.move)
        patience = owners.get(id(owner)) or owners.setdefault(id(owner), Patience(0))
        return patience.is_due(shortcut.reflex.take_hits() if shortcut and shortcut.owner is owner else 0)

    def _learn(self, shortcut: Shortcut, call: Callable[[], Any], args: tuple[Any, ...]) -> Any:
        """Watch the call, and let `shortcut` stand in for the next."""
        start, reflex = self.move, shortcut.reflex
        reflex.same(reflex.place(self.mode).slot(Mode, "recording"), self.mode.recording)
        try:
            notes = self.notes = Notes()
            result = call()
        finally:
            self.notes = None
        if self.slots.is_settled and self.move not in (start, DONE):
            with suppress(Unsuitable):
                made = shortcut.repeat(args, notes, True if result is None else result)
                reflex.borrow(self)
                reflex.store(reflex.place(self).slot(Routine, "move"), self.move)
                self.slots.shortcuts[start], start.shortcut = shortcut, reflex.finish(made)
        return result

    def perform(self, effect: Callable[..., Any], *args: Any) -> Any:
        move = self.move
        if effect is move.op:
            if effect is effects.backward:
                if args[0] is self.held[move.slots[0]] and args[1] is None:
                    self.move = move.next
                    return None
            elif self._matches(move, args):
                self.move = move.next
                return None if move.slot is None else Value.of(self.held[move.slot])
        return self.leave().perform(effect, *args)

    def _matches(self, move: Move, args: tuple[Any, ...]) -> bool:
        if move.op is effects.clear_gradients:
            return [value._peek().leaf for value in args[0]] == move.params
        rule, parameters, *state, settings = args
        if rule != move.params or len(parameters) != len(move.parameters) or (state and state[0] is not move.state):
            return False
        move.parameters = parameters
        return self._reads(move, [*parameters, *settings])

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        return self.leave().apply(op, inputs, params, operands)

    def observe(self, owner: Any, attribute: str) -> None:
        for step in self.steps[: self.move.steps_before]:
            if any(owner is parameter for parameter in step.parameters):
                return self.flush()

    def rebinding(self, value: Value) -> None:
        self.observe(value, "node")
        if self.notes:
            self.notes.rebound.append(value)

    def link(self) -> None:
        self.leave()

    def flush(self, needed: Node | None = None) -> None:
        if self.notes:
            self.notes.has_read_a_number = True
        if self.successor is None:
            if needed is not None and not isinstance(needed.value, Pending):
                return
            with interpreting(None):
                if self.finish(is_last=False):
                    return
        self.leave().flush(needed)

    def finish(self, is_last: bool = True) -> bool:
        """Run, if the call has done all that was expected and holds no more than was expected."""
        if self.move is not self.end:
            return self.move is DONE and self.successor is None
        slots = self.slots
        if slots.discards_graph is (not is_last):
            return False
        if self.budget.last_call is not self.runners:
            self.budget.settle(self.runners)
        if buffers := slots.gather_quickly():
            if self.move is DONE:
                return True
            launch = slots.launch
        elif arranged := slots.arrange():
            launch, buffers = arranged
        else:
            return False
        try:
            launch.run(buffers, functools.partial(self._link, slots.graph()) if slots.keeps_graph else self._commit)
        except FAILURES:
            return False  # nothing has changed, and a Recorder knows how much to do before it raises
        for step in self.steps:
            end_loans(step.parameters)
        return True

    def _commit(self, results: list[Array]) -> None:
        self.move = DONE
        self.slots.commit(results)

    def _link(self, graph: list[Any], results: list[Array]) -> None:
        self.move = DONE
        link(self.moves, graph, self.scope)
        deliver_all(self.runners[0], graph, False, results)

    def leave(self) -> Recorder:
        """Hand what has matched so far to a Recorder, and install that."""
        if self.successor is None:
            stop = self.move
            matched = [] if stop is DONE else list(takewhile(lambda move: move is not stop, self.moves))
            self.slots.unsettle()
            effects.all_or_nothing(link, matched, self.held, self.scope)
            recorder = Recorder(self.budget)
            self.successor, self.move, recorder.mode = recorder, DONE, self.mode  # another thread may be asking
            if self.mode.interpreter is self:
                self.mode.interpreter = recorder
            with interpreting(recorder):
                for move in matched:
                    _redo(move, self.held, recorder)
            self.slots.drop()
        return self.successor


def _redo(move: Move, held: list[Any], recorder: Recorder) -> None:
    inputs = [held[slot] for slot in move.slots]
    parameters, settings = inputs[: len(move.parameters)], inputs[len(move.parameters) :]
    if move.op is effects.backward:
        recorder.backward(inputs[0], None)
    elif move.op is effects.step:
        for parameter, node in zip(move.parameters, parameters, strict=True):
            parameter._node, parameter._draft = node, None  # the step ended any loan of its data
        recorder.step(move.params, move.parameters, move.state, list(map(Value.of, settings)))
    elif move.op is effects.edit_gradients:
        recorder.record_edit(move.params, parameters, settings, held[move.slot])
    elif move.op is effects.clear_gradients:
        recorder.clear_leaves(move.params)
    else:
        recorder.record.adopt(held[move.slot], move.recording)


def repeatable(function: Function) -> Function:
    """Let a routine take a shortcut past this function. See `shortcuts` for what it has to promise."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if type(routine := thread.mode.interpreter) is Routine:
            return routine.call(operator.call, function, args, kwargs)
        return function(*args, **kwargs)

    return call  # type: ignore[return-value]


def passes(x: Array, test: Callable[[Array], Any]) -> bool:
    """Whether `x` is a plain array that passes `test`. A shortcut tests the array that it is given in its place."""
    if type(x) is not np.ndarray:
        return False
    if type(routine := thread.mode.interpreter) is Routine and routine.notes:
        routine.notes.tests.append((x, test))
    return bool(test(x))

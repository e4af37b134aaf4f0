"""The quick way to record a call that does just what the last few did.

A routine keeps the nodes of one script from call to call. Each op is then only compared with the one that is expected,
and is given the waiting node. At the first difference, what has matched is handed to a `Recorder`, which goes on as if
it had been there from the start. So a routine changes no result: it only spares a small step most of its Python.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile
from operator import attrgetter
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.following.lesson import Lesson, Move
from tinygrad_nn.compiler.recording.record import FAILURES, deliver
from tinygrad_nn.compiler.recording.recorder import Recorder, is_plain_data
from tinygrad_nn.compiler.recording.runner import UNSHARED, is_writable
from tinygrad_nn.compiler.recording.script import UPDATED, lines_of
from tinygrad_nn.engine import Interpreter, Node, Pending, Value, effects
from tinygrad_nn.engine.mode import Mode, interpreting
from tinygrad_nn.engine.node import next_order
from tinygrad_nn.engine.value import apply, as_nodes
from tinygrad_nn.engine.views import View
from tinygrad_nn.ops import Array, Op, Params

END, DONE = Move(), Move()  # every move has matched; and the record has also run
_value_of, _count, _new = attrgetter("value"), sys.getrefcount, object.__new__


class Routine(Interpreter):
    """Follows calls for as long as it has no `successor`. After that it is spent, and passes everything on."""

    mode: Mode

    def __init__(self, lesson: Lesson) -> None:
        record, (runner,) = lesson.taught, lesson.runners
        self.budget, self.runner, self.moves, self.lines = lesson.budget, runner, lesson.moves, lines_of(record.steps)
        self.leaves, self.states = list(record.leaves), [state for _, state in record.states.values()]
        self.successor: Recorder | None = None
        self.stepped: list[Value] = []
        self.calls = 0
        # The node of an input is a blank until the real one is met. A parameter is updated within its own node.
        self.nodes = [Node(line.spec, line.requires_grad, line.op, (), line.params) for line in self.lines]
        self.touching: dict[int | None, list[Move]] = {}  # by slot: the moves that fill or read it
        for move, following in pairwise([*self.moves, END]):
            move.link(self.nodes)
            move.next, move.values = following, list(range(len(move.slots)))
            if isinstance(move.op, Op):
                move.check, move.is_view = move.op.check, move.op.is_view and bool(move.node.value.shape)
            for slot in {move.slot, *move.slots}:
                self.touching.setdefault(slot, []).append(move)
        waiting = [move for move in self.moves if not isinstance(move.op, Op) and (move.slots or move.params)]
        self.first_effect = waiting[0] if waiting else None
        self.first = self.move = self.moves[0]

        adjoints, updated = (
            dict(runner.adjoints),
            {s: line.args[0] for s, line in enumerate(self.lines) if line.op is UPDATED},
        )
        self.kept = [(slot, at, adjoints.get(slot)) for slot, at in runner.values if slot not in updated]
        self.scalars = [(updated[s], at) for s, at in runner.values if s in updated and not self.lines[s].spec.shape]
        self.written = set(updated.values())
        # Nothing else may hold a node that is to be used again, nor a parameter's, apart from the parameter itself.
        reused = {move.slot for move in self.moves if move.slot is not None} - {slot for slot, _, _ in self.kept}
        self.unshared = [(slot, _count(self.nodes[slot]) + (slot in self.written)) for slot in [*reused, *self.written]]
        self.in_place = {slot for slot, _ in runner.overwritten}
        self.changing = [(at, slot) for at, slot in enumerate(runner.input_slots) if slot not in self.in_place]
        self.buffers: list[Any] = []
        self.outputs: list[Array] = []
        self.guarded: list[Any] = []
        self.counts: list[int] = []

    def follow(self, op: Op, operands: Sequence[Any], params: Params) -> Value | None:
        """The result of `op` if it is the one that is expected, and otherwise None."""
        move = self.move
        if op is not move.op or params != move.params or self.mode.recording is not move.recording:
            return None
        if not self._reads(move, operands):
            return None
        node = move.node
        self.move, node.order, node.name = move.next, next_order(), None
        if move.is_view:
            return View(node, operands[0], op, params)
        value = _new(Value)
        value._node = node
        return value

    def handle(self, op: Op, operands: Sequence[Any], params: Params) -> Value:
        if (value := self.follow(op, operands, params)) is not None:
            return value
        if op is ops.slice and is_plain_data(operands[0].node):
            with interpreting(None):
                return apply(op, operands, params)
        return self.leave().handle(op, operands, params)

    def _reads(self, move: Move, operands: Sequence[Any]) -> bool:
        """Whether these are the operands that `move` expects, or can be made so."""
        inputs = move.inputs
        try:
            is_same = len(operands) == len(inputs)
            for at in move.values if is_same else ():
                if operands[at]._node is not inputs[at]:
                    is_same = False
            for at, kind, shape, dtype in move.fills if is_same else ():
                if type(operand := operands[at]) is not kind:
                    is_same = False
                elif not shape:
                    inputs[at].value = dtype.type(operand)
                elif operand.shape == shape and operand.dtype is dtype:
                    inputs[at].value = operand.copy()
                else:
                    is_same = False
        except AttributeError:  # something that is no Value
            is_same = False
        if not (is_same or self._takes(move, operands)):
            return False
        if move.check:
            move.check(*map(_value_of, move.inputs), **move.params)
        return True

    def _takes(self, move: Move, operands: Sequence[Any]) -> bool:
        """Accept other inputs than last time, if this move is the first to read them and they are of the same kind."""
        nodes = as_nodes(operands)
        if self.successor or len(nodes) != len(move.slots):
            return False
        for at, (slot, node) in enumerate(zip(move.slots, nodes, strict=True)):
            if node is not self.nodes[slot]:
                if self.touching[slot][0] is not move or slot in move.slots[:at] or not self._fits(slot, node):
                    return False
                self.nodes[slot] = node
                if slot in self.written:
                    self.guarded, self.buffers = [], []
                for each in self.touching[slot]:
                    each.link(self.nodes)
                is_fill = _can_be_refilled(operands[at], node.value)
                move.values = [other for other in move.values if other != at] + [at] * (not is_fill)
                fill = (at, type(operands[at]), node.value.shape, node.value.dtype)
                move.fills = [other for other in move.fills if other[0] != at] + [fill] * is_fill
        if move.op is effects.step:  # a step ends any loan of a parameter's data
            for parameter, node in zip(operands[: move.count], nodes, strict=False):
                parameter._node, parameter._draft = node, None
        return True

    def _fits(self, slot: int, node: Node) -> bool:
        line, array = self.lines[slot], node.value
        if line.op or isinstance(array, Pending) or (slot in self.written and not is_writable(array)):
            return False
        if (array.shape, array.dtype, node.requires_grad) != (line.spec.shape, line.spec.dtype, line.requires_grad):
            return False
        if line.leaf is None or node.leaf is None:
            return line.leaf is node.leaf
        if node.leaf is not self.leaves[line.leaf]:
            is_shared = sum([other.leaf == line.leaf for other in self.lines]) > 1
            if node.leaf.adjoint is not None or node.leaf.lent is not None:
                return False
            if is_shared or line.leaf in self.runner.cleared or node.leaf in self.leaves:
                return False
            self.leaves[line.leaf] = node.leaf
        return True

    def perform(self, effect: Callable[..., Any], *args: Any) -> Any:
        move = self.move
        if move is self.first_effect:  # the script was compiled for parameters that have no gradient yet
            for leaf in self.leaves:
                if leaf.adjoint is not None or leaf.lent is not None:
                    return self.leave().perform(effect, *args)
        if effect is not move.op:
            pass
        elif effect is effects.step:
            rule, parameters, state, settings = args
            if (
                rule is move.params
                and state is move.state
                and len(parameters) == move.count
                and self._reads(move, parameters + settings)
            ):
                self.move, move.parameters, self.stepped = move.next, parameters, self.stepped + parameters
                return None
        elif effect is effects.backward:
            if args[0] is move.inputs[0] and args[1] is None:
                self.move = move.next
                return None
        elif effect is effects.edit_gradients:
            if args[0] == move.params and len(args[1]) == move.count and self._reads(move, [*args[1], *args[2]]):
                self.move = move.next
                return Value.of(move.node)
        elif move.params is None:  # gradients are cleared at once if no effect is waiting
            self.move = move.next
            return effects.clear_now(args[0])
        elif [value._peek().leaf for value in args[0]] == move.params:
            self.move = move.next
            return None
        return self.leave().perform(effect, *args)

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        return self.leave().apply(op, inputs, params, operands)

    def observe(self, owner: Any, attribute: str) -> None:
        if self.stepped and any(owner is parameter for parameter in self.stepped):
            self.flush()

    def rebinding(self, value: Value) -> None:
        self.observe(value, "node")

    def flush(self, needed: Node | None = None) -> None:
        if self.successor or ((needed is None or isinstance(needed.value, Pending)) and not self.finish()):
            self.leave().flush(needed)

    def finish(self) -> bool:
        """Run, if the call has done all that was expected and holds no more than was expected."""
        if self.move is not END:
            return self.move is DONE and self.successor is None
        if ([*map(_count, self.guarded)] != self.counts or not self.buffers) and not self._gather():
            return False
        nodes, buffers, mode = self.nodes, self.buffers.copy(), self.mode
        for position, slot in self.changing:
            buffers[position] = nodes[slot].value
        interpreter, mode.interpreter = mode.interpreter, None
        try:
            self.runner.launch(buffers, self.leaves, self._commit)
        except FAILURES:
            return False  # nothing has changed, and a Recorder knows how much to do before it raises
        finally:
            mode.interpreter = interpreter
        return True

    def _gather(self) -> bool:
        """Collect the buffers that stay from call to call, unless something holds a node or array that must be ours.

        While the reference counts of `guarded` stay as they are now, that is still so.
        """
        nodes, runner = self.nodes, self.runner
        runner.give_back(self.outputs)
        self.guarded, self.buffers, self.outputs = [], [], []
        for slot, count in self.unshared:
            if _count(nodes[slot]) != count or (slot in self.in_place and _count(nodes[slot].value) != UNSHARED):
                return False
        buffers = [nodes[slot].value if slot in self.in_place else None for slot in runner.input_slots]
        self.outputs = runner.complete(buffers, self.states)
        self.guarded = [nodes[slot] for slot, _ in self.unshared] + [array for array in buffers if array is not None]
        self.buffers, self.counts = buffers, [*map(_count, self.guarded)]
        return True

    def _commit(self, results: list[Array]) -> None:
        self.move, self.stepped, nodes = DONE, [], self.nodes
        for slot, position in self.scalars:
            nodes[slot].value = results[position]
        for slot, position, adjoint in self.kept:
            node = nodes[slot]
            nodes[slot] = Node(node.value, node.requires_grad, node.op, (), node.params)
            for move in self.touching[slot]:
                move.link(nodes)
            deliver(node, results[position], True)
            node.adjoint = None if adjoint is None else results[adjoint]

    def leave(self) -> Recorder:
        """Hand what has matched so far to a Recorder, and install that."""
        if self.successor is None:
            recorder = self.successor = Recorder(self.budget)
            if self.mode.interpreter is self:
                self.mode.interpreter = recorder
            stop, self.move, self.stepped = self.move, DONE, []
            with interpreting(recorder):
                for move in takewhile(lambda move: stop not in (move, DONE), self.moves):
                    move.redo(recorder)
            self.runner.give_back(self.outputs)
            self.nodes, self.guarded, self.buffers, self.outputs = [], [], [], []
            for move in self.moves:  # whoever still holds one must not make its nodes look wanted
                move.inputs, move.node, move.fills = (), None, ()
        return self.successor


def _can_be_refilled(operand: Any, array: Array) -> bool:
    """Whether it is an array or a number, such that the next of its kind can simply be copied into its constant."""
    kind, dtype = type(operand), array.dtype
    return (kind is np.ndarray and array.ndim > 0) or kind is dtype.type or (kind in (int, float) and dtype.kind == "f")

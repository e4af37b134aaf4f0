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
from tinygrad_nn.compiler.lesson import Lesson, Move
from tinygrad_nn.compiler.record import FAILURES, deliver
from tinygrad_nn.compiler.recorder import Recorder, is_plain_data
from tinygrad_nn.compiler.runner import UNSHARED, is_writable
from tinygrad_nn.compiler.script import UPDATED, lines_of
from tinygrad_nn.engine import Interpreter, Node, Pending, Value, effects
from tinygrad_nn.engine.mode import Mode, interpreting
from tinygrad_nn.engine.node import next_order
from tinygrad_nn.engine.value import apply, as_nodes
from tinygrad_nn.engine.views import View
from tinygrad_nn.ops import Array, Op, Params

END, DONE = Move(), Move()  # every move has matched; and the record has also run
_node_of, _value_of, _count, _new = attrgetter("_node"), attrgetter("value"), sys.getrefcount, object.__new__
_IN_NODE_AND_LIST = UNSHARED + 1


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
            move.next, move.fills = following, [None] * len(move.slots)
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
        self.counts: list[Any] = [(s, _count(self.nodes[s]) + (s in self.written)) for s in [*reused, *self.written]]
        self.positions = [position for _, position in runner.overwritten]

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
        at, inputs, fills = 0, move.inputs, move.fills
        try:
            for operand in operands:
                if (fill := fills[at]) is None:
                    if operand._node is not inputs[at]:
                        break
                elif type(operand) is not fill[0]:
                    break
                elif not fill[1]:
                    inputs[at].value = fill[2].type(operand)
                elif operand.shape == fill[1] and operand.dtype is fill[2]:
                    inputs[at].value = operand.copy()
                else:
                    break
                at += 1
            else:
                if at == len(inputs) and not move.check:
                    return True
        except (AttributeError, IndexError):  # something that is no Value, or too many
            pass
        if not (at == len(inputs) == len(operands) or self._takes(move, operands)):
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
                for each in self.touching[slot]:
                    each.link(self.nodes)
                move.fills[at] = _fill_for(operands[at], node.value)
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
        nodes = self.nodes
        for slot, count in self.counts:
            if _count(nodes[slot]) != count:
                return False
        buffers = []
        for slot in self.runner.input_slots:
            buffers.append(nodes[slot].value)
        for position in self.positions:
            if _count(buffers[position]) != _IN_NODE_AND_LIST:
                return False
        mode = self.mode
        interpreter, mode.interpreter = mode.interpreter, None
        try:
            self.runner.run(buffers, self.states, self.leaves, self._commit)
        except FAILURES:
            return False  # nothing has changed, and a Recorder knows how much to do before it raises
        finally:
            mode.interpreter = interpreter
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
            self.nodes.clear()
            for move in self.moves:  # whoever still holds one must not make its nodes look wanted
                move.inputs, move.node, move.fills = (), None, ()
        return self.successor


def _fill_for(operand: Any, array: Array) -> tuple[type, Any, Any] | None:
    """For an array or a number: what the next one must be like, to be simply copied into the same constant."""
    kind, dtype = type(operand), array.dtype
    is_plain = (kind is np.ndarray and array.ndim) or kind is dtype.type or (kind in (int, float) and dtype.kind == "f")
    return (kind, array.shape, dtype) if is_plain else None

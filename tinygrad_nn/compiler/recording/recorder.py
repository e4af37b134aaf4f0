"""Recording: a jitted function's Python runs as always, but its ops and effects are only written down."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.ir.tracing import infer, requires_grad
from tinygrad_nn.compiler.recording.budget import Budget
from tinygrad_nn.compiler.recording.record import Record
from tinygrad_nn.compiler.recording.runner import Runner
from tinygrad_nn.compiler.recording.script import MEASURED, UPDATED, Backward, Clear, Edit, Line, Update
from tinygrad_nn.engine import Interpreter, Node, Pending, Value, effects, history
from tinygrad_nn.engine.backward import needs_gradient
from tinygrad_nn.engine.mode import interpreting, thread
from tinygrad_nn.engine.node import NO_PARAMS
from tinygrad_nn.engine.value import apply, as_nodes
from tinygrad_nn.ops import Array, Op, Params

_FLOAT = Pending((), np.dtype(np.float64))


def is_plain_data(node: Node) -> bool:
    return not node.requires_grad and not isinstance(node.value, Pending)


class Recorder(Interpreter):
    """Records one call, and runs what it has whenever a number is needed."""

    will_be_replayed = False  # if so, everything must be in the record, and nothing may be done on the side

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.record = Record()
        self.runners: list[Runner] = []
        self.mode = thread.mode
        self.has_gone_eager = False
        self._stepped: list[int] = []

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        record, mode = self.record, self.mode
        if op.check:
            op.check(*[node.value for node in inputs], **params)
        if op is ops.slice and is_plain_data(inputs[0]) and not self.will_be_replayed:
            return self._eagerly(op, inputs, params)  # free, and the next batch's bounds make no new script
        key = record.key([op, mode.recording, *params.items()], inputs)
        try:
            step = record.steps[-1].next.get(key)
        except TypeError:  # a setting that can't be hashed
            step = None
        if step is None:
            return self._apply_anew(op, inputs, params, key)
        node = Node(step.spec, step.requires_grad, op, inputs, params, mode.scope)
        record.slots[node] = step.size - 1
        record.steps.append(step)
        return node

    def _apply_anew(self, op: Op, inputs: tuple[Node, ...], params: Params, key: Any) -> Node:
        record, spec = self.record, None
        try:
            if params and not op.is_built_in:  # 1, 1.0 and True are equal keys, but may not be equal settings
                key = (*key, repr(params))
            spec = self._infer(op, inputs, params) if not params or _is_hashable(key) else None
        finally:
            if spec is None:
                record.forget_unfinished()
        if spec is None:
            return self._without_shape(op, inputs, params)
        line = Line(spec, requires_grad(op, inputs, spec), op, record.slots_of(inputs), params)
        node = Node(spec, line.requires_grad, op, inputs, params, self.mode.scope)
        record.add(key, lambda: [line], [node])
        return node

    def _infer(self, op: Op, inputs: tuple[Node, ...], params: Params) -> Pending | None:
        return infer(op, inputs, params)

    def _without_shape(self, op: Op, inputs: tuple[Node, ...], params: Params) -> Node:
        self.has_gone_eager = True
        for node in inputs:
            self.flush(node)
        return self._eagerly(op, inputs, params)

    def _eagerly(self, op: Op, inputs: tuple[Node, ...], params: Params) -> Node:
        self.mode.interpreter = None
        try:
            return apply(op, [Value.of(node) for node in inputs], params).node
        finally:
            self.mode.interpreter = self

    def flush(self, needed: Node | None = None) -> None:
        if needed is None or (isinstance(needed.value, Pending) and needed in self.record.slots):
            self.run(is_last=False)

    def release(self, value: Value) -> Any:
        array = value._array()
        is_output = any(array is spare for runner in self.runners for spare in runner.spares.values())
        return array.view() if is_output else value.data  # a transform's result is a copy that nothing else will read

    def run(self, is_last: bool) -> None:
        record = self.record
        if len(record.steps) > 1:
            self.record = Record()
            interpreter, self.mode.interpreter = self.mode.interpreter, None
            try:
                record.run(self.budget, self.runners, is_last)
            finally:
                self.mode.interpreter = interpreter

    def perform(self, effect: Callable[..., Any], *args: Any) -> Any:
        result = getattr(self, effect.__name__)(*args)
        if self.record.holds_lent_gradient:  # the user can write to it at any moment, so use it now
            self.flush()
        return result

    def _perform_eagerly(self, effect: Callable[..., Any], *args: Any) -> None:
        self.has_gone_eager = True
        self.flush()
        with interpreting(None):
            effect(*args)

    def backward(self, root: Node, seed: Node | None) -> None:
        nodes = (root,) if seed is None else (root, seed)
        record = self.record
        key = record.key([Backward], nodes)
        if key not in record.steps[-1].next and not self._is_recorded(root):
            record.forget_unfinished()
            return self._backward_through_history(root, seed)
        record.add_effect(key, lambda: [Backward(record.slots[root], None if seed is None else record.slots[seed])])

    def _is_recorded(self, root: Node) -> bool:
        """Whether the record has the whole graph of `root`, and only rules that can't depend on anything else."""
        slots = self.record.slots
        nodes = history([root], lambda node: node.requires_grad and node in slots)
        return all(node.leaf or (self.record.has_made(node) and self._trusts(node.op)) for node in nodes)

    def _trusts(self, op: Any) -> bool:
        return self.will_be_replayed or op.is_built_in  # a user's rule may read a variable, so it is called each time

    def _backward_through_history(self, root: Node, seed: Node | None) -> None:
        """Part of the graph has already run. Record it again, so that the pass can still be compiled."""
        self.flush()
        made: list[Any] = [node for node in history([root], needs_gradient) if not node.leaf]
        if not all(node.inputs and node.op.is_built_in and node.op.family != "discarded" for node in made):
            return self._perform_eagerly(effects.backward, root, seed)
        self.record.has_adopted = True
        for node in made:
            self.record.adopt(node, True)
        self.backward(root, seed)

    def clear_gradients(self, values: Sequence[Value]) -> None:
        if None not in (leaves := [value._peek().leaf for value in values]):
            self.clear_leaves(leaves)
        elif self.record.has_effects or self.will_be_replayed:
            self._perform_eagerly(effects.clear_gradients, values)
        else:
            effects.clear_now(values)

    def clear_leaves(self, leaves: Sequence[Any]) -> None:
        if self.record.has_effects or self.will_be_replayed:
            numbers = tuple(map(self.record.number_of, leaves))
            self.record.add_effect((Clear, numbers), lambda: [Clear(numbers)])
        else:
            for leaf in leaves:
                leaf.adjoint = leaf.lent = None

    def edit_gradients(self, edit: Callable[..., Any], parameters: Sequence[Value], settings: Sequence[Any]) -> Value:
        result = Node(_FLOAT, False, MEASURED)
        self.record_edit(edit, [node for node in as_nodes(parameters) if node.leaf], as_nodes(settings), result)
        return Value.of(result)

    def record_edit(self, edit: Any, parameters: Sequence[Node], settings: Sequence[Node], result: Node) -> None:
        record = self.record
        record.add_effect(
            record.key([Edit, edit, len(parameters)], [*parameters, *settings]),
            lambda: [Edit(edit, record.slots_of(parameters), record.slots_of(settings)), Line(_FLOAT, False, MEASURED)],
            [result],
        )

    def step(self, rule: Any, parameters: Sequence[Value], state: list[Array], settings: Sequence[Value]) -> None:
        olds = [parameter._node or parameter.node for parameter in parameters]
        numbers = [setting._node or setting.node for setting in settings]
        record = self.record
        number = record.states.setdefault(id(state), (len(record.states), state))[0]
        key = record.key([Update, rule, number, len(olds)], olds + numbers)
        step = record.steps[-1].next.get(key) or record.new_step(
            key,
            [Update(rule, record.slots_of(olds), record.slots_of(numbers), number)]
            + [
                Line(Pending(old.value.shape, old.value.dtype), old.requires_grad, UPDATED, (record.slots[old],))
                for old in olds
            ],
        )
        news = [
            Node(line.spec, old.requires_grad, UPDATED, (old,), NO_PARAMS, None, old.leaf)  # type: ignore[union-attr]
            for line, old in zip(step.entries[-len(olds) :], olds, strict=True)
        ]
        effects.all_or_nothing(record.add_update, step, parameters, news)
        if id(state) in self._stepped and not self.will_be_replayed:
            del olds, news
            self.flush()  # a training loop inside the function is one short script many times, not one long one
        else:
            self._stepped.append(id(state))


def _is_hashable(key: Any) -> bool:
    try:
        hash(key)
    except TypeError:
        return False
    return True

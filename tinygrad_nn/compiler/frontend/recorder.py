"""Recording: a jitted function's Python runs as always, but its ops and effects are only written on a tape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tinygrad_nn import ops
from tinygrad_nn.compiler.frontend.adoption import inputs_from_outside, old_graph, tape_of
from tinygrad_nn.compiler.frontend.cache import Cache
from tinygrad_nn.compiler.frontend.deferred import GAVE_UP, Deferred
from tinygrad_nn.compiler.frontend.lines import (
    MEASUREMENT,
    UPDATED,
    Line,
    kind_of,
    line_of,
    lines,
    new_line,
    remembered,
)
from tinygrad_nn.compiler.frontend.policy import is_worth_recording
from tinygrad_nn.compiler.frontend.raising import errstate, is_awaited, is_strict, lenient
from tinygrad_nn.compiler.frontend.tape import Backward, Clear, Edit, Update, recorded
from tinygrad_nn.engine import Interpreter, Node, Pending, Value, effects
from tinygrad_nn.engine.backlog import backlogs
from tinygrad_nn.engine.backward import begin_pass, deliver_gradients
from tinygrad_nn.engine.mode import interpreting, thread
from tinygrad_nn.engine.node import NO_PARAMS, for_user
from tinygrad_nn.engine.value import apply, as_nodes, handle
from tinygrad_nn.ops import Array, Op, Params
from tinygrad_nn.ops.several import Results


class Recorder(Deferred, Interpreter):
    """Records one call, and runs what it has whenever a number is needed."""

    __slots__ = ()
    is_traced = False  # if so, the tape will be replayed, and nothing may be done on the side

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        mode = self.mode
        if len(self.tape) > self.length_limit and self._gives_up():
            with interpreting(None):
                return apply(op, list(map(handle, inputs)), params).node
        key = [op, mode.recording, *params.items()] if params else [op, mode.recording]
        for node in inputs:
            if node.maker is self and node.order > self.start:
                key.append(node.value.kind)
            else:
                is_plain = not (node.maker or node.leaf or node.inputs)  # a constant, or a transform's input
                key.append(kind_of(node.value if is_plain else self.admit(node), node.requires_grad))
        try:
            line = lines.get(key := tuple(key))  # type: ignore[assignment]
        except TypeError:
            return self.eagerly(op, inputs, params, f"the op {op} has settings that are not hashable")
        if line is None:
            if (line := self.new_line(op, inputs, params)) is None:
                return self.eagerly(op, inputs, params, f"the op {op} runs code of its own, or has no shape rule")
            line = remembered(key, line)
        if (line.is_special or errstate(None) is not lenient[0]) and (why := self.obstacle_to(line, inputs)):
            if line.is_worth_running_alone and not (self.is_traced or is_strict()):
                return self._run_now(line, inputs)
            return self.eagerly(op, inputs, params, why)
        node = recorded(line, inputs, mode.scope, self)
        self.tape += (line, node)
        return node

    def _gives_up(self) -> bool:
        """Whether the rest of the call is to run eagerly."""
        if self.length_limit != GAVE_UP:
            if self.is_traced or is_worth_recording(self.tape[::2]):
                self.length_limit = math.inf
                return False
            self.length_limit = GAVE_UP
            self.flush()
        if self.mode.interpreter is self:
            self.mode.interpreter = None
        return True

    def admit(self, node: Node) -> Array:
        """Take note of a node from outside the tape, and give its array."""
        if node.leaf is None:
            self.reads_old_graph |= node.requires_grad and bool(node.inputs)
        elif node.leaf.lent is not None:
            self.reads_lent_gradient = True
        if isinstance(node.value, Pending):
            with interpreting(None):
                return node.computed()
        return node.value

    def new_line(self, op: Op, inputs: tuple[Node, ...], params: Params) -> Line | None:
        # A user's settings may be equal and yet differ, as 1 and True do, so no line is kept for them.
        return (
            None if not op.is_built_in and op.may_raise(params) else new_line(op, inputs, params, self.mode.recording)
        )

    def obstacle_to(self, line: Line, inputs: Sequence[Node]) -> str | None:
        """Why the op can't be put off, if it can't. Raises if it has been given a bad index."""
        op = line.op
        if op.check:
            op.check(*[node.value for node in inputs], **line.params)
        if op in (ops.slice, ops.result) and self.is_free(op, inputs[0]):
            return "it costs nothing"
        if is_strict():
            return "np.errstate is set to raise"
        if not (op.is_built_in or self.is_traced):  # a user's rule may read a variable, so a pass must call it
            self.reads_old_graph = True
        if not (line.may_raise or line.has_checks):
            return None
        if line.may_raise and self.must_raise_in_place():
            return f"the op {op} may raise"
        is_unchecked = not op.check or any(
            isinstance(node.value, Pending) and not node.requires_grad for node in inputs
        )
        return (
            f"it catches exceptions, and {op} may raise one"
            if line.has_checks and is_unchecked and is_awaited()
            else None
        )

    def is_free(self, op: Op, source: Node) -> bool:
        """A slice of a data set is taken at once, so that the next batch's bounds make no new script."""
        return not isinstance(source.value, Pending) and (op is ops.result or not source.requires_grad)

    def must_raise_in_place(self) -> bool:
        return True

    def eagerly(self, op: Op, inputs: tuple[Node, ...], params: Params, why: str) -> Node:
        for node in inputs:
            self.flush(node)
        if self.has_effects and op not in (ops.slice, ops.result):
            self.flush()  # if the op raises, and that ends the program, nothing before it is left undone
        with interpreting(None):
            return apply(op, list(map(handle, inputs)), params).node

    def _run_now(self, line: Line, inputs: tuple[Node, ...]) -> Node:
        """Run the tape with this op at its end. The node then holds its several results, as if it had run eagerly."""
        node = recorded(line, inputs, self.mode.scope, self)
        self.tape += (line, node)
        results = [self.apply(ops.result, (node,), {"index": index}, ()) for index in range(len(line.shape))]
        self.flush()
        node.value = Results([result.computed() for result in results])
        return node

    def flush(self, needed: Node | None = None) -> None:
        if self.tape and (needed is None or (needed.maker is self and needed.order > self.start)):
            installed = (mode := thread.mode).interpreter
            try:
                mode.interpreter = None
                if len(backlogs) > 1:
                    self._make_way_for_effects()
                self.run()
            finally:
                mode.interpreter = installed

    def _make_way_for_effects(self) -> None:
        """Another thread may have put off effects on the same parameters, and be waiting for this one."""
        leaves = {node.leaf for item in self.tape[1::2] for node in item.inputs} - {None}
        for other in backlogs - {self} if self.has_effects else ():
            other.make_way(leaves)

    def finish(self, args: Sequence[Any]) -> None:
        """Run what is left, now that the function has returned from a call with these arguments."""
        if len(backlogs) > 1:
            self._make_way_for_effects()
        self.run(True)
        cache = self.cache
        cache.last_call = self.entries_run
        if cache.budget.is_wary:
            cache.budget.note(args, was_compiled := str not in map(type, self.entries_run))
            cache.calls_in_numpy += not was_compiled

    def release(self, value: Value) -> Any:
        array = value._array()
        entries = self.entries_run
        spares = entries[-1].spares.arrays if entries and type(entries[-1]) is not str else ()
        return array.view() if id(array) in map(id, spares) else for_user(array)  # only `value` would read that spare

    def perform(self, effect: Callable[..., Any], *args: Any) -> Any:
        if self.length_limit == GAVE_UP:
            with interpreting(None):
                return effect(*args)
        if self._foreign_copies:
            self.run_if_copies_changed()
        result = None
        if effect is effects.step:
            self._step(*args)
        elif effect is effects.backward:
            self._backward(*args)
        elif effect is effects.clear_gradients:
            self._clear_gradients(*args)
        else:
            result = self._edit_gradients(*args)
        if self.reads_lent_gradient and self.has_effects and not self.is_traced:
            self.cache.budget.has_cut_a_call = True
            self.flush()  # the user can write to it at any moment, so use it now
            self.reads_lent_gradient = False
        return result

    def _add(self, effect: Any, inputs: tuple[Node, ...]) -> None:
        effect.inputs = inputs
        if not self.has_effects:
            self.has_effects = True
            backlogs.add(self)
        self.tape += (type(effect), effect)

    def admitted(self, nodes: Sequence[Node]) -> tuple[Node, ...]:
        for node in nodes:
            if not (node.maker is self and node.order > self.start):
                self.admit(node)
        return tuple(nodes)

    def perform_eagerly(self, effect: Callable[..., Any], *args: Any) -> None:
        self.flush()
        with interpreting(None):
            effect(*args)

    def _backward(self, root: Node, seed: Node | None) -> None:
        is_plain = seed is None and root.maker is self and root.order > self.start
        inputs = (root,) if is_plain else self.admitted((root,) if seed is None else (root, seed))
        if not self.reads_old_graph and (root.maker is self or root.leaf):
            return self._add(Backward(), inputs)
        return self.backward_through_old_graph(root, seed)

    def backward_through_old_graph(self, root: Node, seed: Node | None) -> None:
        self.flush()
        with interpreting(None):
            nodes, ends = begin_pass(root)
            if not self._adopt(root, seed):
                deliver_gradients(nodes, ends, seed)

    def _adopt(self, root: Node, seed: Node | None) -> bool:
        """Put a graph that has already run on the tape, with a pass through it. False if it can't be compiled."""
        if (nodes := old_graph(root)) is None:
            return False
        self.admitted(inputs_from_outside(nodes))
        if (tape := tape_of(nodes)) is None:
            return False
        self.tape += tape
        self.reads_old_graph = True
        self._add(Backward(), (root,) if seed is None else (root, *self.admitted([seed])))
        return True

    def take_over_backward(self, nodes: list[Node], seed: Node | None) -> bool:
        """Compile a pass that starts outside the function and goes through its results."""
        if self.tape or is_strict():
            return False
        if (cache := self.cache.for_backward) is None:  # one pass is not worth compiling, but more are now expected
            self.cache.for_backward, self.cache.entries = Cache(), {}
            return False
        recorder, root = Recorder(cache, thread.mode), nodes[-1]
        if (cache.budget.is_wary and not cache.budget.should_record(())) or not recorder._adopt(root, seed):
            return False
        nodes.clear()  # a node that the caller held would look wanted
        recorder.finish(())
        return True

    def _clear_gradients(self, values: Sequence[Value]) -> None:
        if not (self.has_effects or self.is_traced):
            return effects.clear_now(values)
        if all(value._peek().leaf for value in values):
            return self._add(Clear(), tuple([value._peek() for value in values]))
        return self.perform_eagerly(effects.clear_now, values)

    def _edit_gradients(self, edit: Callable[..., Any], parameters: Sequence[Value], settings: Sequence[Any]) -> Value:
        effect, nodes = Edit(), [node for node in as_nodes(parameters) if node.leaf]
        effect.rule = edit, len(nodes)
        result, self.is_busy = recorded(MEASUREMENT, (), None, self), True
        try:
            self._add(effect, self.admitted(nodes + as_nodes(settings)))
            self.tape += (MEASUREMENT, result)
        finally:
            self.is_busy = False
        return handle(result)

    def _step(self, rule: Any, parameters: Sequence[Value], state: list[Array], settings: Sequence[Value]) -> None:
        is_repeated = self.has_stepped and any(getattr(item, "state", None) is state for item in self.tape[1::2])
        inputs, is_plain = [value._node for value in (*parameters, *settings)], True
        for node in inputs:
            if not node or node.maker or not node.leaf or node.leaf.lent is not None:  # `not node`: it is a Draft
                inputs, is_plain = self.admitted([value.node for value in (*parameters, *settings)]), False  # type: ignore[assignment]
                break
        update = Update()
        update.inputs, update.rule, update.parameters = tuple(inputs), (rule, len(parameters)), tuple(parameters)
        update.state, update.maker, update.places = state, self, None
        with self.mode.lock:
            try:
                self.is_busy = self.has_stepped = True
                for draft in () if is_plain else effects.drafts_of(parameters):
                    draft.end()
                for parameter in parameters:
                    parameter._node = update
                self._add(update, update.inputs)
            finally:
                self.is_busy = False
        if not is_plain and any(isinstance(node.value, Pending) for node in inputs[: len(parameters)]):
            self._open(update)
        if is_repeated and not self.is_traced:
            del inputs, update, node  # or the run would take these nodes for ones that the user holds
            self.flush()  # a training loop inside the function is one short script many times, not one long one

    def _open(self, update: Update) -> None:
        tape, writes = list[Any](), list[Any]()
        for parameter, old in zip(update.parameters, update.inputs, strict=False):
            new = recorded(line := line_of(UPDATED, NO_PARAMS, old, ()), (old,), None, self)
            new.leaf = old.leaf
            tape += (line, new)
            writes += [(parameter, "_node", new)] * (parameter._node is update)
        effects.at_once([(list.extend, self.tape, tape), *[(setattr, *write) for write in writes]])

    def node_after(self, update: Update, parameter: Value) -> Node:
        """The node of a parameter whose update is on the tape."""
        with self.mode.lock:
            if parameter._node is not update:  # the call has run meanwhile
                return parameter.node
            old = update.peek(parameter)
            if not any(item is update for item in self.tape):
                if not self.is_busy:  # Ctrl-C has cut the step off
                    parameter._node = old
                return old
            if self.mode is thread.mode and not self.is_busy:
                self.run_if_copies_changed()
                if parameter._node is update:
                    self._open(update)
                return parameter.node
            return Node(self.preview().stepped.get(id(old), old.value), old.requires_grad, leaf=old.leaf)

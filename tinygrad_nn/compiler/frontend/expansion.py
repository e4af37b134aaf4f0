"""From a script to the terms of everything that it computes.

The script is acted out on symbols. Its backward passes and optimizer steps run the same rules as they do eagerly,
so no derivative is written twice.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.frontend.lines import MEASURED, UPDATED, Line
from tinygrad_nn.compiler.frontend.rolling import Roller, RollingTracer
from tinygrad_nn.compiler.frontend.script import Script
from tinygrad_nn.compiler.frontend.tape import Backward, Clear, Edit, Update
from tinygrad_nn.compiler.ir.program import Term
from tinygrad_nn.compiler.ir.tracing import Symbol, symbol, term_of
from tinygrad_nn.engine import Node, Value, history
from tinygrad_nn.engine.backward import needs_gradient, pull_back, seed_array
from tinygrad_nn.engine.effects import edit_leaves, updated
from tinygrad_nn.engine.marks import Marks
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.engine.node import Leaf
from tinygrad_nn.engine.value import expand
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.several import Results

FEWEST_SCALARS_TO_SKIP_MARKS = 500


def is_scalar_graph(script: Script) -> bool:
    lines = [line for _, line in script.results()]
    return len(lines) >= FEWEST_SCALARS_TO_SKIP_MARKS and not any(line.shape for line in lines if line.requires_grad)


class Expansion:
    """The world after a script, in symbols: `nodes` by slot, `leaves` by number, and the optimizers' `states`."""

    def __init__(
        self,
        script: Script,
        wanted: Collection[int],
        with_gradient: Collection[int],
        constants: Mapping[int, Array],
        is_careful: bool,
    ) -> None:
        """The slots `wanted` get nodes, as those inside a loop may not. The leaves `with_gradient` have one to
        start with. The slots in `constants` never vary.

        Unless it `is_careful`, costly marks are left out, and the program raises `MarksNeeded` if a NaN turns up.
        """
        self.script, self.tracer = script, RollingTracer()
        self.tracer.presumes_finite = not is_careful
        # Marks cost arrays next to nothing, but double a graph of scalars, which therefore first goes without.
        self._has_marks = is_careful or not is_scalar_graph(script)
        self.leaves: dict[Any, Leaf] = defaultdict(Leaf)
        self.nodes: list[Any] = [None] * len(script.lines)
        self.given: dict[int, Term] = {}  # by slot, the terms whose arrays a run is handed
        for slot, (shape, dtype, needs_grad, leaf) in script.inputs.items():
            term = Term(shape, dtype, value=constants.get(slot))
            self.nodes.append(Node(Symbol(term), needs_grad, leaf=None if leaf is None else self.leaves[leaf]))
            if slot not in constants:
                self.given[slot] = term
        self.gradients_before = {
            leaf: symbol(*script.inputs[script.leaves[leaf]][:2]) for leaf in sorted(with_gradient)
        }
        for leaf, gradient in self.gradients_before.items():
            self.leaves[leaf].set_gradient(gradient)
        self.states_before = {slot: [symbol(*spec) for spec in specs] for slot, specs in script.states.items()}
        self.states: dict[int, list[Any]] = {slot: state.copy() for slot, state in self.states_before.items()}
        self.adjoints: dict[Node, Array] = {}
        self.updated: dict[int, Array] = {}  # by the slot of each parameter, what its update gave
        self._measured: Array = None
        self._known_results: dict[Node, dict[int, Symbol]] = defaultdict(dict)  # of ops that have run, by position
        # A Value that the user holds gets a gradient, which it would not inside a scan.
        held = [slot for slot in wanted if script.passes and script.spec(slot).requires_grad]
        self._roller = Roller(script.lines, script.args, self.nodes, wanted, apart=held)
        self._act_out()

    def reached(self) -> list[int]:
        """The slots of the ops that a backward pass has reached. Within a loop, those that it may have."""
        results = self.script.results()
        if not self.script.passes:
            return []
        nodes, adjoints = self.nodes, self.adjoints
        return [
            slot for slot, line in results if nodes[slot] in adjoints or (nodes[slot] is None and line.requires_grad)
        ]

    def _act_out(self) -> None:
        mode = thread.mode
        earlier = mode.interpreter, mode.recording, mode.scope
        try:  # not `with`, whose exit Ctrl-C can skip
            mode.interpreter, mode.recording, mode.scope = self.tracer, False, None
            with np.errstate(all="ignore"):
                self._roller.act_out(self._act)
        finally:
            mode.interpreter, mode.recording, mode.scope = earlier

    def _act(self, slot: int, line: Any, inputs: Sequence[Node]) -> None:
        if type(line) is Line:
            self.nodes[slot] = self._op(slot, line, tuple(inputs))
        else:
            actions: Any = {Backward: self._backward, Clear: self._clear, Edit: self._edit, Update: self._update}
            actions[line](slot, inputs)

    def _op(self, slot: int, line: Line, inputs: tuple[Node, ...]) -> Node:
        op, mode = line.op, thread.mode
        if op is MEASURED:
            return Node(Symbol(term_of(self._measured)))
        if op is UPDATED:
            return Node(
                Symbol(term_of(self.updated[self.script.args[slot][0]])), line.requires_grad, leaf=inputs[0].leaf
            )
        mode.recording = line.requires_grad
        if op.family == "composite":
            node = expand(op, inputs, line.params)
        elif op.has_several:
            node = self.tracer.apply(op, inputs, line.params, ())
        else:
            node = self.tracer.primitive(op, inputs, line.params, line)
        mode.recording = False
        if op is ops.assign:
            node.leaf = inputs[1].leaf
        if line.may_raise and not line.is_known and op.family != "loop":  # it raises even if nothing uses its result
            self.tracer.checks.append(term_of(node))
        if line.is_known:
            self.given[slot] = Term(line.shape, line.dtype)
            node.value = Symbol(self.given[slot])
            if op is ops.result:
                (parts := self._known_results[inputs[0]])[line.params["index"]] = node.value
                if type(inputs[0].value) is not Results and len(parts) == len(inputs[0].value.shape):
                    done = term_of(inputs[0])  # it has run, so it need not run again to see whether it raises
                    self.tracer.checks[:] = [term for term in self.tracer.checks if term is not done]
                    inputs[0].value = Results(map(parts.get, range(len(parts))))
        return node

    def _backward(self, slot: int, inputs: Sequence[Node]) -> None:
        root, seed = inputs if len(inputs) == 2 else (inputs[0], Node(seed_array(inputs[0], None)))
        nodes: list[Any] = history([root], needs_gradient)
        marks = Marks(Value.of) if self._has_marks else None
        gradients = pull_back(nodes, {root: Value.of(seed)}, Value.of, marks)
        ends = [gradients[node] for node in nodes if node.leaf and gradients[node] is not None]
        if marks is not None:
            marks.confirm(ends)
        elif ends:
            ops.refuse_nan(sum(ends))
        for node in nodes:
            if node.leaf is None:
                self.adjoints[node] = gradients[node]
            else:
                node.leaf.add_gradient(gradients[node])

    def _clear(self, slot: int, inputs: Sequence[Any]) -> None:
        for node in inputs:
            node.leaf.set_gradient(None)

    def _edit(self, slot: int, inputs: Sequence[Node]) -> None:
        edit, count = self.script.effects[slot]
        result = edit_leaves(edit, [node.leaf for node in inputs[:count]], list(map(Value.of, inputs[count:])))
        self._measured = result.astype(np.float64) if isinstance(result, Value) else np.float64(result)

    def _update(self, slot: int, inputs: Sequence[Node]) -> None:
        (rule, count), state = self.script.effects[slot], self.states[self.script.state_of[slot]]
        values, leaves = list(map(Value.of, inputs)), [node.leaf for node in inputs[:count]]
        datas, state[:] = updated(rule, values[:count], leaves, state, values[count:])
        self.updated.update(zip(self.script.parameters_of(slot), datas, strict=True))

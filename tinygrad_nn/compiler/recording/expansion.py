"""From a script to the terms of everything that it computes.

The script is acted out on symbols. Its backward passes and optimizer steps run the same rules as they do eagerly,
so no derivative is written twice.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.ir.program import Term
from tinygrad_nn.compiler.ir.tracing import Symbol, Tracer, symbol, term_of
from tinygrad_nn.compiler.recording.script import MEASURED, UPDATED, Backward, Clear, Edit, Entry, Line, Update
from tinygrad_nn.engine import Node, Value, history
from tinygrad_nn.engine.backward import needs_gradient, pull_back, seed_array
from tinygrad_nn.engine.effects import edit_leaves, updated
from tinygrad_nn.engine.marks import Marks
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.engine.node import Leaf
from tinygrad_nn.engine.value import expand
from tinygrad_nn.ops import Array

FEWEST_SCALARS_TO_SKIP_MARKS = 500


def _can_skip_marks(entries: Sequence[Entry]) -> bool:
    """Marks cost arrays next to nothing, but double a graph of scalars, which therefore first goes without."""
    lines = [entry for entry in entries if type(entry) is Line]
    return len(lines) >= FEWEST_SCALARS_TO_SKIP_MARKS and not any(
        line.spec.shape for line in lines if line.requires_grad
    )


class Expansion:
    """The world after a script, in symbols: `nodes` by slot, `leaves` by number, and the optimizers' `states`."""

    def __init__(
        self,
        entries: Sequence[Entry],
        gradients: Sequence[Array | None],
        states: Sequence[Sequence[Array]],
        constants: Mapping[int, Array],
        is_careful: bool,
    ) -> None:
        """`gradients` and `states` are examples of those before the script. The slots in `constants` never vary.

        Unless it `is_careful`, costly marks are left out, and the program raises `MarksNeeded` if a NaN turns up.
        """
        self.gradients_before: list[Any] = [None if g is None else symbol(g.shape, g.dtype) for g in gradients]
        self.leaves: dict[int, Leaf] = defaultdict(Leaf)
        for number, gradient in enumerate(self.gradients_before):
            self.leaves[number].set_gradient(gradient)
        self.states: list[list[Any]] = [[symbol(array.shape, array.dtype) for array in state] for state in states]
        self.states_before = [state.copy() for state in self.states]
        self.nodes: list[Node] = []
        self.adjoints: dict[Node, Array] = {}
        self.tracer = Tracer()
        self.tracer.presumes_finite = not is_careful
        self._constants, self._has_marks = constants, is_careful or not _can_skip_marks(entries)
        self._results: list[Array] = []  # of the last effect, for the lines that follow it
        actions: Any = {Line: self._line, Backward: self._backward, Clear: self._clear}
        actions |= {Edit: self._edit, Update: self._update}
        mode = thread.mode
        earlier = mode.interpreter, mode.recording
        try:  # not `with`, whose exit Ctrl-C can skip
            mode.interpreter, mode.recording = self.tracer, False
            with np.errstate(all="ignore"):
                for entry in entries:
                    actions[type(entry)](entry)
        finally:
            mode.interpreter, mode.recording = earlier

    def _line(self, line: Line) -> None:
        spec, needs_grad, op, args, params, leaf = line
        inputs = tuple(map(self.nodes.__getitem__, args))
        if op is None:
            term = Term(spec.shape, spec.dtype, value=self._constants.get(len(self.nodes)))
            node = Node(Symbol(term), needs_grad, leaf=None if leaf is None else self.leaves[leaf])
        elif op is UPDATED or op is MEASURED:
            node = Node(Symbol(term_of(self._results.pop(0))), needs_grad, leaf=inputs[0].leaf if inputs else None)
        else:
            thread.mode.recording = needs_grad
            is_composite = op.family == "composite"
            node = expand(op, inputs, params) if is_composite else self.tracer.primitive(op, inputs, params, spec)
            thread.mode.recording = False
            if op is ops.assign:
                node.leaf = inputs[1].leaf
        self.nodes.append(node)

    def _backward(self, effect: Backward) -> None:
        root = self.nodes[effect.root]
        seed = Node(seed_array(root, None)) if effect.seed is None else self.nodes[effect.seed]
        nodes: list[Any] = history([root], needs_gradient)
        marks = Marks(Value.of) if self._has_marks else None
        gradients = pull_back(nodes, {root: Value.of(seed)}, Value.of, marks)
        ends = [gradients[node] for node in nodes if node.leaf and gradients[node] is not None]
        if marks is None:
            ops.refuse_nan(sum(ends))
        else:
            marks.confirm(ends)
        for node in nodes:
            if node.leaf is None:
                self.adjoints[node] = gradients[node]
            else:
                node.leaf.add_gradient(gradients[node])

    def _clear(self, effect: Clear) -> None:
        for leaf in effect.leaves:
            self.leaves[leaf].set_gradient(None)

    def _edit(self, effect: Edit) -> None:
        result = edit_leaves(effect.edit, self._leaves(effect.parameters), self._values(effect.settings))
        self._results = [result.astype(np.float64) if isinstance(result, Value) else np.float64(result)]

    def _update(self, effect: Update) -> None:
        state, datas, leaves = (
            self.states[effect.state],
            self._values(effect.parameters),
            self._leaves(effect.parameters),
        )
        self._results, state[:] = updated(effect.rule, datas, leaves, state, self._values(effect.settings))

    def _leaves(self, slots: Sequence[int]) -> list[Any]:
        return [self.nodes[slot].leaf for slot in slots]

    def _values(self, slots: Sequence[int]) -> list[Array]:
        return [Value.of(self.nodes[slot]) for slot in slots]

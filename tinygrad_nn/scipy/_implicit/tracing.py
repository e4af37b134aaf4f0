"""One call of a user's function, written down as a list of ops that can be done again on other operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine import Interpreter, Node, Value
from tinygrad_nn.engine.mode import interpreting, thread, transforming
from tinygrad_nn.engine.node import now, run
from tinygrad_nn.engine.value import apply, expand
from tinygrad_nn.ops import Array, Op, Params
from tinygrad_nn.ops.numpy_api.arguments import as_operand
from tinygrad_nn.scipy._calls import Function
from tinygrad_nn.transforms.boundary import as_value

Step = tuple[Op, tuple[Any, ...], tuple[int, ...]]  # an op, its settings, and the numbers of its operands


@dataclass(frozen=True, repr=False)
class Trace:
    """`trace(*variables, *captured)`. The arguments are numbered first, and then the result of each step."""

    steps: tuple[Step, ...]
    output: int

    def __call__(self, *arguments: Array) -> Array:
        values = list(arguments)
        for op, settings, sources in self.steps:  # an op's several results stay together, for later steps to pick from
            values.append(Op.__call__(op, *[values[source] for source in sources], **dict(settings)))
        return values[self.output]

    def on_arrays(self, like: Sequence[Array], captured: Sequence[Array]) -> Function:
        """A function of the variables alone. The steps that don't depend on them are done once, now."""
        known: list[Any] = [*[None] * len(like), *captured]
        remaining = []
        for op, settings, sources in self.steps:
            operands = [known[source] for source in sources]
            if any(operand is None for operand in operands):
                remaining.append((len(known), op, dict(settings), sources))
                known.append(None)
            else:
                known.append(run(op, operands, dict(settings)))

        def function(*variables: Any) -> Array:
            values = known.copy()
            values[: len(like)] = [
                np.asarray(x, y.dtype).reshape(y.shape) for x, y in zip(variables, like, strict=True)
            ]
            for at, op, params, sources in remaining:
                values[at] = run(op, [values[source] for source in sources], params)
            return np.array(values[self.output])[()]

        return function


class Logger(Interpreter):
    """Notes each op, and hands it on to the interpreter before it. `replace` may swap an operand from outside."""

    def __init__(self, replace: Callable[[Node], Node] = lambda node: node) -> None:
        self.outer, self.start, self.replace = thread.mode.interpreter, now(), replace
        self.was_recording = thread.mode.recording
        self.steps: dict[Node, tuple[Op, Params, tuple[Node, ...]]] = {}
        self.variables: list[Node] = []
        self.varying: set[Node] = set()
        self.is_local = False  # whether the function read a variable's numbers, so that the steps hold only nearby
        self.overwritten: dict[int, tuple[Value, Node]] = {}

    def call(self, function: Function, *variables: Any) -> Value:
        """The function's result. A buffer from outside that it filled is put back as it was."""
        self.variables = [x.node for x in variables if isinstance(x, Value)]
        self.varying.update(self.variables)
        try:
            with interpreting(self), transforming():
                result = ops.copy(as_value(as_operand(function(*variables))))
        finally:
            for value, node in self.overwritten.values():
                value._rebind(node)
        self.output = result.node
        return result

    def trace(self) -> tuple[Trace, list[Node]]:
        """The steps that lead to the result, and the nodes other than the variables from which they start."""
        needed = {self.output: None}
        for node in reversed(self.steps):
            if node in needed:
                needed.update(dict.fromkeys(self.steps[node][2]))
        captured = [node for node in needed if node not in self.steps and node not in self.variables]
        numbers = {node: i for i, node in enumerate([*self.variables, *captured])}
        steps = []
        for node, (op, params, inputs) in self.steps.items():
            if node in needed:
                steps.append((op, (*params.items(),), tuple(numbers[source] for source in inputs)))
                numbers[node] = len(numbers)
        return Trace(tuple(steps), numbers[self.output]), captured

    def has_compared_a_parameter(self) -> bool:
        """Whether a comparison read something that depends on an outside Value that needs a gradient."""
        dependent: set[Node] = set()
        for node, (_, _, inputs) in self.steps.items():
            if any(x.requires_grad and (x.order < self.start or x in dependent) for x in inputs):
                if node.value.dtype == bool:
                    return True
                dependent.add(node)
        return False

    def is_from_outside(self, node: Node) -> bool:
        """False for what the function made itself: its numbers and arrays, and the inputs of a transform in it."""
        return node.order < self.start or bool(node.inputs)

    def handle(self, op: Op, operands: Sequence[Any], params: Params) -> Value:
        for operand in operands:
            if isinstance(operand, Value):
                self.observe(operand, "node")
        return super().handle(op, operands, params)

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        if op.family == "composite":
            return expand(op, inputs, params)
        node = self._logged(op, inputs, params)
        if self.was_recording and not thread.mode.recording and node.value.dtype.kind in "fc":
            return self._logged(ops.detach, (node,), {})  # a repeat would not know that this was under no_grad
        return node

    def _logged(self, op: Op, inputs: tuple[Node, ...], params: Params) -> Node:
        sources = [self.replace(x) if x.order < self.start and x not in self.variables else x for x in inputs]
        with interpreting(self.outer):
            node = apply(op, list(map(Value.of, sources)), params).node
        self.steps[node] = op, params, inputs
        if not self.varying.isdisjoint(inputs):
            self.varying.add(node)
        return node

    def flush(self, needed: Node | None = None) -> None:
        self.is_local |= needed in self.varying
        if self.outer is not None:
            with interpreting(self.outer):
                self.outer.flush(needed)

    def perform(self, effect: Callable[..., Any], *args: Any) -> Any:
        raise RuntimeError(
            "The function that a solver calls can't call backward() or step an optimizer. For a gradient, use tn.grad."
        )

    def release(self, value: Value) -> Value:
        return value

    def observe(self, owner: Any, attribute: str) -> None:
        if self.outer is not None:
            with interpreting(self.outer):
                self.outer.observe(owner, attribute)

    def rebinding(self, value: Value) -> None:
        if (node := value._peek()).order < self.start and node not in self.variables:
            self.overwritten.setdefault(id(value), (value, node))

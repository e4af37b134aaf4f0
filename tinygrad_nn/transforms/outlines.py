"""An outline: a stretch of graph with numbers in the place of its nodes, so that it can be an op's setting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.engine.value import apply
from tinygrad_nn.engine.writing import watch, watched
from tinygrad_nn.ops.several import Results

Step = tuple[Any, tuple[Any, ...], tuple[int, ...]]  # an op, its settings, and the numbers of its inputs
KNOWN = "known"  # in the place of an op: one that is not run again. Its results follow its inputs


class Outline(NamedTuple):
    """Its nodes are numbered: first the `inputs`, which need a gradient, and then one for each step."""

    inputs: int
    steps: tuple[Step | None, ...]  # None stands for the next operand
    outputs: tuple[int, ...]

    def __repr__(self) -> str:
        return f"{self.inputs + len(self.steps)} nodes"

    def redo(self, operands: list[Value]) -> list[Node]:
        """Record its ops again, and give its outputs. `operands` starts with its inputs."""
        rolling = getattr(thread.mode.interpreter, "redo", None)  # the compiler makes scans of the loops in it
        if rolling and not any(step and step[0] == KNOWN for step in self.steps):
            return rolling(self, operands)
        values, remaining = operands[: self.inputs], iter(operands[self.inputs :])
        for step in self.steps:
            values.append(next(remaining) if step is None else _redone(step, values))
        return [values[number].node for number in self.outputs]


def _redone(step: Step, values: list[Value]) -> Value:
    op, settings, sources = step
    if op is watched:
        return watch(values[sources[0]])
    if op != KNOWN:
        return Value.of(apply(op, [values[number] for number in sources], dict(settings)).node)
    (op, settings, count), nodes = settings, [values[number].node for number in sources]
    inputs, results = tuple(nodes[:count]), [node.value for node in nodes[count:]]
    value = Results(results) if op.has_several else results[0]
    return Value.of(
        Node(value, any(node.requires_grad for node in inputs), op, inputs, dict(settings), thread.mode.scope)
    )


class Outliner:
    """Writes an outline. It knows nodes by their `order`, and holds only the `operands`."""

    def __init__(self, inputs: Sequence[Node] = ()) -> None:
        self.numbers = {node.order: number for number, node in enumerate(inputs)}
        self.operands, self.inputs = list(inputs), len(inputs)
        self.steps: list[Step | None] = []

    def append(self, step: Step | None) -> int:
        self.steps.append(step)
        return self.inputs + len(self.steps) - 1

    def operand(self, node: Node) -> int:
        self.operands.append(node)
        number = self.numbers[node.order] = self.append(None)
        return number

    def numbered(self, nodes: Sequence[Node]) -> tuple[int, ...]:
        """A node that it has not met becomes an operand."""
        numbers = self.numbers
        return tuple([numbers[node.order] if node.order in numbers else self.operand(node) for node in nodes])

    def known(self, node: Any, sources: tuple[int, ...]) -> Step:
        """The step for a node whose numbers are to be kept."""
        arrays = node.value if node.op.has_several else [node.value]
        results = [self.operand(Node(array)) for array in arrays]
        return KNOWN, (node.op, (*node.params.items(),), len(sources)), (*sources, *results)

    def outline(self, outputs: Sequence[Node]) -> Outline:
        numbers = self.numbered(outputs)
        return Outline(self.inputs, tuple(self.steps), numbers)

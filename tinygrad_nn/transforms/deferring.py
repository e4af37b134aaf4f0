"""Under `jit`, all the sweeps of a derivative are recorded as one op, as `backward` is.

The op's settings outline the tape, and its operands are whatever the tape reads. So a call only describes its tape.
The rules run when the op is compiled: it is a composite that runs the outlined ops again, and sweeps what they record.
The compiler merges those ops with the first ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.mode import Setting, recording, thread
from tinygrad_nn.engine.node import now
from tinygrad_nn.engine.value import apply
from tinygrad_nn.engine.writing import watch
from tinygrad_nn.ops import Array, Composite, Params, Shape
from tinygrad_nn.transforms.batcher import is_recorded
from tinygrad_nn.transforms.boundary import as_value
from tinygrad_nn.transforms.tape import Seeds, Tape

Spec = tuple[Shape, np.dtype[Any]]
Step = tuple[Any, tuple[Any, ...], tuple[int, ...]]  # an op, its settings, and the numbers of its inputs


class Derivative(NamedTuple):
    """How to compute the arrays of one kind of derivative, and how to foretell their shapes and dtypes."""

    compute: Callable[[Tape, Seeds], list[Array]]
    specs: Callable[[Tape], list[Spec]]


class Outline(NamedTuple):
    """A tape, with a number for each node: first its inputs, and then the rest in the order in which they are met."""

    inputs: int
    steps: tuple[Step | None, ...]  # None stands for the next operand
    outputs: tuple[int, ...]

    def __repr__(self) -> str:
        return f"{self.inputs + len(self.steps)} nodes"


def can_defer(tape: Tape) -> bool:
    """Whether `jit` is recording the tape, and it has no rule of the user's, which may read a variable."""
    return (
        thread.mode.interpreter is not None
        and any(map(is_recorded, tape.nodes[-1:]))
        and all(node.op is None or node.op.is_built_in for node in tape.nodes)
    )


def deferred(derivative: Derivative, tape: Tape, seeds: Seeds) -> list[Array]:
    """What `derivative.compute(tape, seeds)` gives."""
    outline, operands = _outlined(tape)
    with recording(tape.keeps_graph(seeds)):
        specs, parts, end = derivative.specs(tape), [], 0
        whole = (sum(math.prod(shape) for shape, _ in specs),), np.result_type(*[dtype for _, dtype in specs])
        settings = {"compute": derivative.compute, "outline": outline, "spec": specs[0] if len(specs) == 1 else whole}
        joined = apply(sweeps, [*map(Value.of, operands), *seeds], settings)
        if len(specs) == 1:
            return [joined]
        for shape, dtype in specs:
            start, end = end, end + math.prod(shape)
            parts.append(joined[start:end].reshape(shape).astype(dtype, copy=False))
        return parts


def _outlined(tape: Tape) -> tuple[Outline, list[Node]]:
    """The tape's outline, and its operands: the inputs, and the nodes from outside that it reads."""
    numbers, operands = {node: i for i, node in enumerate(tape.inputs)}, list(tape.inputs)
    steps: list[Step | None] = []

    def numbered(nodes: Sequence[Node]) -> tuple[int, ...]:
        for node in nodes:
            if node not in numbers:
                numbers[node] = len(numbers)
                operands.append(node)
                steps.append(None)
        return (*map(numbers.__getitem__, nodes),)

    for node in tape.nodes:
        if node not in numbers:
            steps.append((node.op, (*node.params.items(),), numbered(node.inputs)))
            numbers[node] = len(numbers)
    outputs = numbered(tape.outputs)
    return Outline(len(tape.inputs), tuple(steps), outputs), operands


class _Foretold(Composite):
    """A composite that is told the shape and dtype of its result, which would be dear to work out."""

    def infer(self, operands: Sequence[Any], params: Params) -> Spec:
        return params["spec"]


@_Foretold
def sweeps(*operands: Array, compute: Callable[[Tape, Seeds], list[Array]], outline: Outline, spec: Spec) -> Array:
    """A derivative's arrays, which are joined into one if there are several. The last operands are the seeds."""
    remaining, start = map(as_value, operands), now()
    with Setting("scope", None):  # the user's selections are still explicit ones
        with recording(True):
            values = [watch(next(remaining)) for _ in range(outline.inputs)]
            values += [next(remaining) for _ in range(outline.steps.count(None))]
            redo = getattr(thread.mode.interpreter, "redo", _redo)  # the compiler makes scans of the loops in it
            outputs = redo(outline, values)
        tape = Tape.between([value.node for value in values[: outline.inputs]], outputs, start)
        parts = compute(tape, list(remaining))
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=None)


def _redo(outline: Outline, operands: list[Value]) -> list[Node]:
    """The outputs of the outlined ops."""
    values, remaining = operands[: outline.inputs], iter(operands[outline.inputs :])
    for step in outline.steps:
        values.append(next(remaining) if step is None else _redone(step, values))
    return [values[number].node for number in outline.outputs]


def _redone(step: Step, values: list[Value]) -> Value:
    op, settings, sources = step
    return Value.of(apply(op, [values[number] for number in sources], dict(settings)).node)

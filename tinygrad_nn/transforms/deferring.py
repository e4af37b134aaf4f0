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

from tinygrad_nn.engine import Node, Pending, Value
from tinygrad_nn.engine.mode import Setting, recording, thread
from tinygrad_nn.engine.node import now
from tinygrad_nn.engine.value import apply
from tinygrad_nn.engine.writing import watch
from tinygrad_nn.ops import Array, Composite, Params, Shape
from tinygrad_nn.transforms.batcher import is_recorded
from tinygrad_nn.transforms.boundary import as_value
from tinygrad_nn.transforms.outlines import Outline, Outliner
from tinygrad_nn.transforms.tape import Seeds, Tape

Spec = tuple[Shape, np.dtype[Any]]


class Derivative(NamedTuple):
    """How to compute the arrays of one kind of derivative, and how to foretell their shapes and dtypes."""

    compute: Callable[[Tape, Seeds], list[Array]]
    specs: Callable[[Tape], list[Spec]]


def can_defer(tape: Tape) -> bool:
    """Whether `jit` is recording the tape, and it has no rule of the user's, which may read a variable."""
    return (
        thread.mode.interpreter is not None
        and any(map(is_recorded, reversed(tape.nodes)))
        and all(op is None or op.is_built_in for op in {node.op for node in tape.nodes})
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
            part = joined[start:end].reshape(shape)
            parts.append((part if dtype.kind == "c" else part.real).astype(dtype, copy=False))
        return parts


def _outlined(tape: Tape) -> tuple[Outline, list[Node]]:
    """The tape's outline, and its operands. What has been computed already, such as a factorisation, is among them."""
    outliner = Outliner(tape.inputs)
    numbers = outliner.numbers
    for node in tape.nodes:
        if node.order not in numbers:
            sources = outliner.numbered(node.inputs)
            is_known = not isinstance(node.value, Pending) and node.op.may_raise(node.params)  # type: ignore[union-attr]
            step = outliner.known(node, sources) if is_known else (node.op, (*node.params.items(),), sources)
            numbers[node.order] = outliner.append(step)
    return outliner.outline(tape.outputs), outliner.operands


class _Foretold(Composite):
    """A composite that is told the shape and dtype of its result, which would be dear to work out."""

    def infer(self, operands: Sequence[Any], params: Params) -> Spec:
        return params["spec"]


@_Foretold
def sweeps(
    *operands: Array, compute: Callable[[Tape, Seeds], list[Array]], outline: Outline, spec: Spec | None = None
) -> Array:
    """A derivative's arrays, which are joined into one if there are several. The last operands are the seeds."""
    remaining, start = map(as_value, operands), now()
    with Setting("scope", None):  # the user's selections are still explicit ones
        with recording(True):
            inputs = [watch(next(remaining)) for _ in range(outline.inputs)]
            outputs = outline.redo(inputs + [next(remaining) for _ in range(outline.steps.count(None))])
        parts = compute(Tape.between([value.node for value in inputs], outputs, start), list(remaining))
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=None)

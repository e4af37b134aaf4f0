"""Under `jit`, all the sweeps of a derivative are recorded as one op, as `backward` is.

The op's operands are the nodes of the tape, and its settings say how they are linked. So a call only describes its
tape. The rules run when the op is compiled, on a copy of the tape that is linked in the same way.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.mode import recording, thread
from tinygrad_nn.engine.value import apply
from tinygrad_nn.ops import Array, Op, Shape, composite
from tinygrad_nn.transforms.batcher import is_recorded
from tinygrad_nn.transforms.boundary import as_value
from tinygrad_nn.transforms.tape import Seeds, Tape

Spec = tuple[Shape, np.dtype[Any]]
Places = tuple[int, ...]


class Derivative(NamedTuple):
    """How to compute the arrays of one kind of derivative, and how to foretell their shapes and dtypes."""

    compute: Callable[[Tape, Seeds], list[Array]]
    specs: Callable[[Tape], list[Spec]]


class Outline(NamedTuple):
    """A tape, with the place of an operand for each node. The first operands are its `nodes`, the last the seeds."""

    nodes: tuple[tuple[Op | None, tuple[Any, ...], Places], ...]  # the op, the settings and the inputs of each
    inputs: Places
    outputs: Places
    first_seed: int

    def __repr__(self) -> str:
        return f"{len(self.nodes)} nodes"


def can_defer(tape: Tape, seeds: Seeds) -> bool:
    """Whether `jit` is recording the tape, and the derivative is final. A user's rule may read a variable."""
    return (
        thread.mode.interpreter is not None
        and any(map(is_recorded, tape.nodes[-1:]))
        and not tape.keeps_graph(seeds)
        and all(node.op is None or node.op.is_built_in for node in tape.nodes)
    )


def deferred(derivative: Derivative, tape: Tape, seeds: Seeds) -> list[Array]:
    """What `derivative.compute(tape, seeds)` gives."""
    places = {node: place for place, node in enumerate(tape.nodes)}

    def places_of(nodes: Any) -> Places:
        return tuple([places.setdefault(node, len(places)) for node in nodes])

    nodes = tuple([(node.op, (*node.params.items(),), places_of(node.inputs)) for node in tape.nodes])
    outline = Outline(nodes, places_of(tape.inputs), places_of(tape.outputs), len(places))
    with recording(False):
        joined = apply(sweeps, [*map(Value.of, places), *seeds], {"compute": derivative.compute, "outline": outline})
        specs, parts, end = derivative.specs(tape), [], 0
        if len(specs) == 1:
            return [joined]
        for shape, dtype in specs:
            start, end = end, end + math.prod(shape)
            parts.append(joined[start:end].reshape(shape).astype(dtype, copy=False))
        return parts


@composite
def sweeps(*operands: Array, compute: Callable[[Tape, Seeds], list[Array]], outline: Outline) -> Array:
    """A derivative's arrays, which are joined into one if there are several."""
    copies = [Node(as_value(operand).node.value) for operand in operands[: outline.first_seed]]
    for copy, (op, params, sources) in zip(copies, outline.nodes, strict=False):
        copy.op, copy.params, copy.requires_grad = op, dict(params), True
        copy.inputs = tuple([copies[place] for place in sources])
    inputs, outputs = ([copies[place] for place in places] for places in (outline.inputs, outline.outputs))
    with recording(False):
        parts = compute(Tape(inputs, outputs, copies[: len(outline.nodes)]), operands[outline.first_seed :])
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=None)

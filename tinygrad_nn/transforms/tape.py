"""A tape: the part of a graph that leads from some inputs to some outputs. A sweep takes derivatives along it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_nn.engine import Node, Value, history
from tinygrad_nn.engine.backward import has_nan, pull_back
from tinygrad_nn.engine.marks import Marks
from tinygrad_nn.engine.mode import recording, thread
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.several import Results, unpacked
from tinygrad_nn.transforms.batcher import batches_at_once, numbers_of
from tinygrad_nn.transforms.boundary import as_value

Read = Callable[[Node], Array]
Seeds = Sequence[Array]
Kept = Sequence[Array | None]  # for each seed, the elements that count: see `engine.marks`
Sweep = Callable[[Read, Seeds, Kept | None], list[Array]]


@dataclass
class Tape:
    """`nodes` come oldest first. `reaches_outside` says that something else that needs a gradient leads there too."""

    inputs: list[Node]
    outputs: list[Node]
    nodes: list[Node]
    reaches_outside: bool = False

    @classmethod
    def between(cls, inputs: list[Node], outputs: list[Node], start: int) -> Tape:
        """The tape through the nodes that are younger than `start`."""
        own = set(inputs)
        between: dict[Node, None] = {}
        reaches_outside = any(end.requires_grad and end.order < start for end in outputs)
        for node in history(outputs, lambda node: node.requires_grad and node.order > start):
            if node in own:
                between[node] = None
            elif node.leaf:
                reaches_outside = True
                continue
            for source in node.inputs:
                if source in between:
                    between[node] = None
                elif source.requires_grad and source.order < start:
                    reaches_outside = True
        return cls(inputs, outputs, list(between), reaches_outside)

    def keeps_graph(self, seeds: Seeds = ()) -> bool:
        """Whether someone may yet differentiate a derivative that starts from `seeds`."""
        return thread.mode.recording and (
            self.reaches_outside or any(isinstance(seed, Value) and seed.requires_grad for seed in seeds)
        )

    def pull(self, read: Read, seeds: Seeds, kept: Kept | None) -> list[Array]:
        """The reverse sweep: the gradient at each input, given one at each output."""
        totals: dict[Node, Array] = {}
        masks: dict[Node, Any] = {}
        for output, seed, mask in zip(self.outputs, seeds, kept or [None] * len(seeds), strict=True):
            if output in totals:  # it was returned twice
                seed, mask = seed + totals[output], None if mask is None else mask | masks[output]
            if output.requires_grad:
                totals[output], masks[output] = seed, mask
        if kept is None:
            return self._at_inputs(pull_back(self.nodes, totals, read, None))
        marks = Marks(read, masks)
        marks.explicit.clear()  # a Jacobian's sweeps keep every element between them
        gradients = self._at_inputs(pull_back(self.nodes, totals, read, marks))
        marks.confirm(gradients)
        return gradients

    def _at_inputs(self, gradients: dict[Node, Any]) -> list[Array]:
        return [zeros_like(node) if gradients.get(node) is None else gradients[node] for node in self.inputs]

    @np.errstate(all="ignore")
    def run(self, sweep: Sweep, seeds: Seeds) -> list[Array]:
        """Do a sweep: on Values if it is to be differentiated, batched or compiled, and otherwise on plain arrays."""
        keeps_graph, everything, interpreter = self.keeps_graph(seeds), [None] * len(seeds), thread.mode.interpreter
        read: Read = Node.computed
        if keeps_graph or interpreter is not None:
            # Unless they lead outside, the nodes are constants to whoever differentiates the sweep.
            read = _constant if keeps_graph and not self.reaches_outside else Value.of
            seeds = [as_value(seed) for seed in seeds]
        else:
            seeds = [numbers_of(seed) for seed in seeds]
        with recording(keeps_graph):
            if not keeps_graph and (interpreter is None or batches_at_once(interpreter)):
                results = sweep(read, seeds, None)  # marks matter only if a NaN turns up
                if not any(has_nan(numbers_of(result)) for result in results):
                    return results
            return sweep(read, seeds, everything)


def derivative_dtype(node: Node) -> np.dtype[Any]:
    """The dtype of a node's gradient or tangent."""
    dtype = node.value.dtype
    return dtype if dtype.kind in "fc" else np.dtype(np.float64)


def zeros_like(node: Node) -> Array:
    """The derivative of something that does not depend on the inputs, or with respect to an input that is unused."""
    return np.zeros(node.value.shape, derivative_dtype(node))[()]


def _constant(node: Node) -> Array:
    if node.op and node.op.has_several:
        return Results(map(detached, unpacked(Value.of(node))))
    return detached(Value.of(node))


def detached(item: Array) -> Array:
    return item.detach() if isinstance(item, Value) and item.requires_grad else item

"""One call of a function, recorded so that it can be differentiated with respect to some of its arguments.

Each tape differentiates against nodes of its own, which is why an inner derivative is never confused with an outer one.
"""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_nn.engine import Node, Value, history
from tinygrad_nn.engine.arrays import own_array
from tinygrad_nn.engine.backward import pull_back
from tinygrad_nn.engine.marks import Marks
from tinygrad_nn.engine.mode import recording, thread
from tinygrad_nn.engine.node import next_order
from tinygrad_nn.engine.writing import watch
from tinygrad_nn.ops import Array
from tinygrad_nn.transforms.boundary import Results, as_value, holds_value, result_node
from tinygrad_nn.transforms.trees import flatten, unflatten

Function = Callable[..., Any]
ArgNums = int | Sequence[int]
Read = Callable[[Node], Array]
Seeds = Sequence[Array]
Kept = Sequence[Array | None]  # for each seed, the elements that count: see `engine.marks`
Sweep = Callable[[Read, Seeds, Kept | None], list[Array]]


class Tape:
    """The `nodes` that lead from `inputs`, the leaves of the chosen arguments, to `outputs`, those of the result."""

    def __init__(
        self, function: Function, args: Sequence[Any], kwargs: dict[str, Any], argnums: ArgNums, has_aux: bool = False
    ) -> None:
        self.has_aux, self.has_value_argument = has_aux, holds_value((*args, *kwargs.values()))
        is_one, args = not isinstance(argnums, Sequence), list(args)
        positions = _positions([argnums] if is_one else argnums, len(args))
        leaves, self.input_structure = flatten(args[positions[0]] if is_one else tuple(args[i] for i in positions))
        self.start = next_order()
        self.aux: Any
        with recording(True):
            self.inputs = [_watched(leaf) for leaf in leaves]
            watched = unflatten(self.input_structure, map(Value.of, self.inputs))
            for position, argument in zip(positions, [watched] if is_one else watched, strict=True):
                args[position] = argument
            try:
                result = function(*args, **kwargs)
            except (TypeError, ValueError, AttributeError) as error:
                if any(isinstance(args[position], list | tuple) for position in positions):
                    error.add_note("A list or tuple is differentiated item by item. If it is a vector, pass an array.")
                raise
            result, self.aux = _split_aux(result) if has_aux else (result, None)
            leaves, self.output_structure = flatten(result)
            self.outputs = [result_node(leaf) for leaf in leaves]
        self.nodes, self.reaches_outside = self._leading_to(self.outputs)

    def _leading_to(self, ends: list[Node]) -> tuple[list[Node], bool]:
        """The nodes between the inputs and `ends`, and whether anything else that needs a gradient leads there."""
        start, inputs = self.start, set(self.inputs)
        between: dict[Node, None] = {}
        reaches_outside = any(end.requires_grad and end.order < start for end in ends)
        for node in history(ends, lambda node: node.requires_grad and node.order > start):
            if node in inputs:
                between[node] = None
            elif node.leaf:
                reaches_outside = True
                continue
            for source in node.inputs:
                if source in between:
                    between[node] = None
                elif source.requires_grad and source.order < start:
                    reaches_outside = True
        return list(between), reaches_outside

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
        marks = None if kept is None else Marks(read, masks)
        if marks is not None:
            marks.explicit.clear()  # a Jacobian's sweeps keep every element between them
        gradients = pull_back(self.nodes, totals, read, marks)
        return [zeros_like(node) if gradients.get(node) is None else gradients[node] for node in self.inputs]

    @np.errstate(all="ignore")
    def run(self, sweep: Sweep, seeds: Seeds) -> list[Array]:
        """Do a sweep: on Values if it is to be differentiated, batched or compiled, and otherwise on plain arrays."""
        keeps_graph, everything = self.keeps_graph(seeds), [None] * len(seeds)
        if keeps_graph or thread.mode.interpreter is not None:
            # Unless they lead outside, the nodes are constants to whoever differentiates the sweep.
            read = _constant if keeps_graph and not self.reaches_outside else Value.of
            with recording(keeps_graph):
                return sweep(read, [as_value(seed) for seed in seeds], everything)
        seeds = [seed.node.computed() if isinstance(seed, Value) else seed for seed in seeds]
        results = sweep(Node.computed, seeds, None)  # marks matter only if a NaN turns up
        if any(np.isnan(result).any() for result in results):
            return sweep(Node.computed, seeds, everything)
        return results

    def results(self, items: Sequence[Array], seeds: Seeds = ()) -> Results:
        """`items` in the kind that the caller is owed."""
        if self.keeps_graph(seeds):
            return Results(items, True)
        return Results(map(_detached, items), self.has_value_argument or holds_value(list(seeds)))

    def value(self) -> Results:
        """The leaves of what the function returned."""
        return self.results([Value.of(node) for node in self.outputs])

    def finish(self, *results: Results) -> list[Any]:
        """The leaves of each of `results` for the user, and then the auxiliary data if there is any."""
        if not self.has_aux:
            self.nodes = self.inputs = self.outputs = []  # `jit` stores whatever is still held when it runs
            return [result.release() for result in results]
        leaves, structure = flatten(self.aux)
        ready = {i: self._auxiliary(leaf) for i, leaf in enumerate(leaves) if self._made(leaf)}
        released = [result.release() for result in results]
        for i, result in ready.items():
            (leaves[i],) = result.release()
        return [*released, unflatten(structure, leaves)]

    def _made(self, leaf: Any) -> bool:
        return isinstance(leaf, Value) and not leaf.node.leaf and leaf.node.order > self.start

    def _auxiliary(self, value: Value) -> Results:
        if thread.mode.recording and self._leading_to([value.node])[1]:
            return Results([value], True)
        return Results([_detached(value)], self.has_value_argument)


def zeros_like(node: Node) -> Array:
    """The derivative of something that does not depend on the inputs, or with respect to an input that is unused."""
    dtype = node.value.dtype
    return np.zeros(node.value.shape, dtype if dtype.kind == "f" else float)[()]


def _watched(leaf: Any) -> Node:
    if isinstance(leaf, Value):
        return watch(leaf if leaf.dtype.kind == "f" else leaf.astype(np.float64)).node
    if hasattr(leaf, "parameters"):
        raise TypeError(
            f"A transform differentiates by arrays and numbers, not by a {type(leaf).__name__}. "
            "For the gradients of a module's parameters, call loss.backward() and read their .grad."
        )
    array = own_array(leaf)
    return Node(array if array.dtype.kind == "f" else array.astype(np.float64), True)


def _constant(node: Node) -> Value:
    return _detached(Value.of(node))


def _detached(item: Array) -> Array:
    return item.detach() if isinstance(item, Value) and item.requires_grad else item


def _positions(argnums: Any, count: int) -> list[int]:
    positions = list(map(operator.index, argnums))
    for position in positions:
        if not -count <= position < count:
            raise TypeError(
                f"argnums names argument {position}, but the function was called with {count} by position. "
                "Count from 0, and pass the arguments to differentiate by position, not by keyword."
            )
    positions = [position % count for position in positions]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums={argnums} names an argument twice. List each one once.")
    return positions


def _split_aux(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        got = f"a Value of shape {result.shape}" if isinstance(result, Value) else reprlib.repr(result)
        raise TypeError(f"With has_aux=True the function must return a pair `result, aux`, but it returned {got}.")
    return result[0], result[1]

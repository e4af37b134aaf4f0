"""One call of a user's function, recorded so that it can be differentiated with respect to some of its arguments.

Each call differentiates against nodes of its own, which is why an inner derivative is never confused with an outer one.
"""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.arrays import own_array
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.engine.node import now
from tinygrad_nn.engine.writing import watch
from tinygrad_nn.ops import Array
from tinygrad_nn.transforms.boundary import Function, Results, holds_value, result_node
from tinygrad_nn.transforms.deferring import Derivative, can_defer, deferred
from tinygrad_nn.transforms.tables import noting_names
from tinygrad_nn.transforms.tape import Seeds, Tape, detached
from tinygrad_nn.transforms.trees import flatten, unflatten

ArgNums = int | Sequence[int]


class Call:
    """Its `tape` leads from the leaves of the chosen arguments to those of the result."""

    def __init__(
        self, function: Function, args: Sequence[Any], kwargs: dict[str, Any], argnums: ArgNums, has_aux: bool = False
    ) -> None:
        self.has_aux, self.has_value_argument = has_aux, holds_value((*args, *kwargs.values()))
        is_one, args = type(argnums) is int or not isinstance(argnums, Sequence), list(args)
        positions = _positions([argnums] if is_one else argnums, len(args))
        leaves, self.input_structure = flatten(args[positions[0]] if is_one else tuple(args[i] for i in positions))
        self.start = now()
        self.aux: Any
        mode = thread.mode
        earlier = mode.recording, mode.in_transform, (since := mode.differentiated_since)
        try:
            mode.recording, mode.in_transform, mode.differentiated_since = True, True, since or self.start
            inputs = [_watched(leaf) for leaf in leaves]
            watched = unflatten(self.input_structure, map(Value.of, inputs))
            for position, argument in zip(positions, [watched] if is_one else watched, strict=True):
                args[position] = argument
            try:
                result = noting_names(function, leaves)(*args, **kwargs)
            except (TypeError, ValueError, AttributeError) as error:
                if any(isinstance(args[position], list | tuple) for position in positions):
                    error.add_note("A list or tuple is differentiated item by item. If it is a vector, pass an array.")
                raise
            result, self.aux = _split_aux(result) if has_aux else (result, None)
            leaves, self.output_structure = flatten(result)
            outputs = [result_node(leaf) for leaf in leaves]
        finally:
            mode.recording, mode.in_transform, mode.differentiated_since = earlier
        self.tape = Tape.between(inputs, outputs, self.start)

    def derive(self, derivative: Derivative, seeds: Seeds = ()) -> Results:
        """A derivative of the call, which starts from `seeds` if it takes any."""
        if can_defer(self.tape):
            return self._results(deferred(derivative, self.tape, seeds), seeds)
        return self._results(derivative.compute(self.tape, seeds), seeds)

    def value(self) -> Results:
        """The leaves of what the function returned."""
        return self._results([Value.of(node) for node in self.tape.outputs], ())

    def _results(self, items: Sequence[Array], seeds: Seeds) -> Results:
        """`items` in the kind that the caller is owed."""
        if self.tape.keeps_graph(seeds):
            return Results(items, True)
        return Results(map(detached, items), self.has_value_argument or (len(seeds) > 0 and holds_value([*seeds])))

    def finish(self, *results: Results) -> list[Any]:
        """The leaves of each of `results` for the user, and then the auxiliary data if there is any."""
        if not self.has_aux:
            del self.tape  # `jit` stores whatever is still held when it runs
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
        if thread.mode.recording and Tape.between(self.tape.inputs, [value.node], self.start).reaches_outside:
            return Results([value], True)
        return Results([detached(value)], self.has_value_argument)


def _watched(leaf: Any) -> Node:
    if isinstance(leaf, Value):
        return watch(leaf if leaf.dtype.kind in "fc" else leaf.astype(np.float64)).node
    if hasattr(leaf, "parameters"):
        raise TypeError(
            f"A transform differentiates by arrays and numbers, not by a {type(leaf).__name__}. "
            "For the gradients of a module's parameters, call loss.backward() and read their .grad."
        )
    array = own_array(leaf)
    return Node(array if array.dtype.kind in "fc" else array.astype(np.float64), True)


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

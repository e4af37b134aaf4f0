"""Where users' data enters and leaves a transform: arrays in give arrays out, and Values in give Values out."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.engine.node import for_user
from tinygrad_nn.engine.refcounts import UNSHARED, references
from tinygrad_nn.engine.value import as_nodes
from tinygrad_nn.ops import Array
from tinygrad_nn.transforms.trees import flatten

Function = Callable[..., Any]


def named_after(fun: Function, transform: str) -> Function:
    """A decorator that gives a transformed function the name, signature and docstring of the original."""
    if not callable(fun):
        raise TypeError(
            f"tn.{transform} takes a function, but it was given a {type(fun).__name__}. "
            f"Write tn.{transform}(f)(x), not tn.{transform}(f(x))."
        )
    return functools.wraps(fun, updated=())


def as_value(data: Any) -> Value:
    """`data` if it is a Value, and otherwise a constant that holds a copy of it."""
    if not isinstance(data, Value):
        return Value.of(as_nodes([data])[0])
    if (interpreter := thread.mode.interpreter) is not None:
        interpreter.observe(data, "node")  # from here on only its node is used, and `trace_once` must know whose it is
    return data


def result_node(result: Any) -> Node:
    """The node of something that the user's function returned."""
    if not isinstance(result, Value | float | int) and not hasattr(result, "__array__"):
        raise TypeError(
            f"The function must return numbers, arrays or Values, or lists, tuples and dicts of them, but it returned "
            f"{reprlib.repr(result)}. A derivative passes anything else through as `result, aux` with has_aux=True."
        )
    return as_value(result).node


def holds_value(tree: Any) -> bool:
    """Whether the user put a Value in `tree`. One that `jit` or `vmap` put in an array's place does not count."""
    interpreter = thread.mode.interpreter
    values = (leaf for leaf in flatten(tree)[0] if isinstance(leaf, Value))
    return any(interpreter is None or not interpreter.stands_for_array(value) for value in values)


class Results:
    """Results that are ready to hand over, as Values or as arrays."""

    def __init__(self, items: Iterable[Array], are_values: bool) -> None:
        self.items = list(items)
        self.are_values = are_values
        if thread.mode.interpreter is not None:  # an item may be a node from before the call
            self.items = [ops.copy(as_value(item)) for item in self.items]

    def release(self) -> list[Any]:
        """What the user gets. Under `jit` this runs the record, so make all of a call's results first."""
        interpreter = thread.mode.interpreter
        if interpreter is not None:
            return list(self.items if self.are_values else map(interpreter.release, self.items))
        if self.are_values:
            return [Value.of(as_value(item).node) for item in self.items]
        arrays = [item.node.computed() if isinstance(item, Value) else np.asarray(item) for item in self.items]
        self.items.clear()
        counts = list(map(references, arrays))
        return [a if n == UNSHARED and _is_whole(a) else for_user(a) for a, n in zip(arrays, counts, strict=True)]


def _is_whole(array: Array) -> bool:
    """Whether an array that nothing else holds can be handed over without a copy: its memory is its alone, in order."""
    if not (array.ndim and array.flags.c_contiguous and array.flags.writeable):
        return False
    if array.base is None:
        return True
    bases = [array.base]
    is_alone = sum(map(references, bases)) == UNSHARED + 1  # held by that list and by `array`
    return is_alone and type(bases[0]) is np.ndarray and bases[0].flags.owndata and bases[0].nbytes == array.nbytes

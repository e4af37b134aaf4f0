"""The Values that `trace_once` hands a function in the place of its arrays and floats.

What is computed from those alone would have been an array or a float too, and is given back as one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.arrays import as_scalar, own_array
from tinygrad_nn.engine.node import for_user
from tinygrad_nn.ops import Op

_PYTHON_ARITHMETIC = {ops.add, ops.subtract, ops.multiply, ops.divide, ops.negative, ops.power, ops.integer_power}
_PYTHON_ARITHMETIC |= {ops.absolute, ops.remainder, ops.floor_divide}


def is_traced_array(argument: Any) -> bool:
    return (type(argument) is np.ndarray and argument.dtype.kind in "fciub") or isinstance(argument, np.inexact)


class StandIns:
    def __init__(self) -> None:
        self._types: dict[float, type] = {}  # by the node's order, since holding a node would make it look wanted

    def for_argument(self, argument: Any) -> Any:
        """What the function gets. A Value gets a handle of its own, to tell it from the same Value captured."""
        if type(argument) is Value:
            return Value.of(argument.node)
        if not (type(argument) is float or is_traced_array(argument)):
            return argument
        return self.declare(Value.of(Node(own_array(argument))), float if type(argument) is float else np.ndarray)

    def declare(self, value: Value, kind: type) -> Value:
        self._types[value.node.order] = kind
        return value

    def type_of(self, value: Value) -> type:
        """What the plain function would be holding: a float, an ndarray or a Value."""
        return Value if value.requires_grad else self._types.get(value._peek().order, Value)

    def note(self, result: Node, op: Op, operands: Sequence[Any]) -> None:
        """Work out the type that the result of an op would have had."""
        kinds = {self.type_of(operand) for operand in operands if isinstance(operand, Value)}
        if op is ops.assign:
            kinds = {self.type_of(operands[1])}
        if Value not in kinds and op is not ops.detach and (kinds or op is ops.copy):  # zeros_like copies an array
            is_float = op in _PYTHON_ARITHMETIC and all(map(self._is_number, operands))
            self._types[result.order] = float if is_float else np.ndarray

    def casts(self, inputs: Sequence[Node], operands: Sequence[Any]) -> dict[int, np.dtype[Any]]:
        """The inputs that must be cast, since a traced float takes the dtype of those beside it as a number does."""
        if not self._types:
            return {}
        numbers = [at for at, operand in enumerate(operands) if self._is_number(operand)]
        if len(numbers) == len(operands) or not any(isinstance(operands[at], Value) for at in numbers):
            return {}
        dtype = as_scalar(1.0, [node.value.dtype for at, node in enumerate(inputs) if at not in numbers]).dtype
        return {at: dtype for at in numbers if inputs[at].value.dtype != dtype}

    def _is_number(self, operand: Any) -> bool:
        return self.type_of(operand) is float if isinstance(operand, Value) else type(operand) in (int, float)

    def for_caller(self, result: Any) -> Any:
        """A result in the type that the plain function gives."""
        if not isinstance(result, Value) or (kind := self.type_of(result)) is Value:
            return result
        array = result.node.computed()
        return for_user(array) if array.ndim or kind is float else array


def write_back(argument: Any, stand_in: Value) -> None:
    """Pass on to the caller what the function wrote to its argument."""
    if type(argument) is not Value:
        argument[...] = stand_in.node.computed()
    elif argument._view is not None:
        argument[...] = stand_in
    else:
        argument._rebind(stand_in.node)

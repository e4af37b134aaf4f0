"""Users' data as arrays and nodes that the graph can own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.engine.node import Node
from tinygrad_nn.ops import Array, Operand
from tinygrad_nn.ops.numpy_api.arguments import as_operand, holds_operand, numeric_array

NUMBERS = (float, int, bool, complex)
_USUAL = set(map(np.dtype, (np.float64, np.float32, np.int64)))


def as_nodes(operands: Sequence[Any]) -> list[Node]:
    """A node for each operand. Arrays and numbers become constants."""
    nodes: list[Any] = []
    for operand in operands:
        if isinstance(operand, Operand):
            nodes.append(operand._node or operand.node)  # type: ignore[attr-defined]
        elif type(operand) in NUMBERS:
            nodes.append(None)
        elif type(operand) is not np.ndarray and holds_operand(operand):
            nodes.append(as_operand(operand).node)
        elif type(operand) is np.matrix and len(operands) == 2:
            raise TypeError("For an np.matrix * is the matrix product, but for a Value it is not. Pass np.asarray(m).")
        else:
            nodes.append(Node(own_array(operand)))
    if None in nodes:
        if len(nodes) == 2 and (beside := nodes[0] or nodes[1]):  # the usual case
            number = Node(as_scalar(operands[beside is nodes[0]], (beside.value.dtype,)))
            return [nodes[0] or number, nodes[1] or number]
        dtypes = [node.value.dtype for node in nodes if node]
        return [node or Node(as_scalar(number, dtypes)) for node, number in zip(nodes, operands, strict=True)]
    return nodes


def own_array(data: Any) -> Array:
    """A copy of `data` as numbers, so that a later change to `data` cannot reach the graph."""
    if type(data) is np.ndarray and data.ndim and data.dtype in _USUAL:
        return data.copy()
    array = numeric_array(data, copy=True)
    return array if array.ndim else array[()]


def as_scalar(number: complex, beside: Sequence[np.dtype[Any]]) -> Array:
    """A Python number in the dtype of the operands beside it, which it never widens."""
    if len(beside) == 1 and beside[0].kind == "f" and type(number) is not complex:
        return beside[0].type(number)
    floats = [dtype for dtype in beside if dtype.kind in "fc"]
    try:
        return np.result_type(*(floats or beside), number).type(number)
    except OverflowError:  # such as 300 beside uint8
        return own_array(number)


def check_dtype(dtype: np.dtype[Any], requires_grad: bool) -> None:
    if dtype.kind not in ("fc" if requires_grad else "fciub"):
        remedy = ", or pass requires_grad=False" if dtype.kind in "iub" else ""
        raise TypeError(f"A Value of dtype {dtype} can't have a gradient. Use a float dtype{remedy}.")


def check_cast(source: np.dtype[Any], target: np.dtype[Any]) -> None:
    if source.kind == "c" and target.kind != "c":
        raise TypeError(f"Writing {source} numbers to a Value of dtype {target} would drop their imaginary parts. "
                        "Make it complex, or write their .real.")  # fmt: skip
    if source.kind == "f" and target.kind not in "fc":
        raise TypeError(f"Writing {source} numbers to a Value of dtype {target} would round them. Make it a float.")

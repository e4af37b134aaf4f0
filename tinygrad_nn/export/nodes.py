"""ONNX nodes as they are written. `Tensor` lets a rule be spelled with Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from tinygrad_nn.ops import Array

OPSET, IR_VERSION = 18, 8


def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def working_dtype(*dtypes: Any) -> np.dtype[Any]:
    """The dtype to compute in. Runtimes implement most nodes for only float32, float64 and int64."""
    common = np.result_type(*dtypes)
    return np.promote_types(common, np.float32) if common.kind == "f" else np.dtype(np.int64)


class Nodes:
    """Nodes in order, and the constants that they read. The same calls always give the same names."""

    def __init__(self, prefix: str = "/") -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, Array] = {}
        self.names = (f"{prefix}{number}" for number in count())

    def constant(self, data: Any, dtype: Any = None) -> Tensor:
        self.constants[name := next(self.names)] = array = np.asarray(data, dtype)
        return Tensor(self, name, array.dtype)

    def add(self, kind: str, *inputs: Any, dtype: Any = None, **attributes: Any) -> Tensor:
        """A node with one result, of the first input's dtype unless told. Inputs that are not Tensors are integers."""
        tensors = [each if isinstance(each, Tensor) else self.constant(each, np.int64) for each in inputs]
        result = Tensor(self, next(self.names), np.dtype(tensors[0].dtype if dtype is None else dtype))
        self.nodes.append(helper.make_node(kind, [each.name for each in tensors], [result.name], **attributes))
        return result

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.constants.values())

    def rename(self, tensor: Tensor, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [tensor.name], [name]))


def _operator(kind: str, dtype: Any = None, is_reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        pair = [self, self.like(other)]
        return self.nodes.add(kind, *(pair[::-1] if is_reflected else pair), dtype=dtype)

    return method


@dataclass(eq=False)
class Tensor:
    nodes: Nodes
    name: str
    dtype: np.dtype[Any]

    def then(self, kind: str, *others: Any, **attributes: Any) -> Tensor:
        return self.nodes.add(kind, self, *others, **attributes)

    def astype(self, dtype: Any) -> Tensor:
        return self if self.dtype == dtype else self.then("Cast", dtype=dtype, to=onnx_type(dtype))

    def widened(self) -> Tensor:
        return self.astype(working_dtype(self.dtype))

    def like(self, other: Any) -> Tensor:
        return other if isinstance(other, Tensor) else self.nodes.constant(other, self.dtype)

    def reshape(self, shape: Any) -> Tensor:
        return self.then("Reshape", shape, **({"allowzero": 1} if 0 in shape else {}))

    def choose(self, yes: Any, no: Any) -> Tensor:
        """`np.where(self, yes, no)`, of which one may be a number."""
        model = yes if isinstance(yes, Tensor) else no
        return self.then("Where", model.like(yes), model.like(no), dtype=model.dtype)

    __add__, __sub__, __mul__, __truediv__ = _operator("Add"), _operator("Sub"), _operator("Mul"), _operator("Div")
    __radd__, __rmul__ = __add__, __mul__
    __rsub__, __rtruediv__ = _operator("Sub", is_reflected=True), _operator("Div", is_reflected=True)
    __lt__, __gt__, equals = _operator("Less", bool), _operator("Greater", bool), _operator("Equal", bool)
    __and__, __or__ = _operator("And"), _operator("Or")

    def __neg__(self) -> Tensor:
        return self.then("Neg")

    def __abs__(self) -> Tensor:
        return self.then("Abs")

    def __invert__(self) -> Tensor:
        return self.then("Not")

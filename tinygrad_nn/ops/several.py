"""Ops with several results, such as `svd`. The graph has one node for the op, and one `result` node for each result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.ops.op import Array, Op, Operand, Params, Pulled


class Results(tuple[Any, ...]):
    """The arrays of such an op, or their gradients, among which None stands for one that no pass has reached."""

    __slots__ = ()

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple([part if part is None else part.shape for part in self])

    @property
    def dtype(self) -> np.dtype[Any]:
        """A structured dtype, with a field for each result."""
        return np.dtype([("", bool if part is None else part.dtype) for part in self])

    def __add__(self, other: Any) -> Results:
        return Results([b if a is None else a if b is None else a + b for a, b in zip(self, other, strict=True)])


class _Result(Op):
    def infer(self, operands: Sequence[Any], params: Params) -> Any:
        (whole,), index = operands, params["index"]
        return whole.shape[index], whole.dtype[index]


@_Result.declare(lambda whole, index: whole[index])
def result(g: Array, y: Array, whole: Any, index: int) -> Any:
    return Results([g if at == index else None for at in range(len(whole.shape))])


def unpacked(whole: Any) -> tuple[Array, ...]:
    """Each result, from the tuple that a kernel gave or the Value that stands for it."""
    if isinstance(whole, Operand):
        return tuple([result(whole, index=at) for at in range(len(whole.shape))])  # type: ignore[attr-defined]
    return tuple(whole)


class Several(Op):
    """Its kernel gives a tuple, and `shape` a shape for each result. In `rule(g, y, *operands)`, both are tuples."""

    has_several = True

    def __call__(self, *operands: Any, **params: Any) -> Any:
        return unpacked(super().__call__(*operands, **params))

    def pull(self, g: Array, y: Array, operands: Sequence[Array], params: Params) -> tuple[Array | None, Any]:
        return super().pull(g, unpacked(y), operands, params)

    def pull_kept(self, g: Array, y: Array, operands: Sequence[Array], params: Params, kept: Array) -> Pulled:
        """`kept` has a mask for each result, or None where nothing was dropped."""
        return *self.pull(g, y, operands, params), None

    def infer(self, operands: Sequence[Any], params: Params) -> Any:
        """A shape and a dtype for each result."""
        if self.shape is None:
            return None
        dtype = np.dtype(self.dtype or np.result_type(*[x.dtype for x in operands]))
        return [(tuple(shape), dtype) for shape in self.shape(*[x.shape for x in operands], **params)]

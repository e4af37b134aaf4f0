"""The interpreter under which `gradcheck` calls a function: in float64, and leaving no trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.checks.reals import as_one_array, wide_dtype
from tinygrad_nn.compiler.loops.op import scan_op
from tinygrad_nn.engine import Interpreter, Node, Value, effects
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.engine.node import now
from tinygrad_nn.engine.value import apply, expand
from tinygrad_nn.nn.random import streams
from tinygrad_nn.ops import Op, Params

WORK_OF_AN_OP = 2000  # its Python, in elements


class Sandbox(Interpreter):
    """Runs every op at once in float64, and notes what a call changes so that it can be undone."""

    def __init__(self) -> None:
        self.start = now()
        self.earlier: dict[Value, Any] = {}
        self.captured: dict[Value, None] = {}  # the leaves that were read, but made before the call
        self.work = 0  # roughly, in elements
        self.has_own_ops = False  # whether any op was the user's

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        for operand, node in zip(operands, inputs, strict=True):
            if node.leaf and node.order < self.start and isinstance(operand, Value):
                self.captured[operand] = None
        if isinstance(params.get("dtype"), np.dtype) and is_narrow(params["dtype"]):
            params = {**params, "dtype": wide_dtype(params["dtype"])}
        if op is scan_op:
            params = scan_op.widened(params)
        self.has_own_ops |= not op.is_built_in
        mode = thread.mode
        outer, mode.interpreter = mode.interpreter, None
        try:
            widened = [_widened(Value.of(node)) for node in inputs]
            if op.family != "composite":
                node = apply(op, widened, params).node
                self.work += WORK_OF_AN_OP + as_one_array(node.value).size
                return node
        finally:
            mode.interpreter = outer
        return expand(op, [value.node for value in widened], params)

    def perform(self, effect: Callable[..., Any], *args: Any) -> Any:
        if effect is not effects.clear_gradients:
            raise RuntimeError(
                "gradcheck calls its function many times, so that function must not call backward() or step an "
                "optimizer. Let it return the loss, and use tn.grad for a gradient that it needs inside."
            )

    def rebinding(self, value: Value) -> None:
        if value._peek().order < self.start and value is not streams.key:  # rewinding the key would hide dropout
            self.earlier.setdefault(value, value._node)

    def undo(self) -> None:
        for value, node in self.earlier.items():
            value._node = node


def is_narrow(dtype: np.dtype[Any]) -> bool:
    """Whether it is a float dtype, real or complex, of other than double precision."""
    return dtype.kind in "fc" and dtype != wide_dtype(dtype)


def _widened(value: Value) -> Value:
    return ops.astype(value, dtype=wide_dtype(value.dtype)) if is_narrow(value.dtype) else value

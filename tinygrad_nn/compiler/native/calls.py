"""NumPy steps: ops with no lowering, run on arrays that look into the plan's buffers."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.evaluate import run_kernel
from tinygrad_nn.compiler.plan.rules import is_builtin
from tinygrad_nn.compiler.plan.steps import Call


class NumpyStep:
    """A Call, with all that can be worked out beforehand."""

    def __init__(self, step: Call) -> None:
        self.term, self.arity = step.term, len(step.reads)
        self.is_trusted = step.term is None or is_builtin(step.term)
        picks: list[Any] = [*(step.picks or ())] or [None]
        self.shapes = dict(zip(picks, step.shapes[self.arity :], strict=True))
        self.views = []
        for access, shape in zip(step.reads + step.writes, step.shapes, strict=True):
            buffer, itemsize = access.buffer, access.buffer.dtype.itemsize
            start = buffer.address + access.offset * itemsize if all(shape) else 0
            strides = tuple(stride * itemsize for stride in access.strides)
            self.views.append((buffer.position, buffer.value, shape, buffer.dtype, start, strides))

    def run(self, buffers: list[Any], arena: np.ndarray) -> None:
        arrays = []
        for position, value, shape, dtype, start, strides in self.views:
            memory = np.asarray(buffers[position]) if position is not None else arena if value is None else value
            arrays.append(np.ndarray(shape, dtype, memory, start, strides))
        operands, targets = arrays[: self.arity], arrays[self.arity :]
        if not self.is_trusted:  # a user's kernel might keep its operands, or write to them
            operands = [operand.copy() for operand in operands]
        results = operands if self.term is None else run_kernel(self.term, operands, self.shapes)
        for target, result in zip(targets, results, strict=True):
            target[...] = result

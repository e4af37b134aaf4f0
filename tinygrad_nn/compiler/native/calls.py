"""NumPy steps: ops with no lowering, run on arrays that look into the plan's buffers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.evaluate import evaluator
from tinygrad_nn.compiler.ir.program import Program, Term
from tinygrad_nn.compiler.native.jobs import SCRATCH_BYTES
from tinygrad_nn.compiler.plan.rules import is_builtin
from tinygrad_nn.compiler.plan.steps import Access, Call

Build = Callable[[Program], Any]


class NumpyStep:
    """A Call, with all that can be worked out beforehand."""

    def __init__(self, step: Call) -> None:
        views = list(map(_View, step.reads + step.writes, step.shapes))
        self.sources, self.targets = views[: len(step.reads)], views[len(step.reads) :]
        self.is_trusted = step.term is None or is_builtin(step.term)
        self.function = evaluator(_alone(step.term, step.results)) if step.term else lambda operand: (operand,)

    @np.errstate(all="ignore")
    def run(self, buffers: list[Any], arena: np.ndarray) -> None:
        operands = [source.array(buffers, arena)[()] for source in self.sources]
        if not self.is_trusted:  # a user's kernel might keep its operands, or write to them
            operands = [operand.copy() for operand in operands]
        for target, result in zip(self.targets, self.function(*operands), strict=True):
            target.array(buffers, arena)[...] = result


class _View:
    def __init__(self, access: Access, shape: tuple[int, ...]) -> None:
        self.buffer = buffer = access.buffer
        start = buffer.address + SCRATCH_BYTES * buffer.in_arena + access.offset * buffer.dtype.itemsize
        self.shape, self.start = shape, start if all(shape) else 0
        self.strides = tuple(stride * buffer.dtype.itemsize for stride in access.strides)

    def array(self, buffers: list[Any], arena: np.ndarray) -> np.ndarray:
        position, value = self.buffer.position, self.buffer.value
        memory = np.asarray(buffers[position]) if position is not None else arena if value is None else value
        return np.ndarray(self.shape, self.buffer.dtype, memory, self.start, self.strides)


def _alone(term: Term, results: list[Term]) -> Program:
    """The program of this one op."""
    inputs = [Term(arg.shape, arg.dtype) for arg in term.args]
    term = replace(term, args=tuple(inputs))
    return Program(inputs, [replace(result, args=(term,)) for result in results] or [term], checks=[term])

"""NumPy steps: ops with no lowering, run on arrays that look into the plan's buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.evaluate import evaluator
from tinygrad_nn.compiler.ir.looping import run_scan
from tinygrad_nn.compiler.ir.program import Program, Term
from tinygrad_nn.compiler.native.jobs import SCRATCH_BYTES
from tinygrad_nn.compiler.plan.operations import PARTS
from tinygrad_nn.compiler.plan.rules import is_builtin
from tinygrad_nn.compiler.plan.steps import Access, Call
from tinygrad_nn.ops.memory import keep_freed_memory

Build = Callable[[Program], Any]


class NumpyStep:
    """A Call, with all that can be worked out beforehand."""

    def __init__(self, step: Call, build: Build) -> None:
        keep_freed_memory()
        term = step.term
        terms: list[Any] = [*term.args, *(step.results if term.has_several else [term])] if term else [None, None]
        views = list(map(_View, step.reads + step.writes, step.shapes, terms))
        self.sources, self.targets = views[: len(step.reads)], views[len(step.reads) :]
        self.is_trusted = term is None or is_builtin(term)
        self.function: Callable[..., Sequence[Any]] = lambda operand: (operand,)
        if term and term.op:
            is_scan = term.op.family == "loop"
            self.function = (
                _compiled_scan(term, step.results, build) if is_scan else evaluator(_alone(term, step.results))
            )

    @np.errstate(all="ignore")
    def run(self, buffers: list[Any], arena: np.ndarray) -> None:
        operands = [source.array(buffers, arena)[()] for source in self.sources]
        if not self.is_trusted:  # a user's kernel might keep its operands, or write to them
            operands = [operand.copy() for operand in operands]
        for target, result in zip(self.targets, self.function(*operands), strict=True):
            target.array(buffers, arena)[...] = result


class _View:
    """Where an operand or a result lies. To the plan, a complex one is a real array with a last axis of length 2."""

    def __init__(self, access: Access, shape: tuple[int, ...], term: Term | None) -> None:
        self.buffer = buffer = access.buffer
        start = buffer.address + SCRATCH_BYTES * buffer.in_arena + access.offset * buffer.dtype.itemsize
        self.shape, self.start = shape, start if all(shape) else 0
        self.strides = tuple(stride * buffer.dtype.itemsize for stride in access.strides)
        self.complex_dtype = term.dtype if term and term.dtype in PARTS else None

    def array(self, buffers: list[Any], arena: np.ndarray) -> np.ndarray:
        position, value = self.buffer.position, self.buffer.value
        memory = np.asarray(buffers[position]) if position is not None else arena if value is None else value
        array = np.ndarray(self.shape, self.buffer.dtype, memory, self.start, self.strides)
        if self.complex_dtype is None:
            return array
        is_paired = self.strides[-1] == array.itemsize  # as every result is
        return (array if is_paired else array.copy()).view(self.complex_dtype)[..., 0]


def _compiled_scan(term: Term, results: list[Term], build: Build) -> Callable[..., Sequence[Any]]:
    """A scan whose loop is in Python, and whose body is compiled, without the results that nothing reads."""
    whole = term.params["body"]
    live = whole.live_results([result.params["index"] for result in results])
    operands = [at for at in range(len(whole.inputs)) if at >= whole.carries or at in live]
    body = replace(whole, inputs=[whole.inputs[at] for at in operands], outputs=[whole.outputs[at] for at in live])
    body.carries = sum(at < whole.carries for at in live)
    executable, picks = build(body), [live.index(result.params["index"]) for result in results]
    settings = {**term.params, "body": body}

    def turn(*inputs: Any) -> list[np.ndarray]:
        outputs = [np.empty(output.shape, output.dtype) for output in body.outputs]
        executable.run([*inputs, *outputs])
        return outputs

    def run(*given: Any) -> list[Any]:
        found = run_scan(*[np.require(given[at], requirements="C") for at in operands], turn=turn, **settings)
        return [found[at] for at in picks]

    return run


def _alone(term: Term, results: list[Term]) -> Program:
    """The program of this one op."""
    inputs = [Term(arg.shape, arg.dtype) for arg in term.args]
    term = replace(term, args=tuple(inputs))
    outputs = [replace(result, args=(term,)) for result in results] if term.has_several else [term]
    return Program(inputs, outputs, checks=[term])

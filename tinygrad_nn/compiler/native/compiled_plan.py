"""A plan with its kernels compiled, and written out as the driver's tables."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

import numpy as np

from tinygrad_nn.compiler.ir.program import Program
from tinygrad_nn.compiler.native import driver, linker, processors
from tinygrad_nn.compiler.native.calls import Build, NumpyStep
from tinygrad_nn.compiler.native.chunks import divide
from tinygrad_nn.compiler.native.executable import NativeExecutable, Stage
from tinygrad_nn.compiler.native.ir import Function
from tinygrad_nn.compiler.native.jobs import Block, record
from tinygrad_nn.compiler.native.loops import LoopKernel
from tinygrad_nn.compiler.native.products import ProductKernel
from tinygrad_nn.compiler.native.scalar_loops import ScalarLoopKernel
from tinygrad_nn.compiler.native.target import Target, host
from tinygrad_nn.compiler.native.transposes import TransposeKernel
from tinygrad_nn.compiler.plan.steps import (
    Access,
    Buffer,
    Call,
    Kernel,
    Loop,
    Plan,
    Product,
    Repeat,
    ScalarLoop,
    Step,
    flatten,
)

THREADED_PLAN = 100_000  # estimated cycles that are worth waking the workers for
BRIEF_PLAN = 2_500_000  # and that are over before another Python thread would miss the GIL


def write_kernels(plan: Plan, target: Target, most: int) -> dict[int, Function] | None:
    """The IR of each step, by the step's id; or None if more than `most` of them differ."""
    kernels: dict[int, Function] = {}
    alike: dict[Hashable, Function] = {}
    by_text: dict[str, Function] = {}
    for step in flatten(plan.steps):
        if isinstance(step, Kernel):
            if (key := likeness(step)) not in alike:
                kernel = write_kernel(step, target)
                alike[key] = by_text.setdefault(kernel.text(""), kernel)
            kernels[id(step)] = alike[key]
            if len(by_text) > most:
                return None
    return kernels


def write_kernel(step: Kernel, target: Target) -> Function:
    """The IR of one step."""
    if isinstance(step, Loop):
        return LoopKernel(step, target)
    if isinstance(step, ScalarLoop):
        return ScalarLoopKernel(step, target)
    return ProductKernel(step, target) if isinstance(step, Product) else TransposeKernel(step, target)


def likeness(step: Kernel) -> Hashable:
    """Equal for steps that differ only in where their buffers lie, and so have the same kernel."""
    if isinstance(step, ScalarLoop):
        return id(step)
    accesses = tuple((x.buffer.dtype, x.buffer.overwritten, x.strides, x.picks) for x in step.reads + step.writes)
    if not isinstance(step, Loop):
        return accesses, step.tiling if isinstance(step, Product) else (step.shape, step.split)
    body = tuple((x.name, x.dtype, x.args, x.name == "number" and repr(x.detail)) for x in step.body)
    stores = tuple((x.value, x.adds, x.reduction, x.chunk_stride, x.plain_terms) for x in step.stores)
    return accesses, body, stores, step.shape, step.reduced, step.vector, step.lanes, step.split


def _cycles(step: Step) -> float:
    if isinstance(step, Repeat):
        return step.length * step.parts * sum(map(_cycles, step.steps))
    return step.work.cycles if isinstance(step, Kernel) else 0


class CompiledPlan(NativeExecutable):
    """Each stretch of kernels is one native call, with NumPy steps between those."""

    def __init__(
        self, program: Program, plan: Plan, kernels: dict[int, Function], target: Target, build: Build
    ) -> None:
        """`kernels` are those of the plan's steps, by the step's id. `build` compiles the bodies of scans."""
        cycles = sum(map(_cycles, plan.steps))
        super().__init__(program, plan.arena_bytes, processors.allowed_threads() if cycles >= THREADED_PLAN else 1)
        self._plan = plan
        self._code = dict(zip(kernels, linker.link(list(kernels.values()), target), strict=True))
        self._needs += [plan, self._code]
        self.native_kernels = len(kernels)
        self.numpy_steps = sum(isinstance(step, Call) for step in plan.steps)
        blocks: list[Block] = []
        for in_numpy, stretch in itertools.groupby(plan.steps, lambda step: isinstance(step, Call)):
            if in_numpy:
                self._stages += [NumpyStep(step, build) for step in stretch if isinstance(step, Call)]
            else:
                self._stages.append(self._table(blocks := list(map(self._block, stretch))))
        if cycles < BRIEF_PLAN and not self.numpy_steps:
            self._allow_brief_runs(blocks)

    def _single_steps(self) -> list[tuple[str, Sequence[Stage]]]:
        calls = (stage for stage in self._stages if isinstance(stage, NumpyStep))
        return [
            (str(step), [next(calls) if isinstance(step, Call) else self._table([self._block(step)])])
            for step in self._plan.steps
        ]

    def _block(self, step: Step) -> Block:
        if not isinstance(step, Repeat):
            return 1, self._words([step], self.threads)
        if step.parts == 1:
            return step.length, self._words(step.steps, self.threads)
        return 1, self._in_parts(step)

    def _words(self, steps: list[Step], available: int, part: int = 0) -> list[int]:
        words = []
        for step in steps:
            if isinstance(step, Kernel):
                used, bounds = divide(step, available)
                words += record(self._code[id(step)].address, used, step.reads + step.writes, bounds, part)
            else:
                words += record(0, 1, step.reads, [0])
        return words

    def _in_parts(self, step: Repeat) -> list[int]:
        """The record of a step that hands each part, with all its turns, to one thread."""
        (self._code[id(step)],) = linker.link([driver.part_runner(host())], host())
        buffers = [Buffer(0, np.dtype(np.int64), address=self._plan.arena_bytes)]  # the bases follow the plan's buffers
        for part in range(step.parts):
            words = self._words(step.steps, 1, part)
            self._needs.append(block := np.array([step.length, len(words), *words], np.int64))
            buffers.append(Buffer(block.size, block.dtype, value=block))
        accesses = [Access(buffer, 0, ()) for buffer in buffers]
        return record(self._code[id(step)].address, min(self.threads, step.parts), accesses, range(step.parts + 1))

    def describe(self) -> str:
        """The plan, one step a line."""
        return str(self._plan)

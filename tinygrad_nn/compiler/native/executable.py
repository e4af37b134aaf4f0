"""A plan with its kernels compiled, ready to run on the caller's buffers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tinygrad_nn.compiler.alignment import aligned_empty
from tinygrad_nn.compiler.interpret import interpret
from tinygrad_nn.compiler.native import driver, linker, objects, threads
from tinygrad_nn.compiler.native.calls import NumpyStep
from tinygrad_nn.compiler.native.chunks import divide
from tinygrad_nn.compiler.native.ir import Function
from tinygrad_nn.compiler.native.jobs import SCRATCH_BYTES, record
from tinygrad_nn.compiler.native.loops import LoopKernel
from tinygrad_nn.compiler.native.products import ProductKernel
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
    Step,
    flatten,
)
from tinygrad_nn.compiler.program import Program

THREADED_PLAN = 150_000  # estimated cycles that are worth waking the workers for
BRIEF_PLAN = 1_000_000  # and that are over before another Python thread would miss the GIL
LARGEST_IDLE_ARENA = 1 << 29


class Arena:
    """Memory for one run. Arenas belong to no plan: a run borrows one, and replaces it if it is too small."""

    def __init__(self, size: int) -> None:
        memory = aligned_empty((size,), np.dtype(np.uint8))
        self.address, self.size, self.data = memory.ctypes.data, size, memory[SCRATCH_BYTES:]


_idle_arenas: list[Arena] = []


def write_kernel(step: Kernel, target: Target) -> Function:
    """The IR of one step."""
    if isinstance(step, Loop):
        return LoopKernel(step, target)
    return ProductKernel(step, target) if isinstance(step, Product) else TransposeKernel(step, target)


def likeness(step: Kernel) -> Hashable:
    """Equal for steps that differ only in where their buffers lie, and so have the same kernel."""
    accesses = tuple((x.buffer.dtype, x.buffer.overwritten, x.strides, x.picks) for x in step.reads + step.writes)
    if not isinstance(step, Loop):
        return accesses, step.tiling if isinstance(step, Product) else (step.shape, step.split)
    body = tuple((x.name, x.dtype, x.args, x.name == "number" and repr(x.detail)) for x in step.body)
    stores = tuple((store.value, store.adds, store.reduction, store.chunk_stride) for store in step.stores)
    return accesses, body, stores, step.shape, step.reduced, step.vector, step.lanes, step.split


def _cycles(step: Step) -> float:
    if isinstance(step, Repeat):
        return step.length * step.parts * sum(map(_cycles, step.steps))
    return step.work.cycles if isinstance(step, Kernel) else 0


class NativeExecutable:
    """Runs a plan: each stretch of kernels in one native call, and NumPy steps between those."""

    run_briefly: Callable[[list[Any]], bool] | None = None

    def __init__(self, program: Program, plan: Plan, kernels: dict[int, Function], target: Target) -> None:
        """`kernels` are those of the plan's steps, by the step's id."""
        self._program, self._plan, self._runtime = program, plan, driver.runtime()
        self._code = dict(zip(kernels, linker.link(list(kernels.values()), target), strict=True))
        steps = list(flatten(plan.steps))
        self.native_kernels, self.numpy_steps = len(kernels), sum(isinstance(step, Call) for step in steps)
        cycles = sum(map(_cycles, plan.steps))
        self.threads = threads.allowed_threads() if cycles >= THREADED_PLAN else 1
        fresh = [term for at, term in enumerate(program.outputs) if at not in program.overwrites]
        self._dtypes = [term.dtype for term in program.inputs + fresh]
        self._arena_bytes = SCRATCH_BYTES + plan.arena_bytes + 8 * (2 + len(self._dtypes))
        self._tables: list[np.ndarray] = []
        self._blocks: list[np.ndarray] = []
        self._stages: list[int | NumpyStep] = []
        if not plan.steps or isinstance(plan.steps[0], Call):
            self._add_table([])  # the driver vets the buffers before any step sees them
        for in_numpy, stretch in itertools.groupby(plan.steps, lambda step: isinstance(step, Call)):
            if in_numpy:
                self._stages += [NumpyStep(step) for step in stretch if isinstance(step, Call)]
            else:
                self._add_table(list(stretch))
        is_brief = cycles < BRIEF_PLAN and not self.numpy_steps and self._arena_bytes <= driver.BRIEF_ARENA_BYTES
        if is_brief and objects.has_gil():
            self.run_briefly = self._runtime.brief_runner(self._tables[0])
            if self.threads > 1:
                self._runtime.start_workers()

    def _add_table(self, steps: list[Step]) -> None:
        blocks = []
        for step in steps:
            if not isinstance(step, Repeat):
                blocks.append((1, self._words([step], self.threads)))
            elif step.parts == 1:
                blocks.append((step.length, self._words(step.steps, self.threads)))
            else:
                blocks.append((1, self._in_parts(step)))
        self._tables.append(self._runtime.table(self._plan.arena_bytes, self._dtypes, blocks))
        self._stages.append(self._tables[-1].ctypes.data)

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
            self._blocks.append(block := np.array([step.length, len(words), *words], np.int64))
            buffers.append(Buffer(block.size, block.dtype, value=block))
        accesses = [Access(buffer, 0, ()) for buffer in buffers]
        return record(self._code[id(step)].address, min(self.threads, step.parts), accesses, range(step.parts + 1))

    def describe(self) -> str:
        """The plan, one step a line."""
        return str(self._plan)

    def run(self, buffers: list[Any]) -> None:
        """Fill the outputs: `buffers` holds the inputs, then one array for each output that overwrites no input."""
        if not (self.run_briefly and self.run_briefly(buffers)):
            self._run_stages(buffers)

    def _run_stages(self, buffers: list[Any]) -> None:
        runtime = self._runtime
        if len(buffers) != len(self._dtypes):
            raise ValueError(f"This program takes {len(self._dtypes)} buffers, not {len(buffers)}.")
        if self.threads > 1 and not runtime.pool.started:
            runtime.start_workers()
        try:
            arena = _idle_arenas.pop()
        except IndexError:
            arena = Arena(self._arena_bytes)
        if arena.size < self._arena_bytes:
            arena = Arena(self._arena_bytes)
        status = driver.DONE
        for stage in self._stages:
            if not isinstance(stage, int):
                stage.run(buffers, arena.data)
            elif status := runtime.run(buffers, stage, arena.address):
                break
        if arena.size <= LARGEST_IDLE_ARENA:
            _idle_arenas.append(arena)
        if status == driver.NOT_CONTIGUOUS:
            self._run_on_copies(buffers)
        elif status == driver.CHECK_FAILED:
            interpret(self._program, buffers)  # meets the same index, and raises NumPy's own error

    def _run_on_copies(self, buffers: list[Any]) -> None:
        copies = [np.require(x, dtype, ["C", "A", "E"]) for x, dtype in zip(buffers, self._dtypes, strict=True)]
        self.run(copies)
        for at in [*self._program.overwrites.values(), *range(len(self._program.inputs), len(buffers))]:
            if copies[at] is not buffers[at]:
                buffers[at][...] = copies[at]

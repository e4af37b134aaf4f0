"""Native code that is ready to run on the caller's buffers, and the memory that it borrows for a run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.evaluate import interpret
from tinygrad_nn.compiler.ir.program import Program
from tinygrad_nn.compiler.native import driver, objects
from tinygrad_nn.compiler.native.alignment import aligned_empty
from tinygrad_nn.compiler.native.calls import NumpyStep
from tinygrad_nn.compiler.native.jobs import SCRATCH_BYTES

LARGEST_IDLE_ARENA = 1 << 29


class Arena:
    """Memory for one run. Arenas belong to no plan: a run borrows one, and replaces it if it is too small."""

    def __init__(self, size: int) -> None:
        memory = aligned_empty((size,), np.dtype(np.uint8))
        self.address, self.size, self.data = memory.ctypes.data, size, memory[SCRATCH_BYTES:]


_idle_arenas: list[Arena] = []


class NativeExecutable:
    """Runs stages in order. Each is a table for the driver, or a NumPy step. A subclass adds them."""

    run_briefly: Callable[[list[Any]], bool] | None = None

    def __init__(self, program: Program, data_bytes: int, threads: int) -> None:
        self._program, self._data_bytes, self.threads, self._runtime = program, data_bytes, threads, driver.runtime()
        fresh = [term for at, term in enumerate(program.outputs) if at not in program.overwrites]
        self._dtypes = [term.dtype for term in program.inputs + fresh]
        self._arena_bytes = SCRATCH_BYTES + data_bytes + 8 * (2 + len(self._dtypes))
        self._tables: list[np.ndarray] = []
        self._stages: list[int | NumpyStep] = []

    def _add_table(self, blocks: list[tuple[int, list[int]]]) -> None:
        self._tables.append(self._runtime.table(self._data_bytes, self._dtypes, blocks))
        self._stages.append(self._tables[-1].ctypes.data)

    def _allow_brief_runs(self) -> None:
        """For one table that takes little time."""
        if self._arena_bytes <= driver.BRIEF_ARENA_BYTES and objects.has_gil():
            self.run_briefly = self._runtime.brief_runner(self._tables[0])
            if self.threads > 1:
                self._runtime.start_workers()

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

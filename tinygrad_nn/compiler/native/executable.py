"""Native code that is ready to run on the caller's buffers."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.evaluate import interpret
from tinygrad_nn.compiler.ir.profiling import report, scratch_copies
from tinygrad_nn.compiler.ir.program import Program
from tinygrad_nn.compiler.native import arenas, driver
from tinygrad_nn.compiler.native.calls import NumpyStep
from tinygrad_nn.compiler.native.jobs import SCRATCH_BYTES, Block

Stage = driver.Table | NumpyStep


class NativeExecutable:
    """Runs stages in order. Each is a table for the driver, or a NumPy step. A subclass adds them."""

    run_briefly: Callable[[list[Any]], bool] | None = None

    def __init__(self, program: Program, data_bytes: int, threads: int) -> None:
        self._program, self._data_bytes, self.threads, self._runtime = program, data_bytes, threads, driver.runtime()
        self._buffers = program.buffers
        self._arena_bytes = SCRATCH_BYTES + data_bytes + 8 * (2 + len(self._buffers))
        self._binding = self._runtime.table(data_bytes, self._buffers, [])
        self._stages: list[Stage] = []
        self._needs: list[Any] = []  # the code and the constants that the tables point to
        if self._arena_bytes > driver.BRIEF_ARENA_BYTES:
            weakref.finalize(self, arenas.free_idle_arenas)

    def _table(self, blocks: Sequence[Block]) -> driver.Table:
        return self._runtime.table(self._data_bytes, [], blocks)

    def _allow_brief_runs(self, blocks: Sequence[Block]) -> None:
        """For `blocks` that are the whole program, and take little time."""
        if self._arena_bytes <= driver.BRIEF_ARENA_BYTES:
            table = self._runtime.table(self._data_bytes, self._buffers, blocks, self._needs)
            self.run_briefly = self._runtime.brief_runner(table)
            if self.threads > 1:
                self._runtime.start_workers()

    def run(self, buffers: list[Any]) -> None:
        """Fill the outputs: `buffers` holds the inputs, then one array for each output that overwrites no input."""
        if self.run_briefly and self.run_briefly(buffers):
            return
        arena = self._borrow_arena()
        is_bound = self._runtime.bind(buffers, self._binding, arena.address)
        has_failed = is_bound and self._run_stages(self._stages, buffers, arena)
        arenas.give_back(arena)
        if not is_bound:
            self._run_on_copies(buffers)
        elif has_failed:
            interpret(self._program, buffers)  # meets the same index, and raises NumPy's own error

    def _borrow_arena(self) -> arenas.Arena:
        if self.threads > 1 and not self._runtime.pool.started:
            self._runtime.start_workers()
        return arenas.borrow(self._arena_bytes)

    def _run_stages(self, stages: Iterable[Stage], buffers: list[Any], arena: arenas.Arena) -> bool:
        """Whether a check stopped them."""
        for stage in stages:
            if isinstance(stage, NumpyStep):
                stage.run(buffers, arena.memory)
            elif self._runtime.run(stage, arena.address):
                return True
        return False

    def _run_on_copies(self, buffers: list[Any]) -> None:
        """For buffers that are strided or unaligned, or are not NumPy's."""
        shapes, wanted = list(map(np.shape, buffers)), [term.shape for term in self._buffers]
        if shapes != wanted:
            raise ValueError(f"This program takes buffers of the shapes {wanted}, not {shapes}.")
        copies = [np.require(x, term.dtype, ["C", "A", "E"]) for x, term in zip(buffers, self._buffers, strict=True)]
        copies = [x if x.size else np.empty_like(x) for x in copies]  # NumPy calls any empty array aligned
        self.run(copies)
        for at in [*self._program.overwrites.values(), *range(len(self._program.inputs), len(buffers))]:
            if copies[at] is not buffers[at]:
                buffers[at][...] = copies[at]

    def _single_steps(self) -> list[tuple[str, Sequence[Stage]]]:
        """What `profile` times apart, and the name of each."""
        return [(self.describe(), self._stages)]

    def describe(self) -> str:
        raise NotImplementedError

    def profile(self, buffers: list[Any]) -> str:
        """The time that each step takes on copies of `buffers`, which stay as they are.

        The steps after a check run even if it fails, which is safe because every index is clamped as well.
        """
        copies, arena = scratch_copies(self._program, buffers), self._borrow_arena()
        self._runtime.bind(copies, self._binding, arena.address)
        steps = [(name, partial(self._run_stages, stages, copies, arena)) for name, stages in self._single_steps()]
        return report(steps, self._program, copies, idle=partial(self._run_stages, [self._binding], copies, arena))

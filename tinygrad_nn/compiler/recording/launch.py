"""A launch: a runner's buffers for one call, and what is done with them once it has run.

It happens wholly or not at all, whatever is raised. With a reflex to gather its buffers, it serves again.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from sys import getrefcount
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_nn.compiler.holders import UNSHARED, is_writable
from tinygrad_nn.compiler.recording.runner import NO_GRADIENT, Runner
from tinygrad_nn.compiler.reflexes import note_array
from tinygrad_nn.engine.node import Leaf
from tinygrad_nn.ops import Array

if TYPE_CHECKING:
    from tinygrad_nn.compiler.native.reflex import Place, Reflex

_ONLY_A_SPARE = UNSHARED + 1


class Launch:
    __slots__ = ("_changes", "_flag", "_fresh", "_reused", "cleared", "runner")

    def __init__(
        self,
        runner: Runner,
        buffers: list[Array],
        states: Sequence[list[Array]],
        leaves: Sequence[Leaf],
        cleared: Collection[Leaf] = (),
    ) -> None:
        """Completes `buffers`, which has the arrays of the runner's `input_slots`.

        The leaves in `cleared` count as having no gradient. Their arrays are used for the new ones.
        """
        self.runner, self.cleared = runner, cleared
        for number in runner.input_leaves:
            buffers.append(leaves[number].adjoint)
        for state in states:
            buffers += state
        self._flag = bytearray(1)
        if runner.program.overwrites:
            buffers.append(np.ndarray((), bool, self._flag))
        buffers += [None if term.shape else np.empty((), term.dtype) for term in runner.results]

        changes = dict.fromkeys(cleared, NO_GRADIENT)
        fresh = runner.array_results.copy()
        self._reused: list[Leaf] = []
        for number, position in runner.gradients:
            leaf = leaves[number]
            if position in fresh and leaf in changes and self._can_reuse(leaf, position):
                buffers[position] = leaf.adjoint
                self._reused.append(leaf)
                del fresh[position], changes[leaf]
            else:
                changes[leaf] = position
        self._changes, self._fresh = list(changes.items()), list(fresh.items())

    def _can_reuse(self, leaf: Leaf, position: int) -> bool:
        spares, term = self.runner.spares, self.runner.array_results[position]
        if type(leaf.adjoint) is not np.ndarray or leaf.lent is not None:
            return False
        if spares[position] is leaf.adjoint:
            spares[position] = None
        if getrefcount(leaf.adjoint) != UNSHARED:
            return False
        return is_writable(leaf.adjoint) and (leaf.adjoint.shape, leaf.adjoint.dtype) == (term.shape, term.dtype)

    def add_checks(self, reflex: Reflex, buffers: list[Any], leaves: Sequence[Leaf], read: Iterable[Leaf]) -> None:
        """What must hold for the launch to serve again. The script would `read` those leaves' gradients."""
        runner = self.runner
        inputs = {leaves[number]: at for at, number in enumerate(runner.input_leaves, len(runner.input_slots))}
        for leaf in read:
            reflex.note_slot(leaf, "lent", None)
            if leaf in inputs:
                buffers[inputs[leaf]] = reflex.place(leaf).slot(Leaf, "adjoint")
                reflex.is_like(buffers[inputs[leaf]], leaf.adjoint)
            else:
                reflex.note_slot(leaf, "adjoint", None)
        for leaf in self._reused:
            reflex.note_slot(leaf, "lent", None)
            note_array(reflex, leaf, "adjoint")
        for leaf, position in self._changes:
            if position in runner.array_results and leaf in self.cleared:  # its array may be free next time
                reflex.note_slot(leaf, "adjoint", leaf.adjoint)
        for position in [runner.first_output] if runner.program.overwrites else runner.scalar_results[-1:]:
            reflex.note_references(buffers[position], 0)  # no other thread is using the flag and the scalars

    def is_brief(self, buffers: list[Array]) -> bool:
        """Whether a run on buffers like these is one short native call."""
        are_contiguous = all(array.flags.c_contiguous for array in buffers if type(array) is np.ndarray)
        return are_contiguous and self.runner.executable.run_briefly is not None

    def add_run(self, reflex: Reflex, buffers: Place, count: int) -> list[Place]:
        """Let the reflex do what `run` does with `count` buffers, up to the commit. Gives the place of each result."""
        runner = self.runner
        reflex.place(runner.executable)  # it owns the code, and the runner may compile another
        for position, term in self._fresh:
            reflex.store(buffers.item(position), reflex.call(np.empty, term.shape, term.dtype))
        reflex.same(reflex.call(runner.executable.run_briefly, buffers), True)
        reflex.call(list.extend, buffers, runner.constants)
        results = [buffers.item(at) for at in range(count + len(runner.constants))]
        for position in runner.scalar_results:
            reflex.store(results[position], reflex.call(operator.getitem, results[position], ()))
        for leaf, position in self._changes:
            reflex.store(reflex.place(leaf).slot(Leaf, "adjoint"), results[position])
            reflex.store(reflex.place(leaf).slot(Leaf, "lent"), None)
        return results

    def run(self, buffers: list[Array], commit: Callable[[list[Array]], None] | None) -> None:
        """Run, set the gradients, and hand the buffers to `commit`, which Ctrl-C may cause to be called twice.

        If it fails, the gradients of `cleared` are gone, and nothing else has changed.
        """
        runner, flag, has_run = self.runner, self._flag, False
        for position, term in self._fresh:
            buffers[position] = runner.spares[position]  # the last run's array serves again, if it has been let go
            if getrefcount(buffers[position]) != _ONLY_A_SPARE:
                buffers[position] = runner.spares[position] = np.empty(term.shape, term.dtype)
        flag[0] = 0
        try:
            runner.execute(buffers)  # sets the flag in the same breath as it overwrites anything
            has_run = True
            self._hand_over(buffers, commit)
        except BaseException:
            if has_run or flag[0]:
                self._hand_over(buffers, commit)
            else:
                for leaf in self.cleared:
                    leaf.set_gradient(None)
            raise

    def _hand_over(self, results: list[Array], commit: Callable[[list[Array]], None] | None) -> None:
        results += self.runner.constants
        for position in self.runner.scalar_results:
            results[position] = results[position][()]
        for leaf, position in self._changes:
            leaf.adjoint, leaf.lent = results[position], None
        if commit:
            commit(results)

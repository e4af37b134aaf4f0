"""A runner: a script's program, and the wiring between its buffers and the nodes, gradients and optimizer states."""

from __future__ import annotations

import gc
import math
import sys
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinygrad_nn.compiler.interpret import interpret
from tinygrad_nn.compiler.program import Program, Term
from tinygrad_nn.compiler.recording.expansion import Expansion, MarksNeeded, can_skip_marks
from tinygrad_nn.compiler.recording.script import UPDATED, Backward, Clear, Entry, Line, Step, entries_of
from tinygrad_nn.compiler.tracing import term_of
from tinygrad_nn.engine.node import Leaf, Pending
from tinygrad_nn.ops import Array

Function = Callable[..., Any]
MOST_COMPILED = 128
_WRITABLE = 0x505  # NumPy's flags for an array that is C-contiguous, aligned, writeable and owns its memory

_compiled: OrderedDict[Any, Runner] = OrderedDict()


def _count_unshared() -> int:
    return sum(map(sys.getrefcount, [object()]))


UNSHARED = _count_unshared()  # what `map(getrefcount, items)` gives for an item that only that list holds


class Runner:
    """Computes the `wanted` slots of a script, and the gradients and optimizer states that it leaves behind.

    `run` returns one list of buffers. `values`, `adjoints` and `gradients` say where in it each result is.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        wanted: Collection[int],
        gradients: Sequence[Array | None],
        states: Sequence[Sequence[Array]],
        constants: Mapping[int, Array],
        has_marks: bool,
    ) -> None:
        self.entries, self.key = entries, None
        self.executable: Any = None
        self.work_done = 0.0  # as NumPy steps, while it is not compiled
        self._spare: list[list[Array]] = []
        world = Expansion(entries, gradients, states, constants, has_marks)
        self._recipe = (entries, wanted, _specs(gradients), list(map(_specs, states)), constants)
        lines = [entry for entry in entries if type(entry) is Line]
        self.input_slots = [slot for slot, line in enumerate(lines) if line.op is None and slot not in constants]
        self.input_leaves = [leaf for leaf, gradient in enumerate(gradients) if gradient is not None]
        inputs = [world.nodes[slot] for slot in self.input_slots]
        inputs += [world.gradients_before[leaf] for leaf in self.input_leaves]
        self.program = Program(list(map(term_of, inputs)), [], checks=world.tracer.checks)
        self._fresh: list[Term] = []
        self._constants: list[Array] = []
        self._overwrite_states(world)
        self.overwritten: list[tuple[int, int]] = []  # (slot, position) of each parameter that is updated in place
        updates = self._overwrite_parameters(world, lines, wanted)
        self._first_fresh = len(self.program.inputs)
        if self.program.overwrites:  # a flag that is set with the rest tells whether Ctrl-C came before or after
            self._fresh.append(Term((), np.dtype(bool)))
            self.program.inputs.append(self._fresh[0])
            self._overwrite(self._first_fresh, term_of(np.True_))

        self.values = [(slot, updates[slot]) for slot in updates]
        self.values += [(slot, self._output(world.nodes[slot])) for slot in wanted if slot not in updates]
        self.adjoints = [
            (slot, self._output(world.adjoints[world.nodes[slot]]))
            for slot in wanted
            if world.nodes[slot] in world.adjoints
        ]
        changes = enumerate(zip(world.gradients_before, world.gradients, strict=True))
        self.gradients = [(leaf, self._output(after)) for leaf, (before, after) in changes if after is not before]
        fresh = enumerate(self._fresh, self._first_fresh)
        self._scalars = [at for at, term in fresh if not term.shape and at >= len(self.program.inputs)]
        self._constants.reverse()
        self._places = list(range(len(self._fresh)))

        self.cleared = {leaf for entry in entries if type(entry) is Clear for leaf in entry.leaves}
        self.passes = [entry for entry in entries if type(entry) is Backward]
        self.unkept = [slot for slot, node in enumerate(world.nodes) if node in world.adjoints and slot not in wanted]
        self.size = sum(math.prod(line.spec.shape) for line in lines if line.spec.shape)

    def _overwrite(self, position: int, term: Term) -> None:
        self.program.overwrites[len(self.program.outputs)] = position
        self.program.outputs.append(term)

    def _overwrite_states(self, world: Expansion) -> None:
        for befores, afters in zip(world.states_before, world.states, strict=True):
            for before, after in zip(befores, afters, strict=True):
                self.program.inputs.append(term_of(before))
                if after is not before:
                    self._overwrite(len(self.program.inputs) - 1, term_of(after))

    def _overwrite_parameters(self, world: Expansion, lines: list[Line], wanted: Collection[int]) -> dict[int, int]:
        """Let the last update of each parameter replace its array. Gives the position of each such slot."""
        origins: dict[int, int] = {}
        for slot, line in enumerate(lines):
            if line.op is UPDATED:
                origins[slot] = origins.get(line.args[0], line.args[0])
        latest = {origin: slot for slot, origin in origins.items() if slot in wanted}
        positions = {}
        for position, origin in enumerate(self.input_slots):
            if origin in latest and lines[origin].spec.shape:
                positions[latest[origin]] = position
                if (term := term_of(world.nodes[latest[origin]])) is not self.program.inputs[position]:
                    self._overwrite(position, term)
                    self.overwritten.append((origin, position))
        return positions

    def _output(self, result: Any) -> int:
        """Where `result` will be among the buffers. Constants are counted from the end."""
        term = None if result is None else term_of(result)
        if term is None or (term.value is not None and not term.shape):
            self._constants.append(term and term.dtype.type(term.value))
            return -len(self._constants)
        self._fresh.append(term)
        self.program.outputs.append(term)
        return self._first_fresh + len(self._fresh) - 1

    def compile(self) -> None:
        from tinygrad_nn.compiler.tape import build_any

        with collector_paused():
            self.executable = build_any(self.program)
        self._execute = self.executable.run  # type: ignore[method-assign]
        _compiled[self.key] = self
        if len(_compiled) > MOST_COMPILED:
            _compiled.popitem(last=False)

    def run(self, buffers: list[Array], states: Sequence[list[Array]], leaves: Sequence[Leaf], commit: Function) -> Any:
        """Run, give `leaves` their gradients, and hand the buffers to `commit`. If it fails, nothing has changed.

        `buffers` holds the arrays of `input_slots`, then the gradients of `input_leaves`. Those at the positions in
        `overwritten` will be written to. After Ctrl-C, `commit` may be called a second time.
        """
        outputs = self.complete(buffers, states)
        try:
            return self.launch(buffers, leaves, commit)
        finally:
            self.give_back(outputs)

    def give_back(self, outputs: list[Array]) -> None:
        if self.executable and outputs:
            self._spare.append(outputs)

    def complete(self, buffers: list[Array], states: Sequence[list[Array]]) -> list[Array]:
        """Append the states, and the arrays for the results. Gives the latter."""
        try:
            outputs = self._spare.pop()  # the last run's arrays serve again, if nobody holds them any more
        except IndexError:
            outputs = [np.empty(term.shape, term.dtype) for term in self._fresh]
        for i in self._places:
            if sys.getrefcount(outputs[i]) != UNSHARED:
                outputs[i] = np.empty(self._fresh[i].shape, self._fresh[i].dtype)
        for state in states:
            buffers += state
        buffers += outputs
        return outputs

    def launch(self, buffers: list[Array], leaves: Sequence[Leaf], commit: Function) -> Any:
        """`run`, on buffers that are complete."""
        has_written = flag = False
        if self.program.overwrites:
            flag = buffers[self._first_fresh]
            flag[()] = False
        try:
            try:
                self._execute(buffers)
            except MarksNeeded:
                self._add_marks()
                self._execute(buffers)
            has_written = True
            return self._hand_over(buffers, leaves, commit)
        except KeyboardInterrupt:
            if has_written or flag:
                self._hand_over(buffers, leaves, commit)
            raise

    def _execute(self, buffers: list[Array]) -> None:
        interpret(self.program, buffers)

    def _add_marks(self) -> None:
        with collector_paused():
            self.program = Runner(*self._recipe, has_marks=True).program  # its buffers are laid out alike
        if self.executable:
            self.compile()

    def _hand_over(self, results: list[Array], leaves: Sequence[Leaf], commit: Function) -> Any:
        results += self._constants
        for position in self._scalars:
            results[position] = results[position][()]
        for number, position in self.gradients:
            leaf = leaves[number]
            leaf.adjoint, leaf.lent = results[position], None
        return commit(results)

    def drop_spare(self) -> None:
        self._spare.clear()


def runner_for(
    steps: Sequence[Step],
    wanted: tuple[int, ...],
    gradients: Sequence[Array | None],
    states: Sequence[Sequence[Array]],
    constants: Mapping[int, Array],
) -> Runner:
    """The runner of a script, which is already compiled if any function has run the same script lately."""
    key: Any = (
        tuple([step.key for step in steps]),
        wanted,
        tuple([gradient is None for gradient in gradients]),
        tuple([(array.shape, array.dtype) for state in states for array in state]),
        tuple([(slot, number.tobytes()) for slot, number in constants.items()]),
    )
    if (runner := _compiled.pop(key, None)) is not None:
        _compiled[key] = runner
        return runner
    entries = list(entries_of(steps))
    with collector_paused():
        runner = Runner(entries, dict.fromkeys(wanted), gradients, states, constants, not can_skip_marks(entries))
    runner.key = key
    return runner


def _specs(arrays: Sequence[Array | None]) -> list[Any]:
    return [None if array is None else Pending(array.shape, array.dtype) for array in arrays]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling makes many objects and no cycles, so the cycle collector would only make it slower than linear."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def is_writable(array: Array) -> bool:
    """Whether native code may overwrite it, provided that nobody else holds it."""
    return not array.ndim or bool(array.flags.num & _WRITABLE == _WRITABLE)  # a scalar is replaced instead

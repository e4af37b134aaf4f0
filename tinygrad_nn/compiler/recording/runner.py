"""A runner: a script's program, and the wiring between its buffers and the nodes, gradients and optimizer states."""

from __future__ import annotations

import gc
import math
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.evaluate import interpret
from tinygrad_nn.compiler.ir.program import Program, Term
from tinygrad_nn.compiler.ir.tracing import term_of
from tinygrad_nn.compiler.recording.expansion import Expansion
from tinygrad_nn.compiler.recording.script import UPDATED, Backward, Entry, Line, Step, entries_of
from tinygrad_nn.engine.node import Pending
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.checking import MarksNeeded, refuse_nan

MOST_COMPILED = 128
NO_GRADIENT = -1  # the position of None among the results

_compiled: OrderedDict[Any, Runner] = OrderedDict()


class Runner:
    """Computes the `wanted` slots of a script, and the gradients and optimizer states that it leaves behind.

    Its buffers are its inputs, a flag if it overwrites any of them, and `results`. After a run, `constants` follow.
    `values`, `adjoints` and `gradients` say where among all these each outcome is.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        wanted: Collection[int],
        gradients: Sequence[Array | None],
        states: Sequence[Sequence[Array]],
        constants: Mapping[int, Array],
        is_careful: bool = False,
    ) -> None:
        self.entries, self.key = entries, None
        self.executable: Any = None
        self.work_done = 0.0  # as NumPy steps, while it is not compiled
        world = Expansion(entries, gradients, states, constants, is_careful)
        self._recipe = (entries, wanted, _specs(gradients), list(map(_specs, states)), constants)
        lines = [entry for entry in entries if type(entry) is Line]
        self.input_slots = [slot for slot, line in enumerate(lines) if line.op is None and slot not in constants]
        self.input_leaves = [leaf for leaf, gradient in enumerate(gradients) if gradient is not None]
        inputs = [world.nodes[slot] for slot in self.input_slots]
        inputs += [world.gradients_before[leaf] for leaf in self.input_leaves]
        self.program = Program(list(map(term_of, inputs)), [], checks=world.tracer.checks)
        self.results: list[Term] = []
        self.constants: list[Array] = [None]
        self._overwrite_states(world)
        self.overwritten: list[tuple[int, int]] = []  # (slot, position) of each parameter that is updated in place
        updates = self._overwrite_parameters(world, lines, wanted)
        self.first_output = len(self.program.inputs)
        if self.program.overwrites:  # a flag that is set with the rest tells whether Ctrl-C came before or after
            self.program.inputs.append(Term((), np.dtype(bool)))
            self._overwrite(self.first_output, term_of(np.True_))

        self.values = [(slot, updates[slot]) for slot in updates]
        self.values += [(slot, self._output(world.nodes[slot])) for slot in wanted if slot not in updates]
        self.adjoints = [
            (slot, self._output(world.adjoints[world.nodes[slot]]))
            for slot in wanted
            if world.nodes[slot] in world.adjoints
        ]
        changes = [(leaf, before, world.leaves[leaf].adjoint) for leaf, before in enumerate(world.gradients_before)]
        self.gradients = [(leaf, self._output(after)) for leaf, before, after in changes if after is not before]
        self.constants.reverse()
        results = dict(enumerate(self.results, len(self.program.inputs)))
        self.array_results = {position: term for position, term in results.items() if term.shape}
        self.scalar_results = [position for position, term in results.items() if not term.shape]
        self.spares: dict[int, Array] = dict.fromkeys(self.array_results)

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
        if result is None:
            return NO_GRADIENT
        term = term_of(result)
        if term.value is not None and not term.shape:
            self.constants.append(term.dtype.type(term.value))
            return -len(self.constants)
        self.results.append(term)
        self.program.outputs.append(term)
        return len(self.program.inputs) + len(self.results) - 1

    def compile(self) -> None:
        from tinygrad_nn.compiler.build import build

        with collector_paused():
            self.executable = build(self.program)
        if not any(check.op is refuse_nan for check in self.program.checks):
            self.execute = self.executable.run  # type: ignore[method-assign]
        _compiled[self.key] = self
        if len(_compiled) > MOST_COMPILED:
            _compiled.popitem(last=False)

    def execute(self, buffers: list[Array]) -> None:
        """Fill the buffers. If this raises, no input has been overwritten."""
        try:
            self.executable.run(buffers) if self.executable else interpret(self.program, buffers)
        except MarksNeeded:
            with collector_paused():
                self.program = Runner(*self._recipe, is_careful=True).program  # its buffers are laid out alike
            if self.executable:
                self.compile()
            self.execute(buffers)

    def drop_spares(self) -> None:
        self.spares.update(dict.fromkeys(self.spares))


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
        runner = Runner(entries, dict.fromkeys(wanted), gradients, states, constants)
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

"""A runner: a script's program, with the place among its buffers of each node, gradient and optimizer state."""

from __future__ import annotations

import gc
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from tinygrad_nn.compiler.frontend.expansion import Expansion
from tinygrad_nn.compiler.frontend.script import Script
from tinygrad_nn.compiler.ir.evaluate import interpret
from tinygrad_nn.compiler.ir.program import Program, Term
from tinygrad_nn.compiler.ir.tracing import term_of
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.checking import MarksNeeded

MOST_COMPILED = 128

_compiled: OrderedDict[Any, Runner] = OrderedDict()  # of the whole process, by structure


class Runner:
    """Computes the `wanted` slots of a script, and the gradients and optimizer states that it leaves behind.

    Its buffers are the arrays of the slots in `inputs`, the gradients of the leaves `with_gradient`, the states, a
    `flag` if it overwrites any of these, and then an array for each of `outputs`. The dicts give positions among them.
    """

    def __init__(
        self,
        script: Script,
        wanted: Collection[int],
        with_gradient: Collection[int],
        constants: Mapping[int, Array],
        is_careful: bool = False,
    ) -> None:
        self.script, self.wanted, self.with_gradient, self.constants = script, wanted, sorted(with_gradient), constants
        self.executable: Any = None
        self.run_briefly: Any = _declined
        with collector_paused():
            world = Expansion(script, wanted, with_gradient, constants, is_careful)
        self.inputs = list(world.given)
        self.program = Program([*world.given.values()], [], checks=world.tracer.checks)
        self.program.inputs += map(term_of, world.gradients_before.values())
        self.states: dict[int, range] = {}
        for slot, before in world.states_before.items():
            self.states[slot] = range(len(self.program.inputs), len(self.program.inputs) + len(before))
            self.program.inputs += map(term_of, before)
            for position, after in zip(self.states[slot], world.states[slot], strict=True):
                self._overwrite(position, term_of(after))
        positions = {slot: position for position, slot in enumerate(self.inputs)}
        changed = {
            slot: world.updated[slot]
            for slot in script.in_place
            if term_of(world.updated[slot]) is not world.given.get(slot)
        }
        self.overwritten = {slot: positions[slot] for slot in changed if script.spec(slot).shape}
        for slot, position in self.overwritten.items():
            self._overwrite(position, term_of(changed[slot]))
        self.flag = len(self.program.inputs) if self.program.overwrites else None
        if self.flag is not None:  # it is set along with the rest, and so tells whether Ctrl-C came before or after
            self.program.inputs.append(Term((), np.dtype(bool)))
            self._overwrite(self.flag, term_of(np.True_))

        self.outputs: list[Term] = []
        self.replaced = {slot: self._output(new) for slot, new in changed.items() if slot not in self.overwritten}
        self.values = {slot: self._output(world.nodes[slot]) for slot in wanted if slot not in world.given}
        reached = world.reached()
        self.adjoints = {slot: self._output(world.adjoints[world.nodes[slot]]) for slot in reached if slot in wanted}
        self.unkept = [slot for slot in reached if slot not in wanted]
        gradients = {leaf: world.leaves[leaf].adjoint for leaf in script.leaves}
        self.gradients = {
            leaf: self._output(after)
            for leaf, after in gradients.items()
            if after is not world.gradients_before.get(leaf)
        }

    def _overwrite(self, position: int, term: Term) -> None:
        if term is not self.program.inputs[position]:
            self.program.overwrites[len(self.program.outputs)] = position
            self.program.outputs.append(term)

    def _output(self, result: Any) -> Any:
        if result is None:
            return None
        self.outputs.append(term := term_of(result))
        self.program.outputs.append(term)
        return len(self.program.inputs) + len(self.outputs) - 1

    def compile(self) -> None:
        from tinygrad_nn.compiler.build import build

        with collector_paused():
            executable = build(self.program)
        self.executable, self.run_briefly = executable, executable.run_briefly or _declined
        _compiled[_key(self.script, self.wanted, self.with_gradient, self.constants)] = self
        if len(_compiled) > MOST_COMPILED:
            _compiled.popitem(last=False)

    def run(self, buffers: list[Array]) -> None:
        """Fill the buffers. If this raises, no input has been overwritten."""
        try:
            self.executable.run(buffers) if self.executable else interpret(self.program, buffers)
        except MarksNeeded:
            careful = Runner(self.script, self.wanted, self.with_gradient, self.constants, is_careful=True)
            self.program = careful.program  # its buffers are laid out alike
            if self.executable:
                self.compile()
            self.run(buffers)

    def profile(self) -> str:
        """The time of each step. A call's arrays are not kept, so it runs on others: fractions, and indices of 0."""
        random = np.random.default_rng(0)
        return self.executable.profile(
            [random.uniform(0.1, 0.9, term.shape).astype(term.dtype) for term in self.program.inputs]
        )


def _declined(buffers: list[Array]) -> bool:
    return False


def _key(
    script: Script, wanted: Collection[int], with_gradient: Collection[int], constants: Mapping[int, Array]
) -> Any:
    numbers = tuple([(slot, number.tobytes()) for slot, number in constants.items()])
    return script.key, tuple(wanted), frozenset(with_gradient), numbers


def find_compiled(
    script: Script, wanted: Collection[int], with_gradient: Collection[int], constants: Mapping[int, Array]
) -> Runner | None:
    """The runner, if any function has compiled the same one lately."""
    if (runner := _compiled.get(key := _key(script, wanted, with_gradient, constants))) is not None:
        with suppress(KeyError):  # another thread may just have dropped it
            _compiled.move_to_end(key)
    return runner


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

"""The end of every cache entry: gather the buffers, run, and commit the results.

The commit is plain assignments with no call among them. Python looks for signals and switches threads only at calls
and loops, so a step happens wholly or not at all.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tinygrad_nn.compiler.frontend.buffers import Spares, twin, writable_twin
from tinygrad_nn.compiler.frontend.runner import Runner
from tinygrad_nn.compiler.frontend.source import Source, as_tuple
from tinygrad_nn.compiler.native.alignment import Room
from tinygrad_nn.engine import Node, history
from tinygrad_nn.engine.backward import array_gradients, needs_gradient, seed_array
from tinygrad_nn.engine.mode import interpreting
from tinygrad_nn.engine.refcounts import ONLY_A_LOCAL, UNSHARED, references


class Launch:
    """Writes that part of an entry's `source`. Nodes, leaves, arrays and states are named by expressions."""

    def __init__(self, source: Source, runner: Runner) -> None:
        self.source, self.runner, self.spares = source, runner, Spares([])
        self.commit: list[str] = []
        self._buffers: dict[int, str] = {}

    def guard_gradients(self, leaves: Mapping[int, str], ignored: Collection[Any] = ()) -> list[str]:
        """The conditions under which just those leaves have a gradient that the runner expects to."""
        expected = dict.fromkeys(self.runner.with_gradient, "not None")
        return [
            f"({leaf}.adjoint if {leaf}.lent is None else {leaf}.gradient()) is {expected.get(number)}"
            for number, leaf in leaves.items()
            if number not in ignored
        ]

    def own(self, node: str, holders: int | None, is_overwritten: bool) -> None:
        """See to it that the variable `node` can be changed. `holders` others may hold it, or None if a graph does."""
        source = self.source
        renewal = f"{node} = {source.call(writable_twin if is_overwritten else twin, node)}"
        if holders is None:
            return source.add(renewal)
        is_shared = f"{source.references(node)} != {ONLY_A_LOCAL + holders}"
        if is_overwritten:
            is_shared += f" or {source.call(references, f'{node}.value')} != {UNSHARED}"
            is_shared += f" or type({node}.value.base) is not {source.constant(Room)}"
        return source.add(f"if {is_shared}: {renewal}")

    def allocate(self) -> None:
        """Find an array for the flag and for each output."""
        source, runner = self.source, self.runner
        terms = {} if runner.flag is None else {runner.flag: runner.program.inputs[-1]}
        terms |= dict(enumerate(runner.outputs, len(runner.program.inputs)))
        self._buffers = {position: source.new_name("out") for position in terms}
        self.spares = Spares([(term.shape, term.dtype) for term in terms.values()])
        source.add(f"{as_tuple(self._buffers.values())} = {source.constant(self.spares.arrays, 'spares')}")
        when_free = ONLY_A_LOCAL + 1  # the entry's variable, and the list of spares
        for at, name in enumerate(self._buffers.values()):
            replacement = f"{source.constant(self.spares)}.replace({at})"
            source.add(f"if {source.references(name)} != {when_free}: {name} = {replacement}")
        if runner.flag is not None:
            source.add(f"{self._buffers[runner.flag]}[()] = False")
        self.source.add("has_run = False")

    def result(self, position: int | None) -> str:
        """An output as a node holds it."""
        if position is None:
            return "None"
        is_scalar = not self.runner.outputs[position - len(self.runner.program.inputs)].shape
        return self._buffers[position] + "[()]" * is_scalar

    def gather(self, inputs: Sequence[str], leaves: Mapping[int, str], states: Sequence[str]) -> None:
        runner = self.runner
        gradients = [f"{leaves[number]}.adjoint" for number in runner.with_gradient]
        buffers = [*inputs, *gradients, *[f"*{state}" for state in states], *self._buffers.values()]
        self.source.add(f"buffers = [{', '.join(buffers)}]")
        for number, position in runner.gradients.items():
            self.commit += [f"{leaves[number]}.adjoint = {self.result(position)}", f"{leaves[number]}.lent = None"]

    def run(self) -> None:
        """The body of a `try` block, which `finish` ends."""
        runner = self.source.constant(self.runner, "runner")
        self.source.add(f"if not {runner}.run_briefly(buffers): {runner}.run(buffers)", "has_run = True")

    def finish(self, always: Sequence[str] = ()) -> None:
        source, flag = self.source, self.runner.flag
        with source.block("finally"):
            with source.block("if has_run" + ("" if flag is None else f" or {self._buffers[flag]}")):
                source.add(*self.commit)
            source.add(*always)

    def function(self) -> Any:
        entry: Any = self.source.function()
        entry.runner, entry.spares = self.runner, self.spares
        return entry


def leave_gradients_to_redo(nodes: Sequence[Node], passes: Sequence[Sequence[Node]]) -> None:
    """The gradients of these intermediates were not stored. Whoever asks for one has the `passes` done again."""
    redo = _Passes(passes)
    for node in nodes:
        node.adjoint = redo


class _Passes:
    def __init__(self, passes: Sequence[Sequence[Node]]) -> None:
        # Weak, or the graph would be a cycle.
        self.passes: list[Any] = [(weakref.ref(root), *seed) for root, *seed in passes]

    def __call__(self) -> None:
        found: dict[Node, Any] = {}
        for reference, *seed in self.passes:
            if (root := reference()) is not None:
                nodes = history([root], needs_gradient)
                with interpreting(None):
                    found |= array_gradients(nodes, {root: seed_array(root, seed[0] if seed else None)}, nodes)
        for node, gradient in found.items():
            if node.adjoint is self:
                node.adjoint = gradient

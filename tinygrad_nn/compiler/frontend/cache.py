"""What one jitted function has learned from its calls. All of it is freed with the function."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Mapping
from itertools import zip_longest
from typing import Any

from tinygrad_nn.compiler.frontend.buffers import align
from tinygrad_nn.compiler.frontend.entries import tape_entry, wanted_slots
from tinygrad_nn.compiler.frontend.policy import Budget
from tinygrad_nn.compiler.frontend.runner import Runner, find_compiled
from tinygrad_nn.compiler.frontend.script import Script, by_slot
from tinygrad_nn.compiler.frontend.tape import Tape
from tinygrad_nn.compiler.native.arenas import free_idle_arenas
from tinygrad_nn.engine import Pending
from tinygrad_nn.ops import Array

MOST_SIGNATURES, MOST_VARIANTS = 128, 8
UNCOMPILED = "numpy for every op: the function's structure keeps changing, and this one has not come back often enough"


class Cache:
    def __init__(self) -> None:
        self.budget = Budget()
        self.entries: dict[Any, list[Any]] = {}  # by whether they discard graphs, and the lines of their tape
        self.regions: dict[Any, Any] = {}
        self.last_call: tuple[Any, ...] = ()  # an entry for each part, or why that part ran in NumPy
        self.calls_in_numpy = 0
        self.for_backward: Cache | None = None  # for passes that start outside the function
        self._adopted: list[weakref.ref[Any]] = []
        self._last_compiled: Runner | None = None
        self._reason = ""

    def find_runner(
        self, script: Script, wanted: Collection[int], with_gradient: Collection[int], constants: Mapping[int, Array]
    ) -> Runner | None:
        """A compiled runner, unless compiling it is unlikely to pay."""
        if (runner := find_compiled(script, wanted, with_gradient, constants)) is None:
            if not self.budget.should_compile(script):
                return None
            (runner := Runner(script, wanted, with_gradient, constants)).compile()
            if self._last_compiled is None:
                weakref.finalize(self, free_idle_arenas)
            self._reason, self._last_compiled = _difference(self._last_compiled, runner), runner
        return runner

    def add_entry(self, signature: Any, tape: Tape, discards: bool) -> Any:
        """An entry for a tape that has none, or else why it is to run in NumPy."""
        nodes = by_slot(tape)
        script = Script(tape, nodes)
        held = script.held(nodes)
        for slot, given in script.inputs.items():
            is_open_ended = given.requires_grad and given.leaf is None and nodes[slot].inputs
            if (is_open_ended and slot in script.differentiated) or isinstance(nodes[slot].value, Pending):
                return "numpy for every op: another thread made part of the graph"
        wanted = wanted_slots(script, held, discards, expects_backward=self.for_backward is not None)
        runner = self.find_runner(script, wanted, script.gradients(nodes), {})
        if runner is None:
            return UNCOMPILED
        align(script, nodes)
        if len(self.entries) >= MOST_SIGNATURES:
            self.entries.pop(next(iter(self.entries)), None)
        entry = self.adopt(tape_entry(runner, held, discards))
        self.entries[signature] = [entry, *self.entries.get(signature, [])[: MOST_VARIANTS - 1]]
        return entry

    def adopt(self, entry: Any) -> Any:
        """A new entry may mean that older ones are done with, so they give up their spare arrays."""
        others = [older for reference in self._adopted if (older := reference())]
        for older in others:
            older.spares.release()
        self._adopted = list(map(weakref.ref, [*others, entry]))
        return entry

    def runners(self) -> list[Runner]:
        """Those that the last call ran."""
        return [part.runner for part in self.last_call if not isinstance(part, str)]

    def explain(self, with_source: bool, with_profile: bool) -> str:
        if not self.last_call:
            return "Nothing has been recorded yet. Call the function with Values, or with a model, first."
        compiles = self.budget.compiles
        parts = [f"Compiled {compiles} time{'s' * (compiles != 1)}. {self._reason}".strip()]
        if self.calls_in_numpy:
            parts.append(
                f"{self.calls_in_numpy} of its calls ran in NumPy, because compiling them was unlikely to pay."
            )
        if len(self.last_call) > 1:
            parts.append(f"The last call ran in {len(self.last_call)} parts, because it needed numbers on the way.")
        for part in dict.fromkeys(self.last_call):
            if isinstance(part, str):
                parts.append(part)
            else:
                parts.append(part.runner.profile() if with_profile else part.runner.executable.describe())
                parts += [part.source] * with_source
        if self.for_backward and self.for_backward.last_call:
            parts.append(
                f"The last backward pass through its results:\n{self.for_backward.explain(with_source, with_profile)}"
            )
        return "\n\n".join(parts)


def _difference(earlier: Runner | None, later: Runner) -> str:
    if earlier is None:
        return "It was the first call."
    for before, after in zip_longest(earlier.script.describe(), later.script.describe()):
        if before != after:
            return f"It last recompiled for {after or 'the end'}, where there had been {before or 'the end'}."
    if earlier.with_gradient != later.with_gradient:
        return "It last recompiled because other parameters already had a gradient."
    return "It last recompiled because other results were kept, or the same ops were wired or set up differently."

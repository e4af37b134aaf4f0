"""When to compile. A function whose structure keeps changing must not pay for native code that it never reuses.

Everything here counts calls, not seconds, so that a program makes the same choices, and rounds alike, on every run.
"""

from __future__ import annotations

from itertools import zip_longest

from tinygrad_nn.compiler.recording.runner import Runner
from tinygrad_nn.compiler.recording.script import describe

FIRST_CREDIT, MOST_CREDIT = 4, 8  # calls that may compile at once
CALLS_PER_CREDIT = 50
COMPILES_PER_CALL = 8
CALLS_WORTH_COMPILING = 200  # small eager calls that take about as long as compiling one
CALLS_PER_UNCOMPILED_RUN = 8  # and as long as running a record of one through NumPy
ELEMENTS_PER_CALL = 50_000  # what a small call's overhead is worth in arithmetic
LONGEST_PAUSE = 32


class Budget:
    """One jitted function's account, and what it has to tell about its last call."""

    def __init__(self) -> None:
        self.credit: float = FIRST_CREDIT
        self.pause = 0  # calls to run eagerly, without even recording
        self._last_pause = 0
        self.compiles = 0
        self.reason = ""
        self.last_call: list[Runner] = []
        self._last_compiled: Runner | None = None

    def prepare(self, runner: Runner, call: list[Runner]) -> None:
        """Compile `runner` if that is likely to pay. `call` has the runners that this call has used before it."""
        has_run_before = runner.work_done > 0
        runner.work_done += CALLS_PER_UNCOMPILED_RUN + self._last_pause + runner.size / ELEMENTS_PER_CALL
        if has_run_before and runner.work_done > CALLS_WORTH_COMPILING:
            self._compile(runner)
        elif self.credit >= (0 if call else 1) and len(set(call)) < COMPILES_PER_CALL:
            self.credit -= 1 / COMPILES_PER_CALL if call else 1
            self._compile(runner)

    def _compile(self, runner: Runner) -> None:
        runner.compile()
        self.compiles += 1
        self.reason, self._last_compiled = _difference(self._last_compiled, runner), runner

    def settle(self, call: list[Runner], unbooked: int = 0) -> None:
        """Book a finished call, and the number of compiled ones before it that were too quick to book."""
        self.credit = min(self.credit + (unbooked + (call == self.last_call)) / CALLS_PER_CREDIT, MOST_CREDIT)
        if call != self.last_call:
            for runner in self.last_call:
                runner.drop_spares()
        self.last_call = call
        for runner in call:
            if runner.executable is None:
                self.pause = self._last_pause = min(2 * self._last_pause + 1, LONGEST_PAUSE)
                return
        self._last_pause = 0

    def explain(self) -> str:
        if not self.last_call:
            return "Nothing has been recorded yet. Call the function with Values, or with a model, first."
        parts = [f"Compiled {self.compiles} time{'s' * (self.compiles != 1)}. {self.reason}".strip()]
        runners = list(dict.fromkeys(self.last_call))
        if len(self.last_call) > 1:
            parts.append(f"The last call ran in {len(self.last_call)} parts, because it needed numbers on the way.")
        for runner in runners:
            uncompiled = "numpy for every op: the function's structure keeps changing, and this one is still new"
            parts.append(runner.executable.describe() if runner.executable else uncompiled)
        return "\n\n".join(parts)


def _difference(earlier: Runner | None, later: Runner) -> str:
    if earlier is None:
        return "It was the first call."
    for before, after in zip_longest(map(describe, earlier.entries), map(describe, later.entries)):
        if before != after:
            return f"It last recompiled for {after or 'the end'}, where there had been {before or 'the end'}."
    if earlier.input_leaves != later.input_leaves:
        return "It last recompiled because other parameters already had a gradient."
    return "It last recompiled because other results were kept, or the same ops were wired or set up differently."

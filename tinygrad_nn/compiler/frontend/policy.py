"""When to compile. A function whose structure keeps changing must not pay for native code that it never reuses.

Costs are estimates in microseconds, from the number and size of the ops. No clock is read, so a program makes the same
choices, and rounds alike, on every run.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tinygrad_nn.compiler.frontend.lines import Line
from tinygrad_nn.compiler.frontend.script import Script

FIRST_CREDIT, MOST_CREDIT = 900_000, 20_000_000
SHARE_OF_SAVINGS = 0.5  # that is spent on compiling structures which have not yet come back
CALLS_WORTH_COMPILING = 200  # a structure that has come back this often is taken to be here to stay
CAUTION = 2  # while no call has been repeated, none may ever be, so the credit must cover a price this many times
FREE_VARIANTS, FREE_PARTS = 3, 16
LONG_TAPE, SMALL_ARRAY = 10_000, 256  # ops, and elements
LONGEST_PAUSE = 32
MOST_REMEMBERED = 1024


def eager_cost(script: Script) -> float:
    return 20 + sum(line.cost for _, line in script.results()) * (3 if script.passes else 1)


def compile_cost(script: Script) -> float:
    return 80_000 + 12_000 * min(len(set(script.lines)), 200) + 40 * len(script.lines)


def is_worth_recording(lines: Sequence[Any]) -> bool:
    """For a long tape. To record an op on small arrays takes as long as to run it, so compiling gains nothing."""
    sizes = [math.prod(line.shape) for line in lines if type(line) is Line and not line.op.has_several]
    return sum(sizes) > SMALL_ARRAY * len(sizes)


class Backoff:
    """When to try again something that pays only if calls go on repeating. Each try doubles the wait for the next."""

    __slots__ = ("left", "longest", "wait")

    def __init__(self, wait: int, longest: int) -> None:
        self.wait = self.left = wait
        self.longest = longest

    def is_due(self) -> bool:
        if self.left > 0:
            self.left -= 1
            return False
        self.wait = self.left = min(2 * self.wait + 1, self.longest)
        return True


class Budget:
    """One jitted function's account."""

    def __init__(self) -> None:
        self.credit: float = FIRST_CREDIT
        self.compiles = 0
        self.hits = 0  # runs of compiled code since the credit was last brought up to date
        self.is_wary = False  # whether a call has run in NumPy, so that `should_record` is worth asking
        self.has_cut_a_call = False  # because somebody held a gradient, which another thread can do at any moment
        self._lines: set[Line] = set()  # of the scripts that were paid for
        self._free_parts = FREE_PARTS
        self._saving = 0.0
        self._seen: dict[int, int] = {}  # calls that ran in NumPy, by the hash of their script
        self._variants: Counter[int] = Counter()
        self._backoffs: dict[
            Any, Backoff | None
        ] = {}  # by the shapes of the arguments; None if such calls are compiled
        self._calls = 1  # that the one being recorded stands for

    def should_compile(self, script: Script) -> bool:
        """Yes if the credit covers it, or if this structure has by now cost as much in NumPy as compiling will."""
        if self.has_cut_a_call and self._free_parts and self._lines.issuperset(line for _, line in script.results()):
            # In NumPy this part would round differently, and then merely reading a gradient would change a result.
            self.compiles, self._free_parts = self.compiles + 1, self._free_parts - 1
            return True
        has_repeated = self.hits > 1
        self.credit, self.hits = min(self.credit + self.hits * self._saving * SHARE_OF_SAVINGS, MOST_CREDIT), 0
        price, run, key = compile_cost(script), eager_cost(script), hash(script.key)
        if len(self._seen) >= MOST_REMEMBERED:
            self._seen, self._variants, self._lines = {}, Counter(), set()
        calls = self._seen[key] = self._seen[key] + self._calls if key in self._seen else 1
        is_earned = calls * run >= price or calls >= CALLS_WORTH_COMPILING
        # The same ops often come in a few variants, as with and without a gradient to add to.
        is_free = not self.compiles or 0 < self._variants[key] < FREE_VARIANTS
        if not (is_earned or is_free or self.credit >= price * (1 if calls > 1 or has_repeated else CAUTION)):
            self.is_wary = True
            return False
        self.credit = self.credit if is_earned else max(self.credit - price, 0)
        self._variants[key] += 1
        self._lines.update(line for _, line in script.results())
        self.compiles, self._saving = self.compiles + 1, run
        return True

    def should_record(self, args: Sequence[Any]) -> bool:
        """Recording a call that then runs in NumPy is a loss, so most calls like such a one run eagerly."""
        if (shapes := _shapes(args)) not in self._backoffs:
            if len(self._backoffs) >= MOST_REMEMBERED:
                self._backoffs.clear()
            self._backoffs[shapes] = Backoff(1, LONGEST_PAUSE)
        backoff = self._backoffs[shapes]
        self._calls = 1 if backoff is None else backoff.wait + 1
        return backoff is None or backoff.is_due()

    def note(self, args: Sequence[Any], was_compiled: bool) -> None:
        """A call has been recorded and run."""
        shapes = _shapes(args)
        self._backoffs[shapes] = None if was_compiled else self._backoffs.get(shapes) or Backoff(1, LONGEST_PAUSE)


def _shapes(args: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([shape if type(shape := getattr(arg, "shape", None)) is tuple else None for arg in args])

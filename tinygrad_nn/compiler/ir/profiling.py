"""Where a program's time goes: a table of its steps, each timed while the whole runs in order."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.program import Program
from tinygrad_nn.ops.checking import MarksNeeded

MOST_RUNS, ENOUGH_SECONDS = 20, 0.2
# The numbers may be made up, such as a matrix that has no Cholesky factor.
REFUSALS = (ValueError, LookupError, ArithmeticError, RuntimeError, MarksNeeded)


def scratch_copies(program: Program, buffers: Sequence[Any]) -> list[np.ndarray]:
    """Buffers for a run whose results nobody wants. Only the inputs need be given."""
    inputs = [np.array(x, term.dtype, order="C") for term, x in zip(program.inputs, buffers, strict=False)]
    return inputs + [np.empty(term.shape, term.dtype) for term in program.buffers[len(inputs) :]]


def report(
    steps: Sequence[tuple[str, Callable[[], Any]]],
    program: Program,
    buffers: list[np.ndarray],
    idle: Callable[[], Any] = tuple,
) -> str:
    """The best time of each step, less that of an `idle` one. Steps of one name share a row. The slowest come first."""
    best, started = np.full(len(steps) + 1, np.inf), perf_counter()
    names = [name for name, _ in steps]
    originals = {at: buffers[at].copy() for at in program.overwrites.values()}
    for _ in range(MOST_RUNS):
        for at, step in enumerate([*[step for _, step in steps], idle]):
            start = perf_counter()
            try:
                step()
            except REFUSALS as error:
                names[at] = f"{steps[at][0]} (it raised {type(error).__name__}, so its time is too short)"
            best[at] = min(best[at], perf_counter() - start)
        for at, original in originals.items():
            buffers[at][...] = original
        if perf_counter() - started > ENOUGH_SECONDS:
            break
    counts, seconds = Counter(names), defaultdict[str, float](float)
    for name, time in zip(names, np.maximum(best[:-1] - best[-1], 1e-9), strict=True):
        seconds[name] += time
    total = sum(seconds.values())
    lines = [f"{'µs':>10}  share  count  step"]
    for name in sorted(seconds, key=seconds.__getitem__, reverse=True):
        step_lines = name.replace("\n", "\n" + " " * 26)
        lines.append(f"{1e6 * seconds[name]:10.1f}  {seconds[name] / total:5.0%}  {counts[name]:5}  {step_lines}")
    return "\n".join([*lines, f"{1e6 * total:10.1f}  in all"])

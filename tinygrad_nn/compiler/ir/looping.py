"""A scan in a program: an op with several results, whose settings hold another program, its body.

The operands are the first `carries`, then `sequences`, then constants. The body takes the carries, a row of each
sequence and the constants, and gives the next carries and then outputs. The results are the last carries and the
stacked outputs.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.evaluate import evaluator
from tinygrad_nn.compiler.ir.program import Program, in_order
from tinygrad_nn.ops import Array


def turns(
    body: Callable[..., Sequence[Array]], operands: Sequence[Array], carries: int, sequences: int, times: range
) -> Iterator[tuple[int, Sequence[Array]]]:
    """The time of each turn, and what `body` gives then."""
    state, rows, constants = operands[:carries], operands[carries:][:sequences], operands[carries + sequences :]
    for time in times:
        results = body(*state, *[row[time] for row in rows], *constants)
        state = results[:carries]
        yield time, results


def run_scan(
    *operands: Array,
    body: Program,
    carries: int,
    sequences: int,
    length: int,
    reverse: bool,
    turn: Callable[..., Sequence[Array]] | None = None,
    **settings: Any,
) -> tuple[Array, ...]:
    """The NumPy kernel of a scan. `turn` stands in for the body's evaluator."""
    stacks = [np.empty((length, *output.shape), output.dtype) for output in body.outputs[carries:]]
    results: Sequence[Array] = operands
    for time, results in turns(
        turn or evaluator(body), operands, carries, sequences, range(length)[:: 1 - 2 * reverse]
    ):
        for at, stack in enumerate(stacks, carries):
            stack[time] = results[at]
    return *[np.array(carry, order="C")[()] for carry in results[:carries]], *stacks


def live_results(body: Program, carries: int, taken: Collection[int]) -> list[int]:
    """The results in `taken`, and the carries that they depend on."""
    live = set(taken)
    while True:
        read = set(in_order([*body.checks, *(body.outputs[index] for index in live)]))
        needed = {index for index in range(carries) if body.inputs[index] in read}
        if needed <= live:
            return sorted(live)
        live |= needed

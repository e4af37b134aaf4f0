"""A scan in a program: an op with several results, whose settings are a `body`, a `length` and `reverse`.

The operands are the first carries, then sequences, then constants. The results are the last carries, then the outputs
of all turns, stacked.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.evaluate import evaluator
from tinygrad_nn.compiler.ir.program import Program, Term, in_order
from tinygrad_nn.ops import Array

Turn = Callable[..., Sequence[Array]]


@dataclass(eq=False, repr=False)
class Body(Program):
    """It takes the carries, a row of each sequence and the constants. It gives the next carries, then outputs.

    Its last outputs may be what the backward pass needs, for the gradients of the operands that are `wanted`.
    """

    carries: int = 0
    sequences: int = 0
    wanted: tuple[bool, ...] = ()
    is_checkpointed: bool = False  # whether the backward pass computes each turn again

    def live_results(self, taken: Collection[int]) -> list[int]:
        """The results in `taken`, and the carries that they depend on."""
        live = set(taken)
        while True:
            read = set(in_order([*self.checks, *(self.outputs[index] for index in live)]))
            needed = {index for index in range(self.carries) if self.inputs[index] in read}
            if needed <= live:
                return sorted(live)
            live |= needed

    def __repr__(self) -> str:
        return f"{sum(term.op is not None for term in in_order(self.outputs))} ops"

    def __reduce__(self) -> tuple[Any, ...]:
        """A flat table of plain data, which names no class of the compiler."""
        number = {term: at for at, term in enumerate(in_order([*self.inputs, *self.checks, *self.outputs]))}
        rows = [(x.shape, x.dtype, x.op, [number[arg] for arg in x.args], x.params, x.value) for x in number]
        ends = [[number[term] for term in terms] for terms in (self.inputs, self.outputs, self.checks)]
        layout = self.carries, self.sequences, self.wanted, self.is_checkpointed
        return methodcaller("load_body", rows, ends, *layout), (PublicName(),)

    @staticmethod
    def load(rows: list[Any], ends: list[list[int]], *layout: Any) -> Body:
        terms: list[Term] = []
        for shape, dtype, op, args, params, value in rows:
            terms.append(Term(shape, dtype, op, tuple(terms[at] for at in args), params, value))
        inputs, outputs, checks = ([terms[at] for at in numbers] for numbers in ends)
        return Body(inputs, outputs, {}, checks, *layout)


class PublicName:
    """In a pickle, it becomes the scan op."""

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, ("tinygrad_nn:scan.op",)


def runs_users_code(step: Any) -> bool:
    """Whether the op of a term or a line is a user's, or is a scan that holds one."""
    if step.op is not None and step.op.family == "loop":
        return any(map(runs_users_code, in_order(step.params["body"].outputs)))
    return step.op is not None and not step.op.is_built_in


def turns(turn: Turn, operands: Sequence[Array], body: Body, length: int, reverse: bool) -> Iterator[tuple[int, Any]]:
    """The time of each turn, and what the function `turn` gives then."""
    carries, first_constant = body.carries, body.carries + body.sequences
    state, rows, constants = operands[:carries], operands[carries:first_constant], operands[first_constant:]
    for time in reversed(range(length)) if reverse else range(length):
        results = turn(*state, *[row[time] for row in rows], *constants)
        state = results[:carries]
        yield time, results


def run_scan(*operands: Array, body: Body, length: int, reverse: bool, turn: Turn | None = None) -> tuple[Array, ...]:
    """The NumPy kernel of a scan. `turn` stands in for the body's evaluator."""
    stacks = [np.empty((length, *output.shape), output.dtype) for output in body.outputs[body.carries :]]
    results: Sequence[Array] = operands
    for time, results in turns(turn or evaluator(body), operands, body, length, reverse):
        for at, stack in enumerate(stacks, body.carries):
            stack[time] = results[at]
    return *[np.array(carry, order="C")[()] for carry in results[: body.carries]], *stacks

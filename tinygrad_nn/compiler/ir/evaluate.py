"""Run a program with each op's NumPy kernel: the meaning that compiled code has to match."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.program import Program, Term, in_order


def run_kernel(term: Term, operands: Sequence[Any], shapes: dict[Any, tuple[int, ...]]) -> list[Any]:
    """The results of a term's kernel that `shapes` names: by number if there are several, or else as None."""
    assert term.op is not None
    with np.errstate(all="ignore"):
        returned = term.op.kernel(*(x if x.shape else x[()] for x in operands), **term.params)
    results = [returned if pick is None else returned[pick] for pick in shapes]
    for result, shape in zip(results, shapes.values(), strict=True):
        if np.shape(result) != shape:
            raise ValueError(
                f"The op {term.op.name!r} returned shape {np.shape(result)}, but its shape rule promised {shape}. "
                "Correct the rule, or declare the op with Op.general and no rule."
            )
    return results


def interpret(program: Program, buffers: list[Any]) -> None:
    """Fill the outputs, as `Executable.run` does."""
    terms = in_order([*program.checks, *program.outputs])
    values = {term: np.asarray(x) for term, x in zip(program.inputs, buffers, strict=False)}
    picked: dict[Term, dict[Term, int]] = {}
    last_reader = {arg: term for term in terms for arg in term.args} | dict.fromkeys(program.outputs)
    for term in terms:
        if term.op and term.op.name == "result" and "index" in term.params:
            picked.setdefault(term.args[0], {})[term] = term.params["index"]
    for term in terms:
        if term in values:
            continue
        if term.op is None:
            values[term] = np.asarray(term.value, term.dtype)
            continue
        wanted: dict[Term, Any] = picked.get(term) or {term: None}
        shapes = {pick: result.shape for result, pick in wanted.items()}
        results = dict(zip(shapes, run_kernel(term, [values[arg] for arg in term.args], shapes), strict=True))
        values.update({result: np.asarray(results[pick], result.dtype) for result, pick in wanted.items()})
        for arg in term.args:
            if last_reader[arg] is term:
                values.pop(arg, None)
    fresh = iter(buffers[len(program.inputs) :])
    for position, result in enumerate([values[term].copy() for term in program.outputs]):
        target = buffers[program.overwrites[position]] if position in program.overwrites else next(fresh)
        target[...] = result

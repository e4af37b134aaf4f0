"""Turn a program into something that runs."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.compiler.program import Program, Term, in_order


class Executable:
    """A program that runs each op's NumPy kernel in turn."""

    native_kernels = 0

    def __init__(self, program: Program) -> None:
        self.program = program
        self.terms = in_order([*program.checks, *program.outputs])
        self.numpy_steps = sum(term.op is not None for term in self.terms)

    def run(self, buffers: list[Any]) -> None:
        """Fill the outputs: `buffers` holds the inputs, then one array per output that overwrites no input."""
        program = self.program
        values: dict[Term, Any] = dict(zip(program.inputs, buffers, strict=False))
        with np.errstate(all="ignore"):
            for term in self.terms:
                if term.op is None:
                    values.setdefault(term, term.value)
                elif term.op.name == "result":
                    values[term] = values[term.args[0]][term.params["index"]]
                else:
                    values[term] = term.op.kernel(*(values[arg] for arg in term.args), **term.params)
        fresh = iter(buffers[len(program.inputs) :])
        for position, result in enumerate([np.array(values[term]) for term in program.outputs]):
            target = buffers[program.overwrites[position]] if position in program.overwrites else next(fresh)
            target[...] = result

    def describe(self) -> str:
        """The plan, one step a line."""
        return "\n".join(f"numpy {term.op.name}" for term in self.terms if term.op)


def build(program: Program) -> Executable:
    """Compile a program."""
    return Executable(program)

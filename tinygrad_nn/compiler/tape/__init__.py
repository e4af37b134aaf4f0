"""Large graphs of scalar Values, which are too long to compile op by op, run from a tape instead.

`scalars` lists a program's operations on single numbers, `runs` gathers like ones into vector instructions, and
`machine` is the small native interpreter for those. Each takes time linear in the size of the graph.
"""

from __future__ import annotations

from tinygrad_nn.compiler.build import Executable, Interpreted, build
from tinygrad_nn.compiler.program import Program, in_order
from tinygrad_nn.compiler.tape.machine import TapeExecutable
from tinygrad_nn.compiler.tape.runs import write_tape
from tinygrad_nn.compiler.tape.scalars import Scalars, Unsuitable

FEWEST_SCALAR_OPS = 200
MOST_TERMS_TO_PLAN = 20_000


def build_any(program: Program) -> Executable:
    """A tape if the program is mostly scalars, and otherwise planned loops."""
    terms = in_order([*program.checks, *program.outputs])
    if sum([term.op is not None and not term.shape for term in terms]) >= FEWEST_SCALAR_OPS:
        try:
            return TapeExecutable(program, write_tape(Scalars(program, terms)))
        except Unsuitable:
            pass
    return build(program) if len(terms) <= MOST_TERMS_TO_PLAN else Interpreted(program)

"""Turn a program into something that runs: plan it, then compile the plan for this machine."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Protocol

from tinygrad_nn.compiler.ir.evaluate import interpret
from tinygrad_nn.compiler.ir.program import Program, in_order
from tinygrad_nn.compiler.native import target
from tinygrad_nn.compiler.native.compiled_plan import CompiledPlan, likeness, write_kernel
from tinygrad_nn.compiler.native.ir import Function
from tinygrad_nn.compiler.plan import make_plan
from tinygrad_nn.compiler.plan.steps import Kernel, flatten
from tinygrad_nn.compiler.tape.machine import TapeExecutable
from tinygrad_nn.compiler.tape.runs import write_tape
from tinygrad_nn.compiler.tape.scalars import Scalars, Unsuitable

FEWEST_SCALAR_OPS = 200
MOST_TERMS_TO_PLAN = 20_000
MOST_DISTINCT_KERNELS = 1000  # several seconds of compiling


class Executable(Protocol):
    """A program that is ready to run."""

    native_kernels: int
    numpy_steps: int
    threads: int
    # For a short plan, `run` as one built-in call, which Ctrl-C can't cut short. False if it gave up, as `run` might.
    run_briefly: Callable[[list[Any]], bool] | None

    def run(self, buffers: list[Any]) -> None:
        """Fill the outputs: `buffers` holds the inputs, then one array for each output that overwrites no input.

        If this raises, no input has been overwritten.
        """

    def describe(self) -> str:
        """The plan, one step a line."""


class Interpreted:
    """A program with too many different loops to be worth compiling."""

    native_kernels, threads = 0, 1
    run_briefly: Callable[[list[Any]], bool] | None = None

    def __init__(self, program: Program) -> None:
        self._program = program
        self.numpy_steps = sum(term.op is not None for term in in_order([*program.checks, *program.outputs]))

    def run(self, buffers: list[Any]) -> None:
        interpret(self._program, buffers)

    def describe(self) -> str:
        return (
            f"numpy for all {self.numpy_steps} ops: they would need more than {MOST_DISTINCT_KERNELS} different kernels"
        )


def build(program: Program) -> Executable:
    """A tape if the program is mostly scalars, and otherwise planned loops."""
    terms = in_order([*program.checks, *program.outputs])
    if sum([term.op is not None and not term.shape for term in terms]) >= FEWEST_SCALAR_OPS:
        try:
            return TapeExecutable(program, write_tape(Scalars(program, terms)))
        except Unsuitable:
            pass
    return build_loops(program) if len(terms) <= MOST_TERMS_TO_PLAN else Interpreted(program)


def build_loops(program: Program) -> Executable:
    """Plan a program, and compile the plan."""
    processor = target.current()
    plan = make_plan(program, processor.machine)
    kernels: dict[int, Function] = {}
    written: dict[Hashable, Function] = {}
    texts: set[str] = set()
    for step in flatten(plan.steps):
        if isinstance(step, Kernel):
            if (key := likeness(step)) not in written:
                written[key] = write_kernel(step, processor)
                texts.add(written[key].text(""))
            kernels[id(step)] = written[key]
            if len(texts) > MOST_DISTINCT_KERNELS:
                return Interpreted(program)
    return CompiledPlan(program, plan, kernels, processor)

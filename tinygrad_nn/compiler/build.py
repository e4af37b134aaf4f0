"""Turn a program into something that runs: native code where that is possible, and NumPy where it is not."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Protocol

from tinygrad_nn.compiler.ir.evaluate import interpret
from tinygrad_nn.compiler.ir.profiling import report, scratch_copies
from tinygrad_nn.compiler.ir.program import Program, in_order
from tinygrad_nn.compiler.plan import make_plan
from tinygrad_nn.compiler.scalar_tape.runs import write_tape
from tinygrad_nn.compiler.scalar_tape.scalars import Scalars, Unsuitable

FEWEST_SCALAR_OPS = 200
MOST_TERMS_TO_PLAN = 100_000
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
        """The plan, one step a line. A step that runs in NumPy says why."""

    def profile(self, buffers: list[Any]) -> str:
        """The time that each step takes, on copies of the inputs among `buffers`."""


class Interpreted:
    """A program that runs wholly in NumPy, for the given `reason`."""

    native_kernels, threads = 0, 1
    run_briefly: Callable[[list[Any]], bool] | None = None

    def __init__(self, program: Program, reason: str) -> None:
        self._program, self._reason = program, reason
        self.numpy_steps = sum(term.op is not None for term in in_order([*program.checks, *program.outputs]))

    def run(self, buffers: list[Any]) -> None:
        interpret(self._program, buffers)

    def describe(self) -> str:
        return f"numpy for all {self.numpy_steps} ops: {self._reason}"

    def profile(self, buffers: list[Any]) -> str:
        copies = scratch_copies(self._program, buffers)
        return report([(self.describe(), partial(self.run, copies))], self._program, copies)


def build(program: Program) -> Executable:
    """A tape if the program is mostly scalars, and otherwise planned loops."""
    if obstacle := native_obstacle():
        return Interpreted(program, obstacle)
    from tinygrad_nn.compiler.scalar_tape.machine import TapeExecutable

    terms = in_order([*program.checks, *program.outputs])
    if sum([term.op is not None and not term.shape for term in terms]) >= FEWEST_SCALAR_OPS:
        try:
            return TapeExecutable(program, write_tape(Scalars(program, terms)))
        except Unsuitable:
            pass
    if len(terms) > MOST_TERMS_TO_PLAN:
        return Interpreted(program, "they are too many to plan. Write a long loop with tn.scan")
    return build_loops(program)


def build_loops(program: Program) -> Executable:
    """Plan a program, and compile the plan."""
    from tinygrad_nn.compiler.native import compiled_plan, target

    processor = target.current()
    plan = make_plan(program, processor.machine)
    if (kernels := compiled_plan.write_kernels(plan, processor, MOST_DISTINCT_KERNELS)) is None:
        return Interpreted(program, f"they would need more than {MOST_DISTINCT_KERNELS} different kernels")
    return compiled_plan.CompiledPlan(program, plan, kernels, processor, build)


@cache
def native_obstacle() -> str | None:
    """Why this process can't run generated code, if it can't. The first call warns of it."""
    try:
        import llvmlite.binding as llvm
    except (ImportError, OSError) as error:
        obstacle = f"llvmlite can't be loaded ({error}); `pip install llvmlite` provides it"
    else:
        try:
            llvm.check_jit_execution()
            return None
        except OSError:
            obstacle = "the system refuses this process executable memory"
    message = f"tinygrad_nn runs compiled functions in NumPy, with the same results but more slowly: {obstacle}."
    warnings.warn(message, RuntimeWarning, stacklevel=1)
    return obstacle

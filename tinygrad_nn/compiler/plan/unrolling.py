"""A scan over a few numbers becomes one kernel, in which each step's loops are written out element by element.

An ODE's step is dozens of loops over three or four elements. Calling each would take far longer than its arithmetic.
"""

from __future__ import annotations

import math

import numpy as np

from tinygrad_nn.compiler.plan.operations import cost
from tinygrad_nn.compiler.plan.steps import (
    Access,
    Buffer,
    Check,
    Instruction,
    Loop,
    Repeat,
    ScalarLoop,
    Step,
    Store,
    Work,
)

MOST_INSTRUCTIONS, MOST_STORES = 8000, 400  # a fraction of a second of compiling
CALL_CYCLES, INSTRUCTIONS_PER_CYCLE = 40, 3


def unroll(steps: list[Step]) -> list[Step]:
    """`steps`, with a ScalarLoop for each Repeat that is quicker that way."""
    return [new for step in steps for new in (_unrolled(step) if isinstance(step, Repeat) else [step])]


def _instructions(loop: Loop) -> float:
    weights = [0.3 if x.name in ("load", "number") else min(cost(x.name, x.dtype), 60) for x in loop.body]
    return math.prod(loop.shape) * (sum(weights) + len(loop.reduced))


def _unrolled(repeat: Repeat) -> list[Step]:
    loops = [step for step in repeat.steps if isinstance(step, Loop) and not step.work.chunks]
    checks = [step for step in repeat.steps if isinstance(step, Check)]
    instructions = sum(map(_instructions, loops))
    stores = sum(math.prod(loop.shape) for loop in loops for access in loop.writes if not access.buffer.in_arena)
    cycles = instructions / INSTRUCTIONS_PER_CYCLE + stores
    if len(loops + checks) < len(repeat.steps) or repeat.parts > 1 or instructions > MOST_INSTRUCTIONS:
        return [repeat]
    if stores > MOST_STORES or cycles > sum(loop.work.cycles + CALL_CYCLES for loop in loops):
        return [repeat]
    work = Work(repeat.length, cycles=repeat.length * cycles, chunks=1)
    if not checks:
        return [ScalarLoop(loops, work)]
    # Indices are clamped as well as checked, so the loop can safely run on and be judged at its end.
    boolean = np.dtype(bool)
    failed = Access(Buffer(1, boolean), 0, ())
    failed_so_far = Store(Access(Buffer(1, boolean, parent=failed.buffer), 0, ()), 0, adds=True)
    loops = [
        step if isinstance(step, Loop) else Loop((), [Instruction("load", boolean, (), step.reads[0])], [failed_so_far])
        for step in repeat.steps
    ]
    start = Loop((), [Instruction("number", boolean, detail=False)], [Store(failed, 0)])
    return [start, ScalarLoop(loops, work), Check([failed])]

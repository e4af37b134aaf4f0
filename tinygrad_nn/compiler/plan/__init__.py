"""Planning: a program becomes a printable list of steps, by passes that know nothing of the back end.

translate   terms become nodes, simplified and merged as they are made
            (with rules, composed, placing, pieces, complexes, matrices, fourier and splitting)
biases      products take over the addition of their biases
fuse        which nodes are stored, and which of those share a loop; `scheduling` orders the loops
layout      the order of each array's axes in memory, and each product's tiling and sharing among threads
lower       groups of nodes become steps over buffers
memory      copies are dropped, and buffers share one arena
unrolling   a scan over a few numbers becomes one kernel
"""

from __future__ import annotations

from tinygrad_nn.compiler.ir.program import Program
from tinygrad_nn.compiler.plan.biases import absorb_biases
from tinygrad_nn.compiler.plan.fuse import fuse
from tinygrad_nn.compiler.plan.layout import Layout
from tinygrad_nn.compiler.plan.lower import lower
from tinygrad_nn.compiler.plan.memory import allocate, drop_copies
from tinygrad_nn.compiler.plan.steps import Machine, Plan
from tinygrad_nn.compiler.plan.translate import translate
from tinygrad_nn.compiler.plan.unrolling import unroll

__all__ = ["Machine", "Plan", "make_plan"]


def make_plan(program: Program, machine: Machine) -> Plan:
    """Run every pass."""
    flow = absorb_biases(translate(program))
    steps = unroll(drop_copies(lower(flow, fuse(flow), Layout(flow, machine))))
    return Plan(steps, allocate(steps))

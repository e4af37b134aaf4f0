"""What a tape is going to compute, for another thread or a signal handler that asks before it has run.

It is worked out on the side, so the call itself runs as it would have if nobody had looked.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.compiler.frontend.runner import Runner
from tinygrad_nn.compiler.frontend.script import Script, by_slot
from tinygrad_nn.compiler.frontend.tape import Tape
from tinygrad_nn.engine.mode import interpreting
from tinygrad_nn.ops import Array


class Preview:
    """Its dicts go by the ids of nodes, leaves and states, since holding a node would make it look wanted."""

    def __init__(self, tape: Tape, running: tuple[Runner, list[Array]] | None) -> None:
        """`running` has the runner and the buffers of a run that the asker has interrupted."""
        nodes, self.length = by_slot(tape), len(tape)
        if running and running[0].flag is not None and running[1][running[0].flag]:
            runner, buffers = running  # it has overwritten its inputs, but not yet committed its results
        else:
            with interpreting(None):
                runner, buffers = _run_on_copies(Script(tape, nodes), nodes)

        def found(positions: dict[int, Any], owner: Any) -> dict[int, Array]:
            return {id(owner(at)): None if p is None else buffers[p].copy()[()] for at, p in positions.items()}

        self.values = found(runner.values, nodes.__getitem__)
        self.stepped = found(runner.overwritten | runner.replaced, nodes.__getitem__)
        self.gradients = found(runner.adjoints, nodes.__getitem__)
        self.gradients |= found(runner.gradients, lambda leaf: nodes[runner.script.leaves[leaf]].leaf)
        self.states = {
            id(nodes[slot].state): [buffers[at].copy() for at in span] for slot, span in runner.states.items()
        }


def _run_on_copies(script: Script, nodes: list[Any]) -> tuple[Runner, list[Array]]:
    wanted = {slot: None for slot, line in script.results() if not line.op.has_several}
    runner = Runner(script, wanted, script.gradients(nodes), {})
    given = [nodes[slot].computed() for slot in runner.inputs]
    given += [nodes[script.leaves[leaf]].leaf.adjoint for leaf in runner.with_gradient]
    given += [array for slot in script.states for array in nodes[slot].state]
    given += [False] * (runner.flag is not None)
    overwritten = set(runner.program.overwrites.values())
    buffers = [np.array(array, copy=at in overwritten or None) for at, array in enumerate(given)]
    buffers += [np.empty(term.shape, term.dtype) for term in runner.outputs]
    runner.run(buffers)
    return runner, buffers

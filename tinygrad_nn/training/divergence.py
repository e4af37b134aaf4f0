"""What happens when the loss or a weight stops being finite.

A compiled step overwrites the weights and keeps no graph, so by then the evidence is gone. But training is
deterministic: the epoch is replayed from its first state, with a copy before each step, up to the one that fails.
Healthy training pays for only that first state, which several short epochs can even share.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tinygrad_nn.engine import Value
from tinygrad_nn.nn import random
from tinygrad_nn.ops import Array
from tinygrad_nn.training.batches import Rows
from tinygrad_nn.training.history import History
from tinygrad_nn.training.state import Learner, State

Step = Callable[[Rows], float]
_FAULTS = ("non-finite value", "non-finite gradient", "exploding gradients")
STEPS_FOR_A_COPY = 32  # after this many, a copy of the state costs little beside them


class DivergenceError(FloatingPointError, ValueError):
    """Training reached NaN or infinity. The model holds the last finite weights, and `history` the epochs before."""

    history: History


class Trail:
    """The way back to the start of the present epoch: an earlier state, and the steps from there."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.state: State = {}
        self.between: list[Rows] = []
        self.epoch: list[Rows] = []

    def begin(self, epoch: list[Rows], is_continuous: bool) -> None:
        """Start an epoch. `is_continuous` says that all since the last one began can be repeated by its steps alone."""
        self.between += self.epoch
        if not (self.state and is_continuous and len(self.between) < STEPS_FOR_A_COPY):
            self.state, self.between = self.learner.state(), []
        self.epoch = epoch

    def go_back(self, step: Step) -> State:
        """Take the learner to the start of the epoch, and give that state."""
        shuffling = random.streams.shuffling  # which is drawn from before an epoch, and not by its steps
        self.learner.restore(self.state)
        with np.errstate(all="ignore"):
            for rows in self.between:
                step(rows)
        random.streams.shuffling = shuffling
        return self.learner.state()


def spoiled(before: State, after: State) -> list[str]:
    """The arrays that were finite and no longer are. A mask of -inf that was always there is no fault."""
    old, new = _weights(before), _weights(after)
    return [name for name in new if not np.isfinite(new[name]).all() and np.isfinite(old.get(name, 0)).all()]


def _weights(state: State) -> dict[str, Array]:
    return state["model"] | {f"parameter {i} outside the model": array for i, array in enumerate(state["outsiders"])}


def rewind(
    trail: Trail, taken: int, step: Step, objective: Callable[[Rows], Value], history: History
) -> DivergenceError:
    """Leave the learner just before the first of the steps `taken` that fails, and give the error that says why."""
    learner, batches = trail.learner, trail.epoch[:taken]
    start = before = trail.go_back(step)
    try:
        with np.errstate(all="ignore"):
            for number, rows in enumerate(batches, start=1):
                loss, after = step(rows), learner.state()
                if (names := spoiled(before, after)) or not math.isfinite(loss):
                    learner.restore(before)
                    fault = f"{names[0]!r} stopped being finite" if math.isfinite(loss) else f"the loss was {loss}"
                    cause = f"step {number}: {fault}.{_findings(learner, objective(rows))}"
                    break
                before = after
            else:
                before = start
                cause = (
                    f"by step {len(batches)}. A replay did not, so the model has randomness or state that tn.seed "
                    "and state_dict don't cover. It was taken back to the start of the epoch."
                )
    finally:
        learner.restore(before)  # the diagnosis has moved dropout's key and running statistics on
    error = DivergenceError(
        f"Training diverged in epoch {history.epochs + 1}, {cause}\nThe model keeps the last finite weights. "
        "Try a lower learning rate, inputs and targets scaled to about 1, or max_grad_norm=1."
    )
    error.history = history
    return error


def _findings(learner: Learner, loss: Value) -> str:
    from tinygrad_nn.checks import diagnose

    return "".join(f"\n{finding.message}" for finding in diagnose(loss, learner.model) if finding.kind in _FAULTS)

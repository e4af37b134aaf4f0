"""What happens when the loss or a weight stops being finite.

A compiled step overwrites the weights and keeps no graph, so by then the evidence is gone. But training is
deterministic: the epoch is replayed from its first state, with a copy before each step, up to the one that fails.
Healthy training pays for only that first state, which several short epochs can even share. Batches that the user
makes can't be drawn again, so they are kept, and a new state takes their place whenever they have piled up.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tinygrad_nn.engine import Value
from tinygrad_nn.nn import random
from tinygrad_nn.ops import Array
from tinygrad_nn.training.batches import Batch
from tinygrad_nn.training.history import History
from tinygrad_nn.training.objective import Losses
from tinygrad_nn.training.state import Learner, State

Group = list[Batch]  # the batches of one step
Step = Callable[[Group], list[Losses]]
_FAULTS = ("non-finite value", "non-finite gradient", "exploding gradients")
STEPS_FOR_A_COPY = 128  # after this many, a copy of the state costs little beside them
MOST_KEPT_STEPS, FEW_BYTES = 256, 2**20


class DivergenceError(FloatingPointError, ValueError):
    """Training reached NaN or infinity. The model holds the last finite weights, and `history` the epochs before."""

    history: History


class Trail:
    """The way back from a step that failed: an earlier state, and the steps from there."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.state: State = {}
        self.sound: list[Group] = []  # steps that are known to have gone well
        self.recent: list[Group] = []
        self.earlier = self.room = 0  # this epoch's steps before the recent ones, and the bytes left for their data

    def begin(self, is_continuous: bool) -> None:
        """Start an epoch. `is_continuous` says that all since the last one began can be repeated by its steps alone."""
        self.sound, self.recent, self.earlier = self.sound + self.recent, [], 0
        if not (self.state and is_continuous and len(self.sound) < STEPS_FOR_A_COPY):
            self.renew()

    def renew(self) -> None:
        self.earlier += len(self.recent)
        self.state, self.sound, self.recent = self.learner.state(), [], []
        self.room = max(FEW_BYTES, 4 * sum(array.nbytes for array in self.state["model"].values()))

    def fills_up(self, group: Group) -> bool:
        """Count the data of the latest step, which is kept. Returns whether there is too much of it now."""
        self.room -= sum(array.nbytes for batch in group for array in batch.data.arrays())
        return self.room < 0 or len(self.recent) >= MOST_KEPT_STEPS

    def go_back(self, step: Step) -> State:
        """Take the learner to before the recent steps, and give that state."""
        shuffling = random.streams.shuffling  # which is drawn from before an epoch, and not by its steps
        self.learner.restore(self.state)
        with np.errstate(all="ignore"):
            for group in self.sound:
                step(group)
        random.streams.shuffling = shuffling
        return self.learner.state()


def spoiled(before: State, after: State) -> list[str]:
    """The arrays that were finite and no longer are. A mask of -inf that was always there is no fault."""
    old, new = _weights(before), _weights(after)
    return [name for name in new if not np.isfinite(new[name]).all() and np.isfinite(old.get(name, 0)).all()]


def _weights(state: State) -> dict[str, Array]:
    return state["model"] | {f"parameter {i} outside the model": array for i, array in enumerate(state["outsiders"])}


def rewind(trail: Trail, step: Step, objective: Callable[[Group], Value], history: History) -> DivergenceError:
    """Leave the learner just before the first of the recent steps that fails, and give the error that says why."""
    learner, first = trail.learner, trail.earlier + 1
    start = before = trail.go_back(step)
    try:
        with np.errstate(all="ignore"):
            for number, group in enumerate(trail.recent, start=first):
                loss, after = sum(loss.item() for loss, _, _ in step(group)), learner.state()
                if (names := spoiled(before, after)) or not math.isfinite(loss):
                    learner.restore(before)
                    fault = f"{names[0]!r} stopped being finite" if math.isfinite(loss) else f"the loss was {loss}"
                    cause = f"step {number}: {fault}.{_findings(learner, objective(group))}"
                    break
                before = after
            else:
                before = start
                cause = (
                    f"by step {number}. A replay did not, so the model has randomness or state that tn.seed "
                    f"and state_dict don't cover. It was taken back to before step {first}."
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

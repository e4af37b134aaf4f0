"""What happens when the loss or a weight stops being finite.

A compiled step overwrites the weights and keeps no graph, so by then the evidence is gone. But training is
deterministic: the epoch is replayed from its first state, with a copy before each step, up to the one that fails.
Healthy training pays for only that first state.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tinygrad_nn.engine import Value
from tinygrad_nn.ops import Array
from tinygrad_nn.training.batches import Rows
from tinygrad_nn.training.history import History
from tinygrad_nn.training.state import Learner, State

_FAULTS = ("non-finite value", "non-finite gradient", "exploding gradients")


class DivergenceError(FloatingPointError, ValueError):
    """Training reached NaN or infinity. The model holds the last finite weights, and `history` the epochs before."""

    history: History


def spoiled(before: State, after: State) -> list[str]:
    """The arrays that were finite and no longer are. A mask of -inf that was always there is no fault."""
    old, new = _weights(before), _weights(after)
    return [name for name in new if not np.isfinite(new[name]).all() and np.isfinite(old.get(name, 0)).all()]


def _weights(state: State) -> dict[str, Array]:
    return state["model"] | {f"parameter {i} outside the model": array for i, array in enumerate(state["outsiders"])}


def rewind(
    learner: Learner,
    start: State,
    batches: Sequence[Rows],
    step: Callable[[Rows], float],
    objective: Callable[[Rows], Value],
    history: History,
) -> DivergenceError:
    """Leave the learner just before the first of `batches` that fails, and return the error that explains it."""
    learner.restore(start)
    before = start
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

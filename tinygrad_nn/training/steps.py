"""One epoch of training: a compiled step on each batch."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from tinygrad_nn import optim
from tinygrad_nn.compiler import jit
from tinygrad_nn.engine import Value
from tinygrad_nn.training.batches import Batch, Rows
from tinygrad_nn.training.data import Examples
from tinygrad_nn.training.divergence import Step, Trail, rewind, spoiled
from tinygrad_nn.training.history import History
from tinygrad_nn.training.objective import Objective
from tinygrad_nn.training.state import Learner


class Stepper:
    def __init__(self, learner: Learner, objective: Objective, examples: Examples) -> None:
        self.learner, self.objective, self.examples, self.trail = learner, objective, examples, Trail(learner)
        self.watched = [*objective.parameters, *learner.model.buffers()]
        self.step_for = cache(partial(_compiled_step, objective, examples))
        self.look_again()

    def look_again(self) -> None:
        """Take note that code of the user's has run, and may have changed the model or the optimizer."""
        self.is_stock = self.objective.is_stock()
        self.is_continuous = False

    def epoch(self, batches: list[Batch], history: History, tick: Callable[[], Any]) -> float:
        """Step through the batches, and return their mean loss."""
        self.trail.begin([rows for rows, _ in batches], self.is_continuous)
        self.is_continuous = self.is_stock and self.learner.schedule is None
        step, total, taken = self.step_for(self.is_stock), 0.0, 0
        with np.errstate(all="ignore"):  # the error below says more than NumPy's warnings would
            for rows, weight in batches:
                total, taken = total + step(rows) * weight, taken + 1
                if not math.isfinite(total):
                    break
                tick()
        if not math.isfinite(total) or self._has_spoiled_a_weight():
            raise rewind(self.trail, taken, step, self._whole_loss, history)
        return total / self.examples.weight

    def _whole_loss(self, rows: Rows) -> Value:
        return self.objective.losses(*self.examples.take(rows))[1]

    def _has_spoiled_a_weight(self) -> bool:
        is_suspect = not all(np.isfinite(value._array()).all() for value in self.watched)
        return is_suspect and bool(spoiled(self.trail.state, self.learner.state()))


def _compiled_step(objective: Objective, examples: Examples, trace_once: bool) -> Step:
    """It is given a batch and not the data set, so that its native code serves data of any length."""
    if not isinstance(objective.optimizer, optim.LBFGS):
        descend = jit(objective.descend, trace_once)
        return lambda rows: descend(*examples.take(rows)).item()
    backward = jit(objective.backward, trace_once)

    def search(rows: Rows) -> float:
        objective.optimizer.step(lambda: backward(*examples.take(rows))[1])
        return backward(*examples.take(rows))[0].item()

    return search

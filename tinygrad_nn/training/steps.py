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
from tinygrad_nn.training.divergence import Trail, rewind, spoiled
from tinygrad_nn.training.history import History
from tinygrad_nn.training.objective import Objective
from tinygrad_nn.training.state import Learner
from tinygrad_nn.training.stock import is_stock


class Stepper:
    def __init__(self, learner: Learner, objective: Objective) -> None:
        self.learner, self.objective, self.trail = learner, objective, Trail(learner)
        self.watched = [*objective.parameters, *learner.model.buffers()]
        self.step_for = cache(partial(_compiled_step, objective))
        self.look_again()

    def look_again(self) -> None:
        """Take note that code of the user's has run, and may have changed the model or the optimizer."""
        self.is_stock = is_stock(self.learner.model, self.objective.loss, self.objective.optimizer)
        self.is_continuous = False

    def epoch(self, batches: list[Batch], history: History, tick: Callable[[], Any]) -> float:
        """Step through the batches, and return their mean loss."""
        self.trail.begin([rows for rows, _ in batches], self.is_continuous)
        self.is_continuous = self.is_stock and self.learner.schedule is None
        total, taken = 0.0, 0
        with np.errstate(all="ignore"):  # the error below says more than NumPy's warnings would
            for rows, weight in batches:
                total, taken = total + self._step(rows) * weight, taken + 1
                if not math.isfinite(total):
                    break
                tick()
        if not math.isfinite(total) or self._has_spoiled_a_weight():
            raise rewind(self.trail, taken, self._step, lambda rows: self.objective.losses(rows)[1], history)
        return total / self.objective.examples.weight

    def _step(self, rows: Rows) -> float:
        return self.step_for(None if rows is None else len(rows), self.is_stock)(rows).item()

    def _has_spoiled_a_weight(self) -> bool:
        is_suspect = not all(np.isfinite(value._array()).all() for value in self.watched)
        return is_suspect and bool(spoiled(self.trail.state, self.learner.state()))


def _compiled_step(objective: Objective, size: int | None, trace_once: bool) -> Callable[[Rows], Value]:
    """Each `size` of batch gets its own, since a jitted function is quickest while its calls are all alike."""
    if not isinstance(objective.optimizer, optim.LBFGS):
        return jit(objective.descend, trace_once)
    backward = jit(objective.backward, trace_once)

    def search(rows: Rows) -> Value:
        objective.optimizer.step(lambda: backward(rows)[1])
        return backward(rows)[0]

    return search

"""One epoch of training: a compiled step on each batch."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tinygrad_nn import nn, optim
from tinygrad_nn.compiler import jit
from tinygrad_nn.engine import Value, effects
from tinygrad_nn.nn.arguments import cast, within
from tinygrad_nn.nn.losses import penalized
from tinygrad_nn.training.batches import Batch, Rows
from tinygrad_nn.training.data import Examples
from tinygrad_nn.training.divergence import rewind, spoiled
from tinygrad_nn.training.evaluation import scored
from tinygrad_nn.training.history import History
from tinygrad_nn.training.state import Learner
from tinygrad_nn.training.stock import is_stock


class Stepper:
    """Takes the steps. Each updates the model once, and gives the loss of its rows without the penalty."""

    def __init__(
        self, learner: Learner, examples: Examples, loss: Callable[..., Any], l2: float, max_grad_norm: float | None
    ) -> None:
        self.learner, self.examples, self.loss = learner, examples, loss
        self.optimizer: Any = learner.optimizer
        self.is_searching = isinstance(self.optimizer, optim.LBFGS)
        if self.is_searching and max_grad_norm is not None:
            raise ValueError("LBFGS's line search needs the true gradient. Leave max_grad_norm out.")
        self.l2 = _setting("l2", l2)
        self.max_grad_norm = None if max_grad_norm is None else _setting("max_grad_norm", max_grad_norm)
        self.parameters = [*learner.model.parameters(), *learner.outsiders]
        self.penalized = penalized(learner.model) if l2 else []
        self.watched = [*self.parameters, *learner.model.buffers()]
        self._step_for = cache(self._new_step)

    def _new_step(self, size: int | None, trace_once: bool) -> Callable[[Rows], Value]:
        """A function for each size of batch, since a jitted one is quickest while its calls are all alike."""
        if not self.is_searching:
            return jit(self._descend, trace_once)
        backward = jit(self._backward, trace_once)

        def search(rows: Rows) -> Value:
            self.optimizer.step(lambda: backward(rows)[1])
            return backward(rows)[0]

        return search

    def _losses(self, rows: Rows) -> tuple[Value, Value]:
        """The loss, and what is minimised: the loss and the penalty."""
        x, *rest = self.examples.take(rows)
        loss = scored(self.loss, self.learner.model(x), *rest)
        if not isinstance(loss, Value):
            raise TypeError(
                f"The loss gave a {type(loss).__name__}, which has no gradient. Compute it from the prediction with "
                "nn's losses or NumPy's functions, without .data or .item()."
            )
        if not self.penalized:
            return loss, loss
        return loss, loss + nn.l2_penalty(self.penalized, cast(self.l2, self.penalized[0].dtype))

    def _backward(self, rows: Rows) -> tuple[Value, Value]:
        effects.clear_gradients(self.parameters)
        loss, objective = self._losses(rows)
        objective.backward()
        return loss, objective

    def _descend(self, rows: Rows) -> Value:
        loss, _ = self._backward(rows)
        if self.max_grad_norm is not None:
            optim.clip_grad_norm(self.optimizer.parameters, self.max_grad_norm)
        self.optimizer.step()
        return loss

    def epoch(self, batches: list[Batch], history: History, tick: Callable[[], Any]) -> float:
        """Step through the batches, and return their mean loss."""
        trace_once = is_stock(self.learner.model, self.loss, self.optimizer)  # a callback may have changed the model

        def step(rows: Rows) -> float:
            return self._step_for(None if rows is None else len(rows), trace_once)(rows).item()

        start, total = self.learner.state(), 0.0
        with np.errstate(all="ignore"):  # the error below says more than NumPy's warnings would
            for taken, (rows, weight) in enumerate(batches, start=1):
                total += step(rows) * weight
                if not math.isfinite(total):
                    batches = batches[:taken]
                    break
                tick()
        is_suspect = not all(np.isfinite(value._array()).all() for value in self.watched)
        if not math.isfinite(total) or (is_suspect and spoiled(start, self.learner.state())):
            replayed = [rows for rows, _ in batches]
            raise rewind(self.learner, start, replayed, step, lambda rows: self._losses(rows)[1], history)
        return total / self.examples.weight


def _setting(name: str, number: float) -> Value:
    """Not a float, which a trace would compile in, anew for each one that a search tries."""
    return Value(within(name, number), requires_grad=False)

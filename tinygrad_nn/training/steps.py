"""One epoch of training: cut the rows into batches, and take a compiled step on each."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_nn import nn, optim
from tinygrad_nn.compiler import jit
from tinygrad_nn.engine import Value, effects
from tinygrad_nn.nn import random
from tinygrad_nn.nn.arguments import count, within
from tinygrad_nn.nn.losses import penalized
from tinygrad_nn.ops import Array
from tinygrad_nn.training.data import Examples
from tinygrad_nn.training.divergence import rewind, spoiled
from tinygrad_nn.training.evaluation import scored
from tinygrad_nn.training.history import History
from tinygrad_nn.training.state import Learner


class Batches:
    """The rows of each batch of an epoch. None stands for all rows, in order."""

    def __init__(self, rows: int, size: int | None, shuffle: bool, model: nn.Module) -> None:
        self.rows, self.shuffle = rows, shuffle
        size = rows if size is None else count("batch_size", size)
        self.cuts = list(range(size, rows, size))
        if rows % size == 1 and any(isinstance(module, nn.BatchNorm) for module in model.modules()):
            self.cuts = self.cuts[:-1]  # one row has no variance, so it joins the batch before it

    def __len__(self) -> int:
        return len(self.cuts) + 1

    def draw(self) -> list[Array | None]:
        if not self.cuts:
            return [None]
        order = random.streams.shuffling.permutation(self.rows) if self.shuffle else np.arange(self.rows)
        return [order[start:end] for start, end in zip([0, *self.cuts], [*self.cuts, self.rows], strict=True)]


class Stepper:
    """Takes the steps. `step(rows)` updates the model once, and returns the loss of those rows without the penalty."""

    def __init__(
        self, learner: Learner, examples: Examples, loss: Callable[..., Any], l2: float, max_grad_norm: float | None
    ) -> None:
        self.learner, self.examples, self.loss = learner, examples, loss
        self.optimizer: Any = learner.optimizer
        self.l2, self.max_grad_norm = within("l2", l2), max_grad_norm
        self.parameters = [*learner.model.parameters(), *learner.outsiders]
        self.penalized = penalized(learner.model) if l2 else []
        self.watched = [*self.parameters, *learner.model.buffers()]
        self.step = jit(self._descend)
        if isinstance(self.optimizer, optim.LBFGS):
            if max_grad_norm is not None:
                raise ValueError("LBFGS's line search needs the true gradient. Leave max_grad_norm out.")
            self.step, self._compiled_backward = self._search, jit(self._backward)

    def _losses(self, rows: Array | None) -> tuple[Value, Value]:
        """The loss, and what is minimised: the loss and the penalty."""
        x, *rest = self.examples.take(rows)
        loss = scored(self.loss, self.learner.model(x), *rest)
        if not isinstance(loss, Value):
            raise TypeError(
                f"The loss gave a {type(loss).__name__}, which has no gradient. Compute it from the prediction with "
                "nn's losses or NumPy's functions, without .data or .item()."
            )
        return loss, loss + nn.l2_penalty(self.penalized, self.l2) if self.l2 else loss

    def _backward(self, rows: Array | None) -> tuple[Value, Value]:
        effects.clear_gradients(self.parameters)
        loss, objective = self._losses(rows)
        objective.backward()
        return loss, objective

    def _descend(self, rows: Array | None) -> Value:
        loss, _ = self._backward(rows)
        if self.max_grad_norm is not None:
            optim.clip_grad_norm(self.optimizer.parameters, self.max_grad_norm)
        self.optimizer.step()
        return loss

    def _search(self, rows: Array | None) -> Value:
        self.optimizer.step(lambda: self._compiled_backward(rows)[1])
        return self._compiled_backward(rows)[0]

    def epoch(self, batches: list[Array | None], history: History, tick: Callable[[], Any]) -> float:
        """Step through the batches, and return their mean loss."""
        batches = [rows for rows in batches if self.examples.weight(rows)]  # a weightless batch has no mean
        start, total = self.learner.state(), 0.0
        with np.errstate(all="ignore"):  # the error below says more than NumPy's warnings would
            for taken, rows in enumerate(batches, start=1):
                total += self.step(rows).item() * self.examples.weight(rows)
                if not math.isfinite(total):
                    batches = batches[:taken]
                    break
                tick()
        is_suspect = not all(np.isfinite(value._array()).all() for value in self.watched)
        if not math.isfinite(total) or (is_suspect and spoiled(start, self.learner.state())):
            raise rewind(self.learner, start, batches, self.step, lambda rows: self._losses(rows)[1], history)
        return total / self.examples.weight()

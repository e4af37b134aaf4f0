"""Scoring a model on data that comes a batch at a time.

The score should be that of all the data at once. `nn`'s losses are means, so each batch is scored and let go. Any
other function, such as R², is given the predictions of many batches together.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tinygrad_nn import nn
from tinygrad_nn.engine import Value, no_grad
from tinygrad_nn.nn.losses import total_weight
from tinygrad_nn.nn.probabilities import sigmoid_logits, softmax_logits
from tinygrad_nn.training.batches import Batch
from tinygrad_nn.training.data import constant, mapped
from tinygrad_nn.training.evaluation import one_array
from tinygrad_nn.training.scores import Function, accuracy_options, bare, is_accuracy_by_row, is_public, options, scored
from tinygrad_nn.transforms.trees import flatten, unflatten

POOL_SIZE = 2**23  # predicted numbers that a loss of the user's is given at once, which bounds the memory
LEAST_SIZE = 1024  # what a small batch counts for, since its Python objects take memory too
FEW_BATCHES = 64 * LEAST_SIZE  # a pool that only spares calls


class Tallies:
    """The metrics of one pass over some data, and with `with_loss` also its loss."""

    def __init__(self, loss: Function, metrics: Mapping[str, Function], with_loss: bool) -> None:
        self.tallies = {"loss": Tally("loss", loss, loss)} if with_loss else {}
        self.tallies |= {name: Tally(name, metric, loss) for name, metric in metrics.items()}

    @no_grad
    def add(self, output: Any, batch: Batch) -> None:
        weights = batch.weights()
        answers = (output, batch.targets(), None if weights is None else constant(weights))
        for tally in self.tallies.values():
            tally.add(answers, batch)

    @no_grad
    def scores(self) -> dict[str, float]:
        return {name: tally.result() for name, tally in self.tallies.items()}


class Tally:
    """One score. Batches wait in a pool, and the result is the weighted mean of the pools' scores."""

    def __init__(self, name: str, function: Function, loss: Function) -> None:
        self.name, self.function, self.loss = name, function, loss
        self.is_ours, self.is_root = is_public(bare(function), nn), bare(function) in (nn.rmse, nn.rmsle)
        self.is_our_loss = self.is_ours and bare(function) not in (nn.r2, nn.accuracy)
        self.room: float = POOL_SIZE
        if self.is_our_loss and options(function).get("reduction", "mean") == "mean":
            self.room = 0
        elif name != "loss" and bare(function) is not nn.accuracy:
            self.room = math.inf
        self.pool: list[Any] = []
        self.alone: list[tuple[float, float]] = []  # the score and weight of each batch in the pool, for a user's loss
        self.layout: Any = None
        self.size, self.pooled_weight, self.total, self.weight = 0, 0.0, 0.0, 0.0

    def add(self, answers: Any, batch: Batch) -> None:
        if self.name != "loss":
            one_array(answers[0])
        leaves, structure = flatten(answers)
        shapes = [getattr(leaf, "shape", ()) for leaf in leaves]
        has_rows = all(shape[:1] == (batch.size,) for shape in shapes)
        layout = (structure, [shape[1:] for shape in shapes]) if has_rows else None
        if self.pool and (layout is None or layout != self.layout):
            if self.room == math.inf:
                raise ValueError(
                    f"{self.name} needs all predictions in one array, but the batches' shapes differ beyond the first "
                    "axis. Pad them to one shape, or compute it in a callback."
                )
            self._empty_pool()
        if self.name == "loss" and not self.is_ours:
            self.alone.append((self._score(*answers), batch.weight))
        self.pool.append(answers)
        self.layout, self.pooled_weight = layout, self.pooled_weight + batch.weight
        self.size += max(math.prod(shapes[0]), LEAST_SIZE)
        if bare(self.function) is nn.accuracy and is_accuracy_by_row(self.function, self.loss, *answers[:2]):
            self.room = FEW_BATCHES
        if self.size >= self.room:
            self._empty_pool()

    def result(self) -> float:
        if self.pool:
            self._empty_pool()
        mean = self.total / self.weight if self.weight else math.nan
        return math.sqrt(mean) if self.is_root else mean

    def _empty_pool(self) -> None:
        # A loss that reads what the model kept from its latest call can only be scored right after that call.
        if self.alone and (len(self.pool) == 1 or self._score(*self.pool[0]) != self.alone[0][0]):
            scores = self.alone
        else:
            output, target, weight = _joined(self.pool)
            if self.is_ours:  # which check the labels in a plain array much faster
                target = mapped(np.asarray, target)
            counted = self.pooled_weight
            if self.is_our_loss:
                counted = total_weight(self.function, output, target, weight).item()
            elif bare(self.function) is nn.accuracy and bare(self.loss) in (nn.cross_entropy, nn.nll_loss):
                unweighted = partial(self.loss, weight=None)  # which counts the labels that are not ignored
                counted = total_weight(unweighted, output, target, weight).item()
            scores = [(self._score(output, target, weight), counted)] if counted else []
        for score, counted in scores:
            self.total += counted * (score * score if self.is_root else score)
            self.weight += counted
        self.pool, self.alone, self.size, self.pooled_weight = [], [], 0, 0.0

    def _score(self, output: Any, target: Any, weight: Any) -> float:
        function = self.function
        if bare(function) is nn.accuracy:
            function = partial(function, **accuracy_options(self.loss, output, target) | options(function))
        elif self.name != "loss" and not self.is_ours:  # it gets arrays, which it may write to
            output, target = np.array(output), mapped(np.array, target)
            weight = None if weight is None else np.array(weight)
        score = scored(function, output, target, weight)
        if np.size(score) != 1:
            raise ValueError(f"{self.name} must give one number, but it gave shape {np.shape(score)}. Take its mean.")
        return float(np.asarray(score).item())


def _joined(trees: list[Any]) -> Any:
    if len(trees) == 1:
        return trees[0]
    columns = zip(*[flatten(tree)[0] for tree in trees], strict=True)
    return unflatten(flatten(trees[0])[1], map(_concatenated, columns))


def _concatenated(parts: Any) -> Value:
    """Probabilities go on remembering their logits."""
    for logits_of, activation in [(sigmoid_logits, nn.sigmoid), (softmax_logits, nn.softmax)]:
        logits: list[Any] = list(map(logits_of, parts))
        if all(part is not None for part in logits):
            return activation(_concatenated(logits))
    return constant(np.concatenate(list(map(np.asarray, parts))))

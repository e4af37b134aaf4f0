"""One epoch of training: a compiled step on each batch, or on each few whose gradients accumulate."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np

from tinygrad_nn import optim
from tinygrad_nn.compiler import jit
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.training.batches import Batch, Examples
from tinygrad_nn.training.data import constant
from tinygrad_nn.training.divergence import Group, Step, Trail, rewind, spoiled
from tinygrad_nn.training.history import History
from tinygrad_nn.training.objective import Losses, Objective
from tinygrad_nn.training.sources import Source
from tinygrad_nn.training.state import Learner
from tinygrad_nn.training.streams import Stream
from tinygrad_nn.training.tallies import Tallies


class Stepper:
    """Each step takes `accumulate` batches. `schedule` is stepped after each, if there is one."""

    def __init__(
        self, learner: Learner, objective: Objective, source: Source, accumulate: int, schedule: optim.Schedule | None
    ) -> None:
        self.learner, self.objective, self.source, self.accumulate = learner, objective, source, accumulate
        self.trail, self.is_stream = Trail(learner), isinstance(source, Stream)
        objective.expect(source.data.y if isinstance(source, Examples) else None)
        self.step_for = cache(partial(_compiled_step, objective, source, accumulate > 1, schedule))
        self.look_again()

    def look_again(self) -> None:
        """Take note that code of the user's has run, and may have changed the model or the optimizer."""
        self.is_stock = self.objective.is_stock()
        self.buffers = self.learner.model.buffers()  # which a module of the user's may replace in any step
        self.is_continuous = False

    def epoch(self, history: History, tick: Callable[[int], Any] | None, tallies: Tallies | None) -> float:
        """Step through the batches, and return their mean loss. Their outputs go to `tallies`."""
        groups, trail = self._groups(self.source.for_training()), self.trail
        trail.begin(self.is_continuous)
        self.is_continuous = self.is_stock and self.learner.schedule is None and not self.is_stream
        step, total, weight = self.step_for(self.is_stock), 0.0, 0.0
        with np.errstate(all="ignore"):  # the error below says more than NumPy's warnings would
            for group in groups:
                trail.recent.append(group)
                for i, (loss, output, label_weight) in enumerate(step(group)):  # in half the time that zip takes
                    batch = group[i]
                    counted = batch.weight if label_weight is None else batch.weight * label_weight.item()
                    total, weight = total + loss.item() * counted, weight + counted
                    if tallies:
                        tallies.add(output, batch)
                if not math.isfinite(total):
                    break
                if self.is_stream and trail.fills_up(group):
                    if self._has_spoiled_a_weight():
                        break
                    trail.renew()
                if tick:
                    tick(len(group))
        if not math.isfinite(total) or self._has_spoiled_a_weight():
            raise rewind(trail, step, self._whole_loss, history)
        if not weight:
            raise ValueError("Each row is ignored, or has a sample_weight or class weight of 0. Some must count.")
        return float(total / weight)

    def _groups(self, batches: Iterator[Batch]) -> Iterator[Group]:
        """A step whose batches have no weight has no mean loss either, and is left out."""
        if self.accumulate == 1:
            return ([batch] for batch in batches if batch.weight)
        groups = iter(lambda: list(islice(batches, self.accumulate)), [])
        return (group for group in groups if any(batch.weight for batch in group))

    def _whole_loss(self, group: Group) -> Value:
        losses = [
            self.objective.losses(*_arguments(batch, self.source.usual_weight, self.objective.is_sum))[1]
            for batch in group
        ]
        return sum(losses[1:], losses[0])

    def _has_spoiled_a_weight(self) -> bool:
        watched = [*self.objective.parameters, *(self.buffers if self.is_stock else self.learner.model.buffers())]
        is_suspect = not all(cmath.isfinite(np.vdot(array := value._array(), array)) for value in watched)
        return is_suspect and bool(spoiled(self.trail.state, self.learner.state()))


def _number(number: float) -> Value:
    return Value.of(Node(np.float64(number)))


def _arguments(batch: Batch, usual_weight: float, is_sum: bool) -> tuple[Any, ...]:
    if (weights := batch.weights()) is None:
        return batch.inputs(), batch.targets()
    if is_sum:  # which divides by nothing
        return batch.inputs(), batch.targets(), constant(weights)
    mean = batch.weight / batch.size
    return batch.inputs(), batch.targets(), constant(weights / (mean or 1)), _number(mean / usual_weight)


def _compiled_step(
    objective: Objective, source: Source, accumulates: bool, schedule: optim.Schedule | None, trace_once: bool
) -> Step:
    """It is given a batch and not the data set, so that its native code serves data of any length."""
    compiled = partial(jit, trace_once=trace_once)
    descend, backward = compiled(objective.descend), compiled(objective.backward)
    accumulate, descend_accumulated = compiled(objective.accumulate), compiled(objective.descend_accumulated)

    usual_weight, is_sum = source.usual_weight, objective.is_sum

    def plain(group: Group) -> list[Losses]:
        return [descend(*_arguments(group[0], usual_weight, is_sum))]

    def bare(group: Group) -> list[Losses]:
        """A small step takes a few microseconds, so this one spares the Values, which no code of the user's sees."""
        (x, y, weight), rows, size, total = group[0]
        if weight is None:
            return [descend(x.take(rows, 0), y.take(rows, 0))]
        mean = total / size
        return [descend(x.take(rows, 0), y.take(rows, 0), weight[rows] / mean, np.array(mean / usual_weight))]

    def with_bare_targets(group: Group) -> list[Losses]:
        """One of `nn`'s losses checks an array at once, where for a Value it would record the checks."""
        (x, y, _), rows, _, _ = group[0]
        return [descend(Value.of(Node(x.take(rows, 0))), y.take(rows, 0))]

    def search(group: Group) -> list[Losses]:
        objective.optimizer.step(lambda: backward(*_arguments(group[0], usual_weight, is_sum))[1])
        return [backward(*_arguments(group[0], usual_weight, is_sum))[0]]

    def accumulated(group: Group) -> list[Losses]:
        """The step that one batch of all their rows would take, if the loss is a mean."""
        objective.clear()
        rows, results, divisor, heaviness, product = sum(batch.size for batch in group), [], 0.0, 0.0, 0.0
        for batch in group:
            x, y, weight, *_ = *_arguments(batch, usual_weight, is_sum), None
            part = (1 if is_sum else batch.weight / batch.size / usual_weight) / rows
            losses, counted = accumulate(x, y, weight, _number(part * rows), _number(part))
            results.append(losses)
            divisor, heaviness = divisor + part * counted.item(), heaviness + part * batch.size
            product += part * batch.size * (1 if losses[2] is None else losses[2].item())
        descend_accumulated(*map(_number, [1 / (divisor or 1), rows, heaviness, product / heaviness]))
        return results

    step: Step = plain
    if isinstance(objective.optimizer, optim.LBFGS):
        step = search
    elif accumulates:
        step = accumulated
    elif isinstance(source, Examples) and source.is_plain:
        if trace_once:
            step = bare
        elif source.data.weight is None and objective.takes_bare_targets():
            step = with_bare_targets

    def scheduled(group: Group) -> list[Losses]:
        assert schedule is not None
        results = step(group)
        schedule.step()
        return results

    return step if schedule is None else scheduled

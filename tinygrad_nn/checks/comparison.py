"""Claimed slopes against finite differences, for a function of one flat vector: which ones to try, and how each fares.

A few results are compared one by one, and many through weighted sums. Likewise a few inputs are moved one by one, and
many together in a random direction, which is then halved until one element is left to blame.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tinygrad_nn.checks import differences
from tinygrad_nn.checks.differences import EPSILON, QUICK_SCALES, Verdict, magnitudes
from tinygrad_nn.checks.reals import as_reals
from tinygrad_nn.engine import Node, history
from tinygrad_nn.engine.backward import array_gradients, needs_gradient
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.several import Results

MOST_SINGLE_RESULTS = 12
MOST_TRIALS = 512
WORK_BUDGET = 5e7  # trials times the work of one call, in elements: a second or two
WORK_AT_ONCE = 2e6  # likewise for the trials that share a call


class Trial(NamedTuple):
    """The slopes along one element, or along a random direction in several. `verdict` is None if they plainly agree."""

    positions: Array
    claimed: Array
    verdict: Verdict | None

    @property
    def is_wrong(self) -> bool:
        return self.verdict is not None and bool(self.verdict.is_wrong.any())


class Line(NamedTuple):
    """A way to move the elements at `positions`, the natural size of a step along it, and the slopes claimed for it."""

    positions: Array
    direction: Array
    unit: float
    claimed: Array


@dataclass
class Comparison:
    """Each row of `weights` sums the results to one number, whose claimed gradient is that row of `gradients`.

    `on_batch` is the function for a stack of points, if it has such a form. That may confirm a slope, but only
    `function` itself can fault one.
    """

    function: Callable[[Array], Array]
    point: Array
    result: Array
    weights: Array
    gradients: Array
    noise: Array
    on_batch: Callable[[Array], Array | None] | None = None

    def trials(self, ends: Array, work: float) -> Iterator[Trial]:
        """Cover every element. `ends` says where each input stops, and `work` what one call costs."""
        cost = work + self.point.size
        allowance, at_once = int(np.clip(WORK_BUDGET / cost, 4, MOST_TRIALS)), int(WORK_AT_ONCE / cost)
        lines = list(map(self._line, self._groups(ends, allowance)))
        if min(at_once, len(lines)) < 2:
            self.on_batch, at_once = None, 1
        for first in range(0, len(lines), at_once):
            some = lines[first : first + at_once]
            for line, is_confirmed in zip(some, self._confirmed_at_once(some), strict=True):
                yield Trial(line.positions, line.claimed, None) if is_confirmed else self._tried(line)

    def _groups(self, ends: Array, allowance: int) -> Iterator[Array]:
        """About `allowance` sets of positions at most, each of which is moved as one."""
        if len(ends) > 2 * allowance:
            ends = ends[np.linspace(0, len(ends) - 1, allowance + 1, dtype=int)[1:]]
        share = self.point.size if self.point.size <= allowance else allowance // len(ends)
        for positions in np.split(np.arange(self.point.size), ends[:-1]):
            if len(positions) > share:
                yield from np.array_split(positions, min(4, max(share, 1), len(positions)))
            else:
                yield from positions[:, None]

    def _line(self, positions: Array) -> Line:
        sizes = magnitudes(self.point[positions])
        unit = float(sizes.max())
        if len(positions) > 1:
            random = np.random.default_rng([positions[0], len(positions)])
            sizes = sizes * random.uniform(0.5, 1, len(positions)) * random.choice([-1, 1], len(positions))
        return Line(positions, sizes / unit, unit, self.gradients[:, positions] @ (sizes / unit))

    def _moved(self, line: Line, steps: Sequence[float]) -> Array:
        points = np.repeat(self.point[None], len(steps), 0)
        points[:, line.positions] += np.multiply.outer(steps, line.direction)
        return points

    def _changes(self, results: Array, start: Array) -> Array:
        return np.where(np.isfinite(self.result), results - start, 0) @ self.weights.T

    def _changes_at_once(self, points: list[Array]) -> Array | None:
        """The change to each row of these stacks of points, if one call can give them all."""
        results = self.on_batch and self.on_batch(np.vstack([self.point, *points]))
        if results is None or results.shape[1:] != self.result.shape or not _are_alike(results[0], self.result):
            self.on_batch = None
            return None
        return self._changes(results[1:], results[0])

    def _confirmed_at_once(self, lines: list[Line]) -> list[bool]:
        """For each line, whether batches of calls show that its slopes are right."""
        steps = [differences.quick_steps(line.claimed, line.unit, QUICK_SCALES[0]) for line in lines]
        if self.on_batch is None or (changes := self._changes_at_once(list(map(self._moved, lines, steps)))) is None:
            return [False] * len(lines)
        parts = np.split(changes, np.cumsum([len(own) for own in steps[:-1]], dtype=int))
        return [
            differences.plainly_agrees(part, own, line.claimed) or self._is_settled_at_once(line)
            for part, own, line in zip(parts, steps, lines, strict=True)
        ]

    def _is_settled_at_once(self, line: Line) -> bool:
        steps = [sign * step for step in differences.ladder_of_steps(line.unit) for sign in (1, -1)]
        if (changes := self._changes_at_once([self._moved(line, steps)])) is None:
            return False
        verdict = differences.judge(
            dict(zip(steps, changes, strict=True)).__getitem__, line.claimed, line.unit, self.noise
        )
        return not (verdict.is_wrong | verdict.is_kink | verdict.is_unresolved).any()

    def along(self, positions: Array) -> Trial:
        return self._tried(self._line(positions))

    def _tried(self, line: Line) -> Trial:
        def change(step: float) -> Array:
            try:
                result = self.function(self._moved(line, [step])[0])
            except (ValueError, ArithmeticError, IndexError):  # the step has left the function's domain
                result = None
            if result is None or result.shape != self.result.shape:
                return np.full(len(self.weights), np.nan)
            return self._changes(result, self.result)

        for scale in QUICK_SCALES:
            steps = differences.quick_steps(line.claimed, line.unit, scale)
            if differences.plainly_agrees(np.array(list(map(change, steps))), steps, line.claimed):
                return Trial(line.positions, line.claimed, None)
        return Trial(line.positions, line.claimed, differences.judge(change, line.claimed, line.unit, self.noise))

    def narrowed(self, trial: Trial) -> Trial:
        """A wrong trial of as few elements as can be found."""
        positions = trial.positions
        if len(positions) > 1:
            steepest = positions[[abs(self.gradients[-1, positions]).argmax()]]
            if (guess := self.along(steepest)).is_wrong:  # most faults are everywhere
                return guess
        while len(positions) > 1:
            first, second = np.array_split(positions, 2)
            half = self.along(first)
            trial, positions = (half, first) if half.is_wrong else (trial, second)
        last = trial if positions is trial.positions else self.along(positions)
        return last if last.is_wrong else trial


def _are_alike(one: Array, other: Array) -> bool:
    return bool((abs(one - other) <= differences.AGREEMENT * abs(other)).all())


def weights_for(result: Array, work: float) -> Array:
    """Rows that pick out or mix the finite results. The last has no ones, for a rule may forget to multiply by `g`."""
    mixed = np.random.default_rng(0).uniform(0.5, 0.9, result.size) * (-1) ** np.arange(1, result.size + 1)
    if result.size == 1 or result.size <= min(MOST_SINGLE_RESULTS, WORK_BUDGET / 10 / work):
        rows = np.vstack([np.eye(result.size), mixed])
    else:
        rows = np.vstack([mixed[::-1] / np.maximum(magnitudes(result), 1e-30), mixed])  # small results count too
    return rows * np.isfinite(result)


class Pass(NamedTuple):
    """What backward passes with each row of weights gave."""

    gradients: Array
    noise: Array
    reached: dict[Node, Array]  # for each node that a pass reached, the elements that matter to the result


def backward_passes(root: Node, leaves: list[Node], weights: Array) -> Pass:
    """The engine's gradients, and the rounding error of the result: each node's own, times its effect on the result."""
    nodes = history([root], needs_gradient)
    ends = [node for node in nodes if node.leaf]
    kept = {root: np.isfinite(root.value)}
    rows, noise, reached = [], np.zeros(len(weights)), dict[Node, Array]()
    for i, row in enumerate(weights):
        gradients = array_gradients(nodes, {root: row.reshape(root.value.shape)[()]}, ends, kept) if nodes else {}
        found = [np.zeros_like(leaf.value) if (g := gradients.get(leaf)) is None else g for leaf in leaves]
        rows.append(np.concatenate([np.ravel(as_reals(g)) for g in found]))
        for node, gradient in gradients.items():
            if type(gradient) is Results:  # its rounding is counted at each result
                reached[node] = np.array([part is not None for part in gradient])
            elif gradient is not None:
                effects = abs(gradient * node.computed())
                noise[i] += np.finfo(node.value.dtype).eps * np.sum(effects, where=np.isfinite(effects))
                reached[node] = reached.get(node, False) | (gradient != 0)
    return Pass(np.array(rows), noise + rounding_of(root.value, weights), reached)


def rounding_of(result: Array, weights: Array) -> Array:
    return EPSILON * abs(weights) @ np.where(np.isfinite(result), abs(result), 0).ravel()

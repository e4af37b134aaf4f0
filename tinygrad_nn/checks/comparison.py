"""Claimed slopes against finite differences, for a function of one flat vector: which ones to try, and how each fares.

A few results are compared one by one, and many through weighted sums. Likewise a few inputs are moved one by one, and
many together in a random direction, which is then halved until one element is left to blame.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tinygrad_nn.checks import differences
from tinygrad_nn.checks.differences import EPSILON, Verdict, magnitudes
from tinygrad_nn.engine import Node, history
from tinygrad_nn.engine.backward import array_gradients, needs_gradient
from tinygrad_nn.ops import Array

MOST_SINGLE_RESULTS = 12
MOST_TRIALS = 512
WORK_BUDGET = 5e7  # trials times the work of one call, in elements: a second or two


class Trial(NamedTuple):
    """The slopes along one element, or along a random direction in several. `verdict` is None if they plainly agree."""

    positions: Array
    claimed: Array
    verdict: Verdict | None

    @property
    def is_wrong(self) -> bool:
        return self.verdict is not None and bool(self.verdict.is_wrong.any())


@dataclass
class Comparison:
    """Each row of `weights` sums the results to one number, whose claimed gradient is that row of `gradients`."""

    function: Callable[[Array], Array]
    point: Array
    result: Array
    weights: Array
    gradients: Array
    noise: Array

    def trials(self, ends: Array, work: float) -> Iterator[Trial]:
        """Cover every element. `ends` says where each input stops, and `work` what one call costs."""
        allowance = int(np.clip(WORK_BUDGET / (work + self.point.size), 4, MOST_TRIALS))
        if len(ends) > 2 * allowance:
            ends = ends[np.linspace(0, len(ends) - 1, allowance + 1, dtype=int)[1:]]
        share = self.point.size if self.point.size <= allowance else allowance // len(ends)
        for positions in np.split(np.arange(self.point.size), ends[:-1]):
            pieces = len(positions) if len(positions) <= share else min(4, max(share, 1))
            if pieces:
                yield from map(self.along, np.array_split(positions, pieces))

    def along(self, positions: Array) -> Trial:
        sizes = magnitudes(self.point[positions])
        unit = float(sizes.max())
        if len(positions) > 1:
            random = np.random.default_rng([positions[0], len(positions)])
            sizes = sizes * random.uniform(0.5, 1, len(positions)) * random.choice([-1, 1], len(positions))
        direction = sizes / unit
        claimed = self.gradients[:, positions] @ direction

        def change(step: float) -> Array:
            moved = self.point.copy()
            moved[positions] += step * direction
            return self._change_to(moved)

        if differences.plainly_agrees(change, claimed, unit):
            return Trial(positions, claimed, None)
        return Trial(positions, claimed, differences.judge(change, claimed, unit, self.noise))

    def _change_to(self, moved: Array) -> Array:
        try:
            result = self.function(moved)
        except (ValueError, ArithmeticError, IndexError):  # the step has left the function's domain
            return np.full(len(self.weights), np.nan)
        if result.shape != self.result.shape:
            return np.full(len(self.weights), np.nan)
        return self.weights @ np.where(np.isfinite(self.result), result - self.result, 0)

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
        found = [np.zeros(leaf.value.size) if (g := gradients.get(leaf)) is None else g.ravel() for leaf in leaves]
        rows.append(np.concatenate(found))
        for node, gradient in gradients.items():
            if gradient is not None:
                effects = abs(gradient * node.computed())
                noise[i] += np.finfo(node.value.dtype).eps * np.sum(effects, where=np.isfinite(effects))
                reached[node] = reached.get(node, False) | (gradient != 0)
    return Pass(np.array(rows), noise + rounding_of(root.value, weights), reached)


def rounding_of(result: Array, weights: Array) -> Array:
    return EPSILON * abs(weights) @ np.where(np.isfinite(result), abs(result), 0).ravel()

"""Finite differences that choose their own step and know their own error.

A large step is spoilt by curvature and a small one by rounding. So we take a ladder of steps, extrapolate each run of
neighbours to a step of zero, and keep the sharpest estimate that no smaller step contradicts. The left and the right
side are estimated apart, which is what tells a kink from a wrong slope. Everything works on many slopes at once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tinygrad_nn.ops import Array

EPSILON = float(np.finfo(np.float64).eps)
SMALLEST = float(np.finfo(np.float64).smallest_normal)
AGREEMENT = 1e-7  # slopes that are this close, relatively, are the same
RESOLUTION = 1e-4  # an estimate with a larger relative error could hide a wrong rule
SAFETY = 8  # how many times its estimated error a difference may be off
STEP_RATIO = 3.7  # not a power of two, so that rounding errors do not repeat from step to step
MOST_STEPS = 48
QUICK_SCALES = (1e-4, 1e-6)  # the steps of the shortcut, relative to the input
EXTRAPOLATIONS = 4

Change = Callable[[Array], Array]  # how much each result changes over a step


class Estimate(NamedTuple):
    """Slopes, and bounds on their errors. Where nothing is known the bound is infinite."""

    slope: Array
    error: Array

    def allows(self, slope: Array) -> Array:
        return ~(abs(self.slope - slope) > self.error + AGREEMENT * abs(slope))

    def confirms(self, slope: Array) -> Array:
        return self.allows(slope) & (self.error < RESOLUTION * abs(slope))


class Verdict(NamedTuple):
    """What differences say of each claimed slope. `is_unresolved` means that they are too coarse to say."""

    is_wrong: Array
    is_kink: Array
    is_unresolved: Array
    best: Estimate
    left: Estimate
    right: Estimate


def magnitudes(x: Array) -> Array:
    """The natural unit of a step for each element: its own size, or 1 at zero."""
    return np.where((abs(x) >= SMALLEST) & np.isfinite(x), abs(x), 1.0)


def quick_steps(claimed: Array, unit: float, scale: float) -> list[float]:
    """Two steps to each side. Rounding may swallow a small slope, so a claim of 0 must survive a long step as well."""
    step = scale * unit
    return [step, -step, step / 4, -step / 4] + ([] if claimed.all() else [max(unit, 1) / 4])


@np.errstate(all="ignore")
def plainly_agrees(changes: Array, steps: list[float], claimed: Array) -> bool:
    """A shortcut for the usual case, in which the `changes` over the `quick_steps` reproduce the claim."""
    sides = (16 * changes[2:4] - changes[:2]) / (3 * np.array(steps[:2])[:, None])
    return bool((abs(sides - claimed) <= AGREEMENT * abs(claimed)).all() and not changes[4:, claimed == 0].any())


@np.errstate(all="ignore")
def judge(change: Change, claimed: Array, unit: Array, noise: Array) -> Verdict:
    """Compare the `claimed` slopes with differences. `noise` is the known rounding error of each result."""
    ladder = ladder_of_steps(unit)
    ahead, behind = np.array([change(h) for h in ladder]), np.array([-change(-h) for h in ladder])
    steps = ladder.reshape(len(ladder), -1)
    scatter = np.maximum(_scatter(steps, ahead), _scatter(steps, behind))
    is_rough, noise = scatter > 100 * noise, np.fmax(noise, scatter) + SMALLEST
    rounding = (noise + EPSILON * np.fmax(abs(ahead), abs(behind))) / steps
    rounding[_levels_off(steps, ahead, noise) & _levels_off(steps, behind, noise)] = np.inf

    left, right = (_sharpest(_extrapolate(side / steps, steps, 1, rounding)) for side in (behind, ahead))
    quotients = (ahead + behind) / (2 * steps)
    centred = _extrapolate(quotients, steps, 2, rounding)
    best = _sharper(_sharpest(centred), _sharper(left, right))

    sides_differ = ~Estimate(left.slope, left.error + right.error).allows(right.slope)
    one_side_fits = ~best.allows(claimed) & (left.confirms(claimed) | right.confirms(claimed))
    left, right = _steep_at_jumps(left, behind, noise), _steep_at_jumps(right, ahead, noise)
    is_kink = sides_differ | one_side_fits | np.isinf(left.slope) | np.isinf(right.slope)
    # A kernel may round more coarsely than its shortest steps show. A long step then sees the slope that they miss.
    is_confirmed = np.any(centred.confirms(claimed), axis=0) & ~best.confirms(best.slope)
    # What looks like rounding may be a wave too short for the ladder, as sin is at 1e12. Long steps average it away.
    is_wave = is_rough & (
        (20 * abs(quotients[0] - claimed) < abs(best.slope - claimed)) | (100 * scatter > np.fmax.reduce(abs(ahead)))
    )
    is_wrong = ~(is_kink | is_confirmed | is_wave | best.allows(claimed))
    is_settled = best.confirms(claimed) | is_confirmed | ((claimed == 0) & (best.slope == 0))
    return Verdict(is_wrong, is_kink, ~(is_wrong | is_kink | is_settled), best, left, right)


def ladder_of_steps(unit: Array) -> Array:
    """Steps from the last digits of `unit` up to its size, or to 1. Below a tiny unit, the middle is left out."""
    lowest, highest = np.log(unit * 1e-14), np.log(np.maximum(unit, 1) / 4)
    count = min(MOST_STEPS, int(np.max(highest - lowest) / np.log(STEP_RATIO)) + 2)
    rungs = np.multiply.outer(np.arange(count), np.minimum((highest - lowest) / (count - 1), np.log(STEP_RATIO)))
    rungs[count // 2 :] += highest - lowest - rungs[-1]
    return np.exp(lowest + rungs)


def _scatter(steps: Array, changes: Array) -> Array:
    """How far the results of the shortest steps stray from a straight line, which can only be rounding."""
    share = (steps[1:5] - steps[:4]) / (steps[2:6] - steps[:4])
    strays = abs(changes[1:5] - changes[:4] - share * (changes[2:6] - changes[:4]))
    return np.max(strays, axis=0, where=np.isfinite(strays), initial=0)


def _levels_off(steps: Array, changes: Array, noise: Array) -> Array:
    """The steps beyond which a clear change has stopped keeping pace, or has left the domain. They see no slope."""
    lags = (abs(changes[:-1]) > 10 * noise) & (abs(changes[1:] / changes[:-1]) < np.sqrt(steps[1:] / steps[:-1]))
    return np.logical_or.accumulate(np.vstack([np.zeros_like(lags[:1]), lags]) | np.isnan(changes), axis=0)


def _steep_at_jumps(side: Estimate, changes: Array, noise: Array) -> Estimate:
    """The slope is infinite where the change fails to shrink with the step."""
    jumps = (abs(changes[0]) > 100 * noise) & (abs(changes[0]) > abs(changes[2]) / 2)
    return Estimate(np.where(jumps, changes[0] * np.inf, side.slope), np.where(jumps, np.inf, side.error))


def _extrapolate(quotients: Array, steps: Array, power: int, rounding: Array) -> Estimate:
    """For each step, the best limit at 0 of a polynomial in step**power through it and longer ones (Neville)."""
    slope, error = np.full(quotients.shape, np.nan), np.full(quotients.shape, np.inf)
    for degree in range(1, EXTRAPOLATIONS + 1):
        finer, coarser = quotients[:-1], quotients[1:]
        quotients = finer + (finer - coarser) / ((steps[degree:] / steps[:-degree]) ** power - 1)
        spread = SAFETY * (abs(quotients - coarser) + 2 * rounding[:-degree])
        slope[:-degree], error[:-degree] = _sharper(
            Estimate(slope[:-degree], error[:-degree]), Estimate(quotients, spread)
        )
    return Estimate(slope, error)


def _sharper(one: Estimate, other: Estimate) -> Estimate:
    is_better = other.error < one.error
    return Estimate(np.where(is_better, other.slope, one.slope), np.where(is_better, other.error, one.error))


def _sharpest(ladder: Estimate) -> Estimate:
    """Climb from the shortest step until an estimate contradicts those below it, or curvature has taken over."""
    slopes, errors = ladder
    lowest = np.fmax.accumulate(slopes - errors, axis=0)
    highest = np.fmin.accumulate(slopes + errors, axis=0)
    has_failed = (lowest > highest) | (errors > 100 * np.minimum.accumulate(errors, axis=0))
    rung = np.where(np.logical_or.accumulate(has_failed, axis=0), np.inf, errors).argmin(axis=0)
    columns = np.arange(slopes.shape[1])
    return Estimate(slopes[rung, columns], errors[rung, columns])

"""The derivatives of an initial value problem, each from another differential equation with its own error control.

The gradient comes from the adjoint equation. The state that this needs is interpolated from a solve forward in time,
as a stiff equation can't be followed backward. The adjoint's own derivative is the tangent equation, which is a
`Flow` again, so there are derivatives of every order.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import integrate, sparse

from tinygrad_nn.engine import Value
from tinygrad_nn.ops import Array
from tinygrad_nn.scipy._calls import Function
from tinygrad_nn.scipy._implicit.closures import Derived, on_arrays
from tinygrad_nn.scipy._implicit.jumps import JumpFinder, nudge, one_sided, refusal
from tinygrad_nn.scipy._implicit.problems import Problem, Rows, Spec, pulled, scale_of
from tinygrad_nn.transforms import jvp
from tinygrad_nn.transforms.boundary import as_value

MOST_DENSE_PARAMETERS = 100  # with more, an implicit method leaves them out of its Jacobian
LOOSEST_RTOL = 1e-6  # of a trajectory, whose steps have to show the adjoint where the rates change quickly
MOST_STEP_RATIO = 8  # among the step limits that one backward solve covers


@dataclass(frozen=True)
class Method:
    """How to integrate. `pattern` marks the nonzero elements of df/dy, if the user has said which they are."""

    solver: Any
    rtol: float
    atol: float
    max_step: float
    pattern: Any = field(default=None, compare=False)

    @classmethod
    def like_users(cls, solver: Any, rtol: Any, atol: Any, max_step: float, pattern: Any) -> Method:
        """A little tighter than the user's, because a gradient has the errors of two solves."""
        rtol = max(float(np.min(rtol)) / 10, 1e-13)
        return cls(solver, rtol, max(min(float(np.min(atol)) / 10, rtol / 1000), 1e-16), float(max_step), pattern)

    def integrate(self, rates: Function, span: tuple[float, float], start: Array, **options: Any) -> Any:
        usual = {"method": self.solver, "rtol": self.rtol, "atol": self.atol, "max_step": self.max_step}
        result = integrate.solve_ivp(rates, span, start, **usual | self._structure() | options)
        if not result.success:
            raise RuntimeError(
                f"The differential equation for this gradient did not converge: {result.message} "
                "Check that the right side has a finite derivative all along the solution."
            )
        return result

    def _structure(self) -> dict[str, Any]:
        name = getattr(self.solver, "__name__", self.solver)
        if self.pattern is None or name not in ("LSODA", "BDF", "Radau"):
            return {}
        # LSODA takes only a band, and neither the adjoint's Jacobian nor the tangent's is one.
        return {"jac_sparsity": self.pattern, "method": "BDF" if name == "LSODA" else self.solver}


def _with_tangent(rates: Function, t: Array, both: Array, p_and_dp: Array, *constants: Array) -> Array:
    (y, dy), (p, dp) = np.split(as_value(both), 2), np.split(as_value(p_and_dp), 2)
    return np.concatenate(jvp(lambda y, p: rates(t, y, p, *constants), (y, p), (dy, dp)))


def _adjoint_rates(rates: Function, t: Array, y: Array, weights: Array, p: Array, *constants: Array) -> Array:
    return -np.concatenate(pulled(lambda y, p: rates(t, y, p, *constants), weights, y, p))


def _inner(a: Array, b: Array) -> Array:
    return (a.conj() * b).real.sum(-1)


def _refusal(rates: Function, t: float) -> ValueError:
    remedy = (
        "End the solve there, by its time span or by a terminal event of solve_ivp, and start another from that time "
        "and state. Give each solve a right side that has only its own branch."
    )
    return refusal(rates, "right side of the differential equation", f"t = {t:.6g}", remedy)


@dataclass(frozen=True, repr=False)
class _Rates(Rows):
    """The rates at some times and states. An event can leave a state on a jump, where rounding would pick the side."""

    atol: float

    def solve(self, *arrays: Array) -> Array:
        times, states, *rest = arrays
        if not len(times):
            return super().solve(*arrays)
        row, direction = 0, np.cos(np.arange(states.shape[1]))  # any direction that no simple boundary lies along
        path = lambda s: (times[row], states[row] + s * direction * (1e-7 * abs(states[row]) + self.atol))
        finder = JumpFinder(self.function, states.shape[1], path, 0, rest)
        for row in range(len(times) * finder.may_jump):
            if finder.find([-1, 1], 1e-4) is not None:
                raise _refusal(self.function, times[row])
        return super().solve(*arrays)


@dataclass(frozen=True, repr=False)
class Flow(Problem):
    """A row for each of `times`: the solution of dy/dt = rates(t, y, p, *constants) that is `y0` at `t0`."""

    rates: Function
    method: Method

    def spec(self, *operands: Any) -> Spec:
        _, times, y0, *_ = operands
        return (*times.shape, *y0.shape), y0.dtype

    def trajectory(self, t0: Array, times: Array, y0: Array, *rest: Array) -> Any:
        """The solution as a function of time, as far as the last of `times`."""
        if (times < t0).any() and (times > t0).any():
            raise ValueError(f"A gradient needs all times on one side of the start, {t0}, but they are {times}.")
        span = t0, times[np.argmax(abs(times - t0))]
        rates, rtol = on_arrays(self.rates, [t0, y0], rest), min(self.method.rtol, LOOSEST_RTOL)
        return self.method.integrate(rates, span, y0, dense_output=True, rtol=rtol).sol

    def solve(self, *arrays: Array) -> Array:
        t0, times, y0, *_ = arrays
        if not np.isfinite(y0).all():
            return np.full(self.spec(*arrays)[0], np.nan)
        if (times == t0).all():
            return np.tile(y0, (len(times), 1))
        trajectory = self.trajectory(*arrays)
        if isinstance(self.rates, Derived):  # a tangent equation, whose state and `p` begin with the original's
            p, *constants = arrays[3:]
            original = replace(self, rates=self.rates.inner)
            original.refuse_jumps(trajectory, len(y0) // 2, p[: len(p) // 2], *constants)
        return trajectory(times).T

    def refuse_jumps(self, trajectory: Any, size: int, *rest: Array) -> None:
        """Raise if the rates jump at a time that can move. The state is the first `size` of `trajectory`."""
        steps = trajectory.ts
        first, last = steps[0] + nudge(steps[0], steps[-1]), steps[-1] + nudge(steps[-1], steps[0])
        finder = JumpFinder(self.rates, size, lambda t: (t, trajectory(t)[:size]), first, rest)
        times = first, *steps[1:-1], *(steps[:-1] + steps[1:]) / 2, last
        tolerances = min(self.method.rtol, 1e-4), self.method.atol / abs(steps[-1] - steps[0])
        if finder.may_jump and (t := finder.find(times, *tolerances)) is not None:
            raise _refusal(self.rates, t)

    def pull(self, g: Value, y: Value, *operands: Value) -> tuple[Any, ...]:
        t0, times, y0, *rest = operands
        adjoint = functools.cache(lambda: Adjoint(self)(g, *operands))
        rates = _Rates(self.rates, 2, (y0.shape, y0.dtype), self.method.atol)
        at_start = lambda: one_sided(lambda t: rates(t, y0[None], *rest), t0[None], t0 + (times - t0).sum())[0]
        return (
            lambda: -_inner(adjoint()[: len(y0)], at_start()),
            lambda: _inner(g, one_sided(lambda t: rates(t, y, *rest), times, t0)),
            lambda: adjoint()[: len(y0)],
            lambda: adjoint()[len(y0) :].real,
        )


@dataclass(frozen=True, repr=False)
class Adjoint(Problem):
    """The gradients of `y0` and `p`, end to end, given the gradient `g` of a flow and then that flow's operands."""

    flow: Flow

    def spec(self, *operands: Any) -> Spec:
        _, _, _, y0, p, *_ = operands
        return (y0.shape[0] + p.shape[0],), y0.dtype

    def solve(self, *arrays: Array) -> Array:
        g, t0, times, y0, p, *constants = arrays
        state, size, scale = np.zeros(len(y0) + len(p), y0.dtype), len(y0), abs(g).max(initial=0)
        if not np.isfinite(scale):
            return state + np.nan
        used = np.flatnonzero(g.any(1))
        if (times[used] == t0).all():
            state[:size] = g.sum(0)
            return state
        trajectory, method = self.flow.trajectory(t0, times[used], y0, p, *constants), self._method(size, len(p))
        self.flow.refuse_jumps(trajectory, size, p, *constants)
        slopes = on_arrays(Derived(_adjoint_rates, self.flow.rates), [t0, y0, y0], [p, *constants])
        rates = lambda t, state: slopes(t, trajectory(t), state[:size])
        atol = method.atol / np.append(np.ones(size), np.clip(abs(p), 1, 1e6))  # a large p has a small gradient
        used = used[np.argsort(-abs(times[used] - t0), kind="stable")]
        limits = _step_limits(trajectory.ts)
        for row, start, end in zip(used, times[used], [*times[used[1:]], t0], strict=True):
            state[:size] += g[row] / scale
            for span, longest in _stretches(trajectory.ts, limits, start, end):
                if abs(span[1] - span[0]) > 100 * np.spacing(abs(span[0])):
                    options = {"atol": atol, "max_step": min(longest, method.max_step), "t_eval": span[1:]}
                    state = method.integrate(rates, span, state, **options).y[:, -1]
        return scale * state

    def _method(self, size: int, parameters: int) -> Method:
        """No rate depends on the gradient of `p`, so a Jacobian that leaves it out still lets Newton's steps settle."""
        method = self.flow.method
        if method.pattern is None and parameters <= MOST_DENSE_PARAMETERS:
            return method
        pattern = np.ones((size, size)) if method.pattern is None else method.pattern.T
        return replace(
            method, pattern=sparse.block_diag([sparse.coo_array(pattern), sparse.coo_array((parameters,) * 2)])
        )

    def pull(self, g: Value, y: Value, *operands: Value) -> tuple[Any, ...]:
        weights, t0, times, y0, p, *constants = operands
        size, scale, method = len(y0), scale_of(g), self.flow.method
        if method.pattern is not None:
            method = replace(method, pattern=sparse.kron(np.tri(2), method.pattern))
        flow = Flow(Derived(_with_tangent, self.flow.rates), method)
        given: Any = t0, times, np.append(y0, g[:size] / scale), np.append(p, g[size:].real / scale), *constants
        both = flow(*given)
        of_tangent: Any = np.pad(weights * scale, [(0, 0), (size, 0)])
        for_t0, for_times, for_y0, for_p = flow.pull(of_tangent, both, *given)
        return both[:, size:] * scale, for_t0, for_times, lambda: for_y0()[:size], lambda: for_p()[: len(p)]


def _step_limits(ends: Array) -> Array:
    """The longest backward step within each forward one. A longer one might pass over a pulse.

    Where the forward steps shrink abruptly and grow again, they crossed a steep ramp, which may be narrower than they
    are. Its derivative is such a pulse.
    """
    steps = abs(np.diff(ends))
    nearby = sliding_window_view(np.pad(steps, 5), 5).max(1)
    is_dip = 4 * steps < np.minimum(nearby[: len(steps)], nearby[-len(steps) :])
    return np.where(is_dip, steps / 8, steps)


def _stretches(ends: Array, limits: Array, start: float, end: float) -> Iterator[tuple[tuple[float, float], float]]:
    """Spans back from `start` to `end` within which the step limits are alike, each with its largest limit."""
    sign, lowest, highest = np.sign(ends[0] - ends[-1]), np.inf, 0.0
    lefts, limits = sign * ends[:0:-1], limits[::-1]  # in the order of the backward solve, and rising
    within = slice(max(np.searchsorted(lefts, sign * start, "right") - 1, 0), np.searchsorted(lefts, sign * end))
    for left, limit in zip(lefts[within], limits[within], strict=True):
        if max(highest, limit) > MOST_STEP_RATIO * min(lowest, limit):
            yield (start, sign * left), highest
            start, lowest, highest = sign * left, np.inf, 0.0
        lowest, highest = min(lowest, limit), max(highest, limit)
    yield (start, end), highest

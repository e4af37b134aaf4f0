"""`scipy.integrate`: initial value problems and integrals. SciPy solves them, and `_implicit` has the derivatives."""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any

import numpy as np
import scipy.integrate
from scipy import optimize, sparse

from tinygrad_nn.numpy._forwarding import forward
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.numpy_api.arguments import as_operand, as_plain, holds_operand
from tinygrad_nn.scipy._calls import Function, no_derivative
from tinygrad_nn.scipy._implicit.calls import Arguments, double, on_numbers, refuse_without_numbers, solver, take_args
from tinygrad_nn.scipy._implicit.closures import Closure
from tinygrad_nn.scipy._implicit.flows import Flow, Method
from tinygrad_nn.scipy._implicit.integrals import Integral, inside
from tinygrad_nn.scipy._implicit.problems import deferred
from tinygrad_nn.scipy._implicit.roots import Root

__getattr__, __dir__ = forward(__name__)

_ODEINT_TOLERANCE = 1.49012e-8


def _rates(function: Function, t0: Array, y0: Array) -> Closure:
    """The right side of a differential equation, whose result always has the shape of the state."""
    if y0.ndim != 1:
        raise ValueError(f"The initial state y0 must be a vector, but it has shape {y0.shape}. Use y0.reshape(-1).")

    def rates(t: Any, y: Array) -> Array:
        result = as_operand(function(t, y)).reshape(-1)
        if result.size not in (1, y0.size) or result.dtype.kind == "c" != y0.dtype.kind:
            raise ValueError(
                f"The state is {y0.size} numbers of dtype {y0.dtype}, but the function gave {result.size} of dtype "
                f"{result.dtype}. It must give one rate for each, and a complex one only if y0 is complex."
            )
        result = result.astype(y0.dtype, copy=False)
        return result if result.size == y0.size else np.broadcast_to(result, y0.shape)

    return Closure(rates, t0, y0, times=1)


def _band(size: int, below: int | None, above: int | None) -> Any:
    if below is None and above is None:
        return None
    offsets = range(-min(below or 0, size - 1), min(above or 0, size - 1) + 1)
    return sparse.diags([1.0] * len(offsets), offsets, (size, size))


class _States:
    """Joins the states that SciPy found to the start, the initial state and the Values that the rates read."""

    def __init__(self, closure: Closure, method: Method, t0: Array, y0: Array, has_converged: Array) -> None:
        function, self.rest = closure.pure()
        self.flow, self.t0, self.y0, self.has_converged = Flow(function, method), t0, y0, has_converged

    def at(self, times: Array, states: Array) -> Array:
        """`states` has a row for each of `times`."""
        states = states if holds_operand(states) else np.asarray(states, self.y0.dtype)
        rows = states.reshape(len(times), len(self.y0))
        return self.flow.given(rows, self.has_converged, self.t0, times, self.y0, *self.rest)

    def time_of(self, event: Function, args: tuple[Any, ...], time: float, state: Array) -> Array:
        """An event's time is a root of its function along the solution."""
        residual, operands = Closure(lambda t: event(t, self.at(t[None], state)[0], *args), time).pure(nearby=True)
        return Root(residual).given(time, self.has_converged, *operands)


class _DenseOutput:
    """SciPy's `OdeSolution`, whose states have gradients."""

    def __init__(self, solution: Any, states: _States) -> None:
        self._solution, self._states = solution, states

    def __call__(self, t: Any) -> Array:
        t = double(t)
        states = self._states.at(t.reshape(-1), self._solution(as_plain(t)).T)
        return states.T if t.ndim else states[0]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_solution"), name)


@solver(scipy.integrate.solve_ivp, "fun", "events", "jac")
def solve_ivp(arguments: Arguments) -> Any:
    """Solve dy/dt = fun(t, y, *args). The result's `y`, `sol`, `t_events` and `y_events` have gradients.

    >>> decay = lambda k: solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], rtol=1e-8, atol=1e-10).y[0, -1]
    >>> round(tn.grad(decay)(2.0), 6)  # -exp(-2)
    -0.135335
    """
    fun, args, y0 = arguments.pop("fun"), take_args(arguments, unpacks=True), double(arguments.pop("y0"))
    span, t_eval, events = arguments.pop("t_span"), arguments.pop("t_eval"), arguments["events"]
    t0, t1 = map(double, span)
    column = (slice(None), None) if arguments.pop("vectorized") else ...
    closure = _rates(lambda t, y: fun(t, y[column], *args), t0, y0)
    events = [events] if callable(events) else events
    asked = [] if t_eval is None else [double(t_eval)]

    def run(f: Function, options: Arguments, t0: float, t1: float, y0: Array, *asked: Array) -> Any:
        return scipy.integrate.solve_ivp(f, (t0, t1), y0, **options | dict(zip(["t_eval"], asked, strict=False)))

    options = arguments | {"events": events and [on_numbers(event, args) for event in events]}
    if "jac" in arguments:  # SciPy 1.13's LSODA passes only as many arguments as the function names
        jac = on_numbers(arguments["jac"], args)
        options["jac"] = (lambda t, y: jac(t, y)) if callable(jac) else jac
    report = closure.solve(lambda f, *data: run(f, options, *data), t0, t1, y0, *asked)
    method = _method_of(arguments, len(y0))
    if report is None:
        refuse_without_numbers(arguments, "events", "dense_output")
        options.pop("jac", None)
        times = asked[0] if asked else np.stack([t0, t1])
        waiting = lambda f, *data: _rows_of(run(f, options, *data), len(times), len(y0), bool(asked))
        rows, success = deferred(waiting, closure, [t0, t1, y0, *asked], ((len(times), len(y0)), y0.dtype))
        y = _States(closure, method, t0, y0, success).at(times, rows).T
        return optimize.OptimizeResult(t=t_eval if type(t_eval) is np.ndarray else times, y=y, success=success)
    states, is_stopped = _States(closure, method, t0, y0, report.success), report.status == 1
    last = t1 if report.status == 0 else None
    for i, event in enumerate(events or ()):
        found = zip(report.t_events[i], report.y_events[i], strict=True)
        if times := [states.time_of(event, args, time, state) for time, state in found]:
            if is_stopped and not asked and getattr(event, "terminal", 0) and report.t_events[i][-1] == report.t[-1]:
                last = times[-1]
            report.t_events[i] = np.stack(times)
            report.y_events[i] = states.at(report.t_events[i], report.y_events[i])
    if asked:
        times = asked[0][: len(report.t)]
    else:  # the solver's own steps count as constants, but the ends move with the span or the event
        times = np.concatenate([t0[None], report.t[1:]] if last is None else [t0[None], report.t[1:-1], last[None]])
    report.y = states.at(times, np.transpose(report.y)).T
    report.t = times if holds_operand(t_eval if asked else span) or (is_stopped and not asked) else report.t
    report.sol = report.sol and _DenseOutput(report.sol, states)
    return report


def _method_of(arguments: Arguments, size: int) -> Method:
    get = arguments.get
    pattern = get("jac") if sparse.issparse(get("jac")) else get("jac_sparsity")
    pattern = _band(size, get("lband"), get("uband")) if pattern is None else sparse.coo_array(pattern)
    return Method.like_users(get("method"), get("rtol", 1e-3), get("atol", 1e-6), get("max_step", np.inf), pattern)


def _rows_of(report: Any, count: int, size: int, are_asked: bool) -> tuple[Array, bool]:
    """The states that were asked for, or else the first and the last. After a failure they are NaN."""
    if not report.success:
        return np.full((count, size), np.nan), False
    return (report.y if are_asked else report.y[:, [0, -1]]).T, True


@solver(scipy.integrate.odeint, "func", "Dfun")
def odeint(arguments: Arguments) -> Any:
    """Solve dy/dt = func(y, t, *args) by LSODA, and give a row for each of the times `t`."""
    func, args, tfirst = arguments.pop("func"), take_args(arguments), arguments["tfirst"]
    y0, times = np.atleast_1d(double(arguments.pop("y0"))), np.atleast_1d(double(arguments.pop("t")))
    closure = _rates(lambda t, y: func(t, y, *args) if tfirst else func(y, t, *args), times[0], y0)

    def run(f: Function, y0: Array, times: Array, jacobian: Any = None) -> tuple[Array, bool, Any]:
        options = arguments | {"Dfun": jacobian, "full_output": True}
        rows, report = scipy.integrate.odeint(f if tfirst else lambda y, t: f(t, y), y0, times, **options)
        return rows, report["message"] == "Integration successful." or bool((times == times[0]).all()), report

    found = closure.solve(partial(run, jacobian=on_numbers(arguments["Dfun"], args)), y0, times)
    if found is None:
        refuse_without_numbers(arguments, "full_output")
        found = deferred(lambda *given: run(*given)[:2], closure, [y0, times], ((len(times), len(y0)), y0.dtype))
    tolerances = [_ODEINT_TOLERANCE if arguments[key] is None else arguments[key] for key in ("rtol", "atol")]
    pattern = _band(len(y0), arguments["ml"], arguments["mu"])
    method = Method.like_users("LSODA", *tolerances, arguments["hmax"] or np.inf, pattern)  # type: ignore[call-arg]
    rows = _States(closure, method, times[0], y0, found[1]).at(times, found[0])
    return (rows, found[2]) if arguments["full_output"] else rows


@solver(scipy.integrate.quad, "func")
def quad(arguments: Arguments) -> Any:
    """The integral of `func` from `a` to `b`, and an estimate of its error. The limits have gradients too.

    >>> round(tn.grad(lambda k: quad(lambda x: np.exp(-k * x), 0, np.inf)[0])(2.0), 9)
    -0.25
    """
    func, args = arguments.pop("func"), take_args(arguments)
    a, b = [double(arguments.pop(limit)).reshape(()) for limit in "ab"]
    if holds_operand(arguments["wvar"]) and as_operand(arguments["wvar"])._would_lose_gradient():
        no_derivative("the wvar of quad")()
    options = {key: as_plain(given) for key, given in arguments.items() if key not in ("full_output", "complex_func")}
    options |= {key: _hashable(options[key]) for key in ("points", "wvar")}
    integrand = lambda x: as_operand(func(x, *args)).reshape(())
    if not arguments["complex_func"]:
        return _real_quad(integrand, a, b, options, arguments["full_output"])
    real, imag = [
        _real_quad(lambda x, part=part: part(integrand(x)), a, b, options, arguments["full_output"])
        for part in (np.real, np.imag)
    ]
    reports = [{"real": real[2:], "imag": imag[2:]}] if arguments["full_output"] else []
    return real[0] + 1j * imag[0], real[1] + 1j * imag[1], *reports


def _hashable(numbers: Any) -> Any:
    return tuple(np.asarray(numbers).tolist()) if np.ndim(numbers) else np.asarray(numbers).item()


def _real_quad(integrand: Function, a: Array, b: Array, options: Arguments, full_output: bool) -> tuple[Any, ...]:
    with np.errstate(invalid="ignore"):
        closure = Closure(integrand, inside(a, b), times=1)
    if closure.dtype.kind == "c":
        raise TypeError("This integrand is complex. Pass complex_func=True.")

    def run(f: Function, a: float, b: float) -> tuple[Array, bool, Any]:
        value, error, *report = scipy.integrate.quad(f, a, b, full_output=1, **options)
        if len(report) > 1 and not full_output:
            warnings.warn(report[1], scipy.integrate.IntegrationWarning, stacklevel=2)
        return np.array([value, error]), len(report) == 1, report

    found = closure.solve(run, a, b)
    if found is None:
        refuse_without_numbers({"full_output": full_output}, "full_output")
        found = deferred(lambda *given: run(*given)[:2], closure, [a, b], ((2,), a.dtype))
    (value, error), (function, rest) = found[0], closure.pure()
    value = Integral(function, (), (*options.items(),)).given(value, found[1], a, b, *rest)
    return value, error if holds_operand(error) else float(error), *(found[2] if full_output else ())

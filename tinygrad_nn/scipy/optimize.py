"""`scipy.optimize`: root finders. SciPy finds the root, and the implicit function theorem gives its derivatives."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import scipy.optimize

from tinygrad_nn.numpy._forwarding import forward
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.numpy_api.arguments import as_operand
from tinygrad_nn.scipy._calls import Function
from tinygrad_nn.scipy._implicit.calls import Arguments, double, on_numbers, refuse_without_numbers, solver, take_args
from tinygrad_nn.scipy._implicit.closures import Closure, Derived
from tinygrad_nn.scipy._implicit.jumps import is_root
from tinygrad_nn.scipy._implicit.problems import Rows, deferred, pulled
from tinygrad_nn.scipy._implicit.roots import Root

__getattr__, __dir__ = forward(__name__)

_DERIVATIVES = ("fprime", "fprime2", "jac")


def _at_one_row(rows: Any, x: Array, *rest: Array) -> Array:
    return rows(x[None], *rest)[0]


def _less_x(function: Function, x: Array, *rest: Array) -> Array:
    return function(x, *rest) - x


def _slope_of_squares(function: Function, x: Array, *rest: Array) -> Array:
    return pulled(lambda x: (function(x, *rest) ** 2).sum(), 0.5, x)[0]


class _Search:
    """One search for a root. `run(f, options, *data)` gives SciPy's `x`, whether it converged, and its report."""

    def __init__(self, arguments: Arguments, name: str, unpacks: bool = False) -> None:
        self.arguments, function, self.args = arguments, arguments.pop(name), take_args(arguments, unpacks)
        self.whole: Function = lambda x: function(x, *self.args)
        self.has_pair = arguments.get("jac") is True or arguments.get("fprime") is True
        self.function: Function = (lambda x: self.whole(x)[0]) if self.has_pair else self.whole

    def find(
        self, run: Function, start: Array, *data: Array, residual: Function | None = None, is_elementwise: bool = False
    ) -> tuple[Array, Array, Any]:
        """The root with its graph, whether it converged, and SciPy's report, which is None if there are no numbers."""
        closure = Closure(self.function, start)
        if start.dtype.kind == "f" and closure.dtype.kind == "c":
            raise TypeError("This function is complex, but its start is real. Give it a complex start, such as 1 + 0j.")
        options = self.arguments | {
            key: on_numbers(self.arguments[key], self.args) for key in self._given_derivatives()
        }
        whole = on_numbers(self.whole, ())
        found = closure.solve(lambda f, *data: run(whole if self.has_pair else f, options, *data), start, *data)
        if found is None:
            refuse_without_numbers(self.arguments, "full_output", "callback")
            x, has_converged = deferred(self._waiting(run), closure, [start, *data], (start.shape, start.dtype))
            report, (function, operands) = None, closure.pure()
            if closure.is_local:
                function = Derived(_at_one_row, Rows(function, 1, (closure.shape, closure.dtype)))  # type: ignore[assignment]
        else:
            numbers, has_converged, report = found
            x = double(numbers).astype(start.dtype).reshape(start.shape)
            function, operands = (Closure(self.function, x) if closure.is_local else closure).pure(nearby=True)
        problem = Root(function if residual is None else Derived(residual, function), is_elementwise)
        return problem.given(x, has_converged, *operands), has_converged, report

    def _given_derivatives(self) -> list[str]:
        return [key for key in _DERIVATIVES if self.arguments.get(key)]

    def _waiting(self, run: Function) -> Function:
        """`run` for a solve that is an op. The user's derivatives can't be called there, so differences stand in."""

        def without_derivatives(f: Function, *data: Array) -> tuple[Array, bool]:
            stand_ins = {"jac": None, "fprime": _differences(f), "fprime2": _differences(_differences(f))}
            if "col_deriv" in self.arguments:
                stand_ins["fprime"] = None
            x, has_converged, _ = run(
                f, self.arguments | {key: stand_ins[key] for key in self._given_derivatives()}, *data
            )
            return x, bool(np.all(has_converged))

        return without_derivatives


def _differences(f: Function) -> Function:
    def slope(x: Any) -> Any:
        step = 1e-5 * np.where(x == 0, 1, abs(x))
        return (f(x + step) - f(x - step)) / (2 * step)

    return slope


def _bracketing(original: Function) -> Function:
    def run(f: Function, options: Arguments, a: float, b: float) -> Any:
        x, report = original(lambda x: f(x).item(), a, b, **options | {"full_output": True})
        return x, report.converged and is_root(f, x, (a, b), options), report

    def on_values(arguments: Arguments) -> Any:
        ends = [double(arguments.pop(end)).reshape(()) for end in "ab"]
        x, _, report = _Search(arguments, "f").find(run, *ends)
        return _with_report(x, report) if arguments["full_output"] else x

    on_values.__name__ = on_values.__qualname__ = original.__name__
    on_values.__doc__ = "The root of `f` between `a` and `b`, with a gradient for `args` and for what `f` closes over."
    return solver(original, "f")(on_values)


def _with_report(x: Array, report: Any) -> tuple[Array, Any]:
    report.root = x
    return x, report


brentq, brenth = _bracketing(scipy.optimize.brentq), _bracketing(scipy.optimize.brenth)
bisect, ridder = _bracketing(scipy.optimize.bisect), _bracketing(scipy.optimize.ridder)


@solver(scipy.optimize.newton, "func", "fprime", "fprime2")
def newton(arguments: Arguments) -> Any:
    """A root near `x0`, or one near each element of it. The derivatives are right even if `x0` is the root.

    >>> tn.grad(lambda a: newton(lambda x: x * x - a, 2.0))(4.0)
    0.25
    """

    def run(f: Function, options: Arguments, x0: Array, x1: Array = None) -> Any:
        found = scipy.optimize.newton(f, x0, **options | {"x1": x1, "full_output": True})
        return found[0], found[1] if x0.size > 1 else found[1].converged, found

    starts = [double(start) for start in (arguments.pop("x0"), arguments.pop("x1")) if start is not None]
    x, _, report = _Search(arguments, "func", unpacks=True).find(run, *starts, is_elementwise=True)
    if not arguments["full_output"]:
        return x
    return report._replace(root=x) if x.size > 1 else _with_report(x, report[1])


@solver(scipy.optimize.root_scalar, "f", "fprime", "fprime2")
def root_scalar(arguments: Arguments) -> Any:
    """The root of a function of one number, by any of SciPy's methods. It is the `root` of the result."""
    if arguments["fprime2"] is True:
        arguments["fprime"] = True
    bracket = [] if arguments["bracket"] is None else list(arguments["bracket"])[:2]
    starts = {key: arguments[key] for key in ("x0", "x1") if arguments[key] is not None}
    if not (bracket or starts):
        raise ValueError("root_scalar needs a bracket= or a start x0=.")

    def run(f: Function, options: Arguments, *data: float) -> Any:
        given = {"bracket": data[: len(bracket)] or None, **dict(zip(starts, data[len(bracket) :], strict=True))}
        report = scipy.optimize.root_scalar(f, **options | given)
        is_bracketed = report.method in ("bisect", "brentq", "brenth", "ridder", "toms748")
        is_jump = is_bracketed and not is_root(f, report.root, data[:2], options)
        return report.root, report.converged and not is_jump, report

    x, has_converged, report = _Search(arguments, "f").find(run, *map(double, [*bracket, *starts.values()]))
    return _with_report(x, report or scipy.optimize.OptimizeResult(converged=has_converged))[1]


@solver(scipy.optimize.fsolve, "func", "fprime")
def fsolve(arguments: Arguments) -> Any:
    """A root of a system of equations, near `x0`."""

    def run(f: Function, options: Arguments, x0: Array) -> Any:
        x, *report = scipy.optimize.fsolve(f, x0, **options | {"full_output": True})
        if report[1] != 1 and not arguments["full_output"]:
            warnings.warn(report[2], RuntimeWarning, stacklevel=2)
        return x, report[1] == 1, report

    start = double(arguments.pop("x0")).reshape(-1)
    x, _, report = _Search(arguments, "func").find(run, start)
    return (x, *report) if arguments["full_output"] else x


@solver(scipy.optimize.root, "fun", "jac")
def root(arguments: Arguments) -> Any:
    """A root of a system of equations, as the `x` of the result. For `method="lm"` it is a least-squares solution."""

    def run(f: Function, options: Arguments, x0: Array) -> Any:
        report = scipy.optimize.root(f, x0, **options)
        return report.x, report.success, report

    start, method = double(arguments.pop("x0")), arguments["method"].lower()
    search, residual = _Search(arguments, "fun"), _slope_of_squares if method == "lm" else None
    x, success, report = search.find(run, start.reshape(-1) if method in ("hybr", "lm") else start, residual=residual)
    report = report or scipy.optimize.OptimizeResult(success=success)
    if method == "lm" or "fun" not in report:  # at a true root the residual stays 0, whatever the parameters do
        report.fun = as_operand(search.function(x))
    report.x = x
    return report


@solver(scipy.optimize.fixed_point, "func")
def fixed_point(arguments: Arguments) -> Any:
    """The `x` near `x0` at which `func(x) == x`."""
    run = lambda f, options, x0: (scipy.optimize.fixed_point(f, x0, **options), True, None)
    start = double(arguments.pop("x0"))
    search = _Search(arguments, "func", unpacks=True)
    first = Closure(search.function, start)  # the function may broadcast its argument
    start = np.broadcast_to(start.astype(np.result_type(start.dtype, first.dtype)), first.shape)
    return search.find(run, start, residual=_less_x)[0]

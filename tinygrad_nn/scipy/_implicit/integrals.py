"""Leibniz's rule: the derivative of an integral is the integral of the derivative, plus a term for each limit."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate

from tinygrad_nn.engine import Value
from tinygrad_nn.ops import Array, Shape
from tinygrad_nn.scipy._calls import Function, no_derivative
from tinygrad_nn.scipy._implicit.closures import Derived, on_arrays
from tinygrad_nn.scipy._implicit.jumps import JumpFinder, nudge, one_sided, refusal
from tinygrad_nn.scipy._implicit.problems import Problem, Rows, Spec
from tinygrad_nn.transforms import jacobian
from tinygrad_nn.transforms.boundary import as_value

_FLOAT = np.dtype(np.float64)


def inside(a: Array, b: Array) -> Array:
    """A point between two limits, either of which may be infinite, that is unlikely to be a singular one."""
    low, high = np.minimum(a, b), np.maximum(a, b)
    low = np.where(np.isinf(low), np.minimum(high, 1) - 1, low)
    return low + 0.4142 * np.where(np.isinf(high), 1, high - low)


def _by_p(integrand: Function, x: Array, p: Array, *constants: Array) -> Array:
    return jacobian(lambda p: integrand(x, p, *constants))(as_value(p))


@dataclass(frozen=True, repr=False)
class Integral(Problem):
    """The integral from `a` to `b` of `integrand(x, p, *constants)`, a real array of this shape."""

    integrand: Function
    shape: Shape
    options: tuple[tuple[str, Any], ...]

    def spec(self, *operands: Any) -> Spec:
        return self.shape, _FLOAT

    def solve(self, *arrays: Array) -> Array:
        # Each element is integrated to its own tolerance. They mostly ask for the same points.
        (a, b, *rest), options = arrays, dict(self.options)
        if isinstance(self.integrand, Derived):
            self._refuse_jumps(self.integrand.inner, *arrays)
        function = functools.cache(on_arrays(self.integrand, [inside(a, b)[()]], rest))
        elements = np.ndindex(self.shape)
        results = [integrate.quad(lambda x, at=at: function(x)[at], a, b, full_output=1, **options) for at in elements]
        if isinstance(self.integrand, Derived):
            results = self._with_pulses(function, results, *arrays)
        values = np.reshape([result[0] for result in results], self.shape)
        tolerance = max(options["epsabs"], options["epsrel"] * max(abs(values).max(initial=0), 1e-4))
        for _, error, _, *problems in results:
            if problems and not ("roundoff" in problems[0].lower() and error <= tolerance):
                raise RuntimeError(f"The integral for this gradient did not converge: {problems[0]}")
        return values

    def _with_pulses(self, slopes: Function, results: list[Any], a: Array, b: Array, *rest: Array) -> list[Any]:
        """`results`, corrected where they passed over a narrow pulse, such as the derivative of a steep ramp.

        `quad` does find the ramp. So each element is integrated again with the user's integrand added to it.
        """
        original = self.integrand
        while isinstance(original, Derived):
            original = original.inner
        height = functools.cache(on_arrays(original, [inside(a, b)[()]], rest))
        quad = functools.partial(integrate.quad, a=a, b=b, full_output=1, **dict(self.options))
        area, area_error, report, *problems = quad(height)
        if problems or report.get("last") == 1:  # one interval was enough, so it has no ramp
            return results
        corrected = []
        for at, plain in zip(np.ndindex(self.shape), results, strict=True):
            both, error, *details = quad(lambda x, at=at: slopes(x)[at] + height(x))
            has_missed = abs(both - area - plain[0]) > 10 * (error + area_error + plain[1])
            corrected.append((both - area, error, *details) if has_missed else plain)
        return corrected

    def _refuse_jumps(self, original: Function, a: Array, b: Array, *rest: Array) -> None:
        """Raise unless the derivative of the integral of `original` is this integral of its derivative."""
        options, middle = dict(self.options), inside(a, b)[()]
        finder = JumpFinder(original, math.prod(self.shape[:-1]), lambda x: (x,), middle, rest)
        if not finder.may_jump or a == b:
            return
        points = [limit + nudge(limit, middle) for limit in (a, b) if np.isfinite(limit)]

        def visit(x: float) -> float:
            points.append(x)
            return finder.sample(x).height.sum()

        integrate.quad(visit, a, b, full_output=1, **options)  # its points crowd around a jump
        if (x := finder.find(points, min(options["epsrel"], 1e-6))) is not None:
            remedy = "Split the integral there, as in quad(f, 0, a)[0] + quad(f, a, 1)[0]: limits have gradients."
            raise refusal(original, "integrand", f"x = {x:.6g}", remedy)

    def pull(self, g: Value, y: Value, *operands: Value) -> tuple[Any, ...]:
        a, b, p, *constants = operands

        def at_limit(limit: Any) -> Array:
            if dict(self.options)["weight"]:
                no_derivative("the limits of an integral that has a weight=")()
            is_far = np.isinf(limit)
            point, rows = np.where(is_far, inside(a, b), limit), Rows(self.integrand, 1, (self.shape, _FLOAT))
            heights = one_sided(lambda x: rows(x, p, *constants), point[None], inside(a, b))[0]
            return np.where(is_far, 0, (g * heights).sum())

        def for_p() -> Array:
            options = dict(self.options)
            options["limit"] *= 4  # the derivative of a kink is a jump, which takes more subdivisions
            slopes = Integral(Derived(_by_p, self.integrand), (*self.shape, len(p)), (*options.items(),))(*operands)
            return np.tensordot(g, slopes, g.ndim)

        return lambda: -at_limit(a), lambda: at_limit(b), for_p

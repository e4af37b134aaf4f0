"""Every elementwise op and its slopes against mpmath, out to the ends of both precisions, eager and native.

An error is counted in units of the dtype's epsilon times the exact answer. Below the smallest normal number, where
floats lose digits, it is counted against that number.
"""

import functools
import itertools
import operator
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn import Value, ops

VALUE_BOUND, SLOPE_BOUND = 4, 8


class Case(NamedTuple):
    exact: object
    domain: object = lambda *operands: True
    params: dict = {}
    value_scale: object = None  # what an error is counted against, where that is not the exact answer
    slope_scale: object = None


def positive(x):
    return x > 0


def inside_unit(x):
    return abs(x) < 1


def at_least_one(exact, *operands):
    """For a slope worked out from a result near its limit, as 1 - tanh(x)**2 is, and for a sum that cancels."""
    return max(abs(exact), 1)


def of_exponential(exponent):
    """The rounding of an exponent shows in the power, times the exponent."""
    return lambda exact, *operands: abs(exact) * max(1, abs(exponent(*operands)))


def fmod(a, b):
    return a - b * int(a / b)


def has_whole_quotient(a, b):
    """The quotient fits either dtype, and is not at a jump."""
    return b != 0 and abs(a / b) < 1e6 and abs(a / b - mp.nint(a / b)) > 1e-6


def log_of_sum(base):
    def exact(a, b):
        return max(a, b) + (mp.log1p(mp.power(base, -abs(a - b))) / mp.log(base) if abs(a - b) < 2000 else 0)

    return Case(exact, value_scale=at_least_one, slope_scale=of_exponential(operator.sub))


CASES = {
    "add": Case(operator.add),
    "subtract": Case(operator.sub),
    "multiply": Case(operator.mul),
    "divide": Case(operator.truediv, lambda a, b: b != 0),
    "negative": Case(operator.neg),
    "exp": Case(mp.exp, lambda x: abs(x) < 2000),
    "exp2": Case(lambda x: mp.power(2, x), lambda x: abs(x) < 2000),
    "expm1": Case(mp.expm1, lambda x: abs(x) < 2000),
    "log": Case(mp.log, positive),
    "log2": Case(lambda x: mp.log(x, 2), positive),
    "log10": Case(mp.log10, positive),
    "log1p": Case(mp.log1p, lambda x: x > -1),
    "sqrt": Case(mp.sqrt, positive),
    "cbrt": Case(lambda x: mp.sign(x) * mp.cbrt(abs(x)), bool),
    "absolute": Case(abs, bool),
    "relu": Case(lambda x: max(x, 0), bool),
    "maximum": Case(max, operator.ne),
    "minimum": Case(min, operator.ne),
    "integer_power": Case(lambda x: x**5, params={"exponent": 5}),
    "power": Case(
        mp.power, lambda a, b: a > 0 and abs(b) < 100, slope_scale=of_exponential(lambda a, b: (abs(b) + 1) * mp.log(a))
    ),
    "tanh": Case(mp.tanh, slope_scale=at_least_one),
    "sigmoid": Case(lambda x: (1 + mp.tanh(x / 2)) / 2, slope_scale=lambda exact, x: 1 if x > 0 else exact),
    **{name: Case(getattr(mp, name)) for name in ["sin", "cos", "tan"]},
    **{name: Case(getattr(mp, name), lambda x: abs(x) < 2000) for name in ["sinh", "cosh"]},
    **{f"arc{name}": Case(getattr(mp, f"a{name}"), inside_unit) for name in ["sin", "cos", "tanh"]},
    "arctan": Case(mp.atan),
    "arcsinh": Case(mp.asinh),
    "arccosh": Case(mp.acosh, lambda x: x > 1),
    "arctan2": Case(mp.atan2, lambda a, b: a != 0),
    "hypot": Case(mp.hypot, lambda a, b: a or b),
    "logaddexp": log_of_sum(mp.e),
    "logaddexp2": log_of_sum(2),
    "remainder": Case(lambda a, b: a - b * mp.floor(a / b), has_whole_quotient),
    "fmod": Case(fmod, has_whole_quotient),
    "sinc": Case(mp.sincpi, lambda x: abs(x) < 1e37, {"order": 0}, at_least_one, at_least_one),
    "erf": Case(mp.erf, lambda x: abs(x) < 100, {}, lambda exact, x: 2 * abs(exact), of_exponential(lambda x: x * x)),
    "erfc": Case(mp.erfc, lambda x: abs(x) < 100, {}, *[of_exponential(lambda x: x * x)] * 2),
    "erfinv": Case(mp.erfinv, inside_unit, slope_scale=of_exponential(lambda x: 2 * mp.erfinv(x) ** 2)),
    "logit": Case(lambda x: mp.log(x / (1 - x)), lambda x: 0 < x < 1),
    "gamma": Case(mp.gamma, lambda x: 0 < x < 200),
    "gammaln": Case(mp.loggamma, positive, value_scale=at_least_one),
    "polygamma": Case(mp.digamma, positive, {"order": 0}),
    "xlogy": Case(lambda a, b: a * mp.log(b), lambda a, b: b > 0),
    "xlog1py": Case(lambda a, b: a * mp.log1p(b), lambda a, b: b > -1),
}
WITHOUT_ROUNDING = {"where", "astype", "copy", "assign", "ldexp", "nextafter", "require"}
OF_COMPLEX_NUMBERS = {"real", "imag", "angle", "as_complex"}


def arguments(dtype, arity):
    info = np.finfo(dtype)
    tiny, huge, eps = float(info.tiny), float(info.max), float(info.eps)
    sizes = [tiny * 1e3, tiny**0.6, 1e-8, 0.3, 1, 2.7, 80, huge**0.6, huge / 4]
    if arity == 1:
        sizes += [tiny, 1e-4, 0.03, 0.6, 1 - eps, 1 + eps, np.pi / 2, np.pi, 6.1, 9.2, 19.5, 30, 1e3, 1e5, 1e9, huge]
        sizes += [np.log(huge) - 0.1, -np.log(tiny) - 0.1]
    numbers = np.array([0, *sizes, *np.negative(sizes)], dtype).tolist()
    return list(itertools.product(numbers, repeat=arity))


@functools.cache
def table(name, dtype):
    """For each point at which the result is finite: the operands, and the exact result and slopes."""
    case, rows = CASES[name], []
    arity = ops.TABLE[name].rule.__code__.co_argcount - 1 - len(case.params)
    for point in arguments(dtype, arity):
        # Enough bits for a difference to show the slope, however small that is beside the result.
        sizes = [abs(np.log2(abs(x))) for x in point if x]
        depth = 1200 if name not in ("gamma", "gammaln", "polygamma", "erfinv") else 0
        with mp.workprec(int(400 + depth + sum(sizes))):
            at = list(map(mp.mpf, point))
            if case.domain(*at) and abs(result := case.exact(*at)) <= float(np.finfo(dtype).max):
                slopes = []
                for i, x in enumerate(at):
                    h = min([1, *[abs(each) for each in at if each]]) * mp.mpf(2) ** -280
                    ahead, behind = (case.exact(*at[:i], x + step, *at[i + 1 :]) for step in (h, -h))
                    slopes.append((ahead - behind) / (2 * h))
                rows.append((point, result, *slopes))
    return rows


def error(got, exact, scale, point, dtype):
    info = np.finfo(dtype)
    if abs(exact) > float(info.max) / 2 and got == np.sign(float(exact)) * np.inf:
        return 0
    if abs(exact) < float(info.tiny) and abs(got) <= info.tiny:
        return 0
    size = abs(exact) if scale is None else scale(exact, *map(mp.mpf, point))
    return float(abs(float(got) - exact) / (max(size, float(info.tiny)) * float(info.eps)))


def test_every_elementwise_op_has_a_case():
    assert {name for name, op in ops.TABLE.items() if op.family == "elementwise" and op.rule} == {
        *CASES,
        *WITHOUT_ROUNDING,
        *OF_COMPLEX_NUMBERS,
    }


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("run", [lambda f: f, tn.jit], ids=["eager", "native"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_results_and_slopes_are_within_their_bounds(name, dtype, run):
    case, (points, *columns) = CASES[name], zip(*table(name, dtype), strict=True)
    operands = [Value(column) for column in np.array(points, dtype).T]

    def evaluate():
        result = ops.TABLE[name](*operands, **case.params)
        result.backward(1)
        return result

    function = run(evaluate)
    computed = [function().data, *[operand.grad for operand in operands]]
    assert function is evaluate or function.native_kernels
    limits = [("result", VALUE_BOUND, case.value_scale)]
    limits += [(f"slope {i}", SLOPE_BOUND, case.slope_scale) for i in range(len(operands))]
    faults = [
        f"{what} at {point}: {got}, not {mp.nstr(exact, 17)} ({size:.3g} units)"
        for (what, bound, scale), array, column in zip(limits, computed, columns, strict=True)
        for point, got, exact in zip(points, array, column, strict=True)
        if not (size := error(got, exact, scale, point, dtype)) <= bound
    ]
    assert not faults, "\n".join(faults[:6])
    assert len(points) >= 8 and all(array.dtype == dtype for array in computed)

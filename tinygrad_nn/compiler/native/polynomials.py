"""Transcendental functions as inline polynomials, good to a few units in the last place in both precisions.

LLVM's own versions call the C library once for each lane.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from tinygrad_nn.compiler.native.ir import Operand, Register

LN_2 = Fraction("0.693147180559945309417232121458176568075500134360255")
HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687553")


@dataclass(frozen=True)
class Format:
    """A floating-point format, and how many terms of each series it needs."""

    integer: str
    mantissa: int
    bias: int
    exp_terms: int
    log_terms: int
    sine_terms: int
    erf_terms: tuple[int, int]

    @property
    def rounder(self) -> float:
        """Adding this rounds a number to a whole one, and leaves that in the low bits."""
        return 1.5 * 2.0**self.mantissa


FORMATS = {"float": Format("i32", 23, 127, 7, 4, 5, (7, 9)), "double": Format("i64", 52, 1023, 13, 10, 9, (13, 24))}


def _fma(a: Register, b: Operand, c: Operand) -> Register:
    return a.function.intrinsic("fmuladd", a, b, c)


def _series(x: Register, coefficients: Sequence[Operand]) -> Register:
    """A polynomial, lowest power first. A long one is folded in pairs, so that few steps wait for one another."""
    if len(coefficients) > 4:
        pairs = [coefficients[at : at + 2] for at in range(0, len(coefficients), 2)]
        return _series(x * x, [_series(x, pair) for pair in pairs])
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _fma(total, x, coefficient)
    return total


def _bits(x: Register) -> Register:
    return x.convert("bitcast", FORMATS[x.element].integer)


def _at_most(x: Register, limit: float) -> Register:
    return x.function.select(x > limit, limit, x)  # NaN stays


def _at_least(x: Register, limit: float) -> Register:
    return x.function.select(x < limit, limit, x)


@cache
def _parts(constant: Fraction, bits: int, count: int) -> list[float]:
    """`constant` as a sum of floats. All but the last have only `bits` bits, so small multiples of them are exact."""
    parts = []
    for _ in range(count - 1):
        scale = Fraction(2) ** (bits - math.frexp(constant)[1])
        parts.append(float(round(constant * scale) / scale))
        constant -= Fraction(parts[-1])
    return [*parts, float(constant)]


def _reduce(x: Register, period: Fraction, parts: int, offset: int) -> tuple[Register, Register]:
    """(n + offset in the low bits of an integer, x - n * period) for the nearest whole n."""
    form = FORMATS[x.element]
    shifted = _fma(x, float(1 / period), form.rounder + offset)
    n = shifted - (form.rounder + offset)
    for part in _parts(period, form.mantissa // 2 + 1, parts):
        x = _fma(n, -part, x)
    return _bits(shifted), x


def _exponential(x: Register, offset: int) -> tuple[Register, Register]:
    """(n + offset in the low bits, p) such that exp(x) = 2**n * (1 + p)."""
    n, r = _reduce(x, LN_2, 2, offset)
    series = [1 / math.factorial(k) for k in range(2, FORMATS[x.element].exp_terms + 1)]
    return n, _fma(r * r, _series(r, series), r)


def _power_of_two(biased: Register, element: str) -> Register:
    return (biased << FORMATS[element].mantissa).convert("bitcast", element)


def exp(x: Register) -> Register:
    form = FORMATS[x.element]
    x = _at_most(_at_least(x, -0.7 * (form.bias + form.mantissa + 2)), 0.7 * (form.bias + 1))
    n, p = _exponential(x, 2 * form.bias)
    half = n >> 1  # two factors reach the denormal numbers and infinity, which one cannot hold
    first = _power_of_two(half, x.element)
    return _fma(p, first, first) * _power_of_two(n - half, x.element)


def expm1(x: Register) -> Register:
    form = FORMATS[x.element]
    n, p = _exponential(_at_most(_at_least(x, -50), math.log(2) * (form.bias + 1.4)), form.bias - 1)
    half = _power_of_two(n, x.element)
    return x.function.select(half.equals(0.5), p, _fma(p, half, half - 0.5) * 2.0)


def tanh(x: Register) -> Register:
    if x.element == "float":  # a ratio of polynomials, fitted for the least relative error up to 9, and above 1 at 10
        x = _at_most(_at_least(x, -10), 10)
        z = x * x
        above = _fma(_series(z, [0.1338398, 0.0034989961, 2.0661266e-05, 1.3419818e-08]), z * x, x)
        below = _fma(_series(z, [0.467173, 0.025890207, 0.00032910384, 7.804731e-07]), z, 1.0)
        return _at_most(_at_least(above / below, -1), 1)
    size = _at_most(x.function.intrinsic("fabs", x), 20)
    n, p = _exponential(size + size, FORMATS[x.element].bias)
    scale = _power_of_two(n, x.element)
    grown = _fma(p, scale, scale - 1.0)
    return x.function.intrinsic("copysign", grown / (grown + 2.0), x)


def sigmoid(x: Register) -> Register:
    return 1.0 / (exp(-x) + 1.0)


def log(x: Register) -> Register:
    form, select = FORMATS[x.element], x.function.select
    denormal = x < 2.0 ** (1 - form.bias)
    bits = _bits(select(denormal, x * 2.0**form.mantissa, x))
    exponent = (bits + int((2 - math.sqrt(2)) * 2**form.mantissa)) >> form.mantissa  # leaves 0.707 to 1.414
    f = (bits - ((exponent - form.bias) << form.mantissa)).convert("bitcast", x.element) - 1.0
    exponent = exponent if form.integer == "i32" else exponent.convert("trunc", "i32")
    n = exponent.convert("sitofp", x.element) - select(denormal, x.like(form.bias + form.mantissa), form.bias)
    s = f / (f + 2.0)  # log(1 + f) = 2 * arctanh(s)
    rest = (z := s * s) * _series(z, [2 / (2 * k + 3) for k in range(form.log_terms)])
    high, low = _parts(LN_2, form.mantissa // 2 + 1, 2)
    result = _fma(n, high, f + _fma(s, rest - f, n * low))
    return select(x > 0, select(x < math.inf, result, x), select(x.equals(0), x.like(-math.inf), math.nan))


def log1p(x: Register) -> Register:
    rounded = x + 1.0
    lost = (x - (rounded - 1.0)) / rounded
    return log(rounded) + x.function.select(lost.equals(lost), lost, 0.0)


def _near_zero(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square) - 1


def _tail(x: float) -> float:
    return math.log(math.erfc(x)) + x * x


@cache
def _fit(function: Callable[[float], float], low: float, high: float, terms: int) -> list[float]:
    """The coefficients of a Chebyshev interpolant, in a variable that runs from -1 at `low` to 1 at `high`."""
    interpolate = np.polynomial.Chebyshev.interpolate
    series = interpolate(np.vectorize(function), terms - 1, [low, high])
    series += interpolate(lambda x: np.vectorize(function)(x) - series(x), terms - 1, [low, high])  # its rounding
    return np.polynomial.chebyshev.cheb2poly(series.coef).tolist()


def _fitted(x: Register, function: Callable[[float], float], low: float, high: float, terms: int) -> Register:
    return _series(_fma(x, 2 / (high - low), (low + high) / (low - high)), _fit(function, low, high, terms))


def erf(x: Register) -> Register:
    function, terms = x.function, FORMATS[x.element].erf_terms
    limit = 4 if x.element == "float" else 6  # past it, the result rounds to 1
    size = _at_most(function.intrinsic("fabs", x), limit)
    square = size * size
    near = _fma(size, _fitted(square, _near_zero, 0, 1, terms[0]), size)
    far = 1.0 - exp(_fitted(size, _tail, 1, limit, terms[1]) - square)
    return function.intrinsic("copysign", function.select(size < 1, near, far), x)


def per_lane(name: str, *args: Register) -> Register:
    """The C library's function, in double precision."""
    function, args = args[0].function, tuple(args[0].function.matched(*args))
    if args[0].element == "float":
        return per_lane(name, *(arg.convert("fpext", "double") for arg in args)).convert("fptrunc", "float")
    results = [function.call(name, [arg.lane(at) for arg in args], "double") for at in range(args[0].lanes)]
    return function.vector(results, len(results))


def _sinusoid(x: Register, name: str, quarter_turns: int) -> Register:
    function, form = x.function, FORMATS[x.element]
    quadrant, r = _reduce(x, HALF_PI, 4, quarter_turns)
    z, series = r * r, [(-1) ** (k // 2) / math.factorial(k) for k in range(2 * form.sine_terms + 1)]
    sine, cosine = _fma(r * z, _series(z, series[3::2]), r), _series(z, series[::2])
    value = function.select((quadrant & 1).equals(0), sine, cosine)
    result = function.variable(function.select((quadrant & 2).equals(0), value, -value))
    too_large = function.intrinsic("fabs", x) > 2.0 ** (form.mantissa // 2)
    lanes = function.emit(f"i{x.lanes}", 1, f"bitcast {too_large} to i{x.lanes}")
    with function.when(function.emit("i1", 1, f"icmp ne {lanes}, 0")):
        result.set(function.select(too_large, per_lane(name, x), result.get()))
    return result.get()


def sin(x: Register) -> Register:
    return _sinusoid(x, "sin", 0)


def cos(x: Register) -> Register:
    return _sinusoid(x, "cos", 1)

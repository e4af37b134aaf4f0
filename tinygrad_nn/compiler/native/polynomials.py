"""Transcendental functions as inline polynomials, good to a few units in the last place in both precisions.

LLVM's own versions call the C library once for each lane.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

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
    log_terms: tuple[int, int]  # for a mantissa, and for 1 to 2
    sine_terms: int
    arctan_terms: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a number to a whole one, and leaves that in the low bits."""
        return 1.5 * 2.0**self.mantissa


FORMATS = {"float": Format("i32", 23, 127, 5, (3, 4), 5, 5), "double": Format("i64", 52, 1023, 10, (7, 10), 9, 11)}

# x times these series is erfc(x) ** (-1 / 8) - 1. They are fitted for the least relative error in erf, up to 4 and 6.
ERF_SERIES = {
    "float": (
        *(0.1410474, 0.08952442, 0.024542168, 0.0033741675, 0.0013278025),
        *(0.00026327607, 3.138922e-05, -3.1826437e-06, 4.6585874e-06),
    ),
    "double": (
        *(0.14104739588693907, 0.08952465548919644, 0.024538445342436214, 0.0033952699540630523),
        *(0.0012709617169900224, 0.00034380479804807805, -2.881763177878152e-05, 1.6375200540298006e-05),
        *(6.582278192590165e-06, -3.3268645322120216e-06, 6.068424938685401e-07, 3.7146531522439176e-07),
        *(-3.30725558417143e-07, 1.4685538866547546e-07, -4.479958726922705e-08, 1.0069671570201875e-08),
        *(-1.6766263016586362e-09, 2.0201371536141805e-10, -1.6637621924582312e-11, 8.356075765939827e-13),
        -1.90893486183372e-14,
    ),
}


def _fma(a: Register, b: Operand, c: Operand) -> Register:
    return a.function.intrinsic("fmuladd", a, b, c)


def _series(x: Register, coefficients: Sequence[float]) -> Register:
    """A polynomial, lowest power first. A long one is split into even and odd powers, which need not wait in line."""
    if len(coefficients) > 5:
        square = x * x
        return _fma(_horner(square, coefficients[1::2]), x, _horner(square, coefficients[::2]))
    return _horner(x, coefficients)


def _horner(x: Register, coefficients: Sequence[float]) -> Register:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _fma(total, x, coefficient)
    return total


@cache
def _economized(series: tuple[float, ...], low: float, high: float, terms: int) -> list[float]:
    """The few `terms` that stay closest to a Taylor series from `low` to `high`: Chebyshev's economization."""
    ripples = [[1.0], [(low + high) / (low - high), 2 / (high - low)]]
    while len(ripples) < len(series):
        (offset, slope), earlier, last = ripples[1], ripples[-2], ripples[-1]
        columns = zip([*last, 0], [0, *last], [*earlier, 0, 0], strict=True)
        ripples.append([2 * (offset * same + slope * lower) - old for same, lower, old in columns])
    kept = list(series)
    for ripple in reversed(ripples[terms:]):
        kept = [own - kept[-1] / ripple[-1] * part for own, part in zip(kept[:-1], ripple, strict=False)]
    return kept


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
    series = _economized(
        tuple(1 / math.factorial(k) for k in range(2, 16)), -0.347, 0.347, FORMATS[x.element].exp_terms
    )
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


def _half_size(x: Register) -> Register:
    """exp(|x|) overflows a little before sinh and cosh do, so they work from its root."""
    return _at_most(x.function.intrinsic("fabs", x), 0.8 * FORMATS[x.element].bias) * 0.5


def sinh(x: Register) -> Register:
    root = (grown := expm1(_half_size(x))) + 1.0
    return x.function.intrinsic("copysign", (grown + grown / root) * 0.5 * (root + 1.0 / root), x)


def cosh(x: Register) -> Register:
    root = exp(_half_size(x))
    return _fma(root * 0.5, root, 0.5 / (root * root))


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
    form = FORMATS[x.element]
    x = _at_most(_at_least(x, -math.log(2) * (form.bias + 2)), 50)  # where exp(-x) / 2 overflows, and no longer counts
    n, p = _exponential(-x, form.bias - 1)
    return 0.5 / _fma(p + 1.0, _power_of_two(n, x.element), 0.5)


def _log1p_up_to(highest: float, x: Register, terms: int) -> Register:
    """log(1 + x) is 2 * arctanh(t / 2), whose series is short."""
    t, largest = x / _fma(x, 0.5, 1.0), highest / (1 + highest / 2)
    series = _economized(tuple(0.25 ** (k + 1) / (2 * k + 3) for k in range(18)), 0, largest**2, terms)
    return _fma(t * (z := t * t), _series(z, series), t)


def log1p_of_fraction(x: Register) -> Register:
    """`log1p` from 0 to 1, where it has no exponent to find and no special case."""
    return _log1p_up_to(1, x, FORMATS[x.element].log_terms[1])


def _exponent(x: Register) -> tuple[Register, Register]:
    """(n as a float, n in the bits of an exponent) such that x / 2**n lies from 0.707 to 1.414.

    Where the logarithm of `x` is infinite or NaN, so is the float. `x` must not be denormal or -0.
    """
    form, function = FORMATS[x.element], x.function
    biased = (_bits(x) + int((2 - math.sqrt(2)) * 2**form.mantissa)) >> form.mantissa
    n = (biased | _bits(x.like(form.rounder))).convert("bitcast", x.element) - (form.rounder + form.bias)
    is_high = function.binary("icmp uge", _bits(x), _bits(x.like(math.inf)))  # a negative number is, so it gets NaN
    special = function.select(x > 0, x.like(0), -math.inf) + function.select(is_high, x.like(math.inf), 0)
    return n + special, (biased - form.bias) << form.mantissa


def _logarithm(n: Register, fraction: Register) -> Register:
    """The logarithm of 2**n * (1 + fraction)."""
    return _fma(n, math.log(2), _log1p_up_to(math.sqrt(2) - 1, fraction, FORMATS[n.element].log_terms[0]))


def _scaled_down(x: Register, exponent: Register) -> Register:
    return (_bits(x) - exponent).convert("bitcast", x.element)


def log(x: Register) -> Register:
    form, select = FORMATS[x.element], x.function.select
    denormal = x < 2.0 ** (1 - form.bias)
    x = x * select(denormal, x.like(2.0**form.mantissa), 1) + 0.0
    n, exponent = _exponent(x)
    return _logarithm(n - select(denormal, x.like(form.mantissa), 0), _scaled_down(x, exponent) - 1.0)


def log1p(x: Register) -> Register:
    n, exponent = _exponent(x + 1.0)
    scaled_one = _scaled_down(x.like(4), exponent)  # times 4, so that it is never denormal
    return _logarithm(n, _scaled_down(x, exponent) + _fma(scaled_one, 0.25, -1.0))


def erf(x: Register) -> Register:
    """1 - (1 + u) ** -8. Each squaring works on how far 8 * u exceeds |x|, so that a small x loses no digits."""
    size = _at_most(x.function.intrinsic("fabs", x), 4 if x.element == "float" else 6)  # past it, erf rounds to 1
    first, *rest = (8 * term for term in ERF_SERIES[x.element])
    excess = _series(size, [first - 1, *rest]) * size
    for scale in (1 / 16, 1 / 8, 1 / 4):
        whole = size + excess
        excess = _fma(whole * scale, whole, excess)
    whole = size + excess
    return x.function.intrinsic("copysign", whole / (whole + 1.0), x)


def per_lane(name: str, *args: Register) -> Register:
    """The C library's function, in double precision."""
    function, args = args[0].function, tuple(args[0].function.matched(*args))
    if args[0].element == "float":
        return per_lane(name, *(arg.convert("fpext", "double") for arg in args)).convert("fptrunc", "float")
    results = [function.call(name, [arg.lane(at) for arg in args], "double") for at in range(args[0].lanes)]
    return function.vector(results, len(results))


def _except_at(is_hard: Register, result: Register, name: str, *args: Register) -> Register:
    """`result`, but the C library's function in the lanes that are hard. It is called only if there are any."""
    function, lanes = result.function, is_hard.lanes
    mended, mask = function.variable(result), function.emit(f"i{lanes}", 1, f"bitcast {is_hard} to i{lanes}")
    with function.when(function.emit("i1", 1, f"icmp ne {mask}, 0")):
        mended.set(function.select(is_hard, per_lane(name, *args), result))
    return mended.get()


def power(x: Register, y: Register) -> Register:
    """The exponents of force laws, ±0.5, ±1.5 and ±2.5, take only a square root."""
    function = x.function
    x, y = function.matched(x, y)
    size, select = function.intrinsic("fabs", y), function.select
    base = select(x.equals(-math.inf), math.inf, x + 0.0)  # as in C, neither -inf nor -0 counts as negative
    result = function.intrinsic("sqrt", base) * select(size > 1, base, 1) * select(size > 2, base, 1)
    is_half = size.equals(0.5) | size.equals(1.5) | size.equals(2.5)
    return _except_at(~is_half, select(y < 0, 1.0 / result, result), "pow", x, y)


def _sinusoid(x: Register, name: str, quarter_turns: int) -> Register:
    function, form = x.function, FORMATS[x.element]
    quadrant, r = _reduce(x, HALF_PI, 4, quarter_turns)
    z, series = r * r, [(-1) ** (k // 2) / math.factorial(k) for k in range(2 * form.sine_terms + 1)]
    sine, cosine = _fma(r * z, _series(z, series[3::2]), r), _series(z, series[::2])
    value = function.select((quadrant & 1).equals(0), sine, cosine)
    too_large = function.intrinsic("fabs", x) > 2.0 ** (form.mantissa // 2)
    return _except_at(too_large, function.select((quadrant & 2).equals(0), value, -value), name, x)


def sin(x: Register) -> Register:
    return _sinusoid(x, "sin", 0)


def cos(x: Register) -> Register:
    return _sinusoid(x, "cos", 1)


def tan(x: Register) -> Register:
    return sin(x) / cos(x)


def arctan2(y: Register, x: Register) -> Register:
    """The angle is reflected into the first eighth of the circle, and then taken from 0 or pi / 4."""
    function, select = x.function, x.function.select
    y, x = function.matched(y, x)
    height, width = function.intrinsic("fabs", y), function.intrinsic("fabs", x)
    is_steep = height > width
    slope = select(is_steep, width, height) / select(is_steep, height, width)
    slope = select(height.equals(width), select(width.equals(0), width, 1), slope)  # 0 / 0, and inf / inf
    is_far = slope > (limit := math.tan(math.pi / 8))
    t = select(is_far, (slope - 1.0) / (slope + 1.0), slope)
    taylor = tuple((-1) ** (k + 1) / (2 * k + 3) for k in range(24))
    series = _economized(taylor, 0, limit**2, FORMATS[x.element].arctan_terms)
    angle = _fma(t * (z := t * t), _series(z, series), t) + select(is_far, t.like(math.pi / 4), 0)
    angle = select(is_steep, math.pi / 2 - angle, angle)
    angle = select(function.intrinsic("copysign", x.like(1), x) < 0, math.pi - angle, angle)
    return function.intrinsic("copysign", angle, y)


def arctan(x: Register) -> Register:
    return arctan2(x, x.like(1))


def _other_leg(x: Register) -> Register:
    return x.function.intrinsic("sqrt", (1.0 - x) * (x + 1.0))


def arcsin(x: Register) -> Register:
    return arctan2(x, _other_leg(x))


def arccos(x: Register) -> Register:
    return arctan2(_other_leg(x), x)

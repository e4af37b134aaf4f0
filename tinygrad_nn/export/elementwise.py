"""The ONNX form of each elementwise op, by its name in `ops`. A rule is given operands of one working dtype."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_nn.export.nodes import Tensor

Rule = Callable[..., Tensor]


def _node(kind: str, **attributes: Any) -> Rule:
    return lambda x, *others: x.then(kind, *others, **attributes)


def _in_float32(kind: str) -> Rule:
    """For a node that onnxruntime lacks in float64."""
    return lambda x: x.astype(np.float32).then(kind).astype(x.dtype)


def _for_floats(rule: Rule, otherwise: Rule) -> Rule:
    return lambda x, *others: (rule if x.dtype.kind == "f" else otherwise)(x, *others)


def _logical(kind: str) -> Rule:
    return lambda *xs: _node(kind)(*[x.astype(bool) for x in xs])


def _bitwise(kind: str) -> Rule:
    return lambda x, *others: x.then(kind if x.dtype == bool else f"Bitwise{kind}", *others)


def _never(x: Tensor) -> Tensor:
    return x < x


def _same(x: Tensor, *_: Tensor, **__: Any) -> Tensor:
    return x


def _is_nan(x: Tensor) -> Tensor:
    return ~x.equals(x)


def _is_inf(x: Tensor) -> Tensor:
    return abs(x).equals(np.inf)


def _log1p(x: Tensor) -> Tensor:
    """The quotient undoes the rounding of `1 + x`."""
    log = (rounded := 1 + x).then("Log")
    return rounded.equals(1).choose(x, (x > 1).choose(log, log * (x / (rounded - 1))))


def _expm1(x: Tensor) -> Tensor:
    half = (x * 0.5).then("Tanh")
    return (abs(x) < 0.5).choose(2 * half / (1 - half), x.then("Exp") - 1)


def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    return x.then("Max", y) + _log1p((-x.equals(y).choose(0, abs(x - y))).then("Exp"))


def _hypot(x: Tensor, y: Tensor) -> Tensor:
    large, small = abs(x).then("Max", abs(y)), abs(x).then("Min", abs(y))
    ratio = large.equals(small).choose(1, small / large)
    return large * (1 + ratio * ratio).then("Sqrt")


def _arctan2(y: Tensor, x: Tensor) -> Tensor:
    angle = _in_float32("Atan")(y.equals(0).choose(0, y / x))
    return (x < 0).choose((y < 0).choose(angle - math.pi, angle + math.pi), angle)


def _remainder(x: Tensor, y: Tensor) -> Tensor:
    rest = x.then("Mod", y, fmod=1)
    return (rest.then("Sign") * y < 0).choose(rest + y, rest)


def _floor_divide(x: Tensor, y: Tensor) -> Tensor:
    return ((x - _remainder(x, y)) / y).then("Round")


def _integer_power(x: Tensor, exponent: int) -> Tensor:
    return x * x if exponent == 2 else x.then("Pow", x.like(exponent))


def _round(x: Tensor, decimals: int) -> Tensor:
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    return (x * 10.0**decimals).then("Round") / 10.0**decimals


_NAMESAKES = ["Exp", "Log", "Sqrt", "Tanh", "Sin", "Cos", "Sign", "Add"]
_IN_FLOAT32 = {"tan": "Tan", "sinh": "Sinh", "cosh": "Cosh", "erf": "Erf"}
_IN_FLOAT32 |= {f"arc{name}": f"A{name}" for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]}
_OTHERS = {"subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg", "absolute": "Abs", "power": "Pow"}
_OTHERS |= {"maximum": "Max", "minimum": "Min"}
_COMPARISONS = {"equal": "Equal", "less": "Less", "greater": "Greater"}
_COMPARISONS |= {"less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual"}

RULES: dict[str, Rule] = {
    **{kind.lower(): _node(kind) for kind in _NAMESAKES},
    **{name: _node(kind) for name, kind in _OTHERS.items()},
    **{name: _in_float32(kind) for name, kind in _IN_FLOAT32.items()},
    **{name: _node(kind, dtype=bool) for name, kind in _COMPARISONS.items()},
    "not_equal": lambda x, y: ~x.equals(y),
    "relu": _for_floats(_node("Relu"), lambda x: x.then("Max", x.like(0))),
    "sigmoid": lambda x: 1 / (1 + (-x).then("Exp")),  # onnxruntime's own is inexact for small results
    "log1p": _log1p,
    "expm1": _expm1,
    "exp2": lambda x: x.like(2).then("Pow", x),
    "log2": lambda x: x.then("Log") / math.log(2),
    "log10": lambda x: x.then("Log") / math.log(10),
    "cbrt": lambda x: x.then("Sign") * abs(x).then("Pow", x.like(1 / 3)),
    "logit": lambda x: (x / (1 - x)).then("Log"),
    "xlogy": lambda x, y: x.equals(0).choose(0, x * y.then("Log")),
    "logaddexp": _logaddexp,
    "hypot": _hypot,
    "arctan2": _arctan2,
    "integer_power": _integer_power,
    "fmod": _for_floats(_node("Mod", fmod=1), lambda x, y: x - x / y * y),
    "remainder": _for_floats(_remainder, _node("Mod")),
    "floor_divide": _for_floats(_floor_divide, lambda x, y: (x - x.then("Mod", y)) / y),
    "floor": _for_floats(_node("Floor"), _same),
    "ceil": _for_floats(_node("Ceil"), _same),
    "rint": _for_floats(_node("Round"), _same),
    "trunc": _for_floats(lambda x: x.then("Sign") * abs(x).then("Floor"), _same),
    "round": _round,
    "isnan": _is_nan,
    "isinf": _for_floats(_is_inf, _never),
    "isfinite": _for_floats(lambda x: abs(x) < np.inf, lambda x: ~_never(x)),
    "signbit": _for_floats(lambda x: (x < 0) | (1 / x < 0), lambda x: x < 0),
}

# These take their operands in the dtypes that they have.
UNCAST_RULES: dict[str, Rule] = {
    **{f"logical_{kind.lower()}": _logical(kind) for kind in ["And", "Or", "Xor", "Not"]},
    "invert": _bitwise("Not"),
    "astype": _same,  # every result is cast to its term's dtype
    "conjugate": _same,  # of real numbers, which are all that ONNX computes with
    "real": _same,
    "require": _same,  # an ONNX file can't raise
    "check_labels": _same,
    "refuse_nan": _same,
}

# These take them in the result's dtype.
EXACT_RULES: dict[str, Rule] = {f"bitwise_{kind.lower()}": _bitwise(kind) for kind in ["And", "Or", "Xor"]}

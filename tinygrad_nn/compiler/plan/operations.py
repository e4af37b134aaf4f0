"""The elementwise operations that a plan may contain, and that a back end must therefore provide."""

from __future__ import annotations

from typing import Any

import numpy as np

DTYPES = {np.dtype(code) for code in "?bhiqBHIQfd"}
PARTS: dict[Any, np.dtype[Any]] = {np.dtype("F"): np.dtype("f"), np.dtype("D"): np.dtype("d")}  # of a complex dtype

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
POLYNOMIALS = (
    *("exp", "expm1", "log", "log1p", "log1p_of_fraction", "sinh", "cosh", "tanh", "sigmoid", "erf"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
)
ONE_AT_A_TIME = ("power", "arcsinh", "arccosh", "arctanh", "exp2", "log2", "log10", "cbrt", "hypot", "erfc", "gammaln")

# name -> the kinds of dtype that it takes
KINDS = {
    **dict.fromkeys(("add", "multiply", "maximum", "minimum", "absolute", *COMPARISONS), "biuf"),
    **dict.fromkeys(("subtract", "negative", "sign", "fmod"), "iuf"),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor", "invert"), "biu"),
    **dict.fromkeys(("left_shift", "right_shift", "quotient"), "iu"),
    **dict.fromkeys(("divide", "sqrt", "floor", "ceil", "trunc", "rint", "copysign"), "f"),
    **dict.fromkeys(("isnan", "isinf", "isfinite", *POLYNOMIALS, *ONE_AT_A_TIME), "f"),
}

_COSTS = {
    **dict.fromkeys(POLYNOMIALS, 24),
    **dict.fromkeys(("log", "log1p", "sinh", "cosh"), 36),
    **dict.fromkeys(("erf", "tan", "arcsin", "arccos", "arctan", "arctan2"), 45),
    **{"divide": 8, "sqrt": 10},
}


def cost(name: str, dtype: np.dtype[Any]) -> float:
    """Roughly how many simple vector instructions an operation is worth."""
    if name in _COSTS:
        return _COSTS[name] * (1.5 if dtype.itemsize == 8 else 1)
    return 600 if name in (*ONE_AT_A_TIME, "fmod", "quotient") else 1

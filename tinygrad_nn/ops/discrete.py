"""Elementwise ops that carry no gradient: comparisons, logic, bits and rounding."""

from __future__ import annotations

import numpy as np

from tinygrad_nn.ops.families import Elementwise

_SYMBOLS = {"equal": "=", "not_equal": "≠", "less": "<", "less_equal": "≤", "greater": ">", "greater_equal": "≥"}
_NAMES = """
    logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor invert left_shift right_shift
    isnan isinf isfinite signbit floor ceil trunc rint floor_divide spacing
"""

OPS = [Elementwise(name, getattr(np, name), symbol=_SYMBOLS.get(name)) for name in [*_SYMBOLS, *_NAMES.split()]]
sign = Elementwise("sign", np.sign)
round = Elementwise("round", lambda x, decimals: np.round(x, decimals))
binary_exponent = Elementwise("binary_exponent", lambda x: np.frexp(x)[1])

"""What usually helps when an op makes a NaN or an infinity."""

from __future__ import annotations

from typing import Any

import numpy as np

_OVERFLOW = "The result is too large for {dtype}. Scale the inputs down; in training, lower the learning rate."
_LOG = (
    "A logarithm needs a positive operand. For probabilities, work from logits with nn.log_softmax or "
    "nn.cross_entropy; otherwise keep the operand above zero, as in np.log(np.maximum(x, 1e-12))."
)
_DIVISION = "The divisor is zero. Add a small number to it, or leave those elements out with np.where."
_ROOT = (
    "A root is infinitely steep at 0. For a length use np.linalg.norm, whose gradient there is 0, "
    "or add a small number first: np.sqrt(x + 1e-12)."
)
_TIE = (
    "Where two eigenvalues or singular values coincide, their vectors have no derivative. Use only the values, "
    "or a matrix function from tinygrad_nn.scipy.linalg."
)
_UNIT_RANGE = "Keep the operand strictly between -1 and 1, as in np.clip(x, -1 + 1e-7, 1 - 1e-7)."

_FOR_VALUE = {
    **dict.fromkeys(["log", "log2", "log10"], _LOG),
    **dict.fromkeys(["arcsin", "arccos", "arctanh"], _UNIT_RANGE),
    "slogdet": "The matrix is singular. Add a small number to its diagonal.",
    "log1p": "Keep the operand above -1.",
    "arccosh": "Keep the operand above 1.",
    "sqrt": "The operand is negative. If rounding made it so, use np.sqrt(np.maximum(x, 0)).",
    "exp": "The result is too large for {dtype}. Use nn.softmax, nn.logsumexp, nn.sigmoid or nn.softplus, which "
    "never overflow, or subtract the maximum first.",
}
_FOR_SLOPE = {
    **_FOR_VALUE,
    **dict.fromkeys(["sqrt", "cbrt"], _ROOT),
    "exp": _OVERFLOW,
}
_DIVIDING = ("divide", "reciprocal", "remainder", "fmod", "floor_divide")


def _dtype(node: Any) -> Any:
    return node.value.dtype[-1] if node.op.has_several else node.value.dtype


def remedy_for_value(node: Any, operands: list[Any], result: float) -> str:
    name = node.op.name
    if (name in _DIVIDING and operands[-1] == 0) or (name.endswith("power") and operands[0] == 0):
        return _DIVISION
    if name.endswith("power") and np.isnan(result):
        return "A negative number has no fractional power. Use np.abs(x) ** p, or np.cbrt for a cube root."
    fallback = "Keep the operands inside the op's domain." if np.isnan(result) else _OVERFLOW
    return _FOR_VALUE.get(name, fallback).format(dtype=_dtype(node))


def remedy_for_slope(node: Any, operands: list[Any]) -> str:
    if node.op.name == "off_the_tip":
        return "This is a second derivative through abs or a norm at 0. Write the function in terms of x**2."
    if node.op.name in ("eigh", "eig", "svd"):
        return _TIE
    if node.op.name.endswith("power") and operands and operands[0].real <= 0:
        return _ROOT if operands[0] == 0 else "A power of a negative base has no slope in its exponent. Use np.abs(x)."
    fallback = (
        "Keep the operands away from this point, or scale them so that the gradient fits {dtype}. "
        "If the op is your own, try its rule with tn.gradcheck."
    )
    return _FOR_SLOPE.get(node.op.name, fallback).format(dtype=_dtype(node))

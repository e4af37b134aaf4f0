"""Second derivatives through the tip of a cone: `abs`, `hypot` and the Euclidean norm at 0.

At the tip the slope is taken as 0. That is right for the gradient of `abs(x) ** 2`, but differentiating that gradient
again would give 0 in the place of 2. So a backward pass that is itself recorded looks at the gradient `g` that reaches
the cone's result `y`:

- If `g` is a constant, the function has a plain kink, and the convention stands.
- If `g` is some `k * y`, the contribution is `k * x`, which is smooth.
- Otherwise the second derivative is unknown, and comes out as NaN.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.ops.chain import OwnChainRule, chained
from tinygrad_nn.ops.complex_parts import as_complex
from tinygrad_nn.ops.families import Reduction, linear
from tinygrad_nn.ops.op import Array, Elementwise, Params, as_tuple, needs_gradient

DEEPEST_FACTOR = 8  # how many ops back from a gradient its factor `y` is looked for


@linear(lambda x, is_tip: np.where(is_tip & (x != 0), np.nan, np.zeros_like(x))[()], symbol="tip")
def off_the_tip(g: Array, y: Array, x: Array, is_tip: Array) -> Any:
    """Zero, with a derivative that is NaN for any change that moves `x` off a tip."""
    return off_the_tip(g, is_tip), None


class Cone(OwnChainRule):
    """The length of its operands, taken as one vector."""

    def pull(self, g: Array, y: Array, operands: Sequence[Array], params: Params) -> tuple[Array | None, Any]:
        upstream, slopes = super().pull(g, y, operands, params)
        if not (needs_gradient(g) and needs_gradient(y)):
            return upstream, slopes
        is_tip, factor = self.at_operands(y == 0, operands, params), factor_in(g, y)

        def at_tip(x: Array) -> Array:
            if factor is None:
                return off_the_tip(np.where(is_tip, x, 0), is_tip)
            return np.where(is_tip, self.at_operands(np.broadcast_to(factor, y.shape), operands, params) * x, 0)

        pairs = zip(as_tuple(slopes), operands, strict=True)
        return None, tuple(lambda slope=slope, x=x: chained(upstream, slope) + at_tip(x) for slope, x in pairs)

    def forward_slope(self, slope: Array, y: Array, x: Array, params: Params) -> Array:
        """`slope` for forward mode, which can't see what becomes of `y`. At a tip its own derivative is NaN."""
        if not needs_gradient(x):
            return slope
        return slope + 0 * np.sqrt(np.where(self.at_operands(y == 0, [x], params), x, 0))


class ElementwiseCone(Cone, Elementwise):
    pass


class ReducingCone(Cone, Reduction):
    def at_operands(self, array: Array, operands: Sequence[Array], params: Params) -> Array:
        return self.spread(array, operands[0].shape, params["axis"])


def direction(x: Array, length: Array) -> Array:
    """`x / length`, or 0 at the tip."""
    length = np.where(length == 0, np.inf, length)
    if x.dtype.kind == "c":  # NumPy's complex division overflows if the length is subnormal
        return as_complex(x.real / length, x.imag / length)
    return x / length


def factor_in(g: Array, y: Array, depth: int = DEEPEST_FACTOR) -> Array | None:
    """`k`, if the ops that made `g` show it to be `k * y` plus a constant."""
    if not needs_gradient(g):
        return None
    op, operands, params = g._origin()
    if _is_recomputation(op, operands, params, y):
        return y.dtype.type(1)
    if any(g._is(x) for x in y._origin()[1]):  # as in x * abs(x), whose first derivative has a plain kink
        return y.dtype.type(0)
    if not depth or op is None or not op.is_built_in:
        return None

    def factor_of(position: int) -> Array | None:
        return factor_in(operands[position], y, depth - 1)

    if op.name in ("add", "subtract", "where"):
        settings, terms = operands[:-2], operands[-2:]
        factors = [factor_of(i - 2) if needs_gradient(term) else y.dtype.type(0) for i, term in enumerate(terms)]
        return None if any(k is None for k in factors) else op(*settings, *factors)
    if op.name == "integer_power" and params["exponent"] > 0 and (k := factor_of(0)) is not None:
        return k * operands[0] ** (params["exponent"] - 1)
    if op.name == "power" and (k := factor_of(0)) is not None:
        base, lower = operands[0], operands[1] - 1
        is_smooth = (lower == 0) | (lower >= 1)  # between the two, it is 0 at the tip but infinitely steep
        return np.where(is_smooth, k * base ** np.where(is_smooth, lower, 1), 0)
    for position in {"multiply": (1, 0), "divide": (0,), "negative": (0,), "astype": (0,)}.get(op.name, ()):
        if (k := factor_of(position)) is not None:
            return op(*operands[:position], k, *operands[position + 1 :], **params)
    return None


def _is_recomputation(op: Any, operands: Sequence[Array], params: Params, y: Array) -> bool:
    """Whether this op of these operands is what made `y`. In `abs(x) * abs(x)` it is done twice."""
    own_op, own_operands, own_params = y._origin()
    return op is own_op and params == own_params and all(map(lambda a, b: a._is(b), operands, own_operands))

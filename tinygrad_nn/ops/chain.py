"""The chain rule for ops whose slope is a quotient.

The slope of `1 / b` at 1e26 is too small for float32, yet its product with a gradient of 1e26 is not. So such a rule
gives its slope as a `Ratio`, and the division comes last.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.ops.op import Array, Elementwise, Op, Params, Pulled, as_tuple, conj, forced


class Ratio:
    """The slope `top / bottom`. Like any entry of a rule, `top` may be a function that is called only if needed."""

    __slots__ = ("bottom", "top")

    def __init__(self, top: Any, bottom: Any) -> None:
        self.top, self.bottom = top, bottom

    def __call__(self) -> Array:
        return forced(self.top) / forced(self.bottom)


def chained(g: Array, slope: Any) -> Array:
    """What the gradient `g` of a result contributes to an operand."""
    if type(slope) is Ratio:
        return chained(g, slope.top) / conj(forced(slope.bottom))
    return g if type(slope) is int and slope == 1 else g * conj(forced(slope))


class OwnChainRule(Op):
    """For an op with slopes whose `pull` may give finished contributions, and must then apply the marks itself."""

    def pull_kept(self, g: Array, y: Array, operands: Sequence[Array], params: Params, kept: Array) -> Pulled:
        upstream, entries = self.pull(g, y, operands, params)
        if upstream is not None:
            return upstream, entries, None
        kept = self.at_operands(kept, operands, params)
        entries = tuple(lambda entry=entry: np.where(kept, forced(entry), 0) for entry in entries)
        return None, entries, [kept] * len(operands)

    def at_operands(self, array: Array, operands: Sequence[Array], params: Params) -> Array:
        """An array of the result's shape, so that it broadcasts against the operands."""
        return array


class Dividing(OwnChainRule, Elementwise):
    """An elementwise op whose rule may give a `Ratio` for its first slope, and then for any other."""

    def pull(self, g: Array, y: Array, operands: Sequence[Array], params: Params) -> tuple[Array | None, Any]:
        slopes = as_tuple(self.rule(y, *operands, **params))  # type: ignore[misc]
        if type(slopes[0]) is not Ratio:
            return g, slopes
        return None, tuple([lambda slope=slope: chained(g, slope) for slope in slopes])


dividing = Dividing.declare

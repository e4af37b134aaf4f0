"""Complex ops, written as real ones on the two parts, so that they fuse like any others.

The node of a complex array is a real array with one more axis, of length 2, as it lies in NumPy's memory.
It is stored only where something needs it whole, such as an FFT.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.program import Term
from tinygrad_nn.compiler.plan.formulas import Real
from tinygrad_nn.compiler.plan.graph import Graph, Node, Write
from tinygrad_nn.compiler.plan.indexing import Shape, identity, row
from tinygrad_nn.compiler.plan.operations import PARTS

# Ops that treat the two parts alike, and which of their operands are data rather than positions or conditions.
_LINEAR = {
    **dict.fromkeys(("add", "subtract", "negative", "sum", "concatenate", "put_slice"), slice(None)),
    **dict.fromkeys(("reshape", "transpose", "broadcast_to", "slice", "embed", "gather", "scatter_add"), slice(1)),
    **dict.fromkeys(("windows", "sliding_view", "overlap_add", "diagonal"), slice(1)),
    **dict.fromkeys(("copy", "detach", "require", "refuse_nan"), slice(1)),
    **dict.fromkeys(("put", "assign"), slice(2)),
    "where": slice(1, None),
}
_BILINEAR = ("matmul", "contract")
HIGHEST_POWER = 8


def as_stored(term: Term) -> tuple[Shape, np.dtype[Any]]:
    """The shape and dtype of a term's node."""
    if term.has_several:
        return (), np.dtype(bool)
    return ((*term.shape, 2), PARTS[term.dtype]) if term.dtype in PARTS else (term.shape, term.dtype)


Pair = tuple[Any, Any]  # the real and the imaginary part


def _multiply(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _divide(a: Pair, b: Pair) -> Pair:
    """Smith's method, as in NumPy: dividing by the larger part first avoids overflow."""
    is_wide = abs(b[0]).map("greater_equal", abs(b[1]))
    large, small = is_wide.choose(*b), is_wide.choose(b[1], b[0])
    first, second = is_wide.choose(*a), is_wide.choose(a[1], a[0])
    is_zero = large.equals(0) & small.equals(0)
    ratio = small / large
    scale = large + small * ratio
    real, imaginary = first + second * ratio, is_wide.choose(second - first * ratio, first * ratio - second)
    scale = is_zero.choose(abs(large), scale)
    return is_zero.choose(a[0], real) / scale, is_zero.choose(a[1], imaginary) / scale


def _absolute(z: Pair) -> Real:
    x, y = abs(z[0]), abs(z[1])
    large, ratio = x.map("maximum", y), x.map("minimum", y) / x.map("maximum", y)
    length = large.equals(0).choose(large, large * (ratio * ratio + 1).map("sqrt"))
    return (x.map("isinf") | y.map("isinf")).choose(np.inf, length)


def _exp(z: Pair) -> Pair:
    root = (z[0] * 0.5).map("exp")  # applied twice, so that a finite result does not overflow on the way
    angle = z[0].equals(-np.inf).choose(0, z[1])
    real, imaginary = root * angle.map("cos") * root, root * angle.map("sin") * root
    real = (z[0].equals(np.inf) & real.map("isnan")).choose(z[0], real)
    return real, z[1].equals(0).choose(z[1], imaginary)


def _power(z: Pair, exponent: int) -> Pair | None:
    return reduce(_multiply, [z] * exponent) if 0 < exponent <= HIGHEST_POWER else None


_FORMULAS: dict[str, Callable[..., Any]] = {
    "multiply": _multiply,
    "divide": _divide,
    "absolute": _absolute,
    "exp": _exp,
    "integer_power": _power,
    "square": lambda z: _multiply(z, z),
    "conjugate": lambda z: (z[0], -z[1]),
    "real": lambda z: z[0],
    "imag": lambda z: z[1],
    "angle": lambda z: z[1].map("arctan2", z[0]),
    "as_complex": lambda real, imaginary: (real[0], imaginary[0]),
    "equal": lambda a, b: a[0].equals(b[0]) & a[1].equals(b[1]),
    "not_equal": lambda a, b: a[0].map("not_equal", b[0]) | a[1].map("not_equal", b[1]),
    "isnan": lambda z: z[0].map("isnan") | z[1].map("isnan"),
    "isinf": lambda z: z[0].map("isinf") | z[1].map("isinf"),
    "isfinite": lambda z: z[0].map("isfinite") & z[1].map("isfinite"),
}


class Complexes:
    """Gives the nodes of terms that take or give complex numbers. `real_rule` gives those of real terms."""

    def __init__(self, graph: Graph, real_rule: Callable[[Term, Sequence[Node]], Node | None]) -> None:
        self.graph, self.real_rule = graph, real_rule

    def apply(self, name: str, term: Term, args: Sequence[Node]) -> Node | None:
        """The node for `term`, or None if it has to run in NumPy."""
        if any(0 in x.shape for x in (term, *term.args)):
            return None
        if name in _LINEAR:
            return self._linear(term, args, range(len(args))[_LINEAR[name]])
        dtype = PARTS[np.result_type(np.complex64, *(x.dtype for x in (term, *term.args) if x.dtype in PARTS))]
        pairs = [self._parts(x, node, dtype) for x, node in zip(term.args, args, strict=True)]
        if name == "astype":
            (real, imaginary), cast = pairs[0], self.graph.cast
            if term.dtype.kind == "b":
                return self.graph.map("bitwise_or", cast(real, bool), cast(imaginary, bool))
            return self._joined(term, real, imaginary) if term.dtype in PARTS else cast(real, term.dtype)
        if name in _BILINEAR:
            return self._bilinear(term, *pairs)
        if name not in _FORMULAS:
            return None
        result = _FORMULAS[name](*[tuple(Real(self.graph, x) for x in pair) for pair in pairs], **term.params)
        return self._joined(term, *[x.node for x in result]) if isinstance(result, tuple) else result and result.node

    def _linear(self, term: Term, args: Sequence[Node], data: range) -> Node | None:
        if term.dtype not in PARTS or any(x.dtype in PARTS for at, x in enumerate(term.args) if at not in data):
            return None
        real, results = replace(term, dtype=PARTS[term.dtype]), []
        pairs = {at: self._parts(term.args[at], args[at], real.dtype) for at in data}
        for side in range(2):
            if not (
                result := self.real_rule(real, [pairs[at][side] if at in data else x for at, x in enumerate(args)])
            ):
                return None
            results.append(result)
        return self._joined(term, *results)

    def _bilinear(self, term: Term, a: Sequence[Node], b: Sequence[Node]) -> Node:
        """A product, as four real ones. Those of a real operand's imaginary part are left out."""
        real, graph = replace(term, dtype=PARTS[term.dtype]), self.graph

        def product(i: int, j: int) -> Real:
            is_zero = any(side and x.dtype not in PARTS for side, x in zip((i, j), term.args, strict=True))
            node: Any = graph.number(0, real.dtype, term.shape) if is_zero else self.real_rule(real, [a[i], b[j]])
            return Real(graph, node)

        return self._joined(term, (product(0, 0) - product(1, 1)).node, (product(0, 1) + product(1, 0)).node)

    def _parts(self, term: Term, node: Node, dtype: np.dtype[Any]) -> Sequence[Node]:
        graph, rank = self.graph, len(term.shape)
        if term.dtype not in PARTS:
            return graph.cast(node, dtype), graph.number(0, dtype, term.shape)
        sides = [_side(rank, side) for side in range(2)]
        if node.kind == "assemble" and [write.index for write in node.detail] == sides:
            return [graph.cast(write.value, dtype) for write in node.detail]
        return [graph.cast(graph.view(node, term.shape, side), dtype) for side in sides]

    def _joined(self, term: Term, *parts: Node) -> Node:
        shape, dtype = as_stored(term)
        values = [self.graph.broadcast(self.graph.cast(part, dtype), term.shape) for part in parts]
        return self.graph.assemble(shape, [Write(x, _side(len(term.shape), side)) for side, x in enumerate(values)])


def _side(rank: int, side: int) -> tuple[tuple[int, ...], ...]:
    """The index of the real (0) or the imaginary (1) part."""
    return (*identity(rank), row(rank, {}, side))

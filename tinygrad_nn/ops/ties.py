"""Second derivatives at a tie of `maximum`, `minimum`, `max` or `min`.

A tie splits the gradient evenly, which is the mean of the gradients on its two sides. The Hessian should be such a mean
too, but holding the split fixed loses a term. With `d = a - b`, `maximum(a, b)` is `(a + b + abs(d)) / 2`, so its
gradient `g` meets `sign(d)`. If `g` itself has a part `bend * abs(d)`, their product is the smooth `bend * d`.

So a backward pass that is itself recorded follows `g` back through elementwise ops to find its bend. Where other ops
leave the bend in doubt, the split stays fixed: that is exact for the shift in a softmax, and the convention at a kink.
But if `g` is 0 and a polynomial in the result, as for `m @ m`, a term is surely lost, and the second derivative is NaN.
A hinge against a constant and a pooling are spared that, since a network's Hessian must stay finite.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tinygrad_nn.ops.chain import chained
from tinygrad_nn.ops.cones import off_the_tip
from tinygrad_nn.ops.families import Reduction
from tinygrad_nn.ops.op import Array, Elementwise, Op, Operand, Params, Pulled, as_tuple, forced, needs_gradient

DEEPEST_BEND, DEEPEST_SOURCE = 10, 4  # how many ops back from a gradient, and from an operand of a tie, are looked at
_MADE_OF_TIES = ("clip", "fmax", "fmin")  # composites, which `jit` records as one node
_POLYNOMIAL = ("add", "subtract", "multiply", "divide", "negative", "integer_power", "astype", "sum")

Bend = tuple[Array | None, Array | None]  # and a mask of where it is in doubt. None is 0, and nowhere


class Extreme(Op):
    """Picks the largest or the smallest of its operands' elements."""

    def tie(self, y: Array, operands: Sequence[Array], params: Params) -> _Tie:
        raise NotImplementedError

    def has_ties(self, arrays: Sequence[Array], params: Params) -> bool:
        raise NotImplementedError

    def pull(self, g: Array, y: Array, operands: Sequence[Array], params: Params) -> tuple[Array | None, Any]:
        return self.pull_kept(g, y, operands, params, None)[:2]

    def pull_kept(self, g: Array, y: Array, operands: Sequence[Array], params: Params, kept: Array) -> Pulled:
        upstream, shares = super().pull(g, y, operands, params)
        if not (needs_gradient(g) and needs_gradient(y)) or y.dtype.kind != "f":
            return upstream, shares, None
        arrays = [x._final_numbers() if isinstance(x, Operand) else x for x in operands]
        if all(x is not None for x in arrays) and not self.has_ties(arrays, params):
            return upstream, shares, None
        tie = self.tie(y, operands, params)
        if not (terms := tie.lost_terms(g)):
            return upstream, shares, None
        shares = [forced(share) for share in as_tuple(shares)]
        used = [share != 0 if kept is None else (share != 0) & tie.spread(kept) for share in shares]
        parts = zip(shares, terms, used, strict=True)
        return None, tuple(np.where(mask, chained(upstream, share) + term, 0) for share, term, mask in parts), used


class ElementwiseExtreme(Extreme, Elementwise):
    def tie(self, y: Array, operands: Sequence[Array], params: Params) -> _Tie:
        return _TieOfTwo(y, operands, params)

    def has_ties(self, arrays: Sequence[Array], params: Params) -> bool:
        return bool(np.equal(*arrays).any())

    def forward_slope(self, slope: Array, y: Array, operands: Sequence[Array], params: Params) -> Array:
        """`slope` for forward mode, which can't see what becomes of `y`. At a tie its own derivative is NaN."""
        if not needs_gradient(y) or y.dtype.kind != "f" or (tie := self.tie(y, operands, params)).is_in_networks:
            return slope
        is_tied, gap = tie.parting()
        return slope + np.where(is_tied, 0 * np.sqrt(gap), 0)


class ReducingExtreme(Extreme, Reduction):
    def tie(self, y: Array, operands: Sequence[Array], params: Params) -> _Tie:
        return _TieAlongAxes(y, operands, params)

    def has_ties(self, arrays: Sequence[Array], params: Params) -> bool:
        return bool((self.rule(None, arrays[0], params["axis"]) % 1).any())  # type: ignore[misc]


class _Tie:
    """One use of such an op, and the search for the bend of its gradient."""

    is_in_networks: bool

    def __init__(self, y: Array, operands: Sequence[Array], params: Params) -> None:
        self.y, self.operands, self.params = y, operands, params
        self.sources = [_source(x)[0] for x in operands if needs_gradient(x)]
        self.is_contested: Array = False  # where another op breaks the same tie in a way that is not followed
        self._bends: dict[Any, Bend] = {}
        self._origins: dict[Any, Any] = {}
        self._feels: dict[Any, bool] = {}

    def parting(self) -> tuple[Array, Array]:
        """Where the tie is, and zeros whose derivative there says how fast it parts."""
        raise NotImplementedError

    def shared_out(self, bend: Array | None, is_lost: Array | None) -> list[Array]:
        """The terms for the operands. Each is 0, and matters only for its derivative."""
        raise NotImplementedError

    def shares_tie(self, x: Array) -> bool:
        raise NotImplementedError

    def own_bend(self, x: Array) -> Bend:
        """The bend of an `x` that shares the tie."""
        raise NotImplementedError

    def spread(self, array: Array) -> Array:
        """An array of the result's shape, so that it broadcasts against the operands."""
        return array

    def lost_terms(self, g: Array) -> list[Array]:
        """What holding the split fixed leaves out of each operand's gradient, if anything."""
        bend, doubt = self.bend(g) if self._feels_tie(g, DEEPEST_BEND) else (None, np.True_)
        if bend is not None:
            doubt = ~np.isfinite(bend) if doubt is None else doubt | ~np.isfinite(bend)
            bend = np.where(doubt, 0, bend)
        is_lost = None if self.is_contested is False else self.is_contested
        if doubt is not None and not self.is_in_networks and self._is_polynomial(g, DEEPEST_BEND, set()):
            is_lost = _either(is_lost, doubt & (g == 0))
        return [] if bend is None and is_lost is None else self.shared_out(bend, is_lost)

    def _feels_tie(self, x: Array, depth: int) -> bool:
        """Whether elementwise ops lead from the tie to `x`. Unlike `bend`, this computes nothing."""
        if (key := x.node) not in self._feels:
            op, operands, params = x._origin()
            x = op.kernel(*operands, **params) if op is not None and op.name in _MADE_OF_TIES else x
            self._origins[key] = x, (is_open := depth > 0 and _is_elementwise(x))
            inner = [self._feels_tie(each, depth - 1) for each in x._origin()[1] if is_open and needs_gradient(each)]
            self._feels[key] = self.shares_tie(x) or any(inner)
        return self._feels[key]

    def _is_polynomial(self, x: Array, depth: int, seen: set[Any]) -> bool:
        """Whether sums, products and selections lead from the tie to `x`."""
        if not needs_gradient(x) or x.node in seen or not depth:
            return False
        seen.add(x.node)
        op, operands, _ = x._origin()
        if op is None or self.shares_tie(x):
            return op is not None
        passes = op.name in _POLYNOMIAL or op.selects or op.family in ("reshaping", "contraction")
        return passes and any(self._is_polynomial(each, depth - 1, seen) for each in operands)

    def _is_opaque(self, origin: tuple[Array, bool]) -> bool:
        """Whether it may depend on the tie, by ops that are not followed."""
        x, is_open = origin
        if is_open or x._origin()[0] is None or any(_is_same(x, source) for source in self.sources):
            return False
        return any(x.node.order > source.node.order for source in self.sources)

    def bend(self, x: Array) -> Bend:
        if not needs_gradient(x) or (key := x.node) not in self._origins:
            return None, None
        if key not in self._bends:
            x, is_open = origin = self._origins[key]
            if self.shares_tie(x):
                self._bends[key] = self.own_bend(x)
            elif is_open:
                bend, doubt = self.through(x)
                op, operands, _ = x._origin()
                self._bends[key] = bend, _either(doubt, np.equal(*operands) if isinstance(op, Extreme) else None)
            else:
                self._bends[key] = None, np.True_ if self._is_opaque(origin) else None
        return self._bends[key]

    def through(self, x: Array) -> Bend:
        """The chain rule, for the bend of an elementwise op from those of its operands."""
        total = doubts = slopes = None
        for position, operand in enumerate(x._origin()[1]):
            bend, doubt = self.bend(operand)
            if bend is None and doubt is None:
                continue
            slopes = slopes or _slopes(x)
            if (slope := forced(slopes[position])) is None:
                continue
            if bend is not None:
                total = bend * slope if total is None else total + bend * slope
            doubts = _either(doubts, None if doubt is None else doubt & (slope != 0))
        return total, doubts


class _TieOfTwo(_Tie):
    @property
    def is_in_networks(self) -> bool:  # type: ignore[override]
        return len(self.sources) < 2

    def parting(self) -> tuple[Array, Array]:
        a, b = self.operands
        is_tied = (a == b) & np.isfinite(a)
        return is_tied, np.where(is_tied, a, 0) - np.where(is_tied, b, 0)

    def shared_out(self, bend: Array | None, is_lost: Array | None) -> list[Array]:
        is_tied, gap = self.parting()
        term = 0 if bend is None else _half(self.y) * bend * gap
        if is_lost is not None:
            term = term + _nan_if_moved(gap, is_tied & is_lost)
        term = np.where(is_tied, term, 0)
        return [term, -term]

    def shares_tie(self, x: Array) -> bool:
        op, operands, _ = x._origin()
        if not isinstance(op, ElementwiseExtreme):
            return False
        sources = [_source(each)[0] for each in operands if needs_gradient(each)]
        return all(any(_is_same(source, own) for own in self.sources) for source in sources)

    def own_bend(self, x: Array) -> Bend:
        (a, b), (bend, doubt) = x._origin()[1], self.through(x)
        ratio: Array = x.dtype.type(1)  # of its gap to ours
        if not x._is(self.y):
            ours, its = self._gap_slopes(self.operands), self._gap_slopes([a, b])
            size = ours[0] ** 2 + ours[1] ** 2
            ratio = abs(ours[0] * its[0] + ours[1] * its[1]) / np.where(size == 0, 1, size)
            doubt = _either(doubt, (a == b) & (ours[0] * its[1] != ours[1] * its[0]))
        if bend is not None:  # a tie within a tie
            doubt = _either(doubt, (a == b) & (bend != 0))
        return np.where(a == b, _half(x) * ratio, 0 if bend is None else bend), doubt

    def _gap_slopes(self, operands: Sequence[Array]) -> list[Array]:
        """The slopes of `a - b` in our first source and in our second."""
        slopes = [self.y.dtype.type(0)] * 2
        for sign, operand in zip((1, -1), operands, strict=True):
            if needs_gradient(operand):
                source, steps = _source(operand)
                slope = self.y.dtype.type(sign)
                for step, position in steps:
                    slope = slope * forced(_slopes(step)[position])
                at = 0 if _is_same(source, self.sources[0]) else 1
                slopes[at] = slopes[at] + slope
        return slopes


class _TieAlongAxes(_Tie):
    @property
    def is_in_networks(self) -> bool:  # type: ignore[override]
        return getattr(self.operands[0]._origin()[0], "name", None) == "windows"

    def spread(self, array: Array) -> Array:
        return Reduction.spread(np.broadcast_to(array, self.y.shape), self.operands[0].shape, self.params["axis"])

    @cached_property
    def _shares(self) -> Array:
        return self.y._origin()[0].rule(self.y, self.operands[0], self.params["axis"])

    def parting(self) -> tuple[Array, Array]:
        is_tied = (self._shares > 0) & (self._shares < 1) & np.isfinite(x := self.operands[0])
        gap: Array = np.where(is_tied, x, 0) - np.where(is_tied, self.spread(self.y), 0)
        return is_tied, gap - gap.detach()  # a recomputed operand may have rounded otherwise

    def shared_out(self, bend: Array | None, is_lost: Array | None) -> list[Array]:
        (is_tied, gap), shares, axis = self.parting(), self._shares, self.params["axis"]
        term = 0 if bend is None else self.spread(bend) * shares * gap
        if is_lost is not None:  # as only differences count, elements that move together stay tied
            lost = _nan_if_moved(gap, is_tied & self.spread(is_lost))
            term = term + lost - (shares * lost).sum(axis, keepdims=True)
        return [np.where(is_tied, term, 0)]

    def shares_tie(self, x: Array) -> bool:
        op, operands, _ = x._origin()
        return isinstance(op, ReducingExtreme) and _is_same(operands[0], self.operands[0])

    def own_bend(self, x: Array) -> Bend:
        if _is_same(x, self.y):
            return x.dtype.type(1), None
        if x.shape == self.y.shape and x._origin()[0] is not self.y._origin()[0]:
            self.is_contested = x == self.y
        return None, np.True_


def _nan_if_moved(gap: Array, mask: Array) -> Array:
    return off_the_tip(np.where(mask, gap, 0), mask)


def _half(y: Array) -> float:
    """The factor of `abs(a - b)` in the op that made `y`."""
    return 0.5 if y._origin()[0].name == "maximum" else -0.5


def _either(one: Array | None, other: Array | None) -> Array | None:
    return other if one is None else one if other is None else one | other


def _is_elementwise(x: Array) -> bool:
    op, operands, _ = x._origin()
    is_real = all(each.dtype.kind != "c" for each in (x, *operands))
    return isinstance(op, Elementwise) and op.is_built_in and is_real


def _slopes(x: Array) -> tuple[Any, ...]:
    op, operands, params = x._origin()
    return as_tuple(op.rule(x, *operands, **params))


def _source(x: Array) -> tuple[Array, list[tuple[Array, int]]]:
    """The array of which `x` is an elementwise function, and each step with the position of its moving operand."""
    steps: list[tuple[Array, int]] = []
    while len(steps) < DEEPEST_SOURCE and _is_elementwise(x):
        op, operands, _ = x._origin()
        moving = [position for position, operand in enumerate(operands) if needs_gradient(operand)]
        if len(moving) != 1 or op.name == "assign":
            break
        steps.append((x, moving[0]))
        x = operands[moving[0]]
    return x, steps


def _is_same(a: Array, b: Array, depth: int = DEEPEST_SOURCE) -> bool:
    """Whether both are the same ops of the same Values, as `x[0]` is each time that it is written."""
    if a._is(b):
        return True
    (op, operands, params), (other_op, others, other_params) = a._origin(), b._origin()
    if not depth or op is None or op is not other_op or not op.is_built_in or len(operands) != len(others):
        return False
    return all(_is_same(*pair, depth - 1) for pair in zip(operands, others, strict=True)) and params == other_params

"""The gradient of a scan is a scan that runs the other way, whose body is the engine's backward pass through a turn.

The forward loop stacks *residuals*, the values of each turn that the backward pass reads. What is cheap to compute
again is left out of them, where that saves memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.ir.evaluate import evaluator
from tinygrad_nn.compiler.ir.looping import Body
from tinygrad_nn.compiler.ir.program import Term, in_order
from tinygrad_nn.compiler.ir.tracing import term_of
from tinygrad_nn.compiler.loops import deriving
from tinygrad_nn.compiler.loops.deriving import blank, once_for_each_body, stand_in
from tinygrad_nn.compiler.plan.operations import KINDS, cost
from tinygrad_nn.engine import Value, history
from tinygrad_nn.engine.backward import needs_gradient, pull_back
from tinygrad_nn.engine.marks import Marks
from tinygrad_nn.engine.mode import recording
from tinygrad_nn.ops import Array, Op
from tinygrad_nn.transforms.boundary import as_value

MOST_SUMMANDS = 32
_BOOL = np.dtype(bool)
_CHEAP = {name for name in KINDS if cost(name, _BOOL) <= 10}
_CHEAP |= {"where", "astype", "detach", "assign", "relu", "integer_power", "conjugate", "real", "imag", "as_complex"}


def _is_inexact(term: Term) -> bool:
    return term.dtype.kind in "fc"


def _filled(like: Term, number: Any, dtype: Any = None) -> Term:
    return term_of(np.broadcast_to(np.array(number, dtype or like.dtype), like.shape)[()])


class _Pullback:
    """One turn and its backward pass as terms: `seeds` at some `outputs` lead to `gradients` at the `inputs`.

    With marks, the seeds at the positions `masked` have `masks`, and `kept` says which elements of each input count.
    If the pass will itself be differentiated, `moving` has the positions whose seeds will vary then. The rules at a
    cone's tip and at a tie need to know both.
    """

    def __init__(
        self, body: Body, seeded: Iterable[int], masked: Sequence[int] | None, moving: Collection[int] | None = None
    ) -> None:
        self.inputs = list(map(blank, body.inputs))
        self.seeds = {at: blank(body.outputs[at]) for at in seeded}
        self.masks = {at: Term(body.outputs[at].shape, _BOOL) for at in masked or ()}
        wanted = [*map(_is_inexact, body.inputs[: body.carries]), *body.wanted[body.carries :]]
        with deriving.tracing() as tracer:
            inputs = [stand_in(*pair).copy().node for pair in zip(self.inputs, wanted, strict=True)]  # to collect marks
            outputs = list(map(as_value, evaluator(body, on_values=True)(*map(Value.of, inputs))))
            self.checks = tracer.checks.copy()
            ends = {at: outputs[at].copy().node for at in self.seeds if outputs[at].requires_grad}
            seeds = {end: stand_in(self.seeds[at], at in (moving or ())) for at, end in ends.items()}
            marks = Marks(Value.of, {end: stand_in(self.masks[at]) for at, end in ends.items() if at in self.masks})
            with recording(moving is not None):
                found = pull_back(history(seeds, needs_gradient), seeds, Value.of, None if masked is None else marks)
        self.outputs = list(map(term_of, outputs))
        self.moving = {at for at in range(body.carries) if getattr(found.get(inputs[at]), "requires_grad", False)}
        self.gradients = [None if found.get(node) is None else term_of(found[node]) for node in inputs]
        self.kept = [
            _filled(term, gradient is not None, _BOOL) if marks.kept.get(node) is None else term_of(marks.kept[node])
            for term, node, gradient in zip(self.inputs, inputs, self.gradients, strict=True)
        ]


@once_for_each_body
def saving(body: Body, wanted: tuple[bool, ...]) -> Body:
    """`body` with further outputs: the residuals for the gradients of the operands that are `wanted`."""
    body = replace(body, wanted=wanted)
    pullback = _Pullback(body, [at for at, term in enumerate(body.outputs) if _is_inexact(term)], None)
    inputs, outputs, gradients = pullback.inputs, pullback.outputs, list(filter(None, pullback.gradients))
    terms, first_constant = in_order(gradients), body.carries + body.sequences
    backward, varying = (
        deriving.dependents(pullback.seeds.values(), terms),
        deriving.varying(inputs[:first_constant], terms),
    )
    reads = [arg for term in terms if term in backward for arg in term.args if arg not in backward]
    at_hand = {*inputs[body.carries :], *outputs[body.carries :]}

    def residuals(is_recomputed: Callable[[Term], bool]) -> list[Term]:
        needed = set(reads)
        for term in reversed(terms):
            if term in needed and term not in at_hand and (term.has_several or (term.op and is_recomputed(term))):
                needed.update(term.args)
                needed.remove(term)
        return [term for term in terms if term in needed and term in varying and term not in at_hand]

    if body.is_checkpointed:
        saved = residuals(lambda term: term.op.is_built_in)  # type: ignore[union-attr]
    else:
        saved = min(residuals(_is_cheap), residuals(_is_view), key=_bytes)
    # Whatever else a higher derivative needs follows from the carries.
    saved += [term for term in inputs[: body.carries] if term not in at_hand]
    return replace(body, inputs=inputs, outputs=[*outputs, *dict.fromkeys(saved)], checks=pullback.checks)


def _is_view(term: Any) -> bool:
    return term.op.is_view


def _is_cheap(term: Any) -> bool:
    return term.op.is_built_in and (term.op.family == "reshaping" or term.op.name in _CHEAP)


def _bytes(terms: Iterable[Term]) -> int:
    return sum(math.prod(term.shape) * term.dtype.itemsize for term in terms)


class _Last(NamedTuple):
    """A carry's value after the last turn. A bare term stands for its values in all turns, stacked."""

    carry: Term


class Adjoint:
    """The loop that carries back the gradients of the results at `seeded`, and how to read each operand's from it.

    It carries marks too, unless `masked` is None. Otherwise those are the results of which only some elements count.
    """

    def __init__(
        self, forward: Body, seeded: tuple[int, ...], masked: tuple[int, ...] | None, moving: frozenset[int] | None
    ) -> None:
        carries, first_constant, has_marks = forward.carries, forward.carries + forward.sequences, masked is not None
        self.forward, live = forward, [at for at in forward.live_results(seeded) if _is_inexact(forward.outputs[at])]
        self.carried, self.seeded_rows = [at for at in live if at < carries], [at for at in live if at >= carries]
        self.masked_rows = [at for at in masked or () if at >= carries]
        self.masked_carries = self.carried * has_marks
        with_masks = self.masked_carries + self.masked_rows if has_marks else None
        pullback = _Pullback(forward, live, with_masks, moving)
        while moving is not None and not pullback.moving <= moving:  # a carry's gradient is the next turn's seed
            pullback = _Pullback(forward, live, with_masks, moving := moving | pullback.moving)
        self.pullback = pullback
        inputs, gradients = pullback.inputs, pullback.gradients

        # Each carry of this loop: what it is called in a turn, and its next value.
        state = {pullback.seeds[at]: gradients[at] or _filled(inputs[at], 0) for at in self.carried}
        state |= {pullback.masks[at]: pullback.kept[at] for at in self.masked_carries}
        self.totals: list[Term] = []

        def total(op: Op, term: Term) -> _Last:
            self.totals.append(so_far := blank(term))
            state[so_far] = Term(term.shape, term.dtype, op, (so_far, term))
            return _Last(so_far)

        # For each operand: terms that the loop gives, a function of those for each part of its gradient, and its mask.
        self.parts: dict[int, list[tuple[Callable[..., Array], Sequence[Term | _Last]]]] = {}
        self.used: dict[int, Term | _Last] = {}
        for at, gradient in enumerate(gradients):
            if gradient is None:
                continue
            if at < carries:
                self.parts[at] = [(_itself, [_Last(pullback.seeds[at])])]
            elif at < first_constant:
                self.parts[at] = [(_itself, [gradient])]
            else:
                summands = [(x, None if forward.is_checkpointed else _after_the_loop(x)) for x in _summands(gradient)]
                self.parts[at] = [later for _, later in summands if later]
                if rest := [term for term, later in summands if not later]:
                    each_turn = reduce(lambda a, b: Term(a.shape, a.dtype, ops.add, (a, b)), rest)
                    self.parts[at].append((_itself, [total(ops.add, each_turn)]))
            if has_marks and at >= carries and not np.all((kept := pullback.kept[at]).value):
                self.used[at] = kept if at < first_constant else total(ops.bitwise_or, kept)
        self.used |= {at: _Last(pullback.masks[at]) for at in self.masked_carries}

        # What the forward loop has stacked, or was given as a sequence, is read from there and not computed again.
        self.known = {term: at for at, term in enumerate(pullback.outputs) if at >= carries and term.value is None}
        self.items = {term: at for at, term in enumerate(inputs[:first_constant]) if at >= carries}
        cut = {term: blank(term) for term in [*self.known, *self.items] if term not in inputs[first_constant:]}
        seed_rows = [pullback.seeds[at] for at in self.seeded_rows] + [pullback.masks[at] for at in self.masked_rows]
        given = [*(term for parts in self.parts.values() for _, terms in parts for term in terms), *self.used.values()]
        self.state = list(state)
        self.stacked = [term for term in dict.fromkeys(given) if isinstance(term, Term) and term not in cut]
        outputs = deriving.substituted([*state.values(), *self.stacked], cut)
        read = set(in_order(outputs))
        self.rows = [term for term in cut if cut[term] in read]
        rows = seed_rows + [cut[term] for term in self.rows]
        self.body = Body([*state, *rows, *inputs[first_constant:]], outputs, carries=len(state), sequences=len(rows))

    def pull(
        self,
        scan: Callable[..., Sequence[Array]],
        gs: Sequence[Array],
        kept: Sequence[Array],
        results: Sequence[Array],
        operands: Sequence[Array],
    ) -> tuple[tuple[Any, ...], list[Array]]:
        """The entry for each operand, and its mask. `scan(*operands, body=...)` runs this loop."""
        forward = self.forward

        def saved(term: Term) -> Array:
            return operands[self.items[term]] if term in self.items else results[self.known[term]]

        def mask(at: int) -> Array:
            return np.broadcast_to(gs[at] is not None if kept[at] is None else kept[at], results[at].shape)[()]

        def zeros(like: Any) -> Array:
            zero = like.dtype.type(0)  # as a Value, it is no constant of the full size
            return np.broadcast_to(as_value(zero) if any(isinstance(g, Value) for g in gs) else zero, like.shape)[()]

        state = [zeros(results[at]) if gs[at] is None else gs[at] for at in self.carried]
        state += [*map(mask, self.masked_carries), *map(zeros, self.totals)]
        rows = [*[gs[at] for at in self.seeded_rows], *map(mask, self.masked_rows), *map(saved, self.rows)]
        given = scan(*state, *rows, *operands[forward.carries + forward.sequences :], body=self.body)
        found = dict(zip([*map(_Last, self.state), *self.stacked], given, strict=True))

        def read(term: Any) -> Array:
            return found[term] if term in found else saved(term)

        def gradient(at: int) -> Array:
            return reduce(ops.add, [finish(*map(read, terms)) for finish, terms in self.parts[at]])

        positions = range(len(operands))
        entries = tuple(partial(gradient, at) if at in self.parts else None for at in positions)
        return entries, [read(self.used[at]) if at in self.used else None for at in positions]


adjoint_of = once_for_each_body(Adjoint)


def _itself(array: Array) -> Array:
    return array


def _summands(gradient: Term) -> Iterator[Term]:
    terms = [gradient]
    for term in terms:
        is_sum = term.op is ops.add and all((x.shape, x.dtype) == (term.shape, term.dtype) for x in term.args)
        if is_sum and term.shape and len(terms) < MOST_SUMMANDS:
            terms += term.args
        else:
            yield term


def _after_the_loop(term: Term) -> tuple[Callable[..., Array], Sequence[Term]] | None:
    """For a large term with small factors: the function that sums it over all turns, and what that needs stacked."""
    if term.op is ops.matmul and len(term.shape) == 2:  # one large product is far quicker than many thin ones
        factors, labels = list(term.args), [(0, 2, 1), (0, 1, 3)]
        for at, factor in enumerate(factors):
            if factor.op is ops.transpose and factor.params["axes"] == (1, 0):
                factors[at], labels[at] = factor.args[0], (0, labels[at][2], labels[at][1])
        return partial(ops.contract, labels=(*labels, (2, 3))), factors
    if term.op is ops.scatter_add and len({index.shape for index in term.args[1:]}) == 1:
        return partial(ops.scatter_add, **term.params), term.args
    return None

"""A new body is made by running an old one on symbols, under whatever transforms it: batching, or a backward pass."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.ir.looping import Body
from tinygrad_nn.compiler.ir.program import Term, in_order
from tinygrad_nn.compiler.ir.tracing import Symbol, Tracer, settings_key, term_of
from tinygrad_nn.engine import Interpreter, Node, Value
from tinygrad_nn.engine.mode import Setting, interpreting, recording
from tinygrad_nn.ops import Op, Params

Derived = TypeVar("Derived")


class MergingTracer(Tracer):
    """Gives equal work one term. It keeps `detach` and `assign`, since a body may yet be differentiated."""

    aliases = Tracer.aliases - {ops.detach, ops.assign}
    handle = Interpreter.handle

    def __init__(self) -> None:
        super().__init__()
        self._made: dict[Hashable, Term] = {}

    def constant(self, node: Node) -> Term:
        term = term_of(node)
        return self._made.setdefault((term.shape, term.dtype, term.value.tobytes()), term)

    def term(self, op: Op, args: tuple[Term, ...], params: Params, spec: Any) -> Term:
        key = (op, args, settings_key(params)) if op.is_built_in else object()  # a user's kernel may draw noise
        if key not in self._made:
            self._made[key] = super().term(op, args, params, spec)
        return self._made[key]


@contextmanager
def tracing() -> Iterator[Tracer]:
    """Inside, ops are recorded and make terms, whatever the caller was doing."""
    with interpreting(tracer := MergingTracer()), recording(True), Setting("scope", None), np.errstate(all="ignore"):
        yield tracer


def stand_in(term: Term, requires_grad: bool = False) -> Value:
    return Value.of(Node(Symbol(term), requires_grad))


def blank(term: Term) -> Term:
    """A new input, shaped like `term`."""
    return Term(term.shape, term.dtype)


def once_for_each_body(derive: Callable[..., Derived]) -> Callable[..., Derived]:
    """Keep what a function derives from a body, and from further hashable arguments, for as long as the body."""

    @wraps(derive)
    def remembered(body: Body, *args: Hashable) -> Derived:
        if (derive, args) not in body.derived:
            body.derived.setdefault((derive, args), derive(body, *args))
        return body.derived[derive, args]

    return remembered


def dependents(sources: Iterable[Term], terms: Sequence[Term]) -> set[Term]:
    """`sources`, and those of `terms` that read them, however indirectly."""
    found = set(sources)
    for term in terms:
        if not found.isdisjoint(term.args):
            found.add(term)
    return found


def varying(inputs: Sequence[Term], terms: Sequence[Term]) -> set[Term]:
    """The terms that differ from turn to turn, given the carries and items. A user's kernel always may."""
    return dependents([*inputs, *(term for term in terms if term.op and not term.op.is_built_in)], terms)


def substituted(roots: Sequence[Term], replacements: Mapping[Term, Term]) -> list[Term]:
    """`roots`, computed from other terms."""
    new = dict(replacements)
    for term in in_order(roots):
        if term not in new:
            new[term] = replace(term, args=tuple(new[arg] for arg in term.args)) if term.args else term
    return [new[root] for root in roots]

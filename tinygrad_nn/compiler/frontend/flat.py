"""Composites that an eager loop calls over and over, such as a layer or a loss, as one node each.

The composite and its backward pass are traced once for each set of shapes, into two functions of NumPy calls. They
are the calls that the engine would make op by op, so the numbers are the same, without a node and a handle for each.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from tinygrad_nn import ops
from tinygrad_nn.compiler.ir.evaluate import evaluator
from tinygrad_nn.compiler.ir.program import Program, Term, in_order
from tinygrad_nn.compiler.ir.tracing import Tracer, symbol, term_of
from tinygrad_nn.engine import Node, Value, history
from tinygrad_nn.engine.backward import needs_gradient, pull_back
from tinygrad_nn.engine.mode import interpreting, recording, thread
from tinygrad_nn.engine.node import run
from tinygrad_nn.engine.value import Folded, expand
from tinygrad_nn.ops import Array, Composite, Params

CALLS_OP_BY_OP = 20
MOST_KINDS = 256  # of shapes and settings, for one composite
_kind_of = attrgetter("value.shape", "value.dtype", "requires_grad")


class FlatComposite(Composite):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._kinds: dict[Any, int | _Flat] = {}  # how often each was seen, until it is traced

    def as_one_node(self, inputs: Sequence[Node], params: Params) -> Node | None:
        mode = thread.mode
        key = (mode.recording, *params.items(), *map(_kind_of, inputs))
        flat = self._kinds.get(key, 0)
        if isinstance(flat, int):
            if len(self._kinds) > MOST_KINDS:
                self._kinds.clear()
            self._kinds[key] = flat + 1 if flat < CALLS_OP_BY_OP else _Flat(self, inputs, params)
            return None
        saved = flat.forward(*[node.computed() for node in inputs])
        if not flat.requires_grad:
            return Node(saved[0], False, self)
        node = _WithPull(saved[0], True, self, tuple(inputs), params, mode.scope)
        node.operands, node.pull = node.inputs, partial(flat.pull, saved)
        return node


class _WithPull(Folded):
    __slots__ = ("pull",)


class _Flat:
    """`forward(*operands)` gives the result, and then whatever else `pull` needs."""

    def __init__(self, op: Composite, inputs: Sequence[Node], params: Params) -> None:
        operands = [symbol(node.value.shape, node.value.dtype).node for node in inputs]
        for operand, node in zip(operands, inputs, strict=True):
            operand.requires_grad = node.requires_grad
        tracer = Tracer()
        with interpreting(tracer):
            result = expand(op, operands, params)
            seed = symbol(result.value.shape, result.value.dtype)
            with recording(False):
                gradients = pull_back(history([result], needs_gradient), {result: seed}, Value.of, None)
        ends = [None if gradients.get(operand) is None else term_of(gradients[operand]) for operand in operands]
        for term in in_order(filter(None, ends)):
            term.args = tuple(_without_detours(term, at) for at in range(len(term.args)))
            if term.op and not term.shape and all(arg.value is not None for arg in term.args):  # such as 1 / batch
                term.value, term.op, term.args = run(term.op, [arg.value for arg in term.args], term.params), None, ()
        ends = [end and _untransposed(end) for end in ends]
        given, found = list(map(term_of, operands)), list(filter(None, ends))
        known = {term for term in in_order([*given, term_of(result)]) if term.value is None}
        reads = [arg for term in in_order(found) if term not in known for arg in term.args] + found
        saved = list(dict.fromkeys([term_of(result), *[term for term in reads if term in known]]))
        self.forward = evaluator(Program(given, saved, checks=tracer.checks))
        for term in saved:  # to the backward pass they are inputs
            term.op, term.args = None, ()
        self._backward = evaluator(Program([term_of(seed), *saved], found))
        self._has_gradient, self.requires_grad = [end is not None for end in ends], result.requires_grad

    def pull(self, saved: tuple[Array, ...], g: Array) -> tuple[Array | None, ...]:
        found = iter(self._backward(g, *saved))
        return tuple([next(found) if has_gradient else None for has_gradient in self._has_gradient])


def _untransposed(term: Term) -> Term:
    """A matrix that is transposed twice is itself."""
    swap = {"axes": (1, 0)}
    is_twice = term.op is ops.transpose and term.params == swap and term.args[0].op is ops.transpose
    return term.args[0].args[0] if is_twice and term.args[0].params == swap else term


def _without_detours(term: Any, at: int) -> Term:
    """An operand of `term`, less a broadcast that an elementwise op would make by itself."""
    arg, others = term.args[at], term.args[:at] + term.args[at + 1 :]
    is_implied = any(other.shape == term.shape and other.op is not ops.broadcast_to for other in others)
    if arg.op is ops.broadcast_to and term.op.family == "elementwise" and is_implied:
        return arg.args[0]
    return _untransposed(arg)

"""Composites that an eager loop calls over and over, such as a layer or a loss, as one node each.

The composite and its backward pass are traced once for each set of shapes, into a flat list of NumPy calls. They are
the calls that the engine would make op by op, so the numbers are the same, without a node and a handle for each.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter, itemgetter, methodcaller
from typing import Any

from tinygrad_nn import ops
from tinygrad_nn.compiler.program import Term, in_order
from tinygrad_nn.compiler.tracing import Tracer, symbol, term_of
from tinygrad_nn.engine import Node, Value, history
from tinygrad_nn.engine.backward import needs_gradient, pull_back
from tinygrad_nn.engine.mode import interpreting, recording, thread
from tinygrad_nn.engine.node import run
from tinygrad_nn.engine.value import expand
from tinygrad_nn.ops import Array, Composite, Params

CALLS_OP_BY_OP = 20
MOST_KINDS = 256  # of shapes and settings, for one composite
Call = tuple[Callable[..., Array], Callable[[list[Array]], Any]]  # a kernel, and how to pick its operands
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
        arrays = list(map(Node.computed, inputs))
        result = _extended(arrays, flat.constants, flat.forward)[flat.result]
        result = result if result.ndim else result[()]
        if not flat.requires_grad:
            return Node(result, False, self)
        return Node(result, True, self, tuple(inputs), _Saved(params, flat, arrays), mode.scope)


class _Flat:
    """The arrays of a call are its operands, `constants`, the results of `forward`, a gradient, those of `backward`."""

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
        first = in_order([*tracer.checks, term_of(result)])
        terms = in_order([*first, *filter(None, ends)])
        constants = [term for term in terms if term.value is not None]
        forward, backward = ([term for term in part if term.op] for part in (first, terms[len(first) :]))
        order = [*map(term_of, operands), *constants, *forward, term_of(seed), *backward]
        places = {term: place for place, term in enumerate(order)}
        self.constants = [term.value for term in constants]
        self.forward, self.backward = _calls(forward, places), _calls(backward, places)
        self.result, self.requires_grad = places[term_of(result)], result.requires_grad
        self.gradients = [None if end is None else places[end] for end in ends]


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


def _calls(terms: Sequence[Any], places: dict[Term, int]) -> list[Call]:
    def call(term: Any) -> Call:
        first, *rest = [places[arg] for arg in term.args]
        kernel = partial(term.op.kernel, **term.params) if term.params else term.op.kernel
        if term.op in (ops.transpose, ops.reshape):
            kernel = methodcaller(term.op.name, *term.params.values())
        return kernel, itemgetter(first, *rest) if rest else itemgetter(slice(first, first + 1))

    return list(map(call, terms))


def _extended(arrays: list[Array], more: list[Array], calls: list[Call]) -> list[Array]:
    arrays += more
    for kernel, operands_among in calls:
        arrays.append(kernel(*operands_among(arrays)))
    return arrays


class _Saved(dict[str, Any]):
    """A node's settings, with what its forward pass computed."""

    def __init__(self, params: Params, flat: _Flat, arrays: list[Array]) -> None:
        self.update(params)
        self.flat, self.arrays = flat, arrays

    def pull(self, g: Array) -> tuple[Array | None, ...]:
        arrays = _extended(self.arrays.copy(), [g], self.flat.backward)
        return tuple([None if place is None else arrays[place] for place in self.flat.gradients])

    def __reduce__(self) -> Any:
        return dict, (dict(self),)

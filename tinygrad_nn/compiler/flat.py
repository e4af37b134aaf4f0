"""Composites that an eager loop calls over and over, such as a layer or a loss, as one node each.

The composite and its backward pass are traced once for each set of shapes, into two functions of NumPy calls. They
are the calls that the engine would make op by op, so the numbers are the same, without a node and a handle for each.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

from tinygrad_nn import ops
from tinygrad_nn.compiler.ir.program import Term, in_order
from tinygrad_nn.compiler.ir.tracing import Tracer, symbol, term_of
from tinygrad_nn.engine import Node, Value, history
from tinygrad_nn.engine.backward import needs_gradient, pull_back
from tinygrad_nn.engine.mode import interpreting, recording, thread
from tinygrad_nn.engine.node import run
from tinygrad_nn.engine.value import expand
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
        result, pull = flat.forward(*[node.computed() for node in inputs])
        result = result if result.ndim else result[()]
        if not flat.requires_grad:
            return Node(result, False, self)
        return Node(result, True, self, tuple(inputs), _Saved(params, pull), mode.scope)


class _Flat:
    """`forward(*operands)` gives the result, and the function from its gradient to those of the operands."""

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
        later = in_order([*first, *filter(None, ends)])[len(first) :]
        code = _Code()
        lines = [f"def forward({code.names(map(term_of, operands))}):", *code.lines(first, "    ")]
        lines += [f"    def pull({code.name(term_of(seed))}):", *code.lines(later, "        ")]
        lines += [f"        return ({code.names(ends)})", f"    return {code.name(term_of(result))}, pull"]
        exec(compile("\n".join(lines), __file__ + f" ({op.name})", "exec"), code.known)
        self.forward, self.requires_grad = code.known["forward"], result.requires_grad


class _Code:
    """Python source, in which kernels, settings and constants are the global names of `known`."""

    def __init__(self) -> None:
        self.known: dict[str, Any] = {}

    def name(self, thing: Any) -> str:
        if not isinstance(thing, Term) or thing.value is not None:
            self.known[f"known{id(thing)}"] = thing.value if isinstance(thing, Term) else thing
            return f"known{id(thing)}"
        return f"array{id(thing)}"

    def names(self, things: Iterable[Any]) -> str:
        return "".join(f"{self.name(thing)}, " for thing in things)

    def lines(self, terms: Sequence[Any], indent: str) -> list[str]:
        return [f"{indent}{self.name(term)} = {self._call(term)}" for term in terms if term.op]

    def _call(self, term: Any) -> str:
        if term.op in (ops.transpose, ops.reshape):
            return f"{self.name(term.args[0])}.{term.op.name}({self.names(term.params.values())})"
        settings = ", ".join(f"{name}={self.name(setting)}" for name, setting in term.params.items())
        return f"{self.name(term.op.kernel)}({self.names(term.args)}{settings})"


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


class _Saved(dict[str, Any]):
    """A node's settings, with the function that holds what its forward pass computed."""

    __slots__ = ("pull",)

    def __init__(self, params: Params, pull: Callable[[Array], tuple[Array | None, ...]]) -> None:
        self.update(params)
        self.pull = pull

    def __reduce__(self) -> Any:
        return dict, (dict(self),)

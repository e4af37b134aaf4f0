"""The user's function becomes a body.

It is traced on every call, so nothing goes stale: each number, array or Value that it reads from outside becomes an
operand. The trace is a tuple of rows, by which the body that was built for an earlier call is found again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.ir.evaluate import evaluator
from tinygrad_nn.compiler.ir.looping import Body
from tinygrad_nn.compiler.ir.program import Program, Term, in_order
from tinygrad_nn.compiler.ir.tracing import infer, probe, requires_grad, settings_key, settings_of, term_of
from tinygrad_nn.compiler.loops import deriving
from tinygrad_nn.engine import Interpreter, Node, Pending, Value
from tinygrad_nn.engine.mode import interpreting, thread
from tinygrad_nn.engine.node import now
from tinygrad_nn.engine.value import expand
from tinygrad_nn.ops import Array, Op, Params, Shape

MOST_BODIES = 128


class Row(NamedTuple):
    """One op of a trace, whose `args` are the numbers of earlier rows; or an input."""

    shape: Shape
    dtype: np.dtype[Any]
    op: Op | None = None
    args: tuple[int, ...] = ()
    settings: tuple[Any, ...] = ()  # see `settings_key`


class _InTurn(Pending):
    """Stands for what the row `number` holds in any one turn."""

    __slots__ = ("number", "tracer")

    def __init__(self, spec: Any, tracer: BodyTracer, number: int) -> None:
        self.shape, self.dtype, self.tracer, self.number = spec.shape, spec.dtype, tracer, number


def _escaped() -> None:
    raise RuntimeError(
        "This Value stands for any one turn of tn.scan, and has no numbers outside. Return it as the body's output."
    )


_ESCAPED = Op("turn", _escaped)


class BodyTracer(Interpreter):
    """Writes a row for each op. `captured` has the operand for each row that came from outside.

    `overwritten` has each outside Value that the function wrote to, with the node that it had before.
    """

    def __init__(self) -> None:
        self.outer, self.start = thread.mode.interpreter, now()
        self.rows: list[Any] = []
        self.is_checkpointed = False
        self.captured: dict[int, Array] = {}
        self.overwritten: dict[int, tuple[Value, Node]] = {}
        self._numbers: dict[Hashable, int] = {}  # of the captured nodes and scalars

    def input(self, shape: Shape, dtype: np.dtype[Any]) -> Value:
        """A carry or an item. It is recorded as needing a gradient, since the body serves whether or not it does."""
        return Value.of(Node(self._add(Row(shape, dtype)), dtype.kind in "fc", _ESCAPED))

    def _add(self, row: Any) -> _InTurn:
        self.rows.append(row)
        return _InTurn(row, self, len(self.rows) - 1)

    def owns(self, node: Node) -> bool:
        return type(node.value) is _InTurn and node.value.tracer is self

    def number(self, node: Node, operand: Any) -> int:
        """The row of `node`, which the caller passed as `operand`."""
        array = node.value
        if type(array) is _InTurn and array.tracer is self:
            return array.number
        is_plain = not (isinstance(operand, Value) or node.op or isinstance(array, Pending))
        key = (array.dtype, array.tobytes()) if is_plain and not array.shape else node
        if (number := self._numbers.get(key)) is None:
            number = self._numbers[key] = self._add(Row(array.shape, array.dtype)).number
            self.captured[number] = array if is_plain else (operand, node)
        return number

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        if op.family == "composite":
            for node, operand in zip(inputs, operands, strict=True):
                if isinstance(operand, Value):  # inside, it would no longer be known which Value this was
                    self.number(node, operand)
            return expand(op, inputs, params)
        args, mode = tuple(map(self.number, inputs, operands)), thread.mode
        spec = infer(op, inputs, params) or probe(op, inputs, params)
        result = self._add(Row(spec.shape, spec.dtype, op, args, settings_key(params) if params else ()))
        if not mode.recording and spec.dtype.kind in "fc":
            result = self._add(Row(spec.shape, spec.dtype, ops.detach, (result.number,)))
        return Node(result, requires_grad(op, inputs, spec), op, inputs, params, mode.scope)

    def operand(self, number: int) -> Array:
        """What to pass for a captured row: if possible the user's own Value, which `jit` then knows to be read."""
        if type(captured := self.captured[number]) is not tuple:
            return captured
        value, node = captured
        return value if isinstance(value, Value) and value._peek() is node else Value.of(node)

    def flush(self, needed: Node | None = None) -> None:
        if needed is not None and self.owns(needed):
            raise TypeError(
                "Inside tn.scan this Value stands for every turn at once, so it has no single number to give to `if`, "
                "print, .item(), .data, a boolean index or an unsupported function. Use np.where for a branch or a "
                "mask, and np.stack for np.array([a, b]). To take rows of an array, pass it as xs, or index "
                "Value(array, requires_grad=False). Compute what is the same in every turn before the scan."
            )
        if self.outer is not None:
            with interpreting(self.outer):
                self.outer.flush(needed)

    def perform(self, effect: Callable[..., Any], *args: Any) -> Any:
        raise RuntimeError(
            "backward(), zero_grad() and an optimizer's step() can't run inside tn.scan. Take the gradient with "
            "tn.grad, and keep the parameters in the carry."
        )

    def release(self, value: Value) -> Any:
        return value

    def stands_for_array(self, value: Value) -> bool:
        return self.owns(value._peek()) or (self.outer is not None and self.outer.stands_for_array(value))

    def rematerialises(self) -> bool:
        self.is_checkpointed = True
        return True

    def observe(self, owner: Any, attribute: str) -> None:
        if self.outer is not None and not (isinstance(owner, Value) and self.owns(owner._peek())):
            with interpreting(self.outer):
                self.outer.observe(owner, attribute)

    def rebinding(self, value: Value) -> None:
        if (node := value._peek()).order < self.start:
            self.overwritten.setdefault(id(value), (value, node))


@dataclass
class Loop:
    """A body, and the `prelude` that makes its constants from what was captured: all that is the same in every turn."""

    prelude: Program
    body: Body

    def constants(self, captured: Sequence[Array]) -> Sequence[Array]:
        return evaluator(self.prelude, on_values=True)(*captured)


@lru_cache(maxsize=MOST_BODIES)
def loop_of(
    rows: tuple[Row, ...],
    carries: tuple[int, ...],
    items: tuple[int, ...],
    outputs: tuple[int, ...],
    is_checkpointed: bool = False,
) -> Loop:
    """The loop of a trace, given the numbers of some rows. The other inputs among them were captured."""
    terms: list[Term] = []
    for shape, dtype, op, args, settings in rows:
        terms.append(Term(shape, dtype, op, tuple(map(terms.__getitem__, args)), settings_of(settings)))
    changing = [terms[at] for at in (*carries, *items)]
    captured = [term for term in terms if term.op is None and term not in changing]
    can_fail = [term for term in terms if term.op and term.op.check]
    as_written = Program(changing + captured, [terms[at] for at in outputs], checks=can_fail)
    with deriving.tracing() as tracer:
        results = list(map(term_of, evaluator(as_written, on_values=True)(*map(deriving.stand_in, as_written.inputs))))

    terms = in_order(roots := [*results, *tracer.checks])
    inside = deriving.varying(changing, terms) | {term for term in terms if term.op is ops.broadcast_to}
    read = [*results, *(arg for term in terms if term in inside for arg in term.args)]
    constants = {term: deriving.blank(term) for term in read if term not in inside and term.value is None}
    prelude = Program(captured, list(constants), checks=[term for term in tracer.checks if term not in inside])
    roots = deriving.substituted([*results, *(term for term in tracer.checks if term in inside)], constants)
    body = Body([*changing, *constants.values()], roots[: len(results)], checks=roots[len(results) :])
    body.carries, body.sequences, body.is_checkpointed = len(carries), len(items), is_checkpointed
    return Loop(prelude, body)

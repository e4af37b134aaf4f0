"""A line is all that can be known of an op without its numbers. Equal lines are one object, so `is` compares them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.ir.looping import runs_users_code
from tinygrad_nn.compiler.ir.program import in_order
from tinygrad_nn.compiler.ir.tracing import Tracer, infer, symbol, term_of
from tinygrad_nn.engine import Node, Pending
from tinygrad_nn.engine.mode import interpreting
from tinygrad_nn.engine.node import DIFFERENTIABLE, NO_PARAMS
from tinygrad_nn.engine.value import expand
from tinygrad_nn.engine.writing import watched
from tinygrad_nn.ops import Op, Params

MOST_LINES = 50_000
_COSTLY = ("contraction", "loop")  # the families whose results are worth keeping for a backward pass

# The results of effects. If the effect never happens, an updated parameter reads as the old one.
UPDATED = Op("updated", lambda old: old)
MEASURED = Op("measured", lambda: float("nan"))

lines: dict[Any, Line] = {}  # by the op, whether it is recorded, its settings and the kinds of its inputs
_kinds: dict[Any, object] = {}


class Line(Pending):
    """It is also the value of its node, until that has been computed."""

    __slots__ = (
        "cost",
        "has_checks",
        "is_costly",
        "is_known",
        "is_special",
        "kind",
        "may_raise",
        "op",
        "params",
        "requires_grad",
        "is_worth_running_alone",
    )

    def __init__(self, op: Op, params: Params, spec: Any, requires_grad: bool) -> None:
        self.op, self.params, self.requires_grad = op, params, requires_grad
        self.shape, self.dtype, self.kind = spec.shape, spec.dtype, kind_of(spec, requires_grad)
        self.is_known = False  # whether its node has its numbers already, and is recorded only to be differentiated
        self.cost = _cost(self)
        self.is_costly = op.family in _COSTLY
        self.may_raise = op.may_raise(params)
        # A scan that may raise is worth a compiled run of its own. A single call of LAPACK is not.
        self.is_worth_running_alone = self.may_raise and op.family == "loop" and not runs_users_code(self)
        self.has_checks = bool(op.check) or op is ops.require
        self.is_special = self.may_raise or self.has_checks or not op.is_built_in or op in (ops.slice, ops.result)

    def __repr__(self) -> str:
        settings = "".join(f", {name}={setting}" for name, setting in self.params.items())
        return f"{self.op.name}{settings} of {self.dtype}{list(self.shape)}"


def _cost(step: Any) -> float:
    """Roughly how many microseconds NumPy takes for a line or a term."""
    if step.op.family == "loop":
        turn = [term for term in in_order(step.params["body"].outputs) if term.op]
        return step.params["length"] * sum(map(_cost, turn))
    size = 0 if step.op.has_several else math.prod(step.shape)  # its results are counted as they are picked
    return (20 if step.op.family == "composite" else 2) + 0.0012 * size


def kind_of(array: Any, requires_grad: bool) -> object:
    """One object for each combination of shape, dtype and need for a gradient."""
    key = array.shape, array.dtype, requires_grad
    return _kinds.get(key) or _kinds.setdefault(key, object())


def remembered(key: Any, line: Line) -> Line:
    if len(lines) >= MOST_LINES:
        lines.clear()
        _kinds.clear()
    return lines.setdefault(key, line)


def new_line(op: Op, inputs: Sequence[Node], params: Params, is_recording: bool, spec: Any = None) -> Line | None:
    """The line of an op, or None if only running it can tell its shape. Raises if the shapes don't fit."""
    inside: list[Any] = []
    if op.family == "composite" and op.infer(inputs, params) is None:
        with interpreting(Tracer()):
            result = expand(op, [symbol(node.value.shape, node.value.dtype).node for node in inputs], params)
        inside = [term for term in in_order([term_of(result)]) if term.op]
        spec = result.value
    elif spec is None and (spec := infer(op, inputs, params)) is None:
        return None
    is_reached = is_recording and op.rule is not None and any(node.requires_grad for node in inputs)
    line = Line(op, dict(params), spec, op is watched or (is_reached and spec.dtype.kind in DIFFERENTIABLE))
    line.has_checks |= any(term.op is ops.require or term.op.may_raise(term.params) for term in inside)
    line.cost += sum(_cost(term) for term in inside if term.op.family == "loop")
    line.is_costly |= any(term.op.family in _COSTLY for term in inside)
    line.is_special |= line.has_checks
    return line


def line_of(op: Any, params: Params, node: Node, inputs: Sequence[Node], is_known: bool = False) -> Line:
    """The line of `op` for a result like `node`, which exists already."""
    key = (
        "like",
        op,
        is_known,
        *params.items(),
        *[kind_of(each.value, each.requires_grad) for each in (node, *inputs)],
    )
    if (line := lines.get(key)) is None:
        line = remembered(key, Line(op, params, node.value, node.requires_grad))
        line.is_known = is_known
    return line


MEASUREMENT = Line(MEASURED, NO_PARAMS, np.float64(0), False)

"""Ops on symbols: the engine's own code, run on Values that have no numbers, writes the terms of a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.ir.program import Term
from tinygrad_nn.engine import Interpreter, Node, Pending, Value
from tinygrad_nn.engine.mode import interpreting, thread
from tinygrad_nn.engine.node import run
from tinygrad_nn.engine.value import expand
from tinygrad_nn.engine.writing import watched
from tinygrad_nn.ops import Op, Params, Shape
from tinygrad_nn.ops.several import Results

_ARITHMETIC = {ops.add, ops.multiply}
_spec_of = attrgetter("value.shape", "value.dtype")
_SLICING = {ops.slice, ops.embed, ops.put_slice}


class Symbol(Pending):
    """Stands for the array that `term` will be."""

    __slots__ = ("term",)

    def __init__(self, term: Term) -> None:
        self.shape, self.dtype, self.term = term.shape, term.dtype, term


def symbol(shape: Shape, dtype: Any) -> Value:
    """A Value that stands for an input of a program."""
    return Value.of(Node(Symbol(Term(shape, dtype))))


def term_of(array: Any) -> Term:
    """The term for a traced Value or node, or a constant for anything else."""
    if isinstance(array, Value):
        array = array.node
    if isinstance(array, Node):
        array = array.value
    if type(array) is Symbol:
        return array.term
    return Term(np.shape(array), np.result_type(array), value=array)


class Tracer(Interpreter):
    """Opens every composite, and makes a term of every primitive."""

    aliases = frozenset([ops.copy, ops.detach, ops.assign, watched])  # they matter to the graph, but compute nothing

    def __init__(self) -> None:
        self.checks: list[Term] = []

    def handle(self, op: Op, operands: Sequence[Any], params: Params) -> Value:
        if op in _ARITHMETIC and type(operands[0]) is type(operands[1]) is Value:  # the bulk of a large graph
            a, b = inputs = operands[0]._node or operands[0].node, operands[1]._node or operands[1].node
            x, z = a.value, b.value
            if type(x) is type(z) is Symbol and x.shape == z.shape and x.dtype is z.dtype:
                wanted = thread.mode.recording and (a.requires_grad or b.requires_grad)
                return Value.of(Node(Symbol(Term(x.shape, x.dtype, op, (x.term, z.term), params)), wanted, op, inputs))
        return super().handle(op, operands, params)

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        if op.family == "composite":
            return expand(op, inputs, params)
        return self.primitive(op, inputs, params, infer(op, inputs, params) or probe(op, inputs, params))

    def primitive(self, op: Op, inputs: tuple[Node, ...], params: Params, spec: Pending) -> Node:
        if op is ops.result and type(inputs[0].value) is Results:  # its op has run already, and is not run again
            part = inputs[0].value[params["index"]]
            return Node(part, requires_grad(op, inputs, spec), op, inputs, params, thread.mode.scope)
        args = tuple([node.value.term if type(node.value) is Symbol else self.constant(node) for node in inputs])
        term = args[0] if op in self.aliases else self.term(op, args, params, spec)
        return Node(Symbol(term), requires_grad(op, inputs, spec), op, inputs, params, thread.mode.scope)

    def constant(self, node: Node) -> Term:
        return term_of(node)

    def term(self, op: Op, args: tuple[Term, ...], params: Params, spec: Pending) -> Term:
        if op in _SLICING:
            return _with_every_axis(op, args, params, spec)
        term = Term(spec.shape, spec.dtype, op, args, params)
        if op.check:
            self.checks.append(term)
        return term

    def flush(self, needed: Node | None = None) -> None:
        if needed is not None and type(needed.value) is Symbol:
            self.refuse()

    def refuse(self) -> NoReturn:
        raise TypeError(
            "A rule or a composite op asked for the numbers of a Value, but it is being compiled and has only shapes. "
            "Write it with NumPy functions that have derivatives, and np.where in the place of `if`."
        )

    def perform(self, effect: Callable[..., Any], *args: Any) -> None:
        self.refuse()


def requires_grad(op: Op, inputs: Sequence[Node], spec: Pending) -> bool:
    if op is watched:
        return True
    for node in inputs:
        if node.requires_grad:
            return thread.mode.recording and op.rule is not None and spec.dtype.kind in "fcV"
    return False


def infer(op: Op, inputs: Sequence[Node], params: Params) -> Pending | None:
    """The shape and dtype of an op's result, or None if it has to be run to tell. Raises if the shapes don't fit."""
    specs = (*map(_spec_of, inputs),)
    if op.family == "composite":
        if foretold := op.infer(inputs, params):
            return Pending(*foretold)
        with interpreting(Tracer()):
            result = expand(op, [symbol(*spec).node for spec in specs], params).value
        return Pending(result.shape, result.dtype)
    if op.family == "elementwise" and not params:
        return _inferred(op, specs, ())
    is_remembered = op.is_built_in and op.family != "general"  # the settings of others may be large, or may change
    return (_inferred if is_remembered else _inferred.__wrapped__)(op, specs, settings_key(params))


@lru_cache(maxsize=4096)
def _inferred(op: Op, specs: tuple[tuple[Shape, Any], ...], settings: tuple[Any, ...]) -> Pending | None:
    inferred: Any = op.infer([Pending(*spec) for spec in specs], settings_of(settings))
    if inferred is None or not op.has_several:
        return inferred and Pending(*inferred)
    results = Results([Pending(*spec) for spec in inferred])
    return Pending(results.shape, results.dtype)


class _ByIdentity:
    """Makes a key of a setting that has no hash, such as an array."""

    def __init__(self, setting: Any) -> None:
        self.setting = setting

    def __hash__(self) -> int:
        return id(self.setting)

    def __eq__(self, other: object) -> bool:
        return type(other) is _ByIdentity and other.setting is self.setting


def settings_key(params: Params) -> tuple[Any, ...]:
    """An op's settings in a form that can be hashed, and in which 1, 1.0 and True differ."""
    key = tuple([(name, type(setting), setting) for name, setting in params.items()])
    try:
        hash(key)
    except TypeError:
        return tuple([(name, _ByIdentity, _ByIdentity(setting)) for name, setting in params.items()])
    return key


def settings_of(key: tuple[Any, ...]) -> Params:
    """The inverse of `settings_key`."""
    return {name: setting.setting if kind is _ByIdentity else setting for name, kind, setting in key}


def probe(op: Op, inputs: Sequence[Node], params: Params) -> Pending:
    """Learn the shape of an op that has no shape rule, by running it on arbitrary numbers."""
    random = np.random.default_rng(0)
    arrays = [random.uniform(0.25, 0.75, node.value.shape).astype(node.value.dtype)[()] for node in inputs]
    with np.errstate(all="ignore"), interpreting(None):
        result = run(op, arrays, params)
    return Pending(result.shape, result.dtype)


def _with_every_axis(op: Op, args: tuple[Term, ...], params: Params, spec: Pending) -> Term:
    """In a program a slice keeps every axis, so an integer index becomes a range and a reshape."""
    ranges = tuple(range(r, r + 1) if isinstance(r, int) else r for r in params["ranges"])
    params, shape = {**params, "ranges": ranges}, tuple(map(len, ranges))

    def reshaped(term: Term, to: Shape) -> Term:
        return term if term.shape == to else Term(to, term.dtype, ops.reshape, (term,), {"shape": to})

    if op is ops.slice:
        return reshaped(Term(shape, spec.dtype, op, args, params), spec.shape)
    return Term(spec.shape, spec.dtype, op, (*args[:-1], reshaped(args[-1], shape)), params)

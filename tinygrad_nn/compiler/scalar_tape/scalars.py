"""A program as a list of operations on single float64 numbers.

A small array is an array of positions in that list, so a reshaping is just its own kernel run on the positions.
A boolean is 0 or 1, and a float32 result is rounded after each operation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.ir.program import Program, Term
from tinygrad_nn.compiler.plan.operations import KINDS

ZERO = 0  # the position of the constant 0, which is also what `embed` pads with
ELEMENTS_PER_TERM = 4  # a program with more is one of arrays, and better off as loops
LARGEST_ARRAY = 100_000

DTYPES = [np.dtype(np.float64), np.dtype(np.float32), np.dtype(bool)]
_DOUBLE, _SINGLE, _BOOL = DTYPES
_ON_FLOATS = {ops.TABLE[name]: name for name, kinds in KINDS.items() if "f" in kinds and name in ops.TABLE}
_ON_FLOATS[ops.where] = "where"
_ON_BOOLS = {ops.bitwise_and: "minimum", ops.multiply: "minimum", ops.bitwise_or: "maximum", ops.add: "maximum"}
_FOLDS = {ops.sum: "add", ops.max: "maximum", ops.min: "minimum", ops.any: "maximum", ops.all: "minimum"}
_MOVES = {ops.reshape, ops.transpose, ops.broadcast_to, ops.slice, ops.embed, ops.put_slice, ops.concatenate}


class Unsuitable(Exception):
    """The program has something that a tape can't do, or does badly."""


class Scalars:
    """Operation `i` is `names[i]` of the positions `operands[i]`. A constant's operands are its number instead."""

    def __init__(self, program: Program, terms: Sequence[Term]) -> None:
        self.names: list[str] = ["constant"]
        self.operands: list[Any] = [0.0]
        self._limit = ELEMENTS_PER_TERM * (len(terms) + len(program.inputs))
        if sum(map(_size, program.inputs)) > max(self._limit, LARGEST_ARRAY):
            raise Unsuitable
        places: dict[Term, Any] = {term: self._new(term, "input", [None] * _size(term)) for term in program.inputs}
        self.inputs = [np.ravel(places[term]).tolist() for term in program.inputs]
        names, operands = self.names, self.operands
        for term in terms:
            op = term.op
            if op is None:
                if term.value is not None:
                    places[term] = self._new(term, "constant", np.ravel(term.value).tolist())
            elif not term.shape and term.dtype is _DOUBLE and op in _ON_FLOATS:  # nearly all of them
                places[term] = len(names)
                names.append(_ON_FLOATS[op])
                operands.append(tuple(map(places.__getitem__, term.args)))
            else:
                places[term] = self._term(term, [places[arg] for arg in term.args])
        self.checks = [places[term] for term in program.checks]
        self.outputs = [np.ravel(places[term]).tolist() for term in program.outputs]
        if any(term.dtype not in DTYPES for term in [*program.inputs, *program.outputs]):
            raise Unsuitable

    def _new(self, term: Term, name: str, operands: list[Any]) -> Any:
        start = len(self.names)
        self.names += [name] * len(operands)
        self.operands += operands
        return np.arange(start, len(self.names)).reshape(term.shape) if term.shape else start

    def _add(self, name: str, *operands: Any) -> int:
        if len(self.names) > self._limit:
            raise Unsuitable
        self.names.append(name)
        self.operands.append(float(operands[0]) if name == "constant" else operands)
        return len(self.names) - 1

    def _term(self, term: Term, args: list[Any]) -> Any:
        op: Any = term.op
        if term.dtype not in DTYPES:
            raise Unsuitable
        _size(term)
        if op in (ops.refuse_nan, ops.detach, ops.assign):
            return args[0]
        if op in _MOVES:
            result = op.kernel(*map(np.asarray, args), **term.params)
        elif op in _FOLDS and args[0] is not None and np.size(args[0]) and term.args[0].dtype == term.dtype:
            axes = term.params["axis"]
            rows = np.moveaxis(args[0], axes, range(-len(axes), 0)).reshape(_size(term), -1).tolist()
            folded = [reduce(lambda a, b: self._add(_FOLDS[op], a, b), row) for row in rows]
            result = np.reshape([self._rounded(term, position) for position in folded], term.shape)
        elif op.family == "elementwise":
            result = self._elementwise(term, np.broadcast_arrays(*args)) if term.shape else self._element(term, *args)
        else:
            raise Unsuitable
        return result if term.shape else int(result)

    def _elementwise(self, term: Term, args: Sequence[Any]) -> Any:
        result, todo = np.zeros(term.shape, np.int64), np.ones(term.shape, bool)
        if term.op is ops.add:  # the gradient of x[i] is nearly all zeros
            result, todo = np.array(np.maximum(*args)), np.minimum(*args) != ZERO
        result[todo] = [self._element(term, *each) for each in zip(*[arg[todo].tolist() for arg in args], strict=True)]
        return result

    def _element(self, term: Term, *args: int) -> int:
        op: Any = term.op
        if op in _ON_BOOLS and term.dtype == _BOOL:
            return self._add(_ON_BOOLS[op], *args)
        if op is ops.invert:
            return self._add("equal", args[0], ZERO)
        if op is ops.relu:
            return self._add("maximum", args[0], ZERO)
        if op is ops.astype:
            return self._add("not_equal", args[0], ZERO) if term.dtype == _BOOL else self._rounded(term, args[0])
        if op is ops.integer_power:
            exponent, one = term.params["exponent"], self._add("constant", 1)
            power = reduce(lambda a, b: self._add("multiply", a, b), args * abs(exponent) or [one])
            return self._rounded(term, self._add("divide", one, power) if exponent < 0 else power)
        if op not in _ON_FLOATS:
            raise Unsuitable
        return self._rounded(term, self._add(_ON_FLOATS[op], *args))

    def _rounded(self, term: Term, position: int) -> int:
        return self._add("to_float32", position) if term.dtype == _SINGLE else position


def _size(term: Term) -> int:
    if (size := math.prod(term.shape)) > LARGEST_ARRAY:
        raise Unsuitable
    return size

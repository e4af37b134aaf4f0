"""The ONNX form of the ops that move, pick, fold or multiply elements, by their names in `ops`.

A rule takes the term, for its shapes, and then the op's operands and settings.
"""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import helper

from tinygrad_nn.compiler.ir.program import Term
from tinygrad_nn.export.nodes import Tensor, working_dtype
from tinygrad_nn.ops import Shape

Rule = Callable[..., Tensor]
RULES: dict[str, Rule] = {}
_BEFORE_THE_FIRST = -(2**62)  # where a backward slice stops, since -1 would mean the last element


def _rule(function: Rule) -> Rule:
    RULES[function.__name__.removeprefix("_")] = function
    return function


@_rule
def _where(term: Term, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    dtype = working_dtype(term.dtype)
    return condition.astype(bool).choose(x.astype(dtype), y.astype(dtype))


@_rule
def _reshape(term: Term, x: Tensor, **_: Any) -> Tensor:
    return x.reshape(term.shape)


@_rule
def _transpose(term: Term, x: Tensor, axes: Shape) -> Tensor:
    return x.then("Transpose", perm=list(axes)) if axes else x


@_rule
def _broadcast_to(term: Term, x: Tensor, **_: Any) -> Tensor:
    return x.then("Expand", term.shape)


@_rule
def _concatenate(term: Term, *parts: Tensor, axis: int) -> Tensor:
    first, *others = (part.astype(term.dtype) for part in parts)
    return first.then("Concat", *others, axis=axis)


def _sliced(x: Tensor, shape: Shape, ranges: Sequence[range]) -> Tensor:
    cuts = [
        (r.start, r.stop if r.stop >= 0 else _BEFORE_THE_FIRST, axis, r.step) if r else (0, 0, axis, 1)
        for axis, (r, length) in enumerate(zip(ranges, shape, strict=True))
        if r != range(length)
    ]
    return x.then("Slice", *zip(*cuts, strict=True)) if cuts else x


@_rule
def _slice(term: Term, x: Tensor, ranges: Sequence[range]) -> Tensor:
    return _sliced(x, term.args[0].shape, ranges)


@_rule
def _diagonal(term: Term, x: Tensor, offset: int) -> Tensor:
    *stack, rows, columns = term.args[0].shape
    places = np.arange(rows * columns).reshape(rows, columns).diagonal(offset)
    return x.reshape((*stack, rows * columns)).then("Gather", places, axis=len(stack))


def _embedded(x: Tensor, ranges: Sequence[range], shape: Shape) -> Tensor:
    """An axis with gaps gets one zero at its end, which every gap then reads."""
    pairs = list(zip(ranges, shape, strict=True))
    margins = [(r.start, length - r.stop) if r and r.step == 1 else (0, 1) for r, length in pairs]
    x = x.widened().then("Pad", np.transpose(margins).ravel()) if pairs else x
    for axis, (r, length) in enumerate(pairs):
        if not r or r.step != 1:
            sources = np.full(length, len(r))
            sources[list(r)] = np.arange(len(r))
            x = x.then("Gather", sources, axis=axis)
    return x


@_rule
def _embed(term: Term, x: Tensor, ranges: Sequence[range], shape: Shape) -> Tensor:
    return _embedded(x, ranges, shape)


@_rule
def _put_slice(term: Term, x: Tensor, new: Tensor, ranges: Sequence[range]) -> Tensor:
    ones = x.nodes.constant(1, np.float32).then("Expand", term.args[1].shape)
    return _where(term, _embedded(ones, ranges, term.shape), _embedded(new, ranges, term.shape), x)


def _places(term: Term, indices: Sequence[Tensor]) -> Tensor:
    """The term's last operands, broadcast together and stacked along a new last axis."""
    shape = np.broadcast_shapes(*[arg.shape for arg in term.args[-len(indices) :]])
    first, *others = (index.astype(np.int64).then("Expand", shape).then("Unsqueeze", [-1]) for index in indices)
    return first.then("Concat", *others, axis=-1)


@_rule
def _gather(term: Term, x: Tensor, *indices: Tensor) -> Tensor:
    if len(indices) == 1:
        return x.then("Gather", indices[0].astype(np.int64))
    return x.then("GatherND", _places(term, indices))


@_rule
def _put(term: Term, x: Tensor, new: Tensor, *indices: Tensor) -> Tensor:
    return x.then("ScatterND", _places(term, indices), new.astype(x.dtype))


@_rule
def _scatter_add(term: Term, x: Tensor, *indices: Tensor, shape: Shape) -> Tensor:
    x = x.widened()
    return x.like(0).then("Expand", shape).then("ScatterND", _places(term, indices), x, reduction="add")


def _window_view(x: Tensor, shape: Shape, size: Shape, stride: Shape) -> Tensor:
    first = len(shape) - len(size)
    for i, (length, width, step) in enumerate(zip(shape[first:], size, stride, strict=True)):
        x = x.then("Gather", np.arange(0, length - width + 1, step)[:, None] + np.arange(width), axis=first + 2 * i)
    rank = len(shape) + len(size)
    return x.then("Transpose", perm=[*range(first), *range(first, rank, 2), *range(first + 1, rank, 2)])


@_rule
def _windows(term: Term, x: Tensor, size: Shape, stride: Shape) -> Tensor:
    return _window_view(x, term.args[0].shape, size, stride)


@_rule
def _sliding_view(term: Term, x: Tensor, **params: Any) -> Tensor:
    return _windows(term, x, **params)


@_rule
def _overlap_add(term: Term, x: Tensor, size: Shape, stride: Shape, shape: Shape) -> Tensor:
    outer, first, parts = term.args[0].shape[: len(shape)], len(shape) - len(size), []
    for offset in np.ndindex(size):
        part = reduce(lambda part, at: part.then("Gather", at, axis=len(shape)), offset, x)
        places = [range(at, at + n * step, step) for at, n, step in zip(offset, outer[first:], stride, strict=True)]
        parts.append(_embedded(part, [*map(range, shape[:first]), *places], shape))
    return sum(parts[1:], parts[0])


def _fold(kind: str, is_logical: bool = False) -> Rule:
    def rule(term: Term, x: Tensor, axis: Shape, keepdims: bool) -> Tensor:
        x = (x.astype(bool) if is_logical else x).widened()
        return x.then(kind, axis, keepdims=int(keepdims)) if axis else x

    return rule


def _extreme(kind: str) -> Rule:
    def rule(term: Term, x: Tensor, **params: Any) -> Tensor:
        extreme = _fold(kind)(term, x, **params)
        if x.dtype.kind != "f":
            return extreme
        x = x.widened()  # onnxruntime passes over a NaN, so the NaNs are summed and added
        return extreme + _fold("ReduceSum")(term, x.equals(x).choose(0, x), **params)

    return rule


def _position(kind: str) -> Rule:
    return lambda term, x, axis, keepdims: x.widened().then(kind, axis=axis, keepdims=int(keepdims), dtype=np.int64)


RULES |= {"sum": _fold("ReduceSum"), "prod": _fold("ReduceProd")}
RULES |= {"max": _extreme("ReduceMax"), "min": _extreme("ReduceMin")}
RULES |= {"any": _fold("ReduceMax", True), "all": _fold("ReduceMin", True)}
RULES |= {"argmax": _position("ArgMax"), "argmin": _position("ArgMin")}


@_rule
def _euclidean_norm(term: Term, x: Tensor, **params: Any) -> Tensor:
    x = x.astype(working_dtype(term.dtype))
    return RULES["sum"](term, x * x, **params).then("Sqrt")


@_rule
def _cumsum(term: Term, x: Tensor, axis: int) -> Tensor:
    return x.widened().then("CumSum", axis)


@_rule
def _argsort(term: Term, x: Tensor) -> Tensor:
    nodes = x.nodes
    inputs = [x.widened().name, nodes.constant(term.shape[-1:], np.int64).name]
    outputs = [next(nodes.names), next(nodes.names)]
    nodes.nodes.append(helper.make_node("TopK", inputs, outputs, largest=0))
    return Tensor(nodes, outputs[1], np.dtype(np.int64))


@_rule
def _searchsorted(term: Term, table: Tensor, x: Tensor, side: str) -> Tensor:
    dtype = working_dtype(table.dtype, x.dtype)
    table, x = table.astype(dtype), x.astype(dtype).then("Unsqueeze", [-1])
    return (table < x if side == "left" else ~(table > x)).widened().then("ReduceSum", [-1], keepdims=0)


@_rule
def _matmul(term: Term, a: Tensor, b: Tensor) -> Tensor:
    dtype = working_dtype(term.dtype)
    return a.astype(dtype).then("MatMul", b.astype(dtype))


@_rule
def _contract(term: Term, a: Tensor, b: Tensor, labels: Sequence[Shape]) -> Tensor:
    letters = dict(zip(sorted({*labels[0], *labels[1]}), string.ascii_letters, strict=False))
    in_a, in_b, in_result = ("".join(map(letters.__getitem__, own)) for own in labels)
    dtype = working_dtype(term.dtype)
    return a.astype(dtype).then("Einsum", b.astype(dtype), equation=f"{in_a},{in_b}->{in_result}")


@_rule
def _correlate(term: Term, signal: Tensor, taps: Tensor) -> Tensor:
    return _matmul(term, _window_view(signal, term.args[0].shape, term.args[1].shape, (1,)), taps)

"""How each primitive op is written as nodes. An op with no rule here runs as a NumPy step."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.ir.program import Term
from tinygrad_nn.compiler.plan import placing
from tinygrad_nn.compiler.plan.complexes import Complexes, as_stored
from tinygrad_nn.compiler.plan.composed import FORMULAS
from tinygrad_nn.compiler.plan.formulas import Real
from tinygrad_nn.compiler.plan.graph import Graph, Node, Write
from tinygrad_nn.compiler.plan.indexing import following, row, sliced, windowed
from tinygrad_nn.compiler.plan.matrices import Matrices
from tinygrad_nn.compiler.plan.operations import DTYPES, KINDS, PARTS
from tinygrad_nn.compiler.plan.pieces import has_interior, overlaid, pieces_of

REDUCTIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum", "any": "maximum", "all": "minimum"}
LOGIC = {
    "logical_and": "bitwise_and",
    "logical_or": "bitwise_or",
    "logical_xor": "bitwise_xor",
    "logical_not": "invert",
}
_SCIPY = "tinygrad_nn.scipy._ops."  # its ops are not in the table, since SciPy is imported only on demand
MOST_TAPS = 400  # of a convolution, past which an FFT is quicker
LONGEST_ARGMAX = 1 << 16  # the positions along the axis are a constant of the plan


def is_builtin(term: Term) -> bool:
    """Whether the op is ours, and not a user's of the same name."""
    op = term.op
    return op is not None and (ops.TABLE.get(op.name) is op or op.family == "loop" or op.__module__.startswith(_SCIPY))


def _is_minus_absolute(node: Node) -> bool:
    """Whether the node is -|x|, in one of the two ways that softplus and the logistic loss are written."""
    match node:
        case Node(kind="map", detail="negative", args=(Node(kind="map", detail="absolute"),)):
            return True
        case Node(kind="map", detail="where", args=(Node(kind="map", detail="greater", args=(x, limit)), above, below)):
            is_negated = above.kind == "map" and above.detail == "negative" and above.args == (x,)
            return is_negated and below is x and limit.base.kind == "number" and limit.base.detail == 0
    return False


class Rules:
    """A method `op_<name>` gives the node for a term, or None when it has to run in NumPy.

    `guards` collects the conditions under which the terms so far fail.
    """

    def __init__(self, graph: Graph, read_once: Container[Term]) -> None:
        self.graph, self.read_once = graph, read_once
        self.sparse = placing.Sparse(graph)
        self.guards: list[Node] = []
        self._factors: dict[Term, tuple[Node, Node]] = {}

    def apply(self, term: Term, args: Sequence[Node]) -> list[Node] | None:
        """A node for each result of `term`, given those of its arguments."""
        if not term.op or not is_builtin(term):
            return None
        if (results := Matrices(self.graph, self._guard).apply(term.op.name, term, args)) or term.has_several:
            return results
        if not DTYPES.issuperset([as_stored(x)[1] for x in (term, *term.args)]):
            return None
        if any(x.dtype in PARTS for x in (term, *term.args)):
            node = Complexes(self.graph, self._real).apply(term.op.name, term, args)
        else:
            node = self._in_pieces(term, args) or self._real(term, args)
        return [node] if node else None

    def _in_pieces(self, term: Term, args: Sequence[Node]) -> Node | None:
        """The node of an elementwise op or a total, if it is best to take apart arrays that only it reads."""
        graph, is_total = self.graph, term.op is ops.sum and math.prod(term.shape) == 1
        if not (is_total or (term.op and term.op.family == "elementwise")):
            return None
        shape = args[0].shape if is_total else term.shape
        operands = [
            pieces_of(graph, node) if x in self.read_once and x.shape == shape else None
            for x, node in zip(term.args, args, strict=True)
        ]
        if not any(map(has_interior, operands)):
            return None
        whole = tuple(map(range, shape))
        covers = [pieces or [(whole, graph.broadcast(x, shape))] for x, pieces in zip(args, operands, strict=True)]
        writes = []
        for box, parts in overlaid(graph, covers) or ():
            others = [x for x in parts if x.base.kind != "number" or x.base.detail != 0]
            if term.op is ops.add and len(others) == 1:
                node: Node | None = graph.cast(others[0], term.dtype)
            else:
                node = self._real(term if is_total else replace(term, shape=parts[0].shape), parts)
            if node is None:
                return None
            writes.append(Write(node, sliced(box)))
        if not writes:
            return None
        return (
            reduce(partial(graph.map, "add"), [x.value for x in writes]) if is_total else graph.assemble(shape, writes)
        )

    def _real(self, term: Term, args: Sequence[Node]) -> Node | None:
        name = term.op.name  # type: ignore[union-attr]
        if 0 in term.shape and name not in ("gather", "put", "scatter_add"):  # those check their indices
            return self.graph.number(0, term.dtype, term.shape)
        if rule := getattr(self, f"op_{name}", None):
            node = rule(term, *args, **term.params)
        elif name in FORMULAS:
            node = self._composed(term, *FORMULAS[name], args)
        elif name in REDUCTIONS:
            node = self._reduction(term, REDUCTIONS[name], args[0], **term.params)
        elif name in LOGIC:
            node = self.graph.map(LOGIC[name], *(self.graph.cast(arg, bool) for arg in args))
        else:
            node = self._ufunc(term, name, args)
        return self.graph.cast(node, term.dtype) if node and node.shape == term.shape else None

    def _guard(self, wrong: Node) -> None:
        anywhere = self.graph.restrict(self.graph.reduce("maximum", wrong, range(len(wrong.shape))), [])
        if anywhere.kind != "number" or anywhere.detail:
            self.guards.append(self.graph.node("guard", (), bool, [anywhere]))

    # Elementwise

    def _ufunc(self, term: Term, name: str, args: Sequence[Node]) -> Node | None:
        if name not in KINDS or term.params:
            return None
        dtypes = [term.dtype]
        if hasattr(np, name):
            dtypes = getattr(np, name).resolve_dtypes((*(arg.dtype for arg in args), None))[:-1]
        if len(set(dtypes)) > 1 or dtypes[0] not in DTYPES or dtypes[0].kind not in KINDS[name]:
            return None
        args = [self.graph.cast(arg, dtypes[0]) for arg in args]
        if name == "add" and args[0].shape == args[1].shape and (total := self.sparse.add(*args)):
            return total
        return self.graph.map(name, *args, dtype=bool if term.dtype == bool else None)

    def _composed(self, term: Term, kinds: str, formula: Callable[..., Any], args: Sequence[Node]) -> Node | None:
        if term.dtype.kind not in kinds:
            return None
        result = formula(*[Real(self.graph, self.graph.cast(arg, term.dtype)) for arg in args], **term.params)
        return result and result.node

    def op_astype(self, term: Term, x: Node, dtype: Any) -> Node:
        return x

    def op_copy(self, term: Term, x: Node, *replaced: Node) -> Node:
        return x

    def op_fixed(self, term: Term, x: Node, parameter: str) -> Node:
        return x

    op_detach = op_assign = op_real = op_conjugate = op_copy  # these operands are real

    def op_where(self, term: Term, condition: Node, a: Node, b: Node) -> Node:
        cast = self.graph.cast
        return self.graph.map("where", cast(condition, bool), cast(a, term.dtype), cast(b, term.dtype))

    def op_relu(self, term: Term, x: Node) -> Node:
        return self.graph.map("maximum", self.graph.cast(x, term.dtype), self.graph.number(0, term.dtype))

    def op_square(self, term: Term, x: Node) -> Node | None:
        return self.op_integer_power(term, x, 2)

    def op_reciprocal(self, term: Term, x: Node) -> Node | None:
        return self.op_integer_power(term, x, -1)

    def op_integer_power(self, term: Term, x: Node, exponent: int) -> Node | None:
        graph, x = self.graph, self.graph.cast(x, term.dtype)
        if term.dtype.kind != "f" and exponent < 0:
            return None
        if term.dtype.kind == "f" and abs(exponent) > 8:  # rounding errors grow with the exponent
            return graph.map("power", x, graph.number(exponent, term.dtype))
        result = one = graph.number(1, term.dtype, x.shape)
        factor = graph.map("divide", one, x) if exponent < 0 else x
        for bit in f"{abs(exponent):b}":
            result = graph.map("multiply", result, result)
            result = graph.map("multiply", result, factor) if bit == "1" else result
        return result

    def op_logaddexp(self, term: Term, a: Node, b: Node) -> Node:
        graph, a, b = self.graph, self.graph.cast(a, term.dtype), self.graph.cast(b, term.dtype)
        gap = graph.map("negative", graph.map("absolute", graph.map("subtract", a, b)))
        gap = graph.map("where", graph.map("equal", a, b, dtype=bool), graph.number(0, term.dtype), gap)  # inf - inf
        return graph.map("add", graph.map("maximum", a, b), graph.map("log1p_of_fraction", graph.map("exp", gap)))

    def op_log1p(self, term: Term, x: Node) -> Node:
        is_fraction = x.base.kind == "map" and x.base.detail == "exp" and _is_minus_absolute(x.base.args[0].base)
        return self.graph.map("log1p_of_fraction" if is_fraction else "log1p", self.graph.cast(x, term.dtype))

    def op_signbit(self, term: Term, x: Node) -> Node | None:
        if x.dtype.kind != "f":
            return None
        sign = self.graph.map("copysign", self.graph.number(1, x.dtype), x)
        return self.graph.map("less", sign, self.graph.number(0, x.dtype), dtype=bool)

    # Reductions and products

    def _reduction(self, term: Term, name: str, x: Node, axis: Sequence[int], keepdims: bool) -> Node | None:
        if x.size == 0:
            return (
                self.graph.number(name == "multiply", term.dtype, term.shape) if name in ("add", "multiply") else None
            )
        reduced = self.graph.reduce(name, self.graph.cast(x, term.dtype), axis)
        return placing.reshape(self.graph, reduced, term.shape)

    def op_euclidean_norm(self, term: Term, x: Node, axis: Sequence[int], keepdims: bool) -> Node | None:
        x = self.graph.cast(x, term.dtype)
        total = self._reduction(term, "add", self.graph.map("multiply", x, x), axis, keepdims)
        return total and self.graph.map("sqrt", total)

    def op_cumsum(self, term: Term, x: Node, axis: int) -> Node | None:
        return placing.running(self.graph, "add", self.graph.cast(x, term.dtype), axis % len(x.shape))

    def op_cumprod(self, term: Term, x: Node) -> Node | None:
        return placing.running(self.graph, "multiply", x, len(x.shape) - 1)

    def op_argmax(self, term: Term, x: Node, axis: int, keepdims: bool) -> Node | None:
        return self._first_extreme(term, "maximum", x, axis % len(x.shape)) if x.shape else None

    def op_argmin(self, term: Term, x: Node, axis: int, keepdims: bool) -> Node | None:
        return self._first_extreme(term, "minimum", x, axis % len(x.shape)) if x.shape else None

    def _first_extreme(self, term: Term, name: str, x: Node, axis: int) -> Node | None:
        graph, size = self.graph, x.shape[axis]
        if not 0 < size <= LONGEST_ARGMAX:
            return None
        extreme = graph.map("equal", x, graph.reduce(name, x, [axis]), dtype=bool)
        extreme = graph.map("bitwise_or", extreme, graph.map("not_equal", x, x, dtype=bool))
        places = graph.expand(graph.constant(np.arange(size, dtype=np.int32)), [axis], x.shape)
        candidates = graph.map("where", extreme, places, graph.number(size, np.int32))
        return placing.reshape(graph, graph.reduce("minimum", candidates, [axis]), term.shape)

    def op_matmul(self, term: Term, a: Node, b: Node) -> Node:
        *batch, rows, columns, depth = range(len(term.shape) + 1)
        a_labels = (*batch[len(term.shape) - len(a.shape) :], rows, depth)
        b_labels = (*batch[len(term.shape) - len(b.shape) :], depth, columns)
        return self.op_contract(term, a, b, (a_labels, b_labels, (*batch, rows, columns)))

    def op_contract(self, term: Term, a: Node, b: Node, labels: tuple[tuple[int, ...], ...]) -> Node:
        sizes = dict(zip(labels[2], term.shape, strict=True))
        for label, size in zip(labels[0], a.shape, strict=True):
            sizes.setdefault(label, size)
        if 0 in sizes.values():
            return self.graph.number(0, term.dtype, term.shape)
        space, factors = list(sizes), []
        for x, own in zip((a, b), labels, strict=False):
            axes = [space.index(label) if size > 1 else None for label, size in zip(own, x.shape, strict=True)]
            x = self.graph.cast(x, term.dtype)
            factors.append(self.graph.view(x, tuple(sizes.values()), following(axes, len(space))))
        self._factors[term] = a, b = factors[0], factors[1]
        return self.graph.contract(a, b, len(term.shape))

    def op_correlate(self, term: Term, signal: Node, taps: Node) -> Node:
        graph, space = self.graph, (*term.shape, *taps.shape)
        windows = graph.view(graph.cast(signal, term.dtype), space, windowed(1, [1]))
        return graph.contract(windows, graph.broadcast(graph.cast(taps, term.dtype), space), 1)

    def op_convolve(self, term: Term, a: Node, b: Node, rank: int, mode: str, method: str) -> Node | None:
        graph, (a, b) = self.graph, sorted((a, b), key=lambda x: -math.prod(x.shape[-rank:]))
        stack, places, taps = term.shape[:-rank], term.shape[-rank:], b.shape[-rank:]
        if method == "fft" or (method == "auto" and min(math.prod(places), math.prod(taps)) > MOST_TAPS):
            return None
        a, b = (graph.broadcast(graph.cast(x, term.dtype), stack + x.shape[-rank:]) for x in (a, b))
        if mode == "full":  # an infinite tap times a zero of the padding would be a NaN that SciPy does not give
            self._guard(graph.map("invert", graph.map("isfinite", b, dtype=bool)))
            inner = [*map(range, stack), *[range(n - 1, size) for n, size in zip(taps, places, strict=True)]]
            padded = (*stack, *[size + n - 1 for n, size in zip(taps, places, strict=True)])
            a = placing.put_slice(graph, graph.number(0, term.dtype, padded), a, inner)
        space = term.shape + taps
        flipped = [row(len(space), {axis: -1}, n - 1) for axis, n in enumerate(taps, len(term.shape))]
        kernel = graph.view(b, space, (*following(range(len(stack)), len(space)), *flipped))
        return graph.contract(graph.view(a, space, windowed(len(a.shape), [1] * rank)), kernel, len(term.shape))

    # Views and their adjoints

    def op_reshape(self, term: Term, x: Node, shape: Any) -> Node:
        return placing.reshape(self.graph, x, term.shape)

    def op_transpose(self, term: Term, x: Node, axes: Sequence[int]) -> Node:
        return self.graph.restrict(x, [axis % len(axes) for axis in axes])

    def op_broadcast_to(self, term: Term, x: Node, shape: Any) -> Node:
        return self.graph.broadcast(x, term.shape)

    def op_slice(self, term: Term, x: Node, ranges: Sequence[range]) -> Node:
        return placing.take_slice(self.graph, x, ranges)

    def op_diagonal(self, term: Term, x: Node, offset: int) -> Node:
        rank = len(term.shape)
        along = [row(rank, {rank - 1: 1}, max(start, 0)) for start in (-offset, offset)]
        return self.graph.view(x, term.shape, (*following(range(rank - 1), rank), *along))

    def op_windows(self, term: Term, x: Node, size: Any, stride: Sequence[int]) -> Node:
        return self.graph.view(x, term.shape, windowed(len(x.shape), stride))

    op_sliding_view = op_windows

    def op_embed(self, term: Term, x: Node, ranges: Sequence[range], shape: Any) -> Node:
        return self.sparse.embed(x, ranges, term.shape)

    def op_overlap_add(self, term: Term, x: Node, size: Any, stride: Any, shape: Any) -> Node:
        product, factors = None, self._factors.get(term.args[0])
        if factors and set(stride) == {1}:
            product = placing.transposed_convolution(self.graph, *factors, len(x.shape), term.shape)
        elif factors and tuple(size) != tuple(stride):
            product = placing.strided_transposed_convolution(self.graph, *factors, stride, term.shape)
        return product or placing.overlap_add(self.graph, x, size, stride, term.shape)

    def op_concatenate(self, term: Term, *parts: Node, axis: int) -> Node:
        parts = tuple(self.graph.cast(part, term.dtype) for part in parts)
        return placing.concatenate(self.graph, parts, axis % len(term.shape))

    def op_put_slice(self, term: Term, x: Node, value: Node, ranges: Sequence[range]) -> Node:
        return placing.put_slice(self.graph, x, value, ranges)

    # Indexing

    def _positions(self, indices: Sequence[Node], sizes: tuple[int, ...]) -> list[Node]:
        """Checked positions; none where NumPy must do the indexing."""
        if not math.prod(sizes) or any(index.dtype.kind not in "iu" or not index.size for index in indices):
            return []
        safe, wrong = placing.positions(self.graph, indices, sizes)
        for condition in wrong:
            self._guard(condition)
        return safe

    def op_gather(self, term: Term, x: Node, *indices: Node) -> Node | None:
        picks = self._positions(indices, x.shape)
        return placing.gather(self.graph, x, picks, term.shape) if picks else None

    def op_scatter_add(self, term: Term, value: Node, *indices: Node, shape: Any) -> Node | None:
        picks, zeros = self._positions(indices, term.shape), self.graph.number(0, term.dtype, term.shape)
        return placing.scatter(self.graph, zeros, value, picks, adds=True) if picks else None

    def op_put(self, term: Term, x: Node, value: Node, *indices: Node) -> Node | None:
        picks = self._positions(indices, x.shape)
        return placing.scatter(self.graph, x, value, picks, adds=False) if picks else None

    def op_searchsorted(self, term: Term, table: Node, x: Node, side: str) -> Node | None:
        dtype = np.result_type(table.dtype, x.dtype)
        table, x = self.graph.cast(table, dtype), self.graph.cast(x, dtype)
        return placing.search(self.graph, table, x, side) if table.size and len(table.shape) == 1 else None

    def op_require(self, term: Term, x: Node, is_good: Node, message: str) -> Node:
        self._guard(self.graph.map("invert", is_good))
        return x

    def op_refuse_nan(self, term: Term, x: Node) -> Node:
        self._guard(self.graph.map("isnan", x, dtype=bool))
        return x

    def op_check_labels(self, term: Term, labels: Node, classes: int) -> Node | None:
        if labels.dtype.kind not in "iu":
            return None
        self._guard(placing.outside(self.graph, labels, classes))
        return labels

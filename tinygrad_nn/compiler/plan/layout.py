"""Layout: the order in which each node's axes lie in memory, outermost first.

Nodes that meet in a loop should agree. So an order, once chosen, spreads through every loop that it touches. Inputs and
outputs choose first, for their order is fixed. Then each product chooses the cheapest of the ways that it can run.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tinygrad_nn.compiler.plan import sharing, tiling
from tinygrad_nn.compiler.plan.graph import Flow, Node
from tinygrad_nn.compiler.plan.indexing import Index, Shape, dense_strides, following, identity, locate, moves
from tinygrad_nn.compiler.plan.operations import PARTS
from tinygrad_nn.compiler.plan.steps import Dim, Machine, Tiling

Order = tuple[int, ...]
Space = tuple[Shape, list[tuple[Node, Index]]]  # a loop's shape, and how it indexes each node
TRANSPOSE_CYCLES, STEP_CYCLES = 0.5, 40  # for each element, and for each step
LONG_ROW = 2048


@dataclass
class Method:
    """A way to run a product: its factors as `a` and `b`, the orders that it needs of them and gives its result."""

    tiling: Tiling
    factors: tuple[Node, Node]
    orders: tuple[Order, Order]
    result: Order
    parts: int  # of the depth, each with a result of its own


class Layout:
    """`orders` of all nodes but views, and `methods` of the products."""

    def __init__(self, flow: Flow, machine: Machine) -> None:
        self.machine = machine
        self.orders: dict[Node, Order] = {}
        self.methods: dict[Node, Method] = {}
        self._copies: set[tuple[Node, Order]] = set()
        self._spaces: dict[Node, list[tuple[Space, Index]]] = defaultdict(list)
        for space in itertools.chain.from_iterable(map(_spaces, flow.nodes)):
            shape, members = space
            for node, index in members:
                if sum(size > 1 for size in shape) > 1 and all(
                    size == 1 or moves(index, axis) for axis, size in enumerate(shape)
                ):
                    self._spaces[node].append((space, index))

        fixed = [node for node in flow.nodes if node.kind in ("input", "numpy", "result") or _takes_rows(node)]
        fixed += [arg for node in flow.nodes for arg in _complex_operands(node)]
        self.orders.update((node, _natural(node)) for node in fixed)
        for node, _ in sorted(flow.outputs, key=lambda output: output[1]):
            if node.base not in self.orders:
                fixed.append(node.base)
                self.orders[node.base] = _order_behind(node.index, _natural(node))
        self._spread([node for node in fixed if node.dtype.kind == "f"])  # a mask should not decide for the data
        for node in flow.nodes:
            if node.kind == "contract":
                self._choose_method(node)
        for node in flow.nodes:
            self._settle(node.base, _natural(node.base))

    def _settle(self, node: Node, order: Order) -> None:
        if node not in self.orders:
            self.orders[node] = order
            self._spread([node])

    def _spread(self, queue: list[Node]) -> None:
        for node in queue:
            for (shape, members), index in self._spaces.pop(node, ()):
                loop_order = _order_through(index, self.orders[node], len(shape))
                for other, other_index in members:
                    if other not in self.orders:
                        self.orders[other] = _order_behind(other_index, loop_order)
                        queue.append(other)
                members.clear()

    def _choose_method(self, node: Node) -> None:
        method = self.methods[node] = min(self._methods(node), key=lambda method: self._cycles(node, method))
        for factor, order in zip(method.factors, method.orders, strict=True):
            self._settle(factor.base, order)
            self._copies.add((factor.base, order))
        self._settle(node, method.result)

    def _methods(self, node: Node) -> Iterator[Method]:
        rank, space = len(node.shape), range(len(node.args[0].shape))
        current = self.orders.get(node, _natural(node))
        keeps_depth = _is_short_row_of_input(max(node.args[:2], key=lambda factor: factor.base.size), rank)
        for a, b in (node.args[:2], node.args[1::-1]):
            as_is = [self.orders.get(x.base, _natural(x.base)) for x in (a, b)]
            for axis in space:
                if axis >= rank:
                    form, results = tiling.dot, [_innermost(current, last) for last in range(rank)]
                    a_orders = [_contiguous_along(a, as_is[0], axis)]
                elif b.varies(axis) and not a.varies(axis):
                    form, results = tiling.outer, [_innermost(current, axis)]
                    a_orders = [as_is[0], _contiguous_along(a, as_is[0], space[-1])]
                else:
                    continue
                b_orders = [as_is[1], _contiguous_along(b, as_is[1], axis)]
                for result, *orders in dict.fromkeys(itertools.product(results, a_orders, b_orders)):
                    axes = _axes(node, (a, b), orders, result)
                    parts, axes = (1, axes) if keeps_depth else sharing.in_parts(axes, node.dtype.itemsize)
                    if tiled := form(axes, node.dtype.itemsize, self.machine):
                        yield Method(tiled, (a, b), (orders[0], orders[1]), result, parts)

    def _cycles(self, node: Node, method: Method) -> float:
        """Those of the product, of the copies that it needs, and of the loops that will read its result."""
        cycles = method.tiling.cycles
        for factor, order in zip(method.factors, method.orders, strict=True):
            base = factor.base
            if self.orders.get(base, order) != order and (base, order) not in self._copies:
                repeats = node.scope.length if node.scope and not base.scope else 1
                cycles += self._transposing(base, order) / repeats
        if node in self.orders:
            return cycles + (method.result != self.orders[node]) * self._transposing(node, method.result)
        inner, lanes = method.result[-1], self.machine.lanes(node.dtype)
        vectors = node.size / node.shape[inner] * (tiling.ceil_div(node.shape[inner], lanes) + 0.5)
        slides = any(line[inner + 1] and sum(map(bool, line[1:])) > 1 for x in node.args[:2] for line in x.index)
        return cycles + 4 * vectors + 4 * node.size * slides  # pooling is likely to stride along a sliding axis

    def _transposing(self, node: Node, order: Order) -> float:
        narrow = min(node.shape[order[-1]], node.shape[self.orders[node][-1]]) < self.machine.lanes(node.dtype)
        return STEP_CYCLES + node.size * TRANSPOSE_CYCLES * (2 if narrow else node.dtype.itemsize / 4)


def _is_short_row_of_input(factor: Node, rank: int) -> bool:
    """Whether the depth runs along the rows of weights or of a batch, which the other steps divide by rows."""
    base = factor.base
    return (
        base.kind == "input" and len(base.shape) > 1 and base.shape[-1] < LONG_ROW and any(factor.index[-1][rank + 1 :])
    )


def _complex_operands(node: Node) -> list[Node]:
    """NumPy needs the two parts of each number side by side."""
    terms = node.detail.args if node.kind == "numpy" and node.detail != "copy" else ()
    return [arg for arg, term in zip(node.args, terms, strict=False) if term.dtype in PARTS and arg.kind != "view"]


def _takes_rows(node: Node) -> bool:
    """Such a gather copies runs of memory, but only while its last axis stays innermost."""
    return node.kind == "gather" and len(node.args[0].shape) >= len(node.args) and node.shape[-1] >= 8


def _natural(node: Node) -> Order:
    return _short_first(node.shape, range(len(node.shape)))


def _short_first(shape: Shape, order: Sequence[int]) -> Order:
    return tuple(sorted(order, key=lambda axis: shape[axis] > 1))


def _innermost(order: Order, axis: int) -> Order:
    return (*(other for other in order if other != axis), axis)


def _contiguous_along(view: Node, order: Order, axis: int) -> Order:
    """The order nearest to `order` under which a step along the view's `axis` is short."""
    return next((_innermost(order, at) for at, line in enumerate(view.index) if line[axis + 1]), order)


def _order_behind(index: Index, order: Order) -> Order:
    """The order of an array that suits a loop, in `order`, over a view of it."""
    depths = [max((at for at, axis in enumerate(order) if line[axis + 1]), default=-1) for line in index]
    return tuple(sorted(range(len(index)), key=depths.__getitem__))


def _order_through(index: Index, order: Order, rank: int) -> Order:
    """The order of a loop over a view that suits an array in `order`."""

    def depth(axis: int) -> tuple[int, int]:
        steps = [(at, -abs(index[own][axis + 1])) for at, own in enumerate(order) if index[own][axis + 1]]
        return min(steps, default=(-1, 0))

    return tuple(sorted(range(rank), key=depth))


def _axes(node: Node, factors: tuple[Node, Node], orders: Sequence[Order], result: Order) -> tiling.Axes:
    shape, rank = factors[0].shape, len(node.shape)
    a, b = (
        locate(x.index, dense_strides(x.base.shape, order), len(shape))[1]
        for x, order in zip(factors, orders, strict=True)
    )
    c = dense_strides(node.shape, result)
    biases = [locate(x.index, dense_strides(x.base.shape, range(len(x.base.shape))), rank)[1] for x in node.args[2:]]
    dims = [Dim(*values) for values in itertools.zip_longest(shape, a, b, c, *biases, fillvalue=0)]
    return tiling.Axes(
        batch=tuple(dim for dim in dims[:rank] if dim.a and dim.b),
        rows=tuple(dim for dim in dims[:rank] if not dim.b),
        columns=tuple(dim for dim in dims[:rank] if not dim.a),
        depth=tuple(dims[rank:]),
    )


def _spaces(node: Node) -> Iterator[Space]:
    """The loops that compute `node`, as far as their order is free."""

    def space(views: Sequence[Node], *others: tuple[Node, Index]) -> Space:
        return views[0].shape, [*((view.base, view.index) for view in views), *others]

    itself = identity(len(node.shape))
    if node.kind == "map":
        yield space(node.args, (node, itself))
    elif node.kind == "reduce":
        rank = len(node.args[0].shape)
        yield space(node.args, (node, following([a for a in range(rank) if a not in node.detail[1]], rank)))
    elif node.kind == "assemble":
        yield from (space([write.value], (node, write.index)) for write in node.detail if not write.picks)
    elif node.kind == "item":
        sequence = node.args[0]
        yield node.shape, [(sequence.base, tuple(line[:1] + line[2:] for line in sequence.index)), (node, itself)]
    elif node.kind == "scan":
        for carry, update in zip(node.detail.carries, node.detail.updates, strict=True):
            yield space([update, carry])
    elif node.kind == "final":
        yield space([node.args[0].detail.carries[node.detail], node])
    elif node.kind == "stacked":
        rank = len(node.shape) - 1
        yield space([node.args[0].detail.outputs[node.detail]], (node, following([None, *range(rank)], rank)))

"""Lowering: groups of nodes become steps over buffers.

Every stored node gets a buffer of its own, and results are copied to the caller's at the very end. That is always
right, and the next pass drops the copies that it can.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinygrad_nn.compiler.plan import sharing
from tinygrad_nn.compiler.plan.fuse import Fusion
from tinygrad_nn.compiler.plan.graph import Flow, Node, Recurrence
from tinygrad_nn.compiler.plan.indexing import Index, Shape, compose, dense_strides, following, identity, locate
from tinygrad_nn.compiler.plan.layout import Layout, Order
from tinygrad_nn.compiler.plan.nest import arrange
from tinygrad_nn.compiler.plan.operations import DTYPES
from tinygrad_nn.compiler.plan.steps import Access, Buffer, Call, Check, Instruction, Loop, Product, Repeat, Step, Store


def lower(flow: Flow, fusion: Fusion, layout: Layout) -> list[Step]:
    """The steps that compute the outputs of `flow`."""
    lowering = _Lowering(flow, fusion, layout)
    for group in fusion.groups:
        lowering.add_group(group)
    for node, position in sorted(flow.outputs, key=lambda output: output[1] < flow.inputs):
        target = lowering.argument(node, position)
        target.buffer.overwritten = position < flow.inputs
        if node.dtype in DTYPES:
            lowering.copy(node.shape, lowering.access(node), target, None)
        else:
            lowering.steps[None].append(Call(None, [lowering.access(node)], [target], [node.shape] * 2))
    return lowering.steps[None]


def _through(place: Access, index: Index, rank: int) -> Access:
    offset, strides = locate(index, place.strides, rank)
    return Access(place.buffer, place.offset + offset, strides)


def _window(sequence: Access, node: Node, scope: Recurrence) -> Access:
    """The slice of `sequence`, shaped like `node`, that belongs to the current step and part of a scan."""
    step, *strides = sequence.strides
    start, advance = ((scope.length - 1) * step, -step) if scope.reverse else (0, step)
    window = Buffer(node.size, node.dtype, parent=sequence.buffer, start=sequence.offset + start, advance=advance)
    window.part_advance = node.shape[0] * strides[0] if scope.parts > 1 else 0
    return Access(window, 0, tuple(strides))


class _Body:
    """Builds the body of one loop."""

    def __init__(self, lowering: _Lowering, shape: Shape) -> None:
        self.lowering, self.rank = lowering, len(shape)
        self.values: list[Instruction] = []
        self._known: dict[tuple[Node, Index], int] = {}

    def value(self, node: Node, index: Index | None = None) -> int:
        """The position in the body of `node` at `index`."""
        index = (
            node.index if index is None else compose(node.index, index, self.rank) if node.base is not node else index
        )
        node = node.base
        if (node, index) in self._known:
            return self._known[node, index]
        if node.kind == "number":
            return self._append(node, index, Instruction("number", node.dtype, detail=node.detail))
        if node in self.lowering.fusion.stored:
            access = _through(self.lowering.place(node), index, self.rank)
            return self._append(node, index, Instruction("load", node.dtype, detail=access))
        return self.compute(node, index)

    def compute(self, node: Node, index: Index) -> int:
        """Like `value`, for a node that is not read from memory."""
        if node.kind == "map":
            args = tuple(self.value(arg, index) for arg in node.args)
            return self._append(node, index, Instruction(node.detail, node.dtype, args))
        source, picks = self.lowering.access(node.args[0]), tuple(self.value(arg, index) for arg in node.args[1:])
        trailing = source.strides[len(picks) :]
        rest = Access(source.buffer, source.offset, (0,) * (len(node.shape) - len(trailing)) + trailing)
        access = _through(rest, index, self.rank)
        access.picks = tuple(zip(picks, source.strides, strict=False))
        return self._append(node, index, Instruction("load", node.dtype, picks, access))

    def _append(self, node: Node, index: Index, value: Instruction) -> int:
        self._known[node, index] = len(self.values)
        self.values.append(value)
        return len(self.values) - 1


class _Lowering:
    def __init__(self, flow: Flow, fusion: Fusion, layout: Layout) -> None:
        self.fusion, self.layout = fusion, layout
        self.steps: dict[Recurrence | None, list[Step]] = defaultdict(list)
        self._places: dict[Node, Access] = {}
        self._copies: dict[tuple[Node, Order], Access] = {}
        self._carried: dict[Node, Access] = {}  # each carry, over all parts
        self._arguments: dict[int, Buffer] = {}
        self._results: dict[Node, list[Node]] = defaultdict(list)
        for node in flow.nodes:
            if node.kind in ("result", "final", "stacked"):
                self._results[node.args[0]].append(node)

    def argument(self, node: Node, position: int) -> Access:
        """One of the caller's buffers."""
        buffer = self._arguments.setdefault(position, Buffer(node.size, node.dtype, position))
        return Access(buffer, 0, dense_strides(node.shape, range(len(node.shape))))

    def place(self, node: Node) -> Access:
        """Where a stored node lies."""
        if node not in self._places:
            self._places[node] = self._new_place(node, self.layout.orders[node])
        return self._places[node]

    def _new_place(self, node: Node, order: Order) -> Access:
        if node.kind == "input":
            return self.argument(node, node.detail)
        if node.kind == "final":
            return self._carried[node.args[0].detail.carries[node.detail]]
        if node.kind == "carry" and node.scope:
            first = node.args[0]
            whole = self._carried[node] = Access(Buffer(first.size, node.dtype), 0, dense_strides(first.shape, order))
            return _window(Access(whole.buffer, 0, (0, *whole.strides)), node, node.scope)
        if node.kind == "item" and node.scope:
            return _window(self.access(node.args[0]), node, node.scope)
        value = np.array(np.transpose(node.detail, order), order="C") if node.kind in ("number", "constant") else None
        return Access(Buffer(node.size, node.dtype, value=value), 0, dense_strides(node.shape, order))

    def access(self, node: Node) -> Access:
        """Where a stored node, or a view of one, lies."""
        return _through(self.place(node.base), node.index, len(node.shape))

    def copy(self, shape: Shape, source: Access, target: Access, scope: Recurrence | None) -> None:
        source, target = (Access(access.buffer, access.offset, access.strides) for access in (source, target))
        self._add_loop(Loop(shape, [Instruction("load", source.buffer.dtype, (), source)], [Store(target, 0)]), scope)

    def _add_loop(self, loop: Loop, scope: Recurrence | None) -> None:
        self.steps[scope] += arrange(loop, self.layout.machine)

    def add_group(self, group: Sequence[Node]) -> None:
        """Append the steps of one group."""
        node = group[0]
        match node.kind:
            case "map" | "gather" | "reduce":
                self._add_fused(group)
            case "assemble":
                self._add_writes(node)
            case "contract":
                self._add_product(node)
            case "guard":
                self.steps[node.scope].append(Check([self.access(node.args[0])]))
            case "numpy":
                self._add_call(node)
            case "carry":
                self.place(node)
                self.copy(node.args[0].shape, self.access(node.args[0]), self._carried[node], None)
            case "scan":
                self._add_scan(node)

    def _add_fused(self, group: Sequence[Node]) -> None:
        last = group[-1]
        shape, reduced = (last.args[0].shape, last.detail[1]) if last.kind == "reduce" else (last.shape, ())
        body, stores, rank = _Body(self, shape), [], len(shape)
        for node in group:
            if node.kind == "reduce":
                kept = following([axis for axis in range(rank) if axis not in reduced], rank)
                target = _through(self.place(node), kept, rank)
                stores.append(Store(target, body.value(node.args[0]), reduction=node.detail[0]))
            else:
                value = body.compute(node, identity(rank))
                stores += [Store(self.access(node), value)] if node in self.fusion.shared else []
        self._add_loop(Loop(shape, body.values, stores, reduced), last.scope)

    def _add_writes(self, node: Node) -> None:
        for write in node.detail:
            shape = write.value.shape
            body, target = _Body(self, shape), _through(self.place(node), write.index, len(shape))
            value = body.value(write.value)
            target.picks = tuple(zip(map(body.value, write.picks), self.place(node).strides, strict=False))
            self._add_loop(Loop(shape, body.values, [Store(target, value, write.adds)], (), write.clashing), node.scope)

    def _reordered(self, node: Node, order: Order) -> Access:
        """A copy of `node` with its axes in `order`, made at most once."""
        place = self.place(node)
        if place.strides == dense_strides(node.shape, order):
            return place
        if (node, order) not in self._copies:
            self._copies[node, order] = Access(Buffer(node.size, node.dtype), 0, dense_strides(node.shape, order))
            self.copy(node.shape, place, self._copies[node, order], node.scope)
        return self._copies[node, order]

    def _add_product(self, node: Node) -> None:
        method = self.layout.methods[node]
        operands = list(zip(method.factors, method.orders, strict=True))
        operands += [(bias, tuple(range(len(bias.base.shape)))) for bias in node.args[2:]]
        reads = [_through(self._reordered(x.base, order), x.index, len(x.shape)) for x, order in operands]
        result = Access(Buffer(method.parts * node.size, node.dtype), 0, dense_strides(node.shape, method.result))
        reads, late = (reads, []) if method.parts == 1 else (reads[:2], reads[2:])
        work = sharing.work(method.tiling, node.dtype.itemsize)
        self.steps[node.scope].append(Product(method.tiling, reads, [result], work))
        if method.parts > 1:
            parts = [Access(result.buffer, part * node.size, result.strides) for part in range(method.parts)]
            result = Access(Buffer(node.size, node.dtype), 0, result.strides)
            self._add_up(node.shape, parts + late, result, node.scope)
        self.copy(node.shape, result, self.place(node), node.scope)

    def _add_up(self, shape: Shape, terms: Sequence[Access], target: Access, scope: Recurrence | None) -> None:
        dtype = target.buffer.dtype
        body = [Instruction("load", dtype, (), term) for term in terms]
        for at in range(1, len(terms)):
            body.append(Instruction("add", dtype, (len(body) - 1 if at > 1 else 0, at)))
        self._add_loop(Loop(shape, body, [Store(replace(target), len(body) - 1)]), scope)

    def _add_call(self, node: Node) -> None:
        has_several = node.detail != "copy" and node.detail.has_several
        results = self._results[node] if has_several else [node]
        picks = [result.detail for result in results] if has_several else []
        reads, writes = ([self.access(x) for x in nodes] for nodes in (node.args, results))
        term = None if node.detail == "copy" else node.detail
        self.steps[None].append(Call(term, reads, writes, [x.shape for x in (*node.args, *results)], picks))

    def _add_scan(self, node: Node) -> None:
        scan = node.detail
        for result in self._results[node]:
            if result.kind == "stacked":
                output = scan.outputs[result.detail]
                window = _window(self.place(result), output, scan.scope)
                self.copy(output.shape, self.access(output), window, scan.scope)
        for carry, update in zip(scan.carries, scan.updates, strict=True):
            self.copy(carry.shape, self.access(update), self.place(carry), scan.scope)
        self.steps[None].append(Repeat(scan.scope.length, self.steps.pop(scan.scope, []), scan.scope.parts))

"""Ops that move elements: reshapes, padding, concatenation, gathers and scatters, as views and assembled arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from tinygrad_nn.compiler.plan.formulas import Real
from tinygrad_nn.compiler.plan.graph import Graph, Node, Write
from tinygrad_nn.compiler.plan.indexing import Index, Shape, dense_strides, following, identity, row, sliced, windowed
from tinygrad_nn.compiler.plan.pieces import Box, box_of, without

MOST_SEGMENTS, MOST_WASTE = 8, 1.6
MOST_PHASES = 9
LONGEST_RUNNING = 32
FEWEST_TO_PAD_APART = 1 << 16


def reshape(graph: Graph, x: Node, shape: Shape) -> Node:
    """Splitting axes is a view. Merging them is a copy, which a later pass drops when the layout allows."""
    runs = _matching_runs(x.shape, shape)
    if all(len(old) == 1 for old, _ in runs):
        merged = graph.restrict(x, [old[0] for old, _ in runs])
    else:
        index = _splitting([old for old, _ in runs], x.shape)
        merged = graph.assemble(tuple(math.prod(x.shape[a] for a in old) for old, _ in runs), [Write(x, index)])
    return graph.view(merged, shape, _splitting([new for _, new in runs], shape))


def _matching_runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes, from each shape, that hold the same elements."""
    olds, news = ([axis for axis, size in enumerate(shape) if size > 1] for shape in (old, new))
    runs = []
    while olds:
        before, after = [olds.pop(0)], [news.pop(0)]
        while excess := math.prod(old[a] for a in before) - math.prod(new[a] for a in after):
            if excess > 0:
                after.append(news.pop(0))
            else:
                before.append(olds.pop(0))
        runs.append((before, after))
    return runs


def _splitting(runs: list[list[int]], shape: Shape) -> Index:
    steps = [dense_strides(tuple(shape[axis] for axis in run), range(len(run))) for run in runs]
    return tuple(row(len(shape), dict(zip(run, step, strict=True))) for run, step in zip(runs, steps, strict=True))


def _whole(x: Node) -> Write:
    return Write(x, identity(len(x.shape)))


def concatenate(graph: Graph, parts: Sequence[Node], axis: int) -> Node:
    """Nodes of one dtype, joined along `axis`."""
    writes, start = [], 0
    for part in parts:
        ranges = [range(size) for size in part.shape]
        ranges[axis] = range(start, start := start + part.shape[axis])
        writes.append(Write(part, sliced(ranges)))
    return graph.assemble((*parts[0].shape[:axis], start, *parts[0].shape[axis + 1 :]), writes)


def running(graph: Graph, name: str, x: Node, axis: int) -> Node | None:
    """A short running sum or product, one element after another. It pays only by keeping a scan native."""
    if x.scope is None or x.shape[axis] > LONGEST_RUNNING:
        return None
    before, after = [*map(range, x.shape[:axis])], [*map(range, x.shape[axis + 1 :])]
    parts = [take_slice(graph, x, [*before, range(at, at + 1), *after]) for at in range(x.shape[axis])]
    return concatenate(graph, list(itertools.accumulate(parts, lambda a, b: graph.map(name, a, b))), axis)


def take_slice(graph: Graph, x: Node, ranges: Sequence[range]) -> Node:
    """`x[ranges]`. What lies within one part of a concatenation is read from that part, so the whole may go unmade."""
    shape = tuple(map(len, ranges))
    for part, places in _joined_parts(x):
        pairs = list(zip(ranges, places, strict=True))
        if all(span[0] in place and span[-1] in place for span, place in pairs):
            inner = [range(span.start - place.start, span.stop - place.start, span.step) for span, place in pairs]
            return graph.view(part, shape, sliced(inner))
    return graph.view(x, shape, sliced(ranges))


def _joined_parts(x: Node) -> Iterator[tuple[Node, Box]]:
    """The parts of a short concatenation, and where each lies."""
    if x.kind == "assemble" and len(x.detail) <= MOST_SEGMENTS and sum(w.value.size for w in x.detail) == x.size:
        yield from ((write.value, box) for write in x.detail if (box := box_of(write)) is not None)


def put_slice(graph: Graph, x: Node, value: Node, ranges: Sequence[range]) -> Node:
    """`x` with `value` at `ranges`."""
    value = graph.cast(value, x.dtype)
    if tuple(ranges) == tuple(map(range, x.shape)):
        return value
    is_padding = x.base.kind == "number" and all(span.step == 1 for span in ranges)
    if is_padding and value.size >= max(FEWEST_TO_PAD_APART, x.size // 2):  # the interior is written only once
        borders = without(tuple(map(range, x.shape)), tuple(ranges))
        fills = [Write(graph.view(x.base, tuple(map(len, box)), ()), sliced(box)) for box in borders]
        return graph.assemble(x.shape, [*fills, Write(value, sliced(ranges))])
    return graph.assemble(x.shape, [_whole(x), Write(value, sliced(ranges))])


def overlap_add(graph: Graph, x: Node, size: Shape, stride: Shape, shape: Shape) -> Node:
    """The adjoint of sliding windows."""
    first = len(shape) - len(size)
    overlaps = any(width > step for width, step in zip(size, stride, strict=True))
    clashing = tuple(range(first, len(x.shape))) if overlaps else ()
    write = Write(x, windowed(len(shape), stride), adds=overlaps, clashing=clashing)
    covers = not overlaps and x.size == math.prod(shape)
    return graph.assemble(shape, [write] if covers else [_whole(graph.number(0, x.dtype, shape)), write])


def transposed_convolution(graph: Graph, a: Node, b: Node, rank: int, shape: Shape) -> Node | None:
    """`overlap_add(contract(a, b, rank))` at stride 1, as one product over windows of the padded factor.

    That multiplies some zeros, but never stores a value for every element of every window.
    """
    count = rank - len(shape)
    places, offsets = range(len(shape) - count, len(shape)), range(len(shape), rank)
    signal, kernel = (b, a) if any(map(a.varies, offsets)) else (a, b)
    waste = math.prod(shape[axis] / a.shape[axis] for axis in places)
    if any(map(signal.varies, offsets)) or any(map(kernel.varies, places)) or waste > MOST_WASTE:
        return None
    space = shape + a.shape[len(shape) :]
    axes = [axis for axis in range(len(space)) if axis in places or signal.varies(axis)]
    margins = [a.shape[axis + count] - 1 if axis in places else 0 for axis in axes]
    signal = graph.restrict(signal, axes)
    ranges = [range(margin, margin + size) for margin, size in zip(margins, signal.shape, strict=True)]
    zeros = graph.number(0, a.dtype, tuple(span.stop + span.start for span in ranges))
    windows = tuple(row(len(space), {axis: 1, axis + count: 1} if axis in places else {axis: 1}) for axis in axes)
    flipped = tuple(
        row(len(space), {axis: -1}, size - 1) if axis in offsets else row(len(space), {axis: int(axis not in places)})
        for axis, size in enumerate(space)
    )
    signal = graph.view(put_slice(graph, zeros, signal, ranges), space, windows)
    return graph.contract(signal, graph.view(kernel, space, flipped), len(shape))


def strided_transposed_convolution(graph: Graph, a: Node, b: Node, stride: Shape, shape: Shape) -> Node | None:
    """The same at any stride, by phases: every `stride`-th element of the result comes from every `stride`-th tap."""
    first, rank = len(shape) - len(stride), len(shape) + len(stride)
    places, taps, writes = a.shape[first : len(shape)], a.shape[len(shape) : rank], []
    if math.prod(stride) > MOST_PHASES or any(count < step for count, step in zip(taps, stride, strict=True)):
        return None
    for phase in itertools.product(*map(range, stride)):
        picked = [range(*each) for each in zip(phase, taps, stride, strict=True)]
        ranges = [*map(range, a.shape[: len(shape)]), *picked, *map(range, a.shape[rank:])]
        left, right = (graph.view(x, tuple(map(len, ranges)), sliced(ranges)) for x in (a, b))
        spans = [
            range(x.start, x.start + (n + len(x) - 1) * x.step, x.step) for x, n in zip(picked, places, strict=True)
        ]
        if not (part := transposed_convolution(graph, left, right, rank, (*shape[:first], *map(len, spans)))):
            return None
        writes.append(Write(part, sliced([*map(range, shape[:first]), *spans])))
    covers = sum(write.value.size for write in writes) == math.prod(shape)
    return graph.assemble(shape, writes if covers else [_whole(graph.number(0, a.dtype, shape)), *writes])


def positions(graph: Graph, indices: Sequence[Node], sizes: Shape) -> tuple[list[Node], list[Node]]:
    """Indices as positions that are safe to use whatever they hold, and where each one was out of range."""
    safe, wrong = [], []
    zero = graph.number(0, np.int64)
    for index, size in zip(indices, sizes, strict=False):
        if index.base.kind == "constant" and -size <= index.base.detail.min() and index.base.detail.max() < size:
            safe.append(graph.view(graph.constant(index.base.detail.astype(np.int64) % size), index.shape, index.index))
            continue
        index, limit = graph.cast(index, np.int64), graph.number(size, np.int64)
        index = graph.map("where", graph.map("less", index, zero, dtype=bool), graph.map("add", index, limit), index)
        wrong.append(outside(graph, index, size))
        safe.append(graph.map("where", wrong[-1], zero, index))
    return safe, wrong


def outside(graph: Graph, index: Node, size: int) -> Node:
    """Where `index` is not in `range(size)`. A negative number is a huge one once it is unsigned."""
    return graph.map("greater_equal", graph.cast(index, np.uint64), graph.number(size, np.uint64), dtype=bool)


def _spread(graph: Graph, picks: Sequence[Node], shape: Shape, rank: int) -> tuple[Node, ...]:
    """`picks`, broadcast along the first `rank` axes of `shape` and repeated along the rest."""
    return tuple(graph.expand(graph.broadcast(pick, shape[:rank]), range(rank), shape) for pick in picks)


def gather(graph: Graph, x: Node, picks: Sequence[Node], shape: Shape) -> Node:
    """`x[picks]`, which has `shape`."""
    rank = len(shape) - len(x.shape) + len(picks)
    return graph.node("gather", shape, x.dtype, [x, *_spread(graph, picks, shape, rank)])


def search(graph: Graph, table: Node, x: Node, side: str) -> Node:
    """`np.searchsorted`, as a binary search that settles one bit of the position at a time."""

    def is_less(a: Real, b: Real) -> Real:
        return (b > a) | (~b.equals(b) & a.equals(a))  # NaN sorts last

    key, found = Real(graph, x), Real(graph, graph.number(0, np.int64, x.shape))
    for bit in reversed(range(table.size.bit_length())):
        further = (found + 2**bit).map("minimum", table.size)
        passed = Real(graph, gather(graph, table, [(further - 1).node], x.shape))
        found = (is_less(passed, key) if side == "left" else ~is_less(key, passed)).choose(further, found)
    return found.node


def scatter(graph: Graph, x: Node, value: Node, picks: Sequence[Node], *, adds: bool) -> Node:
    """`x` after `value` is stored at, or added to, `x[picks]`."""
    leading = np.broadcast_shapes(*(pick.shape for pick in picks))
    shape, rank = leading + x.shape[len(picks) :], len(leading)
    index = following([*[None] * len(picks), *range(rank, len(shape))], len(shape))
    value = graph.broadcast(graph.cast(value, x.dtype), shape)
    write = Write(value, index, adds, _spread(graph, picks, shape, rank), tuple(range(rank)))
    return graph.assemble(x.shape, [_whole(x), write])


class Sparse:
    """Arrays that are mostly zeros, as the gradients of slices are. Their sums never touch the zeros."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._segments: dict[Node, tuple[int, list[tuple[range, Node]]]] = {}
        self._patches: dict[Node, Write] = {}

    def embed(self, x: Node, ranges: Sequence[range], shape: Shape) -> Node:
        """Zeros, with `x` at `ranges`."""
        cut = [axis for axis, span in enumerate(ranges) if span != range(shape[axis])]
        if len(cut) == 1 and ranges[cut[0]].step == 1 and x.size:
            node = self._join(cut[0], [(ranges[cut[0]], x)], shape)
        else:
            node = put_slice(self.graph, self.graph.number(0, x.dtype, shape), x, ranges)
        if 0 < 4 * x.size <= node.size:
            self._patches[node] = Write(x, sliced(ranges), adds=True)
        return node

    def add(self, a: Node, b: Node) -> Node | None:
        """The sum of two nodes of one shape and dtype, if sparseness makes it cheaper."""
        if a in self._segments and b in self._segments:
            (axis, first), (other_axis, second) = self._segments[a], self._segments[b]
            if axis == other_axis and len(first + second) <= MOST_SEGMENTS:
                return self._join(axis, first + second, a.shape)
        for dense, sparse in ((a, b), (b, a)):
            if sparse in self._patches:
                return self.graph.assemble(a.shape, [_whole(dense), self._patches[sparse]])
        return None

    def _join(self, axis: int, segments: list[tuple[range, Node]], shape: Shape) -> Node:
        """The sum of segments along `axis`: a concatenation, cut wherever one of them starts or stops."""
        graph, parts = self.graph, []
        cuts = sorted({0, shape[axis], *(end for span, _ in segments for end in (span.start, span.stop))})
        for start, stop in itertools.pairwise(cuts):
            part_shape, total = (*shape[:axis], stop - start, *shape[axis + 1 :]), None
            for span, x in segments:
                if start in span:
                    ranges = [range(size) for size in shape]
                    ranges[axis] = range(start - span.start, stop - span.start)
                    piece = graph.view(x, part_shape, sliced(ranges))
                    total = graph.map("add", total, piece) if total else piece
            parts.append(total or graph.number(0, segments[0][1].dtype, part_shape))
        node = concatenate(graph, parts, axis)
        self._segments[node] = (axis, segments)
        return node

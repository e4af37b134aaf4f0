"""Elementwise work on shifted arrays, done region by region.

A stencil adds arrays that are rolled, padded or patched. Each is one large box of another array and a thin border.
Computing the sum box by box makes the interior a single loop, and the shifted arrays are never stored.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tinygrad_nn.compiler.plan.graph import Graph, Node, Write
from tinygrad_nn.compiler.plan.indexing import sliced

Box = tuple[range, ...]
Piece = tuple[Box, Node]

FEWEST_ELEMENTS, MOST_PIECES = 2048, 32
INTERIOR = 0.6  # the share of an array that its largest box must hold


def box_of(write: Write) -> Box | None:
    """Where a write puts its value, if that is a plain box."""
    shape = write.value.shape
    box = tuple(range(at, at + size) for (at, *_), size in zip(write.index, shape, strict=False))
    return box if len(write.index) == len(shape) and write.index == sliced(box) and not write.picks else None


def pieces_of(graph: Graph, node: Node) -> list[Piece] | None:
    """Boxes that cover a large assembled array without overlap, and what each holds."""
    if node.kind != "assemble" or node.size < FEWEST_ELEMENTS or len(node.detail) > MOST_PIECES:
        return None
    if node.detail[-1].adds and node.args[0].base.kind == "assemble":
        return None  # a long sum of patches is best done in place
    pieces: list[Piece] = []
    for write in node.detail:
        if (box := box_of(write)) is None:
            return None
        new = [(box, write.value)]
        if write.adds:
            overlaps = [(common, piece) for piece in pieces if all(common := _common(piece[0], box))]
            new = [(at, graph.map("add", _part(graph, old, at), _part(graph, new[0], at))) for at, old in overlaps]
        pieces = [(rest, _part(graph, piece, rest)) for piece in pieces for rest in without(piece[0], box)] + new
    return pieces


def has_interior(pieces: Sequence[Piece] | None) -> bool:
    """Whether most of the array is one box, which is more than a repeated number."""
    sizes = [node.size for _, node in pieces or ()]
    return any(node.size >= INTERIOR * sum(sizes) and node.base.kind != "number" for _, node in pieces or ())


def overlaid(graph: Graph, operands: Sequence[Sequence[Piece]]) -> list[tuple[Box, list[Node]]] | None:
    """The boxes within which each operand is one piece, and the operands there. None if they are too many."""
    regions = [(piece[0], [piece]) for piece in operands[0]]
    for pieces in operands[1:]:
        meetings = ((_common(box, piece[0]), [*earlier, piece]) for box, earlier in regions for piece in pieces)
        regions = [(box, members) for box, members in meetings if all(box)]
    largest, total = max(_size(box) for box, _ in regions), sum(_size(box) for box, _ in regions)
    if len(regions) > MOST_PIECES or largest < INTERIOR * total:
        return None
    return [(box, [_part(graph, piece, box) for piece in members]) for box, members in regions]


def _size(box: Box) -> int:
    return math.prod(map(len, box))


def _common(a: Box, b: Box) -> Box:
    return tuple(range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True))


def without(box: Box, hole: Box) -> Iterator[Box]:
    """Slabs that cover what `hole` leaves of `box`."""
    if not all(hole := _common(box, hole)):
        yield box
        return
    for axis, (span, gap) in enumerate(zip(box, hole, strict=True)):
        for side in filter(None, (range(span.start, gap.start), range(gap.stop, span.stop))):
            yield (*hole[:axis], side, *box[axis + 1 :])


def _part(graph: Graph, piece: Piece, box: Box) -> Node:
    """What a piece holds in `box`, which lies within it."""
    within = [range(x.start - outer.start, x.stop - outer.start) for x, outer in zip(box, piece[0], strict=True)]
    return graph.view(piece[1], tuple(map(len, box)), sliced(within))

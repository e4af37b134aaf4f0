"""Prefetches, for operands that outgrow the caches and for results whose memory another core may hold.

A prefetch never faults, whatever its address.
"""

from __future__ import annotations

from collections.abc import Iterator

from tinygrad_nn.compiler.native.ir import BITS, Operand, Pointer, Variable
from tinygrad_nn.compiler.plan.steps import Buffer, Tiling
from tinygrad_nn.compiler.plan.tiling import ceil_div

CACHED_BYTES = 1 << 18  # a smaller operand is near enough already
UNSHARED_BYTES = 1 << 14  # a smaller result is one thread's alone
MOST_TILES = 40  # more than this many make up for waiting on their panel
STEPS_PER_BURST, LINES_AHEAD = 16, 8
_READ_SOON, _WRITE = (0, 2, 1), (1, 3, 1)  # whether to write, how near to bring it, and that it is data


def _prefetch(pointer: Pointer, purpose: tuple[int, ...] = _READ_SOON) -> None:
    function = pointer.address.function
    function.call("llvm.prefetch.p0", [pointer.address, *(function.constant(number, "i32") for number in purpose)])


def claim_ahead(buffer: Buffer, pointer: Pointer, lanes: int) -> None:
    """Ask for the lines that a loop, which now stores `lanes` elements at `pointer`, will soon come to."""
    line = 64 // buffer.dtype.itemsize
    if lanes > 1 and buffer.size * buffer.dtype.itemsize >= 2 * UNSHARED_BYTES and not buffer.overwritten:
        for at in range(0, lanes, line):
            _prefetch(pointer + (at + LINES_AHEAD * line), _WRITE)


class Prefetcher:
    """Serves the tiles of one panel."""

    def __init__(self, tiling: Tiling, b: Pointer) -> None:
        self.tiling, self.line, self.function = tiling, 512 // BITS[b.element], b.address.function
        self.bytes = {operand: tiling.elements(operand) * BITS[b.element] // 8 for operand in "abc"}
        slides = tiling.column.b == tiling.depth[-1].b
        is_plain = tiling.packing != "gather" and len(tiling.rows + tiling.depth) == 2 and not slides
        self.fetched = None  # pieces of the next panel
        fewest = 2 if tiling.form == "dot" else 1  # a lone dot tile reads long rows once, which the hardware follows
        if is_plain and self.bytes["b"] >= CACHED_BYTES and fewest <= tiling.tiles_per_task <= MOST_TILES:
            self.next_panel = b + tiling.tile[1] * tiling.column.b
            self.fetched = self.function.variable(self.function.word(0))

    def before_tile(self, a: Pointer, c: Pointer, height: int, width: int) -> None:
        """This tile's results, and the start of the next one's rows, from where the hardware takes over."""
        row, depth = self.tiling.rows[-1], self.tiling.depth[-1]
        for down in range(height):
            if self.bytes["c"] >= UNSHARED_BYTES:
                for across in {*range(0, width, self.line), width - 1}:
                    _prefetch(c + (down * row.c + across), _WRITE)
            if self.bytes["a"] >= CACHED_BYTES and depth.a == 1:
                for along in range(0, min(depth.size, 3 * self.line), self.line):
                    _prefetch(a + ((down + height) * row.a + along))

    def steps(self, length: Operand, stride: int) -> Iterator[Operand]:
        """A tile's loop along the depth. If few tiles share this panel, it stops now and then to fetch the next."""
        function, span = self.function, STEPS_PER_BURST * stride
        if self.fetched is None:
            yield from function.range(0, length, stride)
            return
        for start in function.range(0, length, span):
            self._fetch_piece(self.fetched, self.tiling.tiles_per_task * ceil_div(self.tiling.depth_block, span))
            yield from function.range(function.word(start), function.smaller(start + span, length), stride)

    def _fetch_piece(self, fetched: Variable, stops: int) -> None:
        """A panel is a number of runs of memory. Each of so many `stops` fetches a few runs, or a part of one."""
        tiling, is_across = self.tiling, self.tiling.column.b == 1
        sides = [(tiling.tile[1], tiling.column.b), (tiling.depth_block, tiling.depth[-1].b)]
        (runs, apart), (run, _) = sides[::-1] if is_across else sides
        lines = ceil_div(run, self.line) + (not is_across)
        each = ceil_div(runs * lines, stops)
        height, width = ceil_div(each, lines), min(each, lines)
        piece, across = fetched.get(), ceil_div(lines, width)
        corner = self.next_panel + (piece // across * (height * apart) + piece % across * (width * self.line))
        for down in range(height):
            for line in range(width):
                _prefetch(corner + (down * apart + line * self.line + is_across * (self.line - 1)))
        fetched.set(self.function.smaller(piece + 1, ceil_div(runs, height) * across))

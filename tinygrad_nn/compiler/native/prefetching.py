"""Prefetches for products whose operands outgrow the caches. A prefetch never faults, whatever its address."""

from __future__ import annotations

from tinygrad_nn.compiler.native.ir import BITS, Pointer
from tinygrad_nn.compiler.plan.steps import Tiling
from tinygrad_nn.compiler.plan.tiling import ceil_div, volume

CACHED_ELEMENTS = 1 << 18
FEW_TILES = 10


def _prefetch(pointer: Pointer) -> None:
    function = pointer.address.function
    settings = [function.constant(number, "i32") for number in (0, 2, 1)]  # to read, into level 2, data
    function.call("llvm.prefetch.p0", [pointer.address, *settings])


class Prefetcher:
    """Serves the tiles of one panel, in the outer form."""

    def __init__(self, tiling: Tiling, b: Pointer) -> None:
        self.tiling, self.line = tiling, 512 // BITS[b.element]
        dims = (*tiling.tasks, *tiling.rows, tiling.column, *tiling.depth)
        self.is_large = {name: volume(d for d in dims if getattr(d, name)) >= CACHED_ELEMENTS for name in "abc"}
        self.tiles = ceil_div(tiling.row_block, tiling.tile[0])
        is_plain = tiling.form == "outer" and tiling.packing != "gather" and len(tiling.rows + tiling.depth) == 2
        self.steps = None
        if is_plain and self.is_large["b"] and self.tiles <= FEW_TILES:
            self.next_panel = b + tiling.tile[1] * tiling.column.b
            self.steps = b.address.function.variable(b.address.function.word(0))

    def before_tile(self, a: Pointer, c: Pointer, height: int, width: int) -> None:
        """This tile's results, and the start of the next one's rows, from where the hardware takes over."""
        row, depth = self.tiling.rows[-1], self.tiling.depth[-1]
        for down in range(height):
            if self.is_large["c"]:
                for across in {*range(0, width, self.line), width - 1}:
                    _prefetch(c + (down * row.c + across))
            if self.is_large["a"] and depth.a == 1:
                for along in range(0, min(depth.size, 3 * self.line), self.line):
                    _prefetch(a + ((down + height) * row.a + along))

    def during_tile(self) -> None:
        """A line of the next panel every few steps, if there are too few tiles to make up for waiting on it."""
        if self.steps is None:
            return
        tiling, line, width = self.tiling, self.line, self.tiling.tile[1]
        across = ceil_div(width, line)
        lines = tiling.depth_block * across if tiling.column.b == 1 else width * (tiling.depth_block // line + 2)
        turn = self.steps.get() >> max(self.tiles * tiling.depth_block // lines, 1).bit_length() - 1
        self.steps.set(self.steps.get() + 1)
        if tiling.column.b == 1:
            _prefetch(self.next_panel + (turn // across * tiling.depth[-1].b + turn % across * line + (line - 1)))
        else:
            _prefetch(self.next_panel + (turn % width * tiling.column.b + turn // width * line))

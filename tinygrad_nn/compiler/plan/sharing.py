"""How threads share a product: by its tiles, and by parts of its depth where that keeps their data apart."""

from __future__ import annotations

from dataclasses import replace

from tinygrad_nn.compiler.plan.steps import Dim, Tiling, Work
from tinygrad_nn.compiler.plan.tiling import Axes, ceil_div, coalesce, volume

MOST_LANES = 16
BYTES_PER_CYCLE = 8  # from another core's cache, or the shared one
SHORTEST_PART, PART_BYTES = 64, 400_000  # the least depth, and multiplications times the size of an element
THIN, THIN_BYTES = 8, 100_000  # the depth over the shorter side, and the larger factor's size


def in_parts(axes: Axes, itemsize: int) -> tuple[int, Axes]:
    """Cut a deep, narrow product along its depth, so that each thread reads its own share of the factors.

    Returns the number of parts, whose results lie one after another and have yet to be summed, and given any bias.
    """
    outermost, *rest = coalesce(sorted(axes.depth, key=lambda dim: -abs(dim.a)))
    rows, columns, depth = volume(axes.rows), volume(axes.columns), volume(axes.depth)
    most = depth // max(rows, columns, SHORTEST_PART)
    most = min(most, max(2, most // 2), rows * columns * depth * itemsize // PART_BYTES)
    larger = outermost.a if rows > columns else outermost.b
    if larger > 1 and depth >= THIN * max(min(rows, columns), 4) and max(rows, columns) * depth * itemsize > THIN_BYTES:
        most = max(most, 2)  # the loops around it divide that factor by its rows, which are this depth
    counts = [n for n in (8, 4, 6, 2, 7, 5, 3) if outermost.size % n == 0] if rest else [8, 4, 2]
    parts = next((n for n in counts if n <= most), 1)
    if parts == 1 or axes.batch:
        return 1, axes
    grain = MOST_LANES if 1 in (outermost.a, outermost.b) and not rest else 1
    size = ceil_div(outermost.size, parts * grain) * grain
    part = Dim(parts, outermost.a * size, outermost.b * size, rows * columns)
    depths = (Dim(size, outermost.a, outermost.b), *rest)
    unbiased = (tuple(replace(dim, bias=0) for dim in dims) for dims in (axes.rows, axes.columns))
    return parts, Axes((part,), next(unbiased), next(unbiased), depths, parts * size - outermost.size)


def work(tiling: Tiling, itemsize: int) -> Work:
    """The tiles of a tiling, task by task. A thin product waits for memory, and not for arithmetic."""
    tasks = volume(tiling.tasks) * tiling.row_blocks * tiling.panels
    moving = sum(map(tiling.elements, "abc")) * itemsize / BYTES_PER_CYCLE
    return Work(tasks * tiling.tiles_per_task, tiling.tiles_per_task, max(tiling.cycles, moving))


def tile_at(tiling: Tiling, share: float) -> int:
    """The position in its `work` at which this share of the arithmetic is done. The last tasks may be small ones."""
    (height, width), rows = tiling.tile, tiling.rows[-1].size
    outer, share = divmod(share * volume(tiling.tasks), 1)
    block, row = divmod(share * rows, tiling.row_block)
    rows = min(rows - int(block) * tiling.row_block, tiling.row_block)
    panel, column = divmod(row / rows * tiling.column.size, width)
    tile = column / min(tiling.column.size - panel * width, width) * ceil_div(rows, height)
    return round(((outer * tiling.row_blocks + block) * tiling.panels + panel) * tiling.tiles_per_task + tile)

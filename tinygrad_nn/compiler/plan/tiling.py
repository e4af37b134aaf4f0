"""Tile a product for the registers and caches, and estimate its cycles so that ways to run it can be compared."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from tinygrad_nn.compiler.plan.steps import Dim, Machine, Tiling

# What any processor of the last ten years can keep close.
LEVEL_1_BYTES, LEVEL_2_BYTES = 32 << 10, 256 << 10
PAGE_BYTES, MAPPED_BYTES = 4 << 10, 256 << 10
SHORTEST_DEPTH_BLOCK = 128
FEW_TILES, MANY_TILES = 5, 20  # over which packing a panel never pays, and always does
LATENCY = 4  # of a multiply-add, of which two start in each cycle
MOST_ROWS = 8  # each row of a tile takes an address register
SMALLEST_CHUNK = 4_000  # estimated cycles that are worth handing to another thread


@dataclass(frozen=True)
class Axes:
    """The axes of a product, by role."""

    batch: tuple[Dim, ...]
    rows: tuple[Dim, ...]
    columns: tuple[Dim, ...]
    depth: tuple[Dim, ...]
    shortfall: int = 0  # of the last part of the depth


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def volume(dims: Iterable[Dim]) -> int:
    return math.prod(dim.size for dim in dims)


def pieces(size: int, step: int) -> list[tuple[int, int]]:
    """(how many, how long) for the whole steps in `size`, and for what is left over."""
    return [(count, length) for count, length in ((size // step, step), (1, size % step)) if count and length]


def coalesce(dims: Iterable[Dim]) -> tuple[Dim, ...]:
    """Merge neighbours that every operand crosses in one stride."""
    merged: list[Dim] = []
    for dim in dims:
        last = merged[-1] if merged else None
        if last and last.strides == tuple(stride * dim.size for stride in dim.strides):
            merged[-1] = Dim(last.size * dim.size, *dim.strides)
        else:
            merged.append(dim)
    return tuple(merged)


def _without(dims: Sequence[Dim], at: int) -> tuple[Dim, ...]:
    return (*dims[:at], *dims[at + 1 :])


@lru_cache(maxsize=4096)
def _best_tile(form: str, rows: int, columns: int, steps: int, registers: int) -> tuple[float, int, int]:
    """(cycles, height, width) of the tile that covers `rows` by `columns` accumulators fastest, over `steps` steps."""
    ending, load = (1.5, 0.5) if form == "outer" else (2.5, 0.7)
    options = []
    for height in range(1, min(rows, MOST_ROWS) + 1):
        for width in range(1, min(columns, 4 if form == "outer" else 6) + 1):
            if height * width + min(height, width) + 1 > registers:
                continue
            cycles = sum(
                down * across * (steps * (max(h * w / 2, (h + w) * load, LATENCY) + (h + w) / 16) + h * w * ending + 8)
                for down, h in pieces(rows, height)
                for across, w in pieces(columns, width)
            )
            variants = len(pieces(rows, height)) * len(pieces(columns, width))
            options.append((cycles * (1 + variants / 100), height, width))  # each variant takes time to compile
    return min(options)


def _depth_blocks(depth: Sequence[Dim], limit: int, multiple: int) -> tuple[int, int, int]:
    """(axis, block along it, number of blocks) such that a block holds about `limit` elements at most."""
    axis = next(axis for axis in range(len(depth)) if volume(depth[axis + 1 :]) <= limit)
    size, most = depth[axis].size, limit // volume(depth[axis + 1 :])
    multiple = multiple if axis == len(depth) - 1 else 1
    block = min(size, ceil_div(ceil_div(size, ceil_div(size, most)), multiple) * multiple)
    return axis, block, volume(depth[:axis]) * ceil_div(size, block)


def _row_blocks(
    tasks: tuple[Dim, ...], rows: tuple[Dim, ...], height: int, most: int
) -> tuple[tuple[Dim, ...], tuple[Dim, ...], int]:
    """(tasks, rows, block of the last row axis) such that a task has about `most` rows at most."""
    while len(rows) > 1 and volume(rows) > most:
        tasks, rows = (*tasks, rows[0]), rows[1:]
    size = rows[-1].size
    count = 1 if size <= most else 2 * ceil_div(size, 2 * most)
    return tasks, rows, min(size, ceil_div(ceil_div(size, count), height) * height)


def _most_rows(rows: int, row_bytes: int, cycles: float, divides_rows: bool) -> int:
    """Few enough to stay in the cache. Threads that divide the rows, as the loops around do, keep them in their own."""
    return min(LEVEL_2_BYTES // row_bytes, ceil_div(rows, 2 if divides_rows and cycles > 2 * SMALLEST_CHUNK else 1))


def _longest_block(depth: Sequence[Dim], itemsize: int, height: int, panel_bytes: int, is_direct: bool) -> int:
    """How much of the depth an outer tile may cross, given the bytes of `b` that each step reads."""
    longest = max(LEVEL_1_BYTES // panel_bytes, SHORTEST_DEPTH_BLOCK)
    a_bytes = min(abs(depth[-1].a) * itemsize, 64 + height * itemsize)
    if len(depth) == 1 and a_bytes >= 32:  # each step reads a new line of `a`, which the next tile needs again
        longest = LEVEL_1_BYTES * 3 // 4 // (panel_bytes + a_bytes)
    if len(depth) == 1 and is_direct:  # a panel that is read where it lies takes more of the cache than a packed one
        longest = min(longest, SHORTEST_DEPTH_BLOCK)
    return longest


def _far_apart(stride_bytes: int, count: int) -> bool:
    """Whether `count` cache lines, that far apart, crowd into too few sets of the cache, or lie on too many pages."""
    crowded = count * max(math.gcd(stride_bytes, PAGE_BYTES), 64) > LEVEL_1_BYTES
    return crowded or count * min(abs(stride_bytes), PAGE_BYTES) > MAPPED_BYTES


@lru_cache(maxsize=1024)
def outer(axes: Axes, itemsize: int, machine: Machine) -> Tiling | None:
    """Vectors run along the column axis on which the result is contiguous."""
    lanes = machine.vector_bytes // itemsize
    *others, column = coalesce(sorted(axes.columns, key=lambda dim: -dim.c)) or [Dim(1)]
    if column.c != 1:
        return None
    depth = coalesce(sorted(axes.depth, key=lambda dim: (column.b != 1 and dim.b == 1, -abs(dim.a))))
    rows = coalesce(sorted(axes.rows, key=lambda dim: -dim.c)) or (Dim(1),)
    tasks, vectors, steps = (*axes.batch, *others), ceil_div(column.size, lanes), volume(depth)
    cycles, height, width, at = min(
        (cycles * volume(rows) / row.size, height, width, at)
        for at, row in enumerate(rows)
        for cycles, height, width in [_best_tile("outer", row.size, vectors, min(steps, 256), machine.registers)]
    )
    rows, cycles = (*_without(rows, at), rows[at]), cycles * max(steps / 256, 1)
    panels, tiles = ceil_div(vectors, width), volume(rows[:-1]) * ceil_div(rows[-1].size, height)
    is_direct = column.b == 1 and tiles <= FEW_TILES
    limit = _longest_block(depth, itemsize, height, width * machine.vector_bytes, is_direct and panels > 2)
    depth_axis, depth_block, blocks = _depth_blocks(depth, limit, lanes)
    block_steps = ceil_div(steps, blocks)
    by_rows = volume(rows) >= max(column.size // 64, min(steps, column.size), 32) or column.size < 128
    most = _most_rows(volume(rows), block_steps * itemsize, cycles, by_rows and panels > 1 and not tasks)
    repeats = volume(tasks)
    tasks, rows, row_block = _row_blocks(tasks, rows, height, max(most, height))
    packs = volume(tasks) // repeats * ceil_div(rows[-1].size, row_block) * steps * vectors

    packing: str | None
    lines = min(block_steps, depth[-1].size)
    is_reused = row_block >= MANY_TILES * height and panels > 1 and len(depth) == 1 and lines * width >= 128
    if column.b != 1:
        fast = depth[-1].b == 1 and min(depth[-1].size, column.size) >= lanes
        packing, cycles = "transpose" if fast else "gather", cycles + packs * (2.5 if fast else lanes * 1.2)
    elif not is_direct and (column.size % lanes or is_reused or _far_apart(depth[-1].b * itemsize, lines)):
        packing, cycles = "copy", cycles + packs * 1.5
    else:
        packing = None
    if abs(depth[-1].a) * itemsize >= 64 and _far_apart(depth[-1].a * itemsize, lines):
        cycles += 1.5 * steps * tiles * panels
    tile = (height, min(width * lanes, column.size))
    blocking = (tile, row_block, depth_axis, depth_block)
    return Tiling("outer", tasks, rows, column, depth, *blocking, packing, cycles * repeats, axes.shortfall)


@lru_cache(maxsize=1024)
def dot(axes: Axes, itemsize: int, machine: Machine) -> Tiling | None:
    """Vectors run along a depth axis on which both factors are contiguous."""
    lanes = machine.vector_bytes // itemsize
    depth = coalesce(sorted(axes.depth, key=lambda dim: ((dim.a, dim.b) == (1, 1), -abs(dim.a))))
    if (depth[-1].a, depth[-1].b) != (1, 1):
        return None
    rows, columns = (coalesce(sorted(dims, key=lambda dim: -dim.c)) or (Dim(1),) for dims in (axes.rows, axes.columns))
    depth_axis, depth_block, blocks = _depth_blocks(depth, LEVEL_1_BYTES // (6 * itemsize), lanes)
    steps = ceil_div(volume(depth[:-1]) * ceil_div(depth[-1].size, lanes), blocks)
    cycles, height, width, down, across = min(
        (cycles * volume(rows) * volume(columns) / row.size / column.size, height, width, down, across)
        for down, row in enumerate(rows)
        for across, column in enumerate(columns)
        for cycles, height, width in [_best_tile("dot", row.size, column.size, steps, machine.registers)]
    )
    cycles *= blocks * volume(axes.batch) * 1.05  # its loads are often unaligned
    if (a_bytes := volume(rows) * volume(depth) * itemsize) > LEVEL_2_BYTES:  # only `b` is fetched ahead
        cycles += a_bytes / 16
    tasks, column = (*axes.batch, *_without(columns, across)), columns[across]
    by_rows = not tasks and rows[down].c > column.c and volume(rows) >= 16
    most = _most_rows(volume(rows), steps * machine.vector_bytes, cycles, by_rows)
    tasks, rows, row_block = _row_blocks(tasks, (*_without(rows, down), rows[down]), height, max(most, height))
    blocking = ((height, width), row_block, depth_axis, depth_block)
    return Tiling("dot", tasks, rows, column, depth, *blocking, None, cycles, axes.shortfall)

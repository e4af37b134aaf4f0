"""Tile a product for the registers and caches, and estimate its cycles so that ways to run it can be compared."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from tinygrad_nn.compiler.plan.steps import Dim, Machine, Tiling, Work

# What any processor of the last ten years can keep close.
LEVEL_1_BYTES, LEVEL_2_BYTES = 32 << 10, 256 << 10
PAGE_BYTES, MAPPED_BYTES = 4 << 10, 256 << 10
SHORTEST_DEPTH_BLOCK = 128
FEW_TILES = 5  # over which packing a panel does not pay
LATENCY = 4  # of a multiply-add, of which two start in each cycle
MOST_ROWS = 8  # each row of a tile takes an address register
TASK_CYCLES, FEWEST_TASKS = 30_000, 4
PART_PRODUCTS, LONG_ROW = 100_000, 2048


@dataclass(frozen=True)
class Axes:
    """The axes of a product, by role."""

    batch: tuple[Dim, ...]
    rows: tuple[Dim, ...]
    columns: tuple[Dim, ...]
    depth: tuple[Dim, ...]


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
        if last and (last.a, last.b, last.c) == (dim.a * dim.size, dim.b * dim.size, dim.c * dim.size):
            merged[-1] = Dim(last.size * dim.size, dim.a, dim.b, dim.c)
        else:
            merged.append(dim)
    return tuple(merged)


def _without(dims: Sequence[Dim], at: int) -> tuple[Dim, ...]:
    return (*dims[:at], *dims[at + 1 :])


@lru_cache(maxsize=4096)
def _best_tile(form: str, rows: int, columns: int, steps: int, registers: int) -> tuple[float, int, int]:
    """(cycles, height, width) of the tile that covers `rows` by `columns` accumulators fastest, over `steps` steps."""
    ending, load = (1.5, 0.5) if form == "outer" else (4, 0.65)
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


def _most_rows(rows: int, row_bytes: int, other_tasks: int, cycles: float) -> int:
    """Few enough rows to stay in the cache, and to give a large product several tasks."""
    wanted = ceil_div(min(FEWEST_TASKS, int(cycles // TASK_CYCLES) + 1), other_tasks)
    return max(min(LEVEL_2_BYTES // row_bytes, ceil_div(rows, wanted)), 1)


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
    limit = max(LEVEL_1_BYTES // (width * machine.vector_bytes), SHORTEST_DEPTH_BLOCK)
    if column.b == 1 and tiles <= FEW_TILES and len(depth) == 1 and panels > 2:
        limit = SHORTEST_DEPTH_BLOCK  # a panel that is read where it lies takes more of the cache than a packed one
    depth_axis, depth_block, blocks = _depth_blocks(depth, limit, lanes)
    block_steps, all_rows = ceil_div(steps, blocks), volume(rows)
    most = _most_rows(all_rows, block_steps * itemsize, volume(tasks) * panels, cycles * volume(tasks))
    if volume(tasks) == 1 and cycles > TASK_CYCLES and all_rows >= max(column.size // 64, min(steps, column.size), 32):
        most = min(most, ceil_div(all_rows, 2))  # the loops around it divide these rows too, so they stay in one cache
    repeats = volume(tasks)
    tasks, rows, row_block = _row_blocks(tasks, rows, height, max(most, height))
    packs = volume(tasks) // repeats * ceil_div(rows[-1].size, row_block) * steps * vectors

    packing: str | None
    if column.b != 1:
        fast = depth[-1].b == 1 and min(depth[-1].size, column.size) >= lanes
        packing, cycles = "transpose" if fast else "gather", cycles + packs * (2.5 if fast else lanes * 1.2)
    elif column.size % lanes or (
        tiles > FEW_TILES and _far_apart(depth[-1].b * itemsize, min(block_steps, depth[-1].size))
    ):
        packing, cycles = "copy", cycles + packs * 1.5
    else:
        packing = None
    if abs(depth[-1].a) * itemsize >= 64 and _far_apart(depth[-1].a * itemsize, min(block_steps, depth[-1].size)):
        cycles += 1.5 * steps * tiles * panels
    tile = (height, min(width * lanes, column.size))
    return Tiling(
        "outer", tasks, rows, column, depth, tile, row_block, depth_axis, depth_block, packing, cycles * repeats
    )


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
    cycles *= blocks * volume(axes.batch) * 1.1  # its loads are often unaligned
    tasks, column = (*axes.batch, *_without(columns, across)), columns[across]
    other_tasks = volume(tasks) * ceil_div(column.size, width)
    most = _most_rows(volume(rows), steps * machine.vector_bytes, other_tasks, cycles)
    tasks, rows, row_block = _row_blocks(tasks, (*_without(rows, down), rows[down]), height, max(most, height))
    return Tiling("dot", tasks, rows, column, depth, (height, width), row_block, depth_axis, depth_block, None, cycles)


def in_parts(axes: Axes) -> tuple[int, Axes]:
    """Cut a deep, narrow product along its depth, so that each thread reads its own share of the factors.

    Returns the number of parts, whose results lie one after another and have yet to be summed.
    """
    outermost, *rest = coalesce(sorted(axes.depth, key=lambda dim: -abs(dim.a)))
    rows, columns, depth = volume(axes.rows), volume(axes.columns), volume(axes.depth)
    most = min(depth // (2 * max(rows, columns, SHORTEST_DEPTH_BLOCK)), rows * columns * depth // PART_PRODUCTS)
    parts = next((n for n in (8, 4, 6, 2, 7, 5, 3) if n <= most and outermost.size % n == 0), 1)
    cuts_short_rows = 1 in (outermost.a, outermost.b) and depth < LONG_ROW  # of weights, which are divided by rows
    if parts == 1 or axes.batch or cuts_short_rows:
        return 1, axes
    size = outermost.size // parts
    part = Dim(parts, outermost.a * size, outermost.b * size, rows * columns)
    return parts, Axes((part,), axes.rows, axes.columns, (Dim(size, outermost.a, outermost.b), *rest))


def work(tiling: Tiling) -> Work:
    """The tasks of a tiling."""
    blocks = ceil_div(tiling.rows[-1].size, tiling.row_block) * ceil_div(tiling.column.size, tiling.tile[1])
    return Work(volume(tiling.tasks) * blocks, 1, tiling.cycles)

"""The kernel of a Product: tiles of the result stay in registers while the depth is summed. See `Tiling`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

from tinygrad_nn.compiler.native.ir import BITS, Operand, Pointer, Register, Variable
from tinygrad_nn.compiler.native.kernel import Kernel, Lanes
from tinygrad_nn.compiler.native.prefetching import Prefetcher
from tinygrad_nn.compiler.native.target import Target
from tinygrad_nn.compiler.native.transposes import sum_each, transpose
from tinygrad_nn.compiler.plan.steps import Dim, Product


class Cursor(NamedTuple):
    """A position in both factors, in the result and in the bias."""

    a: Pointer
    b: Pointer
    c: Pointer
    bias: Pointer | None = None

    def moved(self, dim: Dim, index: Operand) -> Cursor:
        steps: Any = zip(self, dim.strides, strict=True)
        return Cursor(*(pointer + index * stride if stride else pointer for pointer, stride in steps))

    def opaque(self) -> Cursor:
        return Cursor(self.a.opaque(), self.b.opaque(), self.c.opaque(), self.bias and self.bias.opaque())


Span = tuple[Dim, Operand]  # an axis, and how much of it to cross


class ProductKernel(Kernel):
    def __init__(self, step: Product, target: Target) -> None:
        super().__init__(step.reads + step.writes, target)
        self.tiling = tiling = step.tiling
        self.element = self.pointers[0].element
        self.lanes = target.machine.vector_bytes * 8 // BITS[self.element]
        blocked, block = tiling.depth[tiling.depth_axis], tiling.depth_block
        a, b, *bias, c = self.pointers
        origin = Cursor(a, b, c, *bias)
        outer = [(dim, dim.size) for dim in tiling.depth[: tiling.depth_axis]]
        self.continues: Register | None = None  # whether the result already holds part of the sum
        begun = self.variable(self.constant(False, "i1"))
        for cursor in self._walk(origin, outer):
            for start in self.range(0, blocked.size, block):
                if outer or block < blocked.size:
                    self.continues = begun.get()
                length = self.smaller(blocked.size - start, block) if blocked.size % block else block
                inner = [(dim, dim.size) for dim in tiling.depth[tiling.depth_axis + 1 :]]
                self._tasks(cursor.moved(blocked, start), start, [(blocked, length), *inner])
                begun.set(True)

    def _walk(self, cursor: Cursor, spans: Sequence[Span]) -> Iterator[Cursor]:
        """Nested loops."""
        if not spans:
            yield cursor
            return
        for index in self.range(0, spans[0][1]):
            yield from self._walk(cursor.moved(spans[0][0], index), spans[1:])

    def _tasks(self, origin: Cursor, begun: Operand, block: list[Span]) -> None:
        """Those of this chunk, of which the first and the last may be cut short."""
        tiling, (height, width), tiles = self.tiling, self.tiling.tile, self.tiling.tiles_per_task
        for first_tile in self.range(self.start - self.start % tiles, self.stop, tiles):
            task, indices = first_tile // tiles, []
            for count in [tiling.panels, tiling.row_blocks, *(dim.size for dim in reversed(tiling.tasks))]:
                indices.append(task % count if count > 1 else 0)
                task //= count
            column, first_row = indices[0] * width, indices[1] * tiling.row_block
            ends = self.start - self.smaller(self.start, first_tile), self.smaller(self.stop - first_tile, tiles)
            rows = [end * height + first_row for end in ends]
            cursor = origin.moved(tiling.column, column)
            for dim, index in zip(reversed(tiling.tasks), indices[2:], strict=True):
                cursor = cursor.moved(dim, index)
            cursor, depth = cursor.opaque(), block
            if tiling.shortfall:
                ((along, length),), is_last = block, self.word(indices[-1]).equals(tiling.tasks[0].size - 1)
                most = self.select(is_last, self.word(along.size - tiling.shortfall), along.size)
                depth = [(along, self.smaller(length, most - self.smaller(most, begun)))]
            if left := tiling.column.size % width:
                is_last = self.word(column).equals(tiling.column.size - left)
                with self.when(~is_last):
                    self._panel(cursor, depth, rows, width)
                with self.when(is_last):
                    self._panel(cursor, depth, rows, left)
            else:
                self._panel(cursor, depth, rows, width)

    def _panel(self, origin: Cursor, depth: list[Span], rows: Sequence[Register], width: int) -> None:
        """The rows from one number to another, by `width` columns."""
        tiling, height, row = self.tiling, self.tiling.tile[0], self.tiling.rows[-1]
        self.prefetcher = Prefetcher(tiling, origin.b)
        if tiling.packing:
            origin, depth = self._pack(origin, depth, width)
        tile = self._outer_tile if tiling.form == "outer" else self._dot_tile
        (start, stop), left = rows, row.size % height
        for cursor in self._walk(origin, [(dim, dim.size) for dim in tiling.rows[:-1]]):
            for index in self.range(start, self.smaller(stop, row.size - left), height):
                tile(cursor.moved(row, index).opaque(), depth, height, width)
            if left:
                with self.when((start < row.size) & (stop > row.size)):
                    tile(cursor.moved(row, row.size - left).opaque(), depth, left, width)

    def _vectors(self, width: int) -> list[tuple[int, Lanes]]:
        """Where each vector of a row of `width` starts, and how full it is."""
        return [(start, Lanes(self.lanes, min(self.lanes, width - start))) for start in range(0, width, self.lanes)]

    def _pack(self, origin: Cursor, depth: list[Span], width: int) -> tuple[Cursor, list[Span]]:
        """Copy a panel of `b` to the scratch memory, in whole vectors and in the order that the tiles read it."""
        panel, vectors = Pointer(self.scratch, self.element), self._vectors(width)
        step = len(vectors) * self.lanes
        strides: list[int] = []
        for dim, _ in reversed(depth):
            strides.insert(0, step)
            step *= dim.size
        spans = [(Dim(dim.size, 0, dim.b, stride), n) for (dim, n), stride in zip(depth, strides, strict=True)]
        copying, across = origin._replace(c=panel), self.tiling.column.b
        if self.tiling.packing == "transpose":
            for cursor in self._walk(copying, spans) if width % self.lanes else ():
                (cursor.c + vectors[-1][0]).store(self.constant(0, self.element, self.lanes))  # no stray denormals
            for cursor in self._walk(copying, spans[:-1]):
                transpose(self, cursor.b, across, cursor.c, strides[-1], (width, spans[-1][1]))
        else:
            for cursor in self._walk(copying, spans):
                for start, lanes in vectors:
                    (cursor.c + start).store(self.read(cursor.b + start * across, lanes, across))
        packed = [(replace(dim, b=stride), n) for (dim, n), stride in zip(depth, strides, strict=True)]
        return origin._replace(b=panel), packed

    def _zeros(self, height: int, width: int) -> list[list[Variable]]:
        return [
            [self.variable(self.constant(0, self.element, self.lanes)) for _ in range(width)] for _ in range(height)
        ]

    def _multiply_add(self, sums: list[list[Variable]], rows: Iterator[Register], columns: Iterator[Register]) -> None:
        """The shorter side is loaded first and stays in registers, while the longer passes through one."""
        if len(sums) < len(sums[0]):
            sums, rows, columns = [list(line) for line in zip(*sums, strict=True)], columns, rows
        held = list(columns)
        for line, row in zip(sums, rows, strict=True):
            for total, column in zip(line, held, strict=True):
                total.set(self.intrinsic("fmuladd", row, column, total.get()))

    def _outer_tile(self, origin: Cursor, depth: list[Span], height: int, width: int) -> None:
        row, vectors = self.tiling.rows[-1], self._vectors(width)
        sums = self._zeros(height, len(vectors))
        loads = self._vectors(len(vectors) * self.lanes) if self.tiling.packing else vectors
        self.prefetcher.before_tile(origin.a, origin.c, height, width)
        for cursor in self._walk(origin, depth[:-1]):
            for index in self.prefetcher.steps(depth[-1][1], 1):
                at = cursor.moved(depth[-1][0], index)
                scalars = ((at.a + down * row.a).load().splat(self.lanes) for down in range(height))
                self._multiply_add(sums, scalars, (self.read(at.b + start, lanes) for start, lanes in loads))
        lines = [origin.moved(row, down) for down in range(height)]
        places = [(line.moved(self.tiling.column, start), lanes) for line in lines for start, lanes in vectors]
        self._finish([total for line in sums for total in line], places, self.tiling.column)

    def _dot_tile(self, origin: Cursor, depth: list[Span], height: int, width: int) -> None:
        row, column, (along, length) = self.tiling.rows[-1], self.tiling.column, depth[-1]
        sums, left = self._zeros(height, width), (along.size - self.tiling.shortfall) % self.lanes

        def step(at: Cursor, lanes: Lanes) -> None:
            rows = (self.read(at.a + down * row.a, lanes) for down in range(height))
            self._multiply_add(sums, rows, (self.read(at.b + across * column.b, lanes) for across in range(width)))

        whole = length - length % self.lanes
        for cursor in self._walk(origin, depth[:-1]):
            for index in self.prefetcher.steps(whole, self.lanes):
                step(cursor.moved(along, index), Lanes(self.lanes, self.lanes))
            if left:
                with self.when(self.word(whole) < length):
                    step(cursor.moved(along, whole), Lanes(self.lanes, left))
        if row.c == 1:  # neighbours in the result are summed and stored together
            sums, row, column = [list(line) for line in zip(*sums, strict=True)], column, row
        group, totals, places = 128 // BITS[self.element], [], []
        for down, line in enumerate(sums):
            for start in range(0, len(line), group):
                vectors = [total.get() for total in line[start : start + group]]
                totals.append(self.variable(sum_each(vectors)))
                places.append((origin.moved(row, down).moved(column, start), Lanes(group, len(vectors))))
        self._finish(totals, places, column)

    def _finish(self, totals: list[Variable], places: list[tuple[Cursor, Lanes]], along: Dim) -> None:
        """Store vectors that lie `along` an axis. The first block of the depth adds the bias, and the others add up."""
        pairs = list(zip(totals, places, strict=True))
        if self.continues:
            with self.when(self.continues):
                for total, (place, lanes) in pairs:
                    total.set(total.get() + self.read(place.c, lanes, along.c))
        with self.when(~self.continues) if self.continues else nullcontext():
            for total, (place, lanes) in pairs:
                if place.bias:
                    total.set(total.get() + self.read(place.bias, lanes if along.bias else Lanes(1, 1), along.bias))
        for total, (place, lanes) in pairs:
            self.write(place.c, total.get(), lanes, along.c)

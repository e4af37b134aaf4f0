"""The kernel of a Product: tiles of the result stay in registers while the depth is summed. See `Tiling`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tinygrad_nn.compiler.native.ir import BITS, Operand, Pointer, Register, Variable
from tinygrad_nn.compiler.native.kernel import Kernel, Lanes
from tinygrad_nn.compiler.native.prefetching import Prefetcher
from tinygrad_nn.compiler.native.target import Target
from tinygrad_nn.compiler.native.transposes import transpose
from tinygrad_nn.compiler.plan.steps import Dim, Product
from tinygrad_nn.compiler.plan.tiling import ceil_div


@dataclass(frozen=True)
class Cursor:
    """A position in both factors and in the result."""

    a: Pointer
    b: Pointer
    c: Pointer

    def moved(self, dim: Dim, index: Operand) -> Cursor:
        steps = zip((self.a, self.b, self.c), (dim.a, dim.b, dim.c), strict=True)
        return Cursor(*(pointer + index * stride if stride else pointer for pointer, stride in steps))


Span = tuple[Dim, Operand]  # an axis, and how much of it to cross


class ProductKernel(Kernel):
    def __init__(self, step: Product, target: Target) -> None:
        super().__init__(step.reads + step.writes, target)
        self.tiling = tiling = step.tiling
        self.element = self.pointers[0].element
        self.lanes = target.machine.vector_bytes * 8 // BITS[self.element]
        blocked, block = tiling.depth[tiling.depth_axis], tiling.depth_block
        origin = Cursor(*self.pointers)
        outer = [(dim, dim.size) for dim in tiling.depth[: tiling.depth_axis]]
        self.continues: Register | None = None  # whether the result already holds part of the sum
        begun = self.variable(self.constant(False, "i1"))
        for cursor in self._walk(origin, outer):
            for start in self.range(0, blocked.size, block):
                if outer or block < blocked.size:
                    self.continues = begun.get()
                length = self.smaller(blocked.size - start, block) if blocked.size % block else block
                inner = [(dim, dim.size) for dim in tiling.depth[tiling.depth_axis + 1 :]]
                self._tasks(cursor.moved(blocked, start), [(blocked, length), *inner])
                begun.set(True)

    def _walk(self, cursor: Cursor, spans: Sequence[Span]) -> Iterator[Cursor]:
        """Nested loops."""
        if not spans:
            yield cursor
            return
        for index in self.range(0, spans[0][1]):
            yield from self._walk(cursor.moved(spans[0][0], index), spans[1:])

    def _tasks(self, origin: Cursor, depth: list[Span]) -> None:
        tiling, width = self.tiling, self.tiling.tile[1]
        counts = [ceil_div(tiling.column.size, width), ceil_div(tiling.rows[-1].size, tiling.row_block)]
        for task in self.range(self.start, self.stop):
            indices = []
            for count in [*counts, *(dim.size for dim in reversed(tiling.tasks))]:
                indices.append(task % count if count > 1 else 0)
                task //= count
            column, first_row = indices[0] * width, indices[1] * tiling.row_block
            cursor = origin.moved(tiling.column, column)
            for dim, index in zip(reversed(tiling.tasks), indices[2:], strict=True):
                cursor = cursor.moved(dim, index)
            if left := tiling.column.size % width:
                is_last = self.word(column).equals(tiling.column.size - left)
                with self.when(~is_last):
                    self._panel(cursor, depth, first_row, width)
                with self.when(is_last):
                    self._panel(cursor, depth, first_row, left)
            else:
                self._panel(cursor, depth, first_row, width)

    def _panel(self, origin: Cursor, depth: list[Span], first_row: Operand, width: int) -> None:
        """One block of rows by `width` columns."""
        tiling, height, row = self.tiling, self.tiling.tile[0], self.tiling.rows[-1]
        self.prefetcher = Prefetcher(tiling, origin.b)
        if tiling.packing:
            origin, depth = self._pack(origin, depth, width)
        tile = self._outer_tile if tiling.form == "outer" else self._dot_tile
        stop, left = self.smaller(first_row + tiling.row_block, row.size), row.size % height
        for cursor in self._walk(origin, [(dim, dim.size) for dim in tiling.rows[:-1]]):
            for index in self.range(first_row, self.smaller(stop, row.size - left), height):
                tile(cursor.moved(row, index), depth, height, width)
            if left:
                with self.when(self.word(stop).equals(row.size)):
                    tile(cursor.moved(row, row.size - left), depth, left, width)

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
        copying, across = replace(origin, c=panel), self.tiling.column.b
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
        return replace(origin, b=panel), packed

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
        self.prefetcher.before_tile(origin.a, origin.c, height, width)
        for at in self._walk(origin, depth):
            scalars = ((at.a + down * row.a).load().splat(self.lanes) for down in range(height))
            self._multiply_add(sums, scalars, ((at.b + start).load(self.lanes) for start, _ in vectors))
            self.prefetcher.during_tile()
        places = [(origin.c + (down * row.c + start), lanes) for down in range(height) for start, lanes in vectors]
        self._finish([total for line in sums for total in line], places)

    def _dot_tile(self, origin: Cursor, depth: list[Span], height: int, width: int) -> None:
        row, column, (along, length) = self.tiling.rows[-1], self.tiling.column, depth[-1]
        sums, left = self._zeros(height, width), along.size % self.lanes

        def step(at: Cursor, lanes: Lanes) -> None:
            rows = (self.read(at.a + down * row.a, lanes) for down in range(height))
            self._multiply_add(sums, rows, (self.read(at.b + across * column.b, lanes) for across in range(width)))

        whole = length - length % self.lanes
        for cursor in self._walk(origin, depth[:-1]):
            for index in self.range(0, whole, self.lanes):
                step(cursor.moved(along, index), Lanes(self.lanes, self.lanes))
            if left:
                with self.when(self.word(whole) < length):
                    step(cursor.moved(along, whole), Lanes(self.lanes, left))
        totals = [self.variable(self._sum_lanes(total.get())) for line in sums for total in line]
        offsets = [down * row.c + across * column.c for down in range(height) for across in range(width)]
        self._finish(totals, [(origin.c + offset, Lanes(1, 1)) for offset in offsets])

    def _sum_lanes(self, vector: Register) -> Register:
        while (half := vector.lanes // 2) > 0:
            vector = vector.shuffle(range(half)) + vector.shuffle(range(half, 2 * half))
        return vector

    def _finish(self, totals: list[Variable], places: list[tuple[Pointer, Lanes]]) -> None:
        if self.continues:
            with self.when(self.continues):
                for total, (place, lanes) in zip(totals, places, strict=True):
                    total.set(total.get() + self.read(place, lanes))
        for total, (place, lanes) in zip(totals, places, strict=True):
            self.write(place, total.get(), lanes)

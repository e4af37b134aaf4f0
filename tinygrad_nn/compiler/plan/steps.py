"""What a plan is made of: steps that read and write buffers through strides. Offsets and strides count elements."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.program import Term
from tinygrad_nn.compiler.plan.indexing import Shape
from tinygrad_nn.compiler.plan.operations import DTYPES


@dataclass(frozen=True)
class Machine:
    """All that planning knows of the processor."""

    vector_bytes: int
    registers: int  # vector registers that a tile may fill

    def lanes(self, dtype: np.dtype[Any]) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)


@dataclass(eq=False)
class Buffer:
    """Memory: the caller's (`position`), a constant (`value`), a window on another buffer, or else the arena's.

    A window starts `start` elements into its `parent`, and moves by `advance` on each turn of a Repeat.
    Each part of a Repeat finds a buffer `part_advance` further on.
    """

    size: int
    dtype: np.dtype[Any]
    position: int | None = None
    overwritten: bool = False
    value: np.ndarray | None = None
    parent: Buffer | None = None
    start: int = 0
    advance: int = 0
    part_advance: int = 0
    address: int = 0  # bytes into the arena

    @property
    def in_arena(self) -> bool:
        return self.position is None and self.value is None and self.parent is None


@dataclass
class Access:
    """Where each position of a step lies in a buffer. `picks` add (a value of the loop's body) x (a stride)."""

    buffer: Buffer
    offset: int
    strides: Shape
    picks: tuple[tuple[int, int], ...] = ()


@dataclass
class Instruction:
    """A value in a loop's body: a "load" of the Access, or the "number", in `detail`; or an op on earlier values."""

    name: str
    dtype: np.dtype[Any]
    args: tuple[int, ...] = ()
    detail: Any = None


@dataclass
class Store:
    """Write a value of the body, add it to what is there, or write its `reduction` over the loop's reduced axes."""

    access: Access
    value: int
    adds: bool = False
    reduction: str | None = None
    chunk_stride: int = 0  # set when each chunk writes a partial result of its own
    plain_terms: int = 16  # that a sum may add in a row, as NumPy does before it goes pairwise


@dataclass
class Work:
    """How a step divides: `range(extent)`, cut at multiples of `grain`. The number of `chunks` may be fixed.

    A product's grain is a task. It can also be cut within one, which may cost packing the same panel twice.
    """

    extent: int = 1
    grain: int = 1
    cycles: float = 0
    chunks: int | None = None


@dataclass
class Loop:
    """A loop nest, outermost axis first. `vector` is computed `lanes` at a time, and `split` is what `work` divides."""

    shape: Shape
    body: list[Instruction]
    stores: list[Store]
    reduced: tuple[int, ...] = ()
    clashing: tuple[int, ...] = ()
    vector: int | None = None
    lanes: int = 1
    split: int | None = None
    work: Work = field(default_factory=Work)

    @property
    def reads(self) -> list[Access]:
        return [instruction.detail for instruction in self.body if instruction.name == "load"]

    @property
    def writes(self) -> list[Access]:
        return [store.access for store in self.stores]

    def __str__(self) -> str:
        names = [instruction.name for instruction in self.body if instruction.name not in ("load", "number")]
        names += [f"reduce-{store.reduction}" for store in self.stores if store.reduction]
        return f"loop {self.shape}: {' '.join(names) or 'copy'}"


@dataclass
class Transpose:
    """A copy between layouts. Of the last two axes, the target is contiguous along the first, the source the second."""

    shape: Shape
    reads: list[Access]
    writes: list[Access]
    split: int
    work: Work

    def __str__(self) -> str:
        return f"transpose {self.shape}"


@dataclass(frozen=True)
class Dim:
    """An axis of a product: its length, and its stride in each factor, in the result and in the bias."""

    size: int
    a: int = 0
    b: int = 0
    c: int = 0
    bias: int = 0

    @property
    def strides(self) -> tuple[int, int, int, int]:
        return self.a, self.b, self.c, self.bias


@dataclass(frozen=True)
class Tiling:
    """How a product `c = sum(a * b)` runs. `rows` move in `a` only, `columns` in `b` only, and `depth` is summed.

    A tile of the last row axis by the last column axis stays in registers. In the "outer" form its columns are the
    lanes of vectors, and `packing` says how they are first made contiguous. In the "dot" form the lanes run along the
    last depth axis. A task is one position of `tasks`, one block of rows and one tile's width of columns.
    The depth is cut into blocks too: one position of each axis before `depth_axis`, and `depth_block` of that axis.
    If the first axis of `tasks` runs over parts of the depth, the last of those may be shorter, by `shortfall`.
    """

    form: str
    tasks: tuple[Dim, ...]
    rows: tuple[Dim, ...]
    column: Dim
    depth: tuple[Dim, ...]
    tile: tuple[int, int]
    row_block: int
    depth_axis: int
    depth_block: int
    packing: str | None
    cycles: float
    shortfall: int = 0

    def elements(self, operand: str) -> int:
        """Of "a", "b" or "c". Those of a sliding window count each time."""
        dims = (*self.tasks, *self.rows, self.column, *self.depth)
        return math.prod(dim.size for dim in dims if getattr(dim, operand))

    @property
    def panels(self) -> int:
        return -(-self.column.size // self.tile[1])

    @property
    def row_blocks(self) -> int:
        return -(-self.rows[-1].size // self.row_block)

    @property
    def tiles_per_task(self) -> int:
        """Along the last row axis."""
        return -(-self.row_block // self.tile[0])


@dataclass
class Product:
    """A tiled contraction. It reads two factors, and perhaps a bias. The strides are in the tiling."""

    tiling: Tiling
    reads: list[Access]
    writes: list[Access]
    work: Work

    def __str__(self) -> str:
        tiling = self.tiling
        parts = (tiling.tasks, tiling.rows, [tiling.column], tiling.depth)
        sizes = " x ".join(str(tuple(dim.size for dim in dims)) for dims in parts if dims)
        packing = f", packed by {tiling.packing}" if tiling.packing else ""
        bias = ", with a bias" if len(self.reads) > 2 else ""
        return f"product {sizes}: {tiling.form} tiles of {tiling.tile[0]} x {tiling.tile[1]}{packing}{bias}"


@dataclass
class Check:
    """Stop the run if a boolean is true."""

    reads: list[Access]
    writes: list[Access] = field(default_factory=list)

    def __str__(self) -> str:
        return "check indices"


@dataclass
class Call:
    """Run a term's NumPy kernel, or a plain copy if there is no term. If it has several, it writes those `results`."""

    term: Term | None
    reads: list[Access]
    writes: list[Access]
    shapes: list[Shape]  # of the reads, then of the writes
    results: list[Term] = field(default_factory=list)

    def __str__(self) -> str:
        op = self.term and self.term.op
        foreign = [access.buffer.dtype for access in self.reads + self.writes if access.buffer.dtype not in DTYPES]
        if op and op.family == "loop":
            reason = "Python calls its compiled body on each turn, for that holds a NumPy step or another scan"
        elif op and not op.is_built_in:
            reason = "its kernel is your own"
        else:
            reason = f"native code has no {foreign[0]}" if foreign else "it has no native kernel for these operands"
        return f"numpy {op.name if op else 'copy'}: {reason}"


@dataclass
class Repeat:
    """Run `steps` over and over, in each of `parts` that are independent."""

    length: int
    steps: list[Step]
    parts: int = 1

    @property
    def reads(self) -> list[Access]:
        return [access for step in self.steps for access in step.reads]

    @property
    def writes(self) -> list[Access]:
        return [access for step in self.steps for access in step.writes]

    def __str__(self) -> str:
        parts = f", in {self.parts} parts" * (self.parts > 1)
        return "\n    ".join([f"repeat {self.length} times{parts}:", *map(str, self.steps)])


@dataclass
class ScalarLoop:
    """A Repeat of small `loops`, as one kernel. `work` is its turns, and it accesses each buffer as a whole."""

    loops: list[Loop]
    work: Work

    @property
    def indexed(self) -> set[Buffer]:
        """The buffers that are read or written at positions that only the run knows."""
        return {access.buffer for loop in self.loops for access in loop.reads + loop.writes if access.picks}

    @property
    def reads(self) -> list[Access]:
        written = {access.buffer for loop in self.loops for access in loop.writes}
        buffers = dict.fromkeys(access.buffer for loop in self.loops for access in loop.reads)
        return [Access(buffer, 0, ()) for buffer in buffers if buffer not in written]

    @property
    def writes(self) -> list[Access]:
        """Other buffers that the loops write last for one turn, in registers."""
        buffers, indexed = dict.fromkeys(access.buffer for loop in self.loops for access in loop.writes), self.indexed
        return [Access(buffer, 0, ()) for buffer in buffers if not buffer.in_arena or buffer in indexed]

    def __str__(self) -> str:
        names = [x.name for loop in self.loops for x in loop.body * math.prod(loop.shape)]
        count = sum(name not in ("load", "number") for name in names)
        return f"repeat {self.work.extent} times, as one loop of {count} scalar operations"


Kernel = Loop | Transpose | Product | ScalarLoop
Step = Kernel | Check | Call | Repeat


def flatten(steps: list[Step]) -> Iterator[Step]:
    """Every step, with those of a Repeat in its place."""
    for step in steps:
        yield from step.steps if isinstance(step, Repeat) else [step]


@dataclass
class Plan:
    """Steps, and the bytes of arena that they need."""

    steps: list[Step]
    arena_bytes: int

    def __str__(self) -> str:
        return "\n".join(map(str, self.steps))

"""Arrange a loop nest: merge and order its axes, and choose the one for vectors and the one for threads."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinygrad_nn.compiler.plan.indexing import dense_strides
from tinygrad_nn.compiler.plan.operations import POLYNOMIALS, cost
from tinygrad_nn.compiler.plan.steps import Access, Buffer, Instruction, Loop, Machine, Step, Store, Transpose, Work
from tinygrad_nn.compiler.plan.tiling import SMALLEST_CHUNK, ceil_div

PARTIAL_ELEMENTS, MOST_PARTIALS, PARTIAL_ROWS = 1 << 14, 256, 16
PARTIALS_FOR_THREADS = 16
CACHE_LINE_ELEMENTS, RUN_ELEMENTS = 16, 64


def arrange(loop: Loop, machine: Machine) -> list[Step]:
    """The steps that run `loop`, which is changed in place."""
    _merge_axes(loop)
    if not loop.shape:
        return [loop]
    lanes = machine.lanes(
        max((value.dtype for value in loop.body), key=lambda dtype: (dtype.kind == "f", dtype.itemsize))
    )
    if transpose := _as_transpose(loop, lanes):
        return [transpose]
    before, after = _sum_rows_in_memory(loop)
    if before:
        loop.vector, loop.lanes = 1, lanes * _unrolling(loop, loop.shape[1], lanes)
        loop.work.cycles = _cycles(loop, 1, lanes)
        return [*_arrange_all(before, machine), loop, *_arrange_all(after, machine)]
    outermost_is_reduced = 0 in loop.reduced
    axes = range(len(loop.shape))
    cycles, vector = min((_cycles(loop, axis, lanes), -axis) for axis in axes)
    vector, scalar_cycles = -vector, _cycles(loop, axes[-1], 1)
    if scalar_cycles < cycles:
        cycles, vector, lanes = scalar_cycles, axes[-1], 1
    order = sorted(axes, key=lambda axis: (axis in loop.reduced, axis == vector))
    _permute(loop, order)
    loop.vector, loop.lanes = order.index(vector), lanes * _unrolling(loop, loop.shape[order.index(vector)], lanes)
    longest = max(axes, key=lambda axis: _length(loop, axis))
    for axis in [order.index(0)] * outermost_is_reduced + [longest] * (longest in loop.reduced):
        if second := _split_reduction(loop, axis, cycles):
            return [loop, *_arrange_all(second, machine)]
    _split(loop, cycles)
    return [loop]


def _arrange_all(loops: Sequence[Loop], machine: Machine) -> list[Step]:
    return [step for loop in loops for step in arrange(loop, machine)]


def _accesses(loop: Loop) -> list[Access]:
    return loop.reads + loop.writes


def _permute(loop: Loop, order: Sequence[int]) -> None:
    loop.shape = tuple(loop.shape[axis] for axis in order)
    loop.reduced = tuple(at for at, axis in enumerate(order) if axis in loop.reduced)
    loop.clashing = tuple(at for at, axis in enumerate(order) if axis in loop.clashing)
    for access in _accesses(loop):
        access.strides = tuple(access.strides[axis] for axis in order)


def _merge_axes(loop: Loop) -> None:
    """Put the axes in memory order, and merge neighbours that every access crosses in one stride."""
    axes = [axis for axis, size in enumerate(loop.shape) if size > 1]
    accesses = loop.writes + loop.reads
    if not any(access.picks for access in loop.writes):  # of two stores to one place, the later must win
        guide = max(accesses, key=lambda access: sum(access.strides[axis] != 0 for axis in axes))
        axes.sort(key=lambda axis: -abs(guide.strides[axis]) or -math.inf)
    shape, kept = list(loop.shape), axes[:1]
    for axis in axes[1:]:
        last = kept[-1]
        alike = all((last in role) == (axis in role) for role in (loop.reduced, loop.clashing))
        if alike and all(access.strides[last] == access.strides[axis] * shape[axis] for access in accesses):
            shape[axis] *= shape[kept.pop()]
        kept.append(axis)
    loop.shape = tuple(shape)
    _permute(loop, kept)


def varying(loop: Loop, axis: int) -> list[bool]:
    """For each value of the body, whether it changes along `axis`."""
    varies: list[bool] = []
    for value in loop.body:
        varies.append(
            any(varies[arg] for arg in value.args) or (value.name == "load" and value.detail.strides[axis] != 0)
        )
    return varies


def _cycles(loop: Loop, axis: int, lanes: int) -> float:
    """An estimate, with `axis` as the vector axis."""
    varies, size = varying(loop, axis), loop.shape[axis]
    each = (
        0.5 + sum(cost(value.name, value.dtype) for value, moving in zip(loop.body, varies, strict=True) if moving) / 3
    )
    if lanes > 1 and any(varies[pick] for access in loop.writes for pick, _ in access.picks):
        return math.inf
    for access in _accesses(loop):
        scattered = access.strides[axis] not in (0, 1) or any(varies[pick] for pick, _ in access.picks)
        each += 1.5 * min(lanes, size) if scattered else 0.7 * access.strides[axis]
    rows = math.prod(loop.shape) / size
    endings = math.prod(n for at, n in enumerate(loop.shape) if at not in loop.reduced) * (axis in loop.reduced)
    return rows * (ceil_div(size, lanes) * each + 1) + endings * lanes.bit_length() * 2


def _unrolling(loop: Loop, size: int, lanes: int) -> int:
    """Several vectors at once keep a polynomial or a light reduction from waiting on its own results."""
    if lanes == 1 or math.prod(loop.shape) < 64 * lanes:
        return 1
    weight = sum(cost(value.name, value.dtype) for value in loop.body)
    if any(value.name in POLYNOMIALS for value in loop.body):
        most = 4 if math.prod(loop.shape) >= 256 * lanes else 2
        return next(n for n in (most, 2, 1) if n == 1 or (size >= n * lanes and weight * n <= 1000))
    sums = loop.reduced or any(store.chunk_stride for store in loop.stores)
    return next(n for n in (4, 2, 1) if n == 1 or (sums and size >= n * lanes and weight * n <= 32))


def _grain(loop: Loop, axis: int) -> int:
    return math.lcm(loop.lanes, CACHE_LINE_ELEMENTS) if axis == loop.vector else 1


def _length(loop: Loop, axis: int) -> float:
    """How well an axis divides among threads, which want long runs of memory."""
    return loop.shape[axis] / (RUN_ELEMENTS if axis == loop.vector else 1)


def _split(loop: Loop, cycles: float) -> None:
    """Threads divide the longest independent axis. Other steps tend to as well, so data stays in one core's cache."""
    free = [axis for axis in range(len(loop.shape)) if axis not in loop.reduced and axis not in loop.clashing]
    loop.work.cycles = cycles
    if free:
        loop.split = max(free, key=lambda axis: _length(loop, axis))
        loop.work = Work(loop.shape[loop.split], _grain(loop, loop.split), cycles)


def _split_reduction(loop: Loop, axis: int, cycles: float) -> list[Loop]:
    """Cut a large reduction into chunks that each give partial results. Returns the loops that combine those."""
    extent, grain = loop.shape[axis], _grain(loop, axis)
    kept = [at for at in range(len(loop.shape)) if at not in loop.reduced]
    kept_shape, total = tuple(loop.shape[at] for at in kept), math.prod(loop.shape)
    results = math.prod(kept_shape)
    worth = max(total // PARTIAL_ELEMENTS, min(int(cycles // SMALLEST_CHUNK), PARTIALS_FOR_THREADS))
    most = min(worth, total // (32 * results), MOST_PARTIALS, ceil_div(extent, grain))
    if most < 2:
        return []
    chunks = 1 << most.bit_length() - 1  # shares out evenly
    loop.split, loop.work = axis, Work(extent, grain, cycles, chunks)
    strides, second = dense_strides(kept_shape, range(len(kept))), []
    for store in loop.stores:
        if store.reduction:
            final, partials = store.access, Buffer(chunks * results, store.access.buffer.dtype)
            store.access, store.chunk_stride = Access(partials, 0, strides + (0,) * len(loop.reduced)), results
            load = Instruction("load", partials.dtype, detail=Access(partials, 0, (*strides, results)))
            target = Access(final.buffer, final.offset, (*final.strides[: len(kept)], 0))
            whole = Store(target, 0, reduction=store.reduction, plain_terms=2)  # the partial sums have rounded enough
            second.append(Loop((*kept_shape, chunks), [load], [whole], (len(kept),)))
    return second


def _sum_rows_in_memory(loop: Loop) -> tuple[list[Loop], list[Loop]]:
    """Sum the long rows of a large matrix a few at a time, each few into a row of partial sums.

    Keeping sums in registers would mean walking down the columns, which the caches cannot follow.
    Returns the loops that must run before and after, or none if this does not apply.
    """
    if loop.reduced != (0,) or len(loop.shape) != 2 or {store.reduction for store in loop.stores} - {"add", None}:
        return [], []
    rows, columns = loop.shape
    if rows < 2 * PARTIAL_ROWS or columns < 2 * RUN_ELEMENTS or rows * columns < 2 * PARTIAL_ELEMENTS:
        return [], []
    chunks, before, after = rows // PARTIAL_ROWS, [], []
    for store in loop.stores:
        if store.reduction:
            final, partials = store.access, Buffer(chunks * columns, store.access.buffer.dtype)
            store.access, store.chunk_stride = Access(partials, 0, (0, 1)), columns
            store.adds, store.reduction = True, None
            zero = Instruction("number", partials.dtype, detail=0)
            before.append(Loop((partials.size,), [zero], [Store(Access(partials, 0, (1,)), 0)]))
            load = Instruction("load", partials.dtype, detail=Access(partials, 0, (columns, 1)))
            after.append(Loop((chunks, columns), [load], [Store(final, 0, reduction="add")], (0,)))
    loop.reduced, loop.split, loop.work = (), 0, Work(rows, chunks=chunks)
    return before, after


def is_copy(loop: Loop) -> bool:
    """Whether the loop only moves elements."""
    plain = len(loop.stores) == 1 and not loop.stores[0].adds and not loop.reduced
    return plain and [value.name for value in loop.body] == ["load"] and not loop.writes[0].picks


def _as_transpose(loop: Loop, lanes: int) -> Transpose | None:
    if not is_copy(loop) or loop.body[0].dtype.kind != "f":
        return None
    source, target = loop.reads[0].strides, loop.writes[0].strides
    if 1 not in source or 1 not in target:
        return None
    last_two = [target.index(1), source.index(1)]
    if last_two[0] == last_two[1] or min(loop.shape[axis] for axis in last_two) < lanes:
        return None
    _permute(loop, [axis for axis in range(len(loop.shape)) if axis not in last_two] + last_two)
    grains = [1] * (len(loop.shape) - 2) + [CACHE_LINE_ELEMENTS] * 2
    split = max(range(len(grains)), key=lambda axis: min(loop.shape[axis] // grains[axis], 8))
    work = Work(loop.shape[split], grains[split], math.prod(loop.shape) / 2)
    return Transpose(loop.shape, loop.reads, loop.writes, split, work)

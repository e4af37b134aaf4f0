"""The kernel of a Loop: fused elementwise operations, gathers, scatters and reductions.

Each value is computed in the outermost loop where it can be, and is a vector only if it changes along the vector axis.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import nullcontext

from tinygrad_nn.compiler.native import arithmetic
from tinygrad_nn.compiler.native.accumulators import Accumulator, accumulator, neutral
from tinygrad_nn.compiler.native.ir import Operand, Pointer, Register, element_of
from tinygrad_nn.compiler.native.kernel import Kernel, Lanes
from tinygrad_nn.compiler.native.prefetching import claim_ahead
from tinygrad_nn.compiler.native.target import Target
from tinygrad_nn.compiler.plan.nest import varying
from tinygrad_nn.compiler.plan.steps import Access, Instruction, Loop, Store

SCALAR = Lanes(1, 1)


class LoopKernel(Kernel):
    def __init__(self, loop: Loop, target: Target) -> None:
        self.loop, self.accesses = loop, loop.reads + loop.writes
        super().__init__(self.accesses, target)
        varies = [varying(loop, axis) for axis in range(len(loop.shape))]
        self.levels = [max((a + 1 for a, v in enumerate(varies) if v[at]), default=0) for at in range(len(loop.body))]
        self.is_vector = [False] * len(loop.body) if loop.vector is None else varies[loop.vector]
        self.values: dict[int, Register] = {}
        self.accumulators: dict[int, Accumulator] = {}
        pointers = {id(access): pointer for access, pointer in zip(self.accesses, self.pointers, strict=True)}
        for store in loop.stores:
            if store.chunk_stride:
                pointers[id(store.access)] += self.chunk * store.chunk_stride
        # An optimizer's averages decay into the denormal numbers and stick there, where Intel's cores are very slow.
        updates_state = loop.shape and sum(access.buffer.overwritten for access in loop.writes) > 1
        with self.flushing_denormals() if updates_state else nullcontext():
            self._nest(0, pointers, SCALAR)

    def _nest(self, axis: int, pointers: dict[int, Pointer], lanes: Lanes) -> None:
        """Everything inside the first `axis` loops."""
        loop = self.loop
        for at, instruction in enumerate(loop.body):
            if self.levels[at] == axis:
                self.values[at] = self._compute(instruction, pointers, lanes if self.is_vector[at] else SCALAR)
        if axis == len(loop.shape):
            self._store_all(pointers, lanes)
            return
        begins_reduction = loop.reduced[:1] == (axis,)
        if begins_reduction:
            self._begin_reductions(lanes)
        for index, inner_lanes in self._positions(axis, lanes):
            moved = dict(pointers)
            for access in self.accesses:
                if access.strides[axis]:
                    moved[id(access)] += index * access.strides[axis]
            self._nest(axis + 1, moved, inner_lanes)
        if begins_reduction:
            for at, total in self.accumulators.items():
                result = total.all_lanes() if loop.vector in loop.reduced else total.each_lane()
                self._store(loop.stores[at], result, pointers, lanes)

    def _positions(self, axis: int, lanes: Lanes) -> Iterator[tuple[Operand, Lanes]]:
        """The loop over one axis. On the vector axis, what is left after the whole vectors comes once more."""
        loop, size = self.loop, self.loop.shape[axis]
        start, stop = (self.start, self.stop) if axis == loop.split else (0, size)
        if axis != loop.vector or loop.lanes == 1:
            unroll = 2 if axis >= len(loop.shape) - 2 and len(loop.body) < 8 else 1
            yield from ((index, lanes) for index in self.range(start, stop, unroll=unroll))
            return
        width, left = loop.lanes, size % loop.lanes
        whole = stop - stop % width
        if size >= width:
            yield from ((index, Lanes(width, width)) for index in self.range(start, whole, width))
        if axis != loop.split or size < width:
            yield from [(size - left, Lanes.holding(left))] if left else []
        elif self._serves_any_length():
            with self.when(self.word(whole) < stop):
                yield whole, Lanes(width, stop - whole)
        elif left:
            with self.when(self.word(whole) < stop):
                yield whole, Lanes.holding(left)

    def _serves_any_length(self) -> bool:
        """An optimizer's loop is the same for all parameters. With a masked ending it is compiled only once."""
        plain = all(access.strides in ((0,), (1,)) and not access.picks for access in self.accesses)
        return plain and not self.loop.reduced and len(self.loop.stores) > 1

    def _compute(self, instruction: Instruction, pointers: dict[int, Pointer], lanes: Lanes) -> Register:
        if instruction.name == "number":
            return self.constant(instruction.detail, element_of(instruction.dtype))
        if instruction.name == "load":
            value = self._load(instruction.detail, pointers, lanes)
            return value.differs(0) if instruction.dtype == bool else value
        args, dtype = [self.values[arg] for arg in instruction.args], self.loop.body[instruction.args[0]].dtype
        if instruction.name == "cast":
            return arithmetic.cast(args[0], dtype, instruction.dtype)
        return arithmetic.apply(instruction.name, args, dtype.kind)

    def _stride(self, access: Access) -> int:
        return 0 if self.loop.vector is None else access.strides[self.loop.vector]

    def _load(self, access: Access, pointers: dict[int, Pointer], lanes: Lanes) -> Register:
        pointer, stride = pointers[id(access)], self._stride(access)
        picked = sum(self.values[pick] * step for pick, step in access.picks)
        if isinstance(picked, Register) and picked.lanes > 1:
            elements = [(pointer + (picked.lane(at) + at * stride)).load() for at in range(lanes.count)]
            return self.vector(elements, lanes.width)
        return self.read(pointer + picked, lanes, stride)

    def _store(self, store: Store, value: Register, pointers: dict[int, Pointer], lanes: Lanes) -> None:
        access = store.access
        pointer = pointers[id(access)] + sum(self.values[pick] * step for pick, step in access.picks)
        value = value.convert("zext", "i8") if value.element == "i1" else value
        if store.adds:
            value = arithmetic.apply(
                "add", [self.read(pointer, lanes, self._stride(access)), value], access.buffer.dtype.kind
            )
        if self._stride(access) == 1 and self.loop.vector == len(self.loop.shape) - 1 and not store.adds:
            claim_ahead(access.buffer, pointer, lanes.width)
        self.write(pointer, value, lanes, self._stride(access))

    def _begin_reductions(self, lanes: Lanes) -> None:
        loop, width = self.loop, lanes.width
        terms = math.prod(loop.shape[axis] for axis in loop.reduced)
        if loop.vector in loop.reduced:
            size = loop.shape[loop.reduced[-1]]
            width = min(loop.lanes, Lanes.holding(size).width)
            terms = terms // size * -(-size // width)
        for at, store in enumerate(loop.stores):
            if store.reduction:
                self.accumulators[at] = accumulator(self, store, width, terms)

    def _store_all(self, pointers: dict[int, Pointer], lanes: Lanes) -> None:
        for at, store in enumerate(self.loop.stores):
            value = self.values[store.value].splat(lanes.width)
            if store.reduction is None:
                self._store(store, value, pointers, lanes)
                continue
            total = self.accumulators[at]
            if self.loop.vector in self.loop.reduced:
                filler = neutral(store.reduction, store.access.buffer.dtype)
                value = self.widen(value, lanes.count, total.total.initial.lanes, filler)
            total.include(value)

"""The kernel of a ScalarLoop: every turn of a scan, as straight-line code on single numbers."""

from __future__ import annotations

import numpy as np

from tinygrad_nn.compiler.native import arithmetic
from tinygrad_nn.compiler.native.ir import Pointer, Register, element_of
from tinygrad_nn.compiler.native.kernel import Kernel
from tinygrad_nn.compiler.native.target import Target
from tinygrad_nn.compiler.plan.steps import Access, Buffer, Instruction, Loop, ScalarLoop

Position = tuple[int, ...]


class ScalarLoopKernel(Kernel):
    """`known` holds each element that this turn has read or written. A temporary buffer exists nowhere else."""

    def __init__(self, step: ScalarLoop, target: Target) -> None:
        accesses = step.reads + step.writes
        super().__init__(accesses, target)
        self.indexed = step.indexed
        for turn in self.range(self.start, self.stop):
            self.known: dict[tuple[Buffer, int], Register] = {}
            self.memory = {
                access.buffer: pointer + (turn * access.buffer.advance if access.buffer.advance else 0)
                for access, pointer in zip(accesses, self.pointers, strict=True)
            }
            for loop in step.loops:
                self._write_out(loop)

    def _write_out(self, loop: Loop) -> None:
        for position in np.ndindex(loop.shape):
            values: list[Register] = []
            for instruction in loop.body:
                values.append(self._compute(instruction, loop, position, values))
            for store in loop.stores:
                value, continues = values[store.value], any(position[axis] for axis in loop.reduced)
                if store.adds or (store.reduction and continues):
                    so_far = self._load(store.access, position, values)
                    value = self._apply(store.reduction or "add", [so_far, value], store.access.buffer.dtype.kind)
                self._store(store.access, position, values, value)

    def _compute(self, instruction: Instruction, loop: Loop, position: Position, values: list[Register]) -> Register:
        if instruction.name == "number":
            return self.constant(instruction.detail, element_of(instruction.dtype))
        if instruction.name == "load":
            return self._load(instruction.detail, position, values)
        args, dtype = [values[arg] for arg in instruction.args], loop.body[instruction.args[0]].dtype
        if instruction.name == "cast":
            return arithmetic.cast(args[0], dtype, instruction.dtype)
        return self._apply(instruction.name, args, dtype.kind)

    def _apply(self, name: str, args: list[Register], kind: str) -> Register:
        if name == "add":  # the gradient of `y[i]` is nearly all zeros
            for zero, other in (args, args[::-1]):
                if zero.name == self.constant(0, zero.element).name:
                    return other
        return arithmetic.apply(name, args, kind)

    def _address(self, access: Access, offset: int, values: list[Register]) -> Pointer:
        return self.memory[access.buffer] + sum((values[pick] * step for pick, step in access.picks), offset)

    def _load(self, access: Access, position: Position, values: list[Register]) -> Register:
        buffer, offset = key = access.buffer, _offset(access, position)
        if buffer.value is not None and not access.picks:
            return self.constant(buffer.value.flat[offset], element_of(buffer.dtype))
        if key not in self.known or buffer in self.indexed:
            value = self._address(access, offset, values).load()
            self.known[key] = value.differs(0) if buffer.dtype == bool else value
        return self.known[key]

    def _store(self, access: Access, position: Position, values: list[Register], value: Register) -> None:
        buffer, offset = key = access.buffer, _offset(access, position)
        self.known[key] = value
        if buffer in self.memory:
            self._address(access, offset, values).store(value.convert("zext", "i8") if buffer.dtype == bool else value)


def _offset(access: Access, position: Position) -> int:
    return access.offset + sum(index * stride for index, stride in zip(position, access.strides, strict=True))

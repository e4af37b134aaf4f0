"""The native interpreter of tapes. It is one kernel, whose registers are the arena."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.program import Program
from tinygrad_nn.compiler.native import arithmetic, jobs, linker, target
from tinygrad_nn.compiler.native.executable import NativeExecutable
from tinygrad_nn.compiler.native.ir import Function, Pointer, Register
from tinygrad_nn.compiler.plan.steps import Access, Buffer
from tinygrad_nn.compiler.scalar_tape.runs import Instruction, ScalarTape

_WORDS = 9  # of an instruction: its case, count and target, then a start and a stride for each of three operands
_ELEMENTS = {"float64": "double", "float32": "float", "bool": "i8"}
_SPARE = 64  # registers past the last, since a vector instruction rounds its run up
Case = tuple[str, Any]  # an operation with its number of operands and lanes, or a load or store with its dtype


def _operate(name: str, args: Sequence[Register]) -> Register:
    function = args[0].function
    if name == "to_float32":
        return args[0].convert("fptrunc", "float").convert("fpext", "double")
    if name == "where":
        return function.select(args[0].differs(0), args[1], args[2])
    result = arithmetic.apply(name, args, "f")
    return result if result.is_float else function.select(result, args[0].like(1), 0)


class _Interpreter(Function):
    """The kernel. It gets the address of a tape in the place of its range: three counts, constants, instructions."""

    def __init__(self, cases: Sequence[Case], lanes: int) -> None:
        super().__init__(["ptr", "i64", "i64", "i64", "ptr"])
        header = Pointer(self.parameters[1].convert("inttoptr", "ptr"), "i64")
        constants, registers, length = ((header + at).load() for at in range(3))
        self.lanes = lanes
        self.registers = Pointer((Pointer(self.parameters[4], "i8") + jobs.SCRATCH_BYTES).address, "double")
        self.buffers = Pointer((self.registers + registers).address, "i64") + 2
        for at in self.range(0, constants, lanes):
            (self.registers + at).store(Pointer((header + 3 + at).address, "double").load(lanes))
        self.failed = Pointer((self.registers + registers + -1).address, "i8")
        self.failed.store(0)
        writers: Any = {"load": self._load, "store": self._store, "total": self._total, "check": self._check}
        instructions = Pointer((header + 3 + constants).address, "i32")
        for at in self.range(0, length * _WORDS, _WORDS):
            self.instruction = instructions + at
            case = self.instruction.load()
            for number, (name, detail) in enumerate(cases):
                with self.when(case.equals(number)):
                    writers.get(name, self._map)(name, detail)

    def _word(self, at: int) -> Register:
        return (self.instruction + at).load().convert("sext", "i64")

    def _operand(self, number: int) -> tuple[Pointer, Register]:
        return self.registers + self._word(3 + 2 * number), self._word(4 + 2 * number)

    def _buffer(self, dtype: str) -> Pointer:
        return (self.buffers + self._word(2)).follow(_ELEMENTS[dtype]) + self._word(5)

    def _load(self, name: str, dtype: str) -> None:
        buffer, (first, _) = self._buffer(dtype), self._operand(0)
        for at in self.range(0, self._word(1)):
            number = (buffer + at).load()
            if dtype == "bool":
                number = self.select(number.differs(0), self.constant(1, "double"), 0)
            (first + at).store(number.convert("fpext", "double") if dtype == "float32" else number)

    def _store(self, name: str, dtype: str) -> None:
        buffer, (first, stride) = self._buffer(dtype), self._operand(0)
        for at in self.range(0, self._word(1)):
            number = (first + at * stride).load()
            if dtype != "float64":
                number = number.convert("fptrunc" if dtype == "float32" else "fptoui", _ELEMENTS[dtype])
            (buffer + at).store(number)

    def _check(self, name: str, detail: Any) -> None:
        number = self._operand(0)[0].load()
        with self.when(number.differs(number)):
            self.failed.store(1)
            self.line(f"ret void\nstopped{len(self._lines)}:")

    def _total(self, name: str, lanes: int) -> None:
        (first, stride), count = self._operand(0), self._word(1)
        total, whole = self.variable(self._operand(1)[0].load()), count // lanes * lanes if lanes > 1 else 0
        if lanes > 1:
            partial = self.variable(self.constant(0, "double", lanes))
            for at in self.range(0, whole, lanes):
                partial.set(partial.get() + (first + at).load(lanes))
            total.set(sum(map(partial.get().lane, range(lanes)), total.get()))
        for at in self.range(whole, count):
            total.set(total.get() + (first + at * stride).load())
        (self.registers + self._word(2)).store(total.get())

    def _map(self, name: str, detail: tuple[int, int]) -> None:
        arity, lanes = detail
        operands, results = [self._operand(number) for number in range(arity)], self.registers + self._word(2)
        repeated = [first.load().splat(lanes) for first, _ in operands]
        for at in self.range(0, self._word(1), lanes):
            args = [(first + at * stride).load(lanes) for first, stride in operands]
            if lanes > 1:  # every stride is 0 or 1
                args = [self.select(s.equals(0), r, x) for (_, s), r, x in zip(operands, repeated, args, strict=True)]
            (results + at).store(_operate(name, args))


class TapeExecutable(NativeExecutable):
    def __init__(self, program: Program, tape: ScalarTape) -> None:
        processor, registers = target.current(), tape.registers + _SPARE
        super().__init__(program, 8 * registers, threads=1)
        self._lanes = processor.machine.vector_bytes // 8
        fresh = [at for at in range(len(program.outputs)) if at not in program.overwrites]
        buffer_of = program.overwrites | {at: len(program.inputs) + i for i, at in enumerate(fresh)}
        instructions = (
            tape.loads + tape.work + [store._replace(target=buffer_of[store.target]) for store in tape.stores]
        )
        cases = list(map(self._case, instructions))
        numbers = {case: number for number, case in enumerate(sorted(set(cases), key=str))}
        words = []
        for case, (_, count, place, operands) in zip(cases, instructions, strict=True):
            words += [numbers[case], count, place, *[word for run in operands for word in run]]
            words += [0, 0] * (3 - len(operands))
        parts = [np.array([len(tape.constants), registers, len(cases)], np.int64), np.array(tape.constants, np.float64)]
        self._tape = np.concatenate(
            [part.view(np.int32) for part in parts] + [np.array(words + [0] * _SPARE, np.int32)]
        )
        (self._interpreter,) = linker.link([_Interpreter(list(numbers), self._lanes)], processor)

        self.native_kernels, self.numpy_steps = 1, 0
        step = jobs.record(self._interpreter.address, 1, [], [self._tape.ctypes.data, 0])
        step += jobs.record(0, 1, [Access(Buffer(1, np.dtype(bool), address=8 * (registers - 1)), 0, ())], [0])
        self._stages.append(self._table([(1, step)]))
        self._operations = Counter[str]()
        for instruction in tape.work:
            self._operations[instruction.name] += instruction.length
        self._instructions = len(tape.work)

    def _case(self, instruction: Instruction) -> Case:
        name, count, place, operands = instruction
        if name in ("load", "store"):
            return name, self._buffers[place].dtype.name
        if name == "total":
            return name, self._lanes if operands[0][1] == 1 else 1
        is_vector = count >= self._lanes and all(stride in (0, 1) for _, stride in operands)
        return name, (len(operands), self._lanes if is_vector else 1)

    def describe(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in self._operations.most_common())
        return f"a native tape of {self._instructions} vector instructions, for these scalar operations: {counts}"

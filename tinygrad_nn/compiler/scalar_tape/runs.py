"""From single operations to instructions that each do a run of them.

Operations are alike if they do the same to operands that are alike. The same neuron for a hundred samples is then one
group, its results sit in neighbouring registers, and one vector instruction computes them all.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from tinygrad_nn.compiler.scalar_tape.scalars import ZERO, Scalars

SHORTEST_TOTAL = 8
_CONSTANTS, _DATA = 0, 1  # two groups that no instruction computes


class Instruction(NamedTuple):
    """For `i` below `length`: register `target + i` = `name` of the registers `start + i * stride`.

    A "total" instead adds a run to its second operand. A "load" and a "store" move a run from or to a buffer: their
    `target` is the buffer's number, and the second operand's start is the first element. A "check" stops at a NaN.
    """

    name: str
    length: int
    target: int
    operands: Sequence[tuple[int, int]]  # (start, stride)


@dataclass
class ScalarTape:
    constants: list[float]  # the first registers
    registers: int
    loads: list[Instruction] = field(default_factory=list)
    work: list[Instruction] = field(default_factory=list)
    stores: list[Instruction] = field(default_factory=list)


def write_tape(scalars: Scalars) -> ScalarTape:
    """Instructions that load the inputs, do every operation and store the outputs."""
    names, operands = scalars.names, scalars.operands
    uses = [0] * len(names)
    for position in chain(
        scalars.checks, *scalars.outputs, chain.from_iterable([each for each in operands if type(each) is tuple])
    ):
        uses[position] += 1
    groups = _grouped(scalars, uses)
    tape = ScalarTape([], 1 + sum([count for name, count in zip(names, uses, strict=True) if name == "constant"]))
    tape.constants.append(0.0)
    registers = [0] * len(names)

    def registers_of(positions: Sequence[int]) -> list[int]:
        if (
            positions and names[positions[0]] == "constant"
        ):  # all are, then. Each use gets a copy, in line with the rest
            tape.constants += [operands[position] for position in positions]
            return list(range(len(tape.constants) - len(positions), len(tape.constants)))
        return [registers[position] for position in positions]

    def mixed_registers(positions: Sequence[int]) -> list[int]:
        return [registers_of([position])[0] for position in positions]

    for buffer, positions in enumerate(scalars.inputs):
        tape.loads.append(Instruction("load", len(positions), buffer, [(tape.registers, 1), (0, 1)]))
        for position in positions:
            registers[position] = tape.registers
            tape.registers += 1
    for members in groups:
        name = names[members[0]]
        if name == "total":
            so_far = ZERO
            for _, count, (run,) in _runs([sorted(mixed_registers(operands[members[0]]))]):
                tape.work.append(Instruction(name, count, tape.registers, [run, (so_far, 0)]))
                so_far = registers[members[0]] = tape.registers
                tape.registers += 1
            continue
        if len(members) > 1:
            members.sort(key=lambda member: [*map(registers.__getitem__, operands[member])])
        columns = [registers_of(column) for column in zip(*[operands[member] for member in members], strict=True)]
        tape.work += [Instruction(name, count, tape.registers + at, runs) for at, count, runs in _runs(columns)]
        for member in members:
            registers[member] = tape.registers
            tape.registers += 1
    tape.work += [Instruction("check", 1, 0, [(register, 0)]) for register in mixed_registers(scalars.checks)]
    for output, positions in enumerate(scalars.outputs):
        runs = _runs([mixed_registers(positions)])
        tape.stores += [Instruction("store", count, output, [run, (at, 1)]) for at, count, (run,) in runs]
    return tape


def _grouped(scalars: Scalars, uses: list[int]) -> list[list[int]]:
    """Groups of like operations, in an order in which they can run. Long sums of like terms become one "total"."""
    names, operands = scalars.names, scalars.operands
    inputs = [position for positions in scalars.inputs for position in positions]
    often = max([uses[position] for position in inputs], default=0) / 4
    group_of = [_CONSTANTS] * len(names)
    for position in inputs:  # a weight, which every sample reads, is like nothing else
        group_of[position] = -1 - position if uses[position] >= often else _DATA
    numbers: dict[Any, int] = {}
    groups: dict[int, list[int]] = defaultdict(list)

    def place(position: int, key: Any) -> None:
        group_of[position] = number = numbers.setdefault(key, len(numbers) + 2)
        groups[number].append(position)

    is_partial = [False] * len(names)  # a sum whose only use is to have more added to it
    for name, each in zip(names, operands, strict=True):
        if name == "add" and names[each[0]] == "add" and uses[each[0]] == 1:
            is_partial[each[0]] = True
    for position, (name, each) in enumerate(zip(names, operands, strict=True)):
        if type(each) is not tuple or is_partial[position]:
            continue
        if name != "add":
            place(position, (name, *map(group_of.__getitem__, each)))
            continue
        sums = [position]
        while is_partial[operands[sums[-1]][0]]:
            sums.append(operands[sums[-1]][0])
        terms = (operands[sums[-1]][0], *[operands[partial][1] for partial in sums])
        if len(terms) >= SHORTEST_TOTAL and 4 * len({group_of[term] for term in terms}) <= len(terms):
            names[position], operands[position] = "total", terms
            place(position, position)
            continue
        for partial in reversed(sums):
            first, second = operands[partial]
            place(partial, ("add", group_of[first], group_of[second]))
    return list(groups.values())


def _runs(columns: Sequence[Sequence[int]]) -> Iterator[tuple[int, int, list[tuple[int, int]]]]:
    """Cut columns of registers into stretches in which each advances evenly: (where, how many, (start, stride)s)."""
    length, at = len(columns[0]), 0
    while at < length:
        strides = [column[at + 1] - column[at] if at + 1 < length else 0 for column in columns]
        end = length
        for column, stride in zip(columns, strides, strict=True):
            end = next((i for i in range(at + 2, end) if column[i] - column[i - 1] != stride), end)
        yield at, end - at, [(column[at], stride) for column, stride in zip(columns, strides, strict=True)]
        at = end

"""One step as the runtime sees it: a record of words, and the native code that runs a chunk of it.

    record   = its length, kernel (0 for a check), threads, chunks, arity, arguments, the bounds of the chunks
    argument = base (0 for none, 1 for the arena, then the caller's buffers), bytes from it, more bytes on each turn

A job is a record, the addresses of the bases, and which turn of a Repeat it is.
"""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad_nn.compiler.native.ir import Operand, Pointer, Register
from tinygrad_nn.compiler.plan.steps import Access

Block = tuple[int, list[int]]  # how many turns, and the records of the steps of each

LENGTH, KERNEL, THREADS, CHUNKS, ARITY, ARGUMENTS = range(6)

# Each thread's scratch memory holds a packed panel of a product, and then the arguments of the kernel.
PANEL_BYTES = 48 << 10
SCRATCH_BYTES = PANEL_BYTES + (32 << 10)


def record(kernel: int, threads: int, accesses: Sequence[Access], bounds: Sequence[int], part: int = 0) -> list[int]:
    """The words of one step, in one `part` of its Repeat."""
    assert PANEL_BYTES + 8 * len(accesses) <= SCRATCH_BYTES
    arguments = [word for access in accesses for word in _argument(access, part)]
    words = [kernel, threads, len(bounds) - 1, len(accesses), *arguments, *bounds]
    return [len(words) + 1, *words]


def _argument(access: Access, part: int) -> list[int]:
    window = access.buffer
    buffer, itemsize = window.parent or window, window.dtype.itemsize
    offset, advance = (window.start + part * window.part_advance + access.offset) * itemsize, window.advance * itemsize
    if buffer.value is not None:
        return [0, buffer.value.ctypes.data + offset, advance]
    if buffer.position is None:
        return [1, buffer.address + offset, advance]
    return [2 + buffer.position, offset, advance]


def find_arguments(step: Pointer, bases: Pointer, turn: Operand, scratch: Register) -> Pointer:
    """Work out the address of each argument, into the scratch memory."""
    arguments = Pointer(scratch, "i64") + PANEL_BYTES // 8
    for at in scratch.function.range(0, (step + ARITY).load()):
        base, offset, advance = ((step + (3 * at + ARGUMENTS + field)).load() for field in range(3))
        (arguments + at).store((bases + base).load() + offset + advance * turn)
    return arguments


def run_chunk(step: Pointer, arguments: Pointer, number: Register, scratch: Register) -> None:
    """Call the step's kernel on one chunk."""
    bounds = step + (3 * (step + ARITY).load() + ARGUMENTS + number)
    kernel = (step + KERNEL).follow("i8").address
    scratch.function.call(kernel, [arguments.address, bounds.load(), (bounds + 1).load(), number, scratch])

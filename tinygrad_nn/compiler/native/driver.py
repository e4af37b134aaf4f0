"""The driver: one native function, compiled once, that runs the kernels of any plan from a table of words.

It is handed the Python list of the caller's buffers, and reads their addresses out of the objects itself, which is
many times quicker than asking NumPy for each.

    table = pool, arena bytes, number of buffers, the type that each has if it is a scalar, number of blocks, blocks
    block = turns, words in its records, a record for each step (see `jobs`)

An arena holds the caller's scratch memory, the plan's buffers, and the addresses of the bases.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tinygrad_nn.compiler.native import jobs, linker, objects, threads
from tinygrad_nn.compiler.native.ir import Function, Pointer, Register
from tinygrad_nn.compiler.native.target import Target, host

DONE, CHECK_FAILED, NOT_CONTIGUOUS = range(3)
BRIEF_ARENA_BYTES = 4 << 20
_CONTIGUOUS_AND_ALIGNED = 0x101


def _find_buffers(buffers: Register, types: Pointer, count: Register, bases: Pointer) -> None:
    function = buffers.function
    items = (Pointer(buffers, "i64") + objects.LIST_ITEMS).follow("i64")
    for at in function.range(0, count):
        item = (items + at).follow("i64")
        kind = (item + objects.TYPE).load()
        is_array, address = kind.equals(id(np.ndarray)), function.variable((item + objects.PAYLOAD).address)
        usable = function.variable(kind.equals((types + at).load()))
        with function.when(is_array):
            flags = Pointer((item + objects.ARRAY_FLAGS).address, "i32").load()
            usable.set((flags & _CONTIGUOUS_AND_ALIGNED).equals(_CONTIGUOUS_AND_ALIGNED))
            address.set((item + objects.PAYLOAD).follow("i8").address)
        with function.when(~usable.get()):
            function.leave(function.constant(NOT_CONTIGUOUS, "i32"))
        (bases + at).store(address.get())


def _run_step(step: Pointer, bases: Pointer, turn: Register, pool: Register, scratch: Register, share: str) -> None:
    function = scratch.function
    alone = function.variable(function.constant(True, "i1"))
    with function.when((step + jobs.THREADS).load() > 1):
        alone.set(~function.call(share, [pool, step.address, bases.address, turn, scratch], "i1"))
    with function.when((step + jobs.KERNEL).load().equals(0)):
        failed = jobs.find_arguments(step, bases, turn, scratch).follow("i8").load()
        with function.when(failed.differs(0)):
            function.leave(function.constant(CHECK_FAILED, "i32"))
    with function.when(alone.get()):
        for number in function.range(0, (step + jobs.CHUNKS).load()):
            jobs.run_chunk(step, jobs.find_arguments(step, bases, turn, scratch), number, scratch)


def _run_block(block: Pointer, bases: Pointer, pool: Register, scratch: Register, target: Target) -> None:
    function = scratch.function
    share = function.include("share", threads.share(target))
    for turn in function.range(0, block.load()):
        cursor = function.variable(function.word(0))
        with function.forever() as done:
            function.jump(cursor.get() >= (block + 1).load(), done)
            step = block + (cursor.get() + 2)
            cursor.set(cursor.get() + (step + jobs.LENGTH).load())
            _run_step(step, bases, turn, pool, scratch, share)


def part_runner(target: Target) -> Function:
    """A kernel whose chunks are the parts of a Repeat. Its arguments are the bases, then a block for each part."""
    function = Function(["ptr", "i64", "i64", "i64", "ptr"], "i32")
    address, _, _, part, scratch = function.parameters
    arguments, no_pool = Pointer(address, "ptr"), Register(function, "ptr", 1, "null")
    _run_block((arguments + (part + 1)).follow("i64"), arguments.follow("i64"), no_pool, scratch, target)
    function.leave(function.constant(DONE, "i32"))
    return function


def driver(target: Target) -> Function:
    """`driver(buffers, table, arena) -> status`."""
    function = Function(["ptr", "ptr", "ptr"], "i32")
    buffers, address, arena = function.parameters
    table = Pointer(address, "i64")
    pool, count = table.follow("i64").address, (table + 2).load()
    data = Pointer(arena, "i8") + jobs.SCRATCH_BYTES
    bases = Pointer((data + (table + 1).load()).address, "i64")
    bases.store(0)
    (bases + 1).store(data.address)
    _find_buffers(buffers, table + 3, count, bases + 2)
    cursor = function.variable(count + 4)
    for _ in function.range(0, (table + (count + 3)).load()):
        block = table + cursor.get()
        cursor.set(cursor.get() + 2 + (block + 1).load())
        _run_block(block, bases, pool, arena, target)
    function.leave(function.constant(DONE, "i32"))
    return function


def brief_entry(run: int, arena: int) -> Function:
    """The driver at `run`, as a built-in function of Python: `entry(table, buffers)` says whether it ran to the end.

    It keeps the GIL, which lets all its callers use the one `arena`.
    """
    function = Function(["ptr", "ptr"], "ptr")
    table, buffers = (Pointer(address, "i64") for address in function.parameters)
    table, status = (table + objects.PAYLOAD).follow("i64"), function.variable(function.constant(NOT_CONTIGUOUS, "i32"))
    is_list = (buffers + objects.TYPE).load().equals(id(list))
    with function.when(is_list), function.when((buffers + objects.LENGTH).load().equals((table + 2).load())):
        args = [buffers.address, table.address, function.word(arena).convert("inttoptr", "ptr")]
        status.set(function.call(function.word(run).convert("inttoptr", "ptr"), args, "i32"))
    as_bool = threads.address_of(function, ctypes.pythonapi.PyBool_FromLong)
    function.leave(function.call(as_bool, [status.get().equals(DONE).convert("zext", "i64")], "ptr"))
    return function


class Runtime:
    """The driver and the pool of threads, of which a process has one."""

    def __init__(self) -> None:
        objects.check_layouts()
        code, self._worker = linker.link([driver(host()), threads.worker(host())], host())
        entry = brief_entry(code.address, threads.never_freed(BRIEF_ARENA_BYTES))
        self._brief = objects.BuiltIn(entry, objects.ONE_ARGUMENT)
        code.engine.detach()  # a worker may still be spinning in this code when the interpreter exits
        self.run = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)(code.address)
        self.pool = threads.Pool()

    def brief_runner(self, table: np.ndarray) -> Callable[[list[Any]], bool]:
        """A quicker way into a table that needs little time, and at most BRIEF_ARENA_BYTES."""
        return self._brief.bound_to(table)

    def start_workers(self) -> None:
        with linker.LOCK:
            if not self.pool.started:
                self.pool.start(self._worker.address)

    def table(self, arena_bytes: int, dtypes: Sequence[Any], blocks: Sequence[tuple[int, list[int]]]) -> np.ndarray:
        """The table for blocks of (repeats, the words of their steps)."""
        words = [self.pool.address, arena_bytes, len(dtypes), *(id(dtype.type) for dtype in dtypes), len(blocks)]
        for repeats, steps in blocks:
            words += [repeats, len(steps), *steps]
        return np.array(words, np.int64)


_runtime = cache(Runtime)


def runtime() -> Runtime:
    """The process's runtime."""
    with linker.LOCK:
        return _runtime()

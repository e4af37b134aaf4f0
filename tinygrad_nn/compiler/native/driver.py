"""The driver: native functions, compiled once, that run the kernels of any plan from a table of words.

    table  = pool, arena bytes, number of buffers, buffers, number of blocks, blocks
    buffer = its size in bytes, its alignment, the type that it has if it is a NumPy scalar
    block  = turns, words in its records, a record for each step (see `jobs`)

An arena holds the caller's scratch memory, the plan's buffers, and the addresses of the bases.
The driver learns where the caller's arrays lie through Python's buffer protocol, and reads no Python object itself.
"""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tinygrad_nn.compiler.native import jobs, linker, threads
from tinygrad_nn.compiler.native.ir import Function, Pointer, Register
from tinygrad_nn.compiler.native.target import Target, host

DONE, CHECK_FAILED = range(2)
BRIEF_ARENA_BYTES = 4 << 20
POOL, ARENA_BYTES, BUFFER_COUNT, BUFFERS = range(4)
_BUFFER_WORDS = 3
_VIEW_ADDRESS, _VIEW_BYTES = 0, 2  # words of a Py_buffer
_METH_O = 8


def _python(name: str, *args: Register, result: str = "void") -> Register:
    """Call a function of Python's stable C interface."""
    function = args[0].function
    return function.call(threads.address_of(function, getattr(ctypes.pythonapi, name)), args, result)


def _bases(table: Pointer, arena: Register) -> Pointer:
    return Pointer((Pointer(arena, "i8") + ((table + ARENA_BYTES).load() + jobs.SCRATCH_BYTES)).address, "i64")


def binder() -> Function:
    """`bind(buffers, table, arena)` notes in the arena where each buffer lies, or gives 0 if one can't be used as is.

    The addresses hold for as long as the caller keeps the list.
    """
    function = Function(["ptr", "ptr", "ptr"], "i32")
    buffers, address, arena = function.parameters
    table, view = Pointer(address, "i64"), Pointer(function.variable(function.constant(0, "i64", 16)).slot, "i64")
    bases, count = _bases(table, arena), (table + BUFFER_COUNT).load()

    def refuse_if(condition: Register) -> None:
        with function.when(condition):
            function.call(threads.address_of(function, ctypes.pythonapi.PyErr_Clear), [])
            function.leave(function.constant(0, "i32"))

    bases.store(0)
    (bases + 1).store((Pointer(arena, "i8") + jobs.SCRATCH_BYTES).address)
    refuse_if(_python("PyList_Size", buffers, result="i64").differs(count))
    for at in function.range(0, count):
        size, alignment, scalar = ((table + (at * _BUFFER_WORDS + BUFFERS + i)).load() for i in range(_BUFFER_WORDS))
        item = _python("PyList_GetItem", buffers, at, result="ptr")
        kind = _python("PyObject_Type", item, result="ptr")
        _python("Py_DecRef", kind)
        kind = kind.convert("ptrtoint", "i64")
        refuse_if(kind.differs(id(np.ndarray)) & kind.differs(scalar))
        contiguous = function.constant(0, "i32")  # PyBUF_SIMPLE
        refuse_if(_python("PyObject_GetBuffer", item, view.address, contiguous, result="i32").differs(0))
        start, length = (view + _VIEW_ADDRESS).load(), (view + _VIEW_BYTES).load()
        _python("PyBuffer_Release", view.address)
        refuse_if(length.differs(size) | (start & (alignment - 1)).differs(0))
        (bases + (at + 2)).store(start)
    function.leave(function.constant(1, "i32"))
    return function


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
    """`run(table, arena) -> status`, once the buffers are bound."""
    function = Function(["ptr", "ptr"], "i32")
    address, arena = function.parameters
    table = Pointer(address, "i64")
    pool, bases = (table + POOL).follow("i64").address, _bases(table, arena)
    blocks = table + ((table + BUFFER_COUNT).load() * _BUFFER_WORDS + BUFFERS)
    cursor = function.variable(function.word(1))
    for _ in function.range(0, blocks.load()):
        block = blocks + cursor.get()
        cursor.set(cursor.get() + 2 + (block + 1).load())
        _run_block(block, bases, pool, arena, target)
    function.leave(function.constant(DONE, "i32"))
    return function


def brief_entry(bind: int, run: int, arena: int) -> Function:
    """Both steps as one built-in method of a table's address: `entry(buffers)` says whether it ran to the end.

    It keeps the GIL, which lets all its callers use the one `arena`.
    """
    function = Function(["ptr", "ptr"], "ptr")
    binding, running, memory = (function.word(address).convert("inttoptr", "ptr") for address in (bind, run, arena))
    table, buffers = _python("PyLong_AsVoidPtr", function.parameters[0], result="ptr"), function.parameters[1]
    is_done = function.variable(function.constant(False, "i1"))
    with function.when(function.call(binding, [buffers, table, memory], "i32").differs(0)):
        is_done.set(function.call(running, [table, memory], "i32").equals(DONE))
    function.leave(_python("PyBool_FromLong", is_done.get().convert("zext", "i64"), result="ptr"))
    return function


class Table(int):
    """The address of a table. It keeps the words alive, and `needs`: the code and constants that they point to."""

    words: np.ndarray
    needs: Any


class _MethodDefinition(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p)]


_new_method = threads.python_api(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)


class Runtime:
    """The driver and the pool of threads, of which a process has one."""

    def __init__(self) -> None:
        bind, run, self._worker = linker.link([binder(), driver(host()), threads.worker(host())], host())
        run.engine.detach()  # a worker may still be spinning in this code when the interpreter exits
        self.bind = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)(bind.address)
        self.run = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(run.address)  # releases the GIL
        entry = brief_entry(bind.address, run.address, threads.never_freed(BRIEF_ARENA_BYTES))
        (self._entry,) = linker.link([entry], host())
        self._method = _MethodDefinition.from_address(threads.never_freed(ctypes.sizeof(_MethodDefinition)))
        self._method.name, self._method.code, self._method.flags = b"run", self._entry.address, _METH_O
        self.pool = threads.Pool()

    def brief_runner(self, table: Table) -> Callable[[list[Any]], bool] | None:
        """A far quicker way than ctypes into a table that needs little time, and at most BRIEF_ARENA_BYTES."""
        has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
        return _new_method(ctypes.addressof(self._method), table, None) if has_gil else None

    def start_workers(self) -> None:
        with linker.LOCK:
            if not self.pool.started:
                self.pool.start(self._worker.address)

    def table(self, arena_bytes: int, buffers: Sequence[Any], blocks: Sequence[jobs.Block], needs: Any = None) -> Table:
        """The table that runs `blocks` on arrays with the shapes and dtypes of `buffers`."""
        words = [self.pool.address, arena_bytes, len(buffers)]
        for buffer in buffers:
            words += [math.prod(buffer.shape) * buffer.dtype.itemsize, buffer.dtype.alignment, id(buffer.dtype.type)]
        words.append(len(blocks))
        for turns, steps in blocks:
            words += [turns, len(steps), *steps]
        array = np.array(words, np.int64)
        table = Table(array.ctypes.data)
        table.words, table.needs = array, needs
        return table


_runtime = cache(Runtime)


def runtime() -> Runtime:
    """The process's runtime."""
    with linker.LOCK:
        return _runtime()

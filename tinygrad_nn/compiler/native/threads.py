"""Worker threads, which live wholly in native code: they spin for a moment after each job, then sleep on a lock.

A job comes in chunks. Each thread is dealt a run of them, takes its own from the front, and then
takes others' from the back. So the caller never waits for a thread that has not started, and as chunks are the same
whoever runs them, so are the results.
"""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any

import numpy as np

from tinygrad_nn.compiler.native import jobs, processors
from tinygrad_nn.compiler.native.ir import Function, Operand, Pointer, Register
from tinygrad_nn.compiler.native.target import Target

SPINS, SPINS_PER_YIELD = 8192, 256

# The pool is an array of words: a line of its own, then one for each thread, called its seat. All that passes between
# two threads for a job lies in one cache line, for each transfer of a line takes as long as a thousand multiplications.
LINE = SEATS = 16
BUSY, THREADS = range(2)
# RUN holds the seat's next chunk + (its end << 32).
RUN, UNFINISHED, STEP, BASES, TURN, DEALT, CALLER, ASLEEP, LOCK, SCRATCH, NUMBER = range(11)


def python_api(name: str, result: Any, *arguments: Any) -> Any:
    """A function of Python's C interface."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def address_of(function: Function, callable_: Any) -> Register:
    return function.word(ctypes.cast(callable_, ctypes.c_void_p).value).convert("inttoptr", "ptr")


_allocate = python_api("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
# Python's own thread library is the same on every system, and needs no GIL.
_new_lock = python_api("PyThread_allocate_lock", ctypes.c_void_p)
_acquire = python_api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
_release = python_api("PyThread_release_lock", None, ctypes.c_void_p)
_start_thread = python_api("PyThread_start_new_thread", ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
if sys.platform == "win32":
    _libc = ctypes.windll.kernel32
    _yield = _libc.SwitchToThread
else:
    _libc = ctypes.CDLL(None)
    _yield = _libc.sched_yield


def never_freed(size: int) -> int:
    """Aligned zeros that outlive the interpreter, as the workers do."""
    return (_allocate(size + 128, 1) + 127) // 128 * 128


class Pool:
    """The memory that the threads share. It has no workers until `start`, nor in the child after a fork."""

    def __init__(self) -> None:
        size = SEATS + LINE * processors.MOST_THREADS
        self.address = never_freed(8 * size)
        self.words = np.ctypeslib.as_array((ctypes.c_int64 * size).from_address(self.address))
        self.started = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        self.words[:], self.started = 0, False

    def start(self, worker: int) -> None:
        """Start a thread, at the address `worker`, for each processor but the caller's."""
        self.started, count = True, processors.allowed_threads()
        for number in range(1, count):
            seat, lock = SEATS + LINE * number, _new_lock()
            _acquire(lock, 1)
            self.words[seat + LOCK : seat + NUMBER + 1] = lock, never_freed(jobs.SCRATCH_BYTES), number
            _start_thread(worker, self.address + 8 * seat)  # should it fail, the others take its chunks
        self.words[THREADS] = count


def _atomic_load(word: Pointer) -> Register:
    return word.address.function.emit("i64", 1, f"load atomic i64, {word.address} acquire, align 8")


def _atomic_store(word: Pointer, value: Operand) -> None:
    function = word.address.function
    function.line(f"store atomic {function.word(value)}, {word.address} release, align 8")


def _atomic(operation: str, word: Pointer, value: Operand) -> Register:
    function = word.address.function
    return function.emit("i64", 1, f"atomicrmw {operation} {word.address}, {function.word(value)} seq_cst")


def _replace(word: Pointer, old: Register, new: Register) -> Register:
    """Whether the word still held `old`, in which case it now holds `new`."""
    function = old.function
    pair = function.emit("{i64, i1}", 1, f"cmpxchg {word.address}, {old}, {new} seq_cst seq_cst")
    return function.emit("i1", 1, f"extractvalue {pair}, 1")


def _is_empty(run: Register) -> Register:
    return (run & 0xFFFFFFFF) >= (run >> 32)


def _spin(function: Function, turn: Register, target: Target) -> None:
    """Wait a moment, and now and then let any thread that wants this processor have it."""
    if target.triple.startswith("x86"):
        function.call("llvm.x86.sse2.pause", [])
    elif target.triple.startswith(("aarch64", "arm64")):
        function.call("llvm.aarch64.isb", [function.constant(15, "i32")])
    with function.when((turn % SPINS_PER_YIELD).equals(SPINS_PER_YIELD - 1)):
        function.call(address_of(function, _yield), [], "i32")


def _take_chunks() -> Function:
    """Runs chunks until none is left. A seat keeps its job until every chunk that was taken is counted."""
    function = Function(["ptr", "i64", "ptr"])
    address, number, scratch = function.parameters
    seats = Pointer(address, "i64") + SEATS
    dealt = _atomic_load(seats + (number * LINE + DEALT))
    for turn in function.range(0, dealt):
        seat = seats + (number + turn) % dealt * LINE
        with function.forever() as none_left:
            run, own = _atomic_load(seat + RUN), turn.equals(0)
            function.jump(_is_empty(run), none_left)
            with function.when(_replace(seat + RUN, run, run + function.select(own, function.word(1), -1 << 32))):
                step, bases = (seat + STEP).follow("i64"), (seat + BASES).follow("i64")
                arguments = jobs.find_arguments(step, bases, (seat + TURN).load(), scratch)
                jobs.run_chunk(step, arguments, function.select(own, run & 0xFFFFFFFF, (run >> 32) - 1), scratch)
                _atomic("sub", seat + UNFINISHED, 1)
    return function


def _processor(function: Function) -> Register:
    """The number of the processor that runs this thread, on Linux."""
    return function.call(address_of(function, _libc.sched_getcpu), [], "i32").convert("zext", "i64")


def _step_aside(function: Function, processor: Register) -> None:
    """Move this thread off `processor`, if it is there.

    Linux can wake a worker on its caller's processor and leave it there for seconds, while others are idle.
    """
    mask = function.variable(function.constant(0, "i64", 16))
    args = [function.constant(0, "i32"), function.word(128), mask.slot]
    with function.when(_processor(function).equals(processor) & (processor < 1024)):
        known = function.call(address_of(function, _libc.sched_getaffinity), args, "i32").equals(0)
        with function.when(known):
            word, allowed = Pointer(mask.slot, "i64") + processor // 64, mask.get()
            word.store(word.load() & ~(function.word(1) << processor % 64))
            function.call(address_of(function, _libc.sched_setaffinity), args, "i32")
            mask.set(allowed)
            function.call(address_of(function, _libc.sched_setaffinity), args, "i32")


def worker(target: Target) -> Function:
    """What a worker runs, given its seat."""
    function = Function(["ptr"])
    seat = Pointer(function.parameters[0], "i64")
    number = (seat + NUMBER).load()
    pool, take_chunks = seat + (-SEATS - number * LINE), function.include("take_chunks", _take_chunks())
    idle = function.variable(function.word(0))
    with function.forever():
        with function.when(~_is_empty(_atomic_load(seat + RUN))):
            function.call(take_chunks, [pool.address, number, (seat + SCRATCH).follow("i8").address])
            idle.set(0)
        if sys.platform == "linux":
            with function.when((idle.get() % SPINS_PER_YIELD).equals(0)):
                _step_aside(function, _atomic_load(seat + CALLER))
        _spin(function, idle.get(), target)
        idle.set(idle.get() + 1)
        with function.when(idle.get() > SPINS):
            _atomic("xchg", seat + ASLEEP, 1)
            lock = (seat + LOCK).follow("i8").address
            function.call(address_of(function, _acquire), [lock, function.constant(1, "i32")], "i32")
            idle.set(0)
    return function


def share(target: Target) -> Function:
    """Runs a job on the pool and returns true; or false at once, if there are no workers or another caller has them."""
    function = Function(["ptr", "ptr", "ptr", "i64", "ptr"], "i1")
    address, record, bases, turn, scratch = function.parameters
    pool, step = Pointer(address, "i64"), Pointer(record, "i64")
    dealt, chunks = function.smaller((pool + THREADS).load(), (step + jobs.THREADS).load()), (step + jobs.CHUNKS).load()
    with function.when(dealt > 1), function.when(_atomic("xchg", pool + BUSY, 1).equals(0)):
        caller = _processor(function) if sys.platform == "linux" else 0
        for number in function.range(0, dealt):
            seat, first, end = pool + (SEATS + number * LINE), number * chunks // dealt, (number + 1) * chunks // dealt
            for at, value in ((STEP, record), (BASES, bases), (TURN, turn)):
                (seat + at).store(value)
            _atomic_store(seat + CALLER, caller)
            for at, value in ((DEALT, dealt), (UNFINISHED, end - first), (RUN, first + (end << 32))):
                _atomic_store(seat + at, value)
            with function.when(_atomic_load(seat + ASLEEP).equals(1)):
                _atomic("xchg", seat + ASLEEP, 0)
                function.call(address_of(function, _release), [(seat + LOCK).follow("i8").address])
        function.call(function.include("take_chunks", _take_chunks()), [address, function.word(0), scratch])
        spins = function.variable(function.word(0))
        for number in function.range(0, dealt):
            with function.forever() as finished:
                function.jump(_atomic_load(pool + (SEATS + UNFINISHED + number * LINE)).equals(0), finished)
                _spin(function, spins.get(), target)
                spins.set(spins.get() + 1)
        _atomic_store(pool + BUSY, 0)
        function.leave(function.constant(True, "i1"))
    function.leave(function.constant(False, "i1"))
    return function

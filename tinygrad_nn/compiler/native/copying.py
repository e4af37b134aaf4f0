"""Plain `jit` copies each array that it reads, for the function may write to it later. Threads share a large one."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from sys import getrefcount

import numpy as np

from tinygrad_nn.compiler.holders import UNSHARED
from tinygrad_nn.compiler.native import driver, linker
from tinygrad_nn.compiler.native.alignment import LINE, aligned_empty
from tinygrad_nn.compiler.native.ir import Function, Pointer
from tinygrad_nn.compiler.native.jobs import record
from tinygrad_nn.compiler.native.target import host
from tinygrad_nn.compiler.plan.steps import Access, Buffer
from tinygrad_nn.ops import Array

BYTES_PER_THREAD = 48 << 10  # at the least
CHUNKS_PER_THREAD = 2
FEWEST_BYTES_TO_ALIGN, MOST_BYTES_TO_KEEP = 16 << 10, 8 << 20


@cache
def _kernel() -> linker.Code:
    function = Function(["ptr", "i64", "i64", "i64", "ptr"])
    address, start, stop, _, _ = function.parameters
    source, target = ((Pointer(address, "ptr") + at).follow("i8") + start for at in range(2))
    function.call("llvm.memcpy.p0.p0.i64", [target.address, source.address, stop - start, function.constant(0, "i1")])
    return linker.link([function], host())[0]


def _threaded_copy(sample: Array, threads: int) -> Callable[[list[Array]], bool] | None:
    """`copy([source, target])`, which gives False and does nothing if the source is not contiguous."""
    size, chunks, runtime = sample.nbytes, threads * CHUNKS_PER_THREAD, driver.runtime()
    bounds = [at * size // chunks // LINE * LINE for at in range(chunks)] + [size]
    accesses = [Access(Buffer(size, np.dtype(np.uint8), position), 0, ()) for position in range(2)]
    step = record(_kernel().address, threads, accesses, bounds)
    return runtime.brief_runner(runtime.table(0, [sample] * 2, [(1, step)]))


def copier(sample: Array, threads: int) -> Callable[[Array], Array]:
    """A function that copies any array of this shape and dtype, for a plan that runs on so many threads."""
    shape, dtype, size = sample.shape, sample.dtype, sample.nbytes
    if size < FEWEST_BYTES_TO_ALIGN:
        return np.ndarray.copy
    threads = min(threads, size // BYTES_PER_THREAD)
    in_threads = _threaded_copy(sample, threads) if threads > 1 else None
    spare: list[Array] = [None]

    def copy(array: Array) -> Array:
        if getrefcount(spare[0]) == UNSHARED:
            result = spare[0]
        else:
            result = aligned_empty(shape, dtype)
            spare[0] = result if size <= MOST_BYTES_TO_KEEP else None
        if not (in_threads and in_threads([array, result])):
            result[...] = array
        return result

    return copy

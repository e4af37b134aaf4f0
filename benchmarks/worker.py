"""What runs inside a contender's own process. NumPy is imported late, once the environment has been set."""

import importlib
import os
import re
import sys
import time
from pathlib import Path

import psutil

CHECKED_NUMBERS = 1000  # of each array in a result, evenly spaced

_call = None
_resident = 0  # bytes, before the first call


def usable_cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def start(environment, directory, checkout):
    for limit in ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"]:  # every side may use every core
        os.environ.pop(limit, None)
    os.environ.update(environment, TQDM_DISABLE="1")
    if (data := Path(os.environ.get("TINYGRAD_NN_DATA", "../shared/data"))).is_dir():
        os.environ["TINYGRAD_NN_DATA"] = str(data.resolve())
    # Installed packages come with bytecode, and a checkout must not pay for compiling its source on every import.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = checkout is not None  # another checkout is only read, and its import is not timed
    if checkout:
        sys.path.insert(0, checkout)
    os.chdir(directory)


def prepare(builder, arguments):
    """Build the call to be timed. `builder` is "module.function", within `benchmarks.sides`."""
    global _call
    module, function = builder.split(".")
    _call = getattr(importlib.import_module(f"benchmarks.sides.{module}"), function)(*arguments)
    _settle()


def first_calls(count):
    """The first call's seconds and the memory that it added, and the numbers that each of `count` calls gives."""
    global _resident
    _resident, began = psutil.Process().memory_info().rss, time.perf_counter()
    result = _call()
    seconds, added = time.perf_counter() - began, peak_memory() - _resident
    results = [_numbers(result)] + [_numbers(_call()) for _ in range(count - 1)]
    _settle()
    return seconds, added, results


def one_round(duration):
    """Seconds per call, over at least `duration` seconds."""
    began = time.perf_counter()
    _call()  # wakes the thread pools and refills the caches, so it counts only when it is a round by itself
    calls, elapsed = 1, time.perf_counter() - began
    if elapsed < duration:
        calls, elapsed, began = 0, 0.0, time.perf_counter()
        while elapsed < duration:
            more = calls // 4 + 1  # read the clock seldom: some calls take only a microsecond or two
            for _ in range(more):
                _call()
            calls, elapsed = calls + more, time.perf_counter() - began
    _settle()
    return elapsed / calls


def memory():
    """The most bytes that have been resident, and how many of them came with the calls."""
    return peak_memory(), peak_memory() - _resident


def peak_memory():
    """The most bytes that this process has had resident."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # where getrusage would count the parent's peak as well
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text(encoding="utf-8"))[1])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _settle():
    """Wait until this process's idle threads have stopped spinning, or they would slow the next contender."""
    for _ in range(50):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return


def _numbers(result):
    import numpy as np

    if result is None:
        return []
    if isinstance(result, int | float) or hasattr(result, "shape"):
        flat = np.asarray(result, dtype=float).ravel()
        return flat[:: flat.size // CHECKED_NUMBERS + 1].tolist()
    return [number for part in result for number in _numbers(part)]

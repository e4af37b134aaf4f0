"""Pure regions: under plain `jit`, a repeated call of one of the library's layers or losses skips its Python.

Its cache entry checks the arguments and the modules, and puts the nodes on the tape that the Python would have.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tinygrad_nn.compiler.frontend.capture import Obstacle
from tinygrad_nn.compiler.frontend.guards import marked
from tinygrad_nn.compiler.frontend.policy import Backoff
from tinygrad_nn.compiler.frontend.recorder import Recorder
from tinygrad_nn.compiler.frontend.region_entries import RegionCapture
from tinygrad_nn.compiler.frontend.source import MISS
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.ops import Array

Function = TypeVar("Function", bound=Callable[..., Any])
MOST_ENTRIES, MOST_REGIONS = 8, 4096
LONGEST_WAIT = 256


def pure(function: Function) -> Function:
    """Promise that a function, or a module's `forward`, can be skipped when it is called again in the same way.

    Which ops it runs may depend only on the types, shapes, dtypes and settings among its arguments, on the attributes
    of modules, and on what it reads through `watched`. It hands an array to ops as it is or reshaped, and looks at its
    numbers only through `passes`. Its only side effect is to assign `.data` of Values.
    """
    is_method = function.__name__ == "forward"

    @functools.wraps(function)
    def region(*args: Any, **kwargs: Any) -> Any:
        recorder = thread.mode.interpreter
        if type(recorder) is not Recorder:
            return function(*args, **kwargs)
        if (known := recorder.cache.regions.get(key := (region, id(args[0])) if is_method else region)) is None:
            known = _add_region(recorder.cache.regions, key, args[0] if is_method else None)
        for entry in known.entries:
            if (result := entry(recorder, args, kwargs)) is not MISS:
                return result
        return known.call(function, recorder, args, kwargs)

    marked.add(region)
    return region  # type: ignore[return-value]


def passes(x: Array, test: Callable[[Array], Any]) -> bool:
    """Whether `x` is a plain array that passes `test`. An entry tests the array that it is given in its place."""
    if type(x) is not np.ndarray:
        return False
    outcome = bool(test(x))
    if type(capture := thread.mode.interpreter) is RegionCapture:
        capture.tests.append((x, test, outcome))
    return outcome


class _Region:
    def __init__(self) -> None:
        self.entries: list[Any] = []
        self.backoff = Backoff(1, LONGEST_WAIT)
        self.owner: Any = None

    def call(self, function: Any, recorder: Recorder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the Python, and now and then write an entry from what it did."""
        if not self.backoff.is_due():
            return function(*args, **kwargs)
        try:
            capture = RegionCapture(recorder, args, kwargs)
        except Obstacle:
            return function(*args, **kwargs)
        try:
            recorder.mode.interpreter = capture
            result = function(*args, **kwargs)
        finally:
            recorder.mode.interpreter = recorder
        try:
            recorder.is_busy = True  # a signal handler must not run the tape while it is being read
            self.entries = [capture.entry(result), *self.entries[: MOST_ENTRIES - 1]]
            if len(self.entries) < MOST_ENTRIES:
                self.backoff = Backoff(1, LONGEST_WAIT)
        except Obstacle:
            pass
        finally:
            recorder.is_busy = False
        return result


def _add_region(regions: dict[Any, _Region], key: Any, module: Any) -> _Region:
    if len(regions) >= MOST_REGIONS:
        regions.clear()
    region = regions[key] = _Region()
    if module is not None:  # its entries hold the module's parameters, and must not outlive it
        cache = weakref.ref(thread.mode.interpreter.cache)
        region.owner = weakref.ref(module, lambda _: (alive := cache()) and alive.regions.pop(key, None))
    return region

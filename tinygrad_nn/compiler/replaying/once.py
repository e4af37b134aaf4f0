"""`jit(trace_once=True)`: record one call for each kind of arguments, and from then on only replay it."""

from __future__ import annotations

import numbers
import operator
from types import MethodType
from typing import Any

import numpy as np

from tinygrad_nn.compiler.jitted import Function, Jitted
from tinygrad_nn.compiler.recording.runner import collector_paused
from tinygrad_nn.compiler.replaying.recalling import Repetition
from tinygrad_nn.compiler.replaying.replay import STALE, Replay
from tinygrad_nn.compiler.replaying.stand_ins import is_traced_array
from tinygrad_nn.compiler.replaying.trace import Trace
from tinygrad_nn.compiler.replaying.wiring import CHANGES_A_SETTING, KEEPS_A_VALUE
from tinygrad_nn.engine import Value
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.engine.views import View
from tinygrad_nn.transforms.trees import flatten

MOST_KINDS = 64  # of arguments, for one function
MOST_VARIANTS = 8  # of one kind: training or not, with or without gradients, frozen or not
_LEAVES = {np.ndarray, Value, View, float, int, bool, str, np.float32, np.float64}  # the usual ones
_NOTHING = Repetition()


class TracedOnce(Jitted):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._replays: dict[Any, list[Replay] | str] = {}  # a string says why that kind of call can't be replayed
        self._obstacle = ""
        self._latest = _NOTHING  # tried first, which spares sorting the arguments

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        mode = thread.mode
        if mode.interpreter is not None:
            return self._function(*args, **kwargs)
        latest = self._latest
        if not kwargs and (buffers := latest.start(mode, args)):
            return latest.finish(buffers, args)
        self._latest = _NOTHING
        is_flat = not kwargs and _LEAVES.issuperset(map(type, args))
        leaves, structure = (args, None) if is_flat else flatten((args, kwargs))
        first: dict[int, int] = {}  # the same Value twice is another kind of call than two Values
        key = (mode.recording, structure, *[_kind(leaf, first) for leaf in leaves])
        try:
            replays = self._replays.get(key, ())
        except TypeError:
            replays = "an argument can be neither traced nor told from others by its hash"
        if isinstance(replays, str):
            self._obstacle = replays
            return super().__call__(*args, **kwargs)
        for replay in replays:
            if (result := replay.run(tuple(leaves), self._budget)) is not STALE:
                self._latest = replay.repetition if is_flat or (not kwargs and _are_leaves(args, leaves)) else _NOTHING
                return result
        return self._trace(key, args, kwargs)

    def _trace(self, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._budget.pause > 0:
            return super().__call__(*args, **kwargs)
        trace = Trace(self._budget, getattr(self, "__name__", "jitted"))
        mode = thread.mode
        try:
            with collector_paused():
                result = trace.call(self._function, args, kwargs)
        finally:
            mode.interpreter = None  # even if Ctrl-C has cut a `with` short
        if len(self._replays) >= MOST_KINDS:
            self._replays.pop(next(iter(self._replays)), None)
        self._obstacle = trace.obstacle
        earlier: Any = self._replays.get(key, [])
        if trace.obstacle in (KEEPS_A_VALUE, CHANGES_A_SETTING) and key not in self._replays:
            self._replays[key] = []  # it may have been setting itself up, which happens only once
            return result
        self._replays[key] = trace.obstacle or [trace.replay, *earlier[: MOST_VARIANTS - 1]]
        return result

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None or isinstance(instance, type) or not hasattr(instance, "__dict__"):
            return super().__get__(instance, owner)
        # A trace holds the model that it read, so it has to live and die with that instance.
        own = vars(instance).get("_traced_methods") or vars(instance).setdefault("_traced_methods", _Methods())
        return MethodType(own.get(self) or own.setdefault(self, TracedOnce(self._function)), instance)

    def _explanation(self) -> str:
        note = f"The function's Python runs on every call, because {self._obstacle}.\n\n" if self._obstacle else ""
        return note + super()._explanation()


class _Methods(dict[TracedOnce, TracedOnce]):
    def __reduce__(self) -> Any:
        return _Methods, ()  # a copy of the instance traces for itself


def _are_leaves(args: tuple[Any, ...], leaves: Any) -> bool:
    return len(args) == len(leaves) and all(map(operator.is_, args, leaves))


def _kind(leaf: Any, first: dict[int, int]) -> Any:
    """What must stay the same about an argument for a replay to be right."""
    if type(leaf) is float:
        return float
    if type(leaf) is Value or (type(leaf) is View and not leaf.base.is_parameter):
        return type(leaf), leaf.shape, leaf.dtype, first.setdefault(id(leaf), len(first))
    if isinstance(leaf, Value) and leaf.is_parameter:
        return id(leaf)  # the function may also reach it by other ways, as through its optimizer
    if is_traced_array(leaf):
        return type(leaf), leaf.shape, leaf.dtype
    if hasattr(leaf, "__array__") and not isinstance(leaf, numbers.Number | np.generic):
        return []  # a DataFrame or an array of objects: unhashable, so the function runs on every call
    return type(leaf), leaf

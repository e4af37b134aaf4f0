"""The `jit` decorator."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from tinygrad_nn.compiler.following.lesson import Lesson
from tinygrad_nn.compiler.following.routine import Routine
from tinygrad_nn.compiler.patience import Patience
from tinygrad_nn.compiler.recording.budget import Budget
from tinygrad_nn.compiler.recording.recorder import Recorder
from tinygrad_nn.engine import Value
from tinygrad_nn.engine.mode import Mode, thread
from tinygrad_nn.engine.views import View

Function = Callable[..., Any]
CALLS_BEFORE_A_LESSON = 2
MOST_ROUTINES = 16  # for one function
_SHAPED = {np.ndarray, Value, View}


def jit(f: Function | None = None, trace_once: bool = False) -> Any:
    """Run the ops of `f` as native code. The results are those of `f`, up to rounding.

    `f` itself still runs on every call, so nothing that it reads can go stale. `trace_once=True` is your word that it
    does the same whenever its arguments have the same shapes, and then its Python is skipped.

    >>> w = Value([1.0, 2.0])
    >>> @tn.jit
    ... def loss(x):
    ...     return ((w * x) ** 2).sum()
    >>> loss(np.array([3.0, 4.0])).item()
    73.0
    """
    if f is None:
        return functools.partial(jit, trace_once=trace_once)
    if not callable(f):
        raise TypeError(f"tn.jit takes a function, not {f!r}. Options go by keyword: @tn.jit(trace_once=True).")
    if trace_once:
        from tinygrad_nn.compiler.replaying.once import TracedOnce

        return TracedOnce(f)
    return Jitted(f)


class Jitted:
    """A function under `jit`."""

    def __init__(self, function: Function) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._budget = function, Budget()
        # Both go by the shape of the last argument, which is a cheap guess at what a call will do.
        self._routines: dict[Any, Routine] = {}  # a call takes its own out, so that no other thread has it
        self._patience: dict[Any, Patience] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        mode = thread.mode
        if mode.interpreter is not None:  # it joins the record of the function around it, or `debug` runs it eagerly
            return self._function(*args, **kwargs)
        kind = args[-1].shape if args and type(args[-1]) in _SHAPED else None
        routine = self._routines.pop(kind, None)
        if routine is None:
            return self._record(mode, kind, args, kwargs)
        try:
            routine.begin(mode)
            return self._function(*args, **kwargs)
        finally:
            mode.interpreter = None
            try:
                if routine.finish():
                    routine.held[:], routine.scope = routine.slots.between_calls, None
                    routine.calls += 1
                    self._routines[kind], routine = routine, None
            finally:
                if routine is not None:
                    self._give_up(routine, kind)

    def _give_up(self, routine: Routine, kind: Any) -> None:
        recorder = routine.leave()
        recorder.run(is_last=True)
        self._budget.settle(recorder.runners, routine.calls)
        self._is_lesson_due(kind, routine.calls)

    def _is_lesson_due(self, kind: Any, hits: int = 0) -> bool:
        if (patience := self._patience.get(kind)) is None:
            if len(self._patience) >= MOST_ROUTINES:
                self._patience, self._routines = {}, {}
            patience = self._patience[kind] = Patience(CALLS_BEFORE_A_LESSON)
        return patience.is_due(hits)

    def _record(self, mode: Mode, kind: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        budget = self._budget
        if budget.pause > 0:
            budget.pause -= 1
            return self._function(*args, **kwargs)
        recorder = Lesson(budget) if self._is_lesson_due(kind) else Recorder(budget)
        try:
            mode.interpreter = recorder
            result = self._function(*args, **kwargs)
        finally:
            mode.interpreter = None
            recorder.run(is_last=True)
            budget.settle(recorder.runners)
        if isinstance(recorder, Lesson) and recorder.can_be_followed():
            self._routines[kind] = Routine(recorder)
        return result

    def explain(self) -> str:
        """Print the plan of the last call: what was fused, what runs as a NumPy step, and why it last recompiled."""
        print(text := self._explanation())
        return _Printed(text)

    def _explanation(self) -> str:
        return self._budget.explain()

    @property
    def compiles(self) -> int:
        """How often this function has had to compile."""
        return self._budget.compiles

    @property
    def native_kernels(self) -> int:
        """How many native loops the last call ran."""
        return sum(runner.executable.native_kernels for runner in self._budget.last_call if runner.executable)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        is_global = found is self and self.__module__ != "__main__"
        return name if is_global else (type(self), (self._function,))


class _Printed(str):
    """Text that has just been printed, so a prompt or a notebook need not show it again."""

    def __repr__(self) -> str:
        return ""

"""The `jit` decorator."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from tinygrad_nn.compiler.following.lesson import Lesson
from tinygrad_nn.compiler.following.routine import Routine
from tinygrad_nn.compiler.recording.budget import Budget
from tinygrad_nn.compiler.recording.recorder import Recorder
from tinygrad_nn.engine.mode import Mode, thread

Function = Callable[..., Any]
FIRST_PATIENCE, MOST_PATIENCE = 1, 256  # how many calls must repeat the one before, for a routine to be learned
CALLS_WORTH_A_ROUTINE = 6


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
        self._routines: list[Routine] = []  # at most one, which a call takes out so that no other thread has it
        self._patience = FIRST_PATIENCE

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        mode = thread.mode
        if mode.interpreter is not None:  # it joins the record of the function around it, or `debug` runs it eagerly
            return self._function(*args, **kwargs)
        try:
            routine = self._routines.pop()
        except IndexError:
            routine = None
        if routine is None:
            return self._record(mode, args, kwargs)
        routine.mode, routine.move = mode, routine.first
        try:
            mode.interpreter = routine
            return self._function(*args, **kwargs)
        finally:
            mode.interpreter = None
            try:
                if routine.finish():
                    routine.calls += 1
                    self._routines, routine = [routine], None
            finally:
                if routine is not None:
                    self._give_up(routine)

    def _give_up(self, routine: Routine) -> None:
        is_short_lived = routine.calls < CALLS_WORTH_A_ROUTINE
        self._patience = min(2 * self._patience, MOST_PATIENCE) if is_short_lived else FIRST_PATIENCE
        recorder = routine.leave()
        recorder.run(is_last=True)
        self._budget.settle(recorder.runners, routine.calls)
        self._budget.streak = 0

    def _record(self, mode: Mode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        budget = self._budget
        if budget.pause > 0:
            budget.pause -= 1
            return self._function(*args, **kwargs)
        recorder = Lesson(budget) if budget.streak == self._patience else Recorder(budget)
        try:
            mode.interpreter = recorder
            result = self._function(*args, **kwargs)
        finally:
            mode.interpreter = None
            recorder.run(is_last=True)
            budget.settle(recorder.runners)
        if isinstance(recorder, Lesson) and recorder.can_be_followed():
            self._routines = [Routine(recorder)]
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

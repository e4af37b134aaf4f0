"""What each thread is doing with its ops: whether it records them, inside which module, and who runs them."""

from __future__ import annotations

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar, cast

Scope = tuple[Any, Any] | None  # (the scope around this one, the module or composite op that is being called)
Function = TypeVar("Function", bound=Callable[..., Any])
HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()


class Mode:
    __slots__ = ("__weakref__", "differentiated_since", "in_transform", "interpreter", "lock", "recording", "scope")

    def __init__(self) -> None:
        self.recording = True
        self.scope: Scope = None
        self.interpreter: Any = None  # an `Interpreter`, which takes over every op
        self.in_transform = False
        self.differentiated_since: float | None = None  # the `order` at which the outermost derivative began
        self.lock = threading.RLock()  # held while this thread changes parameters


_modes: weakref.WeakValueDictionary[int, Mode] = weakref.WeakValueDictionary()


class _Thread(threading.local):
    def __init__(self) -> None:
        # Signal handlers run in the main thread, which may be holding its own lock, so that lock is always taken first.
        rank = 0 if threading.current_thread() is threading.main_thread() else threading.get_ident()
        self.mode = _modes[rank] = Mode()


thread = _Thread()


@contextmanager
def between_steps() -> Iterator[None]:
    """Keep every thread from stepping an optimizer, so that all that is read meanwhile is of one step."""
    with ExitStack() as locks:
        for _, mode in sorted((ref.key, ref()) for ref in _modes.valuerefs()):
            if mode is not None:
                locks.enter_context(mode.lock)
        yield


def _locking_without_gil(lock: Callable[[], Any], function: Function) -> Function:
    @functools.wraps(function)
    def locked(*args: Any) -> Any:
        with lock():
            return function(*args)

    return function if HAS_GIL else cast(Function, locked)


# The GIL keeps a test and the assignment after it together. Where there is none, these two decorators do.
lends_from_leaf = functools.partial(_locking_without_gil, between_steps)
changes_leaf = functools.partial(_locking_without_gil, lambda: thread.mode.lock)


def _forget_other_threads() -> None:
    for mode in list(_modes.values()):
        if mode is not thread.mode:
            mode.lock = threading.RLock()  # its thread is gone, and may have been holding it
    _modes.clear()
    _modes[0] = thread.mode


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


class Setting:
    """A context manager, or a decorator, that changes one attribute of this thread's mode for a while."""

    __slots__ = ("attribute", "earlier", "value")

    def __init__(self, attribute: str, value: Any) -> None:
        self.attribute, self.value = attribute, value
        self.earlier: dict[Mode, list[Any]] = {}  # one object may be entered twice, or by two threads

    def __enter__(self) -> None:
        mode = thread.mode
        self.earlier.setdefault(mode, []).append(getattr(mode, self.attribute))
        setattr(mode, self.attribute, self.value)

    def __exit__(self, *exception: object) -> None:
        mode = thread.mode
        setattr(mode, self.attribute, self.earlier[mode].pop())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def within(*args: Any, **kwargs: Any) -> Any:
            with Setting(self.attribute, self.value):
                return function(*args, **kwargs)

        return within


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """Stop recording in this thread: `with no_grad():`, or as a decorator.

    >>> with tn.no_grad():
    ...     (Value(3.0) * 2).requires_grad
    False
    """
    return recording(False) if function is None else recording(False)(function)


def recording(is_on: bool) -> Setting:
    return Setting("recording", is_on)


def interpreting(interpreter: Any) -> Setting:
    return Setting("interpreter", interpreter)


def transforming() -> Setting:
    """While a transform runs a user's function, `tinygrad_nn.numpy.zeros` and its kin give Values to fill."""
    return Setting("in_transform", True)


def flush(needed: Any = None) -> None:
    """Let the interpreter catch up: the numbers of the node `needed`, or else gradients, are about to be used."""
    if (interpreter := thread.mode.interpreter) is not None:
        interpreter.flush(needed)


def call_in_scope(owner: Any, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call `function`, and let the nodes that it makes remember that they were made inside `owner`."""
    mode = thread.mode
    outer = mode.scope
    mode.scope = (outer, owner)
    try:
        return function(*args, **kwargs)
    finally:
        mode.scope = outer

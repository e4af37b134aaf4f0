"""Telling whether the code that asks for a number is a signal handler, which has only interrupted the call."""

from __future__ import annotations

import _signal  # the public `getsignal` looks each result up in an enum, which takes ten times as long
import functools
import signal
import sys
from types import FrameType
from typing import Any

_SIGNALS = list(map(int, signal.valid_signals()))


def is_handling_a_signal() -> bool:
    handlers = [handler for handler in map(_signal.getsignal, _SIGNALS) if callable(handler)]
    codes = set(map(_code_of, handlers)) - {None}
    frame: FrameType | None = sys._getframe() if codes else None
    while frame is not None and not (frame.f_code in codes and _was_given_its_caller(frame)):
        frame = frame.f_back
    return frame is not None


def _was_given_its_caller(frame: FrameType) -> bool:
    """A handler gets the frame that it interrupted. Other functions may share its code, through a decorator."""
    held = [each for local in frame.f_locals.values() for each in (local if type(local) is tuple else [local])]
    return any(each is frame.f_back for each in held)


def _code_of(handler: Any) -> Any:
    while isinstance(handler, functools.partial):
        handler = handler.func
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)

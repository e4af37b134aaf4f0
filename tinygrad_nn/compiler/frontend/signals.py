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
    while frame is not None and frame.f_code not in codes:
        frame = frame.f_back
    return frame is not None


def _code_of(handler: Any) -> Any:
    while isinstance(handler, functools.partial):
        handler = handler.func
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)

"""Telling when an op must run at its own line, because the program is waiting for its errors."""

from __future__ import annotations

import contextvars
import dis
import sys
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

import numpy as np


def _errstate_variable() -> contextvars.ContextVar[Any]:
    with np.errstate(all="ignore"):
        return next(iter(contextvars.copy_context()))


# NumPy keeps `np.errstate` in a context variable, which is far quicker to read than `np.geterr()`.
errstate = contextvars.Context().run(_errstate_variable).get
lenient: list[Any] = [None]  # the last errstate that was found not to raise


def is_strict() -> bool:
    """Whether `np.errstate` has a floating-point error raise, or call the user's code."""
    if (current := errstate(None)) is lenient[0]:
        return False
    if {"raise", "call", "log"}.isdisjoint(np.geterr().values()):
        lenient[0] = current
        return False
    return True


def is_awaited() -> bool:
    """Whether any of the user's functions between here and the outermost jitted one catches exceptions."""
    frame: FrameType | None = sys._getframe()
    catches = answer = False
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module.startswith(__package__) and frame.f_code.co_name == "__call__":
            answer = catches
        elif not (catches or module.startswith(("tinygrad_nn.", "numpy."))):
            catches = _catches(frame.f_code)
        frame = frame.f_back
    return answer


@lru_cache(maxsize=1024)
def _catches(code: CodeType) -> bool:
    if not code.co_exceptiontable:
        return False
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    has_except = "CHECK_EXC_MATCH" in names or ("PUSH_EXC_INFO", "POP_TOP") in pairwise(names)
    return has_except or "suppress" in code.co_names + code.co_freevars

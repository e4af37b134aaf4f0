"""The `jit` decorator."""

from __future__ import annotations

import functools
from typing import Any

from tinygrad_nn.compiler.frontend.guards import is_module
from tinygrad_nn.compiler.frontend.jitted import Function, Jitted, ModuleAttributes
from tinygrad_nn.compiler.frontend.trace_once import TracedOnce


class _JittedModule(ModuleAttributes, Jitted):
    pass


class _TracedModule(ModuleAttributes, TracedOnce):
    pass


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
    if is_module(f):
        return _TracedModule(f) if trace_once else _JittedModule(f)
    return TracedOnce(f) if trace_once else Jitted(f)

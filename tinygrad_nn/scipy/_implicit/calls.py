"""Where a call of a solver arrives. It is SciPy's own until a Value turns up, as an argument or in a result."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_nn.engine import Value, no_grad
from tinygrad_nn.engine.mode import thread, transforming
from tinygrad_nn.engine.node import now
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.numpy_api.arguments import as_operand, as_plain, holds_operand
from tinygrad_nn.scipy._calls import Function, is_about_a_cut
from tinygrad_nn.scipy._implicit.tracing import Logger
from tinygrad_nn.transforms.boundary import as_value

Arguments = dict[str, Any]


class _MetValue(Exception):
    """The user's function closes over a Value."""


def _like(function: Any, wrapper: Any) -> Function:
    """`wrapper` with the attributes of an event."""
    wrapper = functools.partial(wrapper)  # SciPy's Fortran code would count the parameters of `*args` as none
    vars(wrapper).update({key: getattr(function, key) for key in ("terminal", "direction") if hasattr(function, key)})
    return wrapper


def _branches_on_a_parameter(function: Function, args: tuple[Any, ...]) -> bool:
    """As `1.0 if x < a else 0.0` does: its result is a plain number, but its integral depends on `a`."""

    def call() -> float:
        function(*args)
        return 0.0

    logger = Logger()
    with contextlib.suppress(RuntimeError):  # it calls backward(), which a trace can't hold
        logger.call(call)
    return logger.has_compared_a_parameter()


def _watching(function: Any) -> Any:
    if isinstance(function, list | tuple):
        return list(map(_watching, function))

    is_inspected = False

    def watched(*args: Any) -> Any:
        nonlocal is_inspected
        start = now()
        try:
            result = function(*args)
        except (TypeError, ValueError) as error:
            if is_about_a_cut(error):  # as when it fills np.zeros_like(y) with Values
                raise _MetValue from None
            raise
        if holds_operand(result):
            raise _MetValue
        if not is_inspected and now() > start + 1 and thread.mode.recording:  # it used Values on the way
            is_inspected = True
            if _branches_on_a_parameter(function, args):
                raise _MetValue
        return result

    return _like(function, watched) if callable(function) else function


def solver(original: Function, *functions: str) -> Callable[[Function], Function]:
    """A decorator for `on_values(arguments)`, which gets SciPy's arguments by name. `functions` name the user's."""
    signature = inspect.signature(original)
    rest = next((p.name for p in signature.parameters.values() if p.kind is p.VAR_KEYWORD), "")

    def decorate(on_values: Function) -> Function:
        @functools.wraps(on_values)
        def either(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            arguments = dict(bound.arguments)
            arguments |= arguments.pop(rest, {})
            if not holds_operand(list(arguments.values())):
                try:
                    return original(
                        **arguments | {key: _watching(arguments[key]) for key in functions if key in arguments}
                    )
                except _MetValue:
                    pass
            return on_values(arguments)

        either.__signature__ = signature  # type: ignore[attr-defined]
        return either

    return decorate


def take_args(arguments: Arguments, unpacks: bool = False) -> tuple[Any, ...]:
    """Remove `args`, and give them as they are now. Only some solvers unpack a list or an array."""
    args = arguments.pop("args")
    args = () if args is None and unpacks else args if unpacks or isinstance(args, tuple) else (args,)
    return tuple(Value.of(x.node) if isinstance(x, Value) else x.copy() if type(x) is np.ndarray else x for x in args)


def on_numbers(function: Any, args: tuple[Any, ...]) -> Any:
    """A function that only steers the solver, such as a Jacobian, as SciPy can call it."""
    if not callable(function):
        return as_plain(function)
    return _like(function, no_grad(transforming()(lambda *variables: as_plain(function(*variables, *args)))))


def double(data: Any) -> Array:
    """A Value in the precision in which SciPy solves."""
    x = as_value(as_operand(data))
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64, copy=False)


def refuse_without_numbers(arguments: Arguments, *names: str) -> None:
    for name in names:
        if arguments.get(name):
            raise TypeError(
                f"{name}= needs the numbers of one solve, and there are none inside tn.vmap or tn.scan, or with "
                "trace_once=True. Leave it out, or use a Python loop or plain tn.jit."
            )

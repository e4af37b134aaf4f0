"""`gradcheck`: make sure that a function can be measured, and then check one order of derivative after another."""

from __future__ import annotations

import contextlib
import pickle
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tinygrad_nn.checks.by_engine import EngineCheck
from tinygrad_nn.checks.by_hand import HandCheck
from tinygrad_nn.checks.reports import GradientError, Report
from tinygrad_nn.checks.subject import Call, Subject
from tinygrad_nn.engine.mode import flush, interpreting
from tinygrad_nn.nn import random as library_random
from tinygrad_nn.ops import Array


def gradcheck(f: Callable[..., Any], *inputs: Any, order: int = 1, gradient: Any = None) -> Report:
    """Check the derivatives of `f(*inputs)` up to `order` against finite differences, in float64.

    Floats, arrays and Values among the inputs are checked, and so are the parameters of a Module that is an input or
    is `f` itself. `gradient` is a gradient derived by hand, or a function of the inputs that gives it, to be checked
    in place of the engine's. A complex number counts as two real ones. Raises `GradientError`, or returns a report.

    >>> tn.gradcheck(lambda w: np.sum(np.sin(w) ** 2), np.ones(3))
    The gradient agrees with finite differences: 3 elements of w.
    >>> tn.gradcheck(abs, 0.0).kinks[0].right
    1.0
    """
    if not callable(f):
        raise TypeError(f"gradcheck takes a function and its inputs, as in gradcheck(f, x), not a {type(f).__name__}.")
    if not isinstance(order, int | np.integer) or order < 1:
        raise ValueError(f"order is the highest derivative to check, 1 or more, but it is {order!r}.")
    if gradient is not None and order > 1:
        raise ValueError("gradient= is a first derivative. To check a second one, pass the first as the function.")
    flush()
    with _random_state_kept(), interpreting(None), np.errstate(all="ignore"):
        subject = Subject(f, inputs)
        report = Report([variable.name for variable in subject.variables], order)
        call = subject.call if gradient is None else subject.call_on_arrays
        _require_deterministic(call, subject.start, _widened_result(subject, call))
        if gradient is not None:
            HandCheck(subject, gradient).run(report)
        else:
            for degree in range(1, order + 1):
                EngineCheck(subject, degree, subject.start).run(report)
    return report


def _widened_result(subject: Subject, call: Callable[[Array], Call]) -> Array:
    """The result at the starting point, once all that the function captures is float64."""
    first = call(subject.start)
    return (call(subject.start) if subject.widen_captured(first) else first).result.node.value


def _random_state() -> tuple[Any, ...]:
    return library_random.get_state(), np.random.get_state(legacy=False), random.getstate()


@contextlib.contextmanager
def _random_state_kept() -> Iterator[None]:
    ours, numpys, pythons = _random_state()
    try:
        yield
    finally:
        library_random.set_state(ours)
        np.random.set_state(numpys)
        random.setstate(pythons)


def _require_deterministic(call: Callable[[Array], Call], point: Array, result: Array) -> None:
    state = pickle.dumps(_random_state())
    for _ in range(100):  # a small dropout mask may well come out the same a few times
        if not np.array_equal(result, call(point).result.node.value, equal_nan=True):
            raise GradientError(
                "The function is not deterministic: two calls with the same inputs gave different results, so "
                "differences can't measure its slope. Turn dropout off with model.eval(), or fix the random numbers "
                "by calling tn.seed(0) inside the function."
            )
        if pickle.dumps(_random_state()) == state:
            return

"""A user's function as a pure one: `function(*variables, p, *constants)`.

Whatever it closes over becomes an argument. The Values that need a gradient are laid end to end in the real vector
`p`, so a rule differentiates by one argument however many there were.

Mostly one trace stands for the function from then on, and a later change to what it closes over does no harm. A
function that reads the numbers of a variable, as `if t < 1` and `math.sin(t)` do, has to be called at each point.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_nn.engine import Node, Pending, Value
from tinygrad_nn.engine.mode import interpreting, recording
from tinygrad_nn.engine.writing import watch
from tinygrad_nn.ops import Array, Shape
from tinygrad_nn.ops.numpy_api.arguments import as_plain
from tinygrad_nn.scipy._calls import Function, is_about_a_cut, numbers_of
from tinygrad_nn.scipy._implicit.tracing import Logger
from tinygrad_nn.transforms.boundary import as_value

MOST_SAMPLES = 32
_CHANGED = (
    "The function that this solver was given has changed since the solve, so its gradient would be wrong. It reads "
    "the numbers of its arguments (as `if t < 1` does), so it has to be called again, but a variable that it closes "
    "over now has another value. Pass that variable in args=, or take the gradient before it changes."
)


class UnknownValue(RuntimeError):
    """The function read a Value that it had not read before."""

    def __init__(self, node: Node) -> None:
        super().__init__(_CHANGED)
        self.node = node


class Rerun:
    """`rerun(*variables, *captured)` calls the user's function, with `captured` in the place of `nodes`."""

    def __init__(self, function: Function, times: int, nodes: Sequence[Node] = ()) -> None:
        self.function, self.times, self.nodes = function, times, dict.fromkeys(nodes)
        self.samples: list[tuple[Any, ...]] = []  # the arguments and results of calls from all over the first solve
        self._calls, self._stride = 0, 1

    def _run(self, variables: Sequence[Array], replace: Callable[[Node], Node]) -> Value:
        states = map(as_value, variables[self.times :])
        return Logger(replace).call(self.function, *variables[: self.times], *states)

    def __call__(self, *arguments: Array) -> Value:
        count = len(arguments) - len(self.nodes)
        given = {node: as_value(x).node for node, x in zip(self.nodes, arguments[count:], strict=True)}

        def replace(node: Node) -> Node:
            if node not in given and (node.requires_grad or isinstance(node.value, Pending)):
                raise UnknownValue(node)
            return given.get(node, node)

        return self._run(arguments[:count], replace)

    def explore(self, *variables: Array) -> Array:
        """A call of the first solve. It learns which Values the function reads, in whichever branch."""

        def note(node: Node) -> Node:
            if node not in self.nodes and isinstance(node.value, Pending):
                raise UnknownValue(node)  # it may have no numbers
            self.nodes[node] = None
            return node

        return self.noted(variables, None, as_plain(self._run(variables, note))[()])

    def noted(self, variables: Sequence[Array], captured: Sequence[Array] | None, result: Array) -> Array:
        if not self._calls % self._stride:
            self.samples.append(([np.array(x)[()] for x in variables], captured, np.array(result)))
        if len(self.samples) == 2 * MOST_SAMPLES:
            self.samples, self._stride = self.samples[::2], 2 * self._stride
        self._calls += 1
        return result

    def check(self) -> None:
        """Raise if the function no longer gives what it gave."""
        for variables, captured, result in self.samples:
            now = as_plain(self(*variables, *(map(Value.of, self.nodes) if captured is None else captured)))
            if now.shape != result.shape or not np.allclose(now, result, rtol=1e-6, atol=0, equal_nan=True):
                raise RuntimeError(_CHANGED)


@dataclass(frozen=True, repr=False)
class Packed:
    """`inner` with its captured arguments given as `p, *constants`. `layout` has None for a constant."""

    inner: Function
    layout: tuple[tuple[Shape, np.dtype[Any]] | None, ...]

    def __call__(self, *arguments: Array) -> Array:
        count = len(arguments) - 1 - self.layout.count(None)
        return self.inner(*arguments[:count], *self.unpacked(*arguments[count:]))

    def unpacked(self, p: Array, *constants: Array) -> list[Array]:
        captured, remaining, end = [], iter(constants), 0
        for spec in self.layout:
            if spec is None:
                captured.append(next(remaining))
                continue
            (shape, dtype), start = spec, end
            end += math.prod(shape) * (2 if dtype.kind == "c" else 1)
            part = p[start:end:2] + 1j * p[start + 1 : end : 2] if dtype.kind == "c" else p[start:end]
            captured.append(part.reshape(shape).astype(dtype, copy=False))
        return captured


@dataclass(frozen=True, repr=False)
class Derived:
    """`transform(inner, *arguments)`. Unlike a lambda it is equal to its like, so `jit` compiles it once."""

    transform: Function
    inner: Function
    settings: tuple[Any, ...] = ()

    def __call__(self, *arguments: Array) -> Array:
        return self.transform(self.inner, *self.settings, *arguments)


def rerun_in(function: Function) -> Rerun | None:
    """The user's function that a pure one calls at each point, or None if a trace stands for it."""
    while isinstance(function, Packed | Derived):
        function = function.inner
    return function if isinstance(function, Rerun) else None


def on_arrays(function: Function, like: Sequence[Array], rest: Sequence[Array]) -> Function:
    """A pure function as SciPy can call it: on variables `like` these, with its other arguments given."""
    if rerun := rerun_in(function):
        rerun.check()
        constants = list(map(as_value, rest))
        return lambda *variables: as_plain(function(*_fitted(variables, like), *constants))[()]
    with recording(False), np.errstate(all="ignore"):
        logger = Logger()
        logger.call(lambda *variables: function(*variables, *map(as_value, rest)), *map(as_value, like))
    trace, captured = logger.trace()
    return trace.on_arrays(like, [node.computed() for node in captured])


def _fitted(variables: Sequence[Any], like: Sequence[Array]) -> list[Array]:
    return [np.asarray(x, y.dtype).reshape(y.shape)[()] for x, y in zip(variables, like, strict=True)]


@np.errstate(all="ignore")
def _traced(function: Function, times: list[Value], states: list[Value]) -> tuple[Logger, Value]:
    """The states need a gradient, so that `math.sin` can't cut it off in silence, unless none is at stake."""
    watched, logger = list(map(watch, states)), Logger()
    try:
        return logger, logger.call(function, *times, *watched)
    except (TypeError, ValueError) as error:
        if not is_about_a_cut(error):
            raise
        logger = Logger()
        result = logger.call(function, *times, *states)
        if any(node.requires_grad and logger.is_from_outside(node) for node in logger.trace()[1]):
            raise
        return logger, result


class Closure:
    """A user's function, traced at a point. The first `times` of its variables need no derivative of their own."""

    def __init__(self, function: Function, *point: Array, times: int = 0) -> None:
        variables = [as_value(x).detach() for x in point]
        self.like = [np.zeros(x.shape, x.dtype) for x in variables]
        logger, result = _traced(function, variables[:times], variables[times:])
        self.shape, self.dtype = result.shape, result.dtype
        self.trace, self._captured = logger.trace()
        self._outside = dict.fromkeys(filter(logger.is_from_outside, self._captured))
        self._rerun = Rerun(function, times, list(self._outside)) if logger.is_local else None

    @property
    def is_local(self) -> bool:
        return self._rerun is not None

    def capture(self, node: Node) -> None:
        """Make an operand of a node that only a branch of the function reads."""
        if self._rerun is None or node in self._rerun.nodes:
            raise UnknownValue(node)
        self._rerun.nodes[node] = None

    def pure(self, nearby: bool = False) -> tuple[Packed, list[Array]]:
        """The pure function and its `p, *constants`. With `nearby`, it need only hold around the traced point."""
        if self._rerun is None or nearby:
            inner, nodes = self.trace, self._captured
            varies = [node.requires_grad and node in self._outside for node in nodes]
        else:
            inner, nodes = self._rerun, list(self._rerun.nodes)  # type: ignore[assignment]
            varies = [node.requires_grad for node in nodes]
        values = list(zip(map(Value.of, nodes), varies, strict=True))
        parts = [np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x, is_in_p in values if is_in_p]
        p = np.concatenate([as_value(np.zeros(0)), *[part.reshape(-1) for part in parts]])
        layout = tuple((x.shape, x.dtype) if is_in_p else None for x, is_in_p in values)
        return Packed(inner, layout), [
            p,
            *[x.detach() if x.requires_grad else x for x, is_in_p in values if not is_in_p],
        ]

    def solve(self, run: Function, *data: Array) -> Any:
        """`run(function, *data)` on bare numbers, or None if there are none to read."""
        rerun = self._rerun
        while numbers := numbers_of([*data, *map(Value.of, self._captured if rerun is None else rerun.nodes)]):
            given, captured = [x[()] for x in numbers[: len(data)]], numbers[len(data) :]
            try:
                with interpreting(None):
                    if rerun is None:
                        return run(self.trace.on_arrays(self.like, captured), *given)
                    return run(lambda *variables: rerun.explore(*_fitted(variables, self.like)), *given)
            except UnknownValue as error:
                self.capture(error.node)
        return None


def first_solve(function: Packed, like: Sequence[Array], rest: Sequence[Array]) -> Function:
    """`on_arrays` for a solve that had to wait for its numbers."""
    captured, inner = function.unpacked(*rest), function.inner
    if not isinstance(inner, Rerun):
        return inner.on_arrays(like, captured)  # type: ignore[attr-defined]

    def noting(*variables: Any) -> Array:
        point = _fitted(variables, like)
        return inner.noted(point, captured, as_plain(inner(*point, *captured))[()])

    return noting

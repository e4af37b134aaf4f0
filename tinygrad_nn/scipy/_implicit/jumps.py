"""Finding where an integrand or a right side jumps at a place that moves with the parameters or the state.

Such a jump adds a term to the derivative that no op's rule can see, so the gradient is refused. A *switch* is a
discrete result, such as that of `x < a` or `floor(y)`, of something that has a gradient. Where one changes between two
of the solver's points, bisection tells a jump from a kink, at which the function is continuous.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.mode import recording
from tinygrad_nn.engine.writing import watch
from tinygrad_nn.ops import Array
from tinygrad_nn.scipy._calls import Function
from tinygrad_nn.scipy._implicit.closures import Derived, on_arrays, rerun_in
from tinygrad_nn.scipy._implicit.tracing import Logger
from tinygrad_nn.transforms.boundary import as_value

_ROUNDING = {"floor", "ceil", "trunc", "rint", "round", "floor_divide", "sign"}
# These ops have a derivative, but jump where the function of their operands that is given here changes.
_WRAPPING: dict[str, Function] = {
    "remainder": np.floor_divide,
    "fmod": lambda a, b: np.trunc(a / b),
    "arctan2": lambda a, b: np.signbit(a),
    "angle": lambda z: np.signbit(z.imag),
}
_SPLIT = 0.4142  # off centre, so that evenly spaced steps do not look like a straight line
_LEAST_DEPTH = 8  # of the bisection where several switches change, as the two edges of a pulse can cancel


class _SwitchLogger(Logger):
    def __init__(self) -> None:
        super().__init__()
        self.read: list[Node] = []

    def flush(self, needed: Node | None = None) -> None:
        if needed is not None and needed.requires_grad:
            self.read.append(needed)
        super().flush(needed)

    def switches(self) -> Iterator[Array]:
        for node, (op, _, inputs) in self.steps.items():
            if any(source.requires_grad for source in inputs):
                kind = node.value.dtype.kind
                if kind in "biu" or (kind == "f" and op.name in _ROUNDING):
                    yield Value.of(node)
                elif op.name in _WRAPPING:
                    yield _WRAPPING[op.name](*map(Value.of, inputs))
        for node in self.read:  # as by `table[int(t / period)]`
            yield np.trunc(np.real(Value.of(node)))

    def precision(self) -> float:
        dtypes = {node.value.dtype for node in self.steps if node.value.dtype.kind in "fc"}
        return max(float(np.finfo(dtype).eps) for dtype in dtypes)


def _with_switches(function: Function, moving: int, t: Array, *arguments: Array) -> Array:
    """One vector: the coarsest precision that the function computes in, its result, and its switches."""
    logger = _SwitchLogger()
    with recording(True):
        result = logger.call(function, t, *[watch(as_value(x)) for x in arguments[:moving]], *arguments[moving:])
    parts = [as_value(logger.precision()), result, *logger.switches()]
    return np.concatenate([ops.detach(part).reshape(-1) for part in parts])


class _Sample(NamedTuple):
    at: float
    height: Array
    switches: Array


class JumpFinder:
    """Samples `function(*path(t), *rest)`, which has `size` elements. `path` gives the time and any state."""

    def __init__(self, function: Function, size: int, path: Function, start: float, rest: Sequence[Array]) -> None:
        like = [np.asarray(x)[()] for x in path(start)]
        self._function = on_arrays(Derived(_with_switches, function, (len(like),)), like, rest)
        self._size, self._path = size, path
        with np.errstate(all="ignore"):
            first = self._function(*like)
        self._noise = first[0].real ** 0.7  # relative to the function's usual size, with room for rounding to add up
        self.may_jump = len(first) > 1 + size or rerun_in(function) is not None

    def sample(self, t: float) -> _Sample:
        with np.errstate(all="ignore"):
            both = self._function(*self._path(t))
        return _Sample(t, both[1 : 1 + self._size], np.nan_to_num(both[1 + self._size :]))

    @np.errstate(all="ignore")
    def find(self, points: Iterable[float], rtol: float, atol: float = 0) -> float | None:
        """A place between these points where the function jumps by more than the tolerances."""
        samples = list(map(self.sample, sorted(points)))
        usual = np.quantile(np.nan_to_num([abs(sample.height) for sample in samples]), 0.9, axis=0)
        atol = atol + self._noise * usual
        waiting = [(low, high, high.at - low.at, 0) for low, high in pairwise(samples)][::-1]
        while waiting:
            low, high, spacing, depth = waiting.pop()
            is_alike = low.switches.shape == high.switches.shape
            if not (changes := np.count_nonzero(low.switches != high.switches) if is_alike else np.inf):
                continue
            width, tolerance = high.at - low.at, atol + rtol * np.minimum(abs(low.height), abs(high.height))
            if width <= 4 * np.spacing(max(abs(low.at), abs(high.at))) or depth > 80:
                # A steep but continuous function, such as a root, changes much more over a wider interval.
                reach = max(1e4 * width, 1e-5 * spacing)
                before, after = max(low.at - reach, samples[0].at), min(high.at + reach, samples[-1].at)
                wider = abs(self.sample(after).height - self.sample(before).height)
                is_sudden = abs(high.height - low.height) > np.maximum(tolerance, 0.4 * wider)  # `sign` takes two steps
                if (is_sudden & (wider > tolerance)).any():  # an odd value at a single point is no jump
                    return low.at
                continue
            middle = self.sample(low.at + _SPLIT * width)
            off_line = abs(low.height + _SPLIT * (high.height - low.height) - middle.height)
            if (off_line > _SPLIT * tolerance).any() or (changes > 1 and depth < _LEAST_DEPTH):
                waiting += [(middle, high, spacing, depth + 1), (low, middle, spacing, depth + 1)]
        return None


def refusal(function: Function, what: str, place: str, remedy: str) -> ValueError:
    """The error for a jump in `function`, which is the user's `what` or one of its derivatives."""
    fault, cause = f"The {what} jumps", "`if`, np.where, sign or floor"
    if isinstance(function, Derived):
        fault, cause = f"A higher derivative was asked for, but the {what} has a kink", "abs, maximum or relu"
    return ValueError(
        f"{fault} at {place} (as {cause} can make it), and that place depends on a Value that needs a gradient. "
        f"The derivative would lack the effect of moving it. {remedy} Or use a smooth function, such as np.tanh."
    )


def is_root(f: Function, x: float, bracket: Sequence[float], options: dict[str, Any]) -> bool:
    """False if `f` jumps over zero at `x`. A bracketing solver reports that it has converged there too."""
    (low, high), tolerance = sorted(bracket), (options["xtol"] or 2e-12) + (options["rtol"] or 1e-15) * abs(x)
    if abs(f(x)) <= 1e-5 * min(abs(f(low)), abs(f(high))) or tolerance > 1e-6 * (high - low):
        return True
    rise = lambda reach: abs(f(min(x + reach, high)) - f(max(x - reach, low)))
    return not rise(2 * tolerance) > 0.4 * rise(max(1e3 * tolerance, 1e-5 * abs(x)))


def nudge(t: Array, towards: Array) -> Array:
    """A step from `t` that is just longer than the rounding error in the place of a jump at `t`."""
    return 64 * np.spacing(np.maximum(abs(t), abs(towards))) * np.sign(towards - t)


def one_sided(rows: Function, t: Array, towards: Array) -> Array:
    """`rows(t)`, which has a row for each of `t`. At a jump, it is the limit from the side of `towards`."""
    step = nudge(t, towards)
    at, near, further = rows(t), rows(t + step), rows(t + 2 * step)
    return np.where(np.isfinite(at) & (abs(near - at) > 1e3 * abs(further - near) + 1e-9 * abs(at)), near, at)

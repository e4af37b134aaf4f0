"""Property tests for differentiable code: Hypothesis strategies, and `check`, which runs them through `gradcheck`.

Needs Hypothesis: `pip install hypothesis`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

try:
    import hypothesis
    from hypothesis import strategies as st
    from hypothesis.extra import numpy as numpy_strategies
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("tinygrad_nn.testing needs Hypothesis: pip install hypothesis") from error

from tinygrad_nn import ops
from tinygrad_nn.checks import gradcheck
from tinygrad_nn.checks.subject import Subject
from tinygrad_nn.engine import Value
from tinygrad_nn.ops import Array, Op, Shape

__all__ = ["Graph", "arrays", "broadcastable_shapes", "broadcastable_values", "check", "graphs", "shapes", "values"]

Strategy = st.SearchStrategy[Any]


def shapes(*, min_dims: int = 0, max_dims: int = 3, min_side: int = 1, max_side: int = 3) -> Strategy:
    """Small shapes, which shrink towards a scalar's."""
    return numpy_strategies.array_shapes(min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side)


def broadcastable_shapes(count: int = 2, *, max_dims: int = 3, max_side: int = 3) -> Strategy:
    """Tuples of `count` shapes that broadcast together.

    >>> import hypothesis
    >>> hypothesis.find(tn.testing.broadcastable_shapes(2), lambda pair: len(pair[0]) > len(pair[1]))
    ((2,), ())
    """

    # Hypothesis's own strategy for this mostly draws sides of 1, along which nothing is repeated.
    def parts_of(whole: Shape) -> Strategy:
        sides = st.tuples(*[st.sampled_from([side, side, 1]) for side in whole])
        dropped = st.sampled_from([0, *range(len(whole) + 1)])
        return st.tuples(*[st.builds(lambda shape, start: shape[start:], sides, dropped)] * count)

    return shapes(max_dims=max_dims, min_side=min(2, max_side), max_side=max_side).flatmap(parts_of)


def arrays(shape: Any = None, *, low: float = -3, high: float = 3, dtype: Any = np.float64) -> Strategy:
    """Arrays from `low` to `high`. `shape` is a shape or a strategy for one, and by default is any of `shapes()`.

    The elements lie on a grid of a few thousand points. So zeros and ties turn up, but no 1e-300 that underflows.
    For a complex `dtype`, the real and the imaginary parts both do.
    """
    if np.dtype(dtype).kind == "c":

        def with_imaginary_part(real: Array) -> Strategy:
            return arrays(real.shape, low=low, high=high).map(lambda imag: np.asarray(real + 1j * imag, dtype))

        return arrays(shape, low=low, high=high).flatmap(with_imaginary_part)
    if not -np.inf < low < high < np.inf:
        raise ValueError(f"low must be below high, and both finite, but they are {low} and {high}.")
    step = 10.0 ** np.floor(np.log10((high - low) / 1000))
    whole = st.integers(int(np.ceil(low / step / 1000)), int(np.floor(high / step / 1000))).map(lambda n: 1000 * n)
    any_tick = st.integers(int(np.ceil(low / step)), int(np.floor(high / step)))
    ticks = whole | any_tick if np.ceil(low / step / 1000) <= high / step / 1000 else any_tick
    drawn = numpy_strategies.arrays(np.int64, shapes() if shape is None else shape, elements=ticks, fill=st.nothing())
    return drawn.map(lambda grid: np.asarray(np.clip(grid / (1 / step), low, high), dtype))


def values(shape: Any = None, *, low: float = -3, high: float = 3, dtype: Any = np.float64) -> Strategy:
    """Values that need a gradient, with the data of `arrays`.

    >>> import hypothesis
    >>> hypothesis.find(tn.testing.values(), lambda v: v.size > 1).data
    array([0., 0.])
    """
    return arrays(shape, low=low, high=high, dtype=dtype).map(Value)


def broadcastable_values(count: int = 2, *, low: float = -3, high: float = 3, dtype: Any = np.float64) -> Strategy:
    """Tuples of `count` Values that broadcast together."""
    return broadcastable_shapes(count).flatmap(
        lambda drawn: st.tuples(*[values(shape, low=low, high=high, dtype=dtype) for shape in drawn])
    )


@dataclass(frozen=True, repr=False, eq=False)
class Graph:
    """A function with a scalar result, and a point at which to try it: `graph(*graph.inputs)`. It prints as code."""

    inputs: tuple[Array, ...]
    source: str

    @cached_property
    def function(self) -> Callable[..., Any]:
        names: dict[str, Any] = {"np": np, "ops": ops}
        exec(self.source, names)
        return names["f"]

    def __call__(self, *inputs: Any) -> Any:
        return self.function(*inputs)

    def __repr__(self) -> str:
        inputs = ", ".join(f"np.array({array.tolist()}, '{array.dtype}')" for array in self.inputs)
        return f"\n{self.source}\ninputs = [{inputs}]"


# Each is defined for all real operands. One whose shapes don't fit is drawn again.
_STEPS = [
    *["{a} + {b}", "{a} * {b}", "{a} - {b}", "{a} / (1 + {b} ** 2)", "(1 + {a} ** 2) ** np.sin({b})", "{a} @ {b}.T"],
    *["np.maximum({a}, {b})", "np.minimum({a}, {b})", "np.where({a} > 0.12345, {a}, {b})", "-{a}", "{a} ** 3"],
    *["np.tanh({a})", "np.sin({a})", "np.cos({a})", "np.exp(np.sin({a}))", "np.log(1 + {a} ** 2)", "abs({a})"],
    *["np.sqrt(1 + {a} ** 2)", "ops.sigmoid({a})", "ops.relu({a})", "np.sum({a})", "np.sum({a}, axis=0)"],
    *["np.mean({a}, axis=-1, keepdims=True)", "np.max({a}, axis=-1)", "np.min({a})", "{a}.T", "{a}.reshape(-1)"],
    *["{a}[..., None]", "{a}[::-1]", "{a}[..., 0]", "{a}[[0, -1, 0]]", "np.concatenate([{a}, {b}], axis=-1)"],
]


@st.composite
def graphs(
    draw: st.DrawFn, *, max_inputs: int = 3, min_steps: int = 1, max_steps: int = 12, dtype: Any = np.float64
) -> Graph:
    """Random expressions with shared nodes, broadcasts, reductions, indexing and kinks. They run on arrays too."""
    drawn = draw(st.integers(1, max_inputs).flatmap(broadcastable_shapes))
    known = {f"x{i}": draw(arrays(shape, dtype=dtype)) for i, shape in enumerate(drawn)}
    inputs, unused, lines = tuple(known.values()), dict.fromkeys(known), [f"def f({', '.join(known)}):"]
    for _ in range(draw(st.integers(min_steps, max_steps))):
        a = draw(st.sampled_from(list(known)[::-1]))
        b = draw(st.sampled_from(list(known)))
        fitting = {step: result for step in _STEPS if (result := _tried(step, known[a], known[b])) is not None}
        joining = [step for step in fitting if "{b}" in step]  # twice as likely, for these are what make it a graph
        step, name = draw(st.sampled_from([*joining, *fitting])), f"v{len(lines)}"
        lines.append(f"    {name} = {step.format(a=a, b=b)}")
        known[name], unused[name] = fitting[step], None
        for used in (a, b) if "{b}" in step else (a,):
            unused.pop(used, None)
    lines.append("    return " + " + ".join(f"np.sum(np.sin({name}))" for name in unused))
    return Graph(inputs, "\n".join(lines))


_COMPILED = {step: compile(step.format(a="a", b="b"), "<step>", "eval") for step in _STEPS}


def _tried(step: str, a: Array, b: Array) -> Array | None:
    """The result of a step, or None if it doesn't fit its operands or would let the graph grow out of bounds."""
    if "axis" in step and not a.ndim:
        return None
    try:
        result = eval(_COMPILED[step], {"np": np, "ops": ops, "a": a, "b": b})
    except (ValueError, IndexError, TypeError):
        return None
    return result if result.size <= 81 and result.ndim <= 4 and abs(result).max() <= 100 else None


def check(f: Callable[..., Any], *inputs: Strategy, order: int = 1, examples: int | None = None) -> None:
    """Run `gradcheck` on `f`, a function or an op, at many inputs. A failure is shrunk to a smallest one.

    Give a strategy for each argument, or one that draws a tuple of them. With none, `f` gets broadcastable Values.
    Inputs at which `f` is not finite, or is on the edge of its domain, are passed over.

    >>> tn.testing.check(lambda a, b: np.tanh(a) * b, examples=10)
    >>> tn.testing.check(np.log, tn.testing.values(low=0.1, high=10), order=2, examples=10)
    """
    if not all(isinstance(strategy, st.SearchStrategy) for strategy in inputs):
        raise TypeError("check takes strategies, such as testing.values(). To check at one point, use tn.gradcheck.")
    strategy = st.tuples(*inputs) if inputs else broadcastable_values(_arity(f))
    limits: dict[str, Any] = {} if examples is None else {"max_examples": examples}

    @hypothesis.settings(
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        **limits,
    )
    @hypothesis.given(strategy)
    def gradient_is_right(arguments: Any) -> None:
        if len(inputs) == 1 and isinstance(arguments[0], tuple):
            arguments = arguments[0]
        hypothesis.assume(_is_inside_domain(f, arguments))
        gradcheck(f, *arguments, order=order)

    try:
        gradient_is_right()
    except hypothesis.errors.Unsatisfiable:
        raise ValueError(
            "The function was not finite at any input that was tried. Pass strategies that stay in its domain, "
            "such as testing.values(low=5, high=10)."
        ) from None


def _is_inside_domain(f: Callable[..., Any], arguments: Any) -> bool:
    subject = Subject(f, arguments)
    nudge = 1e-9 * np.random.default_rng(0).uniform(0.5, 1, subject.start.size)
    if not np.isfinite(subject.call(subject.start).result.node.value).all():
        return False
    try:
        return all(np.isfinite(subject.call(subject.start + step).result.node.value).all() for step in (nudge, -nudge))
    except (ValueError, ArithmeticError):
        return False


def _arity(f: Callable[..., Any]) -> int:
    """How many arrays `f` must be given."""
    function = f.kernel if isinstance(f, Op) else getattr(f, "forward", f)
    if isinstance(function, np.ufunc):
        return function.nin
    required = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    return max(1, sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in required))

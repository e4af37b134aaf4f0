"""The two ops of the solvers. Each takes a `Problem`, which knows how to solve itself and what its gradient is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine import Value
from tinygrad_nn.engine.mode import interpreting, recording
from tinygrad_nn.ops import Array, Op, Params, Shape
from tinygrad_nn.ops.numpy_api.arguments import as_plain, holds_operand
from tinygrad_nn.ops.op import forced
from tinygrad_nn.scipy._calls import Function, no_derivative
from tinygrad_nn.scipy._implicit.closures import Closure, Derived, Packed, Rerun, UnknownValue, first_solve, on_arrays
from tinygrad_nn.scipy._implicit.tracing import Trace
from tinygrad_nn.transforms import vjp
from tinygrad_nn.transforms.boundary import as_value

Spec = tuple[Shape, np.dtype[Any]]
_CONSTANT = no_derivative("a Value that needed no gradient when the solver was called")
_NOT_CONVERGED = (
    "The solver did not converge, so what it returned is no solution and has no gradient. "
    "Give it a better start, more iterations or a looser tolerance, and check that the function does not jump over 0."
)


class Problem:
    """A frozen dataclass, so that `jit` can tell that two are the same. Its last operands are `p, *constants`."""

    def spec(self, *operands: Any) -> Spec:
        raise NotImplementedError

    def solve(self, *arrays: Array) -> Array:
        raise NotImplementedError

    def pull(self, g: Value, y: Value, *operands: Value) -> tuple[Any, ...]:
        """The rule, with an entry for each operand up to `p`."""
        raise NotImplementedError

    def __call__(self, *operands: Array) -> Array:
        return (users_solution if _runs_users_code(self) else solution)(*operands, problem=self)

    def given(self, answer: Array, has_converged: Array, *operands: Array) -> Value:
        """An answer that SciPy has already found, joined to the operands on which it depends."""
        op = users_solved if _runs_users_code(self) else solved
        return op(as_value(answer), as_value(has_converged).astype(bool), *operands, problem=self)

    def __repr__(self) -> str:
        return type(self).__name__.lower()


def _runs_users_code(part: Any) -> bool:
    if isinstance(part, Trace):
        return not all(op.is_built_in for op, _, _ in part.steps)
    return isinstance(part, Rerun) or (is_dataclass(part) and any(map(_runs_users_code, vars(part).values())))


def _entries(problem: Problem, g: Array, y: Array, operands: Sequence[Array]) -> tuple[Any, ...]:
    entries = problem.pull(*map(as_value, (g, y, *operands)))
    if not holds_operand((g, y, *operands)):
        entries = tuple(lambda entry=entry: as_plain(forced(entry))[()] for entry in entries)
    return *entries, *[_CONSTANT] * (len(operands) - len(entries))


@interpreting(None)
@recording(True)
def _solve(*arrays: Array, problem: Problem) -> Array:
    return np.asarray(problem.solve(*arrays), problem.spec(*arrays)[1])


class _Solution(Op):
    def infer(self, operands: Sequence[Any], params: Params) -> Spec:
        return params["problem"].spec(*operands)

    def may_raise(self, params: Params) -> bool:
        return True


class _Solved(Op):
    def infer(self, operands: Sequence[Any], params: Params) -> Spec:
        return operands[0].shape, operands[0].dtype

    def batch(self, operands: Sequence[Array], params: Params) -> Array | None:
        return None if holds_operand(list(operands)) else operands[0]


@_Solution.declare(_solve, symbol="solve")
def solution(g: Array, y: Array, *operands: Array, problem: Problem) -> Any:
    return _entries(problem, g, y, operands)


@_Solved.declare(lambda answer, *operands, problem: answer, symbol="solve")
def solved(g: Array, y: Array, answer: Array, has_converged: Array, *operands: Array, problem: Problem) -> Any:
    return None, None, *_entries(problem, ops.require(g, has_converged, message=_NOT_CONVERGED), y, operands)


# `jit` never puts a user's code off until later, when the parameters that it reads may have been stepped.
class _UsersSolution(_Solution):
    is_built_in = False


class _UsersSolved(_Solved):
    is_built_in = False


users_solution = _UsersSolution("users_solution", solution.kernel, solution.rule, symbol="solve")
users_solved = _UsersSolved("users_solved", solved.kernel, solved.rule, symbol="solve")


@dataclass(frozen=True, repr=False, eq=False)
class _Deferred(Problem):
    run: Function
    function: Packed
    like: Sequence[Array]
    count: int  # of the operands that are data
    answer: Spec

    def spec(self, *operands: Any) -> Spec:
        return (math.prod(self.answer[0]) + 1,), self.answer[1]

    def solve(self, *arrays: Array) -> Array:
        function = first_solve(self.function, self.like, arrays[self.count :])
        return np.append(*self.run(function, *arrays[: self.count]))


def deferred(run: Function, closure: Closure, data: Sequence[Array], answer: Spec) -> tuple[Value, Value]:
    """`run(function, *data)`, which gives an answer and whether it converged, as an op: `vmap` can loop over that."""
    while True:
        function, rest = closure.pure()
        operands = [as_value(x).detach() for x in (*data, *rest)]
        try:
            both = _Deferred(run, function, closure.like, len(data), answer)(*operands)
            return both[:-1].reshape(answer[0]), both[-1] != 0
        except UnknownValue as error:  # another branch of the function has read it
            closure.capture(error.node)


def pulled(function: Function, g: Array, *primals: Array) -> tuple[Value, ...]:
    """The gradient at each of `primals`, given `g` at `function(*primals)`."""
    result, pull_back = vjp(function, *map(as_value, primals))
    return pull_back(as_value(g).reshape(result.shape))


def scale_of(x: Array) -> Array:
    """What to divide by, so that a solver's absolute tolerance means the same for any multiple of `x`."""
    largest = np.append(abs(x.detach()), 0).max()
    return np.where((largest > 0) & np.isfinite(largest), largest, 1)


def _pulled_at(function: Function, position: int, g: Array, *arguments: Array) -> Array:
    varied = lambda x: function(*arguments[:position], x, *arguments[position + 1 :])
    return pulled(varied, g, arguments[position])[0]


@dataclass(frozen=True, repr=False)
class Rows(Problem):
    """A pure function at each row of its `count` variables. As one op, it may read their numbers."""

    function: Function
    count: int
    row: Spec

    def spec(self, *operands: Any) -> Spec:
        return (operands[0].shape[0], *self.row[0]), self.row[1]

    def solve(self, *arrays: Array) -> Array:
        rows = list(zip(*arrays[: self.count], strict=True))
        function = on_arrays(self.function, rows[0], arrays[self.count :]) if rows else None
        return np.reshape([function(*row) for row in rows], self.spec(*arrays)[0])  # type: ignore[misc]

    def pull(self, g: Value, y: Value, *operands: Value) -> tuple[Any, ...]:
        def entry(position: int) -> Array:
            x, is_variable = operands[position], position < self.count
            slope = Derived(_pulled_at, self.function, (position,))
            rows = Rows(slope, self.count + 1, (x.shape[is_variable:], x.dtype))(g, *operands)
            return rows if is_variable else rows.sum(0)

        return tuple(lambda position=position: entry(position) for position in range(self.count + 1))

"""The two ways to minimise: an epoch of mini-batch steps at a time, or one run of L-BFGS.

Compiling counts towards a fit's time. So a small job is not compiled, and a larger one is padded with rows of no
weight, which lets its last batch, and the other folds of a cross-validation, share one piece of native code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from scipy.sparse import issparse

from tinygrad_nn import ops
from tinygrad_nn.compiler import jit
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.estimators.network import Network
from tinygrad_nn.ops import Array
from tinygrad_nn.optim import Optimizer

# Work is counted in products of a row and a weight. These are what an eager step's overhead, and compiling, are worth.
STEP_WORK, COMPILE_WORK = 2e6, 1e9


class Samples(NamedTuple):
    X: Any  # an array or a CSR matrix
    y: Array  # class numbers, or a column for each output
    weight: Array

    def take(self, rows: Array) -> Samples:
        return Samples(*[column[rows] for column in self])


def _is_worth_compiling(steps: float, rows: int, size: int) -> bool:
    return steps * (STEP_WORK + (rows + 30) * size) > COMPILE_WORK  # updating a weight costs as much as 30 rows


def _rounded_up(n: int) -> int:
    """The next number with at most three significant bits."""
    unit = 1 << max(n.bit_length() - 3, 0)
    return -(-n // unit) * unit


def _with_spare_rows(column: Array) -> Value:
    """At least the last row is zeros."""
    padded = np.zeros((_rounded_up(len(column) + 1), *column.shape[1:]), column.dtype)
    padded[: len(column)] = column
    return Value.of(Node(padded))


class Descent:
    """Mini-batch steps on `samples`. `expected_rows` is how many the whole job may go through."""

    def __init__(
        self, network: Network, optimizer: Optimizer, samples: Samples, batch_size: int, expected_rows: int
    ) -> None:
        count, size = len(samples.y), sum(parameter.size for parameter in optimizer.parameters)
        self.weight, self.batch_size, self.padding = samples.weight, min(batch_size, count), np.arange(0)

        def step(batch: Sequence[Any], update: Callable[[], Any] = optimizer.step) -> Value:
            _, loss = network.backward(optimizer.parameters, *batch)
            update()
            return loss

        self.step: Callable[[Array], Value]
        if not _is_worth_compiling(expected_rows / self.batch_size, self.batch_size, size):
            self.step = lambda rows: step(samples.take(rows))
        elif issparse(samples.X):  # the products are SciPy's, and most of the time goes into updating dense weights
            update = jit(optimizer.step)
            self.step = lambda rows: step(samples.take(rows), update)
        else:
            columns = [_with_spare_rows(column) for column in samples]
            self.step = jit(lambda rows: step([ops.gather(column, rows) for column in columns]), trace_once=True)
            self.batch_size = min(batch_size, _rounded_up(count))
            spare = -count % self.batch_size
            if count < self.batch_size or spare * size * expected_rows / count < COMPILE_WORK:
                self.padding = np.full(spare, count)

    def epoch(self, order: Array) -> float:
        """Step through the samples in this order, and return their mean loss."""
        padded, total = np.concatenate([order, self.padding]), 0.0
        starts = np.arange(0, len(order), self.batch_size)
        has_weight = np.add.reduceat(self.weight[order], starts) != 0
        for start in starts[has_weight].tolist():
            loss = self.step(padded[start : start + self.batch_size])
            total += loss.item() * min(self.batch_size, len(order) - start)
        return total / len(order)


def lbfgs(network: Network, start: list[Array], samples: Samples, **options: Any) -> tuple[list[Array], OptimizeResult]:
    """The parameters that SciPy's L-BFGS-B ends at, and its report."""
    ends = np.cumsum([array.size for array in start])[:-1]
    parameters = [Value(array) for array in start]
    is_dense = not issparse(samples.X)
    columns = [Value(column, requires_grad=False) for column in samples] if is_dense else samples

    def unpacked(vector: Array) -> list[Array]:
        return [part.reshape(a.shape).astype(a.dtype) for a, part in zip(start, np.split(vector, ends), strict=True)]

    def packed(arrays: list[Array]) -> Array:
        return np.concatenate(arrays, axis=None, dtype=np.float64)

    def losses_at(vector: Array) -> tuple[Value, Value]:
        for parameter, array in zip(parameters, unpacked(vector), strict=True):
            parameter.data = array
        return backward(parameters, *columns)

    def objective_and_gradient(vector: Array) -> tuple[float, Array]:
        return losses_at(vector)[0].item(), packed([parameter.node.grad for parameter in parameters])

    is_large = _is_worth_compiling(options["maxiter"], len(samples.y), sum(array.size for array in start))
    backward = jit(network.backward) if is_dense and is_large else network.backward
    report = minimize(objective_and_gradient, packed(start), jac=True, method="L-BFGS-B", options=options)
    report.fun = losses_at(report.x)[1].item()
    return unpacked(report.x), report

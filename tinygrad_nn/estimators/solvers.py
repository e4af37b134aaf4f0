"""The two ways to minimise: an epoch of mini-batch steps at a time, or one run of L-BFGS.

Compiling counts towards a fit's time. So a small job is not compiled, and a larger one is padded with rows of no
weight, which lets its last batch, and the other folds of a cross-validation, share one piece of native code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from scipy.sparse import issparse

from tinygrad_nn import ops
from tinygrad_nn.compiler import jit
from tinygrad_nn.engine import Node, Value, no_grad
from tinygrad_nn.estimators.network import Network
from tinygrad_nn.ops import Array
from tinygrad_nn.optim import Optimizer
from tinygrad_nn.transforms import value_and_grad

# Work is counted in products of a row and a weight. These are what an eager step's overhead, and compiling, are worth.
STEP_WORK, COMPILE_WORK = 2e6, 1e9
EXPECTED_FITS = 3  # that share one compilation, as in a search


class Samples(NamedTuple):
    X: Any  # an array or a CSR matrix
    y: Array  # class numbers, or a column for each output
    weight: Array

    def take(self, rows: Array) -> Samples:
        return Samples(*[column[rows] for column in self])


def _is_worth_compiling(steps: float, rows: int, size: int) -> bool:
    work = steps * (STEP_WORK + (rows + 30) * size)  # updating a weight costs as much as 30 rows
    return EXPECTED_FITS * work > COMPILE_WORK


def _rounded_up(n: int) -> int:
    """The next number with at most four significant bits."""
    unit = 1 << max(n.bit_length() - 4, 0)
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
        self.network, self.parameters, self.is_native = network, optimizer.parameters, False
        self.weight, self.batch_size, self.padding = samples.weight, min(batch_size, count), np.arange(0)

        def step(batch: Sequence[Any], update: Callable[[], Any] = optimizer.step) -> Value:
            optimizer.zero_grad()
            objective, loss = network.losses(optimizer.parameters, *batch)
            objective.backward()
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
            self.is_native, self.batch_size = True, min(batch_size, _rounded_up(count))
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

    def predictor(self, X: Any) -> Callable[[], Array]:
        """A function that gives the outputs for `X` of the network as it is then."""
        logits, x = self.network.logits, X
        if self.is_native:  # after a product of NumPy's, the threads of its BLAS would spin and slow the next epoch
            logits, x = jit(logits), _with_spare_rows(X)
        return no_grad(lambda: self.network.outputs(logits(self.parameters, x).data[: X.shape[0]]))


def lbfgs(network: Network, start: list[Array], samples: Samples, **options: Any) -> tuple[list[Array], OptimizeResult]:
    """The parameters that SciPy's L-BFGS-B ends at, and its report."""
    ends = np.cumsum([0, *[array.size for array in start]]).tolist()
    columns: Sequence[Any] = samples

    def unpacked(vector: Array) -> list[Array]:
        return [vector[a:b].reshape(array.shape) for array, (a, b) in zip(start, pairwise(ends), strict=True)]

    def objective(vector: Array) -> tuple[Value, Value]:
        return network.losses(unpacked(vector.astype(start[0].dtype)), *columns)

    differentiate = value_and_grad(objective, has_aux=True)
    if not issparse(samples.X) and _is_worth_compiling(options["maxiter"], len(samples.y), ends[-1]):
        columns = [_with_spare_rows(column) for column in samples]
        differentiate = jit(differentiate, trace_once=True)

    def objective_and_gradient(vector: Array) -> tuple[float, Array]:
        (value, _), gradient = differentiate(vector)
        return float(value), gradient

    first = np.concatenate(start, axis=None, dtype=np.float64)
    report = minimize(objective_and_gradient, first, jac=True, method="L-BFGS-B", options=options)
    report.fun = float(differentiate(report.x)[0][1])
    return unpacked(report.x.astype(start[0].dtype)), report

"""Linear algebra on small matrices, written out entry by entry, so that it fuses and a scan around it stays native.

An entry is a node that runs over the whole stack of matrices. Where a pivot may be no more than rounding error, a guard
fails. The program then runs in NumPy, so LAPACK decides whether to raise, as it does eagerly.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.program import Term
from tinygrad_nn.compiler.plan import placing
from tinygrad_nn.compiler.plan.formulas import Real
from tinygrad_nn.compiler.plan.graph import Graph, Node, Write
from tinygrad_nn.compiler.plan.indexing import sliced

MOST_ROWS, MOST_ROWS_IN_SCAN = 4, 8  # the code grows as their cube, and one call of LAPACK costs little
DOUBTFUL_PIVOT = 2.0**-44  # relative to the entries that it was computed from
SMALLEST_NORMAL = float(np.finfo(np.float64).tiny)

Entries = list[list[Real]]


class Matrices:
    """A method `op_<name>` gives the results of an op. Like `np.linalg`, it works in double precision."""

    def __init__(self, graph: Graph, guard: Callable[[Node], None]) -> None:
        self.graph, self.guard = graph, guard

    def apply(self, name: str, term: Term, args: Sequence[Node]) -> list[Node] | None:
        """A node for each result of `term`, or None if it has to run in NumPy."""
        if not (rule := getattr(self, f"op_{name}", None)):
            return None
        most = MOST_ROWS_IN_SCAN if any(arg.scope for arg in args) else MOST_ROWS
        if args[0].shape[-1] > most or any(x.dtype.char not in "fd" or 0 in x.shape for x in term.args):
            return None
        results = rule(*[self.graph.cast(arg, np.float64) for arg in args], **term.params)
        dtype = np.result_type(*[arg.dtype for arg in args])
        return [self.graph.cast(result, dtype) for result in results]

    def op_solve(self, a: Node, b: Node) -> list[Node]:
        upper, rows, _ = self._eliminate(a, self._rows(b))
        return [self._stacked(_substitute(upper, rows, lower=False))]

    def op_inv(self, a: Node) -> list[Node]:
        return self.op_solve(a, self._identity(a))

    def op_solve_triangular(self, a: Node, b: Node, lower: bool, unit: bool) -> list[Node]:
        entries = self._entries(a)
        if unit:
            for k, row in enumerate(entries):
                row[k] = self._number(1)
        self._require([abs(row[k]) > 0 for k, row in enumerate(entries)])
        return [self._stacked(_substitute(entries, self._rows(b), lower))]

    def op_invert_lower(self, a: Node) -> list[Node]:
        return self.op_solve_triangular(a, self._identity(a), lower=True, unit=False)

    def op_det(self, a: Node) -> list[Node]:
        return [self._scalars(self._determinant(a))]

    def op_slogdet(self, a: Node) -> list[Node]:
        upper, _, parity = self._eliminate(a, [])
        pivots = [row[k] for k, row in enumerate(upper)]
        sign = reduce(operator.mul, [pivot.map("sign") for pivot in pivots], parity)
        return [self._scalars(sign), self._scalars(reduce(operator.add, [abs(pivot).map("log") for pivot in pivots]))]

    def op_cofactors(self, a: Node, *determinant: Node) -> list[Node]:
        (inverse,), rank = self.op_inv(a), len(a.shape)
        transposed = self.graph.restrict(inverse, [*range(rank - 2), rank - 1, rank - 2])
        return [(self._determinant(a) * Real(self.graph, transposed)).node]

    def op_cholesky(self, a: Node) -> list[Node]:
        entries, size = self._entries(a), a.shape[-1]
        factor, are_safe = [[self._number(0)] * size for _ in range(size)], []
        for i in range(size):
            for j in range(i + 1):
                rest = reduce(operator.sub, map(operator.mul, factor[i][:j], factor[j][:j]), entries[i][j])
                factor[i][j] = rest.map("sqrt") if i == j else rest / factor[j][j]
            are_safe.append(rest > abs(entries[i][i]) * DOUBTFUL_PIVOT)
        self._require(are_safe)
        return [self._assembled(factor)]

    def _eliminate(self, a: Node, rows: list[Real]) -> tuple[Entries, list[Real], Real]:
        """Gaussian elimination with partial pivoting: the upper triangle, `rows` after it, and the swaps' sign."""
        entries, size = self._entries(a), a.shape[-1]
        scales = [reduce(operator.add, map(abs, column)) for column in zip(*entries, strict=True)]
        table, parity = [[*row, *rows[i : i + 1]] for i, row in enumerate(entries)], self._number(1)
        for k, top in enumerate(table):
            for row in table[k + 1 :]:
                is_swapped = abs(row[k]) > abs(top[k])
                parity = is_swapped.choose(-parity, parity)
                for j in range(k, len(top)):
                    top[j], row[j] = is_swapped.choose(row[j], top[j]), is_swapped.choose(top[j], row[j])
            for row in table[k + 1 :]:
                ratio = row[k] / top[k]
                row[k + 1 :] = [x - ratio * above for x, above in zip(row[k + 1 :], top[k + 1 :], strict=True)]
        self._require([abs(table[k][k]) > scale * DOUBTFUL_PIVOT for k, scale in enumerate(scales)])
        return [row[:size] for row in table], [x for row in table for x in row[size:]], parity

    def _determinant(self, a: Node) -> Real:
        upper, _, parity = self._eliminate(a, [])
        products = list(accumulate([row[k] for k, row in enumerate(upper)], operator.mul))
        # NumPy adds logarithms, so a determinant that is in range never leaves it on the way.
        self._require([(abs(product) > SMALLEST_NORMAL) & product.map("isfinite") for product in products])
        return parity * products[-1]

    def _require(self, conditions: list[Any]) -> None:
        self.guard((~reduce(operator.and_, conditions)).node)

    def _number(self, value: float) -> Real:
        return Real(self.graph, self.graph.number(value, np.float64, (1, 1)))

    def _identity(self, like: Node) -> Node:
        return self.graph.constant(np.eye(like.shape[-1]))

    def _part(self, x: Node, row: int, columns: range) -> Real:
        ranges = [*map(range, x.shape[:-2]), range(row, row + 1), columns]
        return Real(self.graph, placing.take_slice(self.graph, x, ranges))

    def _rows(self, x: Node) -> list[Real]:
        return [self._part(x, i, range(x.shape[-1])) for i in range(x.shape[-2])]

    def _entries(self, x: Node) -> Entries:
        return [[self._part(x, i, range(j, j + 1)) for j in range(x.shape[-1])] for i in range(x.shape[-2])]

    def _scalars(self, entry: Real) -> Node:
        return self.graph.restrict(entry.node, range(len(entry.node.shape) - 2))

    def _stacked(self, rows: list[Real]) -> Node:
        return self._assembled([[row] for row in rows])

    def _assembled(self, blocks: Entries) -> Node:
        """The matrices that are made of these blocks, each one row high."""
        *stack, _, width = shape = np.broadcast_shapes(*[block.node.shape for row in blocks for block in row])
        writes = [
            Write(
                self.graph.broadcast(block.node, shape),
                sliced([*map(range, stack), range(i, i + 1), range(j * width, (j + 1) * width)]),
            )
            for i, row in enumerate(blocks)
            for j, block in enumerate(row)
        ]
        return self.graph.assemble((*stack, len(blocks), len(blocks[0]) * width), writes)


def _substitute(triangle: Entries, rows: list[Real], lower: bool) -> list[Real]:
    """The rows of `x` in `triangle @ x = rows`."""
    solved: dict[int, Real] = {}
    for i in range(len(rows))[:: 1 if lower else -1]:
        solved[i] = reduce(operator.sub, [triangle[i][j] * x for j, x in solved.items()], rows[i]) / triangle[i][i]
    return [solved[i] for i in range(len(rows))]

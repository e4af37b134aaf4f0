"""The implicit function theorem. If f(x, p) = 0, then dx/dp = -(df/dx)^-1 df/dp, however x was found."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import linalg

from tinygrad_nn import ops
from tinygrad_nn.engine import Value
from tinygrad_nn.ops import Array
from tinygrad_nn.scipy._calls import Function
from tinygrad_nn.scipy._implicit.closures import Derived, on_arrays
from tinygrad_nn.scipy._implicit.problems import Problem, Spec, pulled, scale_of
from tinygrad_nn.transforms import jacobian

MOST_DENSE_UNKNOWNS = 4096  # beyond this, df/dx is never formed
_COUPLED = "newton solves for each element of x0 on its own, but these equations are coupled. Use optimize.root."


@dataclass(frozen=True, repr=False)
class Root(Problem):
    """The `x` at which `residual(x, p, *constants)` is zero."""

    residual: Function
    is_elementwise: bool = False

    def pull(self, g: Value, y: Value, *operands: Value) -> tuple[Any, ...]:
        p, *constants = operands
        return (lambda: pulled(lambda p: self.residual(y, p, *constants), -self._weights(g, y, operands), p)[0],)

    def _weights(self, g: Value, y: Any, operands: tuple[Value, ...]) -> Array:
        """The solution `w` of (df/dx).T @ w = g."""
        near = lambda x: self.residual(x, *operands).reshape(y.shape)
        if y.size == 1 or self.is_elementwise:
            return g / self._slopes(near, y)
        if y.dtype.kind == "c":
            raise TypeError("A system's complex root has no derivative here. Solve for its real and imaginary parts.")
        if y.size <= MOST_DENSE_UNKNOWNS:
            return np.linalg.solve(jacobian(near)(y).reshape(y.size, y.size).T, g.reshape(-1))
        transposed = Linear(Derived(_times_transposed_jacobian, self.residual, (y.shape,)), linalg.gcrotmk)
        return transposed(g.reshape(-1), np.append(y, operands[0]), *operands[1:])

    @staticmethod
    def _slopes(near: Function, y: Any) -> Array:
        slopes: Any = pulled(near, np.ones(y.shape), y)[0]
        if y.size == 1:
            return slopes
        probe = np.random.default_rng(0).uniform(1, 2, y.shape)
        error = abs(pulled(near, probe, y)[0] - probe * slopes)
        return ops.require(slopes, ~(error > 1e-4 * abs(slopes)), message=_COUPLED)


def _times_transposed_jacobian(residual: Function, shape: Any, w: Array, x_and_p: Array, *constants: Array) -> Array:
    x, p = x_and_p[: len(w)], x_and_p[len(w) :]
    return pulled(lambda x: residual(x.reshape(shape), p, *constants), w, x)[0]


def _transposed(product: Function, w: Array, *rest: Array) -> Array:
    return pulled(lambda x: product(x, *rest), w, np.zeros(w.shape, w.dtype))[0]


@dataclass(frozen=True, repr=False)
class Linear(Problem):
    """The `x` at which `product(x, p, *constants)` is `b`, by one of SciPy's iterative methods."""

    product: Function
    method: Function
    options: tuple[tuple[str, Any], ...] = (("rtol", 1e-10), ("atol", 0.0))

    def spec(self, *operands: Any) -> Spec:
        return operands[0].shape, operands[0].dtype

    def solve(self, *arrays: Array) -> Array:
        b, *rest = arrays
        if not np.isfinite(b).all():
            return np.full_like(b, np.nan)
        operator = linalg.LinearOperator((len(b), len(b)), on_arrays(self.product, [b], rest), dtype=b.dtype)
        x, failure = self.method(operator, b, **dict(self.options))
        if failure:
            raise RuntimeError(
                f"The linear system for this gradient did not converge under {self.method.__name__}. "
                "It may be singular. If it is only badly scaled, rescale it or allow more iterations."
            )
        return x

    def pull(self, g: Value, y: Value, *operands: Value) -> tuple[Any, ...]:
        _, p, *constants = operands
        product = self.product if self.method is linalg.cg else Derived(_transposed, self.product)

        @functools.cache
        def for_b() -> Array:
            scale = scale_of(g)
            return scale * Linear(product, self.method, self.options)(g / scale, p, *constants)

        return for_b, lambda: pulled(lambda p: self.product(y, p, *constants), -for_b(), p)[0]

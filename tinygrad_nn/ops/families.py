"""The families of ops. A family knows how its members treat shapes, batches and the upstream gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.ops.memory import laid_out, memory_order
from tinygrad_nn.ops.op import (
    Array,
    Elementwise,
    Function,
    Op,
    Operand,
    Params,
    Pulled,
    Shape,
    align_batches,
    as_tuple,
    forced,
)

Inferred = tuple[Shape, np.dtype[Any]]


class Reduction(Op):
    """Folds the axes `axis` away. `rule(y, x, axis)` gives the local derivative, with `y` broadcastable to `x`."""

    family = "reduction"

    def pull(self, g: Array, y: Array, operands: Sequence[Array], params: Params) -> tuple[Array | None, Any]:
        (x,), axis = operands, params["axis"]
        slope = self.rule(y.reshape(kept_shape(x.shape, axis)) if y.ndim else y, x, axis)  # type: ignore[misc]
        if type(g) is type(x) is np.ndarray and x.ndim > 3 and g.ndim > 1 and not x.flags.c_contiguous:
            g = laid_out(g.reshape(kept_shape(x.shape, axis)), memory_order(x))  # mixed orders are slow
        return self.spread(g, x.shape, axis), slope

    @staticmethod
    def spread(g: Array, shape: Shape, axis: Shape) -> Array:
        """Hand each element of the result back to all that were folded into it."""
        return broadcast(g.reshape(kept_shape(shape, axis)) if g.ndim else g, shape)

    def infer(self, operands: Sequence[Any], params: Params) -> Inferred:
        (x,), axes = operands, np.atleast_1d(params["axis"])
        sample = self.kernel(np.zeros([min(n, 1) for n in x.shape], x.dtype), **params)
        shape = kept_shape(x.shape, axes) if params["keepdims"] else [n for i, n in enumerate(x.shape) if i not in axes]
        return tuple(shape), sample.dtype

    def batch(self, operands: Sequence[Array], params: Params) -> Array:
        axis = params["axis"]
        shifted = axis + 1 if isinstance(axis, int) else tuple(i + 1 for i in axis)
        return self(*operands, **{**params, "axis": shifted})


class Reshaping(Op):
    """Moves elements without changing them. Its rule is linear in `g`, so it can carry marks back as well."""

    family = "reshaping"

    def infer(self, operands: Sequence[Any], params: Params) -> Inferred:
        # Zero strides make the stand-ins free, and the errors are NumPy's own.
        sample = self.kernel(*[np.broadcast_to(np.zeros((), x.dtype), x.shape) for x in operands], **params)
        return sample.shape, sample.dtype


class Viewing(Reshaping):
    """A reshaping for which NumPy returns a view."""

    is_view = True


class Linear(Reshaping):
    """Acts on each element alone, and linearly, but is no product with a slope. Any further operand is a mask."""

    def infer(self, operands: Sequence[Any], params: Params) -> Inferred:
        return operands[0].shape, operands[0].dtype

    batch = Elementwise.batch


class Contraction(Op):
    """Sums products of two operands.

    `used(kept, *shapes, **params)` gives a mask for each operand, of what went into the kept elements of the result.
    """

    family = "contraction"

    def __init__(self, *args: Any, used: Function, **options: Any) -> None:
        super().__init__(*args, holomorphic=True, **options)
        self.used = used

    def pull_kept(self, g: Array, y: Array, operands: Sequence[Array], params: Params, kept: Array) -> Pulled:
        a, b = operands
        in_a, in_b = used = self.used(kept, a.shape, b.shape, **params)
        entries = (
            lambda: self.pull(g, y, (a, zero_unused(b, in_b)), params)[1][0](),
            lambda: self.pull(g, y, (zero_unused(a, in_a), b), params)[1][1](),
        )
        return None, entries, used


class Stacked(Op):
    """Acts on the matrices in the last two axes, and broadcasts over the axes before them."""

    def may_raise(self, params: Params) -> bool:
        return True  # LAPACK refuses a matrix that is singular, or not finite

    def pull_kept(self, g: Array, y: Array, operands: Sequence[Array], params: Params, kept: Array) -> Pulled:
        stack = max(x.ndim for x in operands) - 2
        used = kept.any(tuple(range(stack, y.ndim)))[..., None, None]  # a matrix is dropped as a whole, or not at all
        _, entries = self.pull(g, y, operands, params)
        entries = tuple(lambda entry=entry: zero_unused(forced(entry), used) for entry in as_tuple(entries))
        return None, entries, [used] * len(operands)

    def batch(self, operands: Sequence[Array], params: Params) -> Array:
        return self(*align_batches(operands), **params)


class Composite(Op):
    """A pure function of other ops, with one result. `jit` records it as one node, and a drawing folds it into one."""

    family = "composite"

    def __init__(self, function: Function) -> None:
        super().__init__(function.__name__, function, function)
        self.__doc__ = function.__doc__


elementwise, reduction, reshaping, viewing = Elementwise.declare, Reduction.declare, Reshaping.declare, Viewing.declare
linear, contraction, stacked, composite = Linear.declare, Contraction.declare, Stacked.declare, Composite


@composite
def where_used(x: Array, used: Array) -> Array:
    return np.where(used, x, 0)


def zero_unused(x: Array, used: Array) -> Array:
    """`x` with zeros for the elements that are not `used`, lest a NaN among them meet their gradient of 0."""
    return x if isinstance(used, np.ndarray | np.bool_) and used.all() else where_used(x, used)


def kept_shape(shape: Shape, axes: Any) -> Shape:
    """The shape of a reduction with `keepdims`."""
    return tuple([1 if i in axes else n for i, n in enumerate(shape)])


def broadcast(x: Array, shape: Shape) -> Array:
    """`np.broadcast_to`, several times quicker for the gradient of a full sum, or of one over the last axis."""
    if isinstance(x, Operand):
        return np.broadcast_to(x, shape)  # type: ignore[call-overload]
    if x.ndim == 0:
        return np.ndarray(shape, x.dtype, x.tobytes(), strides=(0,) * len(shape))
    if x.shape == (*shape[:-1], 1) and x.size and x.flags.c_contiguous:
        return np.ndarray(shape, x.dtype, x.data.toreadonly(), strides=(*x.strides[:-1], 0))
    return np.broadcast_to(x, shape)


def fill_batches(operands: Sequence[Array]) -> list[Array]:
    """Repeat the operands whose batch axis has length 1."""
    (length,) = np.broadcast_shapes(*[x.shape[:1] for x in operands])
    return [np.broadcast_to(x, (length, *x.shape[1:])) for x in operands]

"""The families of ops. A family knows how its members treat shapes, batches and the upstream gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.ops.op import Array, Function, Op, Params, Pulled, Shape, as_tuple, forced

Inferred = tuple[Shape, np.dtype[Any]]


class Elementwise(Op):
    """Acts on each element alone, with broadcasting. `rule(y, *operands)` gives the local derivatives.

    In an op that `selects`, a local derivative of zero means that the element was dropped.
    """

    family = "elementwise"

    def pull(self, g: Array, y: Array, operands: Sequence[Array], params: Params) -> tuple[Array, Any]:
        return g, self.rule(y, *operands, **params)  # type: ignore[misc]

    def infer(self, operands: Sequence[Any], params: Params) -> Inferred:
        with np.errstate(all="ignore"):
            sample = self.kernel(*[np.ones(1, x.dtype) for x in operands], **params)
        shapes = {x.shape for x in operands}
        return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*[x.shape for x in operands]), sample.dtype

    def batch(self, operands: Sequence[Array], params: Params) -> Array:
        return self(*align_batches(operands) if len(operands) > 1 else operands, **params)


class Reduction(Op):
    """Folds the axes `axis` away. `rule(y, x, axis)` gives the local derivative, with `y` broadcastable to `x`."""

    family = "reduction"

    def pull(self, g: Array, y: Array, operands: Sequence[Array], params: Params) -> tuple[Array, Any]:
        (x,), axis = operands, params["axis"]
        slope = self.rule(y.reshape(kept_shape(x.shape, axis)) if y.ndim else y, x, axis)  # type: ignore[misc]
        return self.spread(g, x.shape, axis), slope

    @staticmethod
    def spread(g: Array, shape: Shape, axis: Shape) -> Array:
        """Hand each element of the result back to all that were folded into it."""
        return ops.TABLE["broadcast_to"](g.reshape(kept_shape(shape, axis)) if g.ndim else g, shape=shape)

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


class Contraction(Op):
    """Sums products of two operands.

    `used(kept, *shapes, **params)` gives a mask for each operand, of what went into the kept elements of the result.
    """

    family = "contraction"

    def __init__(self, *args: Any, used: Function, **options: Any) -> None:
        super().__init__(*args, **options)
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
contraction, stacked, composite = Contraction.declare, Stacked.declare, Composite


@composite
def where_used(x: Array, used: Array) -> Array:
    return np.where(used, x, 0)


def zero_unused(x: Array, used: Array) -> Array:
    """`x` with zeros for the elements that are not `used`, lest a NaN among them meet their gradient of 0."""
    return x if isinstance(used, np.ndarray | np.bool_) and used.all() else where_used(x, used)


def kept_shape(shape: Shape, axes: Any) -> Shape:
    """The shape of a reduction with `keepdims`."""
    return tuple([1 if i in axes else n for i, n in enumerate(shape)])


def align_batches(operands: Sequence[Array]) -> list[Array]:
    """Give batched operands one rank, so that their examples broadcast as they would alone."""
    rank = max([x.ndim for x in operands])
    return [x if x.ndim == rank else x.reshape(x.shape[:1] + (1,) * (rank - x.ndim) + x.shape[1:]) for x in operands]


def fill_batches(operands: Sequence[Array]) -> list[Array]:
    """Repeat the operands whose batch axis has length 1."""
    (length,) = np.broadcast_shapes(*[x.shape[:1] for x in operands])
    return [np.broadcast_to(x, (length, *x.shape[1:])) for x in operands]

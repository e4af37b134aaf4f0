"""The planner's graph: a few kinds of node, simplified and merged as they are made.

Every view is one affine index over a node that is no view. A computed node has no axis of length 1 and none along which
it merely repeats: a view puts those back. So equal work gets equal nodes, and no work is repeated for a broadcast.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_nn.compiler.plan.indexing import Index, Shape, compose, following, identity, moves

TINY_PRODUCT = 128  # multiplications that a scan does best as a plain loop, which can be unrolled


@dataclass(eq=False)
class Recurrence:
    """The loop of a scan. Nodes that change from one of its steps to the next have it as their `scope`.

    If it runs in several `parts`, those nodes have the shapes of one part: a share of the first axis of each carry.
    """

    length: int
    reverse: bool
    parts: int = 1


@dataclass(eq=False, slots=True)
class Node:
    """One array. What `args` and `detail` hold depends on `kind`:

    input, number, constant   detail: the position among the buffers, a NumPy scalar, an array
    view                      detail: an Index
    map                       detail: an elementwise operation; args have the node's shape
    gather                    args: an array, then one position for each of its first axes, in the node's shape
    reduce                    detail: (binary operation, axes)
    contract                  args: two factors of one shape, whose product is summed over the axes past the node's;
                              and perhaps a bias to add, in the node's shape
    assemble                  detail: Writes, applied in order; args: what they read
    numpy, result             detail: the Term to run, or the Term that picks one of its results
    guard                     args: a boolean that is true when the program must fail
    carry, item               args: the first value of a scan's carry; the sequence that the item is a slice of
    scan                      detail: a Scan; args: what it reads
    final, stacked            args: a scan; detail: which carry, or which output of each step
    """

    kind: str
    shape: Shape
    dtype: np.dtype[Any]
    args: tuple[Node, ...]
    detail: Any
    scope: Recurrence | None
    serial: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def base(self) -> Node:
        """The node behind a view, or else the node itself."""
        return self.args[0] if self.kind == "view" else self

    @property
    def index(self) -> Index:
        """How the node indexes its base."""
        return self.detail if self.kind == "view" else identity(len(self.shape))

    def varies(self, axis: int) -> bool:
        """False along an axis that has length 1 or is broadcast."""
        return self.shape[axis] > 1 and moves(self.index, axis)


@dataclass(frozen=True)
class Write:
    """Part of an assembled array: `value` is stored through `index`, or added to what is there.

    `picks` are added to the index on the first axes. Elements that differ only along `clashing` axes may share a place.
    """

    value: Node
    index: Index
    adds: bool = False
    picks: tuple[Node, ...] = ()
    clashing: tuple[int, ...] = ()


@dataclass(frozen=True)
class Scan:
    """What each step of a recurrence computes: the next value of each carry, and outputs to stack."""

    scope: Recurrence
    carries: tuple[Node, ...]
    updates: tuple[Node, ...]
    outputs: tuple[Node, ...]


@dataclass
class Flow:
    """A translated program. `nodes` are the live ones, each after its arguments."""

    nodes: list[Node]
    outputs: list[tuple[Node, int]]  # with the position of the buffer that receives each
    checks: list[Node]
    inputs: int


class Graph:
    """Makes nodes."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._made: dict[Hashable, Node] = {}

    def fresh(
        self, kind: str, shape: Shape, dtype: Any, args: Sequence[Node] = (), detail: Any = None, scope: Any = None
    ) -> Node:
        """A node that is merged with no other."""
        node = Node(kind, shape, np.dtype(dtype), tuple(args), detail, scope, len(self.nodes))
        self.nodes.append(node)
        return node

    def node(self, kind: str, shape: Shape, dtype: Any, args: Sequence[Node], detail: Hashable = None) -> Node:
        """The one node with these contents."""
        key = (kind, shape, np.dtype(dtype), tuple(args), detail)
        if key not in self._made:
            scope = next((arg.scope for arg in args if arg.scope), None)
            self._made[key] = self.fresh(kind, shape, dtype, args, detail, scope)
        return self._made[key]

    def number(self, value: Any, dtype: Any, shape: Shape = ()) -> Node:
        """One number, repeated to fill `shape`."""
        scalar = np.asarray(value).astype(dtype)[()]
        key = (scalar.dtype, scalar.tobytes())
        if key not in self._made:
            self._made[key] = self.fresh("number", (), dtype, detail=scalar)
        return self.view(self._made[key], shape, ())

    def constant(self, array: np.ndarray) -> Node:
        """An array known at compile time."""
        if array.size == 0:
            return self.number(0, array.dtype, array.shape)
        first = array.flat[0]
        if (array == first).all() and (np.signbit(array) == np.signbit(first)).all():
            return self.number(first, array.dtype, array.shape)
        return self.fresh("constant", array.shape, array.dtype, detail=array)

    def view(self, x: Node, shape: Shape, index: Index) -> Node:
        """`x` seen through `index`."""
        index = compose(x.index, index, len(shape)) if x.kind == "view" else index
        index = tuple((line[0], *(c if n > 1 else 0 for c, n in zip(line[1:], shape, strict=True))) for line in index)
        if shape == x.base.shape and index == following(_long_or_none(shape), len(shape)):
            return x.base
        return self.node("view", shape, x.dtype, [x.base], index)

    def broadcast(self, x: Node, shape: Shape) -> Node:
        """`x` repeated by NumPy's rules."""
        if x.shape == shape:
            return x
        return self.view(x, shape, following(_long_or_none(x.shape, len(shape) - len(x.shape)), len(shape)))

    def restrict(self, x: Node, axes: Sequence[int]) -> Node:
        """`x` with only `axes` left, in that order, and every other axis at 0."""
        if list(axes) == list(range(len(x.shape))):
            return x
        places = [axes.index(axis) if axis in axes else None for axis in range(len(x.shape))]
        return self.view(x, tuple(x.shape[axis] for axis in axes), following(places, len(axes)))

    def expand(self, x: Node, axes: Sequence[int], shape: Shape) -> Node:
        """The inverse of `restrict`: `x` lies along `axes` of `shape` and repeats along the others."""
        if x.shape == shape and list(axes) == list(range(len(shape))):
            return x
        return self.view(x, shape, following(axes, len(shape)))

    def map(self, name: str, *args: Node, dtype: Any = None) -> Node:
        """An elementwise operation. The result has the dtype of the last argument, unless one is given."""
        dtype = args[-1].dtype if dtype is None else np.dtype(dtype)
        shapes = {arg.shape for arg in args}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        args = tuple(self.broadcast(arg, shape) for arg in args)
        if simpler := self._simplify(name, args, dtype):
            return simpler
        axes = [axis for axis in range(len(shape)) if any(arg.varies(axis) for arg in args)]
        args = tuple(self.restrict(arg, axes) for arg in args)
        return self.expand(self.node("map", args[0].shape, dtype, args, name), axes, shape)

    def _simplify(self, name: str, args: tuple[Node, ...], dtype: np.dtype[Any]) -> Node | None:
        """Only what holds for NaN and infinity too."""
        numbers = [arg.base.detail if arg.base.kind == "number" else None for arg in args]
        if name == "where" and numbers[0] is not None:
            return args[1] if numbers[0] else args[2]
        if name in ("multiply", "divide") and numbers[1] == 1:
            return args[0]
        if name == "multiply" and numbers[0] == 1:
            return args[1]
        for at, number in enumerate(numbers if name in ("bitwise_and", "bitwise_or") and dtype.kind == "b" else ()):
            if number is not None:
                return args[1 - at] if number == (name == "bitwise_and") else args[at]
        if all(number is not None for number in numbers) and (name == "cast" or hasattr(np, name)):
            with np.errstate(all="ignore"):
                return self.number(numbers[0] if name == "cast" else getattr(np, name)(*numbers), dtype, args[0].shape)
        return None

    def cast(self, x: Node, dtype: Any) -> Node:
        """`x` as another dtype."""
        return x if x.dtype == dtype else self.map("cast", x, dtype=dtype)

    def reduce(self, name: str, x: Node, axes: Sequence[int]) -> Node:
        """Combine the elements along `axes`, which keep length 1, by a binary operation."""
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        live = [a for a, size in enumerate(x.shape) if (size > 1 if a in axes else x.varies(a))]
        kept = [axis for axis in live if axis not in axes]
        if kept == live:
            return x
        x, folded = self.restrict(x, live), {place for place, axis in enumerate(live) if axis in axes}
        if x.kind == "reduce" and x.detail[0] == name:  # one pass does both
            (_, earlier), x = x.detail, x.args[0]
            left = [axis for axis in range(len(x.shape)) if axis not in earlier]
            folded = {*earlier, *(left[place] for place in folded)}
        node = self.node("reduce", tuple(shape[axis] for axis in kept), x.dtype, [x], (name, tuple(sorted(folded))))
        return self.expand(node, kept, shape)

    def contract(self, a: Node, b: Node, rank: int) -> Node:
        """The product of two nodes of one shape, summed over the axes after the first `rank`."""
        kept = [axis for axis in range(rank) if a.varies(axis) or b.varies(axis)]
        summed = [axis for axis in range(rank, len(a.shape)) if a.shape[axis] > 1]
        is_tiny_turn = (a.scope or b.scope) and a.size <= TINY_PRODUCT
        if is_tiny_turn or not summed or a.dtype.kind != "f" or all(a.varies(axis) == b.varies(axis) for axis in kept):
            total = self.reduce("add", self.map("multiply", a, b), summed)
            return self.restrict(total, range(rank))
        factors = [self.restrict(factor, kept + summed) for factor in (a, b)]
        node = self.node("contract", factors[0].shape[: len(kept)], a.dtype, factors)
        return self.expand(node, kept, a.shape[:rank])

    def assemble(self, shape: Shape, writes: Sequence[Write]) -> Node:
        """An array that is made of writes, which together cover it."""
        writes = tuple(write for write in writes if write.value.size)
        args = [node for write in writes for node in (write.value, *write.picks)]
        return self.node("assemble", shape, args[0].dtype, args, writes)

    def live(self, roots: Sequence[Node]) -> list[Node]:
        """The nodes that `roots` need, each after its arguments."""
        needed = set(roots)
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(node.args)
        return [node for node in self.nodes if node in needed]


def _long_or_none(shape: Shape, first: int = 0) -> list[int | None]:
    return [axis if size > 1 else None for axis, size in enumerate(shape, first)]

"""`vmap`: run a function that is written for one example on a whole batch at once.

The function sees nodes with the shape of one example, which are linked as usual, so a `grad` inside works. Each hides
the node of the whole batch, and every op is done on those, by the batching rule of its family.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_nn.engine import Interpreter, Node, Pending, Value
from tinygrad_nn.engine.mode import interpreting, thread
from tinygrad_nn.engine.node import next_order
from tinygrad_nn.engine.value import apply, expand
from tinygrad_nn.ops import Array, Op, Params
from tinygrad_nn.ops.families import where_used
from tinygrad_nn.transforms.boundary import Results, as_value, holds_value, result_node
from tinygrad_nn.transforms.products import named_after
from tinygrad_nn.transforms.tape import Function
from tinygrad_nn.transforms.trees import flatten, spread, unflatten


def vmap(fun: Function, in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None) -> Function:
    """A function that maps `fun` over an axis of its arguments, with no Python loop.

    `in_axes` is that axis, or None for an argument that all examples share, or a tuple with an entry for each
    argument. `out_axes` says where the batch goes in the results. Keyword arguments are mapped over axis 0.

    >>> tn.vmap(tn.grad(lambda w, x: (w * x) ** 2), in_axes=(None, 0))(0.5, np.array([1.0, 2.0]))
    array([1., 4.])
    """

    @named_after(fun, "vmap")
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten((args, kwargs))
        axes = spread(structure, (in_axes, 0), "in_axes")
        batches = {i: _axis_first(leaves[i], axis) for i, axis in enumerate(axes) if axis is not None}
        batcher = Batcher(_batch_size(list(batches.values()), axis_size))
        operands = [batcher.example(batches[i]) if i in batches else _shared(leaf) for i, leaf in enumerate(leaves)]
        each_args, each_kwargs = unflatten(structure, operands)
        outputs, structure = flatten(batcher.call(fun, *each_args, **each_kwargs))
        placed = zip(map(result_node, outputs), spread(structure, out_axes, "out_axes"), strict=True)
        results = [_placed(batcher, node, axis) for node, axis in placed]
        are_values = holds_value(leaves) or (thread.mode.recording and any(each.requires_grad for each in results))
        return unflatten(structure, Results(results, are_values).release())

    return mapped


class Example(Pending):
    """Stands for any one example of `batch`, a node whose first axis counts them."""

    __slots__ = ("batch", "batcher")

    def __init__(self, batch: Node, batcher: Batcher) -> None:
        self.shape, self.dtype = batch.value.shape[1:], batch.value.dtype
        self.batch, self.batcher = batch, batcher


def _escaped() -> None:
    raise RuntimeError("This Value stands for one example inside tn.vmap, and has no numbers outside. Return it.")


_EXAMPLE = Op("example", _escaped)


class Batcher(Interpreter):
    """Does the ops that have an example for an operand, and hands the rest to the interpreter that it replaced."""

    def __init__(self, size: int) -> None:
        self.size, self.outer, self.start = size, thread.mode.interpreter, next_order()
        self.overwritten: dict[int, tuple[Value, Node]] = {}

    def example(self, batch: Array) -> Value:
        node = as_value(batch).node
        return Value.of(Node(Example(node, self), node.requires_grad, _EXAMPLE))

    def owns(self, node: Node) -> bool:
        return type(node.value) is Example and node.value.batcher is self

    def whole(self, node: Node) -> Value:
        """The batch of which `node` is an example. Anything else is repeated."""
        if self.owns(node):
            return Value.of(node.value.batch)
        return as_value(np.broadcast_to(Value.of(node), (self.size, *node.value.shape)))

    def call(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Run `function` on examples, and see to it that no Value from outside is left holding one."""
        try:
            with interpreting(self):
                result = function(*args, **kwargs)
        finally:
            is_spoilt = any(self.owns(value._peek()) for value, _ in self.overwritten.values())
            for value, node in self.overwritten.values() if is_spoilt else ():
                value._rebind(node)
            self.overwritten.clear()
        if is_spoilt:
            raise RuntimeError(
                "The function under tn.vmap wrote one example's numbers to a Value that all examples share. "
                "Write to a .copy() and return it. A module with running statistics needs model.eval() first."
            )
        return result

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        if op is where_used and self.owns(inputs[1]) and not self.owns(inputs[0]):
            with interpreting(self.outer):  # a copy of a shared matrix for each example would cost far too much
                inputs = inputs[0], self.whole(inputs[1]).any(0).node
            operands = list(map(Value.of, inputs))
        is_batched = any(map(self.owns, inputs))
        for operand in operands if self.outer is not None else ():
            if isinstance(operand, Value):
                self.observe(operand, "node")  # the ops below pass on only its node
        if is_batched and op.family == "composite":
            return expand(op, inputs, params)
        mode = thread.mode
        mode.interpreter = self.outer
        try:
            if not is_batched:
                if self.outer is not None:
                    return self.outer.apply(op, inputs, params, operands)
                return apply(op, [Value.of(node) for node in inputs], params).node
            example = Example(self._batched(op, inputs, params), self)
        finally:
            mode.interpreter = self
        if mode.recording and op.rule and example.dtype.kind == "f" and any(node.requires_grad for node in inputs):
            return Node(example, True, op, inputs, params, mode.scope)
        return Node(example, False, _EXAMPLE)

    def _batched(self, op: Op, inputs: tuple[Node, ...], params: Params) -> Node:
        nodes = [node.value.batch if self.owns(node) else node for node in inputs]
        is_recorded = self.outer is not None or (thread.mode.recording and any(node.requires_grad for node in nodes))
        operands = list(map(Value.of if is_recorded else Node.computed, nodes))
        operands = [
            x if self.owns(node) else x.reshape((1, *x.shape)) for node, x in zip(inputs, operands, strict=True)
        ]
        result = op.batch(operands, params)
        if result is None:
            result = self._looped(op, operands, params)
        if result.shape[0] != self.size:
            result = np.broadcast_to(result, (self.size, *result.shape[1:]))
        return result.node if isinstance(result, Value) else Node(result)

    def _looped(self, op: Op, operands: list[Array], params: Params) -> Array:
        if self.size == 0:  # only running the op can tell the shape of its result
            return op(*[x[0] if len(x) else np.ones(x.shape[1:], x.dtype) for x in operands], **params)[None]
        return np.stack([op(*[x[i % len(x)] for x in operands], **params) for i in range(self.size)])

    def perform(self, effect: Callable[..., Any], *args: Any) -> Any:
        if any(isinstance(node, Node) and self.owns(node) for node in args):
            raise RuntimeError("backward() can't run inside tn.vmap. For each example's gradient, use vmap(grad(f)).")
        with interpreting(self.outer):
            return effect(*args)

    def flush(self, needed: Node | None = None) -> None:
        if needed is not None and self.owns(needed):
            raise TypeError(
                "Inside tn.vmap this Value stands for every example at once, so it has no single number to give to "
                "`if`, print, .item(), .data, a boolean index or an unsupported function. Use np.where for a branch "
                "or a mask, and np.stack for np.array([a, b]). To index an array with it, pass that array as an "
                "argument with in_axes=None."
            )
        if self.outer is not None:
            with interpreting(self.outer):
                self.outer.flush(needed)

    def release(self, value: Value) -> Any:
        if self.owns(value.node):
            return value
        with interpreting(self.outer):
            return value.data if self.outer is None else self.outer.release(value)

    def stands_for_array(self, value: Value) -> bool:
        return self.owns(value._peek()) or (self.outer is not None and self.outer.stands_for_array(value))

    def observe(self, owner: Any, attribute: str) -> None:
        if self.outer is not None:
            self.outer.observe(owner, attribute)

    def rebinding(self, value: Value) -> None:
        if (node := value._peek()).order < self.start:
            self.overwritten.setdefault(id(value), (value, node))
        if self.outer is not None and not self.owns(node):
            with interpreting(self.outer):
                self.outer.rebinding(value)


def _shared(leaf: Any) -> Any:
    """An argument that is not mapped. An array becomes a constant, so that an example can index it."""
    return as_value(leaf) if type(leaf) is np.ndarray and leaf.ndim and leaf.dtype.kind in "fiub" else leaf


def _axis_first(leaf: Any, axis: Any) -> Value:
    batch = as_value(leaf)
    if not isinstance(axis, numbers.Integral) or not -batch.ndim <= int(axis) < batch.ndim:
        raise ValueError(
            f"tn.vmap can't map over axis {axis!r} of an argument of shape {batch.shape}. Give in_axes=None for an "
            "argument that all examples share. A list counts as a container of arguments: np.array makes it a batch."
        )
    return batch if axis == 0 else _moved(batch, int(axis) % batch.ndim, 0)


def _batch_size(batches: list[Value], axis_size: int | None) -> int:
    sizes = [len(batch) for batch in batches] + ([] if axis_size is None else [axis_size])
    if not sizes:
        raise ValueError("tn.vmap has nothing to map over. Give one argument an axis in in_axes, or pass axis_size.")
    if len(set(sizes)) > 1:
        raise ValueError(
            f"tn.vmap needs mapped axes of one length, but they have lengths {sizes}. "
            "Give in_axes=None for an argument that all examples share."
        )
    return sizes[0]


def _placed(batcher: Batcher, node: Node, axis: Any) -> Value:
    if axis is None:
        if batcher.owns(node):
            raise ValueError("out_axes is None for a result that differs between examples. Give it an axis.")
        return Value.of(node)
    batch = batcher.whole(node)
    if not isinstance(axis, numbers.Integral) or not -batch.ndim <= int(axis) < batch.ndim:
        raise ValueError(f"out_axes={axis!r} is no axis of a batch of results, each of shape {node.value.shape}.")
    return batch if axis == 0 else _moved(batch, 0, int(axis) % batch.ndim)


def _moved(batch: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(batch.ndim) if axis != source]
    order.insert(destination, source)
    return batch.transpose(order)

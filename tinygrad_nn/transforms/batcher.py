"""The interpreter that turns ops on one example into ops on a whole batch.

A function sees nodes with the shape of one example, which are linked as usual, so a `grad` inside works. Each hides
the node of the whole batch, and every op is done on those, by the batching rule of its family.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_nn.engine import Interpreter, Node, Pending, Value
from tinygrad_nn.engine.mode import interpreting, thread
from tinygrad_nn.engine.node import DIFFERENTIABLE, now
from tinygrad_nn.engine.value import Folded, apply, as_nodes, expand, wrap
from tinygrad_nn.ops import Array, Op, Params, composite
from tinygrad_nn.ops.families import where_used
from tinygrad_nn.ops.memory import keep_freed_memory
from tinygrad_nn.ops.several import Results
from tinygrad_nn.ops.several import result as one_result
from tinygrad_nn.transforms.boundary import Function, as_value


class Example(Pending):
    """Stands for any one example of `batch`, a node whose first axis counts them."""

    __slots__ = ("batch", "batcher")

    def __init__(self, batch: Node, batcher: Batcher) -> None:
        self.shape, self.dtype = batch.value.shape[1:], batch.value.dtype
        self.batch, self.batcher = batch, batcher


class Examples(Example):
    """Likewise for an op with several results. `parts` has the batch of each."""

    __slots__ = ("parts",)

    def __init__(self, parts: list[Node], batcher: Batcher) -> None:
        each = Results([Example(part, batcher) for part in parts])
        self.shape, self.dtype = each.shape, each.dtype
        self.batch, self.batcher, self.parts = parts[0], batcher, parts


def _escaped() -> None:
    raise RuntimeError("This Value stands for one example inside tn.vmap, and has no numbers outside. Return it.")


_EXAMPLE = Op("example", _escaped)


class Batcher(Interpreter):
    """Does the ops that have an example for an operand, and hands the rest to the interpreter that it replaced."""

    def __init__(self, size: int, is_vmap: bool = False) -> None:
        self.is_vmap = is_vmap  # a Jacobian's sweeps are a batch too, but share their random draws
        self.size, self.outer, self.start = size, thread.mode.interpreter, now()
        self.overwritten: dict[int, tuple[Value, Node]] = {}
        self.presumes_finite = self.outer is not None and self.outer.presumes_finite
        keep_freed_memory()

    def example(self, batch: Array) -> Value:
        node = as_value(batch).node
        return Value.of(Node(Example(node, self), node.requires_grad, _EXAMPLE))

    def owns(self, node: Node) -> bool:
        return isinstance(node.value, Example) and node.value.batcher is self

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

    def handle(self, op: Op, operands: Sequence[Any], params: Params) -> Value:
        may_be_batched = False
        for operand in operands:  # reading each `node` also shows `trace_once` whose it is
            may_be_batched |= self.owns(operand.node) if isinstance(operand, Value) else type(operand) in (list, tuple)
        if may_be_batched:
            return wrap(self.apply(op, tuple(as_nodes(operands)), params, operands), op, operands, params)
        return self._outside(apply, op, operands, params)

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        if op is where_used and self.owns(inputs[1]) and not self.owns(inputs[0]):
            # A copy of a shared matrix for each example would cost far too much.
            inputs = inputs[0], self._outside(np.any, self.whole(inputs[1]), 0).node
        are_batches, needs_gradient = [], False
        for node in inputs:
            are_batches.append(self.owns(node))
            needs_gradient |= node.requires_grad
        if True not in are_batches:
            return self._outside(apply, op, list(map(Value.of, inputs)), params).node
        if op.family == "composite" and not (op.is_built_in and any(map(is_recorded, inputs))):
            return expand(op, inputs, params)
        example, mode = self._outside(self._batched, op, inputs, are_batches, params), thread.mode
        if needs_gradient and mode.recording and op.rule and example.dtype.kind in DIFFERENTIABLE:
            return Folded(example, True, op, inputs, params, mode.scope)
        return Node(example, False, _EXAMPLE)

    def _outside(self, function: Function, *args: Any) -> Any:
        """Call `function` under the interpreter that this one replaced."""
        mode = thread.mode
        installed, mode.interpreter = mode.interpreter, self.outer
        try:
            return function(*args)
        finally:
            mode.interpreter = installed

    def _batched(self, op: Op, inputs: tuple[Node, ...], are_batches: list[bool], params: Params) -> Example:
        if op is one_result:
            return Example(inputs[0].value.parts[params["index"]], self)
        nodes, needs_values = [], self.outer is not None
        for node, is_batch in zip(inputs, are_batches, strict=True):
            nodes.append(node.value.batch if is_batch else node)
            needs_values |= nodes[-1].requires_grad and thread.mode.recording
        if op.family == "composite":
            settings = {"op": op, "settings": (*params.items(),), "are_batches": tuple(are_batches)}
            return Example(apply(mapped, list(map(Value.of, nodes)), settings).node, self)
        operands = list(map(Value.of if needs_values else Node.computed, nodes))
        for at, is_batch in enumerate(are_batches):
            if not is_batch:
                operands[at] = operands[at].reshape((1, *operands[at].shape))
        result = op.batch(operands, params)
        if result is None:
            result = self._looped(op, operands, params)
        if op.has_several:
            return Examples([self._filled(part) for part in result], self)
        return Example(self._filled(result), self)

    def _filled(self, result: Array) -> Node:
        if result.shape[0] != self.size:
            result = np.broadcast_to(result, (self.size, *result.shape[1:]))
        return result.node if isinstance(result, Value) else Node(result)

    def _looped(self, op: Op, operands: list[Array], params: Params) -> Array:
        if self.size == 0:  # only running the op can tell the shape of its result
            results = [op(*[x[0] if len(x) else np.ones(x.shape[1:], x.dtype) for x in operands], **params)]
        else:
            results = [op(*[x[i % len(x)] for x in operands], **params) for i in range(self.size)]
        return [np.stack(parts) for parts in zip(*results, strict=True)] if op.has_several else np.stack(results)

    def perform(self, effect: Callable[..., Any], *args: Any) -> Any:
        if any(isinstance(node, Node) and self.owns(node) for node in args):
            raise RuntimeError("backward() can't run inside tn.vmap. For each example's gradient, use vmap(grad(f)).")
        return self._outside(effect, *args)

    def flush(self, needed: Node | None = None) -> None:
        if needed is not None and self.owns(needed):
            raise TypeError(
                "Inside tn.vmap this Value stands for every example at once, so it has no single number to give to "
                "`if`, print, .item(), .data, a boolean index or an unsupported function. Use np.where for a branch "
                "or a mask, and np.stack for np.array([a, b]). To index an array with it, pass that array as an "
                "argument with in_axes=None."
            )
        if self.outer is not None:
            self._outside(self.outer.flush, needed)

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
            self._outside(self.outer.rebinding, value)


@composite
def mapped(*operands: Array, op: Op, settings: tuple[Any, ...], are_batches: tuple[bool, ...]) -> Array:
    """A composite over a batch, so that `jit` still records it as one op."""
    batcher = Batcher(len(operands[are_batches.index(True)]))
    each = [batcher.example(x) if is_batch else as_value(x) for x, is_batch in zip(operands, are_batches, strict=True)]
    return batcher.whole(batcher.call(expand, op, [value.node for value in each], dict(settings)))


def example_numbers() -> list[Value]:
    """For each `tn.vmap` around the caller, the position of the example in its batch."""
    found, interpreter = [], thread.mode.interpreter
    while interpreter is not None:
        if isinstance(interpreter, Batcher) and interpreter.is_vmap:
            found.append(interpreter.example(np.arange(interpreter.size, dtype=np.uint32)))
        interpreter = getattr(interpreter, "outer", None)
    return found


def batches_at_once(interpreter: Interpreter | None) -> bool:
    """Whether `vmap` is all that stands between an op and its numbers."""
    return isinstance(interpreter, Batcher) and (interpreter.outer is None or batches_at_once(interpreter.outer))


def _beneath(node: Node) -> Node:
    while isinstance(node.value, Example):
        node = node.value.batch
    return node


def is_recorded(node: Node) -> bool:
    """Whether `jit` has only written a node down so far, or the batch of which it is an example."""
    return (node := _beneath(node)).maker is not None and isinstance(node.value, Pending)


def numbers_of(item: Array) -> Array:
    """The array of a Value, which for an example is that of its whole batch."""
    return _beneath(item.node).computed() if isinstance(item, Value) else item

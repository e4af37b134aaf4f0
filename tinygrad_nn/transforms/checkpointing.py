"""`checkpoint`: keep only what goes into a function, and rematerialise the rest during the backward pass.

The function runs as usual, while its ops are noted in an outline. Its graph is then dropped, and one node takes its
place, whose rule does the outline again. The Python runs only once, so random draws and captured variables are those
of the forward pass.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine import Node, Pending, Value
from tinygrad_nn.engine.interpreter import Delegate
from tinygrad_nn.engine.mode import Setting, interpreting, recording, thread
from tinygrad_nn.engine.node import now
from tinygrad_nn.engine.value import apply, as_nodes, wrap
from tinygrad_nn.engine.writing import watch, watched
from tinygrad_nn.ops import Array, Op, Params
from tinygrad_nn.ops.several import Several
from tinygrad_nn.transforms.batcher import Batcher
from tinygrad_nn.transforms.boundary import Function, as_value, named_after
from tinygrad_nn.transforms.outlines import Outline, Outliner
from tinygrad_nn.transforms.pickling import picklable
from tinygrad_nn.transforms.tape import Tape
from tinygrad_nn.transforms.trees import flatten

_copies: weakref.WeakValueDictionary[int, Node] = weakref.WeakValueDictionary()  # of arrays, by their id


@picklable
def checkpoint(f: Function) -> Function:
    """A function like `f` whose intermediates are not stored, but computed again when a gradient needs them.

    >>> block = tn.checkpoint(lambda x: np.sin(np.sin(x)))
    >>> tn.grad(lambda x: block(block(x)))(0.0)
    1.0
    """

    @named_after(f, "checkpoint")
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        interpreter = thread.mode.interpreter
        if not thread.mode.recording or (interpreter and interpreter.rematerialises()) or _is_batching(interpreter):
            return f(*args, **kwargs)
        with interpreting(log := _Log()):
            result = f(*args, **kwargs)
            values = [
                leaf._view.base if leaf._view is not None else leaf
                for leaf in flatten(result)[0]
                if isinstance(leaf, Value)
            ]
            made = list({id(value): value for value in values if log.has_made(value)}.values())
        if made and log.is_usable:
            for value, linked in zip(made, log.link([value.node for value in made]), strict=True):
                linked.label = value.label
                value._rebind(linked.node)
        return result

    return checkpointed


def _is_batching(interpreter: Any) -> bool:
    """`vmap` would have to run the rule one example at a time, so there the graph is kept."""
    return interpreter is not None and (
        type(interpreter) is Batcher or _is_batching(getattr(interpreter, "outer", None))
    )


class _Log(Delegate):
    def __init__(self) -> None:
        super().__init__()
        self.outliner, self.start, self.is_usable = Outliner(), now(), True
        self.inputs: list[int] = []  # the positions of the operands that need a gradient
        self._input_orders: set[float] = set()  # the `order` of each of those
        self._scalars: dict[tuple[Any, bytes], int] = {}  # by dtype and bytes, the number of a scalar constant
        self._young: dict[Node, Node] = {}  # for each array constant, the node that stands for it in this call

    def has_made(self, value: Value) -> bool:
        """Probabilities are left as they are, because a loss looks for the logits behind them."""
        if type(value) is not Value or (node := value.node).leaf or node.op is ops.sigmoid:
            return False
        return node.requires_grad and node.order > self.start and node.order in self.outliner.numbers

    def handle(self, op: Op, operands: Sequence[Any], params: Params) -> Value:
        inputs, outliner = as_nodes(operands), self.outliner
        sources = tuple([self._number(*pair) for pair in zip(operands, inputs, strict=True)])
        given = operands if self.outer else list(map(Value.of, inputs))
        node = self.outside(apply, op, given, params)._peek()
        step = (op, (*params.items(),), sources)
        if not op.is_built_in:  # a user's kernel runs once, and under `jit` a user's rule runs on every call
            self.is_usable &= self.outer is None
            step = outliner.known(Node(node.value, op=op, params=params), sources) if self.outer is None else step
        number = outliner.append(step)
        if op is not watched and not node.requires_grad and any(source.requires_grad for source in inputs):
            number = number if op.has_several else outliner.append((ops.detach, (), (number,)))  # as under no_grad
        if self.outer and node.value.dtype == np.float32 and any(x.value.dtype == np.float64 for x in inputs):
            number = outliner.append((ops.astype, (("dtype", node.value.dtype),), (number,)))  # beside a traced float
        outliner.numbers[node.order] = number
        return wrap(node, op, operands, params)

    def _number(self, operand: Any, node: Node) -> int:
        """The number of an operand in the outline. Constants that come up again and again are kept once."""
        outliner = self.outliner
        if isinstance(operand, Value | list | tuple):
            is_new = node.order not in outliner.numbers or (node.leaf and node.order not in self._input_orders)
            if is_new and node.requires_grad:
                self.inputs.append(len(outliner.operands))
                self._input_orders.add(node.order)
                outliner.operand(node)
            return outliner.numbered([node])[0]
        if node.value.shape:
            earlier = _copies.get(id(operand))
            node = _copies[id(operand)] = earlier if earlier and _are_equal(earlier.value, node.value) else node
            return outliner.numbered([node if self.outer is None else self._own(node)])[0]
        key = node.value.dtype, node.value.tobytes()
        if key not in self._scalars or self.outer:  # equal numbers may differ on the next compiled call
            self._scalars[key] = outliner.operand(node)
        return self._scalars[key]

    def _own(self, node: Node) -> Node:
        """A constant must be young, or `trace_once` would take it for a Value that has gone."""
        return self._young.setdefault(node, Node(node.value))

    def link(self, results: list[Node]) -> list[Value]:
        """Values with the numbers of `results`, whose graph is one node."""
        outline = _interned(self.outliner.outline(results))
        kept = [Value.of(node).detach() for node in results]
        operands = map(Value.of, self.outliner.operands)
        links = rematerialised(*operands, *kept, outline=outline, inputs=tuple(self.inputs))
        return [ops.assign(value, link) for value, link in zip(kept, links, strict=True)]


def _are_equal(one: Array, other: Array) -> bool:
    return (one.shape, one.dtype) == (other.shape, other.dtype) and one.tobytes() == other.tobytes()


def _interned(outline: Outline) -> Outline:
    """The segments of a long loop share one outline."""
    try:
        return _first_equal(outline)
    except TypeError:  # a setting of a user's op
        return outline


@lru_cache(maxsize=64)
def _first_equal(outline: Outline) -> Outline:
    return outline


class _Rematerialised(Several):
    def infer(self, operands: Sequence[Any], params: Params) -> Any:
        return [(x.shape, x.dtype) for x in operands[-len(params["outline"].outputs) :]]

    def pull_kept(self, g: Array, y: Array, operands: Sequence[Array], params: Params, kept: Array) -> Any:
        return *self.pull(g, y, operands, {**params, "kept": kept}), None


@_Rematerialised.declare(lambda *operands, outline, inputs: operands[-len(outline.outputs) :], symbol="checkpoint")
def rematerialised(
    g: Any, y: Any, *operands: Array, outline: Outline, inputs: tuple[int, ...], kept: Any = None
) -> Any:
    """The operands are those of the outline, and then its outputs."""
    reached = [at for at, seed in enumerate(g) if seed is not None]
    on_values = any(isinstance(x, Value) for x in (*operands, *g))
    given = [x if isinstance(x, Value) else Value.of(Node(x)) for x in operands]
    if isinstance(seed := g[reached[0]], Value) and seed.size and any(isinstance(x.node.value, Pending) for x in given):
        given = _after(seed, given)
    start = now()
    with Setting("scope", None), recording(True):  # the user's selections are still explicit ones
        for at in inputs:
            given[at] = watch(given[at])
        outputs = outline.redo(given[: -len(outline.outputs)])
    tape = Tape.between([given[at].node for at in inputs], [outputs[at] for at in reached], start)
    masks = None if kept is None else [kept[at] for at in reached]
    with recording(on_values and thread.mode.recording):
        sweep = tape.pull if masks is None else lambda read, seeds, _: tape.pull(read, seeds, masks)
        gradients = tape.run(sweep, [g[at] for at in reached])
    found = dict(zip(inputs, map(as_value, gradients) if on_values else gradients, strict=True))
    visited = set(tape.nodes)  # zeros for the others would have an optimizer step weights that the loss never read
    return tuple([found[at] if at in found and given[at].node in visited else None for at in range(len(operands))])


def _after(gradient: Value, operands: list[Value]) -> list[Value]:
    """The operands, made to depend on the gradient. Otherwise the compiler would merge both passes, and store all."""
    first = gradient.detach().reshape(-1)[0]
    always = (first == first) | (first != first)
    return [np.where(always, x, np.zeros((), x.dtype)) if x.shape else x for x in operands]  # type: ignore[misc]

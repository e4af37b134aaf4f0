"""Reverse-mode differentiation: visit the nodes from youngest to oldest, and apply the chain rule at each."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from tinygrad_nn.engine.backlog import backlogs, make_way
from tinygrad_nn.engine.discarding import note_pass
from tinygrad_nn.engine.marks import Marks, conjugate
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.engine.node import Node, history, now
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.elementwise import add, exp, log, multiply, subtract, tanh
from tinygrad_nn.ops.reductions import unbroadcast
from tinygrad_nn.ops.several import Results

Gradients = dict[Node, Any]  # None for a node that no gradient has reached
needs_gradient = attrgetter("requires_grad")
_SIMPLE = {add, subtract, multiply, exp, log, tanh}
_ONE = 1  # the slope of a sum, by which nothing needs multiplying


def backward(root: Node, seed: Node | None) -> None:
    """Run a backward pass. Leaves add its gradient to theirs, and intermediates keep it until the next pass."""
    if interpreter := thread.mode.interpreter:
        return interpreter.perform(backward, root, seed)
    nodes, ends = begin_pass(root)
    maker = next(filter(None, map(attrgetter("maker"), nodes)), None)
    if maker is None or not maker.take_over_backward(nodes, seed):
        deliver_gradients(nodes, ends, seed)


def begin_pass(root: Node) -> tuple[list[Node], list[Any]]:
    """The nodes that a pass from `root` visits, and the leaves among them. It frees the graphs that it outdates."""
    nodes: list[Any] = history([root], needs_gradient)
    ends = [node for node in nodes if node.leaf]
    if backlogs:
        make_way(ends)
    note_pass(nodes, ends)
    return nodes, ends


def deliver_gradients(nodes: list[Node], ends: list[Any], seed: Node | None) -> None:
    """Pull the gradient back from the last of `nodes`, and hand each its own. `ends` are those that are leaves."""
    gradients = array_gradients(nodes, {nodes[-1]: seed_array(nodes[-1], seed)}, ends)
    for node in ends:
        node.leaf.add_gradient(gradients.pop(node))
    for node, gradient in gradients.items():
        node.adjoint = gradient


def pull_back(nodes: list[Node], seeds: Gradients, read: Callable[[Node], Array], marks: Marks | None) -> Gradients:
    """The gradient at each of `nodes` (oldest first), given `seeds`, the gradients at the results.

    `read` gives what the rules see of a node: its array, or a Value if the pass itself is to be recorded.
    """
    gradients: Gradients = dict.fromkeys(nodes)
    gradients.update(seeds)
    waiting, start, is_plain = nodes.copy(), now(), marks is None and read is Node.computed
    while waiting:
        node: Any = waiting.pop()
        g = gradients[node] if node.order < start else gradients.pop(node)  # nobody asks about a composite's inside
        op, inputs = node.op, node.inputs
        if g is None or not inputs or node.leaf:
            continue
        if is_plain and op in _SIMPLE and _pull_simply(node, g, gradients):
            continue
        if op.family != "composite":
            upstream, entries = (
                op.pull(g, read(node), [*map(read, inputs)], node.params) if marks is None else marks.pull(node, g)
            )
        elif is_plain and node.pull:
            upstream, entries = None, node.pull(g)
        else:
            waiting += _open(node, g, gradients, marks)
            continue
        if type(entries) is not tuple:
            entries = (entries,)
        if len(entries) != len(inputs):
            raise TypeError(f"{op} has {len(inputs)} operands, so its rule must return a tuple of that many entries.")
        for position, entry in enumerate(entries):
            source = inputs[position]
            if source not in gradients or entry is None:
                continue
            if callable(entry):
                entry = entry()
            if marks is not None:
                contribution = marks.contribution(node, position, upstream, entry, gradients)
            elif upstream is None:
                contribution = entry
            else:  # the chain rule
                contribution = upstream if entry is _ONE else upstream * conjugate(entry)
            if contribution.shape != source.value.shape or contribution.dtype is not source.value.dtype:
                contribution = _fitted(contribution, source, node)
            so_far = gradients[source]
            gradients[source] = contribution if so_far is None else so_far + contribution
    return gradients


def _pull_simply(node: Any, g: Array, gradients: Gradients) -> bool:
    """A quick path for the commonest ops: the chain rule alone. False if anything has to be broadcast or cast."""
    a, b, y = node.inputs[0], node.inputs[-1], node.value
    x, z = a.value, b.value
    if not type(x) is type(z) is type(y) is np.float64:
        if not (type(x) is type(z) is type(y) is np.ndarray and x.shape == z.shape and x.dtype is z.dtype):
            return False
        if x.dtype.kind != "f":
            return False
    by_a, by_b = node.op.rule(y, x, z) if len(node.inputs) == 2 else (node.op.rule(y, x), None)
    if a in gradients:
        contribution = g if by_a is _ONE else g * by_a
        gradients[a] = contribution if (so_far := gradients[a]) is None else so_far + contribution
    if by_b is not None and b in gradients:
        contribution = g if by_b is _ONE else g * by_b
        gradients[b] = contribution if (so_far := gradients[b]) is None else so_far + contribution
    return True


def _fitted(contribution: Array, source: Node, node: Node) -> Array:
    """A contribution in the shape and dtype of the operand that it is for."""
    if type(contribution) is Results:
        return contribution
    shape, dtype = source.value.shape, source.value.dtype
    if contribution.shape != shape:
        given = contribution.shape
        last = given[max(len(given) - len(shape), 0) :]
        if last != shape and (len(last) < len(shape) or any(n not in (1, m) for n, m in zip(shape, last, strict=True))):
            raise ValueError(f"The rule of {node.op} gave a gradient of shape {given} for an operand of shape {shape}.")
        contribution = unbroadcast(contribution, shape)
    if contribution.dtype.kind == "c" and dtype.kind != "c":
        contribution = contribution.real
    return contribution if contribution.dtype == dtype else contribution.astype(dtype)


def _open(node: Any, g: Array, gradients: Gradients, marks: Marks | None) -> list[Node]:
    """Redo a composite that was recorded as one node, and give the nodes inside it its gradient."""
    start, result = now(), node.opened()
    inside = history([result], lambda inner: inner.requires_grad and inner.order > start)
    gradients.update(dict.fromkeys(inside))
    gradients[result] = g
    if marks is not None:
        marks.hand_over(node, result)
    return inside


@np.errstate(all="ignore")  # a NaN in a branch that was dropped is nobody's fault
def array_gradients(nodes: list[Node], seeds: Gradients, ends: list[Node], kept: Gradients | None = None) -> Gradients:
    """`pull_back` on arrays. Marks matter only if a NaN turns up at `ends`, so the first try goes without them."""
    gradients = pull_back(nodes, seeds, Node.computed, None)
    if any(has_nan(gradients[end]) for end in ends):
        return pull_back(nodes, seeds, Node.computed, Marks(Node.computed, kept))
    return gradients


def has_nan(gradient: Array | None) -> bool:
    if gradient is None:
        return False
    if type(gradient) is Results:
        return any(map(has_nan, gradient))
    total = (flat := gradient.ravel("K")).dot(flat) if gradient.ndim else gradient
    return bool(total != total)


def seed_array(root: Node, seed: Node | None) -> Array:
    if seed is not None:
        return seed.computed()
    return np.ones(root.value.shape, root.value.dtype) if root.value.shape else root.value.dtype.type(1)

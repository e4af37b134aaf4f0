"""Reverse-mode differentiation: visit the nodes from youngest to oldest, and apply the chain rule at each."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from tinygrad_nn.engine.marks import Marks
from tinygrad_nn.engine.mode import recording
from tinygrad_nn.engine.node import Node, history, next_order
from tinygrad_nn.engine.shortcuts import pull_simple
from tinygrad_nn.engine.value import Value, as_nodes, expand
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.reductions import unbroadcast

Gradients = dict[Node, Any]  # None for a node that no gradient has reached
needs_gradient = attrgetter("requires_grad")


def pull_back(nodes: list[Node], seeds: Gradients, read: Callable[[Node], Array], marks: Marks | None) -> Gradients:
    """The gradient at each of `nodes` (oldest first), given `seeds`, the gradients at the results.

    `read` gives what the rules see of a node: its array, or a Value if the pass itself is to be recorded.
    """
    gradients: Gradients = dict.fromkeys(nodes)
    gradients.update(seeds)
    waiting = nodes.copy()
    while waiting:
        if marks is None:
            pull_simple(waiting, gradients, read)  # only for speed
            if not waiting:
                break
        node: Any = waiting.pop()
        g, op, inputs = gradients[node], node.op, node.inputs
        if g is None or not inputs or node.leaf:
            continue
        if op.family == "composite":
            waiting += _open(node, gradients, marks)
            continue
        if marks is None:
            upstream, entries = op.pull(g, read(node), [*map(read, inputs)], node.params)
        else:
            upstream, entries = marks.pull(node, g)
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
                contribution = upstream if type(entry) is int and entry == 1 else upstream * entry
            if contribution.shape != source.value.shape or contribution.dtype is not source.value.dtype:
                contribution = _fitted(contribution, source, node)
            so_far = gradients[source]
            gradients[source] = contribution if so_far is None else so_far + contribution
    return gradients


def _fitted(contribution: Array, source: Node, node: Node) -> Array:
    """A contribution in the shape and dtype of the operand that it is for."""
    shape, dtype = source.value.shape, source.value.dtype
    if contribution.shape != shape:
        given = contribution.shape
        last = given[max(len(given) - len(shape), 0) :]
        if last != shape and (len(last) < len(shape) or any(n not in (1, m) for n, m in zip(shape, last, strict=True))):
            raise ValueError(f"The rule of {node.op} gave a gradient of shape {given} for an operand of shape {shape}.")
        contribution = unbroadcast(contribution, shape)
    return contribution if contribution.dtype == dtype else contribution.astype(dtype)


def _open(node: Any, gradients: Gradients, marks: Marks | None) -> list[Node]:
    """Redo a composite that was recorded as one node, and give the nodes inside it its gradient."""
    start = next_order()
    with recording(True):
        result = expand(node.op, node.inputs, node.params)
    inside = history([result], lambda inner: inner.requires_grad and inner.order > start)
    gradients.update(dict.fromkeys(inside))
    gradients[result] = gradients[node]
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


@np.errstate(all="ignore")
def value_gradients(nodes: list[Node], seeds: Gradients, kept: Gradients | None = None) -> Gradients:
    """`pull_back` on Values, so that the pass can be differentiated, batched or compiled in its turn."""
    return pull_back(nodes, seeds, Value.of, Marks(Value.of, kept))


def has_nan(gradient: Array | None) -> bool:
    if gradient is None:
        return False
    total = (flat := gradient.ravel("K")).dot(flat) if gradient.ndim else gradient
    return bool(total != total)


def seed_array(root: Node, seed: Node | None) -> Array:
    if seed is not None:
        return seed.computed()
    return np.ones(root.value.shape, root.value.dtype) if root.value.shape else root.value.dtype.type(1)


def checked_seed(root: Node, grad: Any) -> Node | None:
    """The `grad` argument of `backward` as a node. None stands for 1."""
    shape = root.value.shape
    if not root.requires_grad:
        raise RuntimeError(
            "backward() has nowhere to send a gradient: this Value depends on nothing that needs one. It was made "
            "under no_grad, from detached or frozen Values, or by a step-like op such as a comparison or floor."
        )
    if grad is None:
        if shape and np.prod(shape) != 1:
            raise ValueError(
                f"backward() needs a scalar, but this Value has shape {shape}. Reduce it first, as in "
                "value.sum().backward(), or pass the weight of each element: value.backward(grad)."
            )
        return None
    given = grad if isinstance(grad, Value) else Value.of(as_nodes([grad])[0])
    if given.shape not in (shape, ()):
        raise ValueError(f"backward() was given a gradient of shape {given.shape} for a Value of shape {shape}.")
    return np.broadcast_to(given.detach().astype(root.value.dtype), shape).node  # type: ignore[attr-defined]

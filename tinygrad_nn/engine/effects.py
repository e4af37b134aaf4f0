"""The four ways in which gradients and parameters change. An interpreter may put each off and do it later."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from tinygrad_nn.engine.backward import array_gradients, needs_gradient, seed_array
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.engine.node import Leaf, Node, history
from tinygrad_nn.engine.value import Value, as_nodes
from tinygrad_nn.ops import Array

Function = Callable[..., Any]


def gradient_of(parameter: Value) -> Array | None:
    """The gradient that a pass or the user gave a leaf, if any."""
    leaf = parameter._peek().leaf
    return leaf and leaf.gradient()


def backward(root: Node, seed: Node | None) -> None:
    """Run a backward pass. Leaves add its gradient to theirs, and intermediates keep it until the next pass."""
    if interpreter := thread.mode.interpreter:
        return interpreter.perform(backward, root, seed)
    nodes = history([root], needs_gradient)
    ends: list[Any] = list(filter(attrgetter("leaf"), nodes))
    gradients = array_gradients(nodes, {root: seed_array(root, seed)}, ends)
    for node in ends:
        node.leaf.add_gradient(gradients.pop(node))
    for node, gradient in gradients.items():
        node.adjoint = gradient


def clear_gradients(values: Sequence[Value]) -> None:
    if interpreter := thread.mode.interpreter:
        return interpreter.perform(clear_gradients, values)
    clear_now(values)


def clear_now(values: Sequence[Value]) -> None:
    for value in values:
        node = value._node or value._peek()
        if (leaf := node.leaf) is not None:
            leaf.adjoint = leaf.lent = None
        else:
            node.adjoint = None


def edit_gradients(edit: Function, parameters: Sequence[Value], settings: Sequence[Any]) -> Value:
    """Replace the gradients that `parameters` have, by `gradients, result = edit(gradients, *settings)`.

    `edit` is pure, hashable and made of ops. Its result is a float64 scalar.
    """
    if interpreter := thread.mode.interpreter:
        return interpreter.perform(edit_gradients, edit, parameters, settings)
    numbers = [node.computed() for node in as_nodes(settings)]
    return Value.of(Node(np.float64(edit_leaves(edit, [p._peek().leaf for p in parameters], numbers))))


def edit_leaves(edit: Function, leaves: Sequence[Leaf | None], settings: Sequence[Array]) -> Array:
    reached = [leaf for leaf in leaves if leaf and leaf.gradient() is not None]
    gradients, result = edit([leaf.adjoint for leaf in reached], *settings)
    for leaf, gradient in zip(reached, gradients, strict=True):
        leaf.set_gradient(gradient)
    return result


def step(rule: Function, parameters: list[Value], state: list[Array], settings: list[Value]) -> None:
    """Update each parameter that has a gradient, by `data, state = rule(data, gradient, state, *settings)`.

    `rule` is pure, hashable and made of ops, and keeps every shape and dtype. `state` is a flat list of contiguous
    arrays that nobody else holds, equally many for each parameter.
    """
    if interpreter := thread.mode.interpreter:
        return interpreter.perform(step, rule, parameters, state, settings)
    olds, numbers = as_nodes(parameters), [node.computed() for node in as_nodes(settings)]
    datas, new_state = updated(rule, list(map(Node.computed, olds)), [old.leaf for old in olds], state, numbers)
    nodes = [Node(data, old.requires_grad, leaf=old.leaf) for data, old in zip(datas, olds, strict=True)]
    all_or_nothing(_commit, parameters, nodes, state, [np.require(array, None, ["C", "O", "W"]) for array in new_state])


def updated(
    rule: Function, datas: list[Array], leaves: Sequence[Leaf | None], state: list[Array], settings: Sequence[Array]
) -> tuple[list[Array], list[Array]]:
    """The parameters' data and the state after a step. A parameter with no gradient keeps both."""
    datas, state, share = datas.copy(), state.copy(), len(state) // len(datas)
    for i, leaf in enumerate(leaves):
        if leaf and leaf.gradient() is not None:
            own = slice(i * share, (i + 1) * share)
            datas[i], state[own] = rule(datas[i], leaf.adjoint, state[own], *settings)
    return datas, state


def _commit(parameters: Sequence[Value], nodes: list[Node], state: list[Array], new_state: list[Array]) -> None:
    state[:] = new_state
    for parameter, node in zip(parameters, nodes, strict=True):
        parameter._node, parameter._draft = node, None


def all_or_nothing(commit: Function, *args: Any) -> None:
    """Finish `commit`, which can safely be run twice, even if Ctrl-C arrives in the middle of it."""
    try:
        commit(*args)
    except KeyboardInterrupt:
        commit(*args)
        raise

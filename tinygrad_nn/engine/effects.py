"""The four ways in which gradients and parameters change. An interpreter may put each off and do it later."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from tinygrad_nn.engine.backward import array_gradients, needs_gradient, seed_array
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.engine.node import Node, history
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
        gradient, gradients[node] = gradients[node], None
        if gradient is not None:
            so_far = node.leaf.gradient()
            node.leaf.set_gradient(gradient if so_far is None else so_far + gradient)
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
    leaves: list[Any] = [p._peek().leaf for p in parameters if gradient_of(p) is not None]
    gradients, result = edit([leaf.adjoint for leaf in leaves], *[node.computed() for node in as_nodes(settings)])
    for leaf, gradient in zip(leaves, gradients, strict=True):
        leaf.set_gradient(gradient)
    return Value.of(Node(np.float64(result)))


def step(rule: Function, parameters: list[Value], state: list[Array], settings: list[Value]) -> None:
    """Update each parameter that has a gradient, by `data, state = rule(data, gradient, state, *settings)`.

    `rule` is pure, hashable and made of ops, and keeps every shape and dtype. `state` is a flat list of contiguous
    arrays that nobody else holds, equally many for each parameter.
    """
    if interpreter := thread.mode.interpreter:
        return interpreter.perform(step, rule, parameters, state, settings)
    share = len(state) // len(parameters)
    numbers = [setting.node.computed() for setting in settings]
    nodes, new_state = [], []
    for i, parameter in enumerate(parameters):
        node, own, gradient = parameter.node, state[i * share : (i + 1) * share], gradient_of(parameter)
        if gradient is not None:
            data, own = rule(node.computed(), gradient, own, *numbers)
            node = Node(data, node.requires_grad, leaf=node.leaf)
            own = [np.require(array, requirements=["C", "O", "W"]) for array in own]
        nodes.append(node)
        new_state += own
    all_or_nothing(_commit, parameters, nodes, state, new_state)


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

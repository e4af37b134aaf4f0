"""The four ways in which gradients and parameters change. An interpreter may put each off and do it later."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any

import numpy as np

from tinygrad_nn.engine.arrays import as_nodes
from tinygrad_nn.engine.backlog import backlogs, foreseen, make_way
from tinygrad_nn.engine.backward import backward
from tinygrad_nn.engine.drafts import Draft
from tinygrad_nn.engine.mode import between_steps, changes_leaf, thread
from tinygrad_nn.engine.node import Leaf, Node
from tinygrad_nn.engine.writing import Value
from tinygrad_nn.ops import Array

__all__ = ["backward", "between_steps", "clear_gradients", "edit_gradients", "step"]
Function = Callable[..., Any]


def gradient_of(parameter: Value) -> Array | None:
    """The gradient that a pass or the user gave a leaf, if any."""
    leaf = parameter._peek().leaf
    return leaf and leaf.gradient()


def copy_of_state(state: list[Array]) -> list[Array]:
    """The arrays of an optimizer's `state`, as they are after its latest whole step."""
    with between_steps():
        later = foreseen(state)
        return [array.copy() for array in (state if later is None else later)]


def clear_gradients(values: Sequence[Value]) -> None:
    if interpreter := thread.mode.interpreter:
        return interpreter.perform(clear_gradients, values)
    clear_now(values)


@changes_leaf
def clear_now(values: Sequence[Value]) -> None:
    if backlogs:
        make_way([value._peek() for value in values])
    for value in values:
        node = value._node or value._peek()
        if (leaf := node.leaf) is not None:
            leaf.adjoint = leaf.lent = None
        else:
            node.adjoint = None


def edit_gradients(edit: Function, parameters: Sequence[Value], settings: Sequence[Any]) -> Value:
    """Replace the gradients that `parameters` have, by `gradients, result = edit(gradients, *settings)`.

    `edit` is pure, hashable and made of ops. Its result is a float64 scalar. There is at least one parameter.
    """
    if interpreter := thread.mode.interpreter:
        return interpreter.perform(edit_gradients, edit, parameters, settings)
    nodes, numbers = [p._peek() for p in parameters], [node.computed() for node in as_nodes(settings)]
    if backlogs:
        make_way(nodes)
    return parameters[0]._handle(Node(np.float64(edit_leaves(edit, [node.leaf for node in nodes], numbers))))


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
    if backlogs:
        make_way([parameter._peek() for parameter in parameters])
    olds, numbers = as_nodes(parameters), [node.computed() for node in as_nodes(settings)]
    datas, new_state = updated(rule, list(map(Node.computed, olds)), [old.leaf for old in olds], state, numbers)
    news = [Node(data, old.requires_grad, leaf=old.leaf) for data, old in zip(datas, olds, strict=True)]
    drafts = drafts_of(parameters)
    commit([(parameter, "_node", new) for parameter, new in zip(parameters, news, strict=True)], state, new_state)
    for draft in drafts:
        draft.end()


def drafts_of(values: Sequence[Value]) -> list[Draft]:
    return [held for value in values if not (held := value._node)]  # a Draft is false, and a Node true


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


def commit(attributes: list[tuple[Any, str, Any]], state: list[Array], new_state: list[Array]) -> None:
    """Set attributes and replace an optimizer's state, all at once."""
    arrays = [np.require(array, None, ["C", "O", "W"]) for array in new_state]
    with thread.mode.lock:
        at_once([(setattr, *attribute) for attribute in attributes] + [(operator.setitem, state, slice(None), arrays)])


def at_once(calls: list[tuple[Any, ...]]) -> None:
    """Call built-in functions from one built-in call, which neither Ctrl-C nor a signal handler can cut into."""
    list(starmap(operator.call, calls))


def all_or_nothing(change: Function, *args: Any) -> None:
    """Finish `change`, which can safely be run twice, even if Ctrl-C arrives in the middle of it."""
    try:
        change(*args)
    except KeyboardInterrupt:
        change(*args)
        raise

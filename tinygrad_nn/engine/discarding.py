"""Freeing the graphs of earlier training steps, so that `losses.append(loss)` does not keep every activation.

A graph is outdated once it has been differentiated, its weights have been replaced, and a later pass has reached the
new ones. Its nodes then keep their numbers and lose their history.
"""

from __future__ import annotations

import weakref
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np

from tinygrad_nn.engine.node import NO_PARAMS, Node, history
from tinygrad_nn.ops import Op


class _Discarded(Op):
    family = "discarded"


def _refuse(*args: Any) -> None:
    raise RuntimeError(
        "The graph of this Value is gone. It came from a jitted call that stepped an optimizer, which overwrites the "
        "weights, or from an earlier training step, whose graph is freed by the next backward(). To differentiate or "
        "draw it, compute it again outside any jitted step. To use only its numbers, .detach() it."
    )


DISCARDED = _Discarded("DISCARDED", _refuse, _refuse)
NO_HISTORY = (Node(np.float64(0)),)


def note_pass(nodes: list[Node], ends: list[Any]) -> None:
    """`discard_outdated` for a pass through `nodes`. Besides its root, the user may keep any that holds an array."""
    large = [node for node in nodes if node.inputs and np.ndarray in (type(node.value), type(node.inputs[0].value))]
    discard_outdated([*nodes[-1:], *large], ends, nodes)


def discard_outdated(results: Sequence[Node], ends: Iterable[Any], in_use: Iterable[Node]) -> None:
    """Note that a pass went through `results` to the leaves of `ends`, and free the graphs that this outdates."""
    outdated, current, fresh, latest = {}, {}, set[Any](), None
    for end in ends:
        leaf = end.leaf
        if end.order > leaf.version:
            if leaf.readers:
                outdated[id(leaf.readers)] = leaf.readers
            leaf.version, leaf.readers = end.order, fresh
        if leaf.readers is not latest:  # most leaves share one set
            latest = current[id(leaf.readers)] = leaf.readers
    if outdated:
        _discard_stale(
            [node for readers in outdated.values() for ref in tuple(readers) if (node := ref())], set(in_use)
        )
    for readers in current.values():
        forget = readers.discard
        readers.update([weakref.ref(node, forget) for node in results])


def _discard_stale(roots: list[Node], in_use: Container[Node]) -> None:
    stale = set()
    for node in history(roots, lambda node: node.requires_grad and node not in in_use):
        if node.leaf:
            if node.order < node.leaf.version:
                stale.add(node)
        elif not stale.isdisjoint(node.inputs):
            stale.add(node)
            discard(node)


def discard(node: Node) -> None:
    node.op, node.inputs, node.params, node.scope, node.operands = DISCARDED, NO_HISTORY, NO_PARAMS, None, ()
    if getattr(node, "pull", None):  # it holds what a composite's forward pass computed
        node.pull = None  # type: ignore[attr-defined]

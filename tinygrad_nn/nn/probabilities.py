"""Probabilities that remember their logits, so that a loss stays exact after they have rounded to 0 or 1."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.ops import Shape


class Probabilities(Value):
    """What `sigmoid` and `softmax` return. `axis` is the softmax's, or None."""

    __slots__ = ("_first_node", "axis", "logits")
    _first_node: Node
    axis: Shape | None
    logits: Value


def remembering(result: Value, logits: Value, axis: Shape | None) -> Probabilities:
    node, source = result._node or result.node, logits._node or logits.node
    probabilities = Probabilities.of(node)
    probabilities._first_node, probabilities.axis = node, axis
    probabilities.logits = Value.of(source) if node.requires_grad else _as_read_by(result, source)
    return probabilities


def softmax_logits(p: object) -> Value | None:
    """The logits, if `p` is a softmax over its last axis, or whole rows of one, that has not been written to since."""
    if isinstance(p, Value) and (view := p._view) is not None:
        logits = softmax_logits(view.base)
        return _as_read_by(p, view.taken_from(logits).node) if logits is not None and _has_whole_rows(p) else None
    if type(p) is Probabilities and p.axis == (p.ndim - 1,) and p.node is p._first_node:
        return p.logits
    return None


def _has_whole_rows(p: Any) -> bool:
    view = p._view
    classes = view.base.shape[-1]
    if p.shape[-1:] != (classes,):
        return False
    positions = view.taken_from(np.arange(view.base.size).reshape(view.base.shape))
    return bool((positions == positions[..., :1] // classes * classes + np.arange(classes)).all())


def sigmoid_logits(p: object) -> Value | None:
    """The logits, if `p` is a sigmoid, or a slice or reshape of one, that has not been written to since."""
    if isinstance(p, Value) and (view := p._view) is not None:
        logits = sigmoid_logits(view.base)
        return None if logits is None else _as_read_by(p, view.taken_from(logits).node)
    if type(p) is Probabilities:
        return p.logits if p.axis is None and p.node is p._first_node else None
    if (
        isinstance(p, Value) and p._peek().op is ops.sigmoid and p.node.op is ops.sigmoid and p.node.inputs
    ):  # made by the method, `z.sigmoid()`
        return _as_read_by(p, p.node.inputs[0])
    return None


def _as_read_by(result: Value, logits: Node) -> Value:
    """No gradient may reach the logits if none could have come through the result, as under `no_grad`."""
    value = Value.of(logits)
    return value.detach() if logits.requires_grad and not result.requires_grad else value

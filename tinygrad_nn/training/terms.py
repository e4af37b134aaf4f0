"""Finding the class-weighted terms of a loss that is a sum, such as `cross_entropy(...) + 0.1 * penalty`."""

from __future__ import annotations

from collections.abc import Callable

from tinygrad_nn import ops
from tinygrad_nn.engine import Node, Value, history
from tinygrad_nn.engine.value import apply, handle
from tinygrad_nn.nn.arguments import cast
from tinygrad_nn.nn.losses import label_weights

_ARITHMETIC = frozenset([ops.add, ops.subtract, ops.negative, ops.multiply, ops.divide, ops.astype])


def with_scaled_terms(loss: Value, may_occur: Callable[[int], bool], scale: Callable[[int, Value], Value]) -> Value:
    """`loss` again, with each term that has `label_weights` multiplied by `scale(its number, those weights)`."""
    if (root := loss._peek()).op not in _ARITHMETIC:
        return loss
    scaled: dict[Node, Value] = {}
    terms = 0
    for node in history([root], lambda node: node.requires_grad and not node.value.shape):
        if node.op is not ops.astype and (weights := label_weights(node, may_occur)) is not None:
            scaled[node], terms = Value.of(node) * cast(scale(terms, weights), node.value.dtype), terms + 1
        elif node.op in _ARITHMETIC and any(source in scaled for source in node.inputs):
            operands = [scaled[source] if source in scaled else handle(source) for source in node.inputs]
            scaled[node] = apply(node.op, operands, node.params)
    return scaled.get(root, loss)

"""A scan as the ops of its turns, so that a check can name the op inside that is at fault."""

from __future__ import annotations

from typing import Any

from tinygrad_nn.checks.subject import joined
from tinygrad_nn.compiler.loops.op import scan_op
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.mode import Setting, interpreting, recording
from tinygrad_nn.engine.node import DIFFERENTIABLE, Leaf


def is_scan(node: Node) -> bool:
    return node.op is scan_op


def unrolled(node: Any, from_constants: bool = False) -> tuple[Node, list[Node]]:
    """A graph that ends in all that the turns give, and its leaves. `from_constants` records what those feed too."""
    leaves = [
        Node(x.computed(), x.requires_grad or (from_constants and x.value.dtype.kind in DIFFERENTIABLE), leaf=Leaf())
        for x in node.inputs
    ]
    with interpreting(None), recording(True), Setting("scope", node.scope):
        return joined(*scan_op.unrolled(list(map(Value.of, leaves)), node.params)).node, leaves
